import gzip
import io
import json
import os

import pyarrow as pa
import pytest
import xxhash
from pyarrow import parquet

from assayline.schemas.errors import UserError
from assayline.streams.files import json_tables
from assayline.streams.files.feed import Feed
from assayline.streams.files.inputs import Input
from assayline.streams.files.json_scanner import Scanner

ROWS = [{"question": f"é {n}?", "n": 2**70 + n, "tags": [{"a": None}]} for n in range(12)]
LABELS = [str(n) for n in range(12, 0, -1)]
TABLES = {
    "data": {"data": ROWS},
    "described": {"version": "1", "data": ROWS, "made_with": {"model": "m"}},
    "instances": {"type": "qa", "instances": ROWS},
    "columns": {key: {label: row[key] for label, row in zip(LABELS, ROWS, strict=True)} for key in ROWS[0]},
    "index": dict(zip(LABELS, ROWS, strict=True)),
    "split": {"columns": list(ROWS[0]), "index": LABELS, "data": [list(row.values()) for row in ROWS]},
    "split, rows first": {"data": [list(row.values()) for row in ROWS], "columns": list(ROWS[0])},
    "table": {"schema": {"fields": [{"name": "question"}]}, "data": ROWS},
}


def read(path, text, known=()):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return [json.loads(raw) for _, raw in Input(str(path), known)]


@pytest.mark.parametrize("look_ahead", [json_tables.LOOK_AHEAD, 200])
@pytest.mark.parametrize("table", TABLES)
def test_each_table_gives_its_rows(tmp_path, monkeypatch, table, look_ahead):
    monkeypatch.setattr(json_tables, "LOOK_AHEAD", look_ahead)
    for name, indent, before in [("a.json", None, ""), ("a.json.gz", 1, "\ufeff"), ("a", None, "\n"), ("a", 2, "")]:
        assert read(tmp_path / name, before + json.dumps(TABLES[table], indent=indent) + "\n") == ROWS


@pytest.mark.parametrize(
    "record",
    [
        {"data": ROWS, "prompt": "Sum these."},
        {"id": 1, "data": ROWS},
        {"data": ["Hi", "Hello"]},
        {"data": [{"role": "user", "content": "Hi"}]},
        {"chart": "bar", "data": [{"x": 1}]},
        {"task": "Add.", "examples": ROWS},
        {"prompt": {"en": "Hi"}, "response": {"en": "Hello"}},
        {"scores": {"0": 1}, "prompt": "Hi"},
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_one_record_stays_one(tmp_path, record, indent):
    assert read(tmp_path / "a.json", json.dumps(record, indent=indent)) == [record]


@pytest.mark.parametrize("table", TABLES.values())
def test_a_record_of_json_lines_is_never_unwrapped(tmp_path, table):
    assert read(tmp_path / "a.jsonl", json.dumps(table)) == [table]
    for indent in (None, 1):
        assert read(tmp_path / "a.json", (json.dumps(table, indent=indent) + "\n") * 2) == [table, table]


@pytest.mark.parametrize("first", [b'{"id": 1}', b'{"prompt": "cut', b' { "id": 1}'])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf", b"\n", b"\xef\xbb\xbf\r\n \n"])
def test_a_pipe_gives_its_first_record_without_waiting(first, mark):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb", buffering=0) as pipe:
        pipe.write(mark + first + b"\n")
        assert next(iter(Input(f"/dev/fd/{reading}"))) == (1 + mark.count(b"\n"), first)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("indent", [None, 2])
def test_blank_lines_before_a_table_change_nothing(tmp_path, name, indent):
    assert read(tmp_path / "unnamed", "\n \r\n" + json.dumps(TABLES[name], indent=indent)) == ROWS


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a"])
def test_a_pipe_that_opens_with_a_logged_line_is_not_held_back(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with open(tmp_path / name, "r+b", buffering=0) as pipe:
        pipe.write(b'Starting\n{"id": 1}\n')
        rows = iter(Input(str(tmp_path / name)))
        assert [next(rows), next(rows)] == [(1, b"Starting"), (2, b'{"id": 1}')]


def test_a_cell_goes_to_the_row_of_its_index(tmp_path):
    text = '{"a": {"1": 1, "0": 0}, "b": {"0": 0, "1": 1}}'
    assert read(tmp_path / "a.json", text) == [{"a": 1, "b": 1}, {"a": 0, "b": 0}]


def test_a_mapped_field_shows_a_record(tmp_path):
    assert read(tmp_path / "a.json", json.dumps(TABLES["data"]), ["data.0.question"]) == [TABLES["data"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"data": ROWS})[:-2], "cut off"),
        (json.dumps({"data": ROWS, "held_out": ROWS}), "'held_out' stands beside"),
        ('{"columns": ["a"], "data": [[1, 2]]}', "one cell for each"),
        ('{"a": {"0": 1, "0": 2}, "b": {"0": 3}}', "one cell in each column"),
        (f"```json\n{json.dumps({'data': ROWS})}\n```", "code fence"),
    ],
    ids=["cut", "beside", "cells", "index", "fence"],
)
def test_no_row_is_lost_in_silence(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.json", text)


def test_a_number_is_whole_wherever_the_buffer_ends():
    for padding in range(2**20 - 6, 2**20 + 3):
        scanner = Scanner(io.BytesIO(b"[" + b" " * padding + b"1.5e-10]"), "a")
        assert [raw for _, raw in scanner.items()] == [b"1.5e-10"]


def test_a_long_integer_in_a_csv_cell_keeps_its_digits(tmp_path):
    assert read(tmp_path / "a.csv", f"id,messages\n1,[{2**70 + 1}]\n") == [{"id": "1", "messages": [2**70 + 1]}]


def test_a_place_that_the_first_release_saved_is_found(tmp_path):
    wrapped = json.dumps({"data": [{"id": 1}, {"id": 2}]})
    (tmp_path / "a.json").write_text(wrapped)
    parquet.write_table(pa.table({"id": pa.array(["1", "2"], pa.json_())}), tmp_path / "a.parquet")
    for name, taken, left in [("a.json", wrapped, [1, 2]), ("a.parquet", '{"id":"1"}', [2])]:
        feed = Feed(str(tmp_path / name), ())
        feed.skip({"rows": 1, "hash": xxhash.xxh3_128_hexdigest(taken.encode())})
        [part] = feed.parts(lambda: 10, 2**20)
        assert [json.loads(raw)["id"] for _, raw in part.rows] == left
        again = Feed(str(tmp_path / name), ())
        again.skip(part.progress)
        assert again.exhausted()
