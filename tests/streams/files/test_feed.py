"""Files that are read while they are written."""

import gzip
import json
import os
import random
import threading
import time

import pytest
import xxhash

from assayline.streams.files import feed as feeds
from assayline.streams.files.feed import Changed, Feed
from tests.files import read_lines, routes

RECORDS = [
    json.dumps({"id": n, "text": 'é "}{ \\ 😀', "more": [{"a": True}, None, -1.5e-9]}, ensure_ascii=n % 2).encode()
    for n in range(4)
]
WHOLE = b"".join(record + b"\n" for record in RECORDS)
HALF = b'{"id": 0}\n{"id": 1, "te'


def take(path, progress=None, records=3):
    feed, taken = Feed(str(path), ()), []
    feed.skip(progress)
    for part in feed.parts(lambda: records, 2**20):
        taken += enumerate((raw for _, raw in part.rows), part.first)
        progress = json.loads(json.dumps(part.progress))
    assert feed.exhausted()
    return taken, progress, feed.unfinished


def write(path, content, old=False):
    path.write_bytes(content)
    if old:
        os.utime(path, (0, 0))
    return path


def test_a_file_cut_at_any_byte_gives_each_record_once(tmp_path):
    for size in range(len(RECORDS[0]), len(WHOLE)):
        first, progress, unfinished = take(write(tmp_path / "a.jsonl", WHOLE[:size]))
        rest, _, _ = take(write(tmp_path / "a.jsonl", WHOLE), progress)
        assert first + rest == list(enumerate(RECORDS))
        assert bool(unfinished) == (WHOLE[:size].split(b"\n")[-1] not in (b"", *RECORDS))


@pytest.mark.parametrize("seed", range(30))
def test_a_file_that_grows_while_it_is_read_gives_no_fragment(tmp_path, seed):
    rng, progress, taken = random.Random(seed), None, []
    path = write(tmp_path / "a.jsonl", WHOLE[: len(RECORDS[0]) + rng.randrange(60)])

    def grow():
        with path.open("ab") as file:
            file.write(WHOLE[file.tell() :][: rng.randrange(70)])
        return rng.choice([1, 2])

    while len(taken) < len(RECORDS):
        feed = Feed(str(path), ())
        feed.skip(progress)
        for part in feed.parts(grow, 2**20):
            taken, progress = taken + [raw for _, raw in part.rows], part.progress
    assert taken == RECORDS


@pytest.mark.parametrize("last", [b'{"score": NaN}', b'{"a": 1,}', b"done", b'{"a": "caf\xe9"}', b'{"cut": "of\n'])
def test_a_last_line_that_is_only_bad_is_taken(tmp_path, last):
    taken, _, unfinished = take(write(tmp_path / "a.jsonl", b'{"id": 0}\n' + last))
    assert (taken[1], unfinished) == ((1, last.strip()), None)


def test_a_line_that_is_cut_off_for_good_is_taken(tmp_path):
    for path in (write(tmp_path / "a.jsonl", HALF, old=True), write(tmp_path / "a.jsonl.gz", gzip.compress(HALF))):
        assert take(path)[0] == list(enumerate(HALF.split(b"\n")))


@pytest.mark.parametrize(
    ("later", "new"),
    [
        (HALF + b'xt": ""}\n', [b'{"id": 1, "text": ""}']),
        (b'{"id": 0}\n{"id": 2}\n', [b'{"id": 2}']),
        (HALF + b'\n{"id": 2}\n', [b'{"id": 2}']),
        (b'{"id": 0}\n', []),
        (HALF, []),
    ],
    ids=["finished", "replaced", "left", "removed", "unchanged"],
)
def test_a_cut_off_line_that_was_taken_does_not_block_resuming(tmp_path, later, new):
    _, progress, _ = take(write(tmp_path / "a.jsonl", HALF, old=True))
    taken, progress, _ = take(write(tmp_path / "a.jsonl", later), progress)
    assert taken == list(enumerate(new, 2))
    assert take(write(tmp_path / "a.jsonl", later + b'\n{"id": 9}\n'), progress)[0] == [(2 + len(new), b'{"id": 9}')]
    with pytest.raises(Changed):
        take(write(tmp_path / "a.jsonl", later.replace(b"0", b"7")), progress)


def test_a_half_line_that_the_release_took_does_not_block_resuming(tmp_path):
    progress = {"rows": 2, "hash": xxhash.xxh3_128_hexdigest(HALF.replace(b"\n", b""))}
    assert take(write(tmp_path / "a.jsonl", HALF + b'xt": ""}\n'), progress)[0] == [(2, b'{"id": 1, "text": ""}')]


def test_run_says_what_it_left_out_and_takes_it_later(cli, tmp_path):
    write(tmp_path / "a.jsonl", HALF)
    write(tmp_path / "b.jsonl", b'{"id": 2}\n')
    assert "a.jsonl, line 2 is half written" in cli("run", "a.jsonl", "b.jsonl", "--out", "out").stderr
    write(tmp_path / "a.jsonl", HALF + b'xt": ""}\n')
    cli("run", "a.jsonl", "b.jsonl", "--out", "out")
    assert routes(tmp_path / "out") == {"accepted": ["0", "2", "1"], "quarantine": [], "nonunanimous": []}
    assert len({output["verdict"]["uid"] for output in read_lines(tmp_path / "out/accepted.jsonl")}) == 3


def trickle(path, content, seed):
    chance, left = random.Random(seed), memoryview(content)
    with open(path, "wb", buffering=0) as pipe:
        while left:
            left = left[pipe.write(left[: chance.choice([1, 2, 7, 60, 300])]) :]
            time.sleep(chance.choice([0, 0.003]))


PIPED = {
    "lines": WHOLE * 3,
    "logged": b"Starting the generator\n" + WHOLE,
    "commented.json": b"# Made by the generator\n" + WHOLE,
    "gzip": gzip.compress(WHOLE * 3),
    "array": b"[\n%b\n]" % b",\n".join(RECORDS),
    "table": b"Examples\n\nid;text\n" + b"1;a, b\n" * 20,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", PIPED)
def test_a_pipe_gives_what_a_file_does_however_its_writes_are_spaced(tmp_path, monkeypatch, name, seed):
    monkeypatch.setattr(feeds, "PIPE_SECONDS", 0.001)
    file, pipe = tmp_path / f"file-{name}", tmp_path / f"pipe-{name}"
    file.write_bytes(PIPED[name])
    os.mkfifo(pipe)
    threading.Thread(target=trickle, args=(pipe, PIPED[name], seed), daemon=True).start()
    assert take(pipe) == take(file)


def test_a_silent_pipe_holds_back_no_record_and_still_ends_its_part_at_the_limit(monkeypatch):
    monkeypatch.setattr(feeds, "PIPE_SECONDS", 0.01)
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb", buffering=0) as pipe:
        pipe.write(RECORDS[0] + b"\n")
        feed = Feed(f"/dev/fd/{reading}", ())
        parts = feed.parts(lambda: 3 - feed.taken, 2**20)
        assert next(parts).rows == [(1, RECORDS[0])]
        pipe.write(WHOLE)
        assert [row for part in parts for row in part.rows] == [(2, RECORDS[0]), (3, RECORDS[1])]
        assert not feed.exhausted()
