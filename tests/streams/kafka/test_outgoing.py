"""Our record batches are those that aiokafka's builder makes."""

import random

import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from assayline.streams.kafka.compression import Codec
from assayline.streams.kafka.outgoing import OutgoingBatch

TIME = 1_800_000_000_000


def messages(chance):
    def field():
        return chance.choice([None, b"", b"%b", chance.randbytes(chance.choice([1, 63, 64, 8191, 8192, 70_000]))])

    def headers():
        return [(chance.choice(["", "a", "č" * 40]), field()) for _ in range(chance.choice([0, 0, 1, 3]))]

    return [(field(), field(), headers()) for _ in range(chance.choice([1, 2, 70]))]


def test_the_same_messages_fit_and_give_the_same_bytes():
    chance = random.Random(0)
    for _ in range(200):
        given, room = messages(chance), chance.choice([0, 300, 2**17, 2**24])
        first = chance.randrange(len(given))
        ours = OutgoingBatch(given, first, room, Codec.NONE, TIME)
        ours._set_producer_state(7, 2, 900)
        count, theirs = ours.record_count(), DefaultRecordBatchBuilder(2, 0, True, 7, 2, 900, 2**30)
        for number, message in enumerate(given[first : first + count]):
            theirs.append(number, TIME, *message)
        assert ours.size == theirs.size() and (ours.size <= room or count == 1)
        assert ours.encoded == theirs.build()
        if rest := given[first + count :]:
            assert OutgoingBatch([*given[first : first + count], rest[0]], 0, 2**30, Codec.NONE, TIME).size > room


@pytest.mark.parametrize("codec", list(Codec))
def test_aiokafka_reads_every_codec(codec):
    given = [message for seed in range(5) for message in messages(random.Random(seed))]
    batch = DefaultRecordBatch(bytes(OutgoingBatch(given, 0, 2**30, codec, TIME).encoded))
    assert batch.validate_crc() and batch.compression_type == codec and batch.is_transactional
    assert [(record.key, record.value, record.headers, record.timestamp) for record in batch] == [
        (*message, TIME) for message in given
    ]
