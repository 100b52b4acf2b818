"""One function per file format, each giving a record's line and its bytes as JSON."""

import base64
import codecs
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import IO, Any

import orjson

from assayline.schemas.errors import UserError
from assayline.schemas.record import MAX_BYTES, MAX_DEPTH
from assayline.streams.sheets import read_table

Rows = Iterator[tuple[int, bytes]]
MAX_ROW = 16 * MAX_BYTES
"""A longer row is not one record that grew too large, but a file of another kind."""


def json_lines(stream: IO[bytes], name: str) -> Rows:
    for number, line in enumerate(iter(partial(stream.readline, MAX_ROW), b""), 1):
        if len(line) == MAX_ROW:
            raise UserError(f"{name}, line {number} is longer than {MAX_ROW:,} bytes")
        if (raw := line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)) and not raw.isspace():
            yield number, raw


_BETWEEN = re.compile(r"[\s,]*")
_LINE_BREAK = re.compile(r"[\r\n]\s*")


def json_values(stream: IO[bytes], name: str) -> Rows:
    """The items of an array, or indented objects one after another, with their own digits and escapes."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape", newline="")
    decoder = json.JSONDecoder(parse_int=len, parse_float=len)
    buffer, at, line, inside = "", 0, 1, False
    while True:
        gap = _BETWEEN.match(buffer, at)
        start = gap.end() if gap else at
        line, at = line + buffer.count("\n", at, start), start
        if buffer[at : at + 1] == ("]" if inside else "["):
            at, inside = at + 1, not inside
            continue
        try:
            end, problem = decoder.raw_decode(buffer, at)[1], None
        except json.JSONDecodeError as error:
            end, problem = len(buffer), error
        except RecursionError:
            raise UserError(f"{name}, line {line}: nested deeper than the limit of {MAX_DEPTH} levels") from None
        if end == len(buffer) and end - at < MAX_ROW and (more := text.read(max(2**20, end - at))):
            buffer, at = buffer[at:] + more, 0
        elif problem is None:
            yield line, _LINE_BREAK.sub("", buffer[at:end]).encode(errors="surrogateescape")
            line, at = line + buffer.count("\n", at, end), end
        elif at < len(buffer):
            line += buffer.count("\n", at, problem.pos)
            raise UserError(f"{name}, line {line}: not valid JSON: {problem.msg}")
        elif inside:
            raise UserError(f"{name} is cut off: its array is never closed")
        else:
            return


_NESTED_FIELDS = ("messages", "attempts", "behaviours", "files", "conversations", "test_list", "test_imports")


def table_rows(stream: IO[bytes], name: str, known: Collection[str]) -> Rows:
    for _, line, cells in read_table(stream, name, known):
        row: dict[str, Any] = {column: cell or None for column, cell in cells.items()}
        for column in _NESTED_FIELDS:
            with suppress(orjson.JSONDecodeError):
                if cell := row.get(column):
                    row[column] = orjson.loads(cell)
        try:
            yield line, orjson.dumps(row)
        except orjson.JSONEncodeError:
            # Bytes that are not UTF-8 go on as they are, to be quarantined with their cause.
            yield line, json.dumps(cells, ensure_ascii=False).encode(errors="surrogateescape")


def parquet_rows(stream: IO[bytes], name: str) -> Rows:
    import pyarrow
    from pyarrow import parquet

    number = 0
    try:
        file = parquet.ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()), buffer_size=2**20)
        # Python's datetime has no nanoseconds.
        schema = pyarrow.schema(
            field.with_type(pyarrow.string()) if getattr(field.type, "unit", "") == "ns" else field
            for field in file.schema_arrow
        )
        for batch in file.iter_batches(1024, use_threads=False):
            for row in batch.cast(schema).to_pylist(maps_as_pydicts="strict"):
                number += 1
                yield number, orjson.dumps(row, default=_jsonable, option=orjson.OPT_NON_STR_KEYS)
    except (pyarrow.ArrowException, ValueError, KeyError, orjson.JSONEncodeError) as error:
        raise UserError(f"{name} cannot be read as Parquet after row {number}: {error}") from None


def _jsonable(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return orjson.Fragment(str(value)) if isinstance(value, Decimal) else str(value)
