"""Kafka's record batches, decoded in bounded memory whatever a producer put in them.

An ordinary batch goes through aiokafka's compiled decoder. Any other is read here, a record at a time.
"""

import struct
from collections.abc import Iterator
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

import cramjam
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch
from crc32c import crc32c

from assayline.schemas.errors import UserError
from assayline.schemas.oversized import Kept, stand_in
from assayline.schemas.record import MAX_BYTES
from assayline.streams.kafka.compression import Codec, Expanding, expand_into

ORDINARY_BYTES = 4 * 2**20
"""A batch that expands to more is read a record at a time."""
MAX_HEADERS = 2**15
_HELD_BYTES = 2 * MAX_BYTES
"""A producer's message that is larger is never expanded in memory."""
_BESIDE_BYTES = 2 * MAX_HEADERS
"""The most key and header bytes that are kept beside such a message's value."""
SMALL_BYTES = 2 * MAX_HEADERS
"""A batch of this size can pass no limit unless it is compressed."""
_RUN_RECORDS = 4096
_OBJECT_BYTES = 256
"""About what a record or a header costs in memory, besides its own bytes."""

_HEADER = struct.Struct(">q13xhi16xq6xi")
"""First offset, attributes, last offset's distance from it, producer and count."""
_TIMES = struct.Struct(">27xqq")
_PREFIX = struct.Struct(">qiib")
_LENGTH_END = 12
_CODEC_BYTE = 22
CHECKED_FROM = 21
"""The checksum ends here, and covers all that follows."""
_CODEC, _APPEND_TIME, TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_ABORT = b"\0\0"


class Received(NamedTuple):
    """A message that was read. The records of aiokafka's decoder have the same fields, and stand in for it."""

    offset: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp: int


class Messages(NamedTuple):
    """Some consecutive messages."""

    messages: list[Received]
    cost: int
    """About how many bytes they take."""

    @classmethod
    def of(cls, messages: list[Received], size: int) -> "Messages":
        return cls(messages, size + _OBJECT_BYTES * (len(messages) + _header_count(messages)))


class Unusual(Exception):
    """The rest of this batch needs `careful_runs`."""


