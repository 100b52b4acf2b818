"""What is held in bulk takes about its length, which is all that the limits on batches count."""

import asyncio
import io
import tracemalloc
from contextlib import contextmanager

from assayline.ledger.log.texts import stored_text
from assayline.streams.files.decoders import table_rows
from assayline.streams.redis.votes import FileVotes

COUNT = 2000


@contextmanager
def at_most(bytes_each):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[0] < bytes_each * COUNT
    finally:
        tracemalloc.stop()


def test_short_rows_of_a_table():
    table = b"prompt,response\n" + b"".join(b"ask %d,say\n" % number for number in range(COUNT))
    list(table_rows(io.BytesIO(table), "in.csv", ["prompt"]))
    with at_most(400):
        rows = list(table_rows(io.BytesIO(table), "in.csv", ["prompt"]))
    assert rows[-1][1] == b'{"prompt":"ask 1999","response":"say"}'


def test_short_texts_of_samples():
    with at_most(400):
        texts = [stored_text({"text": f"page {number}"}) for number in range(COUNT)]
    assert b"page 1999" in texts[-1]


def test_votes_read_back_from_a_folder(tmp_path):
    async def stop_and_go_on():
        async with FileVotes(tmp_path) as votes:
            for number in range(COUNT):
                await votes.add(f"key {number}", b'{"vote":"yes"}', 0.0)
        with at_most(600):
            votes = await FileVotes(tmp_path).__aenter__()
        held = await votes.get("key 1999")
        await votes.__aexit__()
        return held

    assert asyncio.run(stop_and_go_on()) == [b'{"vote":"yes"}']
