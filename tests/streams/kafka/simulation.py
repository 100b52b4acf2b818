"""Kafka in memory, on a clock that jumps. A seed decides every delay, so a failing order can be run again."""

import asyncio
import selectors
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiokafka import TopicPartition

from assayline.schemas.errors import Unavailable
from assayline.streams.store import Entry

TOPIC = "test.candidates"


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(loop):
        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task waits for another"
                loop.now += timeout
                return []

        loop.now = 0.0
        super().__init__(Selector())

    def time(self):
        return self.now


def simulate(work):
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return runner.run(work)


class Kafka:
    """Stands in for `KafkaStore`. `misuses` lists what real aiokafka would have raised or got stuck on."""

    name, shards = "test", 1

    def __init__(self, chance, partitions, records):
        self.chance, self.records = chance, records
        self.topics = SimpleNamespace(names={"candidates": TOPIC}, partitions={"candidates": partitions})
        self.brokers = self
        self.values, self.outputs, self.epochs = {}, [], {}
        self.consumers, self.misuses = [], []
        self.rough = True

    async def delay(self):
        """Mostly brief. While the weather is rough it may be long, or swallow a cancellation."""
        try:
            await asyncio.sleep(self.chance.choice([0, 0, 0.01, 0.2, 4 if self.rough else 0]))
        except asyncio.CancelledError:
            if not (self.rough and self.chance.random() < 0.3):
                raise

    def client(self, kind, **options):
        self.consumers.append(Consumer(self))
        return self.consumers[-1]

    @asynccontextmanager
    async def asking(self, seconds=None):
        yield

    @asynccontextmanager
    async def writer(self, name):
        await self.delay()
        self.epochs[name] = epoch = self.epochs.get(name, 0) + 1

        async def commit(writes, offsets=None):
            await self.delay()
            if self.epochs[name] != epoch:
                raise Unavailable("fenced")
            self.values |= writes.state
            self.outputs += [value for messages in writes.logs.values() for _, value, _ in messages]
            if self.rough and self.chance.random() < 0.1:
                raise Unavailable("the answer to a commit was lost")

        yield SimpleNamespace(commit=commit)

    async def state(self):
        await self.delay()
        return dict(self.values)

    async def ends(self, log, settled=False):
        if log != "candidates":
            raise Unavailable("only the input is simulated")
        return dict.fromkeys(range(self.topics.partitions[log]), self.records)


class Consumer:
    _coordinator = _fetcher = None

    def __init__(self, kafka):
        self.kafka, self._client = kafka, self
        self.positions, self.paused, self.deaf = {}, set(), set()
        self.error, self.stopped = None, False
        self._rebalancing = asyncio.Lock()

    def subscribe(self, topics, listener):
        self.listener = listener

    async def start(self):
        await self.rebalance(range(self.kafka.topics.partitions["candidates"]))

    async def rebalance(self, partitions):
        async with self._rebalancing:
            await self.listener.on_partitions_revoked(set(self.positions))
            self.positions, self.paused = {}, set()
            await asyncio.sleep(self.kafka.chance.choice([0, 0.1, 2]))
            self.positions = {TopicPartition(TOPIC, partition): None for partition in partitions}
            await self.listener.on_partitions_assigned(set(self.positions))

    async def stop(self):
        await self.kafka.delay()

    async def close(self):
        self.stopped = True

    def _check(self, *places):
        if self.stopped or not all(place in self.positions for place in places):
            self.kafka.misuses.append(places)

    def pause(self, *places):
        self._check(*places)
        self.paused |= set(places)

    def resume(self, place):
        self._check(place)
        self.paused.discard(place)

    def seek(self, place, offset):
        self._check(place)
        self.positions[place] = offset

    async def position(self, place):
        self._check(place)
        return self.positions[place]

    def last_stable_offset(self, place):
        self._check(place)
        return self.kafka.records

    async def beginning_offsets(self, places):
        return dict.fromkeys(places, 0)

    async def end_offsets(self, places):
        await self.kafka.delay()
        return dict.fromkeys(places, self.kafka.records)

    async def getmany(self, timeout_ms, max_records):
        await asyncio.sleep(timeout_ms / 1000)
        if self.error:
            raise self.error
        fetched = {}
        for place, position in self.positions.items():
            if place not in self.paused | self.deaf and position is not None and position < self.kafka.records:
                self.positions[place] = end = min(self.kafka.records, position + self.kafka.chance.randint(1, 3))
                fetched[place] = [Entry(at, None, b"%d-%d" % (place.partition, at)) for at in range(position, end)]
        return fetched
