"""Chooses which sampled records go on a label sheet."""

import heapq
import math
import random
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import orjson

from assayline.ledger.crawls.counts import CrawlCounts
from assayline.ledger.labels import store as labels
from assayline.ledger.labels.advice import LEAST_LABELS
from assayline.ledger.labels.mass import Labelled, standing
from assayline.ledger.labels.precision import Precision, Stratum, judge_assisted, stratified
from assayline.ledger.labels.store import By, LabelBook, LabelQuestion, about_doc, about_id, answer_cell, note_cell
from assayline.ledger.log.events import short_hash
from assayline.ledger.log.sampling import CONTROL, SIZES, Sampled, arrival, pool_row
from assayline.ledger.stats import Bounded, Share, smallest_sample, span
from assayline.schemas.cells import Cells
from assayline.schemas.errors import UserError
from assayline.schemas.events import encode, encode_split

JUDGED = 2000
"""How many sampled hits the judge reads for a judge-assisted draw."""
_LEAST_IN_A_STRATUM = 2
_MOST_CRAWLS_LISTED = 20_000
_REPEATS = 20


class Pointless(Exception):
    """Why more labels would not help."""


@dataclass(slots=True)
class Choice:
    """One finding's part of a sheet."""

    series: str
    by: By
    crawl: str | None
    records: list[Sampled]
    question: LabelQuestion
    extra: set[str] = field(default_factory=set)
    weights: dict[str, int] = field(default_factory=dict)
    proposals: dict[str, str] = field(default_factory=dict)
    frame: Collection[str] | None = None
    """The crawls that it was drawn from, if not all."""
    flatters: bool = False


class ToAsk(NamedTuple):
    """A document and a question that nobody has answered: one row of a sheet."""

    item: str
    record: Sampled
    question: LabelQuestion


class Drawn(NamedTuple):
    """The events that record some draws, and what is left to ask, in a shuffled order."""

    events: list[bytes]
    rows: list[ToAsk]


