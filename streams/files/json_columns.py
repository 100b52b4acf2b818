"""Lines of valid JSON objects as columns. Long text goes to Arrow without becoming Python's strings."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import pyarrow
import pyarrow.json

from assayline.streams.files.parquet_v1 import exact_value

_LONG_TEXT = 2**16
"""The bytes of a column from which Arrow's reader is worth starting."""
_BLOCK_BYTES = 2**19
"""Arrow reads so much at a time, which stays in the processor's cache."""
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_AS_TEXT = pyarrow.json.ParseOptions(explicit_schema=pyarrow.schema({"v": pyarrow.string()}))


class JsonColumn(NamedTuple):
    """The values of one key, and the rows that have that key."""

    values: "list[object] | pyarrow.StringArray"
    rows: Sequence[int]

    def kinds(self) -> list[object]:
        """The values, or for text in Arrow as few as have the same types."""
        if isinstance(self.values, list):
            return self.values
        return ["", None] if self.values.null_count else [""]

    def spread(self, values: pyarrow.Array, size: int) -> pyarrow.Array:
        """With a null for each of `size` rows that lacks the key."""
        if len(self.rows) == size:
            return values
        places: list[int | None] = [None] * size
        for place, row in enumerate(self.rows):
            places[row] = place
        return values.take(pyarrow.array(places, pyarrow.int64()))


class RowGroup(NamedTuple):
    """Some records, by key in the order of first appearance."""

    size: int
    columns: dict[str, JsonColumn]


def group_of(lines: Sequence[bytes]) -> RowGroup:
    records = list(map(_MEMBERS.decode, lines))
    keys = records[0].keys()
    if all(record.keys() == keys for record in records):
        every = range(len(records))
        return RowGroup(len(records), {key: _column([record[key] for record in records], every) for key in keys})
    rows = defaultdict[str, list[int]](list)
    for row, record in enumerate(records):
        for key in record:
            rows[key].append(row)
    return RowGroup(len(records), {key: _column([records[row][key] for row in at], at) for key, at in rows.items()})


def _column(values: list[msgspec.Raw], rows: Sequence[int]) -> JsonColumn:
    if bytes(values[0]).startswith(b'"') and sum(map(len, values)) >= _LONG_TEXT:
        pieces: list[bytes | msgspec.Raw] = [b'}\n{"v":'] * (2 * len(values) + 1)
        pieces[0], pieces[1::2], pieces[-1] = b'{"v":', values, b"}\n"
        text = b"".join(pieces)
        blocks = pyarrow.json.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES + max(map(len, values)))
        # Arrow refuses a column that holds anything but text and null.
        with suppress(pyarrow.ArrowInvalid):
            texts = pyarrow.json.read_json(pyarrow.BufferReader(text), blocks, _AS_TEXT)["v"]
            return JsonColumn(texts.combine_chunks(), rows)
    return JsonColumn(exact_value(b"[%b]" % b",".join(values)), rows)
