"""Gives each series the answers that are already known for the start of its sample.

All pools are in the order of one salted hash, so a narrowed selector's pool starts with the old sample's documents
that it still matches. What is reused is recorded as draws that need no sheet.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from assayline.ledger.labels.draws import JUDGED, Choice, Drawer
from assayline.ledger.labels.store import Draw, Item
from assayline.ledger.log.events import short_hash
from assayline.ledger.log.sampling import CONTROL, Sampled
from assayline.schemas.cells import Cells
from assayline.schemas.events import encode, encode_split

_LEAST_BEFORE_A_GAP = 10
"""A run of labels that a gap cuts short holds no hit of the kind that made the gap. A short one says too little of
how rare that kind is."""
_BY_CHANCE = 0.01
_LEAST_EXCESS = 1.5
"""One document too many moves no interval far enough to give up the other labels for."""


class Reuse(NamedTuple):
    """What became of the documents that have an answer to a finding's question."""

    reused: int
    """How many its figures have just taken in."""
    unused: int
    """How many its figures do not use."""
    fitted: bool = False
    """Whether its selector was found to be fitted to the labelled documents."""
    flattering: bool = False
    """Whether its selector has shed cleaner labels than it kept, and so may have been chosen by them."""
    no_hits: int = 0
    """How many of the unused ones it is known not to match."""

    def __str__(self) -> str:
        if self.fitted:
            return (
                f"{self.reused} labels reused, {self.unused} not: the selector drops far more of the documents "
                "labelled clean than of the other hits, so those labels would flatter it. Draw a new sample."
            )
        rest = f"; {self.no_hits} not, as they are not among its hits" if self.no_hits else ""
        if unreached := self.unused - self.no_hits:
            rest += f"; {unreached} not, as its fair sample does not reach them"
        caution = (
            " The selector shed cleaner ones, so these may flatter it; its interval reaches lower to allow for that."
        )
        return f"{self.reused} labels reused{rest}." + (caution if self.reused and self.flattering else "")


class Carried(NamedTuple):
    """The events to append, and the counts of each finding that had labels to reuse."""

    events: list[bytes]
    counts: dict[str, Reuse]


def carry_over(cells: Cells, rubric: str, now: float) -> Carried:
    """For when selectors have changed and their pools are filled. Doing it twice changes nothing."""
    drawer = Drawer(cells, rubric)
    if not drawer.book.draws and not drawer.counts.rows["labels"]:
        return Carried([], {})
    events, fitted, handed_down = list(_new_patterns(drawer)), set(), set(drawer.book.starts_after.values())
    events += drawer.first_questions(now)
    for finding, series in drawer.counts.findings.items():
        if after := _fitted_up_to(drawer, series, rubric):
            events.append(drawer.start_after(series, after, now))
            if after not in handed_down:
                fitted.add(finding)
    flattered = {finding for finding, series in drawer.counts.findings.items() if _sheds_clean(drawer, series, rubric)}
    taken = take_known(drawer, drawer.counts.findings, now, flattered)
    counts = {
        finding: reuse._replace(fitted=finding in fitted, flattering=finding in flattered)
        for finding, reuse in taken.counts.items()
    }
    return Carried(events + taken.events, counts)


def take_known(drawer: Drawer, findings: Collection[str], now: float, flattered: Collection[str] = ()) -> Carried:
    """Extends these findings' samples for as long as their documents have been asked about."""
    carried = Carried([], {})
    for finding in findings:
        series = drawer.counts.series_of(finding)
        answered = drawer.answered(drawer.book.question(series))
        if spare := answered - {item.doc for draw in drawer.book.imported(series) for item in draw.items}:
            choices = [replace(choice, flatters=finding in flattered) for choice in _choices(drawer, series)]
            carried.events.extend(drawer.record(choices, now).events)
            reused = spare.intersection(record.doc for choice in choices for record in choice.records)
            carried.counts[finding] = Reuse(len(reused), len(spare - reused), no_hits=_no_hits(drawer, series, spare))
    return carried


