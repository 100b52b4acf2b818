"""Paid calls: noting each before it is sent, and keeping its answer until the verdict is committed."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import NamedTuple, NotRequired, Protocol, TypedDict

import orjson

from assayline.agents.llm.cap import CallKind, Cap, Total
from assayline.schemas.dumping import tight_json
from assayline.schemas.envelope import check_version
from assayline.schemas.verdict import JudgeDict, SpentDict, VoteDict

__all__ = ["CONTROL", "Billed", "Cap", "KeptSample", "Receipts", "VoteStore", "votes_key"]

VERSION = 2
CONTROL = "control"
"""The name of a request that only shows whether the endpoint works."""
_NOTHING_SPENT: SpentDict = {"calls": 0, "input_tokens": 0, "output_tokens": 0, "cost": 0.0}


class VoteStore(Total, Protocol):
    """The vote cache. Its methods wait for as long as the place that it lives in is down."""

    async def get(self, key: str) -> list[bytes]: ...

    async def holding(self, keys: Sequence[str]) -> list[str]:
        """Those of `keys` that have an entry."""

    async def add(self, key: str, entry: bytes, cost: float) -> None:
        """Returns once the entry, a line of JSON, would outlive this process. A `cost` below 0 gives some back."""

    def drop(self, key: str, entry: bytes) -> None:
        """Takes out an entry that had no cost, without waiting."""

    async def forget(self, keys: Sequence[str]) -> None: ...


class Billed(Protocol):
    """What one answer took. A `Completion` is one."""

    @property
    def input_tokens(self) -> int: ...

    @property
    def cached_tokens(self) -> int: ...

    @property
    def output_tokens(self) -> int: ...

    @property
    def cost(self) -> float: ...


class _Used(NamedTuple):
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float


class KeptSample(TypedDict):
    """One reply of the target model."""

    number: int
    """Which of the record's samples it is."""
    content: str
    """Its text; empty if it cannot be scored."""
    cause: str | None
    """Why it cannot be scored."""


class BookEntry(TypedDict):
    """What a `VoteStore` keeps: a paid answer, or the note of a call."""

    version: NotRequired[int]
    """Absent from version 1, which has only paid answers, each with one `vote`."""
    id: str
    """Keeps two equal answers apart, and makes writing one twice harmless."""
    request: NotRequired[str]
    """A hash of what was asked, or `control`. Of several passes, the first."""
    tokens: NotRequired[Sequence[int]]
    """Only of a paid answer: its input tokens, its output tokens, and from version 2 its cached input tokens."""
    cost: float
    """What the answer cost, or what such a call usually costs."""
    vote: NotRequired[VoteDict | None]
    """The one vote of version 1."""
    votes: NotRequired[Mapping[str, VoteDict | None]]
    """The vote for each request; None where the reply was unreadable."""
    samples: NotRequired[Sequence[KeptSample]]
    """The target model's replies."""
    settles: NotRequired[Sequence[str]]
    """The notes that an answer accounts for: its own, and those of lost calls that it repeats."""
    repeats: NotRequired[int]
    """How many of those are of lost calls."""
    sent: NotRequired[tuple[str, int]]
    """Only of a note: the call's `CallKind`."""


_under_way: ContextVar[BookEntry | None] = ContextVar("under_way", default=None)
"""The note of the call that this task is making, until its answer is booked."""


