import pytest
from pytest import approx

from assayline.console.actions.labelling import review
from assayline.ledger.log import fold
from assayline.ledger.stats import wilson
from tests.ledger.harness import Ledger, labels, rows_of, triple, truth

RECORDS = 26_470_482
# Counts from Šuppa, Vykopal and Kopčan, arXiv:2610.31636 (ODC-By 1.0): hits, labelled of 25, defects, labels
# under the old rubric and the peak prevalence. Then mass in percent, span, masking, status and whether to relabel.
SLOVAK = {
    "farm": (1_408_437, 19, 14, 4, 0.386906, [3.920577, 2.724691, 4.692590], 1.722247, 7.271598, "accepted", 0),
    "adult": (102_474, 19, 16, 3, 0.0228898, [0.3260005, 0.2417000, 0.3657544], 1.513258, 5.912761, "accepted", 0),
    "keyword": (94_946, 12, 10, 1, 0.0226087, [0.2989053, 0.1979838, 0.3418406], 1.726609, 6.303193, "unsure", 0),
    "slo": (73_835, 14, 1, 12, 0.0091273, [0.01992381, 0.00354865, 0.08777671], 24.73524, 3.272204, "rejected", 1),
    "doorway": (52_354, 20, 20, 0, 0.0137793, [0.1977826, 0.1659148, 0.1977826], 1.192073, 6.966901, "accepted", 0),
    "switched": (44_251, 21, 17, 10, 0.0039658, [0.1353290, 0.1003017, 0.1543532], 1.538888, 2.372271, "accepted", 1),
    "czech": (31_795, 17, 9, 11, 0.0038737, [0.06359026, 0.03719147, 0.08868673], 2.384599, 3.225027, "unsure", 1),
}  # fmt: skip


@pytest.mark.parametrize("name", SLOVAK)
def test_the_slovak_audit(name, tmp_path):
    hits, labelled, defects, old, peak, mass, span, masking, status, relabel = SLOVAK[name]
    ledger, sheet, again = Ledger({name: "hit"}), tmp_path / "sheet.csv", tmp_path / "again.csv"
    ledger.feed({"hit": True, "text": str(n), "crawl": "rest"} for n in range(25))
    ledger.add("peak", 10**6, round(peak * 10**6)).add("rest", RECORDS - 10**6 - 25, hits - round(peak * 10**6) - 25)
    ledger.draw(sheet, name, size=25)
    ledger.label(sheet, labels(defects, labelled, 25))
    ledger.load({name: "hit"}, ledger={"rubric": "2"})
    review(ledger, name, again, None, labelled - old, True, False)
    ledger.label(again, {row["text"]: row["label"] for row in rows_of(sheet)}.get)
    finding = ledger.finding(name)
    assert (finding["hits"], finding["records"]) == (hits, RECORDS)
    assert [100 * share for share in triple(finding["mass"])] == approx(mass)
    assert (finding["span"], finding["masking"]) == (approx(span), approx(masking, rel=2e-4))
    assert (finding["status"], finding["established"], finding["labels"]["relabel"]) == (
        status,
        status == "accepted",
        relabel,
    )
    assert finding["labels"]["old_rubric"] == approx(old / labelled)


def test_null_crawls_are_unmeasured_and_left_out():
    rows = [{"crawl": "a", "x": 1}, {"crawl": "a", "x": 0}, {"crawl": "a"}, {"crawl": "b"}]
    selectors = {"f": "x > 0", "never": "y > 0", "whole": "x IN (SELECT x FROM meta)"}
    findings = Ledger(selectors).feed(rows).report()["findings"]
    assert [findings["f"][key] for key in ("hits", "records", "nulls", "presence")] == [1, 3, 2, 1]
    assert [findings["f"]["crawls"]["b"][key] for key in ("prevalence", "guard")] == [None, None]
    for id in ("never", "whole"):
        assert (findings[id]["status"], findings[id]["prevalence"]) == ("unmeasured", None)


def test_a_scope_has_its_own_denominator():
    ledger = Ledger(findings=[{"id": "f", "selector": "x", "scope": "srp_Cyrl", "action": "quarantine"}])
    languages = [
        ("srp", "Cyrl", 1),
        ("srp", None, 0),
        ("srp", "Latn", 1),
        ("slk", "Cyrl", 1),
        (None, None, 1),
    ]
    decided = ledger.decided([dict(zip(("language", "language_script", "x"), one, strict=True)) for one in languages])
    assert [bool(one.marks.quarantining) for one in decided] == [True, False, False, False, False]
    assert ledger.count(decided).finding("f")["prevalence"] == 0.5


def test_selectors_that_match_nothing_or_everything_are_unusable(tmp_path):
    ledger = Ledger({"none": "n < 0", "all": "n >= 0"}).feed({"n": n, "text": "bad"} for n in range(40))
    ledger.draw(tmp_path / "s.csv", "all", size=30)
    ledger.label(tmp_path / "s.csv", truth)
    assert [(one["status"], one["established"]) for one in ledger.report()["findings"].values()] == [
        ("unusable", False)
    ] * 2


