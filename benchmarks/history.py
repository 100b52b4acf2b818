"""What a long ledger log costs: `python -m benchmarks.history [--folder] [--millions 1 10 | --crawls 20000]`.

The ledger's own code counts generated documents one at a time, as in a thin stream, with the seven selectors of the
Slovak audit. No worker runs: one crawl's events are written again and again under new names, many to a transaction,
and snapshots are taken by the worker's rule. The table is then rebuilt, with the longest tail that the rule allows.

With `--crawls`, the snapshot of so many crawls is written as it is, without the log before it, which no rebuild reads.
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

from assayline.agents.upkeep import snapshots, tally
from assayline.agents.upkeep.snapshots import Snapshots, take
from assayline.agents.worker import PACE_SECONDS
from assayline.infra.stack import Stack
from assayline.ledger.log.condensing import Condenser
from assayline.ledger.log.fold import fold
from assayline.ledger.log.snapshots import MOST_LAYERS, layers_of
from assayline.schemas.config.pipeline import Config
from assayline.streams.folder.store import Folder
from assayline.streams.kafka.store import KafkaStore
from assayline.streams.redis.table import RedisTable
from assayline.streams.store import Writes
from assayline.streams.tables import MemoryTable, pack_row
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


def steps_of(transactions, crawl):
    for at in range(0, len(transactions), STEP):
        events = itertools.chain(*transactions[at : at + STEP])
        yield [event.replace(b'"crawl-0"', b'"crawl-%d"' % crawl) for event in events]


async def described(store):
    layers = layers_of((await tally.listed(store))[0])
    return f"the last snapshot has {sum(layer['bytes'] for layer in layers) / 1e6:,.1f} MB in {len(layers)} layers"


async def grow(store, server, first, transactions, millions):
    keeper, records, written, kept, taking = Snapshots(store), CRAWL, 0, 0, 0.0
    is_first = True
    async with store.writer("history") as writer:
        await writer.commit(Writes().add_events(first))
        for crawl in itertools.count(1):
            for events in (steps := list(steps_of(transactions, crawl))):
                await writer.commit(Writes().add_events(events))
                records, written = records + CRAWL / len(steps), written + size([events])
                if not await keeper.is_due():
                    continue
                if records >= millions[0] * 10**6:
                    quick, rows = await rebuilt(store, server)
                    print(
                        f"{int(rows[0]['accepted']):,} records, {crawl + 1} crawls, {written / 1e6:,.0f} MB of events "
                        f"and {kept / 1e6:,.1f} MB of snapshots, taken in {taking:.0f} CPU-seconds in all; "
                        f"{await described(store)}. Rebuilt in {quick.cpu:.2f} CPU-seconds",
                        flush=True,
                    )
                    if is_first:
                        with patch.object(tally, "FAR", float("inf")):
                            slow, expected = await rebuilt(store, server)
                        assert rows == expected
                        print(f"with no snapshot, in {slow.cpu:.1f}", flush=True)
                    if not (millions := millions[1:]):
                        return
                    is_first = False
                with timed() as timing:
                    await take(store, writer)
                kept, taking = kept + (await tally.listed(store))[0]["bytes"], taking + timing.cpu


async def aged(store, server, first, transactions, crawls):
    """Rows are compressed one by one, so that copies of a crawl take the room that different crawls would."""
    table, under, step = MemoryTable(), [], -(-crawls // (MOST_LAYERS - 1))
    table.apply(fold(first))
    own = {name.removesuffix("first"): cells for name, cells in table.rows.items() if name.endswith(":first")}
    async with store.writer("history") as writer:

        async def add_layer(rows):
            packed = {name: pack_row(name, cells) for name, cells in rows.items()}
            await snapshots.write(store, writer, packed, (await store.ends("ledger"))[0], under)
            return layers_of((await tally.listed(store))[0])

        for start in range(0, crawls, step):
            numbers = range(start, min(crawls, start + step))
            under = await add_layer({f"{kind}old-{n}": cells for n in numbers for kind, cells in own.items()})
        lists = {name: {f"old-{n}": table.rows[name]["first"] for n in range(crawls)} for name in ("crawls", "seen")}
        await add_layer({**table.rows, **lists})
        keeper = Snapshots(store)
        for events in (events for crawl in itertools.count(1) for events in steps_of(transactions, crawl)):
            await writer.commit(Writes().add_events(events))
            if await keeper.is_due():
                break
        quick, rows = await rebuilt(store, server)
        assert len(rows[1]) > crawls and rows[3]
        cells = crawls * sum(map(len, own.values()))
        print(f"{crawls:,} crawls, {cells:,} cells; {await described(store)}. Rebuilt in {quick.cpu:.1f} CPU-seconds")
        with timed() as timing:
            await take(store, writer)
        print(f"the next snapshot took {timing.cpu:.1f}, and wrote {(await tally.listed(store))[0]['bytes']:,} bytes")


async def main(folder, in_folder, millions, crawls):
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
        await (aged if crawls else grow)(store, server, first, gathered(each, 3), crawls or millions)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", action="store_true", help="from a folder into memory, not from Kafka into Redis")
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--crawls", type=int, help="start from a snapshot of so many crawls")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary), asked.folder, sorted(asked.millions), asked.crawls))
