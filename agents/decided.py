"""Turns decided records into what a lane writes."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from assayline.agents.arrivals import Arrivals, Verdicts
from assayline.agents.candidate import Candidate, Packed
from assayline.agents.screen import Screen
from assayline.ledger.log.counting import Counter, NewRecords
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.waits import Waits
from assayline.streams.lanes import Batch
from assayline.streams.routes import revision_mark
from assayline.streams.store import Writes, keyless


class DecidedBatch(NamedTuple):
    """A batch that the screen has decided, and what that adds to every log but the routes."""

    verdicts: Verdicts
    writes: Writes


def add_outputs(outputs: Iterable[Packed], partition: int, writes: Writes) -> Writes:
    logs = writes.logs
    for route, message in outputs:
        logs[route, partition].append(message)
    return writes


def add_counts(counter: Counter, decided: list[Candidate], others: NewRecords | None, writes: Writes) -> Writes:
    """`writes` must also get these records' outputs, so that the ledger and the routes always agree."""
    for verdict in (candidate.verdict for candidate in decided if candidate.previous):
        writes.logs["revisions", 0].append(revision_mark(verdict["uid"], "decided", verdict["revision"]))
    if decided or others:
        counted = counter.count(decided, time.time(), others)
        writes.add_events(counted.events).texts.update(counted.texts)
    return writes


def decide_at_once(arrivals: Arrivals, counter: Counter, writes: Writes) -> DecidedBatch:
    others, built = arrivals.to_count()
    return DecidedBatch(
        arrivals.verdicts(), add_counts(counter, [built[place] for place in sorted(built)], others, writes)
    )


class FileDecider:
    """In a further process, decides records from files for a pipeline that has findings and nothing else."""

    def __init__(self, config: Config, findings: Sequence[Finding], store_id: str) -> None:
        self._screen = Screen(config, store_id, Waits(), findings=findings)
        self._counter = Counter(config)

    def __call__(
        self, raws: list[bytes], rows: list[int], uid_prefix: str, sources: Sequence[str] | None
    ) -> DecidedBatch:
        batch = Batch(keyless(rows, raws), uid_prefix, sources, {})
        return decide_at_once(self._screen.compute(batch, forwarded=False, whole=False), self._counter, Writes())
