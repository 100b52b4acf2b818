"""What the ledger's text says where a bare figure would mislead."""

import pytest

from assayline.console.views import finding_words
from assayline.console.views.ledger import detail, overview
from assayline.console.views.ledger_text import show
from assayline.console.views.numbers import ratio
from assayline.ledger.log import sampling
from tests.ledger.harness import Ledger, labels, verdict
from tests.ledger.labels.test_reuse import finding, lap, rescan, scanned


def printed(capsys, parts):
    show(parts)
    return " ".join(capsys.readouterr().out.split())


def test_a_weighted_precision_is_explained_by_its_strata(tmp_path, capsys):
    ledger = Ledger({"f": "n < 400"}).feed(
        {"n": n, "text": str(n), "crawl": "a" if n < 100 else "bc"[n % 2]} for n in range(500)
    )
    ledger.draw(tmp_path / "a.csv", "f", size=40, crawl="a")
    ledger.label(tmp_path / "a.csv", labels(40, 40))
    for crawl in "bc":
        ledger.draw(tmp_path / f"{crawl}.csv", "f", size=20, crawl=crawl)
        ledger.label(tmp_path / f"{crawl}.csv", labels(13, 20))
    why = "its precision is 73.8% and not 66 of 80 (82.5%): each of its 3 strata counts by its share of the hits"
    assert why in printed(capsys, overview(ledger.report(), ""))
    text = printed(capsys, detail(ledger.report(), "f", ""))
    assert why in text and "crawl a 25.0% 40 40 crawl b 37.5% 13 20" in text


def test_one_draw_needs_no_word_on_strata(tmp_path):
    ledger = scanned(finding("n < 800"))
    lap(ledger, tmp_path / "sheet.csv", "f", size=30)
    assert finding_words.weighting(ledger.finding("f")) is None


@pytest.mark.parametrize(
    ("value", "ends", "text"),
    [
        (3.2, [0.083, 2_361_778_386], "3.2 [0.083, unbounded]"),
        (3.2, None, "3.2 [0, unbounded]"),
        (0.3, [1e-9, 12], "0.30 [0, 12]"),
        (0, [0, 4], "0 [0, 4.0]"),
        (900, [400, 2000], "900 [400, 2,000]"),
    ],
)
def test_an_end_that_bounds_nothing_is_not_spelt_out(value, ends, text):
    assert ratio(value, ends, 2) == text


def test_a_gate_that_flagged_nothing_is_not_called_unlabelled(capsys):
    ledger = Ledger()
    (decided,) = ledger.decided([{"text": "fine"}])
    decided.verdict = verdict("u", {}, gates={"hygiene": {"passed": True}})
    text = printed(capsys, overview(ledger.count([decided]).report(), ""))
    assert "gate:hygiene" in text and "no hits" in text and "unlabelled" not in text


@pytest.mark.parametrize("pool", [2500, 100])
def test_labels_of_former_hits_are_told_from_those_out_of_reach(tmp_path, monkeypatch, pool):
    monkeypatch.setitem(sampling.SIZES, "documents", pool)
    ledger = scanned(finding("n < 800"))
    kept = sum(n < 400 for n in lap(ledger, tmp_path / "sheet.csv", "f", size=60))
    said = str(rescan(ledger, finding("n < 400"))["f"])
    assert said.startswith(f"{kept} labels reused; {60 - kept} not, as they are not among its hits.")
    ledger = scanned(finding("n < 400"))
    lap(ledger, tmp_path / "other.csv", "f", size=40)
    said = str(rescan(ledger, finding("n < 900"))["f"])
    assert said == "0 labels reused; 40 not, as its fair sample does not reach them."
