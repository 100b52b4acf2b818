"""What each worker says of itself every second, for the dashboard."""

from typing import TypedDict


class JudgeHealth(TypedDict):
    """The state of one worker's calls to its judges."""

    in_flight: int
    """Calls that await their reply."""
    queued: int
    """Calls that await their turn."""
    concurrency: int
    """How many may be in flight at present."""
    failed_calls: int
    """Calls that have failed since the worker started."""
    spent: float
    """What the whole pipeline has paid, as this worker last heard."""


class WorkerStatus(TypedDict):
    """One worker's latest report."""

    at: float
    """When it was made, in seconds since 1970."""
    config: str
    """The hash of the worker's configuration."""
    partitions: dict[str, list[int]]
    """The partitions that it owns, by log."""
    waiting: dict[str, str]
    """What it is waiting for, and why."""
    judge: JudgeHealth | None
    """None where there is no judge."""
