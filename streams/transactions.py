"""Writing to Kafka, all or nothing."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import orjson
from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.transaction import EndTxnRequest

from assayline.schemas.errors import Unavailable, UserError
from assayline.streams.kafka import Brokers, close_quietly
from assayline.streams.store import Log, Message, Writes
from assayline.streams.topics import Topics

TIMEOUT = 10.0
"""Short, since an open transaction blocks readers."""
_CODECS = {None: 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
_BATCH_BYTES = 2**20


class Transactions:
    """One transactional producer. Starting it fences the last one with this id."""

    def __init__(self, brokers: Brokers, topics: Topics, transactional_id: str) -> None:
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
        self._doubtful = False
        self._closed = False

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
        logs = defaultdict[tuple[Log, int], list[Message]](list)
        for (log, partition), messages in writes.logs.items():
            logs[log, partition % self._partitions[log]] += messages
        logs["state", 0] = [(key.encode(), orjson.dumps(value), ()) for key, value in writes.state.items()]
        logs["texts", 0] = [(key.encode(), text, ()) for key, text in writes.texts.items()]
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
        for call in writes.afterwards:
            await call(dict(zip(places, ends, strict=False)))

    async def _write(self, log: Log, partition: int, messages: Sequence[Message]) -> int:
        """Returns the offset after the last message."""
        topic, end = self._topics.names[log], 0
        for batch in self._batches(messages, self._topics.max_bytes[log]):
            sent = await self._producer.send_batch(batch, topic, partition=partition)
            try:
                end = (await sent).offset + batch.record_count()
            except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                raise UserError(
                    f"a message is too large for the topic {topic}. Nothing is lost: raise the topic's "
                    f"max.message.bytes above {max(len(value or b'') for _, value, _ in messages):,} and start again"
                ) from None
        return end

    def _batches(self, messages: Sequence[Message], limit: int) -> Iterator[Any]:
        codec, batch = _CODECS[self._brokers.config.compression], None
        for key, value, pairs in messages:
            headers = list(pairs)
            if batch is None or batch.append(timestamp=None, key=key, value=value, headers=headers) is None:
                if batch is not None:
                    yield batch
                # The limit counts compressed bytes, so a producer can have brought more than it.
                carried = [key, value, *(content for _, content in headers)]
                tight = sum(len(part or b"") for part in carried) > limit - 2**16
                size = min(limit, _BATCH_BYTES) - 2**10
                batch = BatchBuilder(size, _CODECS["zstd"] if tight else codec, is_transactional=True)
                batch.append(timestamp=None, key=key, value=value, headers=headers)
        yield batch
