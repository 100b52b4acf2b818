import json
import random

import pyarrow as pa
import pytest
from pyarrow import parquet

from assayline.schemas.unreadable import why_unreadable
from assayline.streams.files import json_columns, parquet_v1
from assayline.streams.files.inputs import Input
from assayline.streams.files.parquet import write_parquet

SCALARS = [None, True, False, 0, 2, 2.0, -0.0, 1e300, 2**63, -(2**63), 10**30, "", "null", "2", '{"a": 1}', "é\n\0"]


def exported(tmp_path, records):
    with open(tmp_path / "a.parquet", "w+b") as file:
        write_parquet((json.dumps(record).encode() + b"\n" for record in records), file, tmp_path)
    return tmp_path / "a.parquet"


def assert_reads_back(tmp_path, records):
    again = [json.loads(raw) for _, raw in Input(str(exported(tmp_path, records)))]
    # As text, since Python takes 2 for 2.0 and 1 for true.
    assert json.dumps(again, sort_keys=True) == json.dumps(records, sort_keys=True)


def maker(rng, depth, kind=None):
    """Makes values that are mostly alike, so that typed columns come about as well as JSON ones."""
    kind = kind or rng.choice(["scalar", "list", "object"] if depth else ["scalar"])
    odd, lacking = (rng.choice([0, 0, 0.2]) for _ in range(2))
    usual, strange = rng.choice(SCALARS), rng.choice([None, None, {}, [], *SCALARS[:6]])
    keys = rng.sample(["role", "a", "A", "a.b", "", "é"], rng.randint(0, 4)) if kind == "object" else []
    inner = {key: maker(rng, depth - 1) for key in (["item"] if kind == "list" else keys)}

    def make(top=False):
        if not top and rng.random() < odd:
            return strange
        if kind == "list":
            return [inner["item"]() for _ in range(rng.randint(0, 3))]
        return {key: inner[key]() for key in keys if rng.random() >= lacking} if kind == "object" else usual

    return make


@pytest.mark.parametrize("long_text", [0, 2**16])
@pytest.mark.parametrize("group_bytes", [100, 2**24])
def test_any_objects_read_back_the_same(tmp_path, monkeypatch, group_bytes, long_text):
    monkeypatch.setattr(json_columns, "_LONG_TEXT", long_text)
    monkeypatch.setattr(parquet_v1, "GROUP_BYTES", group_bytes)
    for seed in range(300):
        rng = random.Random(seed)
        make = maker(rng, 4, "object")
        assert_reads_back(tmp_path, [make(top=True) for _ in range(rng.randint(0, 8))])


@pytest.mark.parametrize("late", [None, 7, ["a"], "2020-01-01", "\U0001f600\0\n"])
def test_long_text_reads_back_whatever_a_late_record_holds(tmp_path, monkeypatch, late):
    monkeypatch.setattr(parquet_v1, "GROUP_BYTES", 2**17)
    records = [{"text": f'é "{number}"\n' * 500} for number in range(80)]
    assert_reads_back(tmp_path, [*records, {"text": late}, *records])
    assert_reads_back(tmp_path, [*records, {"other": late}, *records])


def test_an_error_in_the_lines_ends_the_export(tmp_path, monkeypatch):
    def lines():
        yield from [b'{"id": 1}\n'] * 100
        raise OSError("gone")

    monkeypatch.setattr(parquet_v1, "GROUP_BYTES", 100)
    with open(tmp_path / "a.parquet", "w+b") as file, pytest.raises(OSError, match="gone"):
        write_parquet(lines(), file, tmp_path)


def test_deep_nesting_reads_back(tmp_path):
    assert_reads_back(tmp_path, [json.loads('{"a": [' * 99 + "]}" * 99)])


def test_chats_stay_structs_and_arguments_stay_their_own(tmp_path):
    arguments = [{"city": "Oslo", "days": 2}, {"days": 1.5}]
    calls = [{"role": "assistant", "content": None, "tool_calls": [{"arguments": given}]} for given in arguments]
    records = [{"messages": [{"role": "user", "content": "Hi"}, call]} for call in calls]
    assert_reads_back(tmp_path, records)
    chats = parquet.read_table(tmp_path / "a.parquet")["messages"].to_pylist()
    assert [chat[0]["content"] for chat in chats] == ["Hi", "Hi"]
    assert [chat[1]["tool_calls"][0]["arguments"] for chat in chats] == list(map(json.dumps, arguments))


@pytest.mark.parametrize("store_schema", [True, False])
def test_the_json_type_is_read_as_json(tmp_path, store_schema):
    texts = pa.array(['[\n {"n": 36893488147419103233}\n]', '1, "id": 9', None], pa.json_())
    parquet.write_table(pa.table({"id": [1, 2, 3], "cell": texts}), tmp_path / "a.parquet", store_schema=store_schema)
    good, bad, empty = (raw for _, raw in Input(str(tmp_path / "a.parquet")))
    assert (good, empty) == (b'{"id":1,"cell":[{"n": 36893488147419103233}]}', b'{"id":3,"cell":null}')
    assert "its type is JSON, but its text is not" in why_unreadable(bad)
