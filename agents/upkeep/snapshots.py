"""Writes the table into the ledger log now and then, so that nobody has to read the log from its start."""

import asyncio
from contextlib import aclosing

from assayline.agents.upkeep.tally import SNAPSHOTS, listed, load, read_on
from assayline.ledger.log.snapshots import VERSION, Layer, Snapshot, layers_of, next_layer, pack
from assayline.schemas.cells import PackedRows
from assayline.streams.folder.store import Folder
from assayline.streams.store import Store, Writer, Writes
from assayline.streams.tables import MemoryTable, pack_row

MIN_TAIL_BYTES, MAX_TAIL_BYTES = 4 * 2**20, 32 * 2**20
TAIL_PER_SNAPSHOT = 10
"""Within those limits, the log grows by so many times a snapshot's size before the next is taken."""
CHECK_SECONDS = 10
_KEPT = 3
_PARTS_AT_ONCE = 4
"""Few, since a transaction has ten seconds and blocks readers meanwhile."""


class Snapshots:
    """Measures the log's tail, and takes a snapshot when that is long."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tail_start = self._measured_to = self._tail_bytes = 0

    async def take_if_due(self, writer: Writer | None = None) -> None:
        """`writer` is a folder's one writer. Otherwise it opens its own, which stops any other that is at work."""
        if not await self.is_due():
            return
        if writer:
            await take(self._store, writer)
            return
        async with self._store.writer("snapshots") as own:
            if await self.is_due():
                await take(self._store, own)

    async def keep_taking(self, writer: Writer) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await self.take_if_due(writer)

    async def is_due(self) -> bool:
        known = await listed(self._store)
        start, size = (known[0]["end"], sum(layer["bytes"] for layer in layers_of(known[0]))) if known else (0, 0)
        enough = min(max(MIN_TAIL_BYTES, TAIL_PER_SNAPSHOT * size), MAX_TAIL_BYTES)
        ends = await self._store.ends("ledger", settled=True)
        if isinstance(self._store, Folder):  # Its positions are bytes.
            return ends[0] - start >= enough
        if start != self._tail_start:
            self._tail_start, self._measured_to, self._tail_bytes = start, start, 0
        async with aclosing(self._store.read("ledger", {0: self._measured_to}, ends)) as chunks:
            while self._tail_bytes < enough and (chunk := await anext(chunks, None)):
                self._tail_bytes += sum(len(entry.value) for entry in chunk.entries)
                self._measured_to = chunk.next
        return self._tail_bytes >= enough


async def take(store: Store, writer: Writer) -> None:
    """Folds the last snapshot and the tail in memory, so that nothing of Redis gets into the log."""
    table = MemoryTable()
    layers = await load(store, table, 0, await listed(store))
    await read_on(store, table, table.position(), await store.ends("ledger", settled=True))

    def arranged() -> tuple[list[int], PackedRows]:
        changed = {name: pack_row(name, cells) for name, cells in table.rows.opened.items()}
        return next_layer([rows for _, rows in layers], changed)

    staying, rows = await asyncio.to_thread(arranged)
    await write(store, writer, rows, table.position(), [layers[place][0] for place in staying])


async def write(store: Store, writer: Writer, rows: PackedRows, position: int, under: list[Layer]) -> None:
    """The state lists the snapshot only once all its parts are committed. Parts that a crash leaves are never read."""
    id, parts = await asyncio.to_thread(pack, rows, position)
    start = (await store.ends("ledger"))[0]
    for first in range(0, len(parts), _PARTS_AT_ONCE):
        await writer.commit(Writes().add_events(parts[first : first + _PARTS_AT_ONCE]))
    snapshot: Snapshot = {
        "version": VERSION,
        "position": position,
        "id": id,
        "parts": len(parts),
        "bytes": sum(map(len, parts)),
        "start": start,
        "end": (await store.ends("ledger"))[0],
        "under": under,
    }
    await writer.commit(Writes(state={SNAPSHOTS: [snapshot, *await listed(store)][:_KEPT]}))
