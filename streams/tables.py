"""The ledger's table in memory. `redis_table.py` holds the same table in Redis."""

from collections.abc import Mapping, Sequence

from assayline.schemas.cells import Changes


class MemoryTable:
    def __init__(self) -> None:
        self.rows: dict[str, dict[str, str]] = {}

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
