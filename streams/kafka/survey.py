"""Reads what no block of `locations` describes, and writes its blocks.

A lane describes what it alone wrote. This is for the rest: the texts, partitions that lanes share, what a lane had
not described when it stopped, and all that an earlier release wrote.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.verdict import ROUTES
from assayline.streams import locations
from assayline.streams.kafka.store import KafkaStore
from assayline.streams.locations import Blocks, key_marks, output_marks
from assayline.streams.store import Chunk, Log, Positions, Writer, Writes

logger = logging.getLogger(__name__)
SURVEYED: tuple[Log, ...] = ("texts", *ROUTES)
_EVERY_SECONDS = 30
_STEP = 64
"""How many entries are added to a block at once."""


async def keep_surveying(store: KafkaStore, stopped: Callable[[], bool]) -> None:
    """Until cancelled or, since aiokafka can swallow that, `stopped`.

    It stays a round behind the lanes, which by then have described what they can.
    """
    ends: dict[Log, Positions] = {}
    while not stopped():
        await asyncio.sleep(_EVERY_SECONDS)
        try:
            if ends:
                await survey(store, ends, rest=4)
            ends = {log: await store.ends(log, settled=True) for log in SURVEYED}
        except (Unavailable, UserError) as error:
            logger.info("the index of locations is left for later: %s", error)


async def survey(store: KafkaStore, ends: dict[Log, Positions], rest: float = 0) -> None:
    """Up to these settled ends. After each read it rests `rest` times as long as the read took."""
    known = await store.locations.catch_up()
    async with AsyncExitStack() as stack:
        writer: Writer | None = None

        async def save(blocks: Blocks) -> None:
            nonlocal writer
            if made := blocks.take():
                writer, writes = writer or await stack.enter_async_context(store.writer("survey")), Writes()
                writes.logs["locations", 0] = made
                await writer.commit(writes)

        for log, log_ends in ends.items():
            starts = await store.starts(log)
            # A short end is left to grow, or a thin stream would get a block in every round.
            shortest_end = locations.BLOCK_RECORDS // 16 if log == "texts" else 3 * locations.BLOCK_RECORDS
            for partition, end in log_ends.items():
                for stretch in known.unknown(log, partition, range(starts[partition], end)):
                    if stretch.stop == end and len(stretch) < shortest_end:
                        continue
                    blocks, position, began = Blocks(store.id, log, partition), stretch.start, time.monotonic()
                    async for chunk in store.read(log, {partition: position}, {partition: stretch.stop}):
                        _add(blocks, log, position, chunk)
                        position = chunk.next
                        await save(blocks)
                        await asyncio.sleep(rest * min(1, time.monotonic() - began))
                        began = time.monotonic()
                    blocks.finish()
                    await save(blocks)


def _add(blocks: Blocks, log: Log, start: int, chunk: Chunk) -> None:
    for first in range(0, len(chunk.entries) or 1, _STEP):
        entries, following = chunk.entries[first : first + _STEP], first + _STEP
        end = chunk.entries[following].offset if following < len(chunk.entries) else chunk.next
        values = [entry.value or b"" for entry in entries]
        marks = key_marks(entry.key for entry in entries) if log == "texts" else output_marks(values)
        blocks.add(start, end, marks, len(values), sum(map(len, values)))
        start = end
