"""Figures that could mislead: unlabelled hits, tiny crawls, a second sheet, invariants and samples."""

import random

import pytest
from pytest import approx

from assayline.console.dashboard import metrics, page
from assayline.console.dashboard.watch import View
from assayline.console.views.ledger import detail, figures, overview
from assayline.ledger.crawls.declarations import sample_of
from assayline.ledger.report.build import failures
from assayline.ledger.report.spread import spread
from assayline.ledger.stats import confidence_sequence, finite_share, wilson
from tests.console.dashboard.serving import samples
from tests.ledger.harness import Ledger, labels, triple, truth


def numbered(count=1000, **settings):
    rows = ({"n": n, "crawl": f"c{n % 2}", "text": f"{n} {'bad' if n % 4 else 'fine'}"} for n in range(count))
    return Ledger(**settings).feed(rows).finish()


def asserting(selector, assertion, **more):
    return numbered(findings=[{"id": "f", "selector": selector, "assertion": assertion, **more}])


def declared(ledger, size):
    ledger.append(sample_of(ledger.table, size))
    return ledger


def sheets(ledger, path, *batches, **options):
    for batch in batches:
        ledger.draw(path / "s.csv", "f", size=len(batch), **options)
        ledger.label(path / "s.csv", batch)
    return ledger.finding("f")


def said(parts):
    return "\n".join(part for part in parts if isinstance(part, str))


@pytest.mark.parametrize("other", ["n >= 600", "n >= 30", "n % 7 = 0", "n = 999"])
def test_an_unlabelled_finding_moves_only_the_upper_bound(other, tmp_path):
    ledger = numbered(selectors={"f": "n < 60", "other": other})
    alone = sheets(ledger, tmp_path, labels(14, 19))["mass"]
    report = ledger.report()
    union = report["unions"]["all"]
    assert triple(union["mass"]) == [None, approx(alone["low"]), approx(alone["high"] + (union["hits"] - 60) / 1000)]
    assert (union["unlabelled"], triple(union["labelled_mass"])) == (["other"], approx(triple(alone)))
    assert "bounds, not an estimate" in said(overview(report, ""))


def test_an_unlabelled_finding_inside_a_labelled_one_changes_nothing(tmp_path):
    ledger = numbered(selectors={"f": "n < 60", "inner": "n < 20"})
    alone = sheets(ledger, tmp_path, labels(14, 19))["mass"]
    assert triple(ledger.report()["unions"]["all"]["mass"]) == approx(triple(alone))


def test_bounds_are_shown_as_bounds_everywhere(tmp_path):
    ledger = numbered(selectors={"f": "n < 60"})
    assert "% to " in figures(sheets(ledger, tmp_path, labels(14, 19), crawl="c0"))
    view = View(False, 0, ledger.report(), 0.0, {}, {}, {}, {})
    assert "no label speaks for 50% of its hits" in said(detail(view.ledger, "f", ""))
    html = page.render(view).decode()
    assert "bounds only" in html and "<circle" not in html
    assert {key[1] for key in samples(metrics.render(view)) if key[0] == "assayline_finding_mass"} == {"low", "high"}


def test_a_small_stratum_that_a_draw_missed_keeps_the_estimate(tmp_path):
    ledger = numbered(selectors={"f": "n < 600"})
    sheets(ledger, tmp_path, labels(14, 19))
    # With no text it is drawn last.
    ledger.feed([{"n": 1, "crawl": "late"}])
    finding = sheets(ledger, tmp_path, labels(3, 3))
    assert (finding["labels"]["covered"], finding["precision"]["estimate"]) == approx((600 / 601, 17 / 22))
    assert (finding["established"], finding["next"]) == (True, None)


def test_a_crawl_of_one_document_is_neither_the_worst_nor_ok():
    ledger = Ledger({"f": "hit"})
    for crawl, records, hits in [*((n, 1000, 10) for n in range(5)), (5, 1, 1), (6, 2000, 36), (7, 40, 1)]:
        ledger.add(f"c{crawl}", records, hits)
    finding = ledger.finish().finding("f")
    assert [finding[key] for key in ("peak_crawl", "peak_hits", "peak_records", "peak")] == ["c6", 36, 2000, 0.018]
    assert finding["masking_interval"][0] < 1 < finding["masking"] < finding["masking_interval"][1]
    assert [finding["crawls"][crawl]["guard"] for crawl in ("c5", "c6")] == ["too_small", "ok"]
    assert finding["guarded"] == {"crawls": 3, "alarms": 0, "too_small": 1}


def test_intervals_across_crawls_hold_their_figures():
    chance = random.Random(0)
    for _ in range(300):
        records = [chance.choice([1, 5, 40, 10**4, 10**8]) for _ in range(chance.randint(1, 14))]
        hits = [chance.choice([0, 1, size, chance.randint(0, size)]) for size in records]
        found = spread(list(map(str, range(len(hits)))), hits, records, chance.choice([1, 3.5, 500]))
        for name in ("presence", "peak", "masking", "drift"):
            if ends := found[f"{name}_interval"]:
                assert ends[0] * (1 - 1e-9) <= found[name] <= ends[1] * (1 + 1e-9), (name, hits, records)


