"""Health, figures and charts, with no server."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from assayline.console.dashboard import charts, metrics, page, watch
from assayline.console.dashboard.health import health
from assayline.console.dashboard.watch import LEDGER, View
from assayline.console.views import numbers as figures
from assayline.ledger.report.build import report
from assayline.schemas.config.pipeline import Config
from assayline.streams.tables import MemoryTable
from tests.console.dashboard.serving import samples

WORKING = {"waiting": {}, "judge": None, "partitions": {"candidates": [0]}}
WAITING = WORKING | {"waiting": {"the judge": "HTTP 503"}}
EMPTY = View(True, 0, report(MemoryTable(), Config(), 0), 0.0, {}, {}, {"candidates": 0}, {})


@pytest.mark.parametrize(
    ("state", "status", "reason"),
    [
        ({"workers": {"a": WORKING}, "lag": {"candidates": 9}}, "ok", None),
        ({"live": False}, "ok", None),
        ({"workers": {"a": WORKING, "b": WAITING}, "lag": {"candidates": 9}}, "waiting", "the judge: HTTP 503"),
        ({}, "waiting", "No worker is running"),
        ({"lag": {"candidates": 0, "screened": 9}}, "broken", "no worker is running"),
        ({"workers": {"a": WAITING}, "blind": {LEDGER: "no answer"}}, "broken", "the ledger: no answer"),
    ],
)
def test_waiting_is_told_from_broken(state, status, reason):
    view = EMPTY._replace(**state)
    found = health(view)
    assert found.status == status
    assert samples(metrics.render(view))["assayline_health", status] == 1
    if reason:
        assert reason in found.reasons[0]
        assert reason in page.render(view).decode()
    else:
        assert found.reasons == []


def test_a_worker_is_running_while_its_report_changes_whatever_its_clock(monkeypatch):
    clock, reports = [], {"dead": {"at": 900}, "dead, with a fast clock": {"at": 1600}}
    monkeypatch.setattr(watch, "time", SimpleNamespace(time=lambda: clock[-1]))
    roll = watch.Roll(lambda: reports | {"slow clock": {"at": clock[-1] - 600}})
    for now in (1000, 1001, 1020):
        clock.append(now)
        running = roll.running()
    assert list(running) == ["slow clock"]


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "status"),
    [(15, 15, "ok"), (15, 6, "ok"), (4, 0, "ok"), (6, 0, "broken"), (15, 1, "broken"), (26, 26, "broken")],
)
def test_working_out_a_burst_of_runs_is_not_broken_but_waiting_for_a_server_is(
    monkeypatch, seconds, cpu_seconds, status
):
    clock, seen = SimpleNamespace(wall=1000, cpu=0), []
    wall, cpu = lambda: clock.wall, lambda: clock.cpu
    monkeypatch.setattr(watch, "time", SimpleNamespace(time=wall, monotonic=wall, process_time=cpu, thread_time=cpu))

    def current():
        problem = reading.problem()
        return health(EMPTY._replace(workers={"a": WORKING}, blind={LEDGER: problem} if problem else {})).status

    def read():
        if reading.read_at:
            clock.wall, clock.cpu = clock.wall + seconds, clock.cpu + cpu_seconds
            seen.append(current())

    reading = watch.Reading(LEDGER, read, None, patience=5)
    reading.refresh()
    reading.refresh()
    assert seen == [status]
    # The pause after a long read is as long as two of them.
    clock.wall += 2 * cpu_seconds
    assert current() == "ok"


def test_alert_rules_name_metrics_that_exist():
    rules = yaml.safe_load((Path(__file__).parents[3] / "infra/alerts.yaml").read_text())["groups"][0]["rules"]
    named = {name for rule in rules for name in re.findall(r"assayline_\w+", rule["expr"])}
    assert named and named <= set(re.findall(r"# TYPE (\w+)", metrics.render(EMPTY).decode()))


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (None, "–"),
        (0, "0%"),
        (1e-7, "0.000010%"),
        (0.00625, "0.62%"),
        (0.031, "3.1%"),
        (0.99999, ">99.9%"),
        (1, "100%"),
    ],
)
def test_a_share_is_never_rounded_to_none_or_all(share, text):
    assert figures.page_percent(share) == text


def test_minutes_without_decisions_keep_their_place():
    minutes = [{"minute": 600, "accepted": 30, "quarantine": 10, "nonunanimous": 0}]
    chart = charts.by_minute(minutes, last=720, span=4)
    assert chart.scale == ["40", "20", "0"]
    assert chart.summary == "00:09 to 00:12 UTC: 30 accepted, 10 quarantine, 0 nonunanimous."
    assert list(chart.paths.values()) == ["M1.1 100.0V25.0h.8V100.0z", "M1.1 25.0V0.0h.8V25.0z", ""]


def test_an_arriving_crawl_is_drawn_under_the_lower_limit_for_its_declared_size():
    def crawl(records, hits, guard, limit):
        counts = {"records": records, "hits": hits, "prevalence": hits / records}
        return {**counts, "mass": None, "guard": guard, "limit": limit, "reference_limit": limit and 60}

    crawls = {"a": crawl(100, 20, "jump", 10), "b": crawl(100, 0, None, None) | {"prevalence": None}}
    crawls["c"] = crawl(100, 5, "open", 90)
    sizes = {"c": {"expected": 1000, "closed": False}}
    chart = charts.by_crawl(
        "f", list(crawls.items()), sizes, {"a": {"id": "inc-1", "open": True, "acknowledged": None}}, None
    )
    assert chart.scale == ["20%", "10%", "0"]
    assert chart.paths["limit"] == "M0 50.0h1M2 70.0h1"
    assert [style for style, path in chart.paths.items() if path] == ["open", "alarm", "none", "limit"]
    assert chart.tips.split("\n")[1] == "b: unmeasured"
