"""Reads Parquet files with Arrow, and keeps the rows that a sieve lets through."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from assayline.ledger.parquet.sieve import ColumnBatch, Sieve, sift

WEIGHT = "file_row_number"
"""The column that says how many rows a sifted one stands for. No file that DuckDB counts has one of this name."""
_STRETCH_ROWS = 2**21
_BATCH_ROWS = 2**17
_BATCH_BYTES = 2**23
_SIFTED_BYTES = 2**24
_LARGE_GROUP = 2**13
"""Each row group has its own dictionaries, so a batch with one ends where the group does."""
_PROBE_ROWS = 256
_CODE_BYTES = 4
"""A column of texts that takes fewer bytes a row holds mostly the codes of a dictionary."""


class Stretch(NamedTuple):
    """Row groups of one file, which one thread reads."""

    file: str
    groups: range
    rows: int


class Sifted(NamedTuple):
    """The distinct rows that passed, and the size of each crawl among all rows that were read for them."""

    rows: pa.Table
    crawls: Counter[str | None]


def stretches(file: str) -> Iterator[Stretch]:
    metadata, first, rows = pq.read_metadata(file), 0, 0
    for number in range(metadata.num_row_groups):
        rows += metadata.row_group(number).num_rows
        if rows >= _STRETCH_ROWS or (rows and number == metadata.num_row_groups - 1):
            yield Stretch(file, range(first, number + 1), rows)
            first, rows = number + 1, 0


class Sifter(NamedTuple):
    """A sieve, the columns to read, and the one of them that names the crawl, if crawls are to be counted."""

    sieve: Sieve
    columns: list[str]
    crawl: str | None

    def sifted(self, stretch: Stretch) -> Iterator[Sifted]:
        kept, size, crawls = list[pa.RecordBatch](), 0, Counter[str | None]()
        for batch in self._batches(stretch):
            cells = {name: ColumnBatch(batch[name]) for name in self.columns}
            for column in cells.values():
                column.check_utf8()
            if self.crawl:
                crawls.update(_sizes(batch[self.crawl]))
            kept.append(batch.take(np.flatnonzero(sift(self.sieve, cells))))
            size += kept[-1].get_total_buffer_size()
            if size > _SIFTED_BYTES:
                yield Sifted(_distinct(kept), crawls)
                kept, size, crawls = [], 0, Counter()
        if kept:
            yield Sifted(_distinct(kept), crawls)

    def _batches(self, stretch: Stretch) -> Iterator[pa.RecordBatch]:
        metadata, sizes, with_dictionary = pq.read_metadata(stretch.file), Counter[str](), set[str]()
        with_deltas = set[str]()
        groups = list(map(metadata.row_group, stretch.groups))
        places = [at for at, column in enumerate(metadata.schema) if column.path in self.columns]
        for column in (group.column(at) for group in groups for at in places):
            if column.physical_type == "BYTE_ARRAY":
                sizes[column.path_in_schema] += column.total_uncompressed_size
                if column.has_dictionary_page:
                    with_dictionary.add(column.path_in_schema)
                if any(encoding.startswith("DELTA") for encoding in column.encodings):
                    with_deltas.add(column.path_in_schema)
        largest = max(group.num_rows for group in groups)
        is_large = largest >= _LARGE_GROUP
        # Arrow cannot read deltas into a dictionary, and some writers turn to them when a dictionary is full.
        coded = {
            name for name in with_dictionary - with_deltas if is_large and sizes[name] < _CODE_BYTES * stretch.rows
        }
        options = {"metadata": metadata, "read_dictionary": sorted(coded), "buffer_size": 2**20, "pre_buffer": False}
        with pq.ParquetFile(stretch.file, **options) as file:
            row_bytes = 1 + sizes.total() // stretch.rows
            # Texts that are taken out of a dictionary need more room than the file gives them.
            if unpacked := sorted(with_dictionary - coded):
                probe = next(file.iter_batches(_PROBE_ROWS, stretch.groups, unpacked, use_threads=False))
                row_bytes += probe.nbytes // len(probe)
            rows = min(_BATCH_ROWS, largest if is_large else _BATCH_ROWS, 1 + _BATCH_BYTES // row_bytes)
            yield from file.iter_batches(rows, stretch.groups, self.columns, use_threads=False)


def _distinct(batches: list[pa.RecordBatch]) -> pa.Table:
    rows = pa.Table.from_batches(batches).unify_dictionaries()
    # By number, since Arrow reads a name that starts with a dot as a path.
    numbers = list(map(str, range(rows.num_columns)))
    counted = rows.rename_columns(numbers).group_by(numbers, use_threads=False).aggregate([([], "count_all")])
    return counted.select([*numbers, "count_all"]).rename_columns([*rows.column_names, WEIGHT])


def _sizes(names: pa.Array) -> dict[str | None, int]:
    if pa.types.is_dictionary(names.type) and len(names.dictionary) == 1 and not names.null_count:
        return {names.dictionary[0].as_py(): len(names)}
    values, counts = pc.value_counts(names).flatten()
    return dict(zip(values.to_pylist(), counts.to_pylist(), strict=True))
