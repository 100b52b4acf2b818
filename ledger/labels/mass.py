"""From one series' hits and labels to precision, mass and status."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypedDict

from assayline.ledger.crawls.counts import Series
from assayline.ledger.labels.precision import (
    ESTABLISHED_SPAN,
    MOST_MISSED,
    DecidingInterval,
    Precision,
    Status,
    Stratum,
    judge_assisted,
    scaled,
    status_of,
    stratified,
)
from assayline.ledger.labels.store import Draw, Item
from assayline.ledger.log.events import short_hash
from assayline.ledger.stats import Bounded, span

LabelOf = Callable[[Item], bool | None]
"""One way to read the labels: whether an item is a defect, or None if it has no label."""


class MassFigures(TypedDict):
    """What labels say of a finding. A figure is None until there are labels."""

    precision: Bounded | None
    mass: Bounded | None
    """Prevalence times precision: the share of all records that are true defects."""
    mass_documents: Bounded | None
    """The mass as a number of records."""
    span: float | None
    """The high end of the interval over its low end."""
    status: Status
    decided_by: DecidingInterval | None
    established: bool


class WordMass(Bounded):
    """The mass as a share of all words."""

    borrowed: bool
    """Whether it uses the precision of documents, for lack of a draw by words."""


class FrameRatio(TypedDict):
    """The prevalence among the records that have text to label, over that among all records."""

    records: int
    ratio: float
    sd: float
    warning: bool


def standing(rubric: str) -> LabelOf:
    return lambda item: None if (answer := item.standing(rubric)) is None else answer.label == "defect"


def distinct(items: Iterable[Item], read: LabelOf) -> dict[str, tuple[Item, bool | None]]:
    """Each record once, with its label, though it may have been on two sheets."""
    found: dict[str, tuple[Item, bool | None]] = {}
    for item in items:
        if item.doc not in found or found[item.doc][1] is None:
            found[item.doc] = item, read(item)
    return found


def flattering(draws: Iterable[Draw], records: Mapping[str, tuple[Item, bool | None]]) -> float:
    """The share of these records' labels that a selector may have been chosen by."""
    labelled = {doc for doc, (_, defect) in records.items() if defect is not None}
    return len(labelled.intersection(doc for draw in draws if draw.flatters for doc in draw.reused)) / max(
        1, len(labelled)
    )


def _named(crawls: Sequence[str]) -> str:
    return f"crawl {crawls[0]}" if len(crawls) == 1 else f"{len(crawls):,} crawls from {crawls[0]} to {crawls[-1]}"