class RecordBatch:
    __slots__ = ("_attributes", "count", "end", "is_marker", "producer", "raw", "start")

    def __init__(self, raw: memoryview) -> None:
        self.raw = raw
        self.start: int
        self.count: int
        self.producer: int
        self.start, self._attributes, last, self.producer, self.count = _HEADER.unpack_from(raw)
        self.end: int = self.start + last + 1
        self.is_marker: int = self._attributes & _CONTROL

    @property
    def transactional(self) -> bool:
        return bool(self._attributes & TRANSACTIONAL)

    def if_small(self) -> list[Received] | None:
        """All its messages, if that needs no care. A thin stream has a batch for each, so this must be quick."""
        if self._attributes & _CODEC or len(self.raw) > SMALL_BYTES:
            return None
        try:
            return list(self._checked())
        except (UnicodeDecodeError, CorruptRecordException):
            return None

    def aborts(self) -> bool:
        """For a marker. Compaction can leave one with no record, which says nothing (KAFKA-7467)."""
        return any(record.key[2:4] == _ABORT for record in self._checked())

    def quick_runs(self, position: int, room: memoryview) -> Iterator[Messages]:
        """The messages from `position` on. `room` is scratch space of `ORDINARY_BYTES`."""
        decoder, size = self._checked(), len(self.raw)
        if not self.count:
            return
        if codec := self._attributes & _CODEC:
            expanded = expand_into(Codec(codec), self.raw[_HEADER.size :], room)
            if expanded is None:
                raise Unusual
            header = bytearray(self.raw[: _HEADER.size])
            header[_CODEC_BYTE] &= ~_CODEC
            decoder, size = DefaultRecordBatch(b"".join((header, room[:expanded]))), expanded
        elif size > ORDINARY_BYTES:
            raise Unusual
        records = chain(decoder)  # The decoder itself lets `iter` be called only once.
        for done in range(0, self.count, _RUN_RECORDS):
            try:
                run = list(islice(records, min(_RUN_RECORDS, self.count - done)))
            except (UnicodeDecodeError, CorruptRecordException):
                raise Unusual from None
            if _header_count(run) > MAX_HEADERS:
                raise Unusual
            if position > self.start:
                run = [record for record in run if record.offset >= position]
            yield Messages.of(run, size * len(run) // self.count)

    def careful_runs(self, position: int, limited: bool) -> Iterator[Messages]:
        """The same for any batch. With `limited`, a message past the limits is handed out as its stand-in."""
        self._checked()
        run, cost = list[Received](), 0
        first_time, last_time = _TIMES.unpack_from(self.raw)
        try:
            stream = Expanding(Codec(self._attributes & _CODEC), self.raw[_HEADER.size :])
            for _ in range(self.count):
                record = _Record(stream)
                offset = self.start + record.offset_delta
                if offset < position:
                    record.skip()
                    continue
                time = last_time if self._attributes & _APPEND_TIME else first_time + record.time_delta
                if not (fields := record.bounded() if limited else record.whole(None)):
                    record.skip()
                    fields = None, stand_in(Kept.BATCH, record.size, bytes(cramjam.zstd.compress(self.raw))), []
                run.append(Received(offset, *fields, time))
                cost += max(record.size, len(fields[1] or b"")) + _OBJECT_BYTES * (1 + len(fields[2]))
                if cost > ORDINARY_BYTES:
                    yield Messages(run, cost)
                    run, cost = [], 0
        except ValueError as error:
            raise CorruptRecordException(f"the batch at offset {self.start} is damaged: {error}") from None
        yield Messages(run, cost)

    def _checked(self) -> DefaultRecordBatch:
        # The decoder's own check takes ten times as long.
        if crc32c(self.raw[CHECKED_FROM:]) != int.from_bytes(self.raw[CHECKED_FROM - 4 : CHECKED_FROM]):
            raise CorruptRecordException(f"the batch at offset {self.start} fails its checksum")
        return DefaultRecordBatch(self.raw)


def _header_count(messages: list[Received]) -> int:
    return sum(map(len, map(attrgetter("headers"), messages)))


def record_batches(fetched: bytes) -> Iterator[RecordBatch]:
    """A broker may cut the last batch of an answer short. That one is left for the next fetch."""
    view, at = memoryview(fetched), 0
    while at + _PREFIX.size <= len(view):
        offset, length, _, version = _PREFIX.unpack_from(view, at)
        if (end := at + _LENGTH_END + length) > len(view):
            return
        if version != 2:
            raise UserError(f"the message at offset {offset} has Kafka's format {version}; Assayline reads format 2")
        yield RecordBatch(view[at:end])
        at = end


_Fields = tuple[bytes | None, bytes | None, list[tuple[str, bytes | None]]]


class _Record:
    """One record of a stream, of which only the opening numbers have been read."""

    def __init__(self, stream: Expanding) -> None:
        self._stream = stream
        self._left = 0
        self.size = self._left = self._number()
        self._take(1)
        self.time_delta = self._number()
        self.offset_delta = self._number()

    def skip(self) -> None:
        self._stream.skip(self._left)

    def whole(self, most_headers: int | None) -> _Fields | None:
        key, value, count = self._take(self._number()), self._take(self._number()), self._number()
        return None if most_headers and count > most_headers else (key, value, self._headers(count))

    def bounded(self) -> _Fields | None:
        """None if not even a stand-in for its value would make the record small enough."""
        if self.size <= _HELD_BYTES:
            return self.whole(MAX_HEADERS)
        if (key_size := self._number()) > _BESIDE_BYTES:
            return None
        key, size = self._take(key_size), self._number()
        if self._left - size > _BESIDE_BYTES:
            return None
        compressor, compressed = cramjam.zstd.Compressor(), bytearray()
        for part in self._stream.parts(size):
            self._left -= len(part)
            compressor.compress(part.tobytes())
            compressed += compressor.flush()
            if len(compressed) > MAX_BYTES:
                return None
        compressed += compressor.finish()
        return key, stand_in(Kept.VALUE, size, bytes(compressed)), self._headers(self._number())

    def _headers(self, count: int) -> list[tuple[str, bytes | None]]:
        # A name that is not UTF-8 is escaped, since passing it on would break the readers of the outputs as well.
        return [
            ((self._take(self._number()) or b"").decode(errors="backslashreplace"), self._take(self._number()))
            for _ in range(count)
        ]

    def _take(self, count: int) -> bytes | None:
        if count < 0:
            return None
        if count > self._left:
            raise ValueError("a field is longer than its record")
        self._left -= count
        return self._stream.read(count)

    def _number(self) -> int:
        """Kafka's signed integer of variable length."""
        number = 0
        for shift in range(0, 70, 7):
            byte = self._stream.byte()
            self._left -= 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (number >> 1) ^ -(number & 1)
        raise ValueError("a number is too long")
