"""The label book as the table holds it: draws, their items, and what people said.

An answer belongs to a document and a question. Every item of that document and question has it, on whichever sheet
it was given.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Literal, NamedTuple

import orjson
import xxhash

from assayline.ledger.log.events import short_hash
from assayline.ledger.log.sampling import CONTROL
from assayline.schemas.events import SeriesDefinition
from assayline.schemas.label_events import CorrectionEvent

ROWS = ("draws", "drawn", "imported", "labels", "corrections")
Label = Literal["defect", "clean"]
Mode = Literal["blind", "shown"]
"""Whether the sheet showed the model's proposal."""
By = Literal["documents", "words", "judge"]
SHEET_VERSION = 1
"""Starts the name of every item."""


class LabelAnswer(NamedTuple):
    """One person's label for one item."""

    label: Label
    annotator: str
    rubric: str
    mode: Mode
    at: float


class LabelNote(NamedTuple):
    """What a person wrote beside an item, with or without a label."""

    text: str
    annotator: str


class LabelQuestion(NamedTuple):
    """What is asked of a document."""

    text: str | None
    """None for the implicit question of a finding that states none."""
    keys: tuple[str, ...]
    """What its answers are kept under. Only control rows have several: they also answer the implicit questions of
    the findings that they were mixed with."""

    @classmethod
    def of(cls, finding: str, text: str | None, also: Iterable[str] = ()) -> "LabelQuestion":
        """Letter case, spacing and Unicode form make no other question."""
        plain = " ".join(unicodedata.normalize("NFKC", text or "").casefold().split())
        if not plain:
            return cls(None, (f"of:{finding}", *also))
        return cls(text, (xxhash.xxh3_64_hexdigest(plain.encode()),))

    @property
    def key(self) -> str:
        return self.keys[0]


@dataclass(slots=True)
class Item:
    """A record on a label sheet, and what people said of it."""

    name: str
    draw: str
    doc: str
    crawl: str
    id: str
    pattern: str | None
    extra: bool
    """Drawn beyond its stratum's share, so it is no part of a uniform sample."""
    answers: list[LabelAnswer] = field(default_factory=list)
    """Earliest first."""
    ruling: LabelAnswer | None = None
    """The last correction that a person made by `labels correct`."""
    notes: list[LabelNote] = field(default_factory=list)

    def standing(self, rubric: str) -> LabelAnswer | None:
        """The label that counts: a correction, or else the first blind one under the newest rubric."""
        if self.ruling and (self.ruling.rubric == rubric or all(answer.rubric != rubric for answer in self.answers)):
            return self.ruling
        if len(self.answers) < 2:
            return self.answers[0] if self.answers else None
        newest = rubric if any(answer.rubric == rubric for answer in self.answers) else self.answers[-1].rubric
        return min(
            (answer for answer in self.answers if answer.rubric == newest), key=lambda answer: answer.mode != "blind"
        )


@dataclass(slots=True)
class Draw:
    """One series' part of one label sheet."""

    id: str
    series: str
    by: By
    crawl: str | None
    at: float
    rubric: str
    crawls: list[str] | None
    """Hashes of the crawls that had hits when it was made; None if there were too many to list."""
    hits: int
    """How many hits it was made from."""
    weights: dict[str, int]
    """By words: how often each record has come up, in this draw and the earlier ones."""
    proposals: dict[str, str]
    """By the judge: `defect`, `clean` or `split` for each record that it read."""
    question: str | None = None
    """As the sheet put it. None for the finding's implicit question."""
    also: list[str] = field(default_factory=list)
    """For control rows, the keys of the implicit questions that they answer too."""
    reused: list[str] = field(default_factory=list)
    """The records that had been asked about already, and so were on no sheet."""
    after: str | None = None
    """In a draw of no items: the series' sample starts anew after this record, as its selector may be fitted to
    those before."""
    flatters: bool = False
    """Whether its labels were reused for a selector that had shed cleaner ones, and so may have been chosen by them."""
    names: bool = False
    """In a draw of no items: it only records `question` as the first that its finding stated."""
    imported: bool = False
    items: list[Item] = field(default_factory=list)


def voice(answer: LabelAnswer) -> str:
    """A document and question have one answer for each of these."""
    return f"{answer.mode}|{answer.rubric}|{answer.annotator.casefold()}"


