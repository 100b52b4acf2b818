"""The ledger's table in memory. `redis/table.py` holds the same table in Redis."""

import base64
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Protocol

import cramjam
import orjson
from xxhash import xxh3_64_hexdigest

from assayline.schemas.cells import Cells, Changes, PackedRows, Row

Refill = Callable[[], Future[int] | None]
"""Starts bringing a table to the log's end. None if the calling thread could not wait for that."""
_CHECKSUM = 16


def pack_row(name: str, cells: Row) -> str:
    """A checksum, and then base64 of zstd of the cells as JSON."""
    data = base64.b64encode(cramjam.zstd.compress(orjson.dumps(cells))).decode()
    return xxh3_64_hexdigest(f"{name}:{data}".encode()) + data


def unpack_row(name: str, packed: str) -> dict[str, str]:
    """Raises `ValueError` if the row is damaged."""
    data = packed[_CHECKSUM:]
    if xxh3_64_hexdigest(f"{name}:{data}".encode()) != packed[:_CHECKSUM]:
        raise ValueError(f"the row {name!r} fails its checksum")
    cells: dict[str, str] = orjson.loads(bytes(cramjam.zstd.decompress(base64.b64decode(data))))
    return cells


class Table(Cells, Protocol):
    refill: Refill | None
    """Set by whoever catches the table up, for a read that finds its data gone."""

    def position(self) -> int:
        """How much of the ledger log the table holds."""

    def advance(self, changes: Changes, start: int, end: int) -> bool:
        """Applies the log from `start` to `end`, unless the table is no longer at `start`."""

    def replace(self, rows: PackedRows, start: int, end: int) -> bool:
        """Becomes `rows`, the table at `end`, in one step, unless it is no longer at `start`.

        A row stays packed until it changes, so this costs nothing for each cell.
        """


class TableRows(Mapping[str, dict[str, str]]):
    """Every row by name. One of a snapshot is unpacked when it is first asked for."""

    def __init__(self, packed: PackedRows) -> None:
        self._packed = packed
        self.opened: dict[str, dict[str, str]] = {}
        """The rows that were asked for, or are not in the snapshot."""

    def __getitem__(self, name: str) -> dict[str, str]:
        if name not in self.opened:
            return self.opened.setdefault(name, unpack_row(name, self._packed[name]))
        return self.opened[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._packed, **self.opened})

    def __len__(self) -> int:
        return len(self._packed.keys() | self.opened.keys())

    def to_change(self, name: str) -> dict[str, str]:
        return self[name] if name in self._packed else self.opened.setdefault(name, {})


class MemoryTable:
    def __init__(self) -> None:
        self.rows = TableRows({})
        self.refill: Refill | None = None
        self._position = 0
        self._lock = threading.Lock()
        """A catching up that was cancelled leaves its thread in a step, which the next one would take again."""

    def position(self) -> int:
        return self._position

    def advance(self, changes: Changes, start: int, end: int) -> bool:
        with self._lock:
            if start != self._position:
                return False
            self.apply(changes)
            self._position = end
            return True

    def replace(self, rows: PackedRows, start: int, end: int) -> bool:
        with self._lock:
            if start != self._position:
                return False
            self.rows, self._position = TableRows(rows), end
            return True

    def apply(self, changes: Changes) -> None:
        for name in changes.drop:
            self.rows.opened[name] = {}
        for name, amounts in changes.add.items():
            row = self.rows.to_change(name)
            for cell, amount in amounts.items():
                row[cell] = str(int(row.get(cell, 0)) + amount)
        for name, values in changes.put.items():
            row = self.rows.to_change(name)
            for cell, value in values.items():
                if value is None:
                    row.pop(cell, None)
                else:
                    row[cell] = value
        for name, size in changes.keep.items():
            row = self.rows.get(name, {})
            if len(row) > size:
                for cell in sorted(row)[size:]:
                    del row[cell]

    def read(self, rows: Sequence[str]) -> list[Mapping[str, str]]:
        with self._lock:
            return [dict(self.rows.get(name, ())) for name in rows]
