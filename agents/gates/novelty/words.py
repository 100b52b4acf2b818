"""The words of a request that say what it asks, and how those of two requests differ."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple, TypeVar

import xxhash

from assayline.agents.gates.tokens import tokens_of

_Found = TypeVar("_Found")
_LONG_TEXT = 1000
SHORT = 16
"""A request with no more distinct content words than this is short."""
_FILLER = frozenset(
    """a an the this that these those it its of to in into on at by for from with as and is are was were be been being
    am do does did have has had can could would should will shall may i me my we us our you your s t there which what
    whats whether if so then also just about some any please kindly hi hello hey thanks thank given following provided
    specified write create make generate implement develop design construct build produce give provide tell show find
    get return returns compute calculate determine need want like help using use""".split()  # noqa: SIM905
)
# Chinese is compared character by character, so its words of courtesy are taken out whole.
_COURTESY = re.compile(
    r"请(?<!\w.)(?:[问你]|(?![假求柬客教帖愿]))|你(?<!\w.)好|您(?<!\w.)好|谢(?<!\w.)谢|帮我|告诉我|一下(?!子)"
)
_SIGNS = {"+": "plus", "*": "times", "×": "times", "/": "over", "÷": "over", "^": "power", "<": "less", ">": "more"}
_SIGNS |= {"#": "sharp", "%": "percent", "-": "minus", "−": "minus"}
# Elsewhere these marks are hyphens, bullets, headings and tags.
_SIGN = re.compile(
    r"[-+×÷^%−#*/<>]"  # A pattern that opens with one class is searched for much faster.
    r"(?:(?<=[+×÷^%−])|(?<=\w#)|(?<=-)(?=\d)|(?<=\w [-*/<>])(?= \w)|(?<=[\d)][*/<>])(?=[\w(])|(?<=\b\w-)(?=\w\b))"
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！])")
_NAME = re.compile(r"(?<![.?!:\n] )(?<![\nA-Za-z])(?<!^)[A-Z][A-Za-z]*|\d+")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ies|ied|ing|es|ed|e|y|(?<!s)s)$")


def hash_of(*parts: str) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(parts).encode(errors="surrogatepass"))


def _remembered(read: Callable[[str], _Found]) -> Callable[[str], _Found]:
    """One request is compared with many, and those of one template share most of their sentences."""
    short, long = lru_cache(1 << 12)(read), lru_cache(2)(read)
    return lambda text: long(text) if len(text) > _LONG_TEXT else short(text)


def spelt_out(text: str) -> list[str]:
    """Its tokens, with a word for each sign of arithmetic."""
    return tokens_of(_SIGN.sub(lambda sign: f" {_SIGNS[sign[0]]} ", text))


def content_words(text: str) -> list[str]:
    """In order, and without their English endings. In other languages every word counts, but for Chinese courtesies."""
    return list(map(_stem, _unstemmed(text)))


def share_a_word(ours: str, theirs: str) -> bool:
    """Whether they have one of their `content_words` in common."""
    first, second = set(_unstemmed(ours)), set(_unstemmed(theirs))
    return not (first.isdisjoint(second) and set(map(_stem, first)).isdisjoint(map(_stem, second)))


def _unstemmed(text: str) -> Iterable[str]:
    return filterfalse(_FILLER.__contains__, spelt_out(text if text.isascii() else _COURTESY.sub(" ", text)))


@lru_cache(1 << 14)
def _stem(token: str) -> str:
    return _ENDING.sub("", token)


class Templates:
    """Takes the `ignore` list out of a text, and leaves the rest as it was written."""

    def __init__(self, ignore: Iterable[str]) -> None:
        runs = sorted(filter(None, map(tokens_of, ignore)), key=len, reverse=True)
        either = "|".join(r"[\W_]*".join(map(re.escape, run)) for run in runs)
        self._pattern = re.compile(rf"(?<![a-z0-9])(?:{either})(?![a-z0-9])", re.IGNORECASE) if runs else None

    def without(self, text: str) -> str:
        own = self._pattern.sub(" ", text) if self._pattern else text
        return own if own is text or tokens_of(own) else text


class Difference(NamedTuple):
    """The content words of two texts."""

    ours: Sequence[str]
    theirs: Sequence[str]

    @property
    def share(self) -> float:
        """The part of all the words that both have."""
        ours, theirs = set(self.ours), set(self.theirs)
        return len(ours & theirs) / len(ours | theirs) if ours or theirs else 1.0

    @property
    def short(self) -> bool:
        return min(len(set(self.ours)), len(set(self.theirs))) <= SHORT

    @property
    def replaced(self) -> bool:
        """Whether each has a word that the other lacks."""
        ours, theirs = set(self.ours), set(self.theirs)
        return not (ours <= theirs or theirs <= ours)

    @property
    def exchanged(self) -> bool:
        """Whether two words have changed places, as in "miles to metres" and "metres to miles"."""
        moved = {pair for pair in zip(self.ours, self.theirs, strict=False) if pair[0] != pair[1]}
        return len(self.ours) == len(self.theirs) and len(moved) == 2 and moved == {pair[::-1] for pair in moved}

    @property
    def none(self) -> bool:
        return self.share == 1 and not self.exchanged


_compared_words = _remembered(content_words)


def difference(ours: str, theirs: str) -> Difference:
    return Difference(_compared_words(ours), _compared_words(theirs))


def names_differ(ours: str, theirs: str) -> bool:
    """Whether each text has a name or a number that the other lacks."""
    (our_names, our_words), (their_names, their_words) = _names_and_words(ours), _names_and_words(theirs)
    return not (our_names <= their_words or their_names <= our_words)


@_remembered
def _names_and_words(text: str) -> tuple[set[str], set[str]]:
    return {name.lower() for name in _NAME.findall(text)}, {*re.findall(r"[a-z]+|\d+", text.lower()), "i"}


class Unshared(NamedTuple):
    """The sentences of a text that another lacks."""

    text: str
    asks: bool
    """Whether they stand out as a request: one is a question, a line of its own or the end of the text."""


def unshared(ours: str, theirs: str) -> tuple[Unshared, Unshared]:
    first, second = _sentences(ours), _sentences(theirs)
    return _lacking(first, second), _lacking(second, first)


def last_question(text: str) -> str | None:
    end = max(text.rfind("?"), text.rfind("？"))
    return None if end < 0 else _SENTENCE_END.split(text[text.rfind("\n", 0, end) + 1 : end])[-1]


@_remembered
def _spelling(sentence: str) -> str:
    return " ".join(spelt_out(sentence))


@_remembered
def _sentences(text: str) -> dict[str, Unshared]:
    sentences, last = {}, None
    for line in text.splitlines():
        parts = _SENTENCE_END.split(line.strip())
        for part in parts:
            if tokens := _spelling(part):
                sentences[last := tokens] = Unshared(part, len(parts) == 1 or part.endswith(("?", "？")))
    if last:
        sentences[last] = sentences[last]._replace(asks=True)
    return sentences


def _lacking(sentences: dict[str, Unshared], others: dict[str, Unshared]) -> Unshared:
    own = [sentence for tokens, sentence in sentences.items() if tokens not in others]
    return Unshared("\n".join(sentence.text for sentence in own), any(sentence.asks for sentence in own))