@pytest.mark.parametrize(
    ("batches", "status", "method"),
    [
        ([(14, 19), (3, 3)], "accepted", "wilson"),
        ([(14, 19), (3, 3), (2, 3), (1, 1)], "accepted", "wilson"),
        ([(14, 19), (3, 3, 30)], "accepted", "wilson"),
        ([(5, 19), (0, 3)], "rejected", "wilson"),
        ([(14, 19), (30, 30)], "accepted", "sequence"),
        ([(14, 19), (2, 8)], "unsure", "sequence"),
        ([(13, 19), (3, 3)], "unsure", "sequence"),
        ([(10, 12, 25)], "unsure", "blanks"),
    ],
)
def test_a_status_stands_while_later_labels_agree(batches, status, method, tmp_path):
    finding = sheets(numbered(selectors={"f": "n < 600"}), tmp_path, *(labels(*batch) for batch in batches))
    deciding = finding["decided_by"]
    assert (finding["status"], finding["established"], deciding["method"]) == (status, status == "accepted", method)
    assert (deciding["low"] < 0.5 < deciding["high"]) == (status == "unsure")


def test_the_interval_that_decided_is_printed_where_the_other_would_mislead(tmp_path):
    finding = sheets(numbered(selectors={"f": "n < 600"}), tmp_path, labels(13, 19), labels(3, 3))
    assert finding["precision"]["low"] > 0.5
    assert f"unsure (by {100 * confidence_sequence(16, 22)[0]:.1f}% to" in figures(finding)


@pytest.mark.parametrize(
    ("selector", "assertion", "status", "failure"),
    [
        ("n < 0", "n_matched == 0", "holds", None),
        ("n < 0", "prevalence <= 0", "holds", None),
        ("n < 0", "prevalence <= 0.0001", "unusable", None),
        ("n > 990", "n_matched < 1", "violated", "fails with"),
        ("n >= 0", "n_matched == 0", "violated", "fails with"),
        ("absent > 1", "n_matched == 0", "unmeasured", "was never measured"),
        ("n IN (SELECT n FROM meta)", "prevalence < 0.5", "unmeasured", "was never measured"),
    ],
)
def test_an_invariant_is_settled_by_its_count(selector, assertion, status, failure):
    report = asserting(selector, assertion).report()
    assert (report["findings"]["f"]["status"], report["next"]) == (status, [])
    assert [failure in text for text in failures(report)] == [True] * bool(failure)


def test_an_invariant_with_a_question_is_labelled():
    finding = asserting("n > 900", "n_matched == 0", question="Is it spam?").finding("f")
    assert (finding["status"], finding["question"]) == ("unlabelled", "Is it spam?")


def test_a_sample_speaks_of_its_corpus(tmp_path):
    ledger = numbered(selectors={"f": "n < 40", "g": "n < 20"})
    ledger.draw(tmp_path / "s.csv", "f", size=40)
    ledger.label(tmp_path / "s.csv", truth)
    exact = ledger.finding("f")
    report = declared(ledger, 10**9).report()
    finding, union = report["findings"]["f"], report["unions"]["all"]
    assert (exact["prevalence_interval"], finding["prevalence_interval"]) == (None, approx(wilson(40, 1000), rel=1e-4))
    assert finding["mass"]["low"] < exact["mass"]["low"] < exact["mass"]["high"] < finding["mass"]["high"]
    assert triple(finding["mass_documents"]) == approx([10**9 * end for end in triple(finding["mass"])])
    assert finding["mass_documents"]["estimate"] == approx(3e7)
    assert (exact["established"], finding["established"], finding["status"]) == (True, False, "accepted")
    assert triple(union["mass"]) == approx(triple(finding["mass"])) == triple(union["labelled_mass"])
    assert finding["labels"]["views"][0]["mass"] == finding["mass"]


def test_a_sample_of_everything_is_exact():
    assert declared(numbered(selectors={"f": "n < 40"}), 1000).finding("f")["prevalence_interval"] is None
    assert triple(finite_share(40, 1000, 1 / 1001)) == approx([0.04, 40 / 1001, 0.04039], abs=1e-5)


@pytest.mark.parametrize(
    ("selector", "assertion", "holds"),
    [
        ("n < 40", "prevalence <= 0.06", True),
        ("n < 40", "prevalence <= 0.045", None),
        ("n < 40", "prevalence <= 0.02", False),
        ("n < 40", "n_matched <= 100", False),
        ("n < 1", "n_matched == 0", False),
        ("n < 0", "n_matched == 0", None),
    ],
)
def test_a_sample_decides_an_assertion_by_its_whole_interval(selector, assertion, holds):
    report = declared(asserting(selector, assertion), 10**6).report()
    assert (report["findings"]["f"]["assertion"]["holds"], bool(failures(report))) == (holds, not holds)
