"""Tables as spreadsheets save them: any separator, a title above the header, empty rows."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

from assayline.schemas.errors import UserError
from assayline.schemas.formats import folded
from assayline.schemas.record import MAX_BYTES

_SEPARATORS = ",;\t|"
_OPENING_QUOTE = re.compile(f'[{_SEPARATORS}] ?"')
_HEAD_LINES = 200
_HEADER_WITHIN = 20
csv.field_size_limit(4 * MAX_BYTES)


def read_table(stream: IO[bytes], name: str, known: Collection[str]) -> Iterator[tuple[int, int, dict[str, str]]]:
    """Each row's number, its first line and its cells. A column in `known` is spelt as it is there.

    Bytes that are not UTF-8 come through as lone surrogates, so that they spoil only their own cell.
    """
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape", newline="")
    head = list(islice(text, _HEAD_LINES))
    if "\0" in "".join(head[:1]):
        raise UserError(f"{name} is not UTF-8 text; save it as CSV UTF-8")
    spelling = {folded(column): column for column in known}
    separator, skip = _find_header(head, spelling)
    names_line = "".join(head[skip : skip + 1])
    spaced = names_line.count(f"{separator} ") == names_line.count(separator) > 0
    lines = chain(head, text)
    reader = (
        _TabReader(lines)
        if separator == "\t"
        else csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=spaced)
    )
    line = 1
    try:
        names = next(islice(reader, skip, None), [])
        header = [spelling.get(folded(cell), cell.strip()) for cell in names]
        for column, times in Counter(filter(None, header)).items():
            if times > 1:
                raise UserError(f"{name} has {times} columns named {column!r}")
        line = reader.line_num + 1
        for number, cells in enumerate(reader, skip + 2):
            if any(map(str.strip, cells)) and cells not in (names, ["```"]):
                if any(map(str.strip, cells[len(header) :])):
                    raise UserError(
                        f"{name}, line {line}: {len(cells)} cells under {len(header)} columns; "
                        f"a cell that holds {separator!r} needs quotation marks"
                    )
                yield number, line, _named(header, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {line}: {error}; check the row's quotation marks") from None


class _TabReader(Iterator[list[str]]):
    """Where tabs separate, some writers quote and many do not. A row that is not well quoted is taken as it is."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.line_num = 0
        self._lines = lines
        self._unread: deque[str] = deque()

    def __next__(self) -> list[str]:
        taken: list[str] = []
        try:
            row = next(csv.reader(self._taking(taken), delimiter="\t", strict=True))
        except csv.Error:
            self._unread.extendleft(reversed(taken[1:]))
            row, taken = taken[0].rstrip("\r\n").split("\t"), taken[:1]
        self.line_num += len(taken)
        return row

    def _taking(self, taken: list[str]) -> Iterator[str]:
        while line := self._unread.popleft() if self._unread else next(self._lines, ""):
            taken.append(line)
            yield line


def _named(header: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    padded = chain(cells, [""] * len(header))
    return {
        column or f"column_{place}": cell
        for place, (column, cell) in enumerate(zip(header, padded, strict=False), 1)
        if column or cell
    }


def _find_header(head: list[str], known: Collection[str]) -> tuple[str, int]:
    """The separator, and how many rows stand above the header. Of equally good ones, the first."""
    choices = [(score, mark, place) for mark in _SEPARATORS for place, score in _headers(head, mark, known)]
    _, separator, place = max(choices, key=lambda choice: choice[0], default=(None, ",", 0))
    return separator, place


def _headers(head: list[str], separator: str, known: Collection[str]) -> Iterator[tuple[int, tuple[int, int]]]:
    """The rows that could be the header, each with a score. It is the first full row, or names columns we know."""
    reader = csv.reader(head, delimiter=separator)
    read = [(row, reader.line_num) for row in islice(reader, _HEADER_WITHIN)]
    filled = [sum(map(bool, map(str.strip, row))) for row, _ in read]
    widths = Counter(len(row) for (row, _), count in zip(read, filled, strict=True) if count)
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    first, widest = True, 0
    for place, (row, lines) in enumerate(read):
        so_far, count = "".join(head[:lines]), filled[place]
        if place and so_far.count('"') % 2 and _OPENING_QUOTE.search(so_far):
            continue  # Inside a cell that is quoted for another separator, as a Markdown table may be.
        full = first and len(row) >= usual - 1 and count > max(filled) / 2
        first = first and not full
        named = len({folded(cell) for cell in row} & set(known))
        # A title can fill a row too. But data can hold words such as `test` and `code`, so names are not enough.
        under_title = sum(map(bool, filled[:place])) == 1 or not filled[place - 1]
        stands_out = count <= usual and (count > widest or (under_title and named > count / 2))
        widest = max([widest, *(column for column, cell in enumerate(row, 1) if cell.strip())])
        if full or (named and (first or (stands_out and (usual == 1 or named > 1)))):
            by_chance = place and len(row) > 1 and all(len(below) < 2 for below, _ in read[place + 1 :])
            yield place, (1, 0) if by_chance else (named + (full and count > 1), count if len(row) == usual else 1)


def read_sheet(path: Path | str, required: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row's number, as a spreadsheet shows it, and its trimmed cells under lower-case names."""
    with open(path, "rb") as stream:
        rows = [
            (number, {column.lower(): _unguarded(cell.strip()) for column, cell in cells.items()})
            for number, _, cells in read_table(stream, str(path), required)
        ]
    for number, cells in rows:
        if missing := [column for column in required if column.lower() not in cells]:
            raise UserError(f"{path} has no column {missing[0]!r}; it needs {', '.join(required)}")
        for column, cell in cells.items():
            if column != "text" and any("\udc80" <= character <= "\udcff" for character in cell):
                raise UserError(f"{path}, row {number}: {column!r} is not UTF-8; save the sheet as CSV UTF-8")
    return rows


_FORMULA = ("=", "+", "-", "@")


def write_sheet(path: Path | str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Excel reads a file as UTF-8 only when it starts with a byte order mark. Every text is quoted, since a
    # spreadsheet that also splits at semicolons would otherwise start a new, unguarded cell inside one.
    with open(path, "w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerow(header)
        csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows([_guarded(cell) for cell in row] for row in rows)


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA) else cell
