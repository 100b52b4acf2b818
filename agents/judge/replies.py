"""Reads a judge's reply. What is not clearly one label, and the judge's own, is no vote."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from assayline.agents.judge.quotes import Quotable, quotable
from assayline.schemas.config.judge import plain_label
from assayline.schemas.shapes.tags import CLOSES_REASONING, OPENS_REASONING

# A server that does not parse Harmony leaves its channels in the reply. In a record they are leaked tokens.
_OPENS = rf"{OPENS_REASONING}|<\|channel\|>analysis"
_CLOSES = rf"{CLOSES_REASONING}|<\|channel\|>final<\|message\|>"
_LANDMARK = re.compile(rf"""(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})|\{{(?=\s*["'])""", re.IGNORECASE)
_MOST_OBJECTS = 200
_OPENING_TAG, _CLOSING_TAG = re.compile(_OPENS, re.IGNORECASE), re.compile(_CLOSES, re.IGNORECASE)
_KEY = r"""(?P<key>label|verdict|answer)(?P<marks>[\s*_"'\\]{0,20})[:=]"""
_LEAD_IN = re.compile(rf"[\W_]*(?:final\s+)?{_KEY}", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!] |[。！]")
_NEGATION = r"(?:\bnot|n['’]t) (?:(?:fully|entirely|really|quite) )?"
_DISTINCT = 8
"""A label of so many letters is no everyday word such as `no` or `good`, so it counts wherever it stands."""
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
# Pairs, so that a key that is given twice shows both of its values.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=tuple)

Pairs = tuple[tuple[str, Any], ...]


class Unreadable(Exception):
    """A reply that is no vote. `cause` is one word for counting."""

    def __init__(self, message: str, cause: str, reply: str = "") -> None:
        super().__init__(message)
        self.cause = cause
        self.reply = reply


class _Answer(NamedTuple):
    """What follows a reply's reasoning."""

    text: str
    objects: list[Pairs]
    """The JSON objects in it."""
    is_one_object: bool = False
    """Whether it holds one of those and nothing else."""


class ReplyReader:
    """Finds one of the rubric's labels in a reply."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels = {plain_label(label): label for label in labels}
        self._usual = {json.dumps({"label": label}): label for label in self._labels.values()}
        # Longest first, so that `non-compliant` is not taken for `compliant`.
        spelt = {plain: r"[\W_]?".join(map(re.escape, plain)) for plain in sorted(self._labels, key=len, reverse=True)}
        distinct = "|".join(pattern for plain, pattern in spelt.items() if len(plain) >= _DISTINCT) or "(?!)"
        self._mention = re.compile(
            rf"(?:{_KEY}[\W_]{{0,20}}?(?P<keyed>{'|'.join(spelt.values())})"
            rf"|{_NEGATION}(?P<denied>{distinct})|(?<![^\W_])(?P<word>{distinct}))(?![^\W_])",
            re.IGNORECASE,
        )

    def label(self, value: object) -> str | None:
        """The label that `value` spells, whatever its case, hyphens and invisible characters."""
        return self._labels.get(plain_label(str(value))) if isinstance(value, str | int) else None

    def read(self, content: str | None, finish_reason: str | None, shown: str) -> tuple[str, str | None]:
        """The label, and the reason if there is one. `shown` is the `Question.text` that the reply is to."""
        content = content or ""
        if finish_reason == "length":
            raise Unreadable("the reply was cut off; raise max_tokens", "cut_off", content)
        if usual := self._usual.get(content):
            return usual, None
        if not content.strip():
            raise Unreadable("the reply is empty", "empty")
        answer = _answer_in(content)
        in_json = {self.label(value) for value in _values(answer.objects, "label")}
        found = set(in_json or self._stated(answer.text))
        if len(found) != 1 or not (label := found.pop()):
            raise Unreadable(f"the reply is not one of {', '.join(self._labels.values())}", "no_label", content)
        if not (answer.is_one_object and in_json) and self._names_another(answer.text, label):
            raise Unreadable("the reply has two labels", "no_label", content)
        source = quotable(shown, content)
        if self._may_be_quoted(answer, label, source) or self._may_be_cut_by_quote(content, answer, label, source):
            raise Unreadable("the reply's label may be quoted from the record", "no_label", content)
        return label, _reason(answer)

    def _stated(self, prose: str) -> set[str | None]:
        """A label that is the whole answer, or the whole of a line or last sentence such as `Label: compliant`."""
        stated = {self.label(lead.string[lead.end() :]) for lead in _lead_ins(prose)}
        return stated or {self.label(prose)}

    def _names_another(self, text: str, label: str) -> bool:
        """To deny `label` is to name another, and to deny another is not."""
        mentions = list(self._mention.finditer(text))
        if any(self.label(found["denied"]) == label for found in mentions):
            return True
        named = [found["keyed"] or found["word"] for found in mentions]
        return any(self.label(words) not in (label, None) for words in (*named, *text.splitlines()))

    def _may_be_quoted(self, answer: _Answer, label: str, source: Quotable) -> bool:
        """Where the record states the label, only an answer that is nothing but a vote is surely the judge's own."""
        in_json = bool(list(_values(answer.objects, "label")))
        if answer.is_one_object and in_json:
            (pairs,) = answer.objects
            if len(pairs) == 1 or not source.states("label", label, as_json=True):
                return False
            is_ordinary = len(pairs) == 2 and not (source.holds(answer.text) or self._names_another(answer.text, label))
            is_last = plain_label(pairs[-1][0]) == "label"
            return not is_ordinary or (is_last and source.could_end_a_reason(label))
        is_one_line = not answer.objects and "\n" not in answer.text
        if is_one_line and (self.label(answer.text) or _LEAD_IN.match(answer.text)):
            return False
        if answer.objects and source.states("label", label, as_json=True):
            return True
        leads = _lead_ins(answer.text)
        quoted = [source.states(lead["key"], label, as_json=bool(lead["marks"].strip(" *_"))) for lead in leads]
        return not in_json and bool(quoted) and all(quoted)

    def _may_be_cut_by_quote(self, content: str, answer: _Answer, label: str, source: Quotable) -> bool:
        """Whether a tag from the record may have made the judge's decision look like reasoning."""
        tags = _CLOSING_TAG.findall(content)
        if not tags or not _CLOSING_TAG.search(source.unspaced) or answer.text == _unfenced(content):
            return False
        if source.holds(tags[-1] + answer.text):
            return True
        if len(tags) == 1 and _OPENING_TAG.match(content.lstrip()) and not _OPENING_TAG.search(source.unspaced):
            return False  # The judge opened the block itself, and closed it once.
        if not source.holds(label):
            return False
        # The tags prove nothing, so the reply must also stand with its reasoning read as prose.
        leads = _lead_ins(answer.text)
        is_stated = any(source.states(key, label, as_json=True) for key in ("label", *(lead["key"] for lead in leads)))
        return is_stated or not (answer.objects or leads) or self._names_another(content, label)


def _lead_ins(prose: str) -> list[re.Match[str]]:
    """The lines that start as `Label:` does, or else the last sentence if it does."""
    lines = prose.splitlines()
    leads = [lead for line in lines if (lead := _LEAD_IN.match(line))]
    if leads or not lines:
        return leads
    last = _LEAD_IN.match(_SENTENCE_END.split(lines[-1])[-1])
    # In running prose, `Answer:` may introduce the answer that is being judged.
    return [last] if last and last["key"].lower() != "answer" else []


def _reason(answer: _Answer) -> str | None:
    return next((text for text in _values(answer.objects, "reason") if isinstance(text, str)), None)


def _values(objects: list[Pairs], name: str) -> Iterator[Any]:
    return (value for pairs in objects for key, value in pairs if plain_label(key) == name)


def _answer_in(content: str) -> _Answer:
    """The text after the reasoning, and the JSON objects in it. A tag inside a JSON string is only text."""
    objects: list[Pairs] = []
    start = position = tries = 0
    reasoning, last_object = False, ""
    while mark := _LANDMARK.search(content, position):
        position = mark.end()
        if mark["closes"]:
            # Some servers drop the opening tag, so all that came before was reasoning.
            start, objects, reasoning = position, [], False
        elif mark["opens"]:
            reasoning = True
        elif not reasoning:
            tries += 1
            if tries > _MOST_OBJECTS:
                return _Answer("", [])
            try:
                found, position = _DECODER.raw_decode(content, mark.start())
            except (ValueError, RecursionError):
                continue
            objects.append(found)
            last_object = content[mark.start() : position]
    text = _unfenced(content[start:])
    return _Answer("", []) if reasoning else _Answer(text, objects, len(objects) == 1 and text == last_object)


def _unfenced(text: str) -> str:
    return _FENCE.sub("", text.strip()).strip()
