"""Snapshots of the ledger's table, in a folder and in Kafka, read into memory and into Redis."""

import asyncio
import itertools
import json
import random
from contextlib import closing

import pytest
import redis

from assayline.agents.upkeep import snapshots, tally
from assayline.agents.upkeep.snapshots import Snapshots, take
from assayline.agents.upkeep.tally import catch_up, listed, table_at
from assayline.ledger.log import snapshots as stored
from assayline.ledger.log.events import close_events, expect_event
from assayline.ledger.log.fold import fold
from assayline.schemas.cells import Changes
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import Unavailable
from assayline.schemas.events import MAX_EVENT_BYTES, encode
from assayline.streams.folder.store import Folder
from assayline.streams.kafka.store import KafkaStore
from assayline.streams.moment import moment
from assayline.streams.redis import table as redis_table
from assayline.streams.redis.table import RedisTable
from assayline.streams.store import Writes
from assayline.streams.tables import MemoryTable, pack_row
from tests.files import configure, write_lines
from tests.kafka import unique_name
from tests.ledger.harness import NOW, Ledger


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(stored, "PART_BYTES", 1500)
    monkeypatch.setattr(tally, "FAR", 0)


@pytest.fixture
def table(stack, monkeypatch):
    monkeypatch.setenv("ASSAYLINE_REDIS", stack.redis)
    with closing(RedisTable(unique_name(), "id")) as table:
        yield table


def history(seed, steps=30):
    """Counts, samples, and events that delete cells and rows."""
    chance, ledger = random.Random(seed), Ledger({"even": "x % 2 = 0", "large": "x > 70"})
    for step in range(steps):
        crawls = [chance.choice(["a", "b\n", "č"]) for _ in range(chance.randint(1, 9))]
        ledger.feed([{"x": chance.randrange(99), "crawl": name, "text": "a b"} for name in crawls], now=NOW + 20 * step)
        others = [[], close_events([("a", None)]), [expect_event("a", step)], [encode("patterns_cleared")]]
        ledger.append(chance.choice(others))
    return ledger.log


def folded(events):
    table = MemoryTable()
    table.apply(fold(events))
    return table.rows


def packed(rows):
    return {name: pack_row(name, cells) for name, cells in rows.items()}


async def write(store, events, snapshots_after=()):
    async with store.writer("test") as writer:
        for start, end in zip([0, *snapshots_after], [*snapshots_after, None], strict=True):
            await writer.commit(Writes().add_events(events[start:end]))
            if end is not None:
                await take(store, writer)


async def rebuilt(store, table=None):
    """The rows, and the position from which the log was folded."""
    table, starts, read = table or MemoryTable(), [], store.read
    store.read = lambda log, start, end: (log == "ledger" and starts.append(start[0])) or read(log, start, end)
    await catch_up(store, table)
    del store.read
    return getattr(table, "rows", None), starts[-1]


@pytest.mark.parametrize("seed", range(10))
async def test_a_snapshot_and_its_tail_equal_the_whole_log(tmp_path, seed):
    events, folder = history(seed), Folder(tmp_path, create=True)
    cuts = sorted(random.Random(seed).sample(range(1, len(events)), 4))
    await write(folder, events, cuts)
    known = await listed(folder)
    assert len(known) == 3
    lines = folder.file("ledger").read_bytes()
    for snapshot, cut in zip(known, reversed(cuts), strict=False):
        await tally.load(folder, table := MemoryTable(), 0, [snapshot])
        assert table.rows == folded(events[:cut])
    assert await rebuilt(Folder(tmp_path)) == (folded(events), known[0]["position"])
    assert folded(lines.splitlines()) == (await table_at(folder, await moment(folder))).rows == folded(events)


@pytest.mark.parametrize("damage", [b"A", b'"', b"\xff"])
async def test_a_damaged_snapshot_gives_way_to_an_earlier_one_and_then_to_the_log(tmp_path, caplog, damage):
    events, folder = history(0), Folder(tmp_path, create=True)
    await write(folder, events, [20, 50])
    newer, older = await listed(folder)
    for snapshot, start in ((newer, older["position"]), (older, 0)):
        with folder.file("ledger").open("r+b") as file:
            file.seek(snapshot["start"] + 200)
            file.write(damage * 8)
        assert await rebuilt(folder) == (folded(events), start)
    assert "is damaged" in caplog.text


