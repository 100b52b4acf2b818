"""What the ledger's label sheets and the judge's have in common: their columns, and how a label is spelt."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from assayline.schemas.config.judge import plain_label
from assayline.schemas.errors import UserError

COLUMNS = ("item", "text", "label", "annotator")
REQUIRED = ("item", "label")
"""People may delete the other columns before they hand a sheet back."""
SheetRows = Sequence[tuple[int, Mapping[str, str]]]
"""Each row's number, as a spreadsheet shows it, and its cells by column."""
Meaning = TypeVar("Meaning")


class ShownItem(NamedTuple):
    """What a person is shown of one of the ledger's items."""

    item: str
    text: str
    question: str
    url: str
    guidelines: str = ""
    notes: str = ""
    """In a review, the annotator's own earlier note."""
    proposal: str = ""
    other_notes: str = ""
    """Only where the review is not blind."""


def read_label(cell: str, meanings: Mapping[str, Meaning]) -> Meaning:
    """What a filled `label` cell means, however it was typed."""
    if (label := plain_label(cell)) not in meanings:
        raise UserError(f"the label {cell[:60]!r} is not defect, clean or empty")
    return meanings[label]
