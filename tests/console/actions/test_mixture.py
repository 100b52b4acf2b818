import json

import pytest
from tokenizers import Tokenizer, Truncation, models, pre_tokenizers

from assayline.console.actions.experiments.mixture import Experiment, add_experiment, mixture, read_mixture
from assayline.console.actions.experiments.numbers import amount
from assayline.schemas.errors import UserError
from tests.agents.auditor.corpora import write

SEARCH = [Experiment("", 100, 100 * ratio, 1000, score) for ratio, score in ((1, 0.5), (2, 0.7), (4, 0.6))]


@pytest.mark.parametrize(
    ("later", "carried"),
    [
        ([(200, 9_999)], []),
        ([(200, 10_000)], [10]),
        ([(300, 70_000)], [70]),
        ([(401, 70_000)], [70]),
        ([(900, 70_000)], []),
        ([(200, 70_000), (300, 70_000)], []),
        ([(100, 9_000), (300, 9_000), (200, 70_000)], []),
    ],
)
def test_a_ratio_carried_ten_times_beyond_its_search_is_flagged(later, carried):
    report = mixture(SEARCH + [Experiment("", 100, auxiliary, scale, 0.8) for auxiliary, scale in later])
    assert [one["times"] for one in report["carried"]] == carried
    assert report["scales"][0]["best_ratio"] == 2


def test_the_best_ratio_follows_the_metric():
    assert mixture(SEARCH, lower_is_better=True)["scales"][0]["best_ratio"] == 1


@pytest.mark.parametrize("cell", ["250000", "250,000", "250.000", "250 000", "2.5E+05", "250k", "0,25M", "250000.0"])
def test_amounts(cell):
    assert amount(cell, "here") == 250_000


def test_the_table(tmp_path):
    table = tmp_path / "mixtures.csv"
    table.write_text("Name;Target tokens;Auxiliary tokens;Scale;Score;Note\nold;1.000;2.000;1,5B;0,25;mine\n")
    add_experiment(table, Experiment("plan", 10, 30, 100, None), "words")
    add_experiment(table, Experiment("plan", 10, 30, 100, -1.5), "words")
    assert read_mixture(table) == [
        Experiment("old", 1000, 2000, 1_500_000_000, 0.25),
        Experiment("plan", 10, 30, 100, -1.5),
    ]
    assert "mine" in table.read_text()
    with pytest.raises(UserError, match="already has a score"):
        add_experiment(table, Experiment("plan", 10, 30, 100, 2), "words")
    with pytest.raises(UserError, match="do not compare"):
        add_experiment(table, Experiment("", 10, 30, 100, 2), "gpt2")
    table.write_text("target_tokens,auxiliary_tokens,scale,score,version\n1,1,1,1,2\n")
    with pytest.raises(UserError, match="newer"):
        read_mixture(table)


def test_tokens_are_counted_in_accepted_records(cli, tmp_path):
    texts = [("slk", "a b, c"), ("ces", "d e f g h i"), ("ces", "spam spam")]
    write(tmp_path / "in.jsonl", ({"language": language, "text": text} for language, text in texts))
    (tmp_path / "assayline.yaml").write_text("findings: [{id: spam, selector: text = 'spam spam', action: quarantine}]")
    cli("run", "in.jsonl", "--out", "out")
    record = ("mixture", "record", "--from", "out", "--target", "language = 'slk'", "--scale", "1B", "--score", 1)
    cli(*record, "words.csv")
    report = json.loads(cli("mixture", "report", "words.csv", "--json").stdout)
    assert report["scales"][0]["ratios"][0]["ratio"] == 2
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer, tokenizer.truncation = pre_tokenizers.Whitespace(), Truncation(max_length=2)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    cli(*record, "tokens.csv", "--tokenizer", "tokenizer.json")
    assert read_mixture(tmp_path / "tokens.csv") == [Experiment("", 4, 6, 10**9, 1)]


def test_a_name_and_a_unit_are_the_same_in_any_unicode_form(tmp_path):
    add_experiment(tmp_path / "a.csv", Experiment("m\u00e9lange", 100, 200, 1000, None), "mod\u00e8le")
    add_experiment(tmp_path / "a.csv", Experiment("me\u0301lange", 100, 200, 1000, 0.5), "mode\u0300le")
    assert [experiment.score for experiment in read_mixture(tmp_path / "a.csv")] == [0.5]
