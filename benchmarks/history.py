"""What a long ledger log costs: `python -m benchmarks.history [--folder] [--millions 1 10]`.

The ledger's own code counts generated documents one at a time, as in a thin stream, with the seven selectors of the
Slovak audit. No worker runs: one crawl's events are written again and again under new names, many to a transaction,
and snapshots are taken by the worker's rule. The table is then rebuilt, with the longest tail that the rule allows.
"""

import argparse
import asyncio
import itertools
import os
import random
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import orjson

from assayline.agents.upkeep import tally
from assayline.agents.upkeep.snapshots import Snapshots, take
from assayline.agents.worker import PACE_SECONDS
from assayline.infra.stack import Stack
from assayline.ledger.log.condensing import Condenser
from assayline.schemas.config.pipeline import Config
from assayline.streams.folder.store import Folder
from assayline.streams.kafka.store import KafkaStore
from assayline.streams.redis.table import RedisTable
from assayline.streams.store import Writes
from assayline.streams.tables import MemoryTable
from benchmarks.ledger import documents
from benchmarks.measure import timed
from benchmarks.scan import SELECTORS
from tests.ledger.harness import NOW, Ledger

CRAWL = 50_000
PARTITIONS = 4
STEP = 2500
"""Records written at once."""


def counted():
    """The events of the first crawl, and those of each record of the second, whose samples are past their start."""
    ledger, each = Ledger(SELECTORS), []
    rows = map(orjson.loads, documents(2 * CRAWL, 1))
    ledger.feed(row | {"crawl": "first"} for row in itertools.islice(rows, CRAWL))
    first = list(ledger.log)
    while batch := list(itertools.islice(rows, 2000)):
        for decided in ledger.decided(batch):
            before = len(ledger.log)
            ledger.count([decided], NOW + 0.123456 + len(each) / 3)
            each.append(ledger.log[before:])
    return first, each


def gathered(each, rate):
    """The transactions of lanes at the worker's pace, with records that arrive at random."""
    chance, now, due = random.Random(0), 0.0, defaultdict(float)
    lanes = defaultdict(list)
    for events in each:
        now, lane = now + chance.expovariate(rate), chance.randrange(PARTITIONS)
        if now > due[lane]:
            due[lane] = max(now, due[lane] + PACE_SECONDS)
            lanes[lane].append([])
        lanes[lane][-1] += events
    return [events for lane in lanes.values() for events in map(Condenser(), lane)]


def size(transactions):
    return sum(len(event) for events in transactions for event in events)


@contextmanager
def cpu_with(server):
    """Adds the time of Redis, if there is one."""
    before = sum(server.cpu_times()[:2]) if server else 0
    with timed() as timing:
        yield timing
    timing.cpu += sum(server.cpu_times()[:2]) - before if server else 0


async def rebuilt(store, server):
    table = RedisTable("history", store.id) if server else MemoryTable()
    with cpu_with(server) as timing:
        await tally.catch_up(store, table)
    names = ["totals", "crawls", "minutes", "crawl:crawl-1", "hosts:crawl-1"]
    rows = table.read(names)
    if server:
        with closing(table):
            table.erase()
    return timing, rows


async def grow(store, server, first, transactions, millions):
    steps = [[*itertools.chain(*transactions[at : at + STEP])] for at in range(0, len(transactions), STEP)]
    keeper, records, written, kept, taking = Snapshots(store), CRAWL, 0, 0, 0.0
    async with store.writer("history") as writer:
        await writer.commit(Writes().add_events(first))
        for crawl in itertools.count(1):
            for step in steps:
                events = [event.replace(b'"crawl-0"', b'"crawl-%d"' % crawl) for event in step]
                await writer.commit(Writes().add_events(events))
                records, written = records + CRAWL / len(steps), written + size([events])
                if not await keeper.is_due():
                    continue
                if records >= millions[0] * 10**6:
                    quick, rows = await rebuilt(store, server)
                    with patch.object(tally, "FAR", float("inf")):
                        slow, expected = await rebuilt(store, server)
                    assert rows == expected
                    print(
                        f"{int(rows[0]['accepted']):,} records, {crawl + 1} crawls, {written / 1e6:,.0f} MB of events "
                        f"and {kept / 1e6:,.1f} MB of snapshots, the last {(await tally.listed(store))[0]['bytes']:,} "
                        f"bytes, taken in {taking:.0f} CPU-seconds in all. Rebuilt in {quick.cpu:.2f} CPU-seconds "
                        f"({quick.wall:.1f} s by the clock); with no snapshot, {slow.cpu:.1f} ({slow.wall:.0f} s)",
                        flush=True,
                    )
                    if not (millions := millions[1:]):
                        return
                with timed() as timing:
                    await take(store, writer)
                kept, taking = kept + (await tally.listed(store))[0]["bytes"], taking + timing.cpu


async def main(folder, in_folder, millions):
    first, each = counted()
    print(f"a transaction for each record, as counted: {size(each) / CRAWL:.0f} bytes a record")
    for rate in (3, 30, 300):
        transactions = gathered(each, rate)
        print(
            f"{rate} records a second: {size(transactions) / CRAWL:.0f} bytes "
            f"and {len(transactions) / CRAWL:.2f} transactions a record",
            flush=True,
        )
    async with AsyncExitStack() as closers:
        if in_folder:
            store, server = Folder(folder, create=True), None
        else:
            stack = Stack(folder)
            closers.callback(stack.down, erase=True)
            stack.up()
            os.environ |= {"ASSAYLINE_KAFKA": stack.kafka, "ASSAYLINE_REDIS": stack.redis}
            store = await closers.enter_async_context(KafkaStore(Config(name="history")).opened(create=True))
            server = stack.redis_server.process()
        await grow(store, server, first, gathered(each, 3), millions)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", action="store_true", help="from a folder into memory, not from Kafka into Redis")
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary), asked.folder, sorted(asked.millions)))
