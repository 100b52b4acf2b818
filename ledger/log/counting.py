"""Turns decided records into ledger events, once, in the transaction that writes their outputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from assayline.ledger.log.sampling import CONTROL, Hit, Sampler, are_bare
from assayline.ledger.log.sums import NO_OUTCOME, Outcome, Tally, bucket_of, outcome_of
from assayline.ledger.selectors.fields import Field, FieldReader, host_of
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.config.pipeline import Config
from assayline.schemas.formats import Data
from assayline.schemas.record import Record
from assayline.schemas.record_columns import RecordRows, RowBatch
from assayline.schemas.verdict import VerdictDict

MAX_WORDS = 10**9
"""A record's own `n_words` beyond this is not believed: cells must stay within 64 bits."""


class Countable(Protocol):
    """What the ledger needs of a decided record."""

    @property
    def verdict(self) -> VerdictDict: ...

    @property
    def record(self) -> Record | None: ...

    @property
    def marks(self) -> Marks | None:
        """None for unreadable bytes and for revisions."""

    @property
    def previous(self) -> VerdictDict | None:
        """The verdict that a revision replaces."""


class Standing(NamedTuple):
    """All that the sums need to know of a record, besides its words."""

    crawl: str
    run: str
    route: str
    marks: Marks | None
    outcome: Outcome


class NewRecords(NamedTuple):
    """Records that have their first verdict, as columns. Only the places in `groups` are counted."""

    fields: RowBatch
    ids: Sequence[str]
    uids: Sequence[str]
    groups: Mapping[Standing, Sequence[int]]
    size: int
    """In bytes."""
    unreadable: Sequence[int] = ()


class Counted(NamedTuple):
    """What counting a batch adds to the ledger."""

    events: list[bytes]
    texts: dict[str, bytes]
    """Sampled records, by key."""


def doc_hash(uid: str, salt: int) -> int:
    return xxh3_64_intdigest(uid.encode(), salt)


def words_of(rows: RecordRows) -> list[int]:
    """Each record's `n_words`, as selectors see it, or 0."""
    reader = FieldReader(rows)
    counts = reader.values(Field(("n_words",), "integer"))
    if None in counts:
        measured = reader.values(Field(("text",), "words"))
        counts = [other if count is None else count for count, other in zip(counts, measured, strict=True)]
    return [count if count and 0 < count <= MAX_WORDS else 0 for count in counts]


class Counter:
    """Remembers only which hashes are too large to be sampled, so it must not outlive a failed transaction."""

    def __init__(self, config: Config, sampler: Sampler | None = None, sample: bool = True) -> None:
        self._salt = config.ledger.salt
        self._words = config.ledger.words
        self._sampler = sampler or Sampler()
        self._mapped = frozenset(config.fields)
        self._sample = sample

    def count(self, decided: Sequence[Countable], now: float, others: NewRecords | None = None) -> Counted:
        tally = Tally()
        if others:
            self.add_new(others, tally)
        samples, texts = self.add(decided, tally)
        return Counted([*samples, *tally.events(now)], texts)

    def add(self, decided: Sequence[Countable], tally: Tally, hashes: Sequence[int] | None = None) -> Counted:
        """Gives the samples so far, and leaves the sums in `tally`. `hashes` stand in for those of the uids."""
        fresh = [candidate for candidate in decided if candidate.previous is None]
        self.add_new(_as_columns(fresh, tally), tally, hashes)
        if len(fresh) < len(decided):
            for candidate in decided:
                if candidate.previous is not None:
                    self._count_revision(candidate, candidate.previous, tally)
        return Counted(*self._sampler.take())

    def add_new(self, new: NewRecords, tally: Tally, hashes: Sequence[int] | None = None) -> None:
        """Their samples come with those of the next `add`."""
        if not new.groups:
            return
        if hashes is None:
            salt = self._salt
            hashes = [xxh3_64_intdigest(uid.encode(), salt) for uid in new.uids]
        evaluated = any((group.marks and group.marks.plan) or group.outcome.seen for group in new.groups)
        words = words_of(new.fields) if self._words and evaluated else [0] * len(hashes)
        bare, thresholds = are_bare(new.fields), self._sampler.control_thresholds()
        control = {place for place, hash in enumerate(hashes) if hash < thresholds[bare[place]]}
        control.difference_update(new.unreadable)
        hits, matched, any_bare = [], list[tuple[Data, str, tuple[str, ...]]](), any(bare)
        for group, places in new.groups.items():
            for is_bare in (False, True) if any_bare else (False,):
                if part := [place for place in places if bare[place] == is_bare] if any_bare else places:
                    tally.add(*group, is_bare, len(part), sum(map(words.__getitem__, part)))
            series = (group.marks.matched if group.marks else ()) + group.outcome.hits
            pattern = group.marks.pattern if group.marks else None
            for place in places if series else control.intersection(places):
                data, pools = new.fields.data(place), series + (CONTROL,) * (place in control)
                if series:
                    matched.append((data, group.crawl, series))
                hits.append(
                    Hit(hashes[place], pools, group.crawl, pattern, words[place], data, new.ids[place], self._mapped)
                )
        hosts = FieldReader([data for data, _, _ in matched]).hosts()
        for (_, crawl, series), host in zip(matched, hosts, strict=True):
            if host is not None:
                tally.add_host(crawl, series, bucket_of(host), 1)
        if self._sample:
            self._sampler.offer(hits, new.size)

    def _count_revision(self, candidate: Countable, previous: VerdictDict, tally: Tally) -> None:
        data = (candidate.record or _UNREADABLE).data
        words = words_of([data])[0] if self._words else 0
        host, hash = host_of(data), doc_hash(candidate.verdict["uid"], self._salt)
        (bare,) = are_bare([data])
        old, new = outcome_of(previous), outcome_of(candidate.verdict)
        for verdict, outcome, other, sign in ((previous, old, new, -1), (candidate.verdict, new, old, 1)):
            crawl = verdict["crawl"]
            tally.add(crawl, verdict["run_id"], verdict["route"], None, outcome, bare, sign, sign * words)
            if host is not None and outcome.hits:
                tally.add_host(crawl, outcome.hits, bucket_of(host), sign)
            moved = [series for series in outcome.hits if series not in other.hits]
            self._sampler.revise(Hit(hash, moved, crawl, None, words, data, verdict["id"], self._mapped), sign > 0)
        tally.add_revision(candidate.verdict["run_id"])
        tally.add_spend(candidate.verdict["run_id"], candidate.verdict, previous)


def _as_columns(decided: Sequence[Countable], tally: Tally) -> NewRecords:
    """What their votes cost goes into `tally` at once."""
    groups: dict[Standing, list[int]] = {}
    for place, candidate in enumerate(decided):
        verdict, outcome = candidate.verdict, NO_OUTCOME
        if verdict["gates"] or verdict["reasons"] or verdict["judge"]:
            outcome = outcome_of(verdict)
            tally.add_spend(verdict["run_id"], verdict, None)
        standing = Standing(verdict["crawl"], verdict["run_id"], verdict["route"], candidate.marks, outcome)
        groups.setdefault(standing, []).append(place)
    records = [candidate.record or _UNREADABLE for candidate in decided]
    return NewRecords(
        RowBatch([record.data for record in records]),
        [candidate.verdict["id"] for candidate in decided],
        [candidate.verdict["uid"] for candidate in decided],
        groups,
        sum(len(record.raw) for record in records),
        [place for place, record in enumerate(records) if record is _UNREADABLE],
    )


_UNREADABLE = Record(b"", {})
