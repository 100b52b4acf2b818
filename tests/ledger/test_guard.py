import random

import pytest
from pytest import approx

from assayline.ledger import declarations
from assayline.ledger.books import Books
from assayline.ledger.duties import due, unsent_incidents
from assayline.ledger.events import alerted_event, close_event, expect_event
from assayline.ledger.report import failures
from assayline.schemas.errors import UserError
from tests.ledger.harness import NOW, Ledger


def steady(crawls=12):
    ledger = Ledger({"f": "hit"})
    for crawl in range(1, crawls + 1):
        ledger.add(f"c{crawl}", 10_000, 100)
    return ledger.finish()


def states(ledger):
    return {name: crawl["guard"] for name, crawl in ledger.finding("f")["crawls"].items()}


def declare(ledger, declared):
    ledger.append(declared[0])
    return ledger.tend()


def test_crawls_are_judged_in_the_order_of_their_numbers():
    ledger = Ledger({"f": "hit"})
    for crawl in (10, 2, 9, 1, 3, 4):
        ledger.add(f"c{crawl}", 10_000, 500 if crawl == 10 else 100)
    assert set(states(ledger).values()) == {"open"}
    assert list(states(ledger.finish()).items())[3:] == [("c4", "warming_up"), ("c9", "ok"), ("c10", "jump")]


def test_a_declared_crawl_alarms_on_its_count_and_not_on_a_heavy_shard():
    ledger = steady()
    ledger.append([expect_event("c13", 10_000), expect_event("c14", 10_000)])
    ledger.add("c13", 500, 100).add("c14", 500, 400).add("c15", 500, 400).tend()
    assert list(states(ledger).values())[-3:] == ["open", "jump", "open"]
    assert states(ledger.add("c13", 9500, 0).tend())["c13"] == "ok"
    assert [one["crawl"] for one in ledger.report()["incidents"]] == ["c14"]


def test_an_incident_is_sent_once_and_stays_open_until_acknowledged():
    ledger = steady().add("c13", 10_000, 400)
    ledger.append([close_event(["c13"])])
    assert len(failures(ledger.report())) == 1
    events = due(ledger.table, ledger.config, NOW)
    ledger.append(events * 2)
    assert due(ledger.table, ledger.config, NOW) == []
    (incident,) = unsent_incidents(ledger.table)
    ledger.append([alerted_event(incident["id"])])
    assert unsent_incidents(ledger.table) == []
    assert states(ledger.add("c13", 30_000, 0).tend())["c13"] == "ok"
    assert len(failures(ledger.report())) == 1
    with pytest.raises(UserError, match="no incident"):
        declarations.acknowledge(ledger.table, ["c12"], None, None, NOW)
    declare(ledger, declarations.acknowledge(ledger.table, ["c13"], None, "late shard", NOW))
    assert (failures(ledger.report()), ledger.report()["incidents"][0]["note"]) == ([], "late shard")


def test_late_records_can_raise_an_alarm():
    ledger = steady().tend()
    assert [one["crawl"] for one in unsent_incidents(ledger.add("c8", 300, 300).tend().table)] == ["c8"]


def test_an_idle_crawl_closes_and_another_shard_opens_it():
    ledger = steady().add("c13", 1000, 10).add("c14", 1000, 100)
    ledger.append([expect_event("c14", 10_000)])
    assert states(ledger.tend(NOW + 3600))["c13"] == "open"
    assert list(states(ledger.tend(NOW + 86_400)).values())[-2:] == ["ok", "open"]
    assert states(ledger.add("c13", 5, 0))["c13"] == "ok"
    assert states(ledger.add("c13", 200, 90))["c13"] == "open"


def test_only_repin_moves_the_reference_up():
    ledger = steady()
    for crawl in range(13, 30):
        ledger.add(f"c{crawl}", 10_000, 500)
    before = states(ledger.finish())
    assert before["c29"] == "above_reference"
    declare(ledger, declarations.repin(ledger.table, ["f"], None))
    assert states(ledger.add("c30", 10_000, 500).add("c31", 10_000, 3000).finish()) == before | {
        "c30": "ok",
        "c31": "jump",
    }


@pytest.mark.parametrize(("hosts", "exact"), [(1, 4_000_000), (40, 100_000), (2000, 2000), (0, 2000)])
def test_buckets_estimate_how_hits_cluster(hosts, exact):
    salt = random.Random(0).random()
    rows = ({"hit": True, "url": f"http://h{n % hosts}-{salt}.sk" if hosts else None} for n in range(2000))
    ledger = Ledger({"f": "hit"}).feed(rows)
    ledger.append([close_event(["default"])])
    list((books := Books(ledger.table)).guards())
    assert books.new_squares[0][3] == approx(exact, rel=0.25)
    list((books := Books(ledger.tend().table)).guards())
    assert books.new_squares == []
