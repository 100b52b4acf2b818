"""The partitions that one consumer was given in one rebalance, and their lanes.

A lane belongs to one assignment. Once that has ended, nothing of it touches the consumer again, and the next
assignment starts only after every one of its lanes has stopped.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from aiokafka import TopicPartition

from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.waits import Waits
from assayline.streams.kafka.store import KafkaStore, position_key
from assayline.streams.kafka.survey import keep_surveying
from assayline.streams.lanes import Backpressure, Batch, Lane
from assayline.streams.store import Entry, Writes

logger = logging.getLogger(__name__)
InputLog = Literal["candidates", "screened"]
HEARTBEAT = 1.0
_COMMIT_SECONDS = 3
"""How long lanes that are taken away get to commit what they have finished."""


class Handler(Protocol):
    async def assigned(self, log: InputLog, partitions: Collection[int]) -> None: ...

    async def open(self, lane: Lane) -> None:
        """Called once the last owner is fenced, and before the first batch."""

    def take(self, batch: Batch) -> None: ...


@dataclass(frozen=True, slots=True)
class Source:
    """One input topic, and what all its lanes share."""

    store: KafkaStore
    log: InputLog
    backpressure: Backpressure
    handler: Handler
    waits: Waits
    skip_expired: bool

    @property
    def group(self) -> str:
        return group_id(self.store.name, self.log)

    @property
    def topic(self) -> str:
        return self.store.topics.names[self.log]


def group_id(pipeline: str, log: InputLog) -> str:
    return f"{pipeline}.{'screen' if log == 'candidates' else 'admit'}"


class Assignment:
    def __init__(self, source: Source, consumer: Any, partitions: Collection[int]) -> None:
        self._source = source
        self._consumer = consumer
        self.lanes: dict[int, Lane] = {}
        """Those that are open."""
        self.read: dict[int, int] = {}
        """How far each partition has been handed to its lane."""
        self.committed: dict[int, int] = dict.fromkeys(partitions, 0)
        """How many transactions each partition has committed."""
        self.failure: BaseException | None = None
        self.ended = False
        self._owners = {partition: asyncio.create_task(self._own(partition)) for partition in partitions}

    async def end(self) -> None:
        """Returns when every lane has stopped. Any number of callers may wait for that, and be cancelled."""
        self.ended, patience = True, _COMMIT_SECONDS
        for partition, owner in self._owners.items():
            if lane := self.lanes.get(partition):
                lane.release()
            else:
                owner.cancel()
        try:
            # More than once if need be, since aiokafka can swallow a cancellation.
            while self._owners and (late := (await asyncio.wait(self._owners.values(), timeout=patience))[1]):
                for owner in late:
                    owner.cancel()
        finally:
            for owner in self._owners.values():
                owner.cancel()

    def hand_over(self, partition: int, entries: Sequence[Entry], end: int) -> int:
        """Returns their size. Entries for a lane that has stopped are dropped: the next one reads them again."""
        lane = self.lanes.get(partition)
        if lane is None or lane.closed:
            return 0
        self.read[partition] = end
        batch = lane.take(Batch(entries, f"{lane.name}-", None, {position_key(self._source.log, partition): end}))
        self._source.handler.take(batch)
        return batch.size

    async def _own(self, partition: int) -> None:
        """Any failure of Kafka, being fenced too, means starting again from what was committed."""
        what, waits = f"{self._source.topic}-{partition}", self._source.waits
        try:
            while not self.ended:
                try:
                    await self._run_lane(TopicPartition(self._source.topic, partition), what)
                except Unavailable as error:
                    if not self.ended:
                        waits.begin(what, str(error))
                        # Long enough for a heartbeat to tell a worker that was frozen that this is no longer its own.
                        await asyncio.sleep(1.5 * HEARTBEAT)
        except Exception as error:
            self.failure = error
        finally:
            waits.end(what)
            if not self.ended:
                self.failure = self.failure or Unavailable(f"the lane of {what} was cancelled")

    async def _run_lane(self, place: TopicPartition, what: str) -> None:
        source, partition = self._source, place.partition
        key = position_key(source.log, partition)
        # 1. Fence the last owner.
        async with source.store.writer(f"{source.group.rpartition('.')[2]}-{what}") as writer:

            async def commit(writes: Writes) -> None:
                position = writes.state.get(key)  # Slow records that come back move no position.
                await writer.commit(writes, (source.group, {place: position}) if isinstance(position, int) else None)
                self.committed[partition] += 1

            # 2. Only then read how far it came.
            position = await self._position(place, commit)
            shard = partition if source.log == "screened" else None
            lane = Lane(f"{source.log}-{partition}", source.backpressure, commit, partition, shard)
            # 3. Catch up with what it added to the suites, and with the slow records that it left.
            await source.handler.open(lane)
            left = await lane.recover(source.store)
            if self.ended:
                return
            # 4. Read on from there.
            self._consumer.seek(place, position)
            self._consumer.resume(place)
            self.lanes[partition], self.read[partition] = lane, position
            source.waits.end(what)
            for batch in left:
                source.handler.take(lane.take(batch))
            if source.log == "candidates" and partition == 0:  # One owner in the whole pipeline.
                lane.start(keep_surveying(source.store, lambda: lane.closed))
            try:
                await lane.run()
            finally:
                del self.lanes[partition]
                if not self.ended:
                    self._consumer.pause(place)

    async def _position(self, place: TopicPartition, commit: Callable[[Writes], Awaitable[None]]) -> int:
        # The group's offsets expire, and are only a copy for tools that watch lag. The state topic decides.
        store, log = self._source.store, self._source.log
        key = position_key(log, place.partition)
        position: int = (await store.state()).get(key, 0)
        if await self._ends_before(place, position):
            await asyncio.sleep(5 * HEARTBEAT)  # A broker that has just lost the lead may not know it yet.
            if await self._ends_before(place, position):
                raise store.deleted(log)
        async with store.brokers.asking():
            first: int = (await self._consumer.beginning_offsets([place]))[place]
        if first > position:
            if (await store.state()).get(key, 0) != position:
                raise Unavailable("another worker has read on meanwhile")
            lost = f"offsets {position} to {first - 1} of {place.topic}, partition {place.partition}, expired unread"
            if not self._source.skip_expired:
                raise UserError(f"{lost}. Publish them with --again, then start once with --skip-expired")
            await commit(Writes(state={key: first}))
            logger.warning("%s; going on after them", lost)
        return max(first, position)

    async def _ends_before(self, place: TopicPartition, position: int) -> bool:
        async with self._source.store.brokers.asking():
            return position > 0 and bool((await self._consumer.end_offsets([place]))[place] < position)
