"""The judge, the task gates, sheets and the auditor read a record of any shape."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from assayline.agents.auditor.corpus.documents import text_of
from assayline.agents.gates.attempts import read_attempts
from assayline.agents.gates.coverage import Coverage
from assayline.agents.gates.sandbox.task import Task
from assayline.agents.judge.rubric import Question
from assayline.agents.when import When
from assayline.ledger.log.sampling import are_bare
from assayline.ledger.log.texts import read_text, sheet_text, stored_text
from assayline.schemas.config.gates import CoverageConfig
from assayline.schemas.config.judge import Rubric
from assayline.schemas.config.pipeline import Config
from assayline.schemas.record import Parser
from tests.schemas.test_shapes import ASK, DONE, OPENAI, WITH_TOOLS

PAIR = {"conversations": [ASK], "chosen": "No.", "rejected": "Eh."}
NEGATIVE = {"prompt": "Rain?", "completion": "I cannot say.", "label": False}


def record(row):
    return Parser().parse(json.dumps(row).encode())


@pytest.mark.parametrize("row", [{"prompt": "Rain?", "response": "No."}, {"messages": [ASK, DONE]}, PAIR])
def test_the_judge_is_sent_what_stored_votes_were_cast_on(row):
    sent = "<user-756333>\nRain?\n</user-756333>\n<assistant-756333>\nNo.\n</assistant-756333>\n\nDoes the assistant"
    assert Question(Rubric()).text(record(row)).startswith(sent)
    assert Question(Rubric(prompt="{prompt} {response}")).shown(record(row)) == "PROMPT:\nRain?\n\nRESPONSE:\nNo."


def test_the_judge_sees_every_part_and_a_sample_keeps_them():
    row = OPENAI | {"system": "Be brief.", "context": "It is May.", "images": ["sky.png"]}
    shown = Question(Rubric()).shown(record(row))
    for part in ("Be brief.", "It is May.", "Looks up", "[image", "Look.", 'sky({"city":"Oslo"})', "dry"):
        assert part in shown
    assert Question(Rubric()).shown(record(read_text(stored_text(row)))) == shown


def test_sheets_and_the_auditor_read_a_pair():
    assert are_bare([PAIR, {"instruction": "i"}, {"url": "u"}]) == [False, False, True]
    assert sheet_text(read_text(stored_text(PAIR))) == "[messages]\nuser: Rain?\n\nassistant: No.\n\n[rejected]\nEh."
    assert text_of(record(PAIR)) == "Rain?\n\nNo.\n\nEh."


@pytest.mark.parametrize(
    ("judge", "skips"),
    [
        ({"rules": "all"}, [True, False]),
        ({"rules": "all", "when": "kind = 'chat'"}, [True, False]),
        ({"rules": "all", "when": "label IS NOT NULL"}, [False, True]),
        ({"model": "m", "base_url": "http://127.0.0.1:1", "rubric": {"prompt": "In English?"}}, None),
    ],
)
def test_only_our_own_question_spares_a_negative(judge, skips):
    assert When(Config(judge=judge)).skipped([NEGATIVE, PAIR]).get("judge") == skips


@pytest.mark.parametrize("shape", WITH_TOOLS)
def test_coverage_and_attempts_read_every_shape(shape):
    row = WITH_TOOLS[shape]
    coverage = Coverage(CoverageConfig(required_behaviours=["tool_use"], forbid_duplicate_behaviour_signature=True))
    tried = {
        "attempts": [{"passed": True, "messages": row.get("messages") or row.get("conversations") or row["output"]}]
    }
    for given in (row, tried):
        assert coverage.check(record(given)).measured == {"behaviours": ["tool_use"], "signature": "sky:ok"}
    assert read_attempts(record(tried))[0].steps == 2


@pytest.mark.parametrize("field", ["solution", "response"])
def test_a_draft_in_the_reasoning_is_not_run(field):
    draft = "<think>\n```python\nreturn x\n```\n"
    for reply, code in ((draft + "</think>\n```python\nx = 1\n```", "x = 1\n"), (draft, "")):
        assert Task.of(record({"prompt": "p", field: reply, "tests": "assert x"})).solution == code


def test_joined_fields_in_run_scan_and_export(cli, tmp_path):
    rows = [{"a": "Name a", "b": thing, "reply": "Done."} for thing in ("river", "hill")]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    config = {"fields": {"prompt": ["a", "b"], "response": "reply"}, "judge": {"rules": "all"}}
    (tmp_path / "assayline.yaml").write_text(json.dumps(config))
    cli("run", "in.parquet", "--out", "out")
    cli("export", "--from", "out", "--where", "prompt LIKE 'Name a%river'", "--out", "kept.jsonl")
    assert json.loads((tmp_path / "kept.jsonl").read_text()) == rows[0]
    (manifest,) = tmp_path.glob("kept*manifest*")
    assert json.loads(manifest.read_text())["selection"]["fields"] == config["fields"]
    cli("scan", "in.parquet", "--out", "scanned")
    assert json.loads(cli("ledger", "--from", "scanned", "--json").stdout)["totals"]["accepted"] == 2
