"""Two versions of a corpus side by side, from the report of each."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypedDict

from assayline.ledger.crawls.counts import crawl_order
from assayline.ledger.report.flow import RouteTotals
from assayline.ledger.report.shape import FindingReport, LedgerReport
from assayline.ledger.stats import Bounded, Share

VERSION = 1
MOST_CHANGED = 5
Comparability = Literal["same", "other_question", "other_selector", "unmeasured", "only_before", "only_after"]


class CorpusVersion(NamedTuple):
    """One version."""

    name: str
    report: LedgerReport
    rules: Mapping[str, str]
    """For each finding, what decides its hits."""


class CorpusSize(RouteTotals):
    name: str
    crawls: int


class Side(TypedDict):
    """One finding in one version."""

    series: str
    selector: str | None
    status: str
    records: int
    hits: int
    prevalence: Bounded | None
    precision: Bounded | None
    mass: Bounded | None


class FindingChange(TypedDict):
    """After less before. Precision and mass are None where the labels answer different questions."""

    hits: int
    prevalence: Bounded | None
    precision: Bounded | None
    mass: Bounded | None


class CrawlChange(TypedDict):
    """A count in one crawl: its records, or a finding's hits."""

    crawl: str
    before: int
    after: int


class FindingComparison(TypedDict):
    match: Comparability
    before: Side | None
    after: Side | None
    change: FindingChange | None
    """None unless both versions measured the same selector."""
    crawls: list[CrawlChange]
    """Those in which its hits changed most."""


class CrawlComparison(TypedDict):
    came: list[CrawlChange]
    went: list[CrawlChange]
    changed: list[CrawlChange]
    """Crawls of both versions whose size differs, the largest change first."""
    same_size: int


class Comparison(TypedDict):
    """What `ledger --compare --json` prints."""

    version: int
    before: CorpusSize
    after: CorpusSize
    findings: dict[str, FindingComparison]
    crawls: CrawlComparison


def compare(before: CorpusVersion, after: CorpusVersion) -> Comparison:
    old, new = _sizes(before), _sizes(after)
    changes = _changes(old, new)
    changed = [change for change in changes if change["before"] and change["after"]]
    return {
        "version": VERSION,
        "before": {"name": before.name, **before.report["totals"], "crawls": len(old)},
        "after": {"name": after.name, **after.report["totals"], "crawls": len(new)},
        "findings": {id: _finding(id, before, after) for id in before.report["findings"] | after.report["findings"]},
        "crawls": {
            "came": [change for change in changes if not change["before"]],
            "went": [change for change in changes if not change["after"]],
            "changed": changed,
            "same_size": len(old.keys() & new.keys()) - len(changed),
        },
    }


def difference(before: Bounded, after: Bounded) -> Bounded:
    """After less before, by Newcombe's method: the distances to the intervals' ends add as squares.

    That takes the two samples as independent. Labels that both share make it wider than it need be.
    """
    old, new = before["estimate"], after["estimate"]
    if old is None or new is None:
        return {"estimate": None, "low": after["low"] - before["high"], "high": after["high"] - before["low"]}
    return {
        "estimate": new - old,
        "low": new - old - math.hypot(new - after["low"], before["high"] - old),
        "high": new - old + math.hypot(after["high"] - new, old - before["low"]),
    }


def _finding(id: str, before: CorpusVersion, after: CorpusVersion) -> FindingComparison:
    old, new = before.report["findings"].get(id), after.report["findings"].get(id)
    sides = (_side(old) if old else None), (_side(new) if new else None)
    match = _match(id, before, after)
    compared: FindingComparison = {"match": match, "before": sides[0], "after": sides[1], "change": None, "crawls": []}
    if old and new and sides[0] and sides[1] and match in ("same", "other_question"):
        compared["change"] = _change(sides[0], sides[1], same_question=match == "same")
        compared["crawls"] = _changes(_hits(old), _hits(new))[:MOST_CHANGED]
    return compared


def _match(id: str, before: CorpusVersion, after: CorpusVersion) -> Comparability:
    old, new = before.report["findings"].get(id), after.report["findings"].get(id)
    if not (old and new):
        return "only_before" if old else "only_after"
    if before.rules[id] != after.rules[id]:
        return "other_selector"
    if not (old["records"] and new["records"]):
        return "unmeasured"
    asked_alike = (before.report["rubric"], old["question"]) == (after.report["rubric"], new["question"])
    return "same" if asked_alike else "other_question"


def _side(finding: FindingReport) -> Side:
    prevalence = _prevalence(finding)
    mass = _bounded(finding["mass"])
    if prevalence and not mass:
        # Unlabelled hits may all be fine or all be defects. With no hits there is nothing to label.
        mass = {"estimate": None if finding["hits"] else 0.0, "low": 0.0, "high": prevalence["high"]}
    return {
        "series": finding["series"],
        "selector": finding["selector"],
        "status": "established" if finding["established"] else finding["status"],
        "records": finding["records"],
        "hits": finding["hits"],
        "prevalence": prevalence,
        "precision": _bounded(finding["precision"]),
        "mass": mass,
    }


def _prevalence(finding: FindingReport) -> Bounded | None:
    share = finding["prevalence"]
    if share is None:
        return None
    low, high = finding["prevalence_interval"] or (share, share)
    return {"estimate": share, "low": low, "high": high}


def _bounded(share: Share | Bounded | None) -> Bounded | None:
    return {"estimate": share["estimate"], "low": share["low"], "high": share["high"]} if share else None


def _change(before: Side, after: Side, same_question: bool) -> FindingChange:
    def of(figure: Literal["prevalence", "precision", "mass"]) -> Bounded | None:
        old, new = before[figure], after[figure]
        return difference(old, new) if old and new else None

    return {
        "hits": after["hits"] - before["hits"],
        "prevalence": of("prevalence"),
        "precision": of("precision") if same_question else None,
        "mass": of("mass") if same_question else None,
    }


def _sizes(corpus: CorpusVersion) -> dict[str, int]:
    return {crawl: counts["records"] for crawl, counts in corpus.report["crawls"].items() if counts["records"]}


def _hits(finding: FindingReport) -> dict[str, int]:
    return {crawl: figures["hits"] for crawl, figures in finding["crawls"].items()}


def _changes(before: Mapping[str, int], after: Mapping[str, int]) -> list[CrawlChange]:
    """The crawls whose counts differ, the largest change first."""
    crawls = sorted(before.keys() | after.keys(), key=crawl_order)
    pairs = [CrawlChange(crawl=crawl, before=before.get(crawl, 0), after=after.get(crawl, 0)) for crawl in crawls]
    differing = (pair for pair in pairs if pair["before"] != pair["after"])
    return sorted(differing, key=lambda pair: -abs(pair["after"] - pair["before"]))
