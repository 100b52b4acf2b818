"""The fields of the ledger events that record draws and labels."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

DrawnItem = tuple[str, str, str, str, str | None, bool]
"""An item's draw, text key, crawl, record id and pattern, and whether it is beyond its stratum's share."""


class DrawEvent(TypedDict):
    """One series' part of a label sheet. `ledger.labels.store.Draw` describes the fields."""

    id: str
    series: str
    by: Literal["documents", "words", "judge"]
    crawl: str | None
    at: float
    rubric: str
    crawls: list[str] | None
    hits: int
    weights: dict[str, int]
    proposals: dict[str, str]
    question: NotRequired[str | None]
    also: NotRequired[list[str]]
    reused: NotRequired[list[str]]
    after: NotRequired[str | None]
    flatters: NotRequired[bool]
    names: NotRequired[bool]


class DrawnEvent(TypedDict):
    """The items of a draw, by name."""

    items: dict[str, DrawnItem]


class LabelsEvent(TypedDict):
    """People's answers and notes by cell, and the draws whose sheet has now come back."""

    labels: Mapping[str, Sequence[str | float]]
    draws: list[str]
    withdrawn: NotRequired[list[str]]
    """The cells of an answer that was undone."""
    reopened: NotRequired[list[str]]
    """The draws that wait again for that answer."""


class MarksEvent(TypedDict):
    """Cells of one row that the labelling page keeps. None deletes a cell."""

    row: str
    cells: Mapping[str, Sequence[str | float] | None]


class CorrectionEvent(TypedDict):
    """A label that was changed."""

    id: str
    item: str
    before: Literal["defect", "clean"] | None
    after: Literal["defect", "clean"]
    reason: str
    annotator: str
    rubric: str
    ruling: bool
    """Whether it came from `labels correct`, and so stands above the sheets."""
    at: float
