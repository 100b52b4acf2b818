"""The rows of a Parquet file as JSON. A cell that cannot be read spoils only its own row."""

import base64
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from decimal import Decimal
from typing import IO

import orjson
import pyarrow
from pyarrow import parquet

from assayline.schemas.dumping import tight_json
from assayline.schemas.errors import UserError
from assayline.schemas.unreadable import unreadable
from assayline.streams.files.arrow_json import RestoreValue, is_optional, restorer
from assayline.streams.files.csv_parser import MAX_ROW
from assayline.streams.files.decoders import Rows
from assayline.streams.files.parquet_pages import MAX_PAGES, sizes_of

BAD_VALUE = (pyarrow.ArrowException, ValueError, KeyError, OverflowError, orjson.JSONEncodeError)


def parquet_rows(stream: IO[bytes], name: str, in_place: bool, as_first_released: bool = False) -> Rows:
    """Parquet is read from its end, so a pipe or a compressed file, not `in_place`, is first copied to disk."""
    number, restore = 0, None
    try:
        with ExitStack() as stack:
            for batch in _batches(stream if in_place else on_disk(stream, stack)):
                if not (number or as_first_released):
                    restore = restorer(pyarrow.struct(batch.schema))
                for raw in encoded(batch, "Parquet", restore):
                    number += 1
                    yield number, raw
    except MemoryError:
        raise UserError(
            f"{name} needs more memory than there is after row {number}; write smaller row groups"
        ) from None
    except BAD_VALUE as error:
        raise UserError(f"{name} cannot be read as Parquet after row {number}: {error}") from None


def on_disk(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy


def _batches(stream: IO[bytes]) -> Iterator[pyarrow.RecordBatch]:
    # In nanoseconds, as Arrow reads INT96 by default, a date outside 1677 to 2262 wraps round.
    file = parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us")
    wrapping = parquet.ParquetFile(stream, metadata=file.metadata, buffer_size=2**20, pre_buffer=False)
    int96 = [column.path for column in file.schema if column.physical_type == "INT96" and column.path == column.name]
    for group in range(file.num_row_groups):
        sizes = sizes_of(stream, file.metadata.row_group(group))
        if sizes.pages > MAX_PAGES:
            raise ValueError(
                f"its pages unpack to {sizes.pages:,} bytes, over the limit of {MAX_PAGES:,}; write smaller row groups"
            )
        check_row(sizes.values)
        nanoseconds = wrapping.iter_batches(sizes.batch_rows, [group], int96, use_threads=False) if int96 else iter(())
        for batch in file.iter_batches(sizes.batch_rows, [group], use_threads=False):
            if len(batch) == 1:
                check_row(batch.nbytes)
            batch = with_times_as_text(batch)
            if (wrapped := next(nanoseconds, None)) is not None:
                for name in int96:
                    place = batch.schema.get_field_index(name)
                    batch = batch.set_column(place, name, _int96(batch[place], wrapped[name]))
            yield batch


def with_times_as_text(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    """Python's datetime has no nanoseconds."""
    for place, field in enumerate(batch.schema):
        if getattr(field.type, "unit", "") == "ns":
            batch = batch.set_column(place, field.name, batch[place].cast(pyarrow.string()))
    return batch


def check_row(size: int) -> None:
    if size > MAX_ROW:
        raise ValueError(f"a row is longer than {MAX_ROW:,} bytes")


def _int96(microseconds: pyarrow.Array, wrapped: pyarrow.Array) -> pyarrow.Array:
    """Text with nine decimals. Wrapping keeps the remainder that gives the last three."""
    texts, coarse = microseconds.cast(pyarrow.string()).to_pylist(), microseconds.cast(pyarrow.int64()).to_pylist()
    exact = [
        text and f"{text[:26]}{(fine - 1000 * whole) % 2**64:03}{text[26:]}"
        for text, whole, fine in zip(texts, coarse, wrapped.cast(pyarrow.int64()).to_pylist(), strict=True)
    ]
    return pyarrow.array(exact, pyarrow.string())


def encoded(batch: pyarrow.RecordBatch, source: str, restore: RestoreValue | None) -> Iterator[bytes]:
    done = 0
    try:
        for row in batch.to_pylist(maps_as_pydicts="strict"):
            yield _json(restore(row) if restore else row)
            done += 1
    except MemoryError:
        raise
    except BAD_VALUE:
        for place in range(done, len(batch)):
            yield _cell_by_cell(batch.slice(place, 1), source, restore is not None)


def _cell_by_cell(row: pyarrow.RecordBatch, source: str, restoring: bool) -> bytes:
    cells, cause = {}, None
    for field, cell in zip(row.schema, row.columns, strict=True):
        name, restore = field.name, restorer(field.type) if restoring else None
        try:
            if (value := _value(cell)) is not None or not is_optional(field):
                cells[name] = orjson.Fragment(_json(restore(value) if restore and value is not None else value))
        except MemoryError:
            raise
        except BAD_VALUE as error:
            problem = "its text is not UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)[:200]
            cause = cause or f"the {source} column {name!r} cannot be read: {problem}"
            cells[name] = orjson.Fragment(_json({"arrow_base64": _serialised(cell)}))
    return unreadable(cause, _json(cells)) if cause else _json(cells)


def _value(cell: pyarrow.Array) -> object:
    with suppress(ValueError):
        return cell.to_pylist(maps_as_pydicts="strict")[0]
    return cell.cast(_without_nanoseconds(cell.type)).to_pylist(maps_as_pydicts="strict")[0]


def _without_nanoseconds(kind: pyarrow.DataType) -> pyarrow.DataType:
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct(field.with_type(_without_nanoseconds(field.type)) for field in kind)
    if pyarrow.types.is_map(kind):
        return pyarrow.map_(kind.key_type, _without_nanoseconds(kind.item_type))
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        return pyarrow.large_list(_without_nanoseconds(kind.value_type))
    return pyarrow.string() if getattr(kind, "unit", "") == "ns" else kind


def _serialised(cell: pyarrow.Array) -> bytes:
    """The cell as an Arrow stream, so that the quarantine holds its very value."""
    batch, sink = pyarrow.record_batch({"value": pyarrow.concat_arrays([cell])}), io.BytesIO()
    with pyarrow.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _json(value: object) -> bytes:
    return tight_json(value, default=_jsonable, option=orjson.OPT_NON_STR_KEYS)


def _jsonable(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return orjson.Fragment(str(value)) if isinstance(value, Decimal) else str(value)