def answer_cell(subject: str, answer: LabelAnswer) -> str:
    """`subject` is an item's name, or comes from `about_doc` or `about_id`."""
    return f"{subject}|{voice(answer)}"


def note_cell(subject: str, note: LabelNote) -> str:
    return f"{subject}|note|{note.annotator.casefold()}"


def about_doc(doc: str, key: str) -> str:
    """Names a sampled document and a question."""
    return f"@{doc}/{key}"


def about_id(id: str, key: str) -> str:
    """Names a question and a record that is known only by its id."""
    return f"#{short_hash(id)}/{key}"


def item_name(name: str, number: int) -> str:
    """The name of one of the items that share a row of a sheet."""
    return f"{name}.{number}" if number else name


class LabelBook:
    """Every draw, item, answer and correction in the table. `rows` holds `ROWS`, `series` and `state`."""

    def __init__(self, rows: Mapping[str, Mapping[str, str]]) -> None:
        self._defined: dict[str, SeriesDefinition] = {
            series: orjson.loads(text) for series, text in rows.get("series", {}).items()
        }
        draws = sorted(
            (Draw(**orjson.loads(text)) for text in rows["draws"].values()), key=lambda draw: (draw.at, draw.id)
        )
        stated = [(self.finding_of(draw.series), draw.question) for draw in draws if draw.series != CONTROL]
        self.named = {finding for finding, text in stated if LabelQuestion.of(finding, text).text}
        """The findings whose first stated question is on record."""
        in_force = orjson.loads(rows.get("state", {}).get("findings", "[]"))
        stated += [
            (defined["id"], defined.get("question")) for name in in_force if (defined := self._defined.get(name))
        ]
        # The first question that a finding states puts its implicit one into words.
        self._worded = {
            LabelQuestion.of(finding, None).key: question.key
            for finding, text in reversed(stated)
            if (question := LabelQuestion.of(finding, text)).text
        }
        draws = [draw for draw in draws if not draw.names]
        self.starts_after = {draw.series: draw.after for draw in draws if draw.after}
        """For a series whose sample was started anew, the last record that it leaves out."""
        self.draws = {draw.id: draw for draw in draws if not draw.after}
        self.asks = {
            draw.id: self.question_of(self.finding_of(draw.series), draw.question, draw.also) for draw in draws
        }
        """The question of each draw."""
        self._asking: defaultdict[tuple[str, str], list[Draw]] = defaultdict(list)
        for draw in draws:
            draw.imported = draw.id in rows["imported"]
            for key in self.asks[draw.id].keys:
                if draw.after:
                    self._asking[draw.series, key].clear()
                else:
                    self._asking[draw.series, key].append(draw)
        self.of_series = {
            series: found for (series, key), found in self._asking.items() if key == self.question(series).key
        }
        """Each series' draws under the question that it asks now."""
        self.items = {name: Item(name, *orjson.loads(text)) for name, text in sorted(rows["drawn"].items())}
        for item in self.items.values():
            self.draws[item.draw].items.append(item)
        self._answers: defaultdict[str, dict[str, LabelAnswer]] = defaultdict(dict)
        self._notes: defaultdict[str, list[LabelNote]] = defaultdict(list)
        for cell, text in sorted(rows["labels"].items()):
            subject, kind, _ = cell.split("|", 2)
            for topic in self.topics(subject):
                if kind == "note":
                    self._notes[topic].append(LabelNote(*orjson.loads(text)))
                else:
                    self._answers[topic][cell] = LabelAnswer(*orjson.loads(text))
        corrections: list[CorrectionEvent] = [orjson.loads(text) for text in rows["corrections"].values()]
        self.corrections = sorted(corrections, key=lambda correction: (correction["at"], correction["id"]))
        self._rulings = {
            topic: LabelAnswer(ruling["after"], ruling["annotator"], ruling["rubric"], "blind", ruling["at"])
            for ruling in self.corrections
            if ruling["ruling"]
            for topic in self.topics(ruling["item"])
        }
        for item in self.items.values():
            topics = self.topics(item.name)
            item.answers, item.notes = list(self.answers(item.name).values()), self.notes(item.name)
            rulings = (self._rulings[topic] for topic in topics if topic in self._rulings)
            item.ruling = max(rulings, key=lambda ruling: ruling.at, default=None)

    def finding_of(self, series: str) -> str:
        return self._defined[series]["id"] if series in self._defined else series

    def question_of(self, finding: str, text: str | None, also: Iterable[str] = ()) -> LabelQuestion:
        """An implicit question that has since been put into words has the key of those words."""
        question = LabelQuestion.of(finding, text, also)
        return question._replace(keys=tuple(dict.fromkeys(self._worded.get(key, key) for key in question.keys)))

    def question(self, series: str) -> LabelQuestion:
        """What the series asks now. For the control sample, that is what its last sheet asked."""
        if series == CONTROL and (draws := [draw for draw in self.draws.values() if draw.series == CONTROL]):
            return self.asks[max(draws, key=lambda draw: (draw.imported, draw.at)).id]
        defined = self._defined.get(series)
        return self.question_of(self.finding_of(series), defined.get("question") if defined else None)

    def topics(self, subject: str) -> list[str]:
        """The document and each question that an answer under this subject speaks of."""
        if item := self.items.get(subject):
            return [about_doc(item.doc, key) for key in self.asks[item.draw].keys]
        name, mark, key = subject.partition("/")
        return [name + mark + self._worded.get(key, key)]

    def answers(self, subject: str) -> dict[str, LabelAnswer]:
        """By the cell that holds each, earliest first. One who answered twice is held to the first answer."""
        given = [pair for topic in self.topics(subject) for pair in self._answers.get(topic, {}).items()]
        first: dict[str, tuple[str, LabelAnswer]] = {}
        for cell, answer in sorted(given, key=lambda pair: (pair[1].at, voice(pair[1]), pair[0])):
            first.setdefault(voice(answer), (cell, answer))
        return dict(first.values())

    def cells_of(self, subject: str, answer: LabelAnswer) -> dict[str, LabelAnswer]:
        """Every cell that holds what this annotator said before, in this mode and under this rubric."""
        given = (pair for topic in self.topics(subject) for pair in self._answers.get(topic, {}).items())
        return {cell: earlier for cell, earlier in given if voice(earlier) == voice(answer)}

    def notes(self, subject: str) -> list[LabelNote]:
        return list(dict.fromkeys(note for topic in self.topics(subject) for note in self._notes.get(topic, ())))

    def answered(self, question: LabelQuestion, mark: Literal["@", "#"] = "@") -> set[str]:
        """The documents that have an answer; or with `#`, the hashes of the ids that have one."""
        parts = (topic.partition("/") for topic in (*self._answers, *self._rulings))
        return {name[1:] for name, _, key in parts if name[0] == mark and key in question.keys}

    def asked(self, question: LabelQuestion) -> set[str]:
        """The documents that have an answer, or came back blank."""
        return self.answered(question) | self.on_sheets(question, imported=True)

    def on_sheets(self, question: LabelQuestion, imported: bool) -> set[str]:
        """The documents on the sheets that have come back, or on those that have not."""
        return {
            doc
            for draw in self.draws.values()
            if draw.imported == imported and not set(question.keys).isdisjoint(self.asks[draw.id].keys)
            for doc in {item.doc for item in draw.items}.difference(draw.reused)
        }

    def on_row(self, name: str) -> list[Item]:
        """The items that share the row of a sheet that has this name."""
        names = takewhile(self.items.__contains__, (item_name(name, number) for number in count()))
        return [self.items[found] for found in names]

    def asking(self, series: str, question: LabelQuestion) -> Sequence[Draw]:
        return self._asking.get((series, question.key), ())

    def forget(self, series: str) -> None:
        """Leaves the series with no draws. Their answers stay known."""
        self.of_series.get(series, []).clear()

    def imported(self, series: str) -> list[Draw]:
        """A sheet counts only once it has come back. Labels that were reused are draws like any other."""
        return [draw for draw in self.of_series.get(series, ()) if draw.imported]

    def waiting(self, series: Collection[str]) -> list[Draw]:
        """The draws that have not come back, under the questions now asked. One that was passed over for a later
        sheet is not waited for."""
        asked = {key for name in series if name != CONTROL for key in self.question(name).keys}
        found = {
            draw.id: draw
            for (name, key), draws in self._asking.items()
            if name in series and (key == self.question(name).key or (name == CONTROL and key in asked))
            for draw in takewhile(lambda draw: not draw.imported or len(draw.reused) == len(draw.items), draws[::-1])
            if not draw.imported
        }
        return list(found.values())

    def proposals(self, series: str) -> dict[str, str]:
        return {doc: said for draw in self.of_series.get(series, ()) for doc, said in draw.proposals.items()}
