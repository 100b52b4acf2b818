"""Figures over several findings, from how many records match each combination of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TypedDict

import numpy as np

from assayline.ledger.crawls.counts import CrawlCounts
from assayline.ledger.labels.mass import LabelOf, distinct, flattering
from assayline.ledger.labels.precision import MOST_MISSED, Stratum, scaled, stratified
from assayline.ledger.labels.store import LabelBook
from assayline.ledger.selectors.marks import read_pattern
from assayline.ledger.stats import Bounded, span

ROWS = ("patterns:each", "patterns:any")


class UnionReport(TypedDict):
    """Several findings together, with each record counted once."""

    findings: list[str]
    records: int
    hits: int | None
    """None where the table had no room for some patterns."""
    prevalence: float | None
    prevalence_interval: list[float] | None
    """In the corpus that was sampled. None where the counts are of the whole."""
    precision: Bounded | None
    mass: Bounded | None
    mass_documents: Bounded | None
    span: float | None
    covered: float | None
    unlabelled: list[str]
    """The findings with hits and no label that the union can use."""
    labelled_hits: int
    """The hits of the other findings."""
    labelled_mass: Bounded | None
    """The mass among those hits."""


class Patterns:
    """How many records matched each combination of findings."""

    def __init__(self, counts: CrawlCounts) -> None:
        self._counts = counts
        self._patterns = [
            (*read_pattern(pattern, counts.plans), int(count))
            for pattern, count in sorted(counts.rows["patterns:each"].items())
        ]
        self._dropped = Counter({plan: int(count) for plan, count in counts.rows["patterns:any"].items()})
        """For each plan, the hits whose pattern the table had no room for."""
        self._overlaps: defaultdict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])
        slices = {
            plan: [name for name in counts.slices.values() if name in names] for plan, names in counts.plans.items()
        }
        for plan, matched, count in self._patterns:
            self._dropped[plan] -= count
            for piece in slices[plan]:
                for name in matched:
                    both = self._overlaps[name, piece]
                    both[0] += count * (piece in matched)
                    both[1] += count

    def overlap(self, series: str) -> Mapping[str, float | None]:
        """The share of the series' hits that each static slice also catches."""
        exact = not any(self._dropped.values())
        overlaps = {name: self._overlaps[series, piece] for name, piece in self._counts.slices.items()}
        return {name: both / hits if hits and exact else None for name, (both, hits) in overlaps.items()}

    def union(self, findings: Collection[str], book: LabelBook, read: LabelOf) -> UnionReport:
        """Findings nest, so their masses cannot be added. Hits are parted by which findings match them."""
        counts = self._counts
        chosen = {counts.series_of(finding) for finding in findings}
        plans = {plan for plan, names in counts.plans.items() if chosen <= set(names)}
        pooled = {
            name: [draw for draw in book.imported(name) if draw.by != "words" and draw.crawl is None] for name in chosen
        }
        items = {name: [item for draw in pooled[name] for item in draw.items if not item.extra] for name in chosen}
        # Only labelled findings part the hits, so one without labels cannot move what the others measured.
        labelled = {name for name in chosen if any(read(item) is not None for item in items[name])}
        parts: defaultdict[frozenset[str], Stratum] = defaultdict(lambda: Stratum(0))
        with_hits: set[str] = set()
        for plan, matched, count in self._patterns:
            if plan in plans and count and matched & chosen:
                parts[matched & labelled].hits += count
                with_hits |= matched
        sample = distinct((item for name in sorted(labelled) for item in items[name]), read)
        for item, defect in sample.values():
            if item.pattern:
                plan, matched = read_pattern(item.pattern, counts.plans)
                if labelled <= set(counts.plans[plan]):
                    parts[matched & labelled].add(defect)
        hits = sum(int(part.hits) for part in parts.values())
        dropped = sum(max(0, self._dropped[plan]) for plan in plans)
        measured = np.any([counts.measured(name) for name in chosen], 0)
        records = sum(int(counts.count("seen", plan)[measured].sum()) for plan in plans)
        unreached = int(parts.pop(frozenset(), Stratum(0)).hits) + dropped
        precision, reached = stratified([*parts.values(), Stratum(unreached)]), stratified(list(parts.values()))
        if precision and reached:
            draws = (draw for name in labelled for draw in pooled[name])
            precision.flattering = reached.flattering = flattering(draws, sample)
            if reached.covered >= 1 - MOST_MISSED:
                precision.complete, reached.complete = not unreached, True
        documents = scaled(precision.share(), hits + dropped) if precision else None
        return {
            "findings": list(findings),
            "records": records,
            "hits": None if dropped else hits,
            "prevalence": hits / records if records and not dropped else None,
            "prevalence_interval": None,
            "precision": precision.share() if precision else None,
            "mass": documents and scaled(documents, 1 / records),
            "mass_documents": documents,
            "span": span(documents["low"], documents["high"]) if documents else None,
            "covered": precision.covered if precision else None,
            "unlabelled": [id for id in findings if counts.series_of(id) in with_hits - labelled],
            "labelled_hits": hits + dropped - unreached,
            "labelled_mass": scaled(reached.share(), (hits + dropped - unreached) / records) if reached else None,
        }