class Labelled:
    """What the imported draws of one series say, under one reading. `hits` is by crawl."""

    def __init__(self, draws: Sequence[Draw], hits: Mapping[str, int], read: LabelOf) -> None:
        self._read = read
        self._hits = hits
        self.unlabelled_crawls: set[str] = set()
        """Those in a stratum that has no label."""
        self.strata: dict[str, Stratum] = {}
        """What the precision is weighted by, each under a name that says which hits it holds."""
        self._by_words = [draw for draw in draws if draw.by == "words"]
        self.draws = [draw for draw in draws if draw.by != "words"]
        self.records = distinct((item for draw in self.draws for item in draw.items), read)
        answered = [draw for draw in self.draws if any(self.records[item.doc][1] is not None for item in draw.items)]
        self._answered = answered
        self.batches = len(answered)
        self.by_crawl: defaultdict[str, Stratum] = defaultdict(lambda: Stratum(1))
        for item, defect in self.records.values():
            if not item.extra:
                self.by_crawl[item.crawl].add(defect)
        judged = [draw for draw in answered if draw.by == "judge"]
        self.precision = self._judged(judged[-1]) if judged else self._stratified(answered, hits) if answered else None
        if self.precision:
            self.precision.flattering = flattering(self.draws, self.records)

    def _judged(self, draw: Draw) -> Precision | None:
        strata: defaultdict[str, Stratum] = defaultdict(lambda: Stratum(0))
        for proposal in draw.proposals.values():
            strata[proposal].hits += 1
        pooled = {item.doc for other in self.draws if other.crawl is None for item in other.items}
        for doc in sorted(pooled & draw.proposals.keys()):
            strata[draw.proposals[doc]].add(self.records[doc][1])
        self.strata = {f"judged {proposal}": stratum for proposal, stratum in sorted(strata.items())}
        return judge_assisted(list(strata.values()))

    def _stratified(self, draws: Sequence[Draw], hits: Mapping[str, int]) -> Precision | None:
        own = {draw.crawl for draw in draws}
        frames = [None if draw.crawls is None else set(draw.crawls) for draw in draws if draw.crawl is None]
        strata: defaultdict[str | int | None, Stratum] = defaultdict(lambda: Stratum(0))
        members: defaultdict[str | int | None, list[str]] = defaultdict(list)
        for crawl, count in hits.items():
            # A crawl that was drawn from is a stratum. The others go with the first pooled draw that could reach
            # them, since earlier crawls have had more chances. Those newer than every draw borrow from the rest.
            key: str | int | None = crawl
            if crawl not in own:
                hashed = short_hash(crawl)
                key = next((at for at, frame in enumerate(frames) if frame is None or hashed in frame), None)
                if key is None and frames:
                    continue
            members[key].append(crawl)
            stratum = strata[key]
            stratum.hits += count
            if labels := self.by_crawl.get(crawl):
                stratum.defects += labels.defects
                stratum.labelled += labels.labelled
                stratum.drawn += labels.drawn
        self.unlabelled_crawls = {
            crawl for key, crawls in members.items() if not strata[key].labelled for crawl in crawls
        }
        self.strata = {_named(crawls): strata[key] for key, crawls in members.items() if strata[key].hits}
        precision = stratified(list(strata.values()))
        if precision and frames and precision.covered >= 1 - MOST_MISSED:
            precision.complete = True
        return precision

    def _earlier(self) -> Iterator[tuple[int, Precision | None]]:
        """The precision as it stood after each earlier sheet, latest first."""
        for sheets in range(self.batches - 1, 0, -1):
            yield sheets, Labelled(self._answered[:sheets], self._hits, self._read).precision

    def by_words(self) -> Precision | None:
        if not self._by_words:
            return None
        records = distinct((item for draw in self._by_words for item in draw.items), self._read)
        stratum = Stratum(1)
        for doc, times in self._by_words[-1].weights.items():
            if doc in records:
                stratum.add(records[doc][1], times)
        return stratified([stratum])

    def figures(self, records: int, hits: int) -> MassFigures:
        """Precision, mass, span and status, for so many hits among so many records."""
        share = self.precision.share() if self.precision and records else None
        decided_by = self.precision.decide(self.batches, self._earlier()) if self.precision else None
        status: Status = status_of(decided_by) if decided_by else "unlabelled"
        width = span(share["low"], share["high"]) if share else None
        return {
            "precision": share,
            "mass": share and scaled(share, hits / records),
            "mass_documents": share and scaled(share, hits),
            "span": width,
            "status": status,
            "decided_by": decided_by,
            "established": is_established(status, width),
        }


def is_established(status: Status, width: float | None) -> bool:
    return status == "accepted" and width is not None and width <= ESTABLISHED_SPAN


def word_mass(series: Series, labelled: Labelled) -> WordMass | None:
    own = labelled.by_words()
    precision = own or labelled.precision
    if precision is None or not series.words:
        return None
    return {**scaled(precision.share(), series.hit_words / series.words), "borrowed": own is None}


def frame_ratio(hits: int, records: int, frame_hits: int, frame_records: int) -> FrameRatio | None:
    """Whether the records that labels can be drawn from have as many hits as the rest."""
    if not hits or not frame_records:
        return None
    prevalence = hits / records
    ratio = frame_hits / frame_records / prevalence
    sd = math.sqrt((1 - prevalence) / (prevalence * frame_records) * (1 - frame_records / records))
    return {"records": frame_records, "ratio": ratio, "sd": sd, "warning": abs(ratio - 1) > 3 * sd + 1e-12}
