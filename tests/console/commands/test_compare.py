import json

from pytest import approx

from assayline.ledger.report.compare import difference
from assayline.ledger.stats import share
from tests.console.actions.test_export_scan import FARM, LOW, ROWS, label
from tests.files import configure, write_lines


def test_the_difference_is_newcombes():
    change = difference(share(48, 80), share(56, 70))
    assert change == approx({"estimate": 0.2, "low": 0.0524, "high": 0.3339}, abs=1e-4)


def test_two_versions_side_by_side(cli, tmp_path):
    rows = [row | {"crawl": f"c{row['id'] // 50}"} for row in ROWS]
    later = [*rows[30:150], *(row | {"crawl": "c9"} for row in rows[190:])]
    first = {"id": "first", "selector": "id < 10"}
    configure(tmp_path, findings=[FARM, LOW, first, {"id": "old", "selector": "id = 1"}])
    cli("scan", write_lines(tmp_path / "a.jsonl", rows), "--out", "a")
    label(cli, tmp_path, "--from", "a")
    configure(tmp_path, findings=[FARM, LOW | {"selector": "score < 3"}, first, {"id": "new", "selector": "id = 40"}])
    cli("scan", write_lines(tmp_path / "b.jsonl", later), "--out", "b")

    compared = json.loads(cli("ledger", "--from", "b", "--compare", "a", "--json").stdout)
    findings, crawls = compared["findings"], compared["crawls"]
    assert (compared["before"]["records"], compared["after"]["records"]) == (200, 130)
    assert {id: (each["match"], bool(each["change"])) for id, each in findings.items()} == {
        "farm": ("same", True),
        "low": ("other_selector", False),
        "first": ("same", True),
        "old": ("only_before", False),
        "new": ("only_after", False),
    }
    farm, mass = findings["farm"], findings["farm"]["before"]["mass"]
    assert farm["after"]["mass"] == {"estimate": None, "low": 0, "high": 30 / 130}
    assert farm["change"]["mass"] == {"estimate": None, "low": -mass["high"], "high": 30 / 130 - mass["low"]}
    assert farm["change"]["prevalence"]["estimate"] == approx(30 / 130 - 0.3)
    assert farm["crawls"] == [{"crawl": "c0", "before": 50, "after": 20}]
    assert findings["first"]["after"]["mass"] == {"estimate": 0, "low": 0, "high": 0}
    assert [[each["crawl"] for each in crawls[key]] for key in ("came", "went", "changed")] == [["c9"], ["c3"], ["c0"]]

    text = cli("ledger", "--from", "b", "--compare", "a").stdout
    assert "low: its selector, scope, columns or settings differ" in text and "1 crawl went: c3 (50 to 0)" in text
    assert "same folder" in cli("ledger", "--from", "b", "--compare", "b/", check=2).stderr
