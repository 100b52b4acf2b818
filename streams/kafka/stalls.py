"""Notices a partition that we own, that has records to decide, and on which nothing happens."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from assayline.schemas.errors import Unavailable
from assayline.streams.kafka.assignment import Assignment, Source

UNREAD_SECONDS = 20
UNCOMMITTED_SECONDS = 120
_LOOK_SECONDS = 5
_ENOUGH_POLLS = 10


@dataclass(slots=True)
class _Mark:
    """Where a partition stood when it was first seen to have work."""

    read: int | None
    committed: int
    short_polls: int
    seconds: int = 0


class Stalls:
    def __init__(self, source: Source, assignment: Assignment) -> None:
        self._source = source
        self._assignment = assignment
        self._marks: dict[int, _Mark] = {}
        self.short_polls = 0
        """Polls that had room for more than they got. Without any, a partition may just be waiting for its turn."""
        self._crowded_until = 0.0

    def polled(self, count: int, most: int, behind: bool) -> None:
        """`behind` says that a partition had more than it gave. Over a slow link, the others then wait for that one."""
        if count:
            self._crowded_until = time.monotonic() + UNREAD_SECONDS / 2 if behind else 0
        self.short_polls += count < most and time.monotonic() >= self._crowded_until

    async def watch(self) -> None:
        """Until cancelled. Fails the assignment if its consumer no longer reads a partition."""
        try:
            while not self._assignment.ended:
                await asyncio.sleep(_LOOK_SECONDS)
                with suppress(Unavailable):  # The lanes say so themselves.
                    ends = await self._source.store.ends(self._source.log, settled=True)
                    for partition in self._assignment.committed:
                        self._look(partition, ends.get(partition, 0))
        finally:
            for partition in self._assignment.committed:
                self._source.waits.end(self._what(partition))

    def _look(self, partition: int, end: int) -> None:
        assignment, waits, what = self._assignment, self._source.waits, self._what(partition)
        lane, read = assignment.lanes.get(partition), assignment.read.get(partition)
        idle, mark = lane is not None and lane.idle, self._marks.get(partition)
        if idle and end <= (read or 0):
            self._marks.pop(partition, None)
            waits.end(what)
        elif mark is None or (mark.read, mark.committed) != (read, assignment.committed[partition]):
            self._marks[partition] = _Mark(read, assignment.committed[partition], self.short_polls)
            waits.end(what)
        else:
            # Looks are counted and not timed, or a process that was frozen would wake up to a stall.
            mark.seconds += _LOOK_SECONDS
            if idle and mark.seconds >= UNREAD_SECONDS and self.short_polls > mark.short_polls + _ENOUGH_POLLS:
                problem = f"{self._source.topic}-{partition} has not been read past offset {read} for {mark.seconds} s"
                assignment.failure = Unavailable(f"{problem}, so its consumer is replaced")
            elif not idle and mark.seconds >= UNCOMMITTED_SECONDS:
                why = "a gate or the judge is behind" if lane else "its lane is still opening"
                waits.begin(what, f"nothing was committed for {mark.seconds} s; {why}")

    def _what(self, partition: int) -> str:
        return f"progress on {self._source.topic}-{partition}"