def _no_hits(drawer: Drawer, series: str, docs: set[str]) -> int:
    """How many of these would be in the series' pools if they were its hits, and are not."""
    sampled = {record.doc for record in drawer.sampled(series)}
    if len(sampled) >= sum(drawer.hits(series).values()):
        return len(docs - sampled)
    last = max((record.doc for record in drawer.pool(series)), default="")
    return sum(doc < last for doc in docs - sampled)


def _sources(drawer: Drawer, series: str) -> list[Draw]:
    """The draws that put this series' question for other series."""
    book, key = drawer.book, drawer.book.question(series).key
    return [
        draw
        for draw in book.draws.values()
        if draw.imported and draw.series not in (series, CONTROL) and book.asks[draw.id].key == key
    ]


def _choices(drawer: Drawer, series: str) -> Iterator[Choice]:
    """Follows the ways in which the labels were drawn, since each reached another part of the pools."""
    question, sources, pool = drawer.book.question(series), _sources(drawer, series), drawer.pool(series)
    asked, passed_over = drawer.asked(question), _passed_over(drawer, series)
    taken = {item.doc for draw in drawer.book.imported(series) if draw.by != "words" for item in draw.items}

    def known_start(records: Sequence[Sampled]) -> list[Sampled]:
        records = [record for record in records if record.doc not in passed_over]
        start = _start(records, asked)
        is_cut = any(record.doc in asked and record.doc not in taken for record in records[len(start) :])
        fresh = [record for record in start if record.doc not in taken]
        if is_cut and len(start) < _LEAST_BEFORE_A_GAP:
            return []
        taken.update(record.doc for record in fresh)
        return fresh

    if judged := _judged(drawer, series, sources, pool, taken):
        taken.update(record.doc for record in judged.records)
        yield judged
    frames = [_frame(drawer, draw) for draw in sources if draw.by == "documents" and draw.crawl is None]
    for frame in dict.fromkeys([*frames, None]):
        if records := known_start([record for record in pool if frame is None or record.crawl in frame]):
            yield Choice(series, "documents", None, records, question, frame=frame)
    for crawl in dict.fromkeys(draw.crawl for draw in sources if draw.crawl in drawer.counts.index.records):
        if records := known_start(drawer.pool(series, crawl=crawl)):
            yield Choice(series, "documents", crawl, records, question)
    if any(draw.by == "words" for draw in sources) and series not in drawer.book.starts_after:
        pool = drawer.pool(series, "words")
        choice = drawer.by_words(series, pool, 0, free=asked.intersection(record.doc for record in pool))
        if choice.records and len(choice.weights) >= min(_LEAST_BEFORE_A_GAP, len(pool)):
            yield choice


def _passed_over(drawer: Drawer, series: str) -> set[str]:
    """The documents of sheets that never came back. Later draws went on after them, and so may reuse."""
    question = drawer.book.question(series)
    others = {draw.series for draw in _sources(drawer, series)}
    draws = (draw for other in others for draw in drawer.book.asking(other, question) if draw.by == "documents")
    return {item.doc for draw in draws if not draw.imported for item in draw.items} - drawer.asked(question)


def _start(records: Sequence[Sampled], docs: Collection[str]) -> list[Sampled]:
    return list(takewhile(lambda record: record.doc in docs, records))


def _frame(drawer: Drawer, draw: Draw) -> frozenset[str] | None:
    """The crawls that had arrived when the draw was made, with or without hits. None for all."""
    counts = drawer.counts
    seen, hits = counts.count("seen", draw.series), counts.count("hit", draw.series)
    if draw.crawls is None or not seen.any():
        return None
    listed = set(draw.crawls)
    frame = frozenset(
        crawl
        for crawl, records, found in zip(counts.crawls, seen, hits, strict=True)
        if short_hash(crawl) in listed or (records and not found)
    )
    return frame if len(frame) < len(counts.crawls) else None


