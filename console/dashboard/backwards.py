"""Reads a route from its end towards its start, a window at a time."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from assayline.console.actions.results import Results
from assayline.schemas.verdict import Route
from assayline.streams.store import Entry

Kept = TypeVar("Kept")
_FIRST_OFFSETS, _FIRST_BYTES = 64, 2**16
"""The first window, in Kafka and in a folder, whose positions are bytes."""
_WINDOW_BYTES = 2**21


class Visited(NamedTuple, Generic[Kept]):
    """One output that was read."""

    time: int
    partition: int
    offset: int
    size: int
    kept: Kept


def backwards(
    results: Results, route: Route, stretches: Mapping[int, Sequence[range]], keep: Callable[[int, Entry], Kept]
) -> Iterator[Visited[Kept]]:
    """Newest first. Of each entry only what `keep` makes of it, given its partition, stays in memory."""

    def of_partition(number: int) -> Iterator[Visited[Kept]]:
        for stretch in reversed(stretches[number]):
            yield from _stretch(results, route, number, stretch.start, stretch.stop, keep)

    return heapq.merge(*map(of_partition, stretches), key=lambda step: step.time, reverse=True)


def _stretch(
    results: Results, route: Route, partition: int, floor: int, end: int, keep: Callable[[int, Entry], Kept]
) -> Iterator[Visited[Kept]]:
    window = _FIRST_OFFSETS if results.live else _FIRST_BYTES
    while end > floor:
        start = max(floor, end - window)
        cut_line = start if start > floor and not results.live else None
        steps = [
            # Only Kafka has several partitions, and times.
            Visited(getattr(entry, "timestamp", 0), partition, entry.offset, len(entry.value), keep(partition, entry))
            for chunk in results.each(results.store.read(route, {partition: start}, {partition: end}))
            for entry in chunk.entries
            if entry.offset != cut_line
        ]
        yield from reversed(steps)
        if cut_line is None:
            end = start
        elif steps:
            end = steps[0].offset
        window = 2 * window if sum(step.size for step in steps) < _WINDOW_BYTES else max(1, window // 2)
