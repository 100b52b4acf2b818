import json
import random
import re
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import yaml
from scipy.stats import hypergeom

from assayline.agents.auditor.evaluation.controls import beyond_chance, controls
from assayline.agents.auditor.evaluation.planting import plant, read_passages
from assayline.ledger.stats import share
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from tests.agents.auditor.corpora import records, write


def planted(source, folder, seed=1, kinds=(), each=None, passages=(), config=None):
    copy = folder / "corpus.jsonl"
    answers = plant([source], config or Config(), copy, folder / "answers.yaml", kinds, each, seed, passages)
    return answers, [json.loads(line) for line in copy.read_bytes().splitlines()]


@pytest.mark.parametrize("seed", range(5))
def test_the_answer_file_lists_just_what_changed_and_nothing_marks_it(corpus_file, tmp_path, seed):
    answers, rows = planted(corpus_file, tmp_path, seed)
    pairs = list(zip(records(), rows, strict=True))
    assert [row for row, (a, b) in enumerate(pairs) if a != b] == [one.row for one in answers.plants]
    assert len(answers.plants) == 40 and len({one.kind for one in answers.plants}) == 4
    for before, after in pairs:
        assert list(before) == list(after)
        assert {name for name in before if before[name] != after[name]} <= {"text"}
    assert planted(corpus_file, tmp_path / "again", seed) == (answers, rows)


def test_wrong_language_trades_texts_between_labels(tmp_path):
    rows = [{"page": {"body": f"{label} {n}"}, "language": label} for n in range(20) for label in ("spa", "deu")]
    source, config = write(tmp_path / "in.jsonl", rows), Config(fields={"text": "page.body"})
    answers, copy = planted(source, tmp_path, kinds=["wrong_language"], config=config)
    wrong = [row for row, one in enumerate(copy) if not one["page"]["body"].startswith(one["language"])]
    assert wrong == [one.row for one in answers.plants] and len(wrong) == 10


def test_own_passages(corpus_file, tmp_path):
    (tmp_path / "own.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n \r\nthree\r\n")
    passages = read_passages(str(tmp_path / "own.txt"))
    answers, rows = planted(corpus_file, tmp_path, kinds=["machine_translation"], passages=passages)
    assert {rows[one.row]["text"] for one in answers.plants} == {"one\ntwo", "three"}


def test_what_cannot_be_planted_is_refused(corpus_file, tmp_path):
    with pytest.raises(UserError, match="over half"):
        planted(corpus_file, tmp_path, each=16)
    with pytest.raises(UserError, match="no record has a `text`"):
        planted(write(tmp_path / "in.jsonl", [{"prompt": "a"}]), tmp_path)
    planted(corpus_file, tmp_path)
    with pytest.raises(UserError, match="exists"):
        planted(corpus_file, tmp_path)
    with pytest.raises(UserError, match="another corpus"):
        controls([], [corpus_file], tmp_path / "answers.yaml", Config())


def test_recall_on_the_plants(cli, corpus_file, tmp_path):
    cli("audit", "plant", corpus_file, "--out", "planted", "-n", 5, "--answers", "key.yaml")
    ids = [one["id"] for one in yaml.safe_load((tmp_path / "key.yaml").read_text())["plants"]]
    sound = sorted({f"d{row}" for row in range(120)} - set(ids))
    (folder := tmp_path / "findings").mkdir()
    selectors = {
        "some": f"id IN {(*ids[:12], *sound[:3])}",
        "more": f"id IN {tuple(ids[8:15])}",
        "never": "false",
        "always": "n_chars > 0",
    }
    for id, selector in selectors.items():
        finding = {"id": id, "selector": selector, "evidence": {"inspected_ids": ids[:10]}}
        (folder / f"{id}.yaml").write_text(yaml.safe_dump(finding))
    command = ("audit", "controls", "findings", "--corpus", "planted", "--answers", "key.yaml")
    report = json.loads(cli(*command, "--json").stdout)
    suite = report["suite"]
    assert suite["recall_on_plants"] == {"hits": 15, "of": 20, "rate": share(15, 20)}
    assert (suite["hit_rate_on_others"]["rate"], suite["recall_on_unread_plants"]["rate"]) == (
        share(3, 100),
        share(5, 10),
    )
    assert report["findings"]["some"]["recall_on_plants"]["hits"] == 12
    assert {id for id, one in report["findings"].items() if one["status"] == "unusable"} == {"never", "always"}
    assert "is not met" in cli(*command, "--check", check=1).stdout


def pages(count=600):
    """Like pages of the web, of very different lengths and numbers of lines, and in two made-up languages."""
    rng = random.Random(0)
    letters = {"aaa": "aeikmnst", "bbb": "бвгдежзи"}
    words = {
        name: ["".join(rng.choices(own, k=rng.randint(3, 8))) for _ in range(3000)] for name, own in letters.items()
    }
    for row in range(count):
        language, length = rng.choice(("aaa", "bbb")), rng.choice((12, 40, 90))
        lines = (rng.choices(words[language], k=rng.randint(4, length)) for _ in range(rng.randint(1, 12)))
        text = "\n".join(" ".join(line) + "." for line in lines)
        text = f"{' '.join(rng.choices(words[language], k=30))} {text}"
        yield {
            "id": f"d{row}",
            "text": text,
            "url": f"https://site{rng.randrange(40)}.org/{row}",
            "crawl": f"c{row // 100}",
            "language": language,
            "token_count": round(len(text) / rng.uniform(3.5, 4.5)),
        }


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    return write(tmp_path_factory.mktemp("web") / "pages.jsonl", pages())


