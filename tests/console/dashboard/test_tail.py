"""The newest rejected records, in a folder and in Kafka."""

import uuid
from random import Random

import pytest

from assayline.console.actions.results import create_results, open_results
from assayline.console.dashboard import tail
from assayline.console.dashboard.reporter import Reporter
from assayline.console.dashboard.tail import SHOWN, Tail, Wanted
from assayline.ledger.log.sums import counts_events
from assayline.ledger.report.build import report
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import pack
from assayline.schemas.errors import UserError
from assayline.streams.routes import revision_mark
from assayline.streams.store import Writes
from tests.console.dashboard.serving import eventually


@pytest.fixture(params=["folder", "kafka"])
def results(request, tmp_path, monkeypatch):
    if request.param == "folder":
        opened = create_results(Config(), tmp_path / "out")
    else:
        stack = request.getfixturevalue("stack")
        monkeypatch.setenv("ASSAYLINE_KAFKA", stack.kafka)
        monkeypatch.setenv("ASSAYLINE_REDIS", stack.redis)
        (tmp_path / "c.yaml").write_text(f"name: tail-{uuid.uuid4().hex[:8]}")
        opened = open_results(tmp_path / "c.yaml", None, create=True)
    with opened as results:
        yield results


def decide(results, *decisions, raw=b'{"text": "t"}', parsed=True, partitions=1):
    writes = Writes()
    for uid, revision, route in decisions:
        verdict = {"version": 1, "id": uid, "uid": uid, "revision": revision, "crawl": "c", "judge": None}
        verdict["run_id"] = f"r{int(uid) % 3}"
        verdict["reasons"] = [{"code": "a.b", "message": "m" * 1000}]
        writes.logs[route, int(uid) % partitions].append((None, pack(verdict, raw, parsed), ()))
        if revision:
            writes.logs["revisions", 0].append(revision_mark(uid, "decided", revision))
    results.commit(writes)
    # Kafka ends a transaction in each partition a moment after it has confirmed the commit.
    ends = results.store.ends
    for log, _ in writes.logs:
        eventually(lambda log=log: results.call(ends(log, True)) == results.call(ends(log)))


def shown(reader):
    return {route: [(one.uid, one.revision) for one in records] for route, records in reader.newest().items()}


def test_it_shows_the_newest_that_stand(results):
    random, reader, standing = Random(1), Tail(results), {}
    for _ in range(8):
        decisions = []
        for uid in map(str, random.sample(range(50), 12)):
            revision = standing.pop(uid, (-1,))[0] + 1
            standing[uid] = revision, random.choice(("accepted", "quarantine", "quarantine", "nonunanimous"))
            decisions.append((uid, *standing[uid]))
        decide(results, *decisions)
        expected = {
            route: [(uid, revision) for uid, (revision, on) in reversed(standing.items()) if on == route][:SHOWN]
            for route in tail.REJECTING
        }
        assert shown(reader) == expected
    assert shown(Tail(results)) == expected


def test_it_reads_only_the_end_of_a_long_route(results, monkeypatch):
    decide(results, *((str(n), 0, "quarantine") for n in range(3000)), raw=b"\xff" + b"x" * 400, parsed=False)
    read, seen = results.store.read, []

    async def counted(*arguments):
        async for chunk in read(*arguments):
            seen.extend(chunk.entries)
            yield chunk

    monkeypatch.setattr(results.store, "read", counted)
    reader = Tail(results)
    newest = reader.newest()["quarantine"]
    assert [one.uid for one in newest] == [str(n) for n in range(2999, 2979, -1)]
    assert newest[0].excerpt == "\ufffd" + "x" * 298 + "…"
    assert newest[0].reasons == [("a.b", "m" * 299 + "…")]
    assert len(seen) <= 200
    seen.clear()
    assert reader.newest()["quarantine"] == newest
    assert seen == []
    decide(results, ("3000", 0, "quarantine"))
    assert reader.newest()["quarantine"][1:] == newest[:-1]
    assert len(seen) == 1


def test_pages_give_every_record_of_a_run_once_in_bounded_steps(results, monkeypatch):
    monkeypatch.setattr(tail, "_MOST_RECORDS", 50)
    reader, first, wanted = Tail(results), None, Wanted("quarantine", run="r1")
    for numbers, raw in ((range(400), b"{}"), (range(400, 403), b'{"text": "%s"}' % (b"x" * 300_000))):
        decide(results, *((str(n), 0, "quarantine") for n in numbers), raw=raw, partitions=4 if results.live else 1)
        decide(results, (str(numbers[0] + 1), 1, "accepted"))
        reader.catch_up()
        first = reader.page(wanted, first)
    pages = [first]
    while pages[-1].older:
        pages.append(reader.page(wanted._replace(after=pages[-1].older)))
    records = [record for page in pages for record in page.records]
    assert sorted(int(record.uid) for record in records) == list(range(4, 403, 3))
    assert len(pages) >= 8
    assert [reader.at(record.place).verdict["uid"] for record in records[::40]] == [r.uid for r in records[::40]]


def test_an_address_that_leads_nowhere_is_refused(results):
    decide(results, ("1", 0, "quarantine"))
    reader = Tail(results)
    reader.catch_up()
    for place in ("", "ledger-0-0", "quarantine-0-1", "quarantine-99-0", "quarantine-0-999999"):
        with pytest.raises(UserError, match="no record at this address"):
            reader.at(place)
    for after in ("x", "99-1", "0--1"):
        with pytest.raises(UserError, match="no page of records"):
            reader.page(Wanted("quarantine", after=after))


def test_a_report_that_reuses_unchanged_runs_equals_a_new_one(results):
    random, reporter, before = Random(2), Reporter(results), {}
    changes = [{"accepted": 2}, {"accepted": -1, "quarantine": 1, "reason:a.b": 1}, {"judge:calls": 3}]
    for _ in range(10):
        changed = {f"r{n}" for n in random.sample(range(8), 3)}
        results.append(counts_events([("runs", run, random.choice(changes)) for run in sorted(changed)], {}, 0))
        ledger = reporter.report(results.cells(), 0)
        assert ledger == report(results.cells(), results.config, 0)
        assert all(ledger["runs"][run] is before[run] for run in before.keys() - changed)
        before = ledger["runs"]
