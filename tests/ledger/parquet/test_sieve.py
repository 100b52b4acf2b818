"""A count through the sieve equals one in which DuckDB sees every row."""

import random
from contextlib import closing

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from assayline.ledger.log.fold import fold
from assayline.ledger.parquet import count, sifting
from assayline.ledger.parquet.columns import NotColumnar
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.pipeline import Config

TEXTS = ["", "a", "ab", "a.sk", "slo.a.sk", "x.web.app", "web.app", "ž.sk", "žluť", "%", "a_b", "A.SK", "1", "a\0b"]
NUMBERS = [0, 1, 2, 3, -1, 0.1, 2.5, -0.0, 2**53 + 1]
CONSTANTS = ["0", "1", "2", "-1", "0.1", "2.5", "2.50000000000000001", "9007199254740992", "1e0", "NULL"]
PATTERNS = ["%.sk", "slo.%", "%.web.app", "a%k", "ž%", "%ť", "_.sk", "a_b", "ab", "%b%", "", "%a-very-long-suffix.sk"]


def table(chance, size=400):
    """Each column starts with one plain value, so that most selectors' usual state is a miss."""

    def column(plain, values, type):
        values = chance.choice([values, [*values, None]])
        return pa.array([plain if row < 200 else chance.choice(values) for row in range(size)]).cast(type, safe=False)

    texts = [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())]
    integers = [number for number in NUMBERS if type(number) is int]
    floats = [*map(float, NUMBERS), float("nan"), float("inf")]
    columns = {
        "dump": column("CC-0", ["CC-0", "CC-1", ""], chance.choice(texts)),
        "domain": column("plain.com", TEXTS, chance.choice(texts)),
        "lang": column("sk", TEXTS, chance.choice(texts)),
        "n_words": column(0, integers, chance.choice([pa.int64(), pa.int8(), pa.uint64()])),
        "score": column(0.0, floats, chance.choice([pa.float32(), pa.float64()])),
        "flag": column(False, [True, False], pa.bool_()),
    }
    extra = {"url": ["https://www.a.sk/", "nonsense"], "text": ["a b c", ""], "run_id": ["r1", "r2"]}
    return pa.table(columns | {name: column("x", extra[name], pa.string()) for name in extra if chance.random() < 0.3})


def selector(chance, depth=2):
    if depth and chance.random() < 0.5:
        left, right = selector(chance, depth - 1), selector(chance, depth - 1)
        return chance.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left} OR NOT {right})"])
    text, number = chance.choice(["domain", "lang"]), chance.choice(["n_words", "score"])
    first, second = (f"'{word}'" for word in chance.sample(TEXTS[:-1], 2))
    low, high, no = *chance.sample(CONSTANTS, 2), chance.choice(["", "", "NOT "])
    tests = [
        f"{text} {no}LIKE '{chance.choice(PATTERNS)}'",
        f"{text} LIKE '{chance.choice(PATTERNS)}'",
        f"{chance.choice(['starts_with', 'ends_with'])}({text}, {first})",
        f"{text} {chance.choice(['=', '<>'])} {first}",
        f"{text} {no}IN ({first}, {chance.choice([second, 'NULL'])})",
        f"{number} {chance.choice(['=', '<>', '<', '<=', '>', '>='])} {low}",
        f"{number} {no}BETWEEN {low} AND {high}",
        f"{number} {no}IN ({low}, {high})",
        f"{no}flag",
    ]
    return f"({chance.choice(tests)})"


def counter(files, selectors):
    config = Config(format="fineweb", findings=[{"id": f"f{n}", "selector": sql} for n, sql in enumerate(selectors)])
    marker = Selectors(load_findings(config), config.columns)
    return closing(count.ParquetCount(list(map(str, files)), config, marker, False, str(files[0].parent)))


def cells(counting):
    events = counting.count(0.0, lambda *_: None)
    sums = sorted(row for event in map(orjson.loads, events) if event["type"] == "clustering" for row in event["sums"])
    return counting.records, sums, fold(events).add


