"""Reads a file in parts, going on after what an earlier try already took."""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, NotRequired, TypedDict

import xxhash

from assayline.schemas.errors import UserError
from assayline.streams.batching import fill
from assayline.streams.files.inputs import Input, TaskFolder, is_pipe, printable
from assayline.streams.files.unfinished import QUIET_MINUTES, FileEnd, is_cut_off
from assayline.streams.threads import in_background

logger = logging.getLogger(__name__)
PIPE_SECONDS = 1.0
"""What a pipe has brought waits so long for the rest of its part."""
NumberedRecord = tuple[int, bytes]
"""A record's line and its bytes."""


class FeedProgress(TypedDict):
    """How much of a file has been taken."""

    rows: int
    hash: str
    """Of the records taken, without those that were `replaced`."""
    before_cut: NotRequired[str]
    """That hash without the last record, where that record is cut off."""
    replaced: NotRequired[int]
    """How many of the `rows` were cut-off lines that the file no longer holds."""


class Part(NamedTuple):
    first: int
    """How many of the file's records come before this part."""
    rows: list[NumberedRecord]
    progress: FeedProgress
    """What `skip` needs to go on after this part."""


class Changed(UserError):
    """The records that were taken are no longer the start of the file."""


class Feed:
    """A place is known by content, not by size or date: a file may grow, or be mended past that place.

    A last line that is still being written is left for a later try, unless the caller knows that the file is `whole`.
    """

    def __init__(self, location: str, known: Collection[str], whole: bool = False) -> None:
        self.input = Input(location, known)
        self._is_pipe = is_pipe(location)
        self._end = None if whole else FileEnd.of(location)
        self._hash = xxhash.xxh3_128()
        self.taken = 0
        self._replaced = 0
        self._rows: Iterator[NumberedRecord] = iter(self.input)
        self._ahead = list(islice(self._rows, 1))
        self.place = f"{printable(location)}, {self.input.unit}"
        """With a record's number, this says where it came from."""
        self.unfinished: str | None = None
        """The place of the line that was left for a later try."""

    def exhausted(self) -> bool:
        """Whether the file has no more finished records."""
        self._ahead = list(self._next(1))
        return not self._ahead

    def skip(self, progress: FeedProgress | None) -> None:
        if not progress:
            return
        self.taken, self._replaced = progress["rows"], progress.get("replaced", 0)
        for _, raw in self._next(self.taken - self._replaced - 1):
            self._hash.update(raw)
        last = list(self._next(1))
        before, raw = self._hash.copy(), last[0][1] if last else b""
        self._hash.update(raw)
        if self._hash.hexdigest() == progress["hash"]:
            return
        if isinstance(self.input.location, TaskFolder):
            raise Changed(f"{self.input.location} or its trials have changed since its verdict")
        if self._was_read_by_first_release(progress):
            # That release took an object that holds many records for one record, which they now replace.
            if not self.input.layout:
                return
        elif before.hexdigest() != progress.get("before_cut") and not _has_start(raw, before, progress["hash"]):
            raise Changed(f"{self.input.location} has changed in its first {self.taken:,} records")
        # The last record taken was cut off. It keeps its verdict, and what stands in its place is a new record.
        self._hash, self._ahead = before, last
        self._replaced += 1

    def _was_read_by_first_release(self, progress: FeedProgress) -> bool:
        """Release 0.1.0 gave other bytes for Parquet's JSON type, long integers in CSV and tables in JSON."""
        location = self.input.location
        if self.input.kind in ("jsonl", "arrow") or not ("://" in location or os.path.isfile(location)):
            return False
        earlier = xxhash.xxh3_128()
        with suppress(UserError):
            for _, raw in islice(Input(location, self.input.paths, as_first_released=True), progress["rows"]):
                earlier.update(raw)
        return earlier.hexdigest() == progress["hash"]

    def parts(self, records: Callable[[], int], size: int) -> Iterator[Part]:
        """Parts of at most `records()` records, each ending once it has passed `size` bytes."""
        while True:
            rows: list[NumberedRecord] = []
            filling = partial(fill, rows, self._next(records()), lambda row: len(row[1]), None, size)
            before, failure = self.taken, None
            try:
                if self._is_pipe:
                    filled = in_background(filling)
                    while wait([filled], PIPE_SECONDS).not_done:
                        yield from self._hand_out(rows)
                    filled.result()
                else:
                    rows = self._finished(filling())
            except UserError as error:
                failure = error  # What came before the damage still counts.
            yield from self._hand_out(rows)
            if failure:
                raise failure
            if self.taken == before:
                return

    def _hand_out(self, waiting: list[NumberedRecord]) -> Iterator[Part]:
        """Takes the rows out of a list to which another thread may be adding."""
        if rows := waiting.copy():
            del waiting[: len(rows)]
            yield Part(self.taken, rows, self._take(rows))

    def _next(self, count: int) -> Iterator[NumberedRecord]:
        ahead = [self._ahead.pop()] if self._ahead and count else []
        return islice(chain(ahead, self._rows), count)

    def _take(self, rows: list[NumberedRecord]) -> FeedProgress:
        for _, raw in rows[:-1]:
            self._hash.update(raw)
        last = rows[-1][1]
        before_cut = self._hash.hexdigest() if is_cut_off(last) else None
        self._hash.update(last)
        self.taken += len(rows)
        progress = FeedProgress(rows=self.taken, hash=self._hash.hexdigest())
        if before_cut:
            progress["before_cut"] = before_cut
        if self._replaced:
            progress["replaced"] = self._replaced
        return progress

    def _finished(self, rows: list[NumberedRecord]) -> list[NumberedRecord]:
        """The rows before the line that is still being written. Such a line ends the feed."""
        if not (rows and self._end and self.input.kind == "jsonl" and (self.input.share() or 1) == 1):
            return rows
        at_end = self.exhausted()
        if self._end.has_moved():
            # A line that was read while it grew comes as several rows, so it need not be the last.
            stop = next((index for index, (_, raw) in enumerate(rows) if is_cut_off(raw)), len(rows))
        else:
            stop = len(rows) - (at_end and self._end.is_being_written(rows[-1][1]))
        if stop < len(rows):
            self.unfinished, self._ahead, self._rows = f"{self.place} {rows[stop][0]}", [], iter(())
            logger.warning(
                "%s is half written, and was left out. The same command takes it once it is finished. If it is cut "
                "off for good, it is quarantined once it ends with a line break or the file is %d minutes old",
                self.unfinished,
                QUIET_MINUTES,
            )
        return rows[:stop]


def _has_start(raw: bytes, before: xxhash.xxh3_128, digest: str) -> bool:
    """Whether a start of this record gives the digest. Progress saved by release 0.1.0 has no `before_cut`."""
    running = before.copy()
    for index in range(len(raw) - 1):
        running.update(raw[index : index + 1])
        if running.hexdigest() == digest:
            return True
    return False
