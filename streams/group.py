"""One input topic, shared among the workers of a consumer group: a lane for each partition that we own."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.waits import Waits
from assayline.streams.kafka import close_quietly
from assayline.streams.kafka_store import KafkaStore, position_key
from assayline.streams.lanes import Batch, Hold, Lane
from assayline.streams.store import Writes

logger = logging.getLogger(__name__)
Input = Literal["candidates", "screened"]
_HEARTBEAT = 1.0
_GATHER_SECONDS = 0.05
"""A thin stream is read no more often than this, since a transaction costs as much as hundreds of records."""


class Handler(Protocol):
    async def assigned(self, log: Input, partitions: Collection[int]) -> None: ...

    async def open(self, lane: Lane) -> None:
        """Called once the last owner is fenced, and before the first batch."""

    def take(self, batch: Batch) -> None: ...


class Group(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, store: KafkaStore, log: Input, hold: Hold, handler: Handler, waits: Waits, skip_expired: bool
    ) -> None:
        self._store = store
        self.log = log
        self._hold = hold
        self._handler = handler
        self._waits = waits
        self._skip_expired = skip_expired
        self._topic = store.topics.names[log]
        self.id = group_id(store.name, log)
        self.owned: dict[int, asyncio.Task[None]] = {}
        self._lanes: dict[int, Lane] = {}
        self._read: dict[int, int] = {}
        self._failure: BaseException | None = None
        self._consumer: Any = None

    async def run(self) -> None:
        """Until cancelled, or until something fails that trying again cannot mend."""
        while True:
            self._consumer = self._new_consumer()
            try:
                async with self._store.brokers.asking(None):
                    self._consumer.subscribe([self._topic], listener=self)
                    await self._consumer.start()
                    self._waits.end("Kafka")
                    await self._poll()
            except Unavailable as error:
                self._waits.begin("Kafka", str(error))
            finally:
                await self.on_partitions_revoked(())
                await close_quietly(self._consumer.stop())
            await asyncio.sleep(_HEARTBEAT)

    def _new_consumer(self) -> Any:
        return self._store.brokers.client(
            AIOKafkaConsumer,
            group_id=self.id,
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            # The assignor keeps its memory in its class, so each group needs a class of its own.
            partition_assignment_strategy=[type("Sticky", (StickyPartitionAssignor,), {})],
            session_timeout_ms=10_000,
            heartbeat_interval_ms=int(_HEARTBEAT * 1000),
            rebalance_timeout_ms=30_000,
            # Waiting for a judge is no reason to leave the group.
            max_poll_interval_ms=2**31 - 1,
            metadata_max_age_ms=10_000,
            fetch_max_wait_ms=100,
            fetch_max_bytes=2**24,
            max_partition_fetch_bytes=max(2**20, min(2**22, 2**26 // self._store.topics.partitions[self.log])),
        )

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        places = [place for place in assigned if self.log == "candidates" or place.partition < self._store.shards]
        logger.info("assigned %s partitions %s", self._topic, sorted(place.partition for place in places))
        self._consumer.pause(*assigned)
        await self._handler.assigned(self.log, [place.partition for place in places])
        for place in assigned:
            self._consumer.seek(place, 0)  # Keeps aiokafka from looking for a position of its own.
        for place in places:
            self.owned[place.partition] = asyncio.create_task(self._own(place))

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        owned, self.owned = self.owned, {}
        for partition, task in owned.items():
            if lane := self._lanes.get(partition):
                lane.release()
            else:
                task.cancel()
        if owned:
            _, late = await asyncio.wait(owned.values(), timeout=3)
            for task in late:
                task.cancel()
            await asyncio.wait(owned.values())

    async def _own(self, place: TopicPartition) -> None:
        """Any failure of Kafka, being fenced too, means starting again from what was committed."""
        what = f"{place.topic}-{place.partition}"
        try:
            while place.partition in self.owned:
                try:
                    await self._run_lane(place, what)
                except Unavailable as error:
                    self._waits.begin(what, str(error))
                    # Long enough for a heartbeat to tell a worker that was frozen that this is no longer its own.
                    await asyncio.sleep(1.5 * _HEARTBEAT)
        except Exception as error:
            self._failure = error
        finally:
            self._waits.end(what)

    async def _run_lane(self, place: TopicPartition, what: str) -> None:
        partition, key = place.partition, position_key(self.log, place.partition)
        # 1. Fence the last owner. 2. Only then read how far it came.
        async with self._store.writer(f"{self.id.rpartition('.')[2]}-{what}") as writer:

            async def commit(writes: Writes) -> None:
                await writer.commit(writes, (self.id, {place: writes.state[key]}))

            position = await self._position(place, commit)
            shard = partition if self.log == "screened" else None
            lane = Lane(f"{self.log}-{partition}", self._hold, commit, partition, shard)
            # 3. Catch up with what it added to the suites. 4. Read on from there.
            await self._handler.open(lane)
            self._consumer.seek(place, position)
            self._consumer.resume(place)
            self._lanes[partition], self._read[partition] = lane, position
            self._waits.end(what)
            try:
                await lane.run()
            finally:
                del self._lanes[partition]
                with suppress(errors.IllegalStateError):
                    self._consumer.pause(place)

    async def _position(self, place: TopicPartition, commit: Callable[[Writes], Awaitable[None]]) -> int:
        # The group's offsets expire, and are only a copy for tools that watch lag. The state topic decides.
        key = position_key(self.log, place.partition)
        position: int = (await self._store.state()).get(key, 0)
        if await self._ends_before(place, position):
            await asyncio.sleep(5 * _HEARTBEAT)  # A broker that has just lost the lead may not know it yet.
            if await self._ends_before(place, position):
                raise self._store.deleted(self.log)
        async with self._store.brokers.asking():
            first: int = (await self._consumer.beginning_offsets([place]))[place]
        if first > position:
            lost = f"offsets {position} to {first - 1} of {place.topic}, partition {place.partition}, expired unread"
            if not self._skip_expired:
                raise UserError(f"{lost}. Have their producer publish them again, then start once with --skip-expired")
            await commit(Writes(state={key: first}))
            logger.warning("%s; going on after them", lost)
        return max(first, position)

    async def _ends_before(self, place: TopicPartition, position: int) -> bool:
        async with self._store.brokers.asking():
            return position > 0 and bool((await self._consumer.end_offsets([place]))[place] < position)

    async def _poll(self) -> None:
        hold, mean_size = self._hold, 2**16
        while not self._failure:
            began = time.monotonic()
            try:
                async with asyncio.timeout(_HEARTBEAT):
                    await hold.room()
                    most = max(1, min(hold.free_records, hold.free_bytes // mean_size))
                    fetched = await self._consumer.getmany(timeout_ms=100, max_records=most)
            except TimeoutError:
                continue
            except errors.OffsetOutOfRangeError as error:
                raise Unavailable(f"{self._topic} no longer holds what was to be read next: {error}") from None
            count = size = 0
            for place, entries in fetched.items():
                for start in range(0, len(entries), hold.batch_records):
                    part = entries[start : start + hold.batch_records]
                    size += self._hand_over(place.partition, part, part[-1].offset + 1)
                count += len(entries)
            mean_size = max(1, size // count) if count else mean_size
            await self._pass_marks(fetched)
            if count < most and not any(self._behind(place) for place in fetched):
                await asyncio.sleep(began + _GATHER_SECONDS - time.monotonic())
        raise self._failure

    def _behind(self, place: TopicPartition) -> bool:
        """By more than a transaction's mark, when it was last fetched."""
        if place.partition not in self._lanes:
            return False
        return bool((self._consumer.last_stable_offset(place) or 0) > self._read[place.partition] + 1)

    async def _pass_marks(self, fetched: Collection[TopicPartition]) -> None:
        """Commits past transactions' marks and aborted records, whose expiry would else look like a loss."""
        for partition, lane in list(self._lanes.items()):
            place = TopicPartition(self._topic, partition)
            if lane.idle and not lane.closed and place not in fetched:
                position = await self._consumer.position(place)
                if position > self._read[partition]:
                    self._hand_over(partition, [], position)

    def _hand_over(self, partition: int, entries: Sequence[Any], end: int) -> int:
        lane = self._lanes.get(partition)
        if lane is None or lane.closed:
            return 0
        self._read[partition] = end
        batch = lane.take(Batch(entries, f"{lane.name}-", None, {position_key(self.log, partition): end}))
        self._handler.take(batch)
        return batch.size


def group_id(pipeline: str, log: Input) -> str:
    return f"{pipeline}.{'screen' if log == 'candidates' else 'admit'}"