async def test_a_snapshot_of_another_version_or_position_is_passed_over(tmp_path):
    events, folder = history(0), Folder(tmp_path, create=True)
    await write(folder, events, [20, 50])
    folder.values["snapshots"][0]["version"] += 1
    folder.values["snapshots"][1]["position"] += 1
    folder.save()
    assert await rebuilt(folder) == (folded(events), 0)


async def test_a_snapshot_that_a_crash_cut_short_is_never_read(tmp_path):
    events, folder = history(0), Folder(tmp_path, create=True)
    await write(folder, events)
    async with folder.writer() as writer:

        class Dying:
            async def commit(self, writes):
                await writer.commit(writes)
                raise Unavailable("killed")

        with pytest.raises(Unavailable):
            await take(folder, Dying())
        assert await rebuilt(folder) == (folded(events), 0)
        await take(folder, writer)
    assert await rebuilt(folder) == (folded(events), (await listed(folder))[0]["position"])


async def test_snapshots_take_a_bounded_share_of_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MIN_TAIL_BYTES", 5000)
    folder = Folder(tmp_path, create=True)
    async with folder.writer() as writer:
        for event in history(0, 300):
            await writer.commit(Writes().add_events([event]))
            await Snapshots(folder).take_if_due(writer)
    known, lines = await listed(folder), folder.file("ledger").read_bytes().splitlines()
    assert len(known) > 1
    assert sum(map(len, filter(stored.is_part, lines))) - known[0]["bytes"] < sum(map(len, lines)) / 10


def test_a_large_table_is_cut_into_events_that_fit(monkeypatch):
    monkeypatch.undo()
    rows = packed({"labels": {"key": random.Random(0).randbytes(10**6).hex()}, "em: pty": {}})
    id, parts = stored.pack(rows, 7)
    assert len(parts) > 2 and max(map(len, parts)) <= MAX_EVENT_BYTES
    snapshot = {"id": id, "position": 7, "parts": len(parts)}
    assert (stored.unpack(snapshot, parts), stored.unpack(snapshot, parts[1:])) == (rows, None)


async def test_redis_is_refilled_from_a_snapshot_in_kafka(stack, table, monkeypatch):
    monkeypatch.setenv("ASSAYLINE_KAFKA", stack.kafka)
    monkeypatch.setattr(snapshots, "MIN_TAIL_BYTES", 5000)
    events, whole = history(1), folded(history(1))
    async with KafkaStore(Config(name=unique_name())).opened(create=True) as store:
        keeper = Snapshots(store)
        await write(store, events[:3])
        await keeper.take_if_due()
        assert not await listed(store)
        await catch_up(store, table)  # It then stands where a Redis that was rolled back does.
        await write(store, events[3:-5])
        before = await moment(store)
        for worker in (keeper, Snapshots(store)):
            await worker.take_if_due()
        [snapshot] = await listed(store)
        await write(store, events[-5:])
        for _ in ("rolled back", "emptied"):
            assert (await rebuilt(store, table))[1] == snapshot["position"]
            assert table.read(list(whole)) == list(whole.values())
            table.erase()
        assert await asyncio.to_thread(table.read, list(whole)) == list(whole.values())
        assert (await table_at(store, before)).rows == folded(events[:-5])
        assert (await table_at(store, await moment(store))).rows == whole


def test_redis_shows_the_old_table_until_the_new_one_is_whole(stack, table, monkeypatch):
    old, new = {"a": {"x": "1"}, "gone": {"x": "1"}}, {"a": {"y": "2", "z": "3"}, "b": {"x": ""}, "empty": {}}
    names, seen, position = ["a", "b", "gone"], [], table.position
    monkeypatch.setattr(redis_table, "_BYTES_AT_ONCE", 1)
    assert table.replace(packed(old), 0, 4) and table.advance(Changes(add={"gone": {"x": 0}}), 4, 5)
    monkeypatch.setattr(table, "position", lambda: seen.append(table.read(names)) or position())
    assert table.replace(packed(new), 5, 9)
    assert seen == [[old["a"], {}, old["gone"]]] * 3
    assert not table.replace(packed(old), 5, 12)
    assert (table.read(names), position()) == ([new["a"], new["b"], {}], 9)
    with redis.Redis.from_url(stack.redis) as client:
        assert [client.ttl(key) for key in client.keys(f"{table.prefix}*")] == [-1] * 2


