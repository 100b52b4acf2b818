import os
import random
import subprocess
import sys
import time
import tracemalloc

import pytest

from assayline.agents.gates.novelty.gate import Novelty, compared_text
from assayline.agents.gates.novelty.jit import Engine
from assayline.agents.gates.tokens import fold, token_pattern, tokens_of
from assayline.schemas.config.pipeline import load_config
from assayline.schemas.config.text_gates import NoveltyConfig
from assayline.schemas.errors import BadRecord, UserError
from tests.agents.gates.samples import record, sentences

BOTH = {"max_ngram_overlap": 0.35, "min_edit_distance_ratio": 0.4}


def admitted(texts, **settings):
    novelty, ids = Novelty(NoveltyConfig(**settings or BOTH)), [f"t{n}" for n in range(len(texts))]
    return novelty.suite().admit(novelty.prepare(texts), ids, ids)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Sort my_list, 2x!", ["sort", "my", "list", "2x"]),
        ("ＳＴＲＡẞＥ cafe\u0301", ["strasse", "café"]),
        ("बारिश पर कविता।", ["बारिश", "पर", "कविता"]),
        ("用Python写かな", ["用", "python", "写", "か", "な"]),
        ("ไทย 한국어", ["ไ", "ท", "ย", "한국어"]),
    ],
)
def test_tokens(text, tokens):
    assert tokens_of(text) == tokens


def test_tokens_are_those_of_the_token_pattern():
    chance, usual = random.Random(0), "abcXYZ019 \n_-’éİßж漢字かก\u0301\xa0\u2028\x1c\x85ﬁ½😀\ud800"
    for _ in range(3000):
        text = "".join(chance.choices([*usual, *map(chr, chance.sample(range(0x1FFFF), 6))], k=chance.randrange(30)))
        assert tokens_of(text) == token_pattern().findall(fold(text)), ascii(text)


@pytest.mark.parametrize(
    ("texts", "kept"),
    [
        (["cat", "dog", "cat"], [True, True, False]),
        (["बारिश पर एक कविता लिखिए"] * 2, [True, False]),
        (["请写一首关于春天的诗", "请写一首关于秋天的诗"], [True, False]),
        (["???", "!!!", "🙂", "???"], [True, True, True, False]),
    ],
)
def test_known_cases(texts, kept):
    assert [match is None for match in admitted(texts)] == kept


def test_reasons_name_the_task_and_both_scores():
    _, match = admitted(["a b c d e f", "a b c d e x"])
    scores = {"match": "t0", "overlap": 0.6, "edit_ratio": 1 / 6}
    assert match.reasons() == [
        {"code": "novelty.overlap", "message": "overlap 0.60 with t0 is above 0.35", "limit": 0.35} | scores,
        {
            "code": "novelty.edit_distance",
            "message": "edit distance ratio 0.17 to t0 is below 0.4",
            "limit": 0.4,
        }
        | scores,
    ]


def test_a_score_on_the_limit_passes():
    assert admitted(["a b c d e", "a x c y e"], min_edit_distance_ratio=0.4) == [None, None]
    assert admitted(["a b c d e f", "a b c d e x"], max_ngram_overlap=0.6) == [None, None]


def test_a_message_never_shows_a_score_as_equal_to_its_limit():
    _, match = admitted(["a b c d", "a b c x"], max_ngram_overlap=0.33)
    assert match.reasons()[0]["message"] == "overlap 0.333 with t0 is above 0.33"


def test_ignored_text_is_left_out_however_it_is_written():
    texts = [
        "Answer the following question, please: why is the sky blue?",
        "ANSWER the following question please\nwho wrote Emma?",
        "Who wrote Emma? Answer the following question, please.",
    ]
    matches = admitted(texts, **BOTH, ignore=["answer the", "Answer the following question, please:", "---"])
    assert matches[:2] == [None, None]
    assert (matches[2].id, matches[2].overlap, matches[2].edit_ratio) == ("t1", 1, 0)


def test_ignoring_takes_whole_tokens_and_never_a_whole_text():
    assert admitted(["cats sleep", "s sleep"], **BOTH, ignore=["cat"]) == [None, None]
    matches = admitted(["one line", "other words", "one line"], **BOTH, ignore=["one line", "other words"])
    assert [match and match.id for match in matches] == [None, None, "t0"]


