"""Paid replies: keeping each one until its verdict is committed, and the cap on their cost."""

import asyncio
import os
from collections import deque
from collections.abc import Sequence
from typing import Protocol

import orjson

from assayline.schemas.verdict import Json
from assayline.schemas.waits import Waits

_CAP = "a higher spending cap"


class VoteStore(Protocol):
    """The vote cache. Its methods wait for as long as the place that it lives in is down."""

    @property
    def spent(self) -> float:
        """The cost of everything that the pipeline ever added, as last heard."""

    async def get(self, key: str) -> list[bytes]: ...

    async def add(self, key: str, entry: bytes, cost: float) -> None:
        """Returns once the entry, a line of JSON, would outlive this process."""

    async def forget(self, keys: Sequence[str]) -> None: ...


class Cap:
    """Held around each call. Calls in flight count at the highest cost seen, so the cap is not run past."""

    def __init__(self, limit: float | None, store: VoteStore, waits: Waits) -> None:
        self._limit = limit
        self._store = store
        self._waits = waits
        self._in_flight = 0
        self._dearest: float | None = None
        self._line: deque[asyncio.Future[None]] = deque()

    def note(self, cost: float) -> None:
        self._dearest = max(cost, self._dearest or 0.0)

    async def __aenter__(self) -> None:
        while self._limit is not None and not self._has_room(self._limit):
            if not self._in_flight:
                self._waits.begin(
                    _CAP,
                    f"{self._store.spent:g} of judge.max_cost {self._limit:g} is spent; "
                    "raise it and start again, which loses no vote",
                )
            turn = asyncio.get_running_loop().create_future()
            self._line.append(turn)
            try:
                await asyncio.wait([turn], timeout=10)
            finally:
                if not turn.done():
                    self._line.remove(turn)
        self._in_flight += 1

    async def __aexit__(self, *_: object) -> None:
        self._in_flight -= 1
        # Two, so that the calls in flight can grow in number once a cost is known.
        for _turn in range(min(2, len(self._line))):
            self._line.popleft().set_result(None)

    def _has_room(self, limit: float) -> bool:
        if self._dearest is None:
            return not self._in_flight and self._store.spent < limit
        return self._store.spent + self._in_flight * self._dearest < limit


class Receipts:
    """What one round on one record has paid for, in this process or an earlier one."""

    def __init__(self, key: str, stored: Sequence[bytes], store: VoteStore, cap: Cap) -> None:
        self.cap = cap
        self._key = key
        self._store = store
        self._entries: list[Json] = [orjson.loads(entry) for entry in sorted(stored)]

    def vote_for(self, request: str) -> Json | None:
        return next((e["vote"] for e in self._entries if e["request"] == request and e["vote"]), None)

    def asks_for(self, request: str) -> int:
        return sum(entry["request"] == request for entry in self._entries)

    async def add(self, request: str, vote: Json | None, tokens: tuple[int, int], cost: float) -> None:
        # The id keeps two equal replies apart, and makes writing one twice harmless.
        entry = {"id": os.urandom(6).hex(), "request": request, "vote": vote, "tokens": tokens, "cost": cost}
        self._entries.append(entry)
        self.cap.note(cost)
        await self._store.add(self._key, orjson.dumps(entry), cost)

    def spent(self, earlier: Json) -> Json:
        entries = self._entries
        return {
            "calls": earlier.get("calls", 0) + len(entries),
            "input_tokens": earlier.get("input_tokens", 0) + sum(entry["tokens"][0] for entry in entries),
            "output_tokens": earlier.get("output_tokens", 0) + sum(entry["tokens"][1] for entry in entries),
            "cost": round(earlier.get("cost", 0.0) + sum(entry["cost"] for entry in entries), 12),
        }