class Drawer:
    """Draws from the table as it is now. `inspected` are ids of records that an auditor read."""

    def __init__(self, cells: Cells, rubric: str, inspected: Collection[str] = ()) -> None:
        self._cells = cells
        self._rubric = rubric
        self.counts = CrawlCounts(cells, also=(*labels.ROWS, "inspected", "erased"))
        self.book = LabelBook(self.counts.rows)
        self._inspected = {*self.counts.rows["inspected"], *map(short_hash, inspected)}
        self._asked: dict[LabelQuestion, set[str]] = {}
        self._by_id: dict[LabelQuestion, set[str]] = {}
        self._rows: dict[str, list[Sampled]] = {}

    def hits(self, series: str) -> dict[str, int]:
        if series == CONTROL:
            return self.counts.index.records
        counts = self.counts.series(series)
        return dict(zip(counts.crawls, counts.hits.tolist(), strict=True))

    def _read(self, rows: Sequence[str]) -> list[Sampled]:
        if unread := [row for row in rows if row not in self._rows]:
            for row, cells in zip(unread, self._cells.read(unread), strict=True):
                self._rows[row] = [
                    Sampled(cell[:17], cell[18:], *orjson.loads(value)) for cell, value in cells.items() if value
                ]
        return [record for row in rows for record in self._rows[row]]

    def sampled(self, series: str) -> list[Sampled]:
        """Every record of the series' pools, in no order, and some of them twice."""
        crawls = [pool_row("crawl", series, crawl) for crawl, hits in self.hits(series).items() if hits]
        return self._read([pool_row("documents", series), pool_row("words", series), *crawls])

    @cached_property
    def docs_by_id(self) -> dict[str, set[str]]:
        """The sampled documents that have each id."""
        records: list[Sampled | labels.Item] = [*self.book.items.values(), *self._read([pool_row(CONTROL, CONTROL)])]
        for series in self.counts.findings.values():
            records += self.sampled(series)
        docs: dict[str, set[str]] = {}
        for record in records:
            docs.setdefault(record.id, set()).add(record.doc)
        return docs

    def asked(self, question: LabelQuestion) -> set[str]:
        """The documents that nobody is to be asked this about again."""
        if question not in self._asked:
            asked, ids = self.book.asked(question), self.book.answered(question, "#")
            named = [docs for id, docs in self.docs_by_id.items() if short_hash(id) in ids] if ids else []
            self._by_id[question] = {doc for docs in named if len(docs) == 1 for doc in docs} - asked
            self._asked[question] = asked | self._by_id[question]
        return self._asked[question]

    def answered(self, question: LabelQuestion) -> set[str]:
        """Those of `asked` that did not come back blank."""
        self.asked(question)
        return self.book.answered(question) | self._by_id[question]

    def pool(self, series: str, by: By = "documents", crawl: str | None = None) -> list[Sampled]:
        """The records that may be drawn, in their order. Any number from the start is a fair sample."""
        if crawl is not None and crawl not in self.counts.index.records:
            raise UserError(f"the ledger has no crawl {crawl!r}")
        rows = [pool_row(CONTROL if series == CONTROL else "words" if by == "words" else "documents", series)]
        if crawl is not None:
            rows.append(pool_row("crawl", series, crawl))
        cells = {record[:2]: record for record in self._read(rows) if crawl in (None, record.crawl)}
        found = [cells[cell] for cell in sorted(cells)]
        # An erased record keeps its label, and needs no text for it.
        erased = self.counts.rows["erased"].keys() - (
            () if series == CONTROL else self.asked(self.book.question(series))
        )
        after = "" if by == "words" else self.book.starts_after.get(series, "")
        return [
            record
            for record in found
            # The first digit of a rank says whether the record has any text.
            if record.rank[0] == found[0].rank[0]
            and short_hash(record.id) not in self._inspected
            and record.doc not in erased
            and record.doc > after
        ]

    def _unused(self, series: str, question: LabelQuestion, pool: Sequence[Sampled]) -> list[Sampled]:
        """Records of sheets that never came back are drawn again only when there are no others."""
        draws = [draw for draw in self.book.asking(series, question) if draw.by != "words"]
        done = {item.doc for draw in draws if draw.imported for item in draw.items}
        out = {item.doc for draw in draws if not draw.imported for item in draw.items}
        return sorted((record for record in pool if record.doc not in done), key=lambda record: record.doc in out)

    def uniform(self, series: str, pool: Sequence[Sampled], size: int, crawl: str | None = None) -> Choice:
        question = self.book.question(series)
        return Choice(series, "documents", crawl, self._unused(series, question, pool)[:size], question)

    def control_questions(self, findings: Collection[str]) -> list[LabelQuestion]:
        """Control rows ask what the rows of these series ask, or they would stand out. Alone, they ask what all
        findings do, if that is one thing."""
        asking = findings or [series for series in self.counts.findings.values() if series in self.counts.defined]
        questions = {question.key: question for question in map(self.book.question, asking)}
        if not findings and len(questions) != 1:
            return [LabelQuestion.of(CONTROL, None)]
        implicit = [key for key, question in questions.items() if question.text is None]
        stated = [question for question in questions.values() if question.text]
        return stated + ([LabelQuestion.of(CONTROL, None, implicit)] if implicit else [])

    def control(self, question: LabelQuestion, size: int, pool: Sequence[Sampled]) -> Choice:
        return Choice(CONTROL, "documents", None, self._unused(CONTROL, question, pool)[:size], question)

    def by_words(self, series: str, pool: Sequence[Sampled], size: int, free: Collection[str] = ()) -> Choice:
        """The records in `free` do not count towards `size`."""
        done = {item.doc for draw in self.book.imported(series) if draw.by == "words" for item in draw.items}
        whole = len(self._cells.read([pool_row("words", series)])[0]) < SIZES["words"]
        weights = weights_by_words(pool, size, done.union(free), whole)
        records = [record for record in pool if record.doc in weights and record.doc not in done]
        return Choice(series, "words", None, records, self.book.question(series), weights=weights)

    def by_judge(self, series: str, pool: Sequence[Sampled], size: int, proposals: Mapping[str, str]) -> Choice:
        choice = Choice(series, "judge", None, [], self.book.question(series), proposals=dict(proposals))
        unused = [record for record in self._unused(series, choice.question, pool) if record.doc in proposals]
        sizes = Counter(proposals.values())
        for proposal, quota in quotas(sizes, size).items():
            waiting = [record for record in unused if proposals[record.doc] == proposal]
            taken = waiting[: max(quota, _LEAST_IN_A_STRATUM - (sizes[proposal] - len(waiting)))]
            choice.records += taken
            choice.extra.update(record.doc for record in taken[quota:])
        return choice

    def size_for(
        self,
        series: str,
        target: float,
        by: By,
        crawl: str | None,
        mass: Callable[[Share | Bounded], Bounded],
        proposals: Mapping[str, str] | None = None,
    ) -> int:
        """How many more labels should bring the span down to `target`, going by those so far. `mass` gives the
        interval that the report would print for a precision."""

        def span_at(precision: Precision | None) -> float:
            ends = precision and mass(precision.share())
            return (ends and span(ends["low"], ends["high"])) or math.inf

        labelled = Labelled(self.book.imported(series), self.hits(series), standing(self._rubric))
        pooled = labelled.precision
        own = labelled.by_words() if by == "words" else stratified([labelled.by_crawl[crawl]]) if crawl else pooled
        guide = own or pooled
        if guide is None or guide.estimate == 0:
            return LEAST_LABELS
        if own and (reached := span_at(own)) <= target:
            raise Pointless(f"its span is already {reached:.3g}")
        have = sum(int(stratum.labelled) for _, stratum in own.strata) if own and own.covered > 0.9 else 0
        if proposals:
            expected = _judged_precision(labelled, proposals)
            needed = smallest_sample(lambda size: span_at(expected(size)) <= target, len(proposals))
        else:
            rate = guide.estimate
            needed = smallest_sample(lambda size: span_at(stratified([Stratum(1, rate * size, size, size)])) <= target)
        if needed is None:
            exact = mass({"estimate": 1, "low": 1, "high": 1})
            if (least := span(exact["low"], exact["high"]) or math.inf) > target:
                raise Pointless(f"its prevalence alone has a span of {least:.3g}, so scan more of the corpus")
            raise Pointless(f"no number of labels would give a span of {target:g}")
        more = max(needed, LEAST_LABELS) - have
        return more if more > 0 else LEAST_LABELS

    def record(self, choices: Sequence[Choice], now: float) -> Drawn:
        """A draw that leaves nothing to ask counts at once. Any other counts when its answers come back."""
        events: list[bytes] = []
        rows: dict[tuple[str, str | None], ToAsk] = {}
        times = Counter[str]()
        for place, choice in enumerate(choices):
            id, question, items = secrets.token_hex(6), choice.question, []
            asked = self.asked(question)
            for record in choice.records:
                name = f"v{labels.SHEET_VERSION}-{secrets.token_hex(6)}"
                if record.doc not in asked:
                    # Rows that would read the same are one row, with an item for each draw.
                    row = rows.setdefault((record.doc, question.text and question.key), ToAsk(name, record, question))
                    name = labels.item_name(row.item, times[row.item])
                    times[row.item] += 1
                items.append(
                    (name, (id, record.doc, record.crawl, record.id, record.pattern, record.doc in choice.extra))
                )
            reused = [record.doc for record in choice.records if record.doc in asked]
            # Draws are ordered by their time, and strata by the first draw that could reach them.
            events.append(self._draw_event(id, choice, now + (place + 1) / 1000, reused))
            events += encode_split(items, lambda part: encode("drawn", items=dict(part)))
            events += self._from_ids(choice)
            if len(reused) == len(items):
                events.append(encode("labels", labels={}, draws=[id]))
        return Drawn(events, random.SystemRandom().sample(list(rows.values()), len(rows)))

    def start_after(self, series: str, doc: str, now: float) -> bytes:
        """The event that starts the series' sample anew, after this document. What is drawn next goes by it."""
        question = self.book.question(series)
        self.book.starts_after[series] = doc
        self.book.forget(series)
        return self._draw_event(secrets.token_hex(6), Choice(series, "documents", None, [], question), now, [], doc)

    def first_questions(self, now: float) -> Iterator[bytes]:
        """Records the first question that each finding states, so that a later one does not take its place."""
        for finding, series in self.counts.findings.items():
            if finding not in self.book.named and (question := self.book.question(series)).text:
                choice = Choice(series, "documents", None, [], question, frame=())
                yield self._draw_event(secrets.token_hex(6), choice, now, [], names=True)

    def _draw_event(
        self, id: str, choice: Choice, now: float, reused: list[str], after: str | None = None, names: bool = False
    ) -> bytes:
        hits = {
            crawl: count
            for crawl, count in self.hits(choice.series).items()
            if count and (choice.frame is None or crawl in choice.frame)
        }
        return encode(
            "draw",
            id=id,
            series=choice.series,
            by=choice.by,
            crawl=choice.crawl,
            at=now,
            rubric=self._rubric,
            crawls=list(map(short_hash, hits)) if len(hits) <= _MOST_CRAWLS_LISTED else None,
            hits=sum(hits.values()),
            weights=choice.weights,
            proposals=choice.proposals,
            question=choice.question.text,
            also=list(choice.question.keys[1:]),
            reused=reused,
            after=after,
            flatters=choice.flatters,
            names=names,
        )

    def _from_ids(self, choice: Choice) -> list[bytes]:
        """Gives a document the answers that came for its id before any sample held it."""
        cells: dict[str, Sequence[str | float]] = {}
        for record in choice.records:
            for key in choice.question.keys if record.doc in self._by_id[choice.question] else ():
                by_id, by_doc = about_id(record.id, key), about_doc(record.doc, key)
                cells |= {answer_cell(by_doc, answer): tuple(answer) for answer in self.book.answers(by_id).values()}
                cells |= {note_cell(by_doc, note): tuple(note) for note in self.book.notes(by_id)}
        parts = encode_split(list(cells.items()), lambda part: encode("labels", labels=dict(part), draws=[]))
        return list(parts) if cells else []


