"""The numbers in a table of experiments, as people type them and spreadsheets save them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path

from assayline.schemas.errors import UserError
from assayline.schemas.names import name_key
from assayline.streams.files.atomic import replacing
from assayline.streams.files.csv import read_sheet, write_sheet

NumberedCells = tuple[int, dict[str, str]]

_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d\d?)?"
_WITH_MARK = {
    ".": re.compile(_NUMBER.format(mark=".", group=","), re.IGNORECASE),
    ",": re.compile(_NUMBER.format(mark=",", group="."), re.IGNORECASE),
}
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "_": " "})
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_SUMMARY = re.compile(r"(grand |macro[ -]?)?(total|sum|average|avg|mean|median)[.:]?", re.IGNORECASE)


def is_summary(name: str) -> bool:
    """Whether a row of this name only sums up the others, and would count them twice."""
    return bool(_SUMMARY.fullmatch(name_key(name)))


def read_rows(path: Path, required: Sequence[str], name: str) -> list[NumberedCells]:
    return [row for row in read_sheet(path, required) if not is_summary(row[1].get(name, ""))]


def number(cell: str, mark: str = ".") -> Decimal | None:
    """The cell read with this decimal mark, or None if it is no number then."""
    text = unicodedata.normalize("NFKC", cell).translate(_PLAIN).strip()
    digits = text.removesuffix("%").rstrip()
    if digits.startswith("(") and digits.endswith(")"):
        digits = f"-{digits[1:-1]}"
    if not _WITH_MARK[mark].fullmatch(digits):
        return None
    value = Decimal(re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(",", "."))
    return value / 100 if text.endswith("%") else value


def amount(cell: str, where: str) -> int:
    """A whole number of tokens, such as `1,500,000`, `1.5e6` or `1.5M`."""
    text = cell.strip()
    times = _SUFFIXES.get(text[-1:].lower(), 1)
    # A point is a decimal mark wherever that gives a whole number, but 250.000 is not 250.
    for mark in "," if re.fullmatch(r"[1-9]\d{0,2}\.000", text) else ".,":
        value = number(text[:-1] if times > 1 else text, mark)
        if value is not None and value >= 0 and value * times == int(value * times):
            return int(value * times)
    raise UserError(f"{where}: {cell!r} is not a number of tokens; write it like 1500000, 1.5e6 or 1.5M")


def read_scores(path: Path, rows: Sequence[NumberedCells], columns: Sequence[str]) -> dict[tuple[int, str], Decimal]:
    """The filled cells of these columns, by row and column. One decimal mark holds for the whole table."""
    cells = {(row, column): values[column] for row, values in rows for column in columns if values[column]}
    readings = {mark: {place: number(cell, mark) for place, cell in cells.items()} for mark in _WITH_MARK}

    def refuse(place: tuple[int, str], why: str) -> UserError:
        return UserError(f"{path}, row {place[0]}: {place[1]} is {cells[place]!r}, {why}")

    for place in cells:
        if all(reading[place] is None for reading in readings.values()):
            raise refuse(place, "which is not a number")
    sound = [reading for reading in readings.values() if None not in reading.values()]
    if not sound:
        odd = next(place for place in cells if readings["."][place] is None)
        raise refuse(odd, "but other scores have a decimal point; use one decimal mark throughout")
    unsure = [place for place in cells if sound[0][place] != sound[-1][place]]
    large = any(cell.isdecimal() and len(cell) > 2 for cell in cells.values())
    for place in unsure:
        if large or "," in cells[place]:
            first, other = (reading[place] for reading in sound)
            raise refuse(place, f"which may be {first} or {other}; give one score another count of decimals")
    scores = {place: value for place, value in sound[0].items() if value is not None}
    if any(cell.endswith("%") for cell in cells.values()):
        bare = [place for place in cells if not cells[place].endswith("%") and abs(scores[place]) > 1]
        for place in bare:
            if any(cells.get((place[0], column), "").endswith("%") for column in columns) or len(columns) == 1:
                raise refuse(place, "but it is compared with a percentage; give both a % sign, or neither")
    return scores


def replace_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Scores cost training runs, so a table is never left half written."""
    with replacing(path) as draft:
        write_sheet(draft.name, header, rows)
