"""The novelty gate: is a record's text too like that of a task which its suite already holds?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from math import isqrt

import numpy as np

from assayline.agents.gates.novelty.answers import CLOSE
from assayline.agents.gates.novelty.finders import finders_of
from assayline.agents.gates.novelty.hashing import Hasher, Prepared
from assayline.agents.gates.novelty.index import MAX_CELLS, Index, runs_of
from assayline.agents.gates.novelty.jit import Engine
from assayline.agents.gates.novelty.kernels import UNKNOWN
from assayline.agents.gates.novelty.prefixes import Limits, Texts
from assayline.agents.gates.novelty.words import Templates
from assayline.schemas.config.pipeline import Config
from assayline.schemas.config.text_gates import NoveltyConfig
from assayline.schemas.errors import BadRecord
from assayline.schemas.record import Record
from assayline.schemas.verdict import ReasonDict, reason

__all__ = ["Match", "Novelty", "Prepared", "Suite", "beside", "compared_text"]


def compared_text(record: Record) -> str:
    """The record's whole input: its context and every user turn, else its running text, else its media's names."""
    example = record.example
    for text in (example.request, example.document):
        if text and not text.isspace():
            return text
    if sources := " ".join(item.source for item in example.media).strip():
        return sources
    raise BadRecord(
        "novelty needs a prompt, a user message or a text, and the record has none; "
        "if it goes by another name, set `format` or `fields`"
    )


@dataclass(frozen=True, slots=True)
class Match:
    """The task of the suite that a text is too like."""

    key: str
    """The task's key in the suite."""
    id: str
    """Its producer's id."""
    overlap: float
    """The Jaccard overlap of the two texts' trigrams."""
    edit_ratio: float | None
    """None where the texts are too long, and too far apart, for their edits to be counted."""
    limits: Limits
    """The limits that it was held to."""

    def reasons(self) -> list[ReasonDict]:
        return self.reasons_for(self.id)

    def reasons_for(self, id: str) -> list[ReasonDict]:
        details = {"match": id, "overlap": self.overlap, "edit_ratio": self.edit_ratio}
        reasons = []
        if self.overlap > (limit := self.limits.max_overlap):
            message = f"overlap {beside(self.overlap, limit)} with {id} is above {limit}"
            reasons.append(reason("novelty.overlap", message, **details, limit=limit))
        if self.edit_ratio is not None and self.edit_ratio < (limit := self.limits.min_ratio):
            message = f"edit distance ratio {beside(self.edit_ratio, limit)} to {id} is below {limit}"
            reasons.append(reason("novelty.edit_distance", message, **details, limit=limit))
        if not reasons:
            message = (
                f"too long to compare with {id}, which has much the same words; novelty counts edits "
                f"in full for texts of up to {isqrt(MAX_CELLS):,} tokens"
            )
            reasons.append(reason("input.too_large", message, match=id))
        return reasons


def beside(value: float, limit: float) -> str:
    """Two decimals, or as many as it takes to show on which side of the limit the value is."""
    digits = 2
    while digits < 17 and (round(value, digits) - limit) * (value - limit) <= 0:
        digits += 1
    return f"{value:.{digits}f}"


class Novelty:
    """What the suites of one configuration share: limits, tokeniser and kernels."""

    def __init__(self, config: NoveltyConfig, engine: Engine | None = None) -> None:
        overlap, ratio = config.max_ngram_overlap, config.min_edit_distance_ratio
        self._limits = Limits(1.0 if overlap is None else float(overlap), float(ratio or 0))
        self._engine = engine or Engine()
        self._hasher = Hasher(config.ignore, self._engine)
        self.same_answer = config.same_answer
        self.templates = Templates(config.ignore)
        self.finders = finders_of(config)

    def prepare(self, texts: Sequence[str]) -> list[Prepared]:
        """Tokenises texts, for any suite of this gate. Nothing of them is kept here."""
        return self._hasher.prepare(texts)

    def suite(self) -> "Suite":
        return Suite(self._limits, self._engine)

    def sketches(self) -> "Suite":
        """An index of answers' sketches."""
        return Suite(Limits(1.0, 1 - CLOSE), self._engine)


