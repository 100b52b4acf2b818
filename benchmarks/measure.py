"""What every benchmark shares: timing by CPU and by the clock, and one form of result line."""

import resource
import time
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Timing:
    cpu: float = 0.0
    wall: float = 0.0


def _cpu():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@contextmanager
def timed():
    """Times this process, and every child that is waited for inside the block."""
    timing, cpu, wall = Timing(), _cpu(), time.perf_counter()
    yield timing
    timing.cpu, timing.wall = _cpu() - cpu, time.perf_counter() - wall


def least(timings):
    return Timing(min(timing.cpu for timing in timings), min(timing.wall for timing in timings))


def compare(work, count, ours, peer, theirs):
    """Prints one row: the same `count` items through Assayline and through a peer."""
    print(
        f"{work}: {count / ours.cpu:,.0f} per CPU-second, {count / ours.wall:,.0f} per second; "
        f"{peer}: {count / theirs.cpu:,.0f} and {count / theirs.wall:,.0f}; "
        f"{theirs.cpu / ours.cpu:.2f}x by CPU, {theirs.wall / ours.wall:.2f}x by the clock",
        flush=True,
    )
