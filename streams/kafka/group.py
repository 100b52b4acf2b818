"""One input topic, shared among the workers of a consumer group: a lane for each partition that we own."""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from assayline.schemas.errors import Unavailable
from assayline.streams.kafka.assignment import HEARTBEAT, Assignment, Source
from assayline.streams.kafka.brokers import close_quietly
from assayline.streams.kafka.stalls import Stalls
from assayline.streams.store import Entry

logger = logging.getLogger(__name__)
_GATHER_SECONDS = 0.05
"""A thin stream is read no more often than this, since a transaction costs as much as hundreds of records."""
_REBALANCE_SECONDS = 30


class Group:
    def __init__(self, source: Source) -> None:
        self.log = source.log
        self._source = source
        self._member: _Member | None = None

    @property
    def owned(self) -> Collection[int]:
        assignment = self._member and self._member.assignment
        return assignment.committed.keys() if assignment and not assignment.ended else ()

    async def run(self) -> None:
        """Until cancelled, or until something fails that trying again cannot mend."""
        source = self._source
        while True:
            self._member = member = _Member(source, self._new_consumer())
            try:
                async with source.store.brokers.asking(None):
                    await member.join()
                    source.waits.end("Kafka")
                    await member.poll()
            except Unavailable as error:
                source.waits.begin("Kafka", str(error))
            finally:
                await member.leave()
            await asyncio.sleep(HEARTBEAT)

    def _new_consumer(self) -> Any:
        store, batch_bytes = self._source.store, self._source.backpressure.batch_bytes
        return store.brokers.client(
            AIOKafkaConsumer,
            group_id=self._source.group,
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            # The assignor keeps its memory in its class, so each group needs a class of its own.
            partition_assignment_strategy=[type("Sticky", (StickyPartitionAssignor,), {})],
            session_timeout_ms=10_000,
            heartbeat_interval_ms=int(HEARTBEAT * 1000),
            rebalance_timeout_ms=_REBALANCE_SECONDS * 1000,
            # Waiting for a judge is no reason to leave the group.
            max_poll_interval_ms=2**31 - 1,
            metadata_max_age_ms=10_000,
            fetch_max_wait_ms=100,
            # aiokafka copies an answer several times, which costs more for each byte of a larger one.
            fetch_max_bytes=2**23,
            max_partition_fetch_bytes=max(2**20, min(batch_bytes, 2**26 // store.topics.partitions[self.log])),
        )


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """One consumer, from joining the group to leaving it. aiokafka may still call one that has left."""

    def __init__(self, source: Source, consumer: Any) -> None:
        self._source = source
        self._consumer = consumer
        self.assignment = Assignment(source, consumer, ())
        self.assignment.ended = True
        self._stalls = Stalls(source, self.assignment)
        self._watching: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        self._left = False

    async def join(self) -> None:
        self._consumer.subscribe([self._source.topic], listener=self)
        async with asyncio.timeout(4 * _REBALANCE_SECONDS):
            await self._consumer.start()

    async def leave(self) -> None:
        self._left, consumer = True, self._consumer
        try:
            await self.on_partitions_revoked(())
        finally:
            await close_quietly(consumer.stop())
            # A stop that was cut short leaves the heartbeats going, and with them the claim to our partitions.
            if consumer._coordinator:
                await close_quietly(consumer._coordinator._stop_heartbeat_task(), 0.5)
            if consumer._fetcher:
                await close_quietly(consumer._fetcher.close(), 0.5)
            await close_quietly(consumer._client.close(), 0.5)

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        source = self._source
        if self._left:
            return
        try:
            self._consumer.pause(*assigned)
            for place in assigned:
                self._consumer.seek(place, 0)  # Keeps aiokafka from looking for a position of its own.
            partitions = sorted(place.partition for place in assigned)
            partitions = [at for at in partitions if source.log == "candidates" or at < source.store.shards]
            logger.info("assigned %s partitions %s", source.topic, partitions)
            await self.on_partitions_revoked(())
            await source.handler.assigned(source.log, partitions)
        except Exception as error:  # aiokafka would only log it, and leave us partitions that have no lane.
            self._failure = error
            return
        if not self._left:
            self.assignment = Assignment(source, self._consumer, partitions)
            self._stalls = Stalls(source, self.assignment)
            self._watching = asyncio.create_task(self._stalls.watch())

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        if self._watching:
            self._watching.cancel()
        await self.assignment.end()
        self._failure = self._failure or self.assignment.failure

    async def poll(self) -> None:
        backpressure, mean_size, unassigned, clock = (
            self._source.backpressure,
            2**16,
            0.0,
            asyncio.get_running_loop().time,
        )
        while not (failure := self._failure or self.assignment.failure):
            began = clock()
            if await backpressure.room(HEARTBEAT):
                most = max(1, min(backpressure.free_records, backpressure.free_bytes // mean_size))
                fetched = await self._fetch(most)
                count, size = self._hand_over(fetched)
                mean_size = max(1, size // count) if count else mean_size
                behind = any(map(self._behind, fetched))
                self._stalls.polled(count, most, behind)
                await self._pass_marks(fetched)
                if count < most and not behind:
                    await asyncio.sleep(began + _GATHER_SECONDS - clock())
            unassigned = unassigned + min(HEARTBEAT, clock() - began) if self.assignment.ended else 0
            if unassigned > 4 * _REBALANCE_SECONDS:
                raise Unavailable(f"the group {self._source.group} has not finished its rebalance")
        raise failure

    async def _fetch(self, most: int) -> Mapping[TopicPartition, Sequence[Entry]]:
        try:
            async with asyncio.timeout(HEARTBEAT):
                return dict(await self._consumer.getmany(timeout_ms=100, max_records=most))
        except TimeoutError:
            return {}
        except errors.OffsetOutOfRangeError as error:
            raise Unavailable(f"{self._source.topic} no longer holds what was to be read next: {error}") from None

    def _hand_over(self, fetched: Mapping[TopicPartition, Sequence[Entry]]) -> tuple[int, int]:
        """Returns the number of entries and their size."""
        count, size, step = 0, 0, self._source.backpressure.batch_records
        for place, entries in fetched.items():
            for start in range(0, len(entries), step):
                part = entries[start : start + step]
                size += self.assignment.hand_over(place.partition, part, part[-1].offset + 1)
            count += len(entries)
        return count, size

    def _behind(self, place: TopicPartition) -> bool:
        """By more than a transaction's mark, when it was last fetched."""
        assignment = self.assignment
        if assignment.ended or place.partition not in assignment.lanes:
            return False
        return bool((self._consumer.last_stable_offset(place) or 0) > assignment.read[place.partition] + 1)

    async def _pass_marks(self, fetched: Collection[TopicPartition]) -> None:
        """Commits past transactions' marks and aborted records, whose expiry would else look like a loss."""
        assignment = self.assignment
        for partition, lane in list(assignment.lanes.items()):
            place = TopicPartition(self._source.topic, partition)
            if lane.idle and not lane.closed and place not in fetched:
                position = await self._consumer.position(place)
                if not lane.closed and position > assignment.read[partition]:
                    assignment.hand_over(partition, [], position)
