"""Writes label sheets for people to fill in, and reads them back."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import orjson

from assayline.schemas.errors import UserError
from assayline.schemas.formats import folded
from assayline.schemas.label_sheet import COLUMNS, REQUIRED, SheetRows, ShownItem
from assayline.streams.files.csv import read_sheet, write_sheet
from assayline.streams.files.inputs import Input

_BY_ID = ("id", "label", "annotator", "notes", "note")


def write_label_sheet(path: Path, texts: Iterable[tuple[str, str]]) -> None:
    """A row with an empty label for each item and its text."""
    write_sheet(path, COLUMNS, [(item, text, "", "") for item, text in texts])


def write_question_sheet(path: Path, rows: Sequence[ShownItem], annotator: str = "") -> None:
    """The same columns first, and then those that the ledger's items have."""
    optional = [name for name in ("guidelines", "proposal", "other_notes") if any(getattr(row, name) for row in rows)]
    more = ["question", "url", "notes", *optional]
    cells = [(row.item, row.text, "", annotator, *(getattr(row, name) for name in more)) for row in rows]
    write_sheet(path, (*COLUMNS, *more), cells)


def read_labels_by_id(path: Path) -> SheetRows:
    """From a table, or from any file that could hold records."""
    source = Input(str(path), _BY_ID)
    if source.kind == "csv":
        return read_sheet(path, _BY_ID[:2])
    rows = []
    for number, raw in source:
        try:
            cells = {folded(name): value for name, value in orjson.loads(raw).items()}
        except (ValueError, AttributeError):
            raise UserError(f"{path}, {source.unit} {number}: it is not a JSON object with an id and a label") from None
        rows.append((number, {name: _as_cell(cells[name]) for name in _BY_ID if name in cells}))
    if missing := [name for name in _BY_ID[:2] if rows and not any(name in row for _, row in rows)]:
        raise UserError(f"{path} has no field {missing[0]!r}; it needs id, label")
    return [(number, {"id": "", "label": ""} | row) for number, row in rows]


def _as_cell(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else orjson.dumps(value).decode()


def read_label_sheet(path: Path) -> SheetRows:
    return read_sheet(path, REQUIRED)


def labelled_rows(path: Path) -> SheetRows:
    return [(number, cells) for number, cells in read_label_sheet(path) if cells["label"]]