def _judged(
    drawer: Drawer, series: str, sources: Sequence[Draw], pool: Sequence[Sampled], taken: Collection[str]
) -> Choice | None:
    """Where the judge has read the start of the pool with no gap, the known start of each of its verdicts."""
    proposals = {doc: said for draw in sources for doc, said in draw.proposals.items()}
    read, question = _start(pool, proposals), drawer.book.question(series)
    if any(record.doc in proposals for record in pool[len(read) :]):
        return None
    read, asked = read[:JUDGED], drawer.asked(question)
    verdicts = {record.doc: proposals[record.doc] for record in read}
    records = [
        record
        for verdict in sorted(set(verdicts.values()))
        for record in _start([record for record in read if verdicts[record.doc] == verdict], asked)
        if record.doc not in taken
    ]
    extra = {record.doc for record in pool[len(_start(pool, asked)) :]}
    return Choice(series, "judge", None, records, question, extra, proposals=verdicts) if records else None


def _fitted_up_to(drawer: Drawer, series: str, rubric: str) -> str | None:
    """The last labelled document that a new selector was fitted to, as when it names the hosts that were labelled
    clean. Such a selector drops more of the sample than chance allows for the share of all hits that it drops."""
    book, sources = drawer.book, _sources(drawer, series)
    if not sources or series in book.of_series or series in book.starts_after:
        return None
    pool, hits = drawer.pool(series), sum(drawer.hits(series).values())
    matched, asked = {record.doc for record in pool}, drawer.asked(book.question(series)) | _passed_over(drawer, series)
    # A selector that was fitted hands its exceptions down to the finding's later versions.
    ends = [after for other, after in book.starts_after.items() if book.finding_of(other) == book.finding_of(series)]
    for source in {draw.series for draw in sources}:
        draws = [draw for draw in sources if draw.series == source and draw.by == "documents" and draw.crawl is None]
        sample = {item.doc: item for draw in draws for item in draw.items}
        before, last = max((draw.hits for draw in draws), default=0), max(sample, default="")
        if not sample or hits > before or any(doc <= last and doc not in asked for doc in matched):
            continue  # It is no narrowing of this one.
        dropped = [item for doc, item in sample.items() if doc not in matched]
        kept = [item for doc, item in sample.items() if doc in matched]
        if (
            len(dropped) - len(sample) * (1 - hits / before) >= _LEAST_EXCESS
            and _defect_share(dropped, rubric) < _defect_share(kept, rubric)
            and _chance_of_dropping(len(dropped), len(sample), before - hits, before) < _BY_CHANCE
        ):
            ends.append(last)
    return max(ends, default=None)


def _sheds_clean(drawer: Drawer, series: str, rubric: str) -> bool:
    """Whether the labelled documents that the selector leaves out are cleaner than those that it matches."""
    items = {item.doc: item for draw in _sources(drawer, series) for item in draw.items if item.standing(rubric)}
    matched = {record.doc for record in drawer.sampled(series)} if items else set()
    dropped = [item for doc, item in items.items() if doc not in matched]
    kept = [item for doc, item in items.items() if doc in matched]
    return bool(dropped) and _defect_share(dropped, rubric) < _defect_share(kept, rubric)


def _defect_share(items: Sequence[Item], rubric: str) -> float:
    labels = [answer.label for item in items if (answer := item.standing(rubric))]
    return labels.count("defect") / max(1, len(labels))


def _chance_of_dropping(least: int, sample: int, dropped: int, hits: int) -> float:
    """That a random sample of the hits holds at least so many of the dropped ones: the hypergeometric tail."""
    from scipy.stats import hypergeom

    return float(hypergeom.sf(least - 1, hits, dropped, sample))


def _new_patterns(drawer: Drawer) -> Iterator[bytes]:
    """A union parts labels by the findings that match them, so an item needs its pattern under today's findings."""
    for series in drawer.counts.findings.values():
        items = [item for draw in drawer.book.of_series.get(series, ()) for item in draw.items]
        patterns = {record.doc: record.pattern for record in drawer.sampled(series)} if items else {}
        changed = [
            (item.name, (item.draw, item.doc, item.crawl, item.id, pattern, item.extra))
            for item in items
            if (pattern := patterns.get(item.doc, item.pattern)) != item.pattern
        ]
        if changed:
            yield from encode_split(changed, lambda part: encode("drawn", items=dict(part)))