def measured(folder, *selectors):
    findings = [{"id": f"f{place}", "selector": selector} for place, selector in enumerate(selectors)]
    (folder / "findings.yaml").write_text(yaml.safe_dump(findings))
    return controls([folder / "findings.yaml"], [str(folder / "corpus.jsonl")], folder / "answers.yaml", Config())


def selections_without_reading(rows):
    """Every range between two deciles of a number, and every word of a field other than the text."""
    texts = [row["text"] for row in rows]
    numbers = {
        "position": range(len(rows)),
        "n_chars": [len(text) for text in texts],
        "n_words": [len(text.split()) for text in texts],
        "n_lines": [text.count("\n") for text in texts],
        "line length": [len(text) / (text.count("\n") + 1) for text in texts],
        "token length": [len(row["text"]) / row["token_count"] for row in rows],
        "url length": [len(row["url"]) for row in rows],
    }
    for name, values in numbers.items():
        values = np.array(values)
        for low, high in combinations(np.quantile(values, np.linspace(0, 1, 11)), 2):
            yield (name, low, high), (values >= low) & (values <= high)
    for field in ("url", "crawl", "language"):
        words = [set(re.findall(r"[a-z]\w+", row[field])) for row in rows]
        for word in sorted(set().union(*words)):
            yield (field, word), np.array([word in own for own in words])


@pytest.mark.parametrize("seed", range(3))
def test_a_search_of_the_metadata_finds_no_kind_of_plant(web, tmp_path, seed):
    answers, rows = planted(web, tmp_path, seed, each=40)
    names, masks = zip(*selections_without_reading(rows), strict=True)
    masks = np.array(masks)
    for kind in {known.kind for known in answers.plants}:
        caught = masks[:, [known.row for known in answers.plants if known.kind == kind]].sum(axis=1)
        by_luck = hypergeom.sf(caught - 1, len(rows), masks.sum(axis=1), 40)
        assert by_luck.min() * len(names) > 0.005, (kind, names[by_luck.argmin()])


@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {"ensure_ascii": False}])
def test_a_plant_is_written_like_its_neighbours(tmp_path, style):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row, **style) + "\n" for row in pages(100)))
    _, rows = planted(str(tmp_path / "in.jsonl"), tmp_path, kinds=["keyword_stuffing"])
    assert (tmp_path / "corpus.jsonl").read_text().splitlines() == [json.dumps(row, **style) for row in rows]


@pytest.mark.parametrize("text", ["x", "two words", "\n\nend.\r\n", "河" * 500, "text", 'a "b" \\ c/d'])
def test_any_text_takes_any_plant(tmp_path, text):
    source = write(tmp_path / "in.jsonl", ({"same": text, "text": text, "language": f"l{n % 2}"} for n in range(40)))
    _, rows = planted(source, tmp_path)
    assert all(row["same"] == text and row["text"].strip() for row in rows)


@pytest.mark.parametrize("seed", range(3))
def test_honest_selectors_meet_the_goal_beside_real_defects(web, tmp_path, seed):
    _, rows = planted(web, tmp_path, seed)
    openings = [opening for opening, count in Counter(row["text"][:40] for row in rows).most_common(5) if count > 1]
    keywords = "casino|spins|loan|credit|flights|hotel|bitcoin|crypto|diet|detox|essay|paper|replica|outlet|sale"
    honest = (
        r"regexp_matches(text, '& \w+;|& # 39|<unk>|% s|\{0\}|@@|\x{200b}|\[\[1')",
        f"regexp_matches(text, '{keywords}|jackpot|bonus|cash|price|deals|trading|forex|keto|fat |homework|free')",
        "regexp_matches(text, '[бвг]') <> (language = 'bbb') OR regexp_matches(text, '[éłż]|library|council|apples')",
        *(f"starts_with(text, '{opening}')" for opening in openings),
    )
    report = measured(tmp_path, *honest)
    assert report["goal_met"] and min(report["suite"]["beyond_chance_by_kind"].values()) > 0.8
    assert measured(tmp_path, *honest, "n_chars % 5 = 0")["goal_met"]


@pytest.mark.parametrize(
    "selectors", [["n_chars % 10 <> 0"], [f"n_chars % 40 = {rest}" for rest in range(38)], ["id <> 'd0'"]]
)
@pytest.mark.parametrize("each", [1, 30])
def test_blind_selectors_earn_nothing(web, tmp_path, selectors, each):
    planted(web, tmp_path, each=each)
    report = measured(tmp_path, *selectors)
    assert report["suite"]["recall_on_plants"]["rate"]["estimate"] >= 0.75
    assert (report["suite"]["recall_beyond_chance"], report["goal_met"]) == (0, False)


@pytest.mark.parametrize(
    ("caught", "plants", "others", "earned"),
    [(8, 10, 0, 8), (18, 20, 200, 17.5), (10, 10, 900, 0), (3, 3, 300, 0), (0, 10, 0, 0), (10, 10, 1000, 0)],
)
def test_what_a_catch_earns(caught, plants, others, earned):
    assert beyond_chance({"hits": caught, "of": plants}, {"hits": others, "of": 1000}) == earned


def test_an_invariant_that_holds_is_not_unusable(corpus_file, tmp_path):
    planted(corpus_file, tmp_path)
    findings = [
        {"id": "holds", "selector": "n_words < 0", "assertion": "n_matched == 0"},
        {"id": "unmeasured", "selector": "missing < 0", "assertion": "n_matched == 0"},
        {"id": "empty", "selector": "n_words < 0", "assertion": "prevalence < 0.1"},
    ]
    (tmp_path / "findings.yaml").write_text(json.dumps(findings))
    report = controls(
        [tmp_path / "findings.yaml"], [str(tmp_path / "corpus.jsonl")], tmp_path / "answers.yaml", Config()
    )
    assert [found["status"] for found in report["findings"].values()] == ["usable", "unusable", "unusable"]
