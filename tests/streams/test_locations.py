"""Reading through the index of locations gives what reading everything gives, and reads less."""

import json
import shutil
from contextlib import ExitStack
from random import Random

import pytest

from assayline.console.actions import labelling
from assayline.console.actions.located import located
from assayline.console.actions.results import create_results, open_results
from assayline.console.dashboard.tail import Tail, Wanted
from assayline.ledger.log.counting import doc_hash
from assayline.ledger.log.sampling import Sampled
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import pack
from assayline.schemas.verdict import ROUTES
from assayline.streams import locations
from assayline.streams.folder.store import Folder
from assayline.streams.kafka import survey as surveying
from assayline.streams.locations import Locations, Only
from assayline.streams.routes import revision_mark
from assayline.streams.store import Writes
from tests import kafka

RUNS = ["r0", "r1", "é", 'a"b', "c\\", '","run_id":', "new\nline", "r7"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(locations, "BLOCK_RECORDS", 16)


@pytest.fixture
def live(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAYLINE_KAFKA", stack.kafka)
    monkeypatch.setenv("ASSAYLINE_REDIS", stack.redis)
    (tmp_path / "c.yaml").write_text(f"name: {kafka.unique_name()}\nkafka: {{partitions: 2}}")
    with open_results(tmp_path / "c.yaml", None, create=True) as results:
        yield results


def envelope(uid, run, crawl="c", route="accepted", revision=0):
    verdict = {"version": 1, "id": uid, "uid": uid, "revision": revision, "route": route, "crawl": crawl}
    verdict |= {"run_id": run, "reasons": [], "judge": None}
    return pack(verdict, b'{"text": "of %b", "run_id": "a decoy"}' % uid.encode(), True)


def commits(chance, count):
    """Runs follow each other and overlap, and any earlier record may be revised."""
    known = []
    for number in range(count):
        writes = Writes()
        for _ in range(chance.choice([1, 1, 3, 12, 70])):
            if known and chance.random() < 0.01:
                record = chance.choice(known)
                record[3] += 1
                writes.logs["revisions", 0].append(revision_mark(record[0], "decided", record[3]))
            else:
                place = min(len(RUNS) - 1, number * len(RUNS) // count + (chance.random() < 0.1))
                known.append(record := [f"u{len(known)}", RUNS[place], f"c{number // 9}", 0])
            uid, run, crawl, revision = record
            route = chance.choice(["accepted", "accepted", *ROUTES])
            writes.logs[route, chance.randrange(2)].append((None, envelope(uid, run, crawl, route, revision), ()))
        yield writes


def counting_reads(results, monkeypatch, logs=ROUTES):
    read, seen = results.store.read, []

    async def counted(log, starts, ends):
        async for chunk in read(log, starts, ends):
            seen.extend(chunk.entries if log in logs else ())
            yield chunk

    monkeypatch.setattr(results.store, "read", counted)
    return seen


def check(results, chance):
    everything = list(results.latest())
    crawls = sorted({output.verdict["crawl"] for output in everything})
    choices = [Only([run]) for run in [*RUNS, "absent"]] + [Only(crawls=[crawl]) for crawl in crawls]
    choices += [Only(chance.sample(RUNS, 3), chance.sample(crawls, 2)) for _ in range(3)]
    for only in choices:
        expected = [
            output
            for output in everything
            if output.verdict["run_id"] in (only.runs or RUNS) and output.verdict["crawl"] in (only.crawls or crawls)
        ]
        assert list(located(results, ROUTES, only)) == expected
    return everything


def settle(results):
    ends = results.store.ends
    for log in (*surveying.SURVEYED, "locations"):
        kafka.wait_for(lambda log=log: results.call(ends(log, True)) == results.call(ends(log)), every=0.01)


def survey(results):
    settle(results)
    store = results.store
    results.call(surveying.survey(store, {log: results.call(store.ends(log, True)) for log in surveying.SURVEYED}))
    settle(results)


@pytest.mark.parametrize("seed", range(8))
def test_a_folder_gives_the_same_through_crashes_and_without_its_index(seed, tmp_path):
    chance, path = Random(seed), tmp_path / "out"
    with create_results(Config(), path):
        pass
    waiting = list(commits(chance, 45))
    while waiting:
        with open_results(None, path) as results, results.using(results.store.writer()) as writer:
            for writes in waiting[: (count := chance.randrange(1, 9))]:
                writes.urgent = chance.random() < 0.4
                results.call(writer.commit(writes))
            del waiting[:count]
            # A copy of a folder that is being written is what a crash leaves.
            crashed = chance.random() < 0.4 and shutil.copytree(path, tmp_path / f"crashed-{len(waiting)}")
        path = crashed or path
        if chance.random() < 0.1:
            (path / "locations.jsonl").unlink()
    with open_results(None, path) as results:
        everything = check(results, chance)
        reader = Tail(results)
        reader.catch_up()
        for run in RUNS:
            shown = [record.uid for record in reader.page(Wanted("accepted", run, most=10**6)).records]
            verdicts = [output.verdict for output in reversed(everything)]
            assert shown == [each["uid"] for each in verdicts if (each["route"], each["run_id"]) == ("accepted", run)]


def test_kafka_gives_the_same_with_writers_that_share_partitions_stop_and_abort(live, stack, monkeypatch):
    chance, store = Random(1), live.store
    earlier = kafka.producer(stack.kafka, **{"transactional.id": f"{store.name}.earlier"})
    earlier.init_transactions()
    with ExitStack() as held:
        writers = [held.enter_context(live.using(store.writer(name))) for name in "ab"]
        for number, writes in enumerate(commits(chance, 45)):
            live.call(writers[chance.random() < 0.2].commit(writes))
            if chance.random() < 0.2:  # A release that keeps no index.
                earlier.begin_transaction()
                stray = envelope(f"old{number}", chance.choice(RUNS))
                earlier.produce(f"{store.name}.accepted", stray, partition=0)
                earlier.flush()
                chance.choice([earlier.commit_transaction, earlier.abort_transaction])()
    settle(live)
    assert live.call(store.ends("locations"))[0]
    check(live, chance)
    survey(live)
    everything = check(live, chance)
    seen = counting_reads(live, monkeypatch)
    assert list(located(live, ROUTES, Only(["r0"]))) and len(seen) < len(everything) * 0.7


def test_a_lane_describes_a_thin_stream_in_few_blocks_and_not_what_others_put_between(live, stack):
    store, other = live.store, kafka.producer(stack.kafka)
    with live.using(store.writer("lane")) as writer:
        for number in range(45):
            writes = Writes()
            writes.logs["accepted", 0].append((None, envelope(f"u{number}", "r0"), ()))
            live.call(writer.commit(writes))
            if number == 20:
                other.produce(f"{store.name}.accepted", envelope("between", "r1"), partition=0)
                other.flush()
    settle(live)
    unknown = live.call(Locations(store).catch_up()).unknown("accepted", 0, range(91))
    assert unknown == [range(31, 43), range(74, 91)]
    assert [output.verdict["uid"] for output in located(live, ROUTES, Only(["r1"]))] == ["between"]


def test_a_text_is_found_without_reading_its_topic_and_an_erased_one_stays_erased(live, monkeypatch):
    monkeypatch.setattr(locations, "BLOCK_RECORDS", 1024)
    live.append([], {f"k{number}": b"text %d" % number for number in range(2000)})
    live.append([], {"k5": None, "k6": b"again"} | {f"more{number}": b"" for number in range(200)})
    survey(live)
    live.append([], {"k7": None, "late": b"after the index"})
    seen = counting_reads(live, monkeypatch, ["texts"])
    found = live.texts(["k5", "k6", "k7", "k1500", "late", "absent"])
    assert found == {"k6": b"again", "k1500": b"text 1500", "late": b"after the index"}
    assert len(seen) < 300


def test_a_worker_indexes_what_was_written_without_an_index(live, stack, monkeypatch):
    monkeypatch.setattr(surveying, "_EVERY_SECONDS", 0.01)
    store, earlier = live.store, kafka.producer(stack.kafka)
    for number in range(200):
        earlier.produce(f"{store.name}.accepted", envelope(f"u{number}", f"r{number // 100}"), partition=1)
    earlier.flush()
    live.call(surveying.keep_surveying(store, lambda: not store.locations.unknown("accepted", 1, range(200))))
    seen = counting_reads(live, monkeypatch)
    assert len(list(located(live, ROUTES, Only(["r1"])))) == 100 <= len(seen) < 200


def test_a_text_that_was_not_stored_is_looked_for_only_in_its_crawl(tmp_path, monkeypatch):
    with create_results(Config(), tmp_path / "out") as results:
        writes = Writes()
        writes.logs["accepted", 0] = [(None, envelope(f"u{n}", "r", f"c{n // 64}"), ()) for n in range(640)]
        results.commit(writes)
        seen, doc = counting_reads(results, monkeypatch), f"{doc_hash('u600', results.config.ledger.salt):016x}"
        assert b"of u600" in labelling.read_texts(results, [doc], [Sampled("", doc, "c9", "", None, 0)])[doc]
        assert len(seen) == 64
        assert b"of u600" in labelling.read_texts(results, [doc])[doc]


def test_the_commands_take_a_run_or_a_crawl(cli, tmp_path):
    records = [
        {"id": str(n), "text": "bad" if n % 10 == 0 else "fine", "run_id": f"r{n // 5000}", "crawl": f"c{n // 7500}"}
        for n in range(15_000)
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    finding = {"id": "bad", "description": "Bad.", "selector": "text = 'bad'", "action": "quarantine"}
    (tmp_path / "assayline.yaml").write_text(json.dumps({"findings": [finding]}))
    cli("run", "in.jsonl", "--out", "out", check=None)
    lines = (tmp_path / "out" / "accepted.jsonl").read_bytes().splitlines()
    assert all(map(locations._NAMES.match, lines)), "every output would be unpacked as it is written"
    assert 0 < Folder(tmp_path / "out").sizes["locations"] < 1500

    both = ("--from", "out", "--run", "r1", "--crawl", "c1")
    cli("export", *both, "--out", "some.jsonl")
    exported = (tmp_path / "some.jsonl").read_text()
    assert list(map(json.loads, exported.splitlines())) == [r for r in records[7500:10_000] if r["text"] == "fine"]
    assert json.loads(cli("quarantine", *both, "--json").stdout)["reasons"] == {"finding.bad": 250}
    assert "500  finding.bad (10.0%)" in cli("quarantine", "--from", "out", "--run", "r1").stdout
    assert "250  finding.bad (in the chosen crawls)" in cli("quarantine", *both).stdout
    none = cli("quarantine", *both, "--reason", "novelty")
    assert none.stdout == "None of the chosen records is in quarantine.\n" and "the reason novelty" in none.stderr
    cli("export", *both, "--without", "bad", "--out", "without.jsonl")
    assert (tmp_path / "without.jsonl").read_text() == exported
    assert json.loads(cli("replay", *both, "--json").stdout) == {"replayed": 250}
    again = ("export", "--from", "out", "--manifest", "some.jsonl.manifest.json", "--out", "again.jsonl")
    cli(*again)
    assert (tmp_path / "again.jsonl").read_text() == exported
    assert "no other --run" in cli(*again, "--run", "r2", check=None).stderr


@pytest.mark.parametrize("command", ["run", "scan"])
def test_commands_refuse_a_mistyped_name_but_not_one_that_was_all_rejected(cli, tmp_path, command):
    records = [
        {"id": "a", "text": "fine", "run_id": "r1", "crawl": "c1"},
        {"id": "b", "text": "bad", "run_id": "r2", "crawl": "c2"},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)) + "\n")
    finding = {"id": "bad", "selector": "text = 'bad'", "action": "quarantine"}
    (tmp_path / "assayline.yaml").write_text(json.dumps({"findings": [finding]}))
    cli(command, "in.jsonl", "--out", "out", check=None)
    export = ("export", "--from", "out", "--out", "some.jsonl")
    assert "run 'R2'" in cli(*export, "--run", "r1", "--run", "R2", check=2).stderr
    assert "crawl 'c3'" in cli(*export, "--crawl", "c3", check=2).stderr
    assert not (tmp_path / "some.jsonl").exists()
    assert "Wrote 1 record" in cli(*export, "--run", "r1", "--run", "r2").stdout
    assert "Wrote 0 records" in cli(*export, "--run", "r1", "--crawl", "c2").stdout
    for verb in ["quarantine", "replay"] if command == "run" else ["quarantine"]:
        assert "run 'R1'" in cli(verb, "--from", "out", "--run", "r2", "--run", "R1", check=2).stderr
        assert "crawl 'c3'" in cli(verb, "--from", "out", "--crawl", "c3", check=2).stderr
        assert "starts with 'hygeine'" in cli(verb, "--from", "out", "--reason", "hygeine.empty", check=2).stderr
        cli(verb, "--from", "out", "--run", "r1", "--crawl", "c1", "--reason", "hygiene.*")
    assert "finding.bad" in cli("quarantine", "--from", "out", "--run", "r2").stdout
    if command == "run":
        assert "uid 'c'" in cli("replay", "--from", "out", "--id", "b", "--id", "c", check=2).stderr
        assert "Replayed 0 records" in cli("replay", "--from", "out", "--id", "a").stdout
        assert "Replayed 1 record" in cli("replay", "--from", "out", "--run", "r2", "--id", "b").stdout
