"""A record batch of a transaction, on its way to Kafka.

aiokafka's own builder takes a call and a copy for each message, and works out the checksum without the processor's
instruction for it. Together that was a tenth of a worker's time.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cached_property

from aiokafka import codec as codecs
from aiokafka.record.util import encode_varint
from crc32c import crc32c

from assayline.streams.kafka.compression import Codec
from assayline.streams.kafka.record_batches import CHECKED_FROM, TRANSACTIONAL
from assayline.streams.store import Headers, Message

_OPENING = struct.Struct(">qiibI")
"""First offset, length, leader's epoch, format and checksum."""
_HEADER = struct.Struct(">hiqqqhii")
"""Attributes, last offset's distance from the first, first and last time, producer, epoch, sequence and count."""
_UNCOUNTED_BYTES = 12
_COMPRESS: dict[Codec, Callable[[bytes], bytes]] = {
    Codec.GZIP: codecs.gzip_encode,
    Codec.SNAPPY: codecs.snappy_encode,
    Codec.LZ4: codecs.lz4_encode,
    Codec.ZSTD: codecs.zstd_encode,
}


class _Numbers(dict[int, bytes]):
    """Kafka's integers of variable length. The small ones are remembered."""

    def __missing__(self, number: int) -> bytes:
        written = bytearray()
        encode_varint(number, written.append)
        return self.setdefault(number, bytes(written)) if number < 2**16 else bytes(written)


_NUMBERS = _Numbers()
_NULL = _NUMBERS[-1]


def _written(headers: Headers) -> bytes:
    parts = [_NUMBERS[len(headers)]]
    for name, value in headers:
        spelled = name.encode()
        parts += _NUMBERS[len(spelled)], spelled, _NULL if value is None else _NUMBERS[len(value)], value or b""
    return b"".join(parts)


class OutgoingBatch:
    """The messages from `first` on that fit in `room` bytes before compression, and at least one.

    aiokafka's producer takes it in place of a `BatchBuilder` that is closed.
    """

    def __init__(self, messages: Sequence[Message], first: int, room: int, codec: Codec, timestamp: int) -> None:
        self._codec, self._timestamp = codec, timestamp
        self._producer = -1, -1, -1
        self._parts: list[bytes] = []
        self.size = _OPENING.size + _HEADER.size
        """Before compression."""
        numbers, parts, size, count = _NUMBERS, self._parts, self.size, 0
        for place in range(first, len(messages)):
            key, value, headers = messages[place]
            # A record opens with its attributes and its time's distance from the batch's, which are both 0.
            front = b"\0\0%b%b%b" % (
                numbers[count],
                _NULL if key is None else numbers[len(key)] + key,
                _NULL if value is None else numbers[len(value)],
            )
            value, back = value or b"", _written(headers) if headers else b"\0"
            length = len(front) + len(value) + len(back)
            size += length + len(opening := numbers[length])
            if size > room and count:
                break
            parts += opening, front, value, back
            self.size, count = size, count + 1
        self._count = count

    @cached_property
    def encoded(self) -> bytearray:
        parts = [_COMPRESS[self._codec](b"".join(self._parts))] if self._codec else self._parts
        batch = bytearray().join([bytes(_OPENING.size + _HEADER.size), *parts])
        count, time = self._count, self._timestamp
        _HEADER.pack_into(
            batch, CHECKED_FROM, self._codec | TRANSACTIONAL, count - 1, time, time, *self._producer, count
        )
        checksum = crc32c(memoryview(batch)[CHECKED_FROM:])
        _OPENING.pack_into(batch, 0, 0, len(batch) - _UNCOUNTED_BYTES, -1, 2, checksum)
        return batch

    def record_count(self) -> int:
        return self._count

    def close(self) -> None:
        """It is closed from the start."""

    def closed(self) -> bool:
        return True

    def _set_producer_state(self, producer: int, epoch: int, sequence: int) -> None:
        self._producer = producer, epoch, sequence

    def _build(self) -> bytearray:
        return self.encoded