@pytest.mark.parametrize("seed", range(5))
def test_packed_rows_in_redis_change_as_those_in_memory_do(table, seed):
    events, chance = history(seed), random.Random(seed)
    cuts = [*sorted(chance.sample(range(1, len(events)), 5)), len(events)]
    assert table.replace(packed(folded(events[: cuts[0]])), 0, cuts[0])
    names = list(folded(events))
    for start, end in itertools.pairwise(cuts):
        assert table.advance(fold(events[start:end]), start, end)
        expected = folded(events[:end])
        assert table.read(names) == [expected.get(name, {}) for name in names]


PACKED_DAMAGE = {
    "evicted": lambda client, key: client.delete(key),
    "a row less": lambda client, key: client.hdel(key, "a"),
    "another row's cells": lambda client, key: client.hset(key, "a", client.hget(key, "b")),
    "other bytes": lambda client, key: client.hset(key, "a", b"\xff" + client.hget(key, "a")[1:]),
}


@pytest.mark.parametrize("damage", PACKED_DAMAGE)
@pytest.mark.parametrize("changed", [False, True])
def test_damage_to_packed_rows_is_never_read(stack, table, damage, changed):
    assert table.replace(packed({"a": {"x": "1"}, "b": {"x": "2"}}), 0, 5)
    with redis.Redis.from_url(stack.redis) as client:
        PACKED_DAMAGE[damage](client, client.keys(f"{table.prefix}*:packed")[0])
    if changed:
        table.advance(Changes(add={"a": {"x": 1}}), 5, 6)
    with pytest.raises(Unavailable, match="lost data"):
        table.read(["a"])
    assert table.position() == 0


@pytest.mark.parametrize("most_layers", [3, 100])
async def test_a_snapshot_writes_little_more_than_what_has_changed(tmp_path, monkeypatch, most_layers):
    monkeypatch.setattr(stored, "MOST_LAYERS", most_layers)
    chance, ledger, cuts = random.Random(0), Ledger({"any": "x >= 0"}), []
    for step in range(12):
        # Mostly new crawls, and now and then a late record of an old one.
        sums = [
            ("hosts", f"c{step}-{n}", {f"s:{bucket}": chance.randrange(99) for bucket in range(99)}) for n in (0, 1)
        ]
        sums.append(("hosts", f"c{chance.randrange(step + 1)}-0", {"s:0": 1}))
        ledger.append([encode("counts", at=NOW, plans={}, sums=sums)])
        cuts.append(len(ledger.log))
    folder = Folder(tmp_path, create=True)
    await write(folder, ledger.log, cuts)
    newest = (await listed(folder))[0]
    layers, whole = stored.layers_of(newest), folded(ledger.log)
    size = sum(map(len, stored.pack(packed(whole), 0)[1]))
    assert await rebuilt(folder) == (whole, newest["position"])
    assert 1 < len(layers) <= most_layers and sum(layer["bytes"] for layer in layers) < 2 * size
    assert newest["bytes"] < size / 2


def test_rows_that_redis_loses_while_they_are_loaded_make_no_table(table, monkeypatch):
    monkeypatch.setattr(redis_table, "_BYTES_AT_ONCE", 1)
    monkeypatch.setattr(table, "position", lambda: table.erase() or 0)
    with pytest.raises(Unavailable, match="lost data"):
        table.replace(packed({"a": {"x": "1"}, "b": {"y": "2"}}), 0, 5)
    assert table.read(["a"]) == [{}]


def test_run_snapshots_a_long_log_and_commands_then_read_none_of_its_start(cli, tmp_path):
    configure(tmp_path, findings=[{"id": "even", "selector": "x % 2 = 0"}])
    write_lines(tmp_path / "in.jsonl", [{"x": x, "text": "a b"} for x in range(20)])
    cli("run", "in.jsonl", "--out", "out", "--limit", 10, check=None)
    filler = [expect_event("default", 20)] * 80_000
    asyncio.run(write(Folder(tmp_path / "out"), filler))
    cli("run", "in.jsonl", "--out", "out")
    with (tmp_path / "out/ledger.jsonl").open("r+b") as file:
        file.write(b"not read")
    ledger = json.loads(cli("ledger", "--from", "out", "--json").stdout)
    assert ledger["totals"]["records"] == 20
