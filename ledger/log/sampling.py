"""Keeps samples to label: the records with the smallest salted hashes, whatever order they arrive in."""

import heapq
import math
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from assayline.ledger.log.texts import STORED, stored_text
from assayline.ledger.selectors.fields import Field, FieldReader, host_of
from assayline.schemas.events import SampledRecord, decode, encode, encode_split
from assayline.schemas.formats import Data, folded
from assayline.schemas.record_columns import RecordRows, batch_of

CONTROL = "control"
"""The series of all records, whatever they match."""
SIZES = {"documents": 2500, "crawl": 100, "words": 400, CONTROL: 200}
"""How many records each kind of pool holds. Stored logs rely on these: a larger pool's tail would be biased."""
READABLE = (
    *STORED, "conversations", "conversation", "transcript", "instruction", "question", "problem", "input",
    "completion", "chosen", "chosen_messages", "custom_id",
)  # fmt: skip
"""A record that has none of these is only metadata."""
MAX_ID = 200

_FIRST_IN_LINE = 500
_TEXT_BUDGETS = {True: (8 * 2**20, 0.15), False: (2**20, 0.05)}
"""For the texts that ordinary draws reach, and for the rest: bytes to start with, and a share of those seen."""
_MAX_POOLS = 200_000
_BARE = 1 << 64
Pool = tuple[str, str, str]
"""A kind of pool, a series, and for the kind `crawl` the crawl."""


class Hit(NamedTuple):
    """A record that is offered to the samples of these series."""

    hash: int
    series: Sequence[str]
    crawl: str
    pattern: str | None
    words: int
    data: Data
    id: str
    mapped: Collection[str] = ()
    """The fields that the user's `fields` gave it."""


class Sampled(NamedTuple):
    """A pool's cell. `rank` orders the pool; `doc` is the key of the text."""

    rank: str
    doc: str
    crawl: str
    id: str
    pattern: str | None
    words: int
    host: str | None = None


def are_bare(rows: RecordRows) -> list[bool]:
    """Whether each record has only metadata. Such records are drawn only when no other is there."""
    batch = batch_of(rows)
    reader = FieldReader(batch)
    bare = [not has_text for has_text in reader.values(Field(("text",), "present"))]
    present = set(map(folded, batch.names())) if any(bare) else set()
    for name in READABLE[1:]:
        if name in present and any(bare):
            values = reader.values(Field((name,), "present"))
            bare = [so_far and not value for so_far, value in zip(bare, values, strict=True)]
    return bare


def ever_sampled(events: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """The key and id of each record that these events sample, also if it has since left every pool."""
    for event in map(decode, events):
        if event["type"] == "samples":
            yield from ((doc, id) for doc, _, id, *_ in event["records"])


def pool_row(kind: str, series: str, crawl: str = "") -> str:
    return f"pool:{kind}:{series}:{crawl}"


def arrival(hash: int, words: int) -> float:
    """When a clock that ticks `words` times as fast as others first ticks. The earliest are in proportion."""
    return -math.log1p(-((hash >> 11) + 0.5) / (2**53 + 2)) / words


def _ranks(hit: Hit, is_bare: bool) -> tuple[int, int | None]:
    bare = _BARE * is_bare
    if hit.words <= 0:
        return bare | hit.hash, None
    return bare | hit.hash, bare | int.from_bytes(struct.pack(">d", arrival(hit.hash, hit.words)))


def _pools(hit: Hit, is_bare: bool) -> Iterator[tuple[Pool, int]]:
    rank, by_words = _ranks(hit, is_bare)
    for series in hit.series:
        if series == CONTROL:
            yield (CONTROL, CONTROL, ""), rank
            continue
        yield ("documents", series, ""), rank
        yield ("crawl", series, hit.crawl), rank
        if by_words is not None:
            yield ("words", series, ""), by_words


class Sampler:
    """Passes on the records that could be in a pool, judging by those it has seen itself.

    The table keeps the smallest of what all samplers pass on. So forgetting is safe, and only writes more.
    With `thrifty`, texts are kept only up to a fifth of the bytes that went by; a draw finds the others in
    the outputs.
    """

    def __init__(self, thrifty: bool = True) -> None:
        self._heaps: dict[Pool, list[int]] = {}
        self._allowances = {first: start if thrifty else math.inf for first, (start, _) in _TEXT_BUDGETS.items()}
        self._entries: list[SampledRecord] = []
        self._texts: dict[str, bytes] = {}

    def control_thresholds(self) -> tuple[int, int]:
        """The hashes under which a record with text, and a bare one, can enter the control sample."""
        heap = self._heaps.get((CONTROL, CONTROL, ""), [])
        rank = -heap[0] if len(heap) >= SIZES[CONTROL] else 2 * _BARE
        return rank, rank - _BARE

    def _enters(self, pool: Pool, rank: int, size: int) -> bool:
        heap = self._heaps.get(pool)
        if heap is None:
            heap = self._heaps[pool] = []
        if len(heap) < size:
            heapq.heappush(heap, -rank)
        elif rank < -heap[0]:
            heapq.heapreplace(heap, -rank)
        else:
            return False
        return True

    def offer(self, hits: Iterable[Hit], bytes_seen: int = 0) -> None:
        for first, (_, share) in _TEXT_BUDGETS.items():
            self._allowances[first] += bytes_seen * share
        if len(self._heaps) > _MAX_POOLS:
            self._heaps = {pool: heap for pool, heap in self._heaps.items() if pool[0] != "crawl"}
        hits = sorted(hits, key=lambda hit: hit.hash)
        rows = [hit.data for hit in hits]
        for hit, is_bare, host in zip(hits, are_bare(rows), FieldReader(rows).hosts(), strict=True):
            entered, needed = [], False
            for pool, rank in _pools(hit, is_bare):
                kind = pool[0]
                if self._enters(pool, rank, SIZES[kind]):
                    entered.append((pool, rank))
                    if kind == "documents":
                        needed |= self._enters(("first", pool[1], ""), rank, _FIRST_IN_LINE)
                    needed |= kind in ("words", CONTROL)
            if entered:
                self._allowances[needed] -= self._emit(hit, host, entered, True, self._allowances[needed] > 0)

    def revise(self, hit: Hit, is_hit: bool) -> None:
        """A record that became a hit of these series, or stopped being one. It may have been seen before."""
        pools = [
            (pool, rank)
            for pool, rank in _pools(hit, are_bare([hit.data])[0])
            if len(heap := self._heaps.get(pool, [])) < SIZES[pool[0]] or rank <= -heap[0]
        ]
        if pools:
            self._emit(hit, host_of(hit.data), pools, is_hit, is_hit)

    def _emit(self, hit: Hit, host: str | None, pools: list[tuple[Pool, int]], is_hit: bool, with_text: bool) -> int:
        """Returns the bytes of text that it kept."""
        doc = f"{hit.hash:016x}"
        places = [(kind, series, f"{rank:017x}") for (kind, series, _), rank in pools]
        self._entries.append(
            (doc, hit.crawl, hit.id[:MAX_ID], hit.pattern, hit.words, is_hit, places, host and host[:MAX_ID])
        )
        if with_text:
            self._texts[doc] = stored_text(hit.data, hit.mapped)
        return len(self._texts[doc]) if with_text else 0

    def take(self) -> tuple[list[bytes], dict[str, bytes]]:
        """The events and texts since the last call."""
        entries, texts, self._entries, self._texts = self._entries, self._texts, [], {}
        events = encode_split(entries, lambda part: encode("samples", records=part)) if entries else ()
        return list(events), texts
