"""What each person has done with each item on the labelling page."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import orjson

from assayline.schemas.cells import Cells
from assayline.schemas.events import encode, encode_split

CALIBRATION, SPLIT = "calibration", "split"
"""The rows of the judge's items. A finding's item is in the row of its draw."""
PageAction = Literal["defect", "clean", "skip", "undone"]


class PageMark(NamedTuple):
    """One person's last step on one item."""

    said: PageAction
    annotator: str
    note: str
    step: int
    """Counts their steps on the item, so that a request which comes twice is known."""
    at: float


PageMarks = dict[str, dict[str, PageMark]]
"""By item, and then by the annotator's name in folded case."""


def mark_event(row: str, item: str, mark: PageMark) -> bytes:
    return encode("marks", row=row, cells={f"{item}|{mark.annotator.casefold()}": tuple(mark)})


def listing_events(row: str, items: Iterable[str], listed: bool = True) -> list[bytes]:
    """Puts items in a row before anyone has marked them, or takes them out."""
    value = () if listed else None
    return list(encode_split(list(items), lambda part: encode("marks", row=row, cells=dict.fromkeys(part, value))))


def read_marks(cells: Cells, rows: Sequence[str]) -> PageMarks:
    marks: PageMarks = {}
    for row in cells.read([f"marks:{name}" for name in rows]):
        for cell, text in sorted(row.items()):
            item, _, who = cell.partition("|")
            given = marks.setdefault(item, {})
            if who:
                given[who] = PageMark(*orjson.loads(text))
    return marks


def answered_by(given: Mapping[str, PageMark]) -> set[str]:
    """Who has labelled or skipped an item."""
    return {who for who, mark in given.items() if mark.said != "undone"}
