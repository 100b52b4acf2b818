"""Figures over several findings, from how many records match each combination of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import compress
from typing import TypedDict

import numpy as np
import orjson

from assayline.ledger.crawls.counts import Counts, CrawlCounts
from assayline.ledger.labels.mass import LabelOf, distinct, flattering
from assayline.ledger.labels.precision import MOST_MISSED, Stratum, scaled, stratified
from assayline.ledger.labels.store import LabelBook
from assayline.ledger.log.recount import SEALED
from assayline.ledger.selectors.marks import read_pattern
from assayline.ledger.stats import Bounded, span
from assayline.schemas.events import CrawlPatterns

ROWS = ("patterns:each", "patterns:any", "recounted")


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


class _Source:
    """The patterns of some records that were counted under one plan.

    For crawls that were backfilled without the rest, `over` are the plans whose patterns include the same records.
    """

    def __init__(
        self,
        counts: CrawlCounts,
        plan: str,
        records: Counts,
        hits: int,
        patterns: Mapping[str, int],
        over: frozenset[str] | None = None,
    ) -> None:
        self.plan, self.series, self.over = plan, frozenset(counts.plans[plan]), over
        self.records, self.size = records, int(records.sum())
        self.patterns = [(read_pattern(name, counts.plans)[1], count) for name, count in sorted(patterns.items())]
        self.dropped = hits - sum(patterns.values())
        """The hits whose pattern there was no room for."""
        self.hits, self.both = Counter[str](), Counter[tuple[str, str]]()
        slices = self.series.intersection(counts.slices.values())
        for matched, count in self.patterns if slices else ():
            for name in matched:
                self.hits[name] += count
                for piece in slices & matched:
                    self.both[name, piece] += count


def _streamed(counts: CrawlCounts) -> Iterator[_Source]:
    patterns = defaultdict[str, dict[str, int]](dict)
    for pattern, count in counts.rows["patterns:each"].items():
        patterns[pattern.split(":")[1]][pattern] = int(count)
    for plan in counts.plans:
        hits = int(counts.rows["patterns:any"].get(plan, 0))
        yield _Source(counts, plan, counts.count("seen", plan), hits, patterns[plan])


def _backfilled(counts: CrawlCounts) -> Iterator[_Source]:
    alike = defaultdict[tuple[str, frozenset[str]], dict[int, CrawlPatterns]](dict)
    for column, crawl in enumerate(counts.crawls if counts.rows["recounted"] else ()):
        if text := counts.rows["recounted"].get(crawl):
            kept: CrawlPatterns = orjson.loads(text)
            alike[kept["plan"], frozenset(kept["over"])][column] = kept
    for (plan, over), crawls in alike.items():
        records, patterns = np.zeros(len(counts.crawls), np.int64), Counter[str]()
        for column, kept in crawls.items():
            records[column] = kept["records"]
            patterns.update(kept["patterns"])
        yield _Source(counts, plan, records, sum(kept["hits"] for kept in crawls.values()), patterns, over)


class Patterns:
    """How many records matched each combination of findings."""

    def __init__(self, counts: CrawlCounts) -> None:
        self._counts = counts
        self._streamed, self._backfilled = list(_streamed(counts)), list(_backfilled(counts))

    def _ways(self, series: set[str]) -> list[list[_Source]]:
        """Lists of sources that counted all these series, and no record twice.

        The first keeps every plan, the second those that workers may still add to, and the last every backfilled crawl.
        """
        streamed = [source for source in self._streamed if series <= source.series]
        backfilled = [source for source in self._backfilled if series <= source.series]

        def keeping(plans: set[str]) -> list[_Source]:
            taken = [source for source in backfilled if plans.isdisjoint(source.over or ())]
            covered = {plan for source in taken for plan in source.over or ()}
            return taken + [source for source in streamed if source.plan not in covered]

        every = {source.plan for source in streamed}
        return [keeping(plans) for plans in (every, {plan for plan in every if not plan.endswith(SEALED)}, set())]

    def _covering(self, series: set[str]) -> list[_Source]:
        return max(self._ways(series), key=lambda sources: sum(source.size for source in sources))

    def awaited(self, series: Collection[str]) -> list[str]:
        """The crawls to backfill before the union of these series covers every record that all were counted on."""
        crawls = self._counts.crawls
        none = np.zeros(len(crawls), np.int64)
        ways = np.array([sum((source.records for source in way), none) for way in self._ways({*series})])
        most = np.min([self._counts.count("seen", name) for name in series], 0)
        return [] if ways.sum(1).max() >= most.sum() else list(compress(crawls, ways[1] < most))

    def overlap(self, series: str) -> Mapping[str, float | None]:
        """The share of the series' hits that each static slice also catches."""
        shares: dict[str, float | None] = {}
        for name, piece in self._counts.slices.items():
            sources = self._covering({series, piece})
            hits, exact = sum(source.hits[series] for source in sources), not any(source.dropped for source in sources)
            shares[name] = sum(source.both[series, piece] for source in sources) / hits if hits and exact else None
        return shares

    def union(self, findings: Collection[str], book: LabelBook, read: LabelOf) -> UnionReport:
        """Findings nest, so their masses cannot be added. Hits are parted by which findings match them."""
        counts = self._counts
        chosen = {counts.series_of(finding) for finding in findings}
        sources = self._covering(chosen)
        pooled = {
            name: [draw for draw in book.imported(name) if draw.by != "words" and draw.crawl is None] for name in chosen
        }
        items = {name: [item for draw in pooled[name] for item in draw.items if not item.extra] for name in chosen}
        # Only labelled findings part the hits, so one without labels cannot move what the others measured.
        labelled = {name for name in chosen if any(read(item) is not None for item in items[name])}
        parts: defaultdict[frozenset[str], Stratum] = defaultdict(lambda: Stratum(0))
        with_hits: set[str] = set()
        for matched, count in (pattern for source in sources for pattern in source.patterns):
            if count and matched & chosen:
                parts[matched & labelled].hits += count
                with_hits |= matched
        sample = distinct((item for name in sorted(labelled) for item in items[name]), read)
        for item, defect in sample.values():
            if item.pattern:
                plan, matched = read_pattern(item.pattern, counts.plans)
                if labelled <= set(counts.plans[plan]):
                    parts[matched & labelled].add(defect)
        hits = sum(int(part.hits) for part in parts.values())
        dropped = sum(max(0, source.dropped) for source in sources)
        measured = np.any([counts.measured(name) for name in chosen], 0)
        records = sum(int(source.records[measured].sum()) for source in sources)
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
