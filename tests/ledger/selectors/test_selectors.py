import subprocess
import sys

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assayline.ledger.selectors.fields import Field, FieldReader, host_of
from assayline.ledger.selectors.marking import Conditions, Marks, Selectors
from assayline.ledger.selectors.sql import DERIVED, connect
from assayline.ledger.selectors.words import count_words
from assayline.schemas.config.finding import Finding
from assayline.schemas.errors import UserError
from assayline.schemas.record import Record

TYPED = {
    "a": 2,
    "b": 10,
    "score": 1.00001,
    "big": 2**53 + 1,
    "ok": True,
    "url": "https://user@WWW.Farm.web.app:80/a",
    "text": "one two\nthree",
    "tags": ["x", "y"],
    "scores": [1, 2.5],
    "metadata": {"language": "en", "n": 3},
    "messages": [{"role": "user", "content": "hi"}],
    "date": "2023-02-06T09:51:16Z",
}
AS_TEXT = {key: value if isinstance(value, str) else orjson.dumps(value).decode() for key, value in TYPED.items()}


@pytest.mark.parametrize(
    "condition",
    [
        "score > 1.0", "a < b", "a BETWEEN 1 AND b", "a IN (1, 2)", "a = '2'", "a % 2 = 0", "greatest(a, b) = 10",
        "big = 9007199254740993", "big <> 9007199254740992", "ok", "ok = true", "SCORE > 1",
        "domain = 'farm.web.app'", "n_words = 3 AND n_lines = 2 AND n_chars = 13", "length(text) / n_words > 4",
        "text.upper() LIKE 'ONE%'", "substr(text, 1, a) = 'on'", "contains(text, 'two')", "'x' IN tags",
        "list_contains(tags, 'y')", "tags[2] = 'y'", "list_sum(scores) > 3", "list_contains(scores, 2.5)",
        "metadata.language = 'en'", "metadata['n'] + 1 = 4", "metadata->>'language' = 'en'",
        "messages[1].role = 'user'", "len(list_filter(messages, lambda m: m.role = 'user')) = 1",
        "len(list_filter(scores, lambda x: x > 2)) = 1", "year(date) = 2023", "date > DATE '2023-01-01'",
        "date < '2024'", "CAST(a AS INT) = 2", "double_a = 4", "a > 1 -- a comment", "len(tags) = 2",
    ],
)  # fmt: skip
def test_a_condition_means_the_same_on_typed_values_and_on_text(condition):
    assert Conditions([condition], {"double_a": "a * 2"}).test([TYPED, AS_TEXT, {}]) == [[True, True, None]]


def test_a_bad_value_spoils_nothing_else():
    rows = [
        {"x": 2, "s": "7"},
        {"x": "high", "s": "seven"},
        {"x": [1], "s": {}},
        {"x": "nan"},
        {"x": "1,5"},
        {"x": "1,500"},
    ]
    assert Conditions(["x > 1", "x IS NULL", "CAST(s || '' AS INT) = 7"]).test(rows) == [
        [True, None, None, None, True, None],
        [False] * 6,
        [True, None, None, None, None, None],
    ]


def test_an_error_that_try_lets_through_costs_one_answer():
    rows = [{"s": "1"}, {"s": "x"}, {"s": "2"}]
    assert Conditions(["(SELECT CAST(s || '' AS INT)) = 1", "s = 'x'"]).test(rows) == [
        [True, None, False],
        [False, True, False],
    ]


def test_own_fields_and_columns_come_before_derived_ones():
    row = {
        "domain": "own",
        "url": "http://other/",
        "n_words": 7,
        "text": "a",
        "bad": ["p", "q"],
        "metadata.x": 1,
        "v": 3,
    }
    conditions = ["domain = 'own'", "n_words = 7", "n_bad = 2", "metadata.x = 1", "v = 4"]
    assert Conditions(conditions, {"n_bad": "len(bad)", "v": "v + 1"}).test([row]) == [[True]] * 5


