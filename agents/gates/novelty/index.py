"""The exact novelty index of one suite: it owns the arrays, grows them and decides when to start afresh."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assayline.agents.gates.novelty import kernels
from assayline.agents.gates.novelty.jit import Engine
from assayline.agents.gates.novelty.kernels import KEYS, POOL, TEXTS, WORK, Postings, Queries, Scratch
from assayline.agents.gates.novelty.prefixes import MAX_TEXTS, KeyOrder, Limits, Texts, batch_of, order_of

BATCH_TOKENS = 1 << 15
SAMPLE_TOKENS = 1 << 19
"""About how much of a suite is read to tell common keys from rare ones."""
SLACK_TOKENS = 1 << 10
"""Below this, neither a poor order nor removed texts cost as much as a rebuild."""
LONG_TEXT = 256
"""Ordering bigrams costs less than the edit distance while each is rarer than one in this many tokens."""
MAX_CELLS = 1 << 34
"""The edits that are counted between two texts, times the tokens of the longer: a second or two of work."""
REBUILD_WORK = 200
"""What rebuilding costs per token, in the kernel's steps."""


def runs_of(lengths: NDArray[np.int64]) -> Iterator[slice]:
    """Cuts texts into batches."""
    ends, start = lengths.cumsum(), 0
    while start < len(lengths):
        stop = int(ends.searchsorted(ends[start] + BATCH_TOKENS, "right"))
        stop = min(stop, start + MAX_TEXTS)
        yield slice(start, stop)
        start = stop