def weights_by_words(pool: Sequence[Sampled], size: int, done: Collection[str], whole: bool) -> dict[str, int]:
    """How often each record comes up until `size` that are not `done` have. `whole` says that no hit is left out.

    The draw is with replacement, so that it stays in proportion when the sample is much of the pool.
    """
    weights, new = Counter[str](), 0
    for record in islice(_arrivals(pool, whole), _REPEATS * min(size + len(done), len(pool))):
        new += record.doc not in done and record.doc not in weights
        if new > size:
            break
        weights[record.doc] += 1
    return dict(weights)


def _arrivals(pool: Sequence[Sampled], whole: bool) -> Iterator[Sampled]:
    """Each record ticks at random, as fast as it has words. The ticks, in order, are independent draws."""
    ticks = [(arrival(int(record.doc, 16), record.words), place) for place, record in enumerate(pool)]
    # After the last record's first tick, one that the pool does not hold could be next.
    until = math.inf if whole or not ticks else max(ticks)[0]
    clocks: dict[int, random.Random] = {}
    heapq.heapify(ticks)
    while ticks and ticks[0][0] <= until:
        at, place = ticks[0]
        yield pool[place]
        if place not in clocks:
            clocks[place] = random.Random(pool[place].doc)
        heapq.heapreplace(ticks, (at + clocks[place].expovariate(pool[place].words), place))


def quotas(sizes: Mapping[str, int], total: int) -> dict[str, int]:
    """`total` shared out in proportion, with what is left over going to the largest remainders."""
    exact = {name: total * size / sum(sizes.values()) for name, size in sorted(sizes.items())}
    whole = {name: int(share) for name, share in exact.items()}
    for name in sorted(exact, key=lambda name: whole[name] - exact[name])[: total - sum(whole.values())]:
        whole[name] += 1
    return whole


def _judged_precision(labelled: Labelled, proposals: Mapping[str, str]) -> Callable[[int], Precision | None]:
    """What so many labels in all are expected to give."""
    sizes, seen = Counter(proposals.values()), {name: Stratum(0) for name in proposals.values()}
    for doc, (_, defect) in labelled.records.items():
        if doc in proposals:
            seen[proposals[doc]].add(defect)
    rates = {name: stratum.defects / stratum.labelled if stratum.labelled else 0.5 for name, stratum in seen.items()}

    def expected(total: int) -> Precision | None:
        counts = {name: max(_LEAST_IN_A_STRATUM, total * size / len(proposals)) for name, size in sizes.items()}
        return judge_assisted([Stratum(sizes[name], rates[name] * n, n, n) for name, n in counts.items()])

    return expected