@pytest.mark.parametrize("seed", range(6))
def test_the_sieve_changes_no_count(tmp_path, monkeypatch, seed):
    chance, compared = random.Random(seed), 0
    for name, size in (("_STRETCH_ROWS", 150), ("_BATCH_ROWS", 70), ("_SIFTED_BYTES", 4000), ("_LARGE_GROUP", 100)):
        monkeypatch.setattr(sifting, name, size)
    # The first rows bear only on speed, and here every selector that can be sieved is to be.
    monkeypatch.setattr(count.ParquetCount, "_usual", lambda self: [0] * len(self._states))
    while compared < 8:
        rows, files = table(chance), [tmp_path / "a.parquet", tmp_path / "b.parquet"]
        for file, part in zip(files, (rows.slice(0, 330), rows.slice(330)), strict=True):
            pq.write_table(part, file, chance.choice([33, 120, 1000]), use_dictionary=chance.random() < 0.7)
        selectors = [selector(chance) for _ in range(chance.choice([1, 1, 2]))]
        with counter(files, selectors) as sieved:
            if sieved._sifter:
                with counter(files, selectors) as whole:
                    whole._sifter = None
                    assert cells(sieved) == cells(whole), selectors
                compared += 1


def test_few_rows_pass_and_equal_ones_are_one(tmp_path):
    hosts = ["a.web.app", "b.sk", "slo.c.com", "d.com", None] * 10
    pq.write_table(pa.table({"dump": ["CC"] * 50, "domain": hosts, "bad": [0] * 49 + [3]}), tmp_path / "a.parquet")
    with counter([tmp_path / "a.parquet"], ["domain LIKE '%.web.app'", "bad > 2 AND domain NOT LIKE '%.sk'"]) as sieved:
        [(rows, crawls)] = sieved._sifter.sifted(*sifting.stretches(str(tmp_path / "a.parquet")))
    passed = {(row["domain"], row["bad"]): row[sifting.WEIGHT] for row in rows.to_pylist()}
    assert (passed, crawls) == ({("a.web.app", 0): 10, (None, 0): 9, (None, 3): 1}, {"CC": 50})


def test_a_text_that_is_not_utf8_is_not_counted_as_a_miss(tmp_path):
    hosts = pa.array([b"a.sk"] * 5000 + [b"\xff.sk"]).view(pa.string())
    pq.write_table(pa.table({"domain": hosts}), tmp_path / "a.parquet", 2500, write_statistics=False)
    with counter([tmp_path / "a.parquet"], ["domain LIKE 'slo.%'"]) as sieved, pytest.raises(NotColumnar, match="UTF8"):
        cells(sieved)


def test_long_texts_in_a_dictionary_are_read_a_few_at_a_time(tmp_path):
    pq.write_table(pa.table({"lang": ["x" * 20_000] * 1000}), tmp_path / "a.parquet")
    with counter([tmp_path / "a.parquet"], ["lang = 'cs'"]) as sieved:
        batches = sieved._sifter._batches(*sifting.stretches(str(tmp_path / "a.parquet")))
        assert max(batch.nbytes for batch in batches) <= sifting._BATCH_BYTES


@pytest.mark.parametrize(
    "options",
    [
        {"data_page_version": "2.0", "compression": "gzip"},
        {"use_dictionary": False, "column_encoding": {"domain": "DELTA_BYTE_ARRAY"}},
        {"dictionary_pagesize_limit": 16, "write_batch_size": 8, "store_schema": False},
    ],
)
def test_however_a_file_is_written(tmp_path, monkeypatch, options):
    monkeypatch.setattr(sifting, "_LARGE_GROUP", 10)
    schema = pa.schema({"dump": pa.string(), "domain": pa.string(), "meta.score": pa.int32()})
    groups = [["b.sk"] * 300, [], [None] * 40, [f"{n % 20}.web.app" for n in range(60)], [""] * 20, []]
    with pq.ParquetWriter(tmp_path / "a.parquet", schema, **options) as writer:
        for hosts in groups:
            writer.write_table(pa.table([[host and "CC" for host in hosts], hosts, [1] * len(hosts)], schema))
    pq.write_table(schema.empty_table(), tmp_path / "b.parquet")
    files, selectors = [tmp_path / "a.parquet", tmp_path / "b.parquet"], ["domain LIKE '%.web.app'", "meta.score > 1"]
    with counter(files, selectors) as sieved, counter(files, selectors) as whole:
        whole._sifter = None
        assert sieved._sifter and cells(sieved) == cells(whole) and sieved.records == 420
