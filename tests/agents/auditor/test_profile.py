import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet
import pytest
import yaml

from assayline.agents.auditor.corpus.access import open_corpus
from assayline.agents.auditor.profile import table
from assayline.agents.auditor.profile.files import profile_files
from assayline.agents.auditor.profile.rises import steepest_rise
from assayline.agents.auditor.profile.spelling import as_yaml
from assayline.console.actions.scan import scan
from assayline.schemas.config.audit import AuditPlan
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from tests.agents.auditor.corpora import FARM, GERMAN, SECRET, audit_of, records, write

AWKWARD = [
    "'",
    '"',
    "\\",
    "%",
    "_",
    ": ",
    " #",
    "\x1b[2J",
    "\u202e",
    "\xa0",
    "\t",
    "\u2028",
    "\x85",
    "ž",
    "漢",
    "😀",
    "{",
    "--",
]
FOOTER = "All rights are kept by the owner of this page"
TEMPLATE = (
    "Are you looking for the best plumber in {0}? Our team has served the whole region for many years and "
    "knows every street. Call {1} today for a free quote, and we will be at your door within the hour."
)


def prose(rng, words=60):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 8))) for _ in range(words))


def web(seed, count=400):
    """A farm that comes in the third of four crawls, a footer, copies, and lines full of awkward characters."""
    rng = random.Random(seed)
    lines = ["".join(rng.choice(AWKWARD) + prose(rng, 1) for _ in range(7)) for _ in range(4)]
    for row in range(count):
        crawl = 8 + row % 4
        text, url = prose(rng, rng.choice([20, 60, 250])), f"https://{prose(rng, 1)}{row}x.co.uk/{prose(rng, 1)}"
        if crawl == 10 and row % 3 == 0:
            text, url = TEMPLATE.format(prose(rng, 1), row), f"https://{prose(rng, 1)}.web.app/city-{row}.html"
        elif row % 5 == 0:
            text += f"\n{FOOTER}"
        elif row % 5 == 1:
            text = f"{rng.choice(lines)}\n{text}"
        elif row % 5 == 2:
            host = rng.choice(
                ["WWW.it's.org", "a.it's.org", "a_b.com", "x.a_b.com", "x.acb.com", "10.0.0.1", f"n{row}.io"]
            )
            url = rng.choice([f"http://{host}/my_tag/{row}?a.b={row}", f"http://{host}/(1)+'/{row}", None, "nonsense"])
        elif row % 50 == 3:
            text = "the same words"
        language = rng.choice(["eng", "eng", "it's: #1", "007", None])
        yield {"text": text, "url": url, "dump": f"c{crawl}", "language": language, "language_score": rng.random()}


def nested(seed):
    return [{"text": row.pop("text"), "metadata": row} for row in web(seed)]


def chats(seed):
    turns = (
        [{"role": "user", "content": str(row["url"])}, {"role": "assistant", "content": row["text"]}]
        for row in web(seed)
    )
    return [{"messages": messages} for messages in turns]


def pairs(seed):
    return [{"chosen": row["text"], "rejected": "no"} for row in web(seed)]


def chats_as_text(seed):
    return [{"id": row, "messages": json.dumps(chat["messages"])} for row, chat in enumerate(chats(seed))]


