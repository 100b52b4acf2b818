"""Copies some rows of Parquet files into one, in their own schema and without reading them as records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow
from pyarrow import compute, parquet

from assayline.streams.files.inputs import TaskFolder
from assayline.streams.files.locations import file_system, remote_errors
from assayline.streams.files.parquet_pages import sizes_of

_GROUP_BYTES = 2**26


def shared_schema(locations: Sequence[str]) -> pyarrow.Schema | None:
    """None unless all are Parquet files with the same columns and types."""
    schemas = []
    for location in locations:
        if isinstance(location, TaskFolder):
            return None
        with _opened(location) as stream:
            if stream.read(4) != b"PAR1":
                return None
            schemas.append(_table(stream).schema_arrow)
    return schemas[0] if schemas and all(schema == schemas[0] for schema in schemas) else None


def copy_rows(
    locations: Sequence[str], rows: Iterable[tuple[int, int]], schema: pyarrow.Schema, file: IO[bytes]
) -> None:
    """Each of `rows` is the number of a file and of a row in it, both from 0. They come in order."""
    kept: defaultdict[int, bytearray] = defaultdict(bytearray)
    for number, row in rows:
        kept[number] += bytes(row - len(kept[number])) + b"\1"
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        group, size = [], 0
        for batch in (batch for number, mask in kept.items() for batch in _kept(locations[number], mask)):
            group.append(batch)
            size += batch.nbytes
            if size >= _GROUP_BYTES:
                writer.write_table(pyarrow.Table.from_batches(group, schema))
                group, size = [], 0
        if group:
            writer.write_table(pyarrow.Table.from_batches(group, schema))


def _kept(location: str, mask: bytearray) -> Iterator[pyarrow.RecordBatch]:
    with _opened(location) as stream:
        table, start = _table(stream), 0
        wanted = np.frombuffer(mask + bytes(table.metadata.num_rows - len(mask)), bool)
        for group in range(table.num_row_groups):
            rows = sizes_of(stream, table.metadata.row_group(group)).batch_rows
            for batch in table.iter_batches(rows, [group], use_threads=False):
                # Slices work for every type, and Arrow's filter does not.
                edges = np.flatnonzero(np.diff(wanted[start : start + len(batch)], prepend=False, append=False))
                if len(edges):
                    yield pyarrow.concat_batches([batch[first:end] for first, end in edges.reshape(-1, 2).tolist()])
                start += len(batch)


def _table(stream: IO[bytes]) -> parquet.ParquetFile:
    """INT96 times are read in nanoseconds, as by other readers, unless one lies outside 1677 to 2262 and would wrap."""
    fine, coarse = (
        parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit=unit)
        for unit in ("ns", "us")
    )
    int96 = [column.path for column in fine.schema if column.physical_type == "INT96" and column.path == column.name]
    for batch in coarse.iter_batches(columns=int96, use_threads=False) if int96 else ():
        for times in batch.columns:
            if (compute.max(compute.abs(times.cast(pyarrow.int64()))).as_py() or 0) >= 2**63 // 1000:
                return coarse
    return fine


@contextmanager
def _opened(location: str) -> Iterator[IO[bytes]]:
    if "://" not in location:
        with open(location, "rb") as stream:
            yield stream
        return
    with remote_errors(location):
        files, path = file_system(location)
        with files.open(path) as stream:
            yield stream
