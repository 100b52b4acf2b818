"""Counts a corpus record by record, in several processes if it is large."""

from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from assayline.agents.arrivals import Arrivals
from assayline.agents.crew.crew import Crew
from assayline.console.actions.recounting import Counting
from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import place_of
from assayline.console.actions.scanned import KeyScheme, PartReader, ScanPart, marked_batches, parts
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.waits import Progress
from assayline.streams.store import Writes

_WRITES_AT_ONCE = 2000
"""Texts and events. Each commit waits for the disk."""


class _PartCounter:
    """Each process has one. A call gives the samples so far, and now and then the sums; one with no records, all."""

    def __init__(self, config: Config, selectors: Selectors, keys: KeyScheme, sample: bool) -> None:
        self._read = PartReader(config, whole=False)
        self.config, self._selectors, self._keys = config, selectors, keys
        self._counting = Counting(self, sample)
        self._writes = Writes()

    def __call__(self, raws: list[bytes], uids: list[str]) -> Writes:
        if raws:
            batch = self._read(ScanPart(raws, uids))
            if self._selectors.findings:
                batch.mark(self._selectors.mark_fields(batch.records))
            return self.add(batch)
        self._counting.flush()
        return self._taken()

    def add(self, marked: Arrivals) -> Writes:
        hashes = None
        if self._keys == "place":
            from assayline.ledger.parquet.count import place_hashes

            hashes = place_hashes(map(place_of, marked.uids), self.config.ledger.salt)
        self._counting.add_arrivals(marked, hashes)
        return self._taken()

    def append(self, events: Sequence[bytes], texts: Mapping[str, bytes | None] = {}) -> None:
        self._writes.add_events(events).texts.update(texts)

    def _taken(self) -> Writes:
        writes, self._writes = self._writes, Writes()
        return writes


def _counter_of(config: Config, findings: Sequence[Finding], keys: KeyScheme, sample: bool) -> _PartCounter:
    return _PartCounter(config, Selectors(findings, config.columns), keys, sample)


def needs_corpus(selectors: Selectors) -> bool:
    """Then no further process can take a part of the work."""
    return any(condition.whole_corpus for condition in selectors.conditions.typed)


def count_records(
    locations: Sequence[str],
    selectors: Selectors,
    keys: KeyScheme,
    sample: bool,
    results: Results,
    crew: Crew[Writes],
    show: Progress,
) -> None:
    """Into `results`, which no one reads before all is counted. So the order in which counts come is free."""
    config, called = results.config, deque[Future[Writes]]()
    own = _PartCounter(config, selectors, keys, sample)
    kept = Writes()

    def keep(writes: Writes) -> None:
        nonlocal kept
        kept.extend(writes)
        if len(kept.texts) + len(kept.logs["ledger", 0]) >= _WRITES_AT_ONCE:
            results.commit(kept)
            kept = Writes()

    if needs_corpus(selectors):
        for batch in marked_batches(locations, config, selectors, show, whole=False):
            keep(own.add(batch))
    else:
        crew.expect(locations)
        crew.brief(partial(_counter_of, config, selectors.findings, keys, sample))
        for part in parts(locations, config, show):
            if member := crew.member_with_room(sum(map(len, part.raws))):
                called.append(member.call(*part))
            else:
                with crew.doing_it_alone():
                    keep(own(*part))
            while called and called[0].done():
                keep(called.popleft().result())
    keep(own([], []))
    for call in called:
        keep(call.result())
    for member in crew.ready:
        keep(member.call([], []).result())
    results.commit(kept)
