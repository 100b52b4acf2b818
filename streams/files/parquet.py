"""JSON records as one Parquet table that reads back as the same records.

A manifest promises the same bytes later, so a change to what this writes needs a new version of the manifest.
"""

import json
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow
from pyarrow import parquet

from assayline.streams.batching import batched
from assayline.streams.files import parquet_v1
from assayline.streams.files.arrow_json import OPTIONAL
from assayline.streams.files.json_columns import JsonColumn, RowGroup, group_of

_MAX_FIELDS = 1000
_MAX_LEVELS = 12
"""A wider or deeper object is kept as JSON, since readers of Parquet limit its schema."""
_SCALARS = {bool: pyarrow.bool_(), int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string()}
Given = TypeVar("Given")
Made = TypeVar("Made")


class _Place:
    """What the records hold at one path, and so its type. Values that no one type holds unchanged are JSON."""

    def __init__(self, level: int = 0, in_column_list: bool = False) -> None:
        self._level = level
        self._may_pad = in_column_list or not level
        """Records and a chat's turns may lack each other's keys. Other objects, such as arguments, are never padded."""
        self._kind: type | None = None
        self._is_json = self._has_null = False
        self._objects = 0
        self._times = Counter[str]()
        self._inner: dict[str, _Place] = {}

    def see(self, values: list[Any]) -> None:
        present = [value for value in values if value is not None]
        self._has_null |= len(present) < len(values)
        if self._is_json or not present:
            return
        kind = self._kind = self._kind or type(present[0])
        if set(map(type, present)) != {kind} or self._level > _MAX_LEVELS:
            self._is_json = True
        elif kind is int:
            self._is_json = min(present) < -(2**63) or max(present) >= 2**63
        elif kind is list:
            item = self._inner.setdefault("item", _Place(self._level + 1, self._level == 1))
            item.see([inner for value in present for inner in value])
        elif kind is dict:
            self._see_objects(present)

    def _see_objects(self, objects: list[dict[str, Any]]) -> None:
        members: dict[str, list[Any]] = {}
        for found in objects:
            for key, value in found.items():
                members.setdefault(key, []).append(value)
        self._objects += len(objects)
        self._times.update({key: len(values) for key, values in members.items()})
        if self._level:
            are_turns = self._may_pad and self._objects in (self._times["role"], self._times["from"])
            are_alike = set(self._times.values()) == {self._objects}
            if not (are_turns or are_alike) or len(self._times) > _MAX_FIELDS:
                self._is_json = True
                return
        for key, values in members.items():
            self._inner.setdefault(key, _Place(self._level + 1)).see(values)

    def see_records(self, group: RowGroup) -> None:
        self._objects += group.size
        for key, column in group.columns.items():
            self._times[key] += len(column.values)
            self._inner.setdefault(key, _Place(1)).see(column.kinds())

    def fields(self, text: pyarrow.DataType) -> list[pyarrow.Field]:
        """An object's fields, once every value is seen. `text` is the type that holds JSON."""
        fields = []
        for key, inner in self._inner.items():
            is_optional = self._times[key] < self._objects
            # Parquet's null then stands for the missing key, so a real null has to be spelt out.
            inner._is_json |= is_optional and inner._has_null
            inner._has_null &= not is_optional
            fields.append(pyarrow.field(key, inner._type(text), metadata=OPTIONAL if is_optional else None))
        return fields

    def _type(self, text: pyarrow.DataType) -> pyarrow.DataType:
        if self._is_json:
            return text
        if self._kind is list:
            return pyarrow.list_(self._inner["item"]._type(text))
        if self._kind is dict:
            return pyarrow.struct(self.fields(text))
        return _SCALARS[self._kind] if self._kind else pyarrow.null()

    def stored(self, value: Any) -> object:
        if value is None and self._has_null:
            return None
        if self._is_json:
            return json.dumps(value, ensure_ascii=False)
        if self._kind is list:
            return list(map(self._inner["item"].stored, value))
        if self._kind is dict:
            return {key: self._inner[key].stored(inner) for key, inner in value.items()}
        return value

    def schema(self) -> pyarrow.Schema:
        """Of the records seen so far."""
        # Parquet counts no rows without a column, so records that are all empty get one that none of them has.
        return pyarrow.schema(self.fields(pyarrow.json_()) or [pyarrow.field("id", pyarrow.null(), metadata=OPTIONAL)])

    def table(self, group: RowGroup, schema: pyarrow.Schema) -> pyarrow.Table:
        columns = [
            _as(self._inner.get(field.name, _Place())._array(group.columns.get(field.name), group.size), field.type)
            for field in schema
        ]
        return pyarrow.Table.from_arrays(columns, schema=schema)

    def _array(self, column: JsonColumn | None, size: int) -> pyarrow.Array:
        kind = self._type(pyarrow.string())
        if column is None:
            return pyarrow.array([None] * size, kind)
        values = column.values
        if self._is_json or self._inner:
            values = list(map(self.stored, values if isinstance(values, list) else values.to_pylist()))
        return column.spread(pyarrow.array(values, kind) if isinstance(values, list) else values, size)


