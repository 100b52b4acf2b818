"""The ledger's table in memory. `redis/table.py` holds the same table in Redis."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Protocol

from assayline.schemas.cells import Cells, Changes

Refill = Callable[[], Future[int] | None]
"""Starts bringing a table to the log's end. None if the calling thread could not wait for that."""


class Table(Cells, Protocol):
    refill: Refill | None
    """Set by whoever catches the table up, for a read that finds its data gone."""

    def position(self) -> int:
        """How much of the ledger log the table holds."""

    def advance(self, changes: Changes, start: int, end: int) -> bool:
        """Applies the log from `start` to `end`, unless the table is no longer at `start`."""

    def replace(self, rows: dict[str, dict[str, str]], start: int, end: int) -> bool:
        """Becomes `rows`, the table at `end`, in one step, unless it is no longer at `start`. It may keep `rows`."""


class MemoryTable:
    def __init__(self) -> None:
        self.rows: dict[str, dict[str, str]] = {}
        self.refill: Refill | None = None
        self._position = 0

    def position(self) -> int:
        return self._position

    def advance(self, changes: Changes, start: int, end: int) -> bool:
        if start != self._position:
            return False
        self.apply(changes)
        self._position = end
        return True

    def replace(self, rows: dict[str, dict[str, str]], start: int, end: int) -> bool:
        if start != self._position:
            return False
        self.rows, self._position = rows, end
        return True

    def apply(self, changes: Changes) -> None:
        for name in changes.drop:
            self.rows.pop(name, None)
        for name, amounts in changes.add.items():
            row = self.rows.setdefault(name, {})
            for cell, amount in amounts.items():
                row[cell] = str(int(row.get(cell, 0)) + amount)
        for name, values in changes.put.items():
            row = self.rows.setdefault(name, {})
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
        return [dict(self.rows.get(name, ())) for name in rows]
