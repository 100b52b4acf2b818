"""The label book as the table holds it: draws, their items, and what people said of each."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Literal, NamedTuple

import orjson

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
    imported: bool = False
    items: list[Item] = field(default_factory=list)


def answer_cell(item: str, answer: LabelAnswer) -> str:
    return f"{item}|{answer.mode}|{answer.rubric}|{answer.annotator.casefold()}"


def item_name(name: str, number: int) -> str:
    """The name of one of the items that share a row of a sheet."""
    return f"{name}.{number}" if number else name


class LabelBook:
    """Every draw, item, answer and correction in the table."""

    def __init__(self, rows: Mapping[str, Mapping[str, str]]) -> None:
        draws = sorted(
            (Draw(**orjson.loads(text)) for text in rows["draws"].values()), key=lambda draw: (draw.at, draw.id)
        )
        self.draws = {draw.id: draw for draw in draws}
        self.of_series: defaultdict[str, list[Draw]] = defaultdict(list)
        for draw in draws:
            draw.imported = draw.id in rows["imported"]
            self.of_series[draw.series].append(draw)
        self.items = {name: Item(name, *orjson.loads(text)) for name, text in sorted(rows["drawn"].items())}
        for item in self.items.values():
            self.draws[item.draw].items.append(item)
        answers = [(LabelAnswer(*orjson.loads(text)), cell) for cell, text in rows["labels"].items()]
        for answer, cell in sorted(answers, key=lambda pair: (pair[0].at, pair[1])):
            self.items[cell.partition("|")[0]].answers.append(answer)
        corrections: list[CorrectionEvent] = [orjson.loads(text) for text in rows["corrections"].values()]
        self.corrections = sorted(corrections, key=lambda correction: (correction["at"], correction["id"]))
        for correction in self.corrections:
            if correction["ruling"]:
                item = self.items[correction["item"]]
                item.ruling = LabelAnswer(
                    correction["after"], correction["annotator"], correction["rubric"], "blind", correction["at"]
                )

    def on_row(self, name: str) -> list[Item]:
        """The items that share the row of a sheet that has this name."""
        names = takewhile(self.items.__contains__, (item_name(name, number) for number in count()))
        return [self.items[found] for found in names]

    def imported(self, series: str) -> list[Draw]:
        """A sheet counts only once it has come back."""
        return [draw for draw in self.of_series.get(series, ()) if draw.imported]

    def proposals(self, series: str) -> dict[str, str]:
        return {doc: said for draw in self.of_series.get(series, ()) for doc, said in draw.proposals.items()}
