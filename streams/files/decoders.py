"""One function per text format, each giving a record's line and its bytes as JSON."""

import codecs
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

import orjson

from assayline.schemas.dumping import tight_json
from assayline.schemas.errors import UserError
from assayline.schemas.record import MAX_BYTES
from assayline.streams.files.csv import read_table
from assayline.streams.files.json_scanner import Scanner

Rows = Iterator[tuple[int, bytes]]
MAX_LINE = 16 * MAX_BYTES
"""A longer line is not one record that grew too large, but a file of another kind."""


def json_lines(stream: IO[bytes], name: str) -> Rows:
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE), b""), 1):
        if len(line) == MAX_LINE:
            raise UserError(f"{name}, line {number} is longer than {MAX_LINE:,} bytes")
        if (raw := line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)) and not raw.isspace():
            yield number, raw


def json_values(stream: IO[bytes], name: str) -> Rows:
    """The items of an array, or indented objects one after another, with their own digits and escapes."""
    scanner = Scanner(stream, name)
    while mark := scanner.ahead():
        if mark == "[":
            yield from scanner.items()
        else:
            yield scanner.line, scanner.value()


_LONG_NUMBER = re.compile(r"\d{19}", re.ASCII)
_NESTED_FIELDS = ("messages", "attempts", "behaviours", "files", "conversations", "test_list", "test_imports")


def table_rows(stream: IO[bytes], name: str, known: Collection[str], as_first_released: bool = False) -> Rows:
    for _, line, cells in read_table(stream, name, known):
        row: dict[str, Any] = {column: cell or None for column, cell in cells.items()}
        for column in _NESTED_FIELDS:
            with suppress(orjson.JSONDecodeError, RecursionError):
                if (cell := row.get(column)) and len(cell) <= MAX_BYTES:
                    row[column] = orjson.loads(cell)
                    if not as_first_released and _LONG_NUMBER.search(cell):
                        # orjson reads an integer of over 64 bits as a float.
                        row[column] = json.loads(cell, parse_int=orjson.Fragment)
        try:
            yield line, tight_json(row)
        except orjson.JSONEncodeError:
            # Bytes that are not UTF-8 go on as they are, to be quarantined with their cause.
            yield line, json.dumps(cells, ensure_ascii=False).encode(errors="surrogateescape")
