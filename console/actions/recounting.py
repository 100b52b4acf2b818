"""Counts the findings in a draft, and brings what differs into a ledger. `scan` and `backfill` both do."""

import collections
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from assayline.agents.arrivals import Arrivals
from assayline.agents.upkeep.snapshots import Snapshots
from assayline.console.actions.results import Results, create_results
from assayline.ledger.crawls import incidents as duties
from assayline.ledger.labels.reuse import Carried, carry_over
from assayline.ledger.log import recount
from assayline.ledger.log.counting import Countable, Counter, NewRecords
from assayline.ledger.log.events import erased_events, short_hash
from assayline.ledger.log.recount import WholeTable
from assayline.ledger.log.sampling import Sampler, ever_sampled
from assayline.ledger.log.sums import Tally
from assayline.schemas.config.pipeline import Config
from assayline.streams.store import Writer, Writes
from assayline.streams.tables import MemoryTable

_RECORDS_PER_TALLY = 200_000
_TEXTS_AT_ONCE = 500
_EVENTS_AT_ONCE = 32
"""A Kafka transaction has ten seconds."""


class Recounted(NamedTuple):
    """What a ledger has gained."""

    counted: dict[str, int]
    """For each finding, the records that it now covers and did not before."""
    notes: list[str]


class CountsSink(Protocol):
    config: Config

    def append(self, events: Sequence[bytes], texts: Mapping[str, bytes | None] = ...) -> None: ...


class Counting:
    """Counts batches of records into a folder that no one else writes to."""

    def __init__(self, results: CountsSink, sample: bool = True) -> None:
        self._results = results
        self._counter = Counter(results.config, Sampler(thrifty=False), sample=sample)
        self._tally, self._pending = Tally(), 0

    def add_arrivals(self, batch: Arrivals, hashes: Sequence[int] | None = None) -> None:
        others, built = batch.to_count()
        self.add_new(others, hashes)
        self.add(list(built.values()), hashes and [hashes[place] for place in built])

    def add_new(self, batch: NewRecords, hashes: Sequence[int] | None = None) -> None:
        """Their samples are written by the next `add`."""
        self._counter.add_new(batch, self._tally, hashes)
        self._pending += sum(map(len, batch.groups.values()))

    def add(self, batch: Sequence[Countable], hashes: Sequence[int] | None = None) -> None:
        events, texts = self._counter.add(batch, self._tally, hashes)
        if events:
            self._results.append(events, texts)
        self._pending += len(batch)
        if self._pending >= _RECORDS_PER_TALLY:
            self.flush()

    def flush(self) -> None:
        self._results.append(self._tally.events(time.time()))
        self._tally, self._pending = Tally(), 0


@contextmanager
def drafted(config: Config, within: Path | None) -> Iterator[Results]:
    """A folder of results that is deleted afterwards. The caller is the one writer of the folder `within`."""
    for killed in within.glob(".scan-*") if within else ():
        shutil.rmtree(killed)
    with (
        tempfile.TemporaryDirectory(prefix=".scan-", dir=within) as path,
        create_results(config, Path(path), draft=True) as draft,
    ):
        yield draft


def rows_of(folder: Results) -> WholeTable:
    table = folder.cells()
    assert isinstance(table, MemoryTable)
    return table.rows


def newly_covered(old: WholeTable, new: WholeTable, series: Mapping[str, str]) -> dict[str, int]:
    """By finding, for those that have gained any records. `series` gives each finding's."""
    gains = {
        id: sum(recount.by_crawl(new, "seen", name).values()) - sum(recount.by_crawl(old, "seen", name).values())
        for id, name in series.items()
    }
    return {id: gain for id, gain in gains.items() if gain}


def bring_in(
    results: Results,
    writer: Writer,
    draft: Results,
    old: WholeTable,
    series: Sequence[str],
    last: Writes,
    patterns: Mapping[str, str | None] = {},
    *,
    routes: bool = False,
    by_crawl: Mapping[str, collections.Counter[str]] | None = None,
) -> None:
    """Replaces the counts of `series`, as `old` has them, with the draft's, in one commit with `last`.

    `patterns` are those of drawn records, by key, which the draft's pools may not hold. A draft of only some crawls
    comes with the counts of their patterns, `by_crawl`.
    """
    new, now = rows_of(draft), time.time()
    in_pools = recount.sampled(new)
    erased = _erased(results, {doc: record.id for doc, record in in_pools.items()})
    # A text is found only through a pool, so these can go ahead. One that a worker did not keep is supplied too.
    docs = sorted(in_pools.keys() - erased.keys())
    for start in range(0, len(docs), _TEXTS_AT_ONCE):
        results.call(writer.commit(Writes(texts=dict(draft.texts(docs[start : start + _TEXTS_AT_ONCE])))))
    samples = recount.sample_events(old, new)
    while results.live and len(samples) > _EVENTS_AT_ONCE:
        results.call(writer.commit(Writes().add_events(samples[:_EVENTS_AT_ONCE])))
        del samples[:_EVENTS_AT_ONCE]
    draws, drawn, marked = results.cells().read(["draws", "drawn", "erased"])
    events = [*samples, *recount.drawn_events(draws, drawn, set(series), patterns)]
    if by_crawl is None:
        events += recount.count_events(old, new, series, now, routes=routes, alone=not results.live)
    else:
        events += recount.crawl_events(old, new, series, by_crawl, now)
    events += erased_events({doc: id for doc, id in erased.items() if marked.get(doc) != id})
    # Those that were erased while the texts were written.
    last.texts |= dict.fromkeys(marked.keys() - erased.keys())
    last.urgent = True
    results.call(writer.commit(last.add_events(events)))


def _erased(results: Results, ids: Mapping[str, str]) -> dict[str, str]:
    """The hash of the id of each erased record, and of each among the `ids` that has such an id, by key."""
    erased = dict(results.cells().read(["erased"])[0])
    if "" in erased.values():  # Release 0.1.0 noted no ids.
        erased |= {doc: short_hash(id) for doc, id in ever_sampled(results.events()) if doc in erased}
    named = set(erased.values())
    return erased | {doc: hashed for doc, id in ids.items() if named and (hashed := short_hash(id)) in named}


def settle(results: Results, writer: Writer, counted: Collection[str], reuse: bool = True) -> list[str]:
    """Reuses labels and lets the guards read the new counts. Returns what to tell the person.

    `counted` are the findings that have gained records. Of another, "0 labels reused" would read as a loss.
    Without `reuse`, labels wait: those in crawls that are not counted yet would be taken for documents that a
    selector has shed.
    """
    config, now = results.config, time.time()
    carried = carry_over(results.cells(), config.ledger.rubric, now) if reuse else Carried([], {})
    results.call(writer.commit(Writes().add_events(carried.events)))
    # A worker's guards look again only when crawls change, and a recount changes none. Idle ones are its to close.
    if results.live:
        ledger = config.ledger.model_copy(update={"close_after_idle_seconds": None})
        config = config.model_copy(update={"ledger": ledger})
    results.call(writer.commit(Writes().add_events(duties.due(results.cells(), config, now))))
    if not results.live:  # A worker does it for a live pipeline.
        results.call(Snapshots(results.store).take_if_due(writer))
    return [f"{id}: {labels}" for id, labels in carried.counts.items() if id in counted or labels.reused]
