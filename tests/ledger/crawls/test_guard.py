import random

import pytest
from pytest import approx

from assayline.ledger.crawls import declarations
from assayline.ledger.crawls.counts import CrawlCounts
from assayline.ledger.crawls.incidents import due, unsent_incidents
from assayline.ledger.log.events import alerted_event, close_events, expect_event
from assayline.ledger.report.build import failures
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
    ledger.append(close_events([("c13", None)]))
    assert len(failures(ledger.report())) == 1
    events = due(ledger.table, ledger.config, NOW)
    ledger.append(events * 2)
    assert due(ledger.table, ledger.config, NOW) == []
    (incident,) = unsent_incidents(ledger.table)
    ledger.append([alerted_event(incident["id"])])
    assert unsent_incidents(ledger.table) == []
    assert states(ledger.add("c14", 10_000, 100).finish())["c14"] == "ok"
    assert len(failures(ledger.report())) == 1
    with pytest.raises(UserError, match="no incident"):
        declarations.acknowledge(ledger.table, ["c12"], None, None, NOW)
    declare(ledger, declarations.acknowledge(ledger.table, ["c13"], None, "late shard", NOW))
    assert (failures(ledger.report()), ledger.report()["incidents"][0]["note"]) == ([], "late shard")


def test_an_incident_is_withdrawn_when_the_rest_of_the_data_clears_it_and_can_come_back():
    ledger = steady(4).add("c13", 10_000, 250).finish()
    (incident,) = unsent_incidents(ledger.table)
    for crawl in range(5, 13):
        ledger.add(f"c{crawl}", 10_000, 100 + 16 * (crawl - 4))
    report = ledger.finish().report()
    assert (report["incidents"], failures(report), unsent_incidents(ledger.table)) == ([], [], [])
    assert [(one["id"], one["open"]) for one in report["withdrawn"]] == [(incident["id"], False)]
    assert due(ledger.table, ledger.config, NOW) == []
    (again,) = unsent_incidents(ledger.add("c13", 900, 900).tend().table)
    assert (again["id"], again["hits"], ledger.report()["withdrawn"]) == (incident["id"], 1150, [])


@pytest.mark.parametrize("findings", [{"f": "hit AND long"}, {"g": "long"}, None])
def test_an_open_incident_goes_and_returns_with_its_selector(findings):
    ledger = steady().add("c13", 10_000, 400).add("c14", 10_000, 2000).finish()
    declare(ledger, declarations.acknowledge(ledger.table, ["c13"], None, None, NOW))
    before = ledger.report()["incidents"]
    assert [one["open"] for one in before] == [False, True]
    ledger.load(findings)
    assert (ledger.report()["incidents"], failures(ledger.report())) == (before[:1], [])
    assert (unsent_incidents(ledger.tend().table), due(ledger.table, ledger.config, NOW)) == ([], [])
    ledger.load({"f": "hit"})
    assert ledger.tend().report()["incidents"] == before
    assert [one["crawl"] for one in unsent_incidents(ledger.table)] == ["c14"]


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_arrival_leaves_the_incidents_of_the_whole_data(seed):
    chance, live, whole = random.Random(seed), Ledger({"f": "hit"}), Ledger({"f": "hit"})
    shards = [
        (f"c{crawl}", 5000, chance.randint(20, 40 + 4 * crawl) * (9 if crawl == 17 else 1))
        for crawl in (*range(24), *range(24))
    ]
    chance.shuffle(shards)
    live.append([expect_event(f"c{crawl}", 10_000) for crawl in range(24) if seed % 2 or crawl % 3])
    for shard in shards:
        live.add(*shard).tend(NOW + 86_400)
        whole.add(*shard)
    found, expected = ([one | {"opened": 0} for one in each.finish().report()["incidents"]] for each in (live, whole))
    assert found == expected != []
    assert {one["id"] for one in unsent_incidents(live.table)} == {one["id"] for one in unsent_incidents(whole.table)}


def test_a_table_read_in_parts_gives_the_same_counts(monkeypatch):
    rows = [{"hit": n % 7 == 0 or n % 20 == 19, "crawl": f"c{n % 20}", "domain": str(n % 9)} for n in range(4000)]
    whole, parts = (Ledger({"f": "hit", "g": "NOT hit"}).feed(rows) for _ in range(2))
    expected = whole.finish().report()
    monkeypatch.setattr("assayline.ledger.crawls.counts._CELLS_AT_ONCE", 100)
    monkeypatch.setattr("assayline.ledger.crawls.counts._MOST_NEW_SQUARES", 7)
    assert parts.finish().report() == expected and expected["incidents"]
    for _ in range(5):
        parts.tend()
    assert (due(parts.table, parts.config, NOW), parts.report()) == ([], expected)


@pytest.mark.parametrize("newest", [0, 3, 50])
def test_listing_only_the_newest_crawls_changes_no_figure(newest):
    ledger = steady().add("c13", 10_000, 400).add("c14", 10_000, 90).feed([{"crawl": "c0"}]).finish()
    whole = ledger.finding("f")
    listed = dict(list(whole["crawls"].items())[max(0, 15 - newest) :])
    assert ledger.report(newest=newest)["findings"]["f"] == whole | {"crawls": listed, "peak_crawl": "c13"}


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
    ledger.append(close_events([("default", None)]))
    list((counts := CrawlCounts(ledger.table)).guards())
    assert counts.new_squares[0][3] == approx(exact, rel=0.25)
    list((counts := CrawlCounts(ledger.tend().table)).guards())
    assert counts.new_squares == []