def test_compared_text():
    chat = [{"from": "system", "value": "s"}, {"from": "human", "value": "u"}, {"from": "human", "value": "v"}]
    assert compared_text(record(prompt="p", context="c", text="t")) == "c\n\np"
    assert compared_text(record(prompt=" ", messages=chat, text="t")) == "u\n\nv"
    assert compared_text(record(text="t")) == "t"
    for fields in ({"topic": "q"}, {"prompt": ""}, {"prompt": 7}):
        with pytest.raises(BadRecord, match="prompt"):
            compared_text(record(**fields))


def test_memory_is_flat_while_texts_come_and_go():
    novelty = Novelty(NoveltyConfig(**BOTH), Engine(0))
    suite = novelty.suite()

    def churn(rounds):
        for number in rounds:
            keys = [f"{number}.{n}" for n in range(100)]
            suite.admit(novelty.prepare(sentences(100, seed=number)), keys, keys)
            for n in range(100):
                suite.remove(f"{number - 1}.{n}")

    churn(range(20))
    tracemalloc.start()
    churn(range(20, 150))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(suite) == 100
    assert held < 400_000  # The tokens alone of all that passed through are over 1 MB.


SCRIPT = """
import sys
from assayline.agents.gates.novelty import jit as engine
from assayline.agents.gates.novelty import gate as novelty
gate = novelty.Novelty(novelty.NoveltyConfig(max_ngram_overlap=0.35))
texts = [f"task number {n} of {n + 1}" for n in range(int(sys.argv[1]))]
assert gate.suite().admit(gate.prepare(texts), texts, texts).count(None) == len(texts)
kernels = engine.compiled(engine.kernels.ENTRIES, engine.kernels.HELPERS).values() if "numba" in sys.modules else ()
print("numba" in sys.modules, sum(len(kernel.stats.cache_misses) for kernel in kernels))
"""


def in_a_new_process(count, **environment):
    command = [sys.executable, "-c", SCRIPT, str(count)]
    return subprocess.check_output(command, env=os.environ | environment, text=True).split()


def test_a_small_job_does_not_load_the_compiler():
    assert in_a_new_process(50) == ["False", "0"]


def test_a_large_job_compiles_only_the_first_time():
    in_a_new_process(20_000)
    assert in_a_new_process(20_000) == ["True", "0"]


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("novelty: {}", "names no check"),
        ("novelty: {ignore: [x]}", "names no check"),
        ("novelty: {max_ngram_overlap: 35}", "less than or equal to 1"),
        ("novelty: {max_ngram_overlap: .nan}", "max_ngram_overlap"),
        ("novelty: {min_edit_distance_ratio: yes}", "min_edit_distance_ratio"),
        ("contamination: {}", "benchmarks is required"),
        ("contamination: {benchmarks: []}", "at least 1"),
        ("contamination: {benchmarks: [b], max_containment: 1}", "less than 1"),
    ],
)
def test_bad_settings(tmp_path, block, message):
    (path := tmp_path / "assayline.yaml").write_text(f"gates:\n  {block}\n")
    with pytest.raises(UserError, match=f"line 2.*{message}"):
        load_config(path)


def test_texts_of_2_mb_are_decided_exactly_or_refused_within_seconds():
    chance = random.Random(0)
    first, second = (chance.choices("abcdefghijklmnopqrstuvwxyz", k=10**6) for _ in range(2))
    texts = [" ".join(text) for text in (first, second, first[:-100], [f"w{n}" for n in range(250_000)])]
    admitted(["a b " * 20_000] * 2)  # Compiles.
    started = time.process_time()
    _, related, copy, unrelated = admitted(texts, **BOTH)
    assert [(reason["code"], reason["edit_ratio"]) for reason in related.reasons()] == [("novelty.overlap", None)]
    assert (copy.id, copy.edit_ratio, unrelated) == ("t0", 100 / 10**6, None)
    _, related = admitted(texts[:2], min_edit_distance_ratio=0.4)
    assert [(reason["code"], reason["match"]) for reason in related.reasons()] == [("input.too_large", "t0")]
    assert time.process_time() - started < 30
