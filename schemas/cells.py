"""The ledger's table: named rows of cells, and the operations that change them.

The fold in `ledger/` turns events into operations. The tables in `streams/` only apply them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

Row = Mapping[str, str]
PackedRows = Mapping[str, str]
"""Rows by name, as a snapshot holds them: each compressed into one word of ASCII."""


@dataclass(slots=True)
class Changes:
    """What some events do to the table. Applied together, in the order of these fields."""

    drop: set[str] = field(default_factory=set)
    """Rows to delete."""
    add: dict[str, dict[str, int]] = field(default_factory=dict)
    """Row, cell, and the integer to add to it."""
    put: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """Row, cell, and the text to set; None deletes the cell."""
    keep: dict[str, int] = field(default_factory=dict)
    """Rows to cut down to so many cells: those whose names sort first."""


class Cells(Protocol):
    """A table, for reading. Values are text, integers too."""

    def read(self, rows: Sequence[str]) -> list[Mapping[str, str]]:
        """These rows at one moment, in one round trip. A row that is not there is empty."""
