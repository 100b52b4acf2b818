"""A finding's top hosts."""

from pytest import approx

from assayline.console.actions.results import open_results
from assayline.console.actions.scan import scan
from assayline.ledger.report.hosts import top_hosts
from assayline.schemas.config.pipeline import Config
from tests.files import write_lines


def hosts_of(folder, count):
    names = ["www.a.sk"] * 6 + ["B.sk"] * 3 + ["c.sk"]
    rows = [{"text": "hit", "url": f"https://{names[number % 10]}/{number}"} for number in range(count)]
    lines = write_lines(folder / "a.jsonl", [*rows, {"text": "miss", "url": "https://d.sk/"}])
    ledger = scan(Config(findings=[{"id": "f", "selector": "text = 'hit'"}]), [str(lines)], folder / "scan")
    with open_results(None, folder / "scan") as results:
        return top_hosts(results.cells(), ledger["findings"]["f"]["series"], count)


def test_they_are_exact_while_the_sample_holds_every_hit(tmp_path):
    top = hosts_of(tmp_path, 100)
    assert top["exact"]
    assert [(host["host"], host["sampled"]) for host in top["hosts"]] == [("a.sk", 60), ("b.sk", 30), ("c.sk", 10)]
    assert top["hosts"][0]["share"] == {"estimate": 0.6, "low": 0.6, "high": 0.6}


def test_beyond_that_they_have_an_interval(tmp_path):
    top = hosts_of(tmp_path, 4000)
    share = top["hosts"][0]["share"]
    assert (top["exact"], top["sampled"]) == (False, 2500)
    assert share["low"] < 0.6 < share["high"]
    assert share["estimate"] == approx(0.6, abs=0.02)
