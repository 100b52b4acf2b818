"""A message that its topic cannot take even compressed lies in pieces in `NAME.texts`, and a stub takes its place.

Pieces and stub are written in one transaction. Our consumers put the message back where they meet the stub.
"""

import asyncio
import uuid
from collections.abc import Sequence
from typing import Literal

from aiokafka import AIOKafkaConsumer, TopicPartition
from pydantic import BaseModel, Field, ValidationError

from assayline.schemas.envelope import abridged
from assayline.schemas.verdict import ROUTES
from assayline.streams.kafka.compression import Codec
from assayline.streams.kafka.outgoing import OutgoingBatch
from assayline.streams.kafka.record_batches import Received, record_batches
from assayline.streams.store import Headers, Log, Message

HEADER = "assayline.overflow"
_STUB_KEY_BYTES = 2**13


class Pointer(BaseModel):
    """The value of a stub's header."""

    version: Literal[1] = 1
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    offsets: list[int] = []
    """Of the pieces, in order."""

    def key(self, piece: int) -> bytes:
        return f"overflow:{self.id}:{piece}".encode()


def looks_like_stub(headers: Headers) -> bool:
    """A stub is also alone in its batch."""
    return len(headers) == 1 and headers[0][0] == HEADER


def packed(message: Message) -> bytes:
    """As a compressed record batch of its own."""
    return bytes(OutgoingBatch([message], 0, 0, Codec.ZSTD, 0).encoded)


def stub(log: Log, message: Message, pointer: Pointer, room: int) -> Message:
    """On a route it is an envelope of at most `room` bytes, for readers that use a Kafka client of their own."""
    key, value, _ = message
    return (
        key if len(key or b"") <= _STUB_KEY_BYTES else None,
        abridged(value, room) if value and log in ROUTES else b"",
        [(HEADER, pointer.model_dump_json().encode())],
    )


async def restored(found: Received, topic: str, consumer: AIOKafkaConsumer) -> Received | None:
    """The message for which `found` stands, or None if there is none. `consumer` is started and has no group."""
    try:
        pointer = Pointer.model_validate_json(found.headers[0][1] or b"")
    except ValidationError:
        return None
    place = TopicPartition(f"{topic.rpartition('.')[0]}.texts", 0)
    consumer.assign([place])
    held = range((await consumer.beginning_offsets([place]))[place], (await consumer.end_offsets([place]))[place])
    pieces = []
    for number, offset in enumerate(pointer.offsets):
        if offset not in held:
            return None
        consumer.seek(place, offset)
        fetched: Sequence[Received] = ()
        while await consumer.position(place) == offset:
            fetched = (await consumer.getmany(timeout_ms=15, max_records=1)).get(place, ())
        if not fetched or fetched[0].key != pointer.key(number):
            return None
        pieces.append(fetched[0].value or b"")
    if not (batch := next(record_batches(b"".join(pieces)), None)):
        return None
    run = await asyncio.to_thread(next, batch.careful_runs(0, limited=False))
    return run.messages[0]._replace(offset=found.offset, timestamp=found.timestamp)
