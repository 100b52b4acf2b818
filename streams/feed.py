"""Reads a file in parts, going on after what an earlier try already took."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import xxhash

from assayline.schemas.errors import UserError
from assayline.streams.inputs import Input, printable


class Part(NamedTuple):
    first: int
    """How many of the file's records come before this part."""
    rows: list[tuple[int, bytes]]
    progress: dict[str, Any]
    """How many records have been taken, with this part, and their hash."""


class Changed(UserError):
    """The records that were taken are no longer the start of the file."""


class Feed:
    """A place is known by content, not by size or date: a file may grow, or be mended past that place."""

    def __init__(self, location: str, known: Collection[str]) -> None:
        self.input = Input(location, known)
        self._hash = xxhash.xxh3_128()
        self.taken = 0
        rows = iter(self.input)
        first = list(islice(rows, 1))
        self.opening = xxhash.xxh3_64_hexdigest(first[0][1] if first else b"")
        self._rows: Iterator[tuple[int, bytes]] = chain(first, rows)
        self.place = f"{printable(location)}, {'row' if self.input.kind == 'parquet' else 'line'}"
        """With a record's number, this says where it came from."""

    def exhausted(self) -> bool:
        """Asked last: it takes a record away if there is one."""
        return next(self._rows, None) is None

    def skip(self, progress: dict[str, Any] | None) -> None:
        if progress:
            for _, raw in islice(self._rows, progress["rows"]):
                self._hash.update(raw)
            self.taken = progress["rows"]
            if self._hash.hexdigest() != progress["hash"]:
                raise Changed(f"{self.input.location} has changed in its first {self.taken:,} records")

    def parts(self, records: Callable[[], int], size: int) -> Iterator[Part]:
        """Parts of at most `records()` records, each ending once it has passed `size` bytes."""
        while True:
            rows, room, failure = [], size, None
            try:
                for row in islice(self._rows, records()):
                    rows.append(row)
                    self._hash.update(row[1])
                    room -= len(row[1])
                    if room <= 0:
                        break
            except UserError as error:
                failure = error  # What came before the damage still counts.
            if rows:
                self.taken += len(rows)
                yield Part(self.taken - len(rows), rows, {"rows": self.taken, "hash": self._hash.hexdigest()})
            if failure:
                raise failure
            if not rows:
                return
