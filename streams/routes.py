"""Reading the three routes, in which the latest revision of each record stands."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Literal, NamedTuple

import orjson

from assayline.schemas.dumping import tight_json
from assayline.schemas.envelope import Output, unpack
from assayline.schemas.verdict import Route
from assayline.streams.locations import EVERY, Only, reader_of
from assayline.streams.store import Log, Message, Positions, Store

Step = Literal["asked", "decided"]


def revision_mark(uid: str, step: Step, revision: int) -> Message:
    return None, tight_json({"version": 1, "uid": uid, step: revision}), ()


async def revisions(store: Store, step: Step, ends: Positions, starts: Positions | None = None) -> dict[str, int]:
    """The highest revision of each record that has one. Few have, so this spares reading every route."""
    highest: dict[str, int] = {}
    async for chunk in store.read("revisions", starts or {}, ends):
        for entry in chunk.entries:
            mark = orjson.loads(entry.value)
            if step in mark:
                highest[mark["uid"]] = max(mark[step], highest.get(mark["uid"], 0))
    return highest


class Cut(NamedTuple):
    """The logs at one moment. Reading the same cut later gives the same outputs in the same order."""

    starts: dict[Log, Positions]
    ends: dict[Log, Positions]


async def cut(store: Store, routes: Sequence[Route]) -> Cut:
    # The marks first: an output is written before its mark, so each revision that counts is inside the cut.
    logs: list[Log] = ["revisions", *routes]
    ends = {log: await store.ends(log) for log in logs}
    return Cut({log: await store.starts(log) for log in routes}, ends)


async def latest(
    store: Store, routes: Sequence[Route], at: Cut, only: Only = EVERY
) -> AsyncGenerator[list[Output], None]:
    standing = await revisions(store, "decided", at.ends["revisions"])
    read = await reader_of(store, only)
    for route in routes:
        async for chunk in read(route, at.starts[route], at.ends[route]):
            outputs = (unpack(entry.value, entry.key, entry.headers) for entry in chunk.entries)
            if any(only):
                outputs = (output for output in outputs if only.holds(output.verdict))
            yield [output for output in outputs if output.verdict["revision"] == standing.get(output.verdict["uid"], 0)]


async def onward(
    store: Store, route: Route, starts: Positions, follow: bool
) -> AsyncGenerator[list[tuple[Output, int, int]], None]:
    """Each output from `starts` on that has not been replaced yet, with its partition and the position after it."""
    positions, marks_read, standing = {**await store.starts(route), **starts}, Positions(), dict[str, int]()
    while True:
        # A follower does not wait for open transactions: it will come back for them.
        marks = await store.ends("revisions", settled=follow)
        standing |= await revisions(store, "decided", marks, marks_read)
        marks_read, idle = marks, True
        async for chunk in store.read(route, dict(positions), await store.ends(route, settled=follow)):
            outputs = (unpack(entry.value, entry.key, entry.headers) for entry in chunk.entries)
            afters = [*(entry.offset for entry in chunk.entries[1:]), chunk.next]
            yield [
                (output, chunk.partition, after)
                for output, after in zip(outputs, afters, strict=False)
                if output.verdict["revision"] >= standing.get(output.verdict["uid"], 0)
            ]
            positions[chunk.partition], idle = chunk.next, False
        if not follow:
            return
        if idle:
            await asyncio.sleep(0.2)