class Suite:
    """Texts under unique keys. Adding under a key that is taken replaces its text.

    The best match has the highest overlap, then the lowest edit ratio, and then was added first.
    """

    def __init__(self, limits: Limits, engine: Engine) -> None:
        self._limits, self._engine = limits, engine
        self._index: Index | None = None
        self._slots: dict[str, int] = {}
        self._keys: list[str] = []
        self._ids: list[str] = []

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: str) -> bool:
        return key in self._slots

    def find(self, prepared: Sequence[Prepared]) -> list[Match | None]:
        if not self._slots:
            return [None] * len(prepared)
        return self._search(prepared, (), (), check=True, insert=False)

    def find_every(self, prepared: Sequence[Prepared]) -> list[list[Match]]:
        """Every match of each text, the best first."""
        if not self._slots or self._index is None:
            return [[] for _ in prepared]
        lengths = np.fromiter(map(len, prepared), np.int64, len(prepared)) // 8
        found = []
        for run in runs_of(lengths):
            texts = Texts(np.frombuffer(bytearray().join(prepared[run]), np.uint64), lengths[run])
            for rows in self._index.search_every(texts):
                best: dict[float, Match] = {}
                for slot, overlap, ratio in sorted(rows, key=lambda row: (-row[1], row[2], row[0])):
                    if slot not in best:
                        best[slot] = self._match(int(slot), overlap, ratio)
                found.append(list(best.values()))
        return found

    def only(self, keys: Iterable[str]) -> "Suite":
        """A copy with just these of its texts, which ranks them as this does."""
        part, kept = Suite(self._limits, self._engine), sorted(keys, key=self._slots.__getitem__)
        if kept and self._index:
            slots = [self._slots[key] for key in kept]
            part.add(
                [Prepared(self._index.tokens_in(slot)) for slot in slots], kept, [self._ids[slot] for slot in slots]
            )
        return part

    def admit(self, prepared: Sequence[Prepared], keys: Sequence[str], ids: Sequence[str]) -> list[Match | None]:
        """Adds, in order, each text that matches neither the suite nor one admitted before it."""
        return self._search(prepared, keys, ids, check=True, insert=True)

    def add(self, prepared: Sequence[Prepared], keys: Sequence[str], ids: Sequence[str]) -> None:
        self._search(prepared, keys, ids, check=False, insert=True)

    def remove(self, key: str) -> None:
        slot = self._slots.pop(key, None)
        if slot is None or self._index is None:
            return
        self._index.remove(slot)
        if not self._slots:
            self._index, self._slots, self._keys, self._ids = None, {}, [], []
        elif self._index.is_stale():
            self._rebuild(self._index)

    def _search(
        self, prepared: Sequence[Prepared], keys: Sequence[str], ids: Sequence[str], check: bool, insert: bool
    ) -> list[Match | None]:
        if insert and not len(prepared) == len(keys) == len(ids):
            raise ValueError("each text needs a key and an id")
        index = self._index = self._index or Index(self._limits, self._engine)
        lengths = np.fromiter(map(len, prepared), np.int64, len(prepared)) // 8
        matches: list[Match | None] = [None] * len(prepared)
        for run in runs_of(lengths):
            texts = Texts(np.frombuffer(bytearray().join(prepared[run]), np.uint64), lengths[run])
            if index.is_stale(len(texts.tokens) if insert else 0):
                self._rebuild(index, texts)
            found = index.search(texts, check, insert)
            if insert:
                new = (found[:, 0] < 0).tolist()
                self._name(index, list(compress(keys[run], new)), compress(ids[run], new))
            matched = np.flatnonzero(found[:, 0] >= 0)
            for number, (slot, overlap, ratio) in zip(matched.tolist(), found[matched].tolist(), strict=True):
                matches[run.start + number] = self._match(int(slot), overlap, ratio)
        return matches

    def _match(self, slot: int, overlap: float, ratio: float) -> Match:
        return Match(self._keys[slot], self._ids[slot], overlap, None if ratio == UNKNOWN else ratio, self._limits)

    def _name(self, index: Index, keys: list[str], ids: Iterable[str]) -> None:
        slots = self._slots
        for slot, key in enumerate(keys, len(self._keys)):
            if (taken := slots.setdefault(key, slot)) != slot:
                index.remove(taken)
                slots[key] = slot
        self._keys += keys
        self._ids += ids

    def _rebuild(self, index: Index, incoming: Texts | None = None) -> None:
        index.rebuild(incoming)
        if len(self._slots) < len(self._keys):
            slots = sorted(self._slots.values())
            self._keys, self._ids = [self._keys[slot] for slot in slots], [self._ids[slot] for slot in slots]
            self._slots = {key: slot for slot, key in enumerate(self._keys)}


def fields(config: Config) -> tuple[str, ...]:
    return ("prompt", "messages", "text")
