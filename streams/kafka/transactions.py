"""Writing to Kafka, all or nothing."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import orjson
from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.protocol.transaction import EndTxnRequest

from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.verdict import ROUTES
from assayline.streams.kafka import overflow
from assayline.streams.kafka.brokers import Brokers, close_quietly
from assayline.streams.kafka.compression import Codec
from assayline.streams.kafka.outgoing import OutgoingBatch
from assayline.streams.kafka.topics import Topics
from assayline.streams.locations import Blocks, output_marks
from assayline.streams.store import Log, Message, Writes

logger = logging.getLogger(__name__)
TIMEOUT = 10.0
"""Short, since an open transaction blocks readers."""
_BATCH_BYTES = 2**20
_MARGIN_BYTES = 2**10
"""For a batch's own header, and for a codec that makes random bytes a little longer."""


class _Sent(NamedTuple):
    """A batch of outputs, and the offset after it."""

    log: Log
    partition: int
    end: int
    messages: Sequence[Message]


class Transactions:
    """One transactional producer. Starting it fences the last one with this id."""

    def __init__(self, brokers: Brokers, topics: Topics, transactional_id: str, store: str = "") -> None:
        """With the id of its `store`, it notes in the log `locations` where its outputs lie."""
        self._brokers = brokers
        self._topics = topics
        self._partitions = dict(topics.partitions)  # This producer may not hear of partitions added later.
        self._producer = brokers.client(
            AIOKafkaProducer,
            transactional_id=transactional_id,
            transaction_timeout_ms=int(TIMEOUT * 1000),
            retry_backoff_ms=20,
        )
        self._send = self._producer.client.send
        self._producer.client.send = self._watched_send
        self._codec = Codec[(brokers.config.compression or "none").upper()]
        self._store = store if "locations" in self._partitions else ""
        self._blocks: dict[tuple[Log, int], Blocks] = {}
        self._sent: list[_Sent] = []
        self._doubtful = False
        self._closed = False
        self._stamp = 0
        """The timestamp of every message of the current transaction, by which `moment` tells transactions apart."""

    @asynccontextmanager
    async def started(self) -> AsyncIterator["Transactions"]:
        try:
            async with self._brokers.asking():
                await self._producer.start()
            yield self
        finally:
            self._closed = True
            await close_quietly(self._producer.stop(), 0.5)
            await close_quietly(self._producer.client.close())

    async def _watched_send(self, node: int, request: Any, **options: Any) -> Any:
        if self._closed:
            raise asyncio.CancelledError  # aiokafka would retry for ever.
        try:
            return await self._send(node, request, **options)
        except errors.KafkaError:
            # aiokafka sends the commit again, but the first may still arrive and end the *next* transaction
            # half written. Only a new producer, with its new epoch, is safe from it.
            self._doubtful |= isinstance(request, EndTxnRequest)
            raise

    async def commit(self, writes: Writes, offsets: tuple[str, Mapping[TopicPartition, int]] | None = None) -> None:
        """`offsets` are a consumer group and its new positions."""
        if self._doubtful:
            raise Unavailable("a commit went unanswered, so its producer is replaced")
        self._stamp = time.time_ns() // 10**6
        logs = defaultdict[tuple[Log, int], list[Message]](list)
        for (log, partition), messages in writes.logs.items():
            logs[log, partition % self._partitions[log]] += messages
        logs["state", 0] = [(key.encode(), orjson.dumps(value), ()) for key, value in writes.state.items()]
        logs["texts", 0] = [(key.encode(), text, ()) for key, text in writes.texts.items()]
        self._sent = []
        logs["locations", 0] += [block for blocks in self._blocks.values() for block in blocks.take()]
        # A reader that has seen a revision's mark must find the revised output before the end it asks for next.
        marks = logs.pop(("revisions", 0), [])
        places = [place for place, messages in logs.items() if messages]
        try:
            async with self._brokers.asking(TIMEOUT):
                await self._producer.begin_transaction()
                steps = [self._write(*place, logs[place]) for place in places]
                if offsets:
                    steps.append(self._producer.send_offsets_to_transaction(offsets[1], offsets[0]))
                # Every send is awaited, since aiokafka commits even after one has failed.
                ends = await asyncio.gather(*steps)
                if marks:
                    await self._write("revisions", 0, marks)
                await self._producer.commit_transaction()
        except (errors.IllegalOperation, AssertionError) as error:
            # How aiokafka answers the next call once its background task has failed, as when it is fenced.
            raise Unavailable("the transaction was ended by the broker or by a later producer") from error
        self._note_locations()
        for call in writes.afterwards:
            await call(dict(zip(places, ends, strict=False)))

    async def _write(self, log: Log, partition: int, messages: Sequence[Message]) -> int:
        """Returns the offset after the last message."""
        first = end = 0
        while first < len(messages):
            batch = await self._next_batch(log, messages, first)
            end, stop = await self._send_batch(log, partition, batch), first + batch.record_count()
            if log in ROUTES and self._store:
                self._sent.append(_Sent(log, partition, end, messages[first:stop]))
            first = stop
        return end

    def _note_locations(self) -> None:
        """After a commit. The blocks that this finishes go with the next one."""
        sent, self._sent, begun = self._sent, [], set[tuple[Log, int]]()
        for log, partition, end, messages in sent:
            place, start = (log, partition), end - len(messages)
            if start < 0:  # A broker may answer a repeated batch without its offset.
                self._blocks.pop(place, None)
                continue
            if place not in self._blocks:
                self._blocks[place] = Blocks(self._store, log, partition)
            elif place not in begun and start == self._blocks[place].end + 1:
                # Our last transaction's marker lies before our next batch, so a gap of one offset is that marker.
                start -= 1
            begun.add(place)
            values = [value or b"" for _, value, _ in messages]
            self._blocks[place].add(start, end, output_marks(values), len(values), sum(map(len, values)))

    async def _next_batch(self, log: Log, messages: Sequence[Message], first: int) -> OutgoingBatch:
        """A message that is too large to join a batch begins one, so this is where each is made to fit its topic."""
        limit, message = self._topics.batch_bytes[log], messages[first]
        room = limit - max(_MARGIN_BYTES, limit // 256)
        batch = OutgoingBatch(messages, first, min(room, _BATCH_BYTES - _MARGIN_BYTES), self._codec, self._stamp)
        # A producer can have sent the stub's header. Inside the pieces, no reader takes it for ours.
        mistakable = overflow.looks_like_stub(message[2])
        if batch.size <= room and not mistakable:
            return batch
        whole = overflow.packed(message)
        if len(whole) <= limit - _MARGIN_BYTES and log not in self._topics.recompressed and not mistakable:
            return self._alone(message, Codec.ZSTD)
        logger.warning("a message of %d bytes overflows the topic %s", batch.size, self._topics.names[log])
        return self._alone(overflow.stub(log, message, await self._write_pieces(whole), limit // 2), Codec.NONE)

    async def _write_pieces(self, whole: bytes) -> overflow.Pointer:
        pointer, size = overflow.Pointer(), self._topics.batch_bytes["texts"] // 2
        for number, start in enumerate(range(0, len(whole), size)):
            piece = self._alone((pointer.key(number), whole[start : start + size], ()), Codec.NONE)
            pointer.offsets.append(await self._send_batch("texts", 0, piece) - 1)
        return pointer

    def _alone(self, message: Message, codec: Codec) -> OutgoingBatch:
        return OutgoingBatch([message], 0, 0, codec, self._stamp)

    async def _send_batch(self, log: Log, partition: int, batch: OutgoingBatch) -> int:
        topic = self._topics.names[log]
        sent = await self._producer.send_batch(batch, topic, partition=partition)
        try:
            return int((await sent).offset + batch.record_count())
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            raise UserError(
                f"the topic {topic} refused a batch within its max.message.bytes of {self._topics.batch_bytes[log]:,}. "
                "Nothing is lost: if that was just lowered, start again; otherwise check its segment.bytes"
            ) from None
