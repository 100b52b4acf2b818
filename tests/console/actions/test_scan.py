import csv
import random

import duckdb
import orjson
import pyarrow as pa
import pyarrow.parquet
import pytest
from pytest import approx

from assayline.console.actions import labelling
from assayline.console.actions import scan as scanning
from assayline.console.actions.results import open_results
from assayline.ledger.labels.draws import Drawer
from assayline.ledger.log import sampling
from assayline.ledger.parquet import shortlist
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from tests.ledger.harness import rows_of

SELECTORS = {
    "farm": "domain LIKE '%.web.app' OR domain = 'slo.a.com'",
    "score": "language_score > 1.0",
    "both": "language_score > 1.0 AND NOT (domain LIKE '%.sk' OR size = 2)",
    "short": "n_words < 4 AND n_chars > 5 AND n_lines = 1",
    "cast": "CAST(id || '' AS INT) % 7 = 0",
    "listed": "len(tags) = 2",
    "spelt": "spelt > 1",
    "alike": "spelt = language",
    "missing": "n_bad_words > 2",
    "twins": "id IN (SELECT id FROM meta GROUP BY id HAVING count(*) > 1)",
}
SETTINGS = {
    "format": "fineweb",
    "findings": [
        *({"id": id, "selector": selector} for id, selector in SELECTORS.items()),
        {"id": "scoped", "selector": "size > 2", "scope": "slk_Latn", "action": "quarantine"},
    ],
    "ledger": {"slices": {"one": "size = 1"}},
}
URLS = ["https://www.a.sk/x", "http://A.web.app", "https://f{}.web.app/", "https://slo.a.com:80/", "nonsense", None]


def corpus(count=900):
    chance = random.Random(0)
    return [
        {
            "id": str(n % (count - 5)) if n % 50 else f"x{n}",
            "dump": f"CC-{n % 7}" if n % 100 else None,
            "url": (url := chance.choice(URLS)) and url.format(chance.randrange(30)),
            "text": "ž word " * chance.randint(1, 4) + str(n) if n % 9 else None,
            "language": chance.choice(["slk", "ces"]),
            "language_score": chance.choice([0.9, 1.0, 1.00001, None]),
            "tags": chance.choice(['["a", "b"]', "[x]", "ab", "[]"]),
            "spelt": chance.choice(["1,5", "1,500", " +2. ", ".5", "1e999", "1_0", "nan", "slk", "2e0"]),
            "size": chance.randint(1, 3),
        }
        for n in range(count)
    ]


