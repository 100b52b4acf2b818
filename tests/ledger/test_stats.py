"""Expected values from scipy, statsmodels and scikit-learn, and for the guard from its formulas."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from assayline.ledger.crawls.guard import guard
from assayline.ledger.labels.mass import frame_ratio
from assayline.ledger.labels.precision import Stratum, judge_assisted, scaled, stratified
from assayline.ledger.report.spread import spread
from assayline.ledger.stats import cohen_kappa, confidence_sequence, sample_size, share, span, wilson
from benchmarks import simulation
from tests.ledger.harness import Ledger, labels, triple

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def cases(name):
    return pytest.mark.parametrize("case", REFERENCE[name])


@cases("binomial")
def test_intervals(case):
    assert wilson(case["k"], case["n"]) == approx(case["wilson"])
    assert span(*wilson(case["k"], case["n"])) == approx(case["span"])
    assert confidence_sequence(case["k"], case["n"]) == approx(case["confidence_sequence_uniform_prior"])


@cases("mass")
def test_mass(case, tmp_path):
    ledger = Ledger({"f": "hit"}).feed([{"hit": True, "text": "x", "crawl": "a"}] * 20)
    ledger.add("a", case["docs"] - 20, case["hits"] - 20).draw(tmp_path / "s.csv", "f", size=case["n"])
    ledger.label(tmp_path / "s.csv", labels(case["k"], case["n"]))
    finding = ledger.finding("f")
    assert finding["prevalence"] == approx(case["prevalence"])
    assert triple(finding["mass"]) == approx([case["mass"], *case["interval"]])
    assert triple(finding["mass_documents"]) == approx([case["defect_docs"], *case["defect_docs_interval"]])


@cases("extreme_bounds")
def test_extremes(case, tmp_path):
    ledger = Ledger({"f": "hit"}).feed([{"hit": n < 30, "text": "x"} for n in range(40)])
    ledger.draw(tmp_path / "s.csv", "f", size=case["drawn"])
    assert ledger.finding("f")["labels"]["drawn"] == 0
    ledger.label(tmp_path / "s.csv", labels(case["k"], case["labelled"], case["drawn"]))
    found = ledger.finding("f")["labels"]
    assert found["recovery"] == approx(case["recovery"])
    assert found["extremes"] == approx(case["points"])
    assert found["extremes_interval"] == approx(case["with_wilson"])


@cases("sample_size")
def test_sample_size(case):
    assert sample_size(case["p"], case["span"]) == case["n"]


@cases("stratified_kish")
def test_strata(case):
    found = stratified([Stratum(hits, k, n, n) for hits, k, n in case["hits_k_n"]])
    assert triple(found.where_labelled()) == approx([case["precision_labelled_strata"], *case["interval"]])
    assert found.size == approx(case["n_eff"])
    documents = scaled(found.share(), sum(hits for hits, _, _ in case["hits_k_n"]))
    assert triple(documents)[1:] == approx(case["defect_docs_interval"])


@cases("judge_stratified")
def test_judge_assisted(case):
    found = judge_assisted([Stratum(judged, k, n, n) for judged, k, n in case["judged_k_n"]])
    assert triple(found.share()) == approx([case["estimate"], *case["interval"]])
    assert found.size == approx(case["n_eff"])


@cases("kappa")
def test_kappa(case):
    assert cohen_kappa(case["table"]) == approx(case["kappa"])


@cases("crawl_ledger")
def test_spread(case):
    found = spread(list(map(str, range(len(case["hits"])))), case["hits"], case["docs"])
    assert [found["presence"], found["masking"]] == approx([case["presence"], case["masking"]])
    assert found["drift"] == approx(case["drift_last8_pooled"])


def test_frame_ratio():
    case = REFERENCE["frame_ratio"]
    found = frame_ratio(case["full_hits"], case["full_docs"], case["sub_hits"], case["sub_docs"])
    assert (found["ratio"], found["sd"], found["warning"]) == (approx(case["rho"]), approx(case["null_sd"]), False)


def test_word_share_by_document_precision():
    case = REFERENCE["word_share_by_document_precision"]
    assert triple(scaled(share(case["k"], case["n"]), case["share"])) == approx([case["estimate"], *case["interval"]])


@pytest.mark.parametrize("case", REFERENCE["guard"], ids=lambda case: case["name"])
def test_guard(case):
    sizes, hits, squares = np.array(case["docs_hits_sumsq"], float).T
    found = guard(hits, sizes, squares, sizes > 0)
    for expected, state, limit, reference in zip(case["expected"], *found[:3], strict=True):
        jump, above = expected["state"] == "alarm", expected.get("above_reference")
        assert state == ("jump" if jump else "above_reference" if above else expected["state"])
        assert limit == approx(expected.get("limit_hits", np.nan), nan_ok=True)
        assert reference == approx(expected.get("pinned_limit_hits") or np.nan, nan_ok=True)


@pytest.mark.parametrize("trial", simulation.GRIDS)
def test_intervals_cover(trial):
    assert np.mean(simulation.coverage(trial, 40)) > 0.92


def test_looking_again_does_not_accept_a_half():
    assert simulation.false_acceptance(200) < 0.05


@pytest.mark.parametrize("kind", simulation.HISTORIES)
def test_few_false_alarms(kind):
    assert simulation.false_alarms(kind, 9)[0] < 0.05


@pytest.mark.parametrize("name", [name for name, (_, size) in simulation.RISES.items() if size == simulation.SIZE])
def test_rises_are_caught(name):
    assert simulation.caught(*simulation.RISES[name], 10) == 1
