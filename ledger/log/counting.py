"""Turns decided records into ledger events, once, in the transaction that writes their outputs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from assayline.ledger.log.sampling import CONTROL, Hit, Sampler, are_bare
from assayline.ledger.log.sums import NO_OUTCOME, Outcome, Tally, bucket_of, outcome_of
from assayline.ledger.selectors.fields import Field, FieldReader, host_of
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.config.pipeline import Config
from assayline.schemas.formats import Data
from assayline.schemas.record import Record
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


class Counted(NamedTuple):
    """What counting a batch adds to the ledger."""

    events: list[bytes]
    texts: dict[str, bytes]
    """Sampled records, by key."""


def doc_hash(uid: str, salt: int) -> int:
    return xxh3_64_intdigest(uid.encode(), salt)


def words_of(rows: Sequence[Data]) -> list[int]:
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

    def count(self, decided: Sequence[Countable], now: float) -> Counted:
        tally = Tally()
        samples, texts = self.add(decided, tally)
        return Counted([*samples, *tally.events(now)], texts)

    def add(self, decided: Sequence[Countable], tally: Tally, hashes: Sequence[int] | None = None) -> Counted:
        """Gives the samples at once, and leaves the sums in `tally`. `hashes` stand in for those of the uids."""
        fresh = [candidate for candidate in decided if candidate.previous is None]
        if hashes is None:
            salt = self._salt
            hashes = [xxh3_64_intdigest(candidate.verdict["uid"].encode(), salt) for candidate in fresh]
        self._count_new(fresh, hashes, tally)
        if len(fresh) < len(decided):
            for candidate in decided:
                if candidate.previous is not None:
                    self._count_revision(candidate, candidate.previous, tally)
        return Counted(*self._sampler.take())

    def _count_new(self, decided: Sequence[Countable], hashes: Sequence[int], tally: Tally) -> None:
        records = [candidate.record or _UNREADABLE for candidate in decided]
        rows = [record.data for record in records]
        flagged = any(
            (candidate.marks and candidate.marks.plan) or candidate.verdict["gates"] or candidate.verdict["judge"]
            for candidate in decided
        )
        words = words_of(rows) if self._words and flagged else [0] * len(rows)
        thresholds = self._sampler.control_thresholds()
        groups: dict[tuple[str, str, str, Marks | None, Outcome, bool], list[int]] = {}
        hits = []
        matched: list[tuple[Data, str, tuple[str, ...]]] = []
        for candidate, data, n_words, bare, hash in zip(decided, rows, words, are_bare(rows), hashes, strict=True):
            verdict, marks, outcome = candidate.verdict, candidate.marks, NO_OUTCOME
            series = marks.matched if marks else ()
            if verdict["gates"] or verdict["reasons"] or verdict["judge"]:
                outcome = outcome_of(verdict)
                series += outcome.hits
                tally.add_spend(verdict["run_id"], verdict, None)
            key = (verdict["crawl"], verdict["run_id"], verdict["route"], marks, outcome, bare)
            if group := groups.get(key):
                group.append(n_words)
            else:
                groups[key] = [n_words]
            if series:
                matched.append((data, verdict["crawl"], series))
            if hash < thresholds[bare] and candidate.record:
                series += (CONTROL,)
            if series:
                pattern = marks.pattern if marks else None
                hits.append(Hit(hash, series, verdict["crawl"], pattern, n_words, data, verdict["id"], self._mapped))
        for (_, crawl, series), host in zip(
            matched, FieldReader([data for data, _, _ in matched]).hosts(), strict=True
        ):
            if host is not None:
                tally.add_host(crawl, series, bucket_of(host), 1)
        for (crawl, run, route, marks, outcome, bare), group in groups.items():
            tally.add(crawl, run, route, marks, outcome, bare, len(group), sum(group))
        if self._sample:
            self._sampler.offer(hits, sum(len(record.raw) for record in records))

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


_UNREADABLE = Record(b"", {})
