"""The fourth agent's work: fold the ledger log into the table."""

import asyncio
import logging
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import aclosing

from assayline.ledger.log import snapshots
from assayline.ledger.log.fold import fold
from assayline.ledger.log.snapshots import Layer, Snapshot
from assayline.schemas.cells import PackedRows
from assayline.streams.moment import Moment, read_at
from assayline.streams.store import Chunk, Positions, Store
from assayline.streams.tables import MemoryTable, Table

logger = logging.getLogger(__name__)
SNAPSHOTS = "snapshots"
"""The state that lists the last snapshots, newest first."""
FAR = 1000
"""A table that is no more positions behind than this reads on, and looks for no snapshot."""


async def catch_up(store: Store, table: Table, settled: bool = False) -> int:
    """Brings the table to the log's present end, and returns its position.

    Any number of callers may do so at once, and the table may be emptied meanwhile: a step counts only if
    it starts where the table stands. If it is emptied afterwards, a read from another thread catches up again.
    """
    loop, loop_thread = asyncio.get_running_loop(), threading.current_thread()

    def refill() -> Future[int] | None:
        if threading.current_thread() is loop_thread or not loop.is_running():
            return None
        return asyncio.run_coroutine_threadsafe(catch_up(store, table, settled=True), loop)

    table.refill = refill
    ends = await store.ends("ledger", settled)
    while (position := await asyncio.to_thread(table.position)) < ends[0]:
        if ends[0] - position > FAR:
            ahead = [snapshot for snapshot in await listed(store) if snapshot["position"] - position > FAR]
            if await load(store, table, position, ahead):
                continue
        await read_on(store, table, position, ends)
    return position


async def read_on(store: Store, table: Table, position: int, ends: Positions) -> None:
    """Folds the log from `position` into the table, for as long as nothing else moves it."""
    async with aclosing(store.read("ledger", {0: position}, ends)) as chunks:
        async for chunk in chunks:
            if not await asyncio.to_thread(_advance, table, chunk, position):
                break
            position = chunk.next


async def table_at(store: Store, at: Moment) -> MemoryTable:
    """The table that counts exactly the records which the routes hold at this moment."""
    table = MemoryTable()
    # Every transaction in a snapshot had ended by its `start`, so none is among those that the moment leaves out.
    earlier = [snapshot for snapshot in await listed(store) if snapshot["start"] <= at.ends["ledger"][0]]
    if await load(store, table, 0, earlier):
        at = at._replace(starts=at.starts | {"ledger": {0: table.position()}})
    async for events in read_at(store, "ledger", at):
        table.apply(fold(events))
    return table


async def listed(store: Store) -> list[Snapshot]:
    """The snapshots that this release can read, newest first."""
    known: list[Snapshot] = (await store.state()).get(SNAPSHOTS, [])
    return [snapshot for snapshot in known if snapshot["version"] == snapshots.VERSION]


async def load(
    store: Store, table: Table, position: int, choices: Iterable[Snapshot]
) -> list[tuple[Layer, PackedRows]]:
    """Offers the table the first snapshot that is sound, and gives its layers. There are none if no snapshot is."""
    for snapshot in choices:
        if layers := await _read(store, snapshots.layers_of(snapshot)):
            rows = {name: row for _, packed in layers for name, row in packed.items()}
            await asyncio.to_thread(table.replace, rows, position, snapshot["position"])
            return layers
    return []


async def _read(store: Store, layers: Sequence[Layer]) -> list[tuple[Layer, PackedRows]] | None:
    found = []
    for layer in layers:
        chunks = store.read("ledger", {0: layer["start"]}, {0: layer["end"]})
        parts = [entry.value async for chunk in chunks for entry in chunk.entries if snapshots.is_part(entry.value)]
        if (rows := await asyncio.to_thread(snapshots.unpack, layer, parts)) is None:
            logger.warning("the ledger's snapshot at position %d is damaged; reading more of the log", layer["start"])
            return None
        found.append((layer, rows))
    return found


def _advance(table: Table, chunk: Chunk, position: int) -> bool:
    return table.advance(fold(entry.value for entry in chunk.entries), position, chunk.next)