class Index:
    """Texts are known by slot: their number in the order of insertion, until `rebuild` closes the gaps."""

    def __init__(self, limits: Limits, engine: Engine) -> None:
        self._limits, self._engine = limits, engine
        self._store = _empty(np.empty(0, np.uint64), rows=1)
        self._order: KeyOrder = np.zeros(1, np.uint8)
        self._ordered_tokens = self._removed_tokens = self._longest = 0

    def search(self, texts: Texts, check: bool, insert: bool) -> NDArray[np.float64]:
        """For each text the slot, overlap and edit ratio of its best match, or a slot of -1."""
        batch = batch_of(texts, self._order, self._limits)
        longest = int(texts.lengths.max())
        if insert:
            self._reserve(batch)
            self._longest = max(self._longest, longest)
        scratch = self._scratch(batch, longest if check else 0)
        found = np.full((len(texts.lengths), 3), -1.0)
        limits, done = self._limits, 0
        # A look-up also walks the texts that are held, and an edit distance grows with the square.
        steps = len(texts.tokens) + (self._written() + longest**2 // 256 if check else 0)
        while True:
            done, room = self._engine.run(
                kernels.search, steps,
                self._store, batch, scratch, done, limits.max_overlap, limits.min_ratio, check, insert, found,
            )  # fmt: skip
            if not room:
                return found
            _grow(self._store.pool, room + len(batch.keys))

    def search_every(self, texts: Texts) -> Iterator[list[list[float]]]:
        """For each text the slot, overlap and edit ratio of every match. A slot may come twice."""
        batch, longest = batch_of(texts, self._order, self._limits), int(texts.lengths.max())
        scratch, ends = self._scratch(batch, longest), np.zeros(len(texts.lengths), np.int64)
        every = np.empty((2 * int(self._store.counters[TEXTS]) + 4096, 3))
        every[-1], done, limits = -1.0, 0, self._limits
        while (first := done) < len(ends):
            done = self._engine.run(
                kernels.search_every, len(texts.tokens) + self._written() + longest**2 // 256,
                self._store, batch, scratch, first, limits.max_overlap, limits.min_ratio, every, ends,
            )  # fmt: skip
            for start, end in pairwise([0, *ends[first:done].tolist()]):
                yield every[start:end].tolist()

    def tokens_in(self, slot: int) -> bytes:
        return self._store.tokens[self._store.starts[slot] : self._store.starts[slot + 1]].tobytes()

    def remove(self, slot: int) -> None:
        self._store.shapes[slot] = 0
        self._removed_tokens += int(self._store.starts[slot + 1] - self._store.starts[slot])

    def is_stale(self, incoming: int = 0) -> bool:
        """Whether a rebuild would pay. Each case follows work in proportion to its cost."""
        written, ordered = self._written(), self._ordered_tokens
        if written + incoming < SLACK_TOKENS:
            return False
        # The last case is a change of subject, whose common keys the order takes for rare.
        return (
            2 * self._removed_tokens > written
            or written + incoming > 8 * ordered
            or (written > 1.5 * ordered and self._store.counters[WORK] > REBUILD_WORK * written)
        )

    def rebuild(self, incoming: Texts | None = None) -> None:
        """Drops the removed texts, and orders keys by the texts that are left and those about to come."""
        old = self._store
        slots = np.flatnonzero(old.shapes[: old.counters[TEXTS], kernels.GRAMS, 0])
        starts = old.starts[slots]
        lengths = old.starts[slots + 1] - starts
        total, rows = int(lengths.sum()), len(old.table) if not self._removed_tokens else 1
        every = slice(None, None, total // SAMPLE_TOKENS + 1)
        sample = [*_gathered(old.tokens, starts[every], lengths[every]), *([incoming] if incoming else [])]
        self._order = order_of(sample, self._limits)
        self._ordered_tokens = total + (len(incoming.tokens) if incoming else 0)
        self._removed_tokens = self._longest = 0
        # Texts only move towards the front, so one array of tokens serves as both old and new.
        tokens = old.tokens
        del old, sample
        self._store = _empty(tokens if 4 * total > len(tokens) else np.empty(total, np.uint64), rows)
        for texts in _gathered(tokens, starts, lengths):
            self.search(texts, check=False, insert=True)

    def _written(self) -> int:
        return int(self._store.starts[self._store.counters[TEXTS]])

    def _reserve(self, batch: Queries) -> None:
        store = self._store
        slots = int(store.counters[TEXTS]) + len(batch.shapes)
        keys = int(store.counters[KEYS] + (batch.spans[:, :, 1] - batch.spans[:, :, 0]).sum())
        _grow(store.tokens, self._written() + len(batch.tokens))
        _grow(store.starts, slots + 1)
        _grow(store.shapes, slots)
        _grow(store.hits, slots)
        if keys >= 0.75 * len(store.table):
            table = np.zeros((2 * keys + 1, 2), np.int32)
            self._engine.run(kernels.rehash, len(store.table) // 16, store.table, table)
            self._store = store._replace(table=table)

    def _scratch(self, batch: Queries, longest: int) -> Scratch:
        places = max(16, 1 << (4 * longest - 1).bit_length())
        return Scratch(
            rows=np.empty(len(batch.keys), np.int64),
            near=np.empty(len(self._store.hits), np.uint32),
            grams=np.empty((3, places), np.uint64),
            counts=np.empty((3, places), np.int32),
            sizes=np.empty(3, np.int64),
            ours=np.empty(longest, np.uint32),
            theirs=np.empty(self._longest, np.uint32),
            latest=np.empty(places, np.int32),
            earlier=np.empty(longest, np.int32),
            tails=np.empty(longest, np.int32),
            masks=np.zeros(places, np.uint64),
            carries=np.empty(self._longest, np.uint8),
            long_text=LONG_TEXT,
            max_cells=MAX_CELLS,
        )


def _empty(tokens: NDArray[np.uint64], rows: int) -> Postings:
    counters = np.zeros(5, np.int64)
    counters[POOL] = 4
    return Postings(
        tokens=tokens,
        starts=np.zeros(1, np.int64),
        shapes=np.empty((0, 2, 2), np.int32),
        hits=np.empty(0, np.uint32),
        table=np.zeros((rows, 2), np.int32),
        pool=np.empty(4, np.uint32),
        counters=counters,
    )


def _grow(array: NDArray[Any], size: int) -> None:
    """In place, so that a large array is never in memory twice. No view of a store's array is kept."""
    if size > len(array):
        array.resize((size + size // 8, *array.shape[1:]), refcheck=False)


def _gathered(tokens: NDArray[np.uint64], starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Iterator[Texts]:
    for run in runs_of(lengths):
        sizes = lengths[run]
        places = np.repeat(starts[run] - (sizes.cumsum() - sizes), sizes)
        yield Texts(tokens[places + np.arange(len(places))], sizes)