def saved(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    else:
        write(path, rows)
    return str(path)


def rows_in(profile):
    return [*profile["rose"], *(row for rows in profile["groups"].values() for row in rows)]


def selectors(profile, kind):
    return [row["selector"] for row in profile["groups"][kind]]


@pytest.mark.parametrize(
    ("seed", "make", "suffix"),
    [
        (0, web, "jsonl"),
        (1, web, "parquet"),
        (2, web, "csv"),
        (3, nested, "parquet"),
        (4, chats, "jsonl"),
        (5, chats_as_text, "csv"),
        (6, pairs, "jsonl"),
    ],
)
def test_a_scan_counts_what_each_row_says(tmp_path, monkeypatch, seed, make, suffix):
    monkeypatch.setattr(table, "_SAMPLE", 250)
    path = saved(tmp_path / f"corpus.{suffix}", list(make(seed)))
    profile = profile_files(Config(), [path], 8)
    rows = [row for row in rows_in(profile) if "estimate" not in row]
    assert len(profile["groups"]["lines"]) >= 4 and profile["groups"]["templates"] and profile["sampled"] < 400
    assert all(as_yaml(row["selector"]).isprintable() for row in rows)
    pasted = "".join(f"- id: f{place}\n  selector: {as_yaml(row['selector'])}\n" for place, row in enumerate(rows))
    config = Config.model_validate({"fields": profile["fields"], "findings": yaml.safe_load(pasted)})
    counted = scan(config, [path], tmp_path / "out", counts_only=True)["findings"]
    assert [counted[f"f{place}"]["hits"] for place in range(len(rows))] == [row["documents"] for row in rows]


def test_what_was_planted_is_found(tmp_path):
    profile = profile_files(Config(), [write(tmp_path / "corpus.jsonl", web(0))], 5)
    groups = profile["groups"]
    assert (profile["documents"], profile["crawls"], profile["fields"]) == (400, 4, {"crawl": "dump"})
    assert (groups["sites"][0]["selector"], groups["sites"][0]["documents"]) == (FARM, 33)
    assert "co.uk" not in [row["name"] for row in groups["sites"]]
    assert [row["documents"] for row in groups["templates"]] == [33]
    assert groups["lines"][0]["selector"] == f"text LIKE '%{FOOTER}%'"
    assert r"regexp_matches(url, '/city-[0-9]+\.html$')" in selectors(profile, "urls")
    assert groups["duplicates"][0]["documents"] == 8
    assert sum(row["documents"] for row in groups["lengths"]) == 400
    (rise,) = profile["rose"]
    assert (rise["selector"], rise["crawl"], rise["in_crawl"], rise["before"]) == (FARM, "c10", 33, 0)


def test_a_small_farm_is_found_by_its_rise_among_larger_sites(tmp_path):
    rows = [
        {"url": f"http://site{row % 9}.org/", "date": f"2024-0{1 + row % 2}-{row % 20 + 10}"} for row in range(1800)
    ]
    rows += [{"url": f"http://{row}.farm.example.com/", "date": "2024-02-11"} for row in range(30)]
    config = Config(fields={"crawl": "substr(date, 1, 7)"})
    profile = profile_files(config, [write(tmp_path / "corpus.jsonl", rows)], 3)
    assert "example.com" not in str(selectors(profile, "sites")) and profile["fields"] == {}
    assert (profile["rose"][0]["selector"], profile["rose"][0]["crawl"]) == ("domain LIKE '%.example.com'", "2024-02")


def test_too_many_crawls_are_counted_and_not_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MOST_CRAWLS", 3)
    profile = profile_files(Config(), [write(tmp_path / "corpus.jsonl", web(0))], 1)
    assert (profile["crawls"], profile["rose"], selectors(profile, "sites")) == (4, [], [FARM])


@pytest.mark.parametrize(
    ("label", "selector"),
    [("eng", "language = 'eng' AND detected_language <> 'en'"), (None, "detected_language = 'de'")],
)
def test_a_stray_language_is_detected(tmp_path, label, selector):
    rows = [{"text": GERMAN if row < 4 else TEMPLATE, "language": label} for row in range(20)]
    path = write(tmp_path / "corpus.jsonl", rows)
    stray = profile_files(Config(), [path], 2)["groups"]["detected"][-1]
    assert (stray["selector"], stray["documents"], stray["estimate"]) == (selector, 4, True)
    with open_corpus([path], Config(), AuditPlan()) as corpus, audit_of(corpus, tmp_path / "out") as call:
        assert call("run_detector", selector=selector)["n_matched"] == 4
        assert "error" in call("run_detector", selector="n_emails < (SELECT max(n_emails) FROM meta)")


def test_chance_and_tiny_crawls_raise_no_alarm():
    rng = random.Random(0)
    sizes = [300, 1, 2, 40, 5, 300, 7, 100]
    alarms = 0
    for _ in range(40):
        groups = [[sum(rng.random() < share for _ in range(size)) for size in sizes] for share in [0.01, 0.05, 0.3] * 5]
        alarms += any(steepest_rise(hits, sizes, len(groups)) for hits in groups)
    assert alarms <= 1
    assert steepest_rise([0, 1, 2], [10_000, 1, 2], 1) is None
    assert steepest_rise([10_000, 12_000], [10**6, 10**6], 1) is None
    assert steepest_rise([1, 2, 60, 60], [500] * 4, 1000).place == 2


@pytest.mark.parametrize(
    ("host", "site"),
    [
        ("a.b.web.app", "web.app"),
        ("a.bbc.co.uk", "bbc.co.uk"),
        ("co.uk", "co.uk"),
        ("10.0.0.1", "10.0.0.1"),
        ("a..", "a.."),
    ],
)
def test_the_registrable_domain(host, site):
    assert table.site_of(host) == site


def test_nothing_to_read_is_refused(tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"text": "cut\n')
    with pytest.raises(UserError, match=r"no record to profile: .*line 1"):
        profile_files(Config(), [str(tmp_path / "bad.jsonl")], 5)


def test_the_command_reads_a_pipe_and_prints_nothing_that_acts_on_a_terminal(cli):
    lines = "".join(json.dumps(row) + "\n" for row in nested(0)) + "not JSON\n"
    printed = cli("profile", "-", input=lines).stdout
    assert printed.replace("\n", "").isprintable()
    assert "fields:\n  url: metadata.url\n  crawl: metadata.dump\n" in printed
    assert f"  {FARM}\n" in printed and "in c10, from 0% to 33% (33 of 100)" in printed
    assert "Left out 1 unreadable record" in printed


def test_the_auditors_profile_is_free_until_it_quotes(call):
    free = call("profile", top=20)
    assert SECRET not in json.dumps(free) and free["budget_left"] == 20
    for row in rows_in(free)[::4]:
        assert call("run_detector", selector=row["selector"])["n_matched"] == row["documents"]
    assert selectors(call("profile", selector=FARM), "sites") == [FARM]
    paid = call("profile", text=True)
    quoting = [*paid["groups"]["lines"], *paid["groups"]["templates"]]
    assert quoting and all(row["name"] in row["example"]["text"] for row in quoting)
    assert paid["budget_left"] == 20 - len({row["example"]["row"] for row in quoting})


def test_a_spent_budget_buys_no_quote(corpus, tmp_path):
    with audit_of(corpus, tmp_path, budget=1) as call:
        call("inspect_document", id="d1")
        answer = call("profile", text=True)
    assert "Kinder" not in json.dumps(answer) and "left out" in answer["note"]


def test_text_under_a_harmless_name_stays_out_of_a_free_profile(corpus_file, tmp_path):
    config = Config(fields={"crawl": "text"}, columns={"lang": "snippet", "url": "'http://a.b/' || completion || '/'"})
    with open_corpus([corpus_file], config, AuditPlan()) as corpus, audit_of(corpus, tmp_path) as call:
        answer = call("profile")
    assert answer["groups"]["sites"] and SECRET not in json.dumps(answer)


def test_counts_on_a_sample_of_the_text_say_so(tmp_path):
    path = write(tmp_path / "corpus.jsonl", web(0))
    with open_corpus([path], Config(), AuditPlan(text_one_in=2)) as corpus, audit_of(corpus, tmp_path / "out") as call:
        groups = call("profile", text=True)["groups"]
    assert groups["lines"][0]["estimate"] and groups["lines"][0]["share"] == pytest.approx(0.18, abs=0.06)
    assert "estimate" not in groups["sites"][0] and sum(row["documents"] for row in groups["lengths"]) == 400


def test_a_sample_shows_the_passage_that_matched(tmp_path):
    filler = "é casinos " * 100
    path = write(tmp_path / "corpus.jsonl", [{**next(records()), "text": f"{filler}Best Casino 50%\nnow {filler}end"}])
    with open_corpus([path], Config(), AuditPlan()) as corpus, audit_of(corpus, tmp_path / "out") as call:
        for selector in (
            "text LIKE '%Best_Casino%now%'",
            "url LIKE '%s%' AND text ILIKE '%best casino%'",
            "text LIKE '%50!%%' ESCAPE '!'",
            "contains(lower(text), 'best casino')",
            "text.contains('Best')",
            "strpos(text, '50%' || chr(10)) > 0",
            r"regexp_matches(text, '\bcasino\b', 'i')",
            "regexp_full_match(text, '(?s).*Best.*')",
            "text LIKE '%absent%' OR NOT text LIKE '%casinos%' OR len(regexp_extract_all(text, '[0-9]+')) > 0",
        ):
            (shown,) = call("sample_documents", selector=selector)["documents"]
            assert "Best Casino" in shown["text"] and shown["offset"] > 800, selector
        assert call("evaluate_detector", selector="text LIKE '%end'")["sample"][0]["text"].endswith("end")
        assert "offset" not in call("sample_documents", selector="n_words > 5")["documents"][0]