def write_parquet(lines: Iterable[bytes], file: IO[bytes], scratch: Path) -> None:
    """Writes as it reads, with the first row group's types. If a later group changes them, it writes all again."""
    records = _Place()
    with tempfile.TemporaryFile(dir=scratch, buffering=2**23) as spool:

        def spooled(part: list[bytes]) -> RowGroup:
            spool.writelines(part)
            return group_of(part)

        def seen() -> Generator[RowGroup, None, None]:
            with closing(_in_thread(spooled, _parts(lines))) as groups:
                for group in groups:
                    records.see_records(group)
                    yield group

        with closing(seen()) as groups:
            first = list(islice(groups, 1))
            schema = records.schema()

            def still_fits(_: object = None) -> bool:
                return bool(records.schema().serialize().equals(schema.serialize()))

            _write(chain(first, takewhile(still_fits, groups)), records, schema, file)
            deque(groups, maxlen=0)
        if not still_fits():
            spool.seek(0)
            file.seek(0)
            file.truncate()
            _write(map(group_of, _parts(spool)), records, records.schema(), file)


def _parts(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The lines of each row group."""
    return batched(lines, len, None, parquet_v1.GROUP_BYTES + 1)


def _write(groups: Iterable[RowGroup], records: _Place, schema: pyarrow.Schema, file: IO[bytes]) -> None:
    # Each write to a Python file waits for the interpreter, so there are few.
    sink = pyarrow.BufferedOutputStream(pyarrow.PythonFile(file, "w"), 2**23)
    try:
        with parquet.ParquetWriter(sink, schema, compression="zstd") as writer:
            deque(_in_thread(writer.write_table, (records.table(group, schema) for group in groups)), maxlen=0)
    finally:
        sink.detach()


def _in_thread(work: Callable[[Given], Made], items: Iterable[Given]) -> Generator[Made, None, None]:
    """`map`, with another thread working on one item while this one fetches the next."""
    with ThreadPoolExecutor(1) as thread:
        waiting = deque[Future[Made]]()
        for item in items:
            waiting.append(thread.submit(work, item))
            if len(waiting) > 1:
                yield waiting.popleft().result()
        for last in waiting:
            yield last.result()


def _as(column: pyarrow.Array, kind: pyarrow.DataType) -> pyarrow.Array:
    """Gives text its JSON type, which Arrow cannot build inside other types from Python's values."""
    if column.type == kind:
        return column
    if pyarrow.types.is_list(kind):
        return pyarrow.ListArray.from_arrays(column.offsets, _as(column.values, kind.value_type), mask=column.is_null())
    if pyarrow.types.is_struct(kind):
        inner = [_as(column.field(place), field.type) for place, field in enumerate(kind)]
        return pyarrow.StructArray.from_arrays(inner, fields=list(kind), mask=column.is_null())
    return pyarrow.ExtensionArray.from_storage(kind, column)