def test_changing_one_finding_leaves_the_others_counts():
    rows = [{"n": n} for n in range(10)]
    ledger = Ledger({"kept": "n < 5", "changed": "n < 1"}).feed(rows)
    in_flight = ledger.decided(rows)
    ledger.load({"new": "n < 3", "changed": "n < 2", "kept": "n < 5"})
    report = ledger.feed(rows).count(in_flight).report()
    assert {id: (one["hits"], one["records"]) for id, one in report["findings"].items()} == {
        "new": (3, 10),
        "changed": (2, 10),
        "kept": (15, 30),
    }
    assert [(one["id"], one["hits"], one["records"]) for one in report["retired"]] == [("changed", 2, 20)]
    assert (report["unions"]["all"]["hits"], report["unions"]["all"]["records"]) == (5, 10)


def test_nested_findings_are_counted_once_in_a_union(tmp_path):
    selectors = {"wide": "n < 40", "narrow": "n < 20", "apart": "n >= 90"}
    ledger = Ledger(selectors, ledger={"slices": {"low": "n < 10"}})
    ledger.feed({"n": n, "text": "bad" if n < 30 else "fine"} for n in range(100))
    ledger.draw(tmp_path / "s.csv", "wide", "narrow", size=40)
    ledger.label(tmp_path / "s.csv", truth)
    report = ledger.report(union=["wide", "narrow"])
    assert [report["findings"][id]["precision"]["estimate"] for id in ("wide", "narrow")] == [0.75, 1]
    assert triple(report["unions"]["chosen"]["mass_documents"]) == approx([30, *(40 * end for end in wilson(30, 40))])
    assert report["unions"]["all"]["hits"] == 50
    assert triple(report["unions"]["all"]["mass_documents"])[1:] == approx(
        [40 * wilson(30, 40)[0], 40 * wilson(30, 40)[1] + 10]
    )
    assert {id: one["overlap"]["low"] for id, one in report["findings"].items()} == {
        "wide": 0.25,
        "narrow": 0.5,
        "apart": 0,
    }


def test_a_union_gives_no_count_once_patterns_are_dropped(monkeypatch):
    monkeypatch.setattr(fold, "MAX_PATTERNS", 1)
    report = Ledger({"a": "n < 4", "b": "n < 2"}).feed({"n": n} for n in range(9)).report()
    assert (report["unions"]["all"]["hits"], report["findings"]["b"]["hits"]) == (None, 2)


def two_crawls(ledger, **crawls):
    for crawl, (hits, text) in crawls.items():
        ledger.feed({"crawl": crawl, "hit": n < hits, "text": text} for n in range(2 * hits))
    return ledger


def test_a_draw_from_one_crawl_says_nothing_of_the_others(tmp_path):
    ledger, sheet = two_crawls(Ledger({"f": "hit"}), a=(100, "bad"), b=(300, "fine")), tmp_path / "s.csv"
    ledger.draw(sheet, "f", size=20, crawl="a")
    ledger.label(sheet, truth)
    finding = ledger.finding("f")
    assert triple(finding["mass_documents"])[1:] == approx([100 * wilson(20, 20)[0], 400])
    assert (finding["status"], [one["borrowed"] for one in finding["crawls"].values()]) == ("unsure", [False, False])
    assert [finding[name]["estimate"] for name in ("precision", "mass", "mass_documents", "word_mass")] == [None] * 4
    assert triple(finding["crawls"]["b"]["mass"]) == [None, 0, 0.5]
    ledger.draw(sheet, "f", size=30)
    ledger.label(sheet, truth)
    assert ledger.finding("f")["precision"]["estimate"] == approx(0.25)


def test_a_later_draw_does_not_overweight_early_crawls(tmp_path):
    ledger, sheet = two_crawls(Ledger({"f": "hit"}), a=(100, "bad")), tmp_path / "s.csv"
    ledger.draw(sheet, "f", size=50)
    ledger.label(sheet, truth)
    finding = two_crawls(ledger, b=(900, "fine")).finding("f")
    assert (finding["labels"]["newer_hits"], finding["crawls"]["b"]["borrowed"]) == (0.9, True)
    assert "came after its last draw" in finding["next"]["why"]
    ledger.draw(sheet, "f", size=50)
    ledger.label(sheet, truth)
    assert ledger.finding("f")["precision"]["estimate"] == approx(0.1)


def test_word_mass_needs_a_draw_by_words(tmp_path):
    ledger, sheet = Ledger({"f": "hit"}), tmp_path / "s.csv"
    ledger.feed({"hit": n < 1000, "text": "bad " * 171 if n % 20 == 0 else "fine"} for n in range(2000))
    ledger.draw(sheet, "f", size=60)
    ledger.label(sheet, truth)
    before = ledger.finding("f")
    assert (before["word_share"], before["word_mass"]["borrowed"]) == (0.5, True)
    assert before["word_mass"]["high"] < 0.2
    for _ in range(2):
        ledger.draw(sheet, "f", size=30, by="words")
        ledger.label(sheet, truth)
        after = ledger.finding("f")
        assert after["word_mass"]["low"] < 0.45 < after["word_mass"]["high"] < 0.5
        assert (after["word_mass"]["borrowed"], after["precision"]) == (False, before["precision"])


def test_labels_come_from_records_with_text_and_the_frame_is_checked(tmp_path):
    ledger = Ledger({"f": "n < 100"}).feed({"n": n, "text": "x" if n < 50 or n >= 950 else None} for n in range(1000))
    assert ledger.draw(tmp_path / "s.csv", "f", size=80).items == 50
    assert {row["text"] for row in rows_of(tmp_path / "s.csv")} == {"x"}
    frame = ledger.finding("f")["frame"]
    assert (frame["ratio"], frame["warning"]) == (approx(5), True)
