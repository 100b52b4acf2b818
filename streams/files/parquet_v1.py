"""The Parquet that a manifest of version 1 describes. It pads objects with nulls, and its bytes must not change."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import orjson
import pyarrow
from pyarrow import parquet

from assayline.schemas.formats import Data

GROUP_BYTES = 16 * 2**20
_MAX_FIELDS = 1000
"""Of one column. Objects keyed by data, as `files` are, would give every row a field for each other row."""
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_UNFIT = (pyarrow.ArrowException, OverflowError)


def write_parquet(lines: Iterable[bytes], file: IO[bytes], scratch: Path) -> None:
    """A column has the one type that holds all its values. If there is none, it holds them as JSON text."""
    with tempfile.TemporaryFile(dir=scratch, buffering=2**20) as spool:
        spool.writelines(lines)
        types: dict[str, Any] = {}
        for rows in groups(spool):
            for name in dict.fromkeys(name for row in rows for name in row):
                types[name] = _widened(types.get(name, pyarrow.null()), [row.get(name) for row in rows])
        while not _write(spool, file, types):
            file.seek(0)
            file.truncate()


def _write(spool: IO[bytes], file: IO[bytes], types: dict[str, Any]) -> bool:
    """False if a value did not fit its column's widened type after all; that column is then JSON text."""
    schema = pyarrow.schema({name: pyarrow.string() if kind is None else kind for name, kind in types.items()})
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for rows in groups(spool):
            columns = []
            for name, kind in types.items():
                values = [row.get(name) for row in rows]
                if kind is None:
                    values = [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
                try:
                    columns.append(pyarrow.array(values, schema.field(name).type))
                except _UNFIT:
                    types[name] = None
                    return False
            writer.write_table(pyarrow.Table.from_arrays(columns, schema=schema))
    return True


def groups(spool: IO[bytes]) -> Iterator[list[Data]]:
    spool.seek(0)
    while lines := spool.readlines(GROUP_BYTES):
        yield list(map(exact_value, lines))


def exact_value(text: bytes) -> Any:
    # orjson reads a very long integer as a float.
    return json.loads(text) if b"0" * 19 in text.translate(_ZEROED) else orjson.loads(text)


def _widened(known: Any, values: list[Any]) -> Any:
    if known is None:
        return None
    try:
        if _too_wide(pyarrow.infer_type(values)):
            return None
        schemas = [pyarrow.schema({"value": kind}) for kind in (known, pyarrow.array(values).type)]
        kind = pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _UNFIT:
        return None
    return kind if not _too_wide(kind) and _holds(kind, values) else None


def _too_wide(kind: Any) -> bool:
    return str(kind).count(": ") > _MAX_FIELDS


def _holds(kind: Any, values: list[Any]) -> bool:
    """Parquet has no empty object, and Arrow would take true for 1.0."""
    if pyarrow.types.is_list(kind):
        return _holds(kind.value_type, [item for value in values if value for item in value])
    if pyarrow.types.is_struct(kind):
        inner = (_holds(field.type, [value.get(field.name) for value in values if value]) for field in kind)
        return kind.num_fields > 0 and all(inner)
    return not (pyarrow.types.is_floating(kind) and bool in map(type, values))