VALUES = (
    st.none() | st.booleans() | st.integers(-3, 3) | st.floats(-3, 3) | st.sampled_from(["", "2", "a.sk", [], [1], {}])
)
MIXED = Conditions(["x > 1", "x LIKE '%.sk'", "x = y", "len(y) > 0", "y", "x IS NULL OR y < 0", "'1' IN y"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from("xyX"), VALUES), max_size=12), st.integers(1, 5))
def test_any_batching_gives_equal_answers(rows, size):
    parts = [MIXED.test(rows[start : start + size]) for start in range(0, len(rows), size)]
    assert MIXED.test(rows) == [[answer for part in parts for answer in part[at]] for at in range(7)]


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ("domain LIKE", "syntax error"),
        ("a > 1; SELECT 1", "not one expression"),
        ("a > 1 ORDER BY 1", "not one expression"),
        ("id IN (SELECT id FROM read_csv('ids.csv'))", "cannot read files"),
        ("id IN (SELECT id FROM 'ids.csv')", "reads 'ids.csv'"),
        ("(WITH t AS (FROM batch) SELECT count(*) FROM (WITH batch AS (SELECT 1) FROM batch), t) > 1", "reads 'batch'"),
        ("from_file", "in the column from_file"),
        ("random() < 0.5", "another answer each time"),
        ("date < now()", "another answer each time"),
        ("date < current_date", "another answer each time"),
        ("id IN (SELECT id FROM meta LIMIT 5)", "another answer each time"),
        ("id IN (SELECT id FROM meta USING SAMPLE 5)", "another answer each time"),
        ("count(*) > 1", "aggregates"),
        ("row_number() OVER () > 1", "window"),
        ("score + 1", "not true or false"),
        ("lenght(text) > 1", "lenght"),
        ("regexp_matches(text, '(')", "missing"),
        ("(" * 3000 + "a" + ")" * 3000 + " +", "cannot be used"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_selector_is_refused_when_it_is_loaded(selector, cause):
    with pytest.raises(UserError, match="the selector of mine") as error:
        Selectors([Finding(id="mine", selector=selector)], {"from_file": "(SELECT true FROM read_text('a.txt'))"})
    assert cause in str(error.value)


def test_the_connection_reads_only_its_own_files(tmp_path):
    import duckdb

    mine, other = tmp_path / "mine.csv", tmp_path / "other.csv"
    mine.write_text("a\n1\n"), other.write_text("a\n2\n")
    connection = connect(files=[str(mine)])
    assert connection.execute(f"FROM '{mine}'").fetchall() == [(1,)]
    for query in (f"FROM '{other}'", "SET enable_external_access = true"):
        with pytest.raises(duckdb.Error):
            connection.execute(query).fetchall()


def test_a_long_list_of_hosts():
    hosts = [f"h{number}.sk" for number in range(3000)]
    conditions = [f"domain IN {tuple(hosts)}", " OR ".join(f"domain LIKE '%.{host}'" for host in hosts[:300])]
    assert Conditions(conditions).test([{"domain": "h2999.sk"}, {"url": "//a.h299.sk"}]) == [
        [True, False],
        [False, True],
    ]


def test_a_condition_for_one_record_cannot_need_the_corpus():
    with pytest.raises(UserError, match="one record alone"):
        Conditions(["id IN (SELECT id FROM meta)"])


@pytest.mark.parametrize(
    "condition",
    [
        "id IN (SELECT id FROM meta GROUP BY id HAVING count(*) > 1)",
        "id IN (SELECT id FROM (SELECT id, count(*) AS c FROM docs GROUP BY 1) WHERE c > 1)",
        "EXISTS (SELECT 1 FROM meta AS m WHERE m.id = meta.id AND m.n <> meta.n)",
        "n <> (SELECT avg(n) FROM meta)",
    ],
)
def test_whole_corpus_conditions(condition):
    batches = [[{"id": "a", "n": 1}, {"id": "b", "n": 2}], [{"id": "a", "n": 3}]]
    assert Conditions([condition], whole_corpus=True).over_corpus(batches).ravel().tolist() == [1, 0, 1]


URLS = st.lists(
    st.sampled_from(["http:", "https:", "//", "/", "www.", "WWW.", "a", "B.sk", ".", ":8", "@", "?", "[::1]", " ", "ž"])
)
CONNECTION = connect()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.text(" \n\tab\x85\xa0ž😀\u2020\u2009\u200b\u3000", max_size=200),
    URLS.map("".join),
    st.sampled_from(["", "https://"]),
)
def test_derived_columns_equal_their_sql(text, url, start):
    row = {"text": text, "url": start + url}
    in_sql = CONNECTION.execute(f"SELECT {', '.join(DERIVED.values())} FROM (SELECT $text AS text, $url AS url)", row)
    measured = [FieldReader([row]).values(Field(("text",), kind))[0] for kind in ("words", "size", "lines")]
    assert in_sql.fetchall() == [(host_of(row), *measured)]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text(" \nabž😀", max_size=140), max_size=5), st.integers(1, 40))
def test_word_counts_equal_split(texts, times):
    assert count_words(texts * times) == [len(text.split()) for text in texts * times]


def test_every_unicode_space_separates_words_and_nothing_else_does():
    texts = [f"a{chr(point)}b" for point in range(0x20, 0x11000)]
    assert count_words(texts) == [len(text.split()) for text in texts]


def test_marks_travel_and_are_shared():
    findings = [Finding(id="a", selector="x > 0"), Finding(id="b", selector="x > 1", action="quarantine")]
    marks = Selectors(findings).mark([Record(b"", {"x": x}) for x in (2, 1, 3, None)])
    assert [(one.hits, one.quarantining) for one in marks] == [
        (("a", "b"), ("b",)),
        (("a",), ()),
        (("a", "b"), ("b",)),
        ((), ()),
    ]
    assert marks[0] is marks[2]
    for one in marks:
        loaded = Marks.load(orjson.loads(orjson.dumps(one.dump())))
        assert (loaded.hits, loaded.quarantining, loaded.unusual) == (one.hits, one.quarantining, one.unusual)


def test_without_findings_duckdb_is_not_imported():
    script = (
        "from tests.ledger.harness import *; Ledger().feed([{}]).finish().report(); import sys; print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "assayline.ledger.report.build" in modules and not {"duckdb", "pyarrow", "scipy"} & {*modules}


def test_a_header_in_words_is_the_column_that_a_selector_names():
    selectors = Selectors([Finding(id="high", selector="language_score > 1")])
    records = [Record(b"", {name: "1.5"}) for name in ("Language Score", "language-score", "languagescore")]
    assert [marks.hits for marks in selectors.mark(records)] == [("high",), ("high",), ()]