class Receipts:
    """What one round on one record has paid for, in this process or an earlier one.

    A live call is made inside `reserve` and booked there with `book`. One that was noted and neither answered nor
    failed is lost: the endpoint billed it, so it counts at the cost of its repeat.

    A call that is billed later, as in a batch, uses no `reserve`. Its estimate is added to the store beforehand, so
    that the cap counts it, and is given back as a cost below 0 once the answer is booked.
    """

    def __init__(self, key: str, stored: Sequence[bytes], store: VoteStore, cap: Cap) -> None:
        self.key = key
        self._cap = cap
        self._store = store
        entries: list[BookEntry] = [orjson.loads(entry) for entry in sorted(stored)]
        for entry in entries:
            check_version(entry.get("version", VERSION), VERSION, "the vote cache")
            if "vote" in entry:
                entry["votes"] = {entry["request"]: entry["vote"]}
        settled = {note for entry in entries for note in entry.get("settles", ())}
        self._paid = [entry for entry in entries if "tokens" in entry]
        self._lost = [entry for entry in entries if "sent" in entry and entry["id"] not in settled]

    @asynccontextmanager
    async def reserve(self, control: bool, request: str = "", replies: int = 1, model: str = "") -> AsyncIterator[None]:
        """Held around a live call to `model` for so many `replies`, from just before it is sent until it is booked.

        `request` is that of its first pass, and tells after a crash which call repeats it.
        """
        kind = CallKind(model, replies)
        async with self._cap.reserve(None if control else self.key, kind):
            note = _entry(_random_name(), self._cap.usual(kind))
            note["request"], note["sent"] = CONTROL if control else request, (model, replies)
            written, outer, sent = tight_json(note), _under_way.set(note), False
            try:
                await self._store.add(self.key, written, 0)
                sent = True
                yield
            except BaseException as stop:
                # A call that fails is not billed. One that we walk away from is.
                if sent and not isinstance(stop, Exception) and _under_way.get():
                    self._lost.append(note)
                    _under_way.set(None)
                raise
            finally:
                if _under_way.get():
                    self._store.drop(self.key, written)
                _under_way.reset(outer)

    def vote_for(self, request: str) -> VoteDict | None:
        return next(filter(None, (paid.get("votes", {}).get(request) for paid in self._paid)), None)

    def asks_for(self, request: str) -> int:
        return sum(request in paid.get("votes", ()) for paid in self._paid)

    def samples_for(self, request: str) -> list[KeptSample]:
        return [sample for paid in self._paid if paid["request"] == request for sample in paid.get("samples", ())]

    async def add(self, request: str, vote: VoteDict | None, tokens: tuple[int, int], cost: float) -> None:
        """Books an answer with one reply and no cached input."""
        await self.book({request: vote}, _Used(tokens[0], 0, tokens[1], cost))

    async def book(self, votes: Mapping[str, VoteDict | None], usage: Billed) -> None:
        """Books one paid answer as one entry.

        `votes` has the request of each pass that got a reply, with its vote, or None if the reply is unreadable.
        For a control it is `{CONTROL: None}`.
        """
        entry = _entry(_random_name(), usage.cost)
        entry["request"], entry["votes"] = next(iter(votes), ""), dict(votes)
        await self._book(entry, usage)

    async def book_samples(self, request: str, samples: Sequence[KeptSample], usage: Billed) -> None:
        entry = _entry(_random_name(), usage.cost)
        entry["request"], entry["samples"] = request, samples
        await self._book(entry, usage)

    async def _book(self, entry: BookEntry, usage: Billed) -> None:
        entry["tokens"] = usage.input_tokens, usage.output_tokens, usage.cached_tokens
        if note := _under_way.get():
            _under_way.set(None)
            repeated = [lost for lost in self._lost if _is_same_call(lost, note)]
            entry["settles"] = [call["id"] for call in (note, *repeated)]
            if repeated:
                entry["repeats"] = len(repeated)
                self._lost = [lost for lost in self._lost if lost not in repeated]
            if note["request"] != CONTROL:  # Its short prompt says nothing of what a record costs.
                self._cap.note(CallKind(*note["sent"]), usage.cost)
        self._paid.append(entry)
        await self._store.add(self.key, tight_json(entry), usage.cost * (1 + entry.get("repeats", 0)))

    def spent(self, earlier: SpentDict | None) -> SpentDict:
        """What this round took, added to what the `earlier` ones did."""
        inferred = [paid for paid in self._paid for _ in range(paid.get("repeats", 0))]
        inferred += map(self._stand_in, self._lost)
        calls, before = self._paid + inferred, earlier or _NOTHING_SPENT
        tokens = [(*call.get("tokens", (0, 0)), 0) for call in calls]
        spent: SpentDict = {
            "calls": before["calls"] + len(calls),
            "input_tokens": before["input_tokens"] + sum(counts[0] for counts in tokens),
            "output_tokens": before["output_tokens"] + sum(counts[1] for counts in tokens),
            "cost": round(before["cost"] + sum(call["cost"] for call in calls), 12),
        }
        if cached := before.get("cached_tokens", 0) + sum(counts[2] for counts in tokens):
            spent["cached_tokens"] = cached
        if lost := before.get("inferred_calls", 0) + len(inferred):
            spent["inferred_calls"] = lost
            spent["inferred_cost"] = round(before.get("inferred_cost", 0) + sum(call["cost"] for call in inferred), 12)
        return spent

    def _stand_in(self, lost: BookEntry) -> BookEntry:
        """What to count for a lost call that was never sent again as it was."""
        usual = lost["cost"] or self._cap.usual(CallKind(*lost["sent"]))
        return next((paid for paid in self._paid if paid["request"] == lost["request"]), _entry(lost["id"], usual))


def votes_key(uid: str, earlier: JudgeDict | None) -> str:
    """Where the round that follows those of `earlier` keeps its votes."""
    return f"{uid}:{len(earlier.get('rounds', ())) if earlier else 0}"


def _entry(name: str, cost: float) -> BookEntry:
    return {"version": VERSION, "id": name, "cost": cost}


def _random_name() -> str:
    return os.urandom(6).hex()


def _is_same_call(note: BookEntry, other: BookEntry) -> bool:
    return note["request"] == other["request"] and tuple(note["sent"]) == tuple(other["sent"])
