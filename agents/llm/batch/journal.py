"""What a restart, or another worker, must know of our batches. It is kept beside the votes.

A store can only add to a key or drop all of it. So each step of a batch is a note under the key of the day on
which the batch was named, and each request has a key of its own, which is dropped once its answer is booked.
"""

import asyncio
import os
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

import orjson

from assayline.agents.llm.batch.api import LineResult
from assayline.agents.llm.spending import VoteStore
from assayline.schemas.dumping import tight_json
from assayline.schemas.envelope import check_version
from assayline.schemas.verdict import Json

VERSION = 1
_DAY = 86400
_DAYS = 31
"""The endpoint keeps results for 30 days."""

BatchStep = Literal["named", "creating", "created", "abandoned", "collected", "closed", "settled", "unclaimed"]


@dataclass(slots=True)
class BatchHistory:
    """How far a batch has come."""

    where: str = ""
    """The model and its address."""
    estimate: float = 0.0
    """What its requests are expected to cost."""
    creating_until: float = 0.0
    """When the last try to create it was sure to be over; 0 if there was none."""
    id: str = ""
    """The endpoint's name for it."""
    abandoned: bool = False
    """Someone has found it without an id, so no more tries to create it may begin."""
    collected: bool = False
    """Its results are stored."""
    closed: bool = False
    """Its files are deleted too."""
    settled: bool = False
    """Its estimate, which counted against `max_cost`, has been given back."""
    unclaimed: bool = False
    """No record asked for its results, so the estimate stands for its bill."""


class Place(NamedTuple):
    """Where a request was put."""

    batch: str
    line: int
    result: LineResult | None


def new_name() -> str:
    return f"{int(time.time())}-{os.urandom(8).hex()}"


def named_at(name: str) -> int:
    return int(name.partition("-")[0])


class BatchJournal:
    """Two workers may write the same note; their store counts its cost once."""

    def __init__(self, store: VoteStore) -> None:
        self._store = store

    async def note(self, name: str, step: BatchStep, cost: float = 0.0, **facts: str | float) -> None:
        await self._add(f"batches:{named_at(name) // _DAY}", {"batch": name, "step": step, **facts}, cost)

    async def history(self, name: str) -> BatchHistory:
        return (await self._day(named_at(name) // _DAY)).get(name, BatchHistory())

    async def unsettled(self) -> dict[str, BatchHistory]:
        today = int(time.time()) // _DAY
        days = await asyncio.gather(*map(self._day, range(today - _DAYS, today + 2)))
        return {name: history for day in days for name, history in day.items() if not history.settled}

    async def put(self, custom_id: str, name: str, line: int) -> None:
        await self._add(_request_key(custom_id), {"batch": name, "line": line})

    async def keep(self, custom_id: str, name: str, result: LineResult) -> None:
        await self._add(_request_key(custom_id), {"batch": name, "status": result.status, "body": result.body})

    async def places(self, custom_id: str) -> list[Place]:
        """Oldest first."""
        notes = [_load(entry) for entry in await self._store.get(_request_key(custom_id))]
        results = {note["batch"]: LineResult(note["status"], note["body"]) for note in notes if "status" in note}
        lines = {note["batch"]: note["line"] for note in notes if "line" in note}
        return [Place(name, lines.get(name, 0), results.get(name)) for name in sorted({*lines, *results})]

    async def forget(self, custom_id: str) -> None:
        await self._store.forget([_request_key(custom_id)])

    async def _add(self, key: str, note: dict[str, str | float], cost: float = 0.0) -> None:
        await self._store.add(key, tight_json({"version": VERSION, **note}), cost)

    async def _day(self, day: int) -> dict[str, BatchHistory]:
        histories = defaultdict[str, BatchHistory](BatchHistory)
        for note in map(_load, await self._store.get(f"batches:{day}")):
            history = histories[note["batch"]]
            match note["step"]:
                case "named":
                    history.where, history.estimate = note["where"], note["estimate"]
                case "creating":
                    history.creating_until = max(history.creating_until, note["until"])
                case "created":
                    history.id = note["id"]
                case step:
                    setattr(history, step, True)
        return histories


def _request_key(custom_id: str) -> str:
    return f"batched:{custom_id}"


def _load(entry: bytes) -> Json:
    note: Json = orjson.loads(entry)
    check_version(note["version"], VERSION, "a note of a batch")
    return note
