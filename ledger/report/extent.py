"""Carries counts over to the corpus that they speak of, which is larger where a scan is declared a sample."""

from collections.abc import Iterable
from typing import NamedTuple

from assayline.ledger.crawls.counts import CrawlCounts
from assayline.ledger.labels.mass import MassFigures, is_established
from assayline.ledger.labels.precision import scaled
from assayline.ledger.labels.unions import UnionReport
from assayline.ledger.selectors import assertions
from assayline.ledger.stats import Bounded, Share, finite_share, product, span


class Extent(NamedTuple):
    """How many records were counted, and of how many they are a uniform sample."""

    counted: int
    corpus: int | None = None
    carries: bool = True
    """False for a selector that compares records with each other: a sample lacks most of a record's duplicates."""

    @classmethod
    def of(cls, counts: CrawlCounts, findings: Iterable[str] = ()) -> "Extent":
        declared = counts.rows["state"].get("sample_of")
        if not declared:
            return cls(0)
        defined = (counts.defined.get(counts.series_of(finding)) for finding in findings)
        compares = any(series and series["whole_corpus"] for series in defined)
        return cls(sum(counts.index.records.values()), int(declared), not compares)

    @property
    def unseen(self) -> float:
        """The share of the corpus that was not counted."""
        return max(0.0, 1 - self.counted / self.corpus) if self.corpus else 0.0

    @property
    def _estimated(self) -> bool:
        return self.carries and self.unseen > 0

    def prevalence_interval(self, hits: int, records: int) -> list[float] | None:
        if not (self._estimated and records):
            return None
        prevalence = finite_share(hits, records, self.unseen)
        return [prevalence["low"], prevalence["high"]]

    def mass(self, precision: Share | Bounded, hits: int, records: int) -> Bounded:
        if not self._estimated:
            return scaled(precision, hits / records)
        return product(precision, finite_share(hits, records, self.unseen))

    def _documents(self, precision: Bounded, hits: int) -> Bounded:
        # A scope's size in the corpus is not known either, so hits are taken as a share of all that was counted.
        return scaled(self.mass(precision, hits, self.counted), self.corpus or 0)

    def figures(self, counted: MassFigures, hits: int, records: int) -> MassFigures:
        """A finding's figures, with the doubt about its prevalence added."""
        if not (self._estimated and (precision := counted["precision"])):
            return counted
        mass = self.mass(precision, hits, records)
        width = span(mass["low"], mass["high"])
        return {
            **counted,
            "mass": mass,
            "mass_documents": self._documents(precision, hits),
            "span": width,
            "established": is_established(counted["status"], width),
        }

    def union(self, counted: UnionReport) -> UnionReport:
        """A union's figures, with the doubt about its prevalence added."""
        hits, records = counted["hits"], counted["records"]
        if not self._estimated:
            return counted
        if hits is not None:
            counted = {**counted, "prevalence_interval": self.prevalence_interval(hits, records)}
        precision, documents = counted["precision"], counted["mass_documents"]
        if not (precision and documents):
            return counted
        # This includes the hits that had no room for their pattern, which `hits` cannot give.
        hits = round(documents["high"] / precision["high"])
        mass, part, part_hits = self.mass(precision, hits, records), counted["labelled_mass"], counted["labelled_hits"]
        return {
            **counted,
            "mass": mass,
            "mass_documents": self._documents(precision, hits),
            "span": span(mass["low"], mass["high"]),
            "labelled_mass": part and self.mass(scaled(part, records / part_hits), part_hits, records),
        }

    def holds(self, assertion: str, hits: int, records: int) -> bool | None:
        """From a sample, the answer must be the same at both ends of the interval. `n_matched` is the corpus's."""
        if not (self.corpus and self.unseen and records):
            return assertions.holds(assertion, hits, records)
        if hits and assertions.is_invariant(assertion):
            return False
        if not self.carries:
            return None
        size = records * self.corpus / self.counted
        prevalence = finite_share(hits, records, self.unseen)
        shares = (prevalence["low"], prevalence["estimate"], prevalence["high"])
        answers = {assertions.holds(assertion, share * size, size) for share in shares}
        return answers.pop() if len(answers) == 1 else None