def write(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path, row_group_size=200)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.DictWriter(stream, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_bytes(b"\n".join(map(orjson.dumps, rows)))
    return str(path)


def scan(out, *inputs, settings=SETTINGS, **options):
    return scanning.scan(Config(**settings), inputs, out, **options)


def timeless(books):
    return books | {"minutes": None, "incidents": [one["id"] for one in books["incidents"]]}


@pytest.fixture
def by_columns(monkeypatch):
    """Fails the test if the files are read record by record."""
    return lambda: monkeypatch.setattr(scanning, "count_records", None)


def test_every_format_gives_the_same_ledger(tmp_path, by_columns):
    rows = corpus()
    books = timeless(scan(tmp_path / "j", write(tmp_path / "a.jsonl", rows)))
    assert timeless(scan(tmp_path / "c", write(tmp_path / "a.csv", rows))) == books
    by_columns()
    shards = write(tmp_path / "a.parquet", rows[:500]), write(tmp_path / "b.parquet", rows[500:])
    assert timeless(scan(tmp_path / "p", *shards)) == books
    for id in ("score", "twins"):
        query = f"SELECT coalesce(dump, 'default'), count(*) FILTER ({SELECTORS[id]}) FROM meta GROUP BY 1"
        direct = duckdb.sql(f"WITH meta AS (FROM '{tmp_path}/*.parquet') {query}").fetchall()
        assert {name: crawl["hits"] for name, crawl in books["findings"][id]["crawls"].items()} == dict(direct)
    quick = scan(tmp_path / "q", *shards, counts_only=True)["findings"]
    assert all(quick[id]["crawls"] == one["crawls"] for id, one in books["findings"].items())


def test_nested_columns_lists_and_numbers_as_crawls(tmp_path, by_columns):
    rows = [
        {"metadata": {"dump": n % 3, "Score": n / 10}, "bad": ["a"] * (n % 4), "domain": f"h{n % 2}"} for n in range(40)
    ]
    selectors = ["metadata.score > 2", "n_bad >= 2", "list_contains(bad, 'a') AND domain = 'h1'", "crawl = '1'"]
    settings = {
        "fields": {"crawl": "metadata.dump"},
        "columns": {"n_bad": "len(bad)"},
        "findings": [{"id": f"f{n}", "selector": selectors[n % 4]} for n in range(36)],
    }
    books = scan(tmp_path / "j", write(tmp_path / "a.jsonl", rows), settings=settings)
    assert [one["hits"] for one in books["findings"].values()] == [19, 20, 20, 13] * 9
    by_columns()
    assert timeless(scan(tmp_path / "p", write(tmp_path / "a.parquet", rows), settings=settings)) == timeless(books)


def test_parquet_with_odd_columns_is_read_record_by_record(tmp_path):
    settings = {"findings": [{"id": "f", "selector": "score > 1.0"}]}
    texts = write(tmp_path / "a.parquet", [{"score": "1.5"}, {"score": "high"}])
    others = write(tmp_path / "b.parquet", [{"score": 2.0}, {"score": float("nan")}, {"score": 0.0}])
    for name, inputs, expected in (("t", [texts], (1, 1)), ("o", [others], (1, 1)), ("b", [texts, others], (2, 2))):
        finding = scan(tmp_path / name, *inputs, settings=settings)["findings"]["f"]
        assert (finding["hits"], finding["nulls"]) == expected


def test_an_overlong_id_is_quarantined_in_parquet_too(tmp_path):
    rows = [{"id": id, "text": "a b"} for id in ("a", None, "ž" * 4096, "x" * 4097)]
    settings = {"findings": [{"id": "short", "selector": "n_words < 3"}]}
    books = timeless(scan(tmp_path / "p", write(tmp_path / "a.parquet", rows), settings=settings))
    assert (books["totals"]["records"], books["totals"]["quarantine"]) == (4, 1)
    assert books == timeless(scan(tmp_path / "j", write(tmp_path / "a.jsonl", rows), settings=settings))


def test_the_texts_of_a_killed_first_scan_are_deleted(tmp_path):
    (draft := tmp_path / "out" / ".scan-killed").mkdir(parents=True)
    (draft / "texts.sqlite").write_text("a sampled text")
    scan(tmp_path / "out", write(tmp_path / "a.jsonl", corpus(20)))
    assert not list((tmp_path / "out").glob(".scan-*"))


def test_parquet_samples_are_those_that_a_sampler_would_keep(tmp_path, by_columns, monkeypatch):
    by_columns()
    monkeypatch.setattr(shortlist, "_SLACK", 0)
    monkeypatch.setattr("assayline.ledger.parquet.count._BATCH", 100)
    rows, pools = corpus(), []
    path = write(tmp_path / "a.parquet", rows)
    for size in (1000, 6):
        for kind in sampling.SIZES:
            monkeypatch.setitem(sampling.SIZES, kind, size)
        scan(tmp_path / str(size), path)
        with open_results(None, tmp_path / str(size)) as results:
            drawer = Drawer(results.cells(), "1")
            series = drawer.counts.findings["score"]
            asked = [(series,), (series, "words"), (series, "documents", "CC-3"), ("control",)]
            pools.append([drawer.pool(*one)[:6] for one in asked])
            labelling.draw(results, labelling.SheetRequest(["score"], 6), tmp_path / "s.csv")
        assert all(rows[int(row["text"].split()[-1])]["language_score"] > 1 for row in rows_of(tmp_path / "s.csv"))
    assert pools[0] == pools[1] and all(len(pool) == 6 for pool in pools[0])


def test_unreadable_rows_are_counted_and_measure_nothing(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"language_score": 2}\n{"cut\n[1]\n{"language_score": 0}\n')
    books = scan(tmp_path / "out", str(tmp_path / "a.jsonl"))
    assert books["reasons"] == {"input.invalid_json": 1, "input.not_an_object": 1}
    assert (books["totals"]["records"], books["findings"]["score"]["prevalence"]) == (4, approx(0.5))


def test_a_scan_that_fails_leaves_no_ledger_and_a_finished_one_is_kept(tmp_path):
    good = write(tmp_path / "a.parquet", corpus())
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-100])
    with pytest.raises(UserError, match=r"b\.parquet cannot be read"):
        scan(tmp_path / "out", good, str(tmp_path / "b.parquet"))
    assert not list((tmp_path / "out").iterdir())
    books = timeless(scan(tmp_path / "out", good))
    with pytest.raises(UserError, match=r"b\.parquet cannot be read"):
        scan(tmp_path / "out", good, str(tmp_path / "b.parquet"))
    assert timeless(scan(tmp_path / "out", good)) == books


@pytest.mark.parametrize("settings", [SETTINGS, {}])
def test_an_empty_corpus(tmp_path, settings):
    pyarrow.parquet.write_table(pa.Table.from_pylist(corpus()).slice(0, 0), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").touch()
    for name in ("a.parquet", "a.jsonl"):
        assert scan(tmp_path / name[2:], str(tmp_path / name), settings=settings)["totals"]["records"] == 0
