"""However a column's name is spelt, and whatever file holds it, the ledger is the same."""

import random

import pytest

from assayline.console.actions import scan as scanning
from assayline.ledger.log.sampling import are_bare
from assayline.ledger.log.texts import read_text, stored_text
from tests.console.actions.test_scan import scan, timeless, write

SELECTORS = [
    "domain LIKE '%.web.app'",
    '"Language Score" > 0.5',
    "meta_data.TOP_SCORE > 1",
    "n_words < 4",
    "len(TEXT) > 9",
]
SETTINGS = {"findings": [{"id": f"f{number}", "selector": sql} for number, sql in enumerate(SELECTORS)]}


def corpus(spelt):
    """Hits come from few hosts, which widens the guard's limit if the hosts are read."""
    chance = random.Random(0)
    return [
        {
            "crawl": f"2020-{number % 8:02}",
            spelt("url"): f"https://h{chance.randrange(2)}.{chance.choice(['web.app', 'sk', 'sk'])}/",
            spelt("domain"): "own.web.app" if number % 11 == 0 else None,
            spelt("text"): chance.choice(["a b", "a b c d e f", '["a", "b c"]', None]),
            spelt("response"): chance.choice(["yes", None]),
            spelt("n_words"): chance.choice([2, 50, None]),
            spelt("language_score"): chance.random(),
            spelt("meta_data"): {spelt("top_score"): chance.randrange(3)},
        }
        for number in range(400)
    ]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    report = timeless(scan(folder / "out", write(folder / "a.jsonl", corpus(str)), settings=SETTINGS))
    assert all(finding["hits"] for finding in report["findings"].values())
    return report


@pytest.mark.parametrize("seed", range(4))
def test_any_letter_case_gives_the_same_ledger_from_json_lines_and_parquet(tmp_path, monkeypatch, expected, seed):
    def spelt(name):
        chance = random.Random(f"{seed} {name}")
        return "".join(chance.choice([letter, letter.upper()]) for letter in name)

    rows = corpus(spelt)
    assert timeless(scan(tmp_path / "j", write(tmp_path / "a.jsonl", rows), settings=SETTINGS)) == expected
    monkeypatch.setattr(scanning, "count_records", None)
    assert timeless(scan(tmp_path / "p", write(tmp_path / "a.parquet", rows), settings=SETTINGS)) == expected


@pytest.mark.parametrize(
    ("rows", "selector", "fields"),
    [
        ([{"m": {"A": 1, "a": None}}, {"m": {"A": None, "a": 1}}], "m.a = 1", {}),
        ([{"m": {"a": 1}, "M.a": None}, {"m": {"a": None}, "M.a": 1}], "m.a = 1", {}),
        ([{"link": "//a.sk", "URL": None}, {"link": None, "URL": "//a.sk"}], "domain = 'a.sk'", {"url": "link"}),
        ([{"m": {"Top Score": 1}}] * 2, "m.top_score = 1", {}),
    ],
)
def test_one_spelling_stands_in_where_another_is_null(tmp_path, rows, selector, fields):
    settings = {"fields": fields, "findings": [{"id": "f", "selector": selector}]}
    for suffix in ("jsonl", "parquet"):
        report = scan(tmp_path / suffix, write(tmp_path / f"a.{suffix}", rows), settings=settings)
        assert report["findings"]["f"]["hits"] == 2


def test_a_sample_shows_the_text_under_any_spelling():
    assert are_bare([{"url": "u"}, {"text": "t"}, {"TEXT": "t"}, {"Text": None}]) == [True, False, False, True]
    assert read_text(stored_text({"Text": "words", "url": "u"})) == {"text": "words"}
