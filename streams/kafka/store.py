"""The store of a live pipeline: a Kafka topic for each log."""

import asyncio
import random
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any, TypedDict

import orjson
from aiokafka import AIOKafkaConsumer, TopicPartition, errors

from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import check_version
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.verdict import ROUTES
from assayline.streams.kafka.brokers import PATIENCE, Brokers, close_quietly
from assayline.streams.kafka.topics import SINCE_VERSION_2, Topics
from assayline.streams.kafka.transactions import Transactions
from assayline.streams.locations import Locations, key_marks
from assayline.streams.store import Chunk, Log, Positions, StoreState, Writes, waiting_key

VERSION = 2


class PipelineState(TypedDict):
    """The state `pipeline`, which the first command to open the topics writes."""

    version: int
    id: str
    shards: int


def position_key(log: Log, partition: int) -> str:
    return f"position:{log}-{partition}"


class KafkaStore:
    def __init__(self, config: Config) -> None:
        self.name = config.name
        self.brokers = Brokers(config.kafka)
        self.topics = Topics(self.brokers, config.name)
        self.id = ""
        self.shards = 0
        self.locations = Locations(self)
        self._idle: dict[bool, list[Any]] = {True: [], False: []}
        self._state: dict[str, Any] = {}
        self._state_read: Positions = {}
        self._state_lock = asyncio.Lock()

    @asynccontextmanager
    async def opened(self, create: bool = False) -> AsyncIterator["KafkaStore"]:
        try:
            await self._check_none_deleted()
            await self.topics.open(create)
            made: PipelineState = (await self.state()).get("pipeline") or await self._found()
            check_version(made["version"], VERSION, f"the pipeline {self.name}", oldest=1)
            if create and made["version"] < VERSION:
                await self._upgrade()
            self.id, self.shards = made["id"], made["shards"]
            yield self
        finally:
            for consumers in self._idle.values():
                while consumers:
                    await close_quietly(consumers.pop().stop())

    async def _check_none_deleted(self) -> None:
        """A new topic would start again at offset 0, and its first records would be taken as already read."""
        if await self._deleted_logs():
            await asyncio.sleep(1)  # Another command may just have created them all.
            if missing := await self._deleted_logs():
                raise self.deleted(missing[0])

    async def _deleted_logs(self) -> list[Log]:
        missing = await self.topics.missing()
        if not missing or "state" in missing or not (made := (await self.state()).get("pipeline")):
            return []
        needed = (log for log in missing if log != "locations")  # Workers make the index again.
        return [log for log in needed if made["version"] > 1 or log not in SINCE_VERSION_2]

    async def _upgrade(self) -> None:
        """Version 2 is version 1 with more topics, which exist by now."""

        async def once(state: StoreState) -> Writes:
            return Writes(state={"pipeline": state["pipeline"] | {"version": VERSION}})

        await self.agree(once)

    def deleted(self, log: Log) -> UserError:
        return UserError(
            f"the topic {self.topics.names[log]} was deleted, and the pipeline {self.name} cannot go on without "
            f"it. Start afresh under another `name`, or delete all topics that start with `{self.name}.`"
        )

    async def _found(self) -> PipelineState:
        shards = min(self.topics.partitions["screened"], self.topics.partitions["suite"])
        made: PipelineState = {"version": VERSION, "id": uuid.uuid4().hex[:12], "shards": shards}

        async def once(state: StoreState) -> Writes | None:
            return None if "pipeline" in state else Writes(state={"pipeline": made})

        agreed: PipelineState = (await self.agree(once))["pipeline"]
        return agreed

    async def agree(self, change: Callable[[StoreState], Awaitable[Writes | None]]) -> StoreState:
        """Changes the state as one step among all who try at once, and returns the new state."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                async with self.writer("setup") as writer:
                    if writes := await change(await self.state()):
                        await writer.commit(writes)
                return await self.state()
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(random.uniform(0.1, 0.6))

    @asynccontextmanager
    async def writer(self, name: str) -> AsyncIterator[Transactions]:
        async with Transactions(self.brokers, self.topics, f"{self.name}.{name}", self.id).started() as writer:
            yield writer

    async def state(self) -> StoreState:
        # Up to the unsettled end: another lane's open transaction may stand before a committed position.
        ends = await self.ends("state")
        async with self._state_lock:
            async for chunk in self.read("state", self._state_read, ends):
                latest = {entry.key: entry.value for entry in chunk.entries if entry.key and entry.value}
                self._state |= {key.decode(): orjson.loads(value) for key, value in latest.items()}
                self._state_read[0] = chunk.next
        return self._state

    async def lag(self) -> dict[str, int]:
        """How many offsets of each input are still to be decided. Transactions' own marks count too."""
        state, lag = await self.state(), dict[str, int]()
        log: Log
        for log in ("candidates", "screened"):
            ends = await self.ends(log)
            lag[log] = sum(max(0, end - state.get(position_key(log, at), 0)) for at, end in ends.items())
            lag[log] += sum(state.get(waiting_key(f"{log}-{at}"), {}).get("count", 0) for at in ends)
        return lag

    async def decided(self, log: Log) -> Positions:
        """For each partition of an input, the offset below which every record is decided or forwarded."""
        state, decided = await self.state(), Positions()
        for at in range(self.topics.partitions[log]):
            first_waiting = state.get(waiting_key(f"{log}-{at}"), {}).get("first")
            decided[at] = state.get(position_key(log, at), 0) if first_waiting is None else first_waiting
        return decided

    async def starts(self, log: Log) -> Positions:
        async with self._consumer(True) as consumer, self.brokers.asking():
            offsets = await consumer.beginning_offsets(self._partitions(log))
        return {place.partition: offset for place, offset in offsets.items()}

    async def ends(self, log: Log, settled: bool = False) -> Positions:
        if log == "locations" and log not in self.topics.partitions:
            return {}
        if log in ("candidates", *ROUTES):
            await self.topics.refresh()
        async with self._consumer(settled) as consumer, self.brokers.asking():
            offsets = await consumer.end_offsets(self._partitions(log))
        return {place.partition: offset for place, offset in offsets.items()}

    async def read(self, log: Log, starts: Positions, ends: Positions) -> AsyncGenerator[Chunk, None]:
        for partition, end in sorted(ends.items()):
            position, place = starts.get(partition, 0), TopicPartition(self.topics.names[log], partition)
            if position >= end:
                continue
            async with self._consumer(True) as consumer:
                consumer.assign([place])
                consumer.seek(place, position)
                while position < end:
                    entries, position = await self._fetch(consumer, place, position)
                    if position > end:
                        entries, position = [entry for entry in entries if entry.offset < end], end
                    yield Chunk(partition, entries, position)
                consumer.unsubscribe()

    async def texts(self, keys: Collection[str]) -> dict[str, bytes]:
        wanted, found = {key.encode(): key for key in keys}, dict[str, bytes | None]()
        known = await self.locations.catch_up()
        async for chunk in known.read("texts", {}, await self.ends("texts"), [key_marks(wanted)]):
            found |= {wanted[entry.key]: entry.value for entry in chunk.entries if entry.key in wanted}
        return {key: text for key, text in found.items() if text is not None}

    async def _fetch(self, consumer: Any, place: TopicPartition, position: int) -> tuple[list[Any], int]:
        try:
            async with self.brokers.asking():
                while True:
                    try:
                        entries = (await consumer.getmany(timeout_ms=15)).get(place, [])
                    except errors.OffsetOutOfRangeError:
                        raise UserError(
                            f"{place.topic} no longer holds offset {position} of partition {place.partition}: "
                            "it expired or was deleted"
                        ) from None
                    if (reached := await consumer.position(place)) > position:
                        return entries, reached
        except Unavailable:
            if consumer.last_stable_offset(place) == position < (consumer.highwater(place) or 0):
                raise Unavailable(
                    f"a transaction stays open at offset {position} of {place.topic}, partition {place.partition}. "
                    "If a broker's crash left it hanging, `kafka-transactions.sh find-hanging` lists it"
                ) from None
            raise

    def _partitions(self, log: Log) -> list[TopicPartition]:
        name = self.topics.names[log]
        return [TopicPartition(name, partition) for partition in range(self.topics.partitions[log])]

    @asynccontextmanager
    async def _consumer(self, committed: bool) -> AsyncIterator[Any]:
        """Lends a consumer with no group. One that was left in the middle of something is not lent again."""
        idle = self._idle[committed]
        consumer = idle.pop() if idle else None
        try:
            if consumer is None:
                consumer = self.brokers.client(
                    AIOKafkaConsumer,
                    isolation_level="read_committed" if committed else "read_uncommitted",
                    auto_offset_reset="none",
                    enable_auto_commit=False,
                    fetch_max_wait_ms=10,
                    max_partition_fetch_bytes=2**22,
                    retry_backoff_ms=20,
                )
                async with self.brokers.asking():
                    await consumer.start()
            yield consumer
            if len(idle) < 4:
                idle.append(consumer)
                consumer = None
        finally:
            if consumer is not None:
                await close_quietly(consumer.stop())
