"""Revisions in a folder whose configuration has changed since the run."""

import json
import signal

import pytest

from tests.agents.judge.fake_endpoint import FakeEndpoint
from tests.agents.test_run import GATE, NOVELTY
from tests.files import configure, read_lines, sentence, write_lines
from tests.kafka import wait_for


def standing(cli, route):
    lines = cli("export", "--from", "out", "--route", route, "--verdicts", "--out", "-").stdout.splitlines()
    return {one["id"]: [why["code"] for why in one["reasons"]] for one in (json.loads(x)["verdict"] for x in lines)}


def test_a_ruling_admits_only_what_passes_the_gates_last_used(cli, tmp_path):
    (tmp_path / "mine.py").write_text(GATE.replace("words, 1", "words, 0"))
    tasks = [
        {"id": "long", "prompt": sentence(1), "response": "[split]"},
        {"id": "short", "kind": "new", "prompt": "three words here", "response": "[split]"},
        {"id": "mended", "prompt": "a b c d e f", "response": "[split]"},
    ]
    with FakeEndpoint() as judge:

        def limit(**gate):
            gates = NOVELTY | {"custom": [{"name": "length", "use": "mine:Long", **gate}]}
            configure(tmp_path, gates=gates, judge={"model": "m", "base_url": judge.url})

        limit(options={"words": 10}, when="kind IS NULL")
        cli("run", write_lines(tmp_path / "tasks.jsonl", tasks), "--out", "out")
        limit(options={"words": 5})
        cli("replay", "--from", "out")
    (tmp_path / "assayline.yaml").unlink()
    cli("revote", "--from", "out", "--max-flags", 4)
    assert standing(cli, "accepted") == {"long": [], "mended": []}
    assert standing(cli, "quarantine") == {"short": ["length.too_short"]}


def test_a_replay_for_a_gate_that_was_removed_can_be_repeated(cli, tmp_path):
    (tmp_path / "mine.py").write_text(GATE)
    configure(tmp_path, gates={"custom": [{"name": "length", "use": "mine:Long", "options": {"words": 5}}]})
    cli("run", write_lines(tmp_path / "a.jsonl", [{"id": "a", "prompt": "two words"}]), "--out", "out")
    configure(tmp_path)
    first, second = (cli("replay", "--from", "out", "--reason", "length") for _ in range(2))
    assert (first.stdout, second.stdout) == ("Replayed 1 record.\n", "Replayed 0 records.\n")
    assert "has the reason length" in second.stderr and "has the reason" not in first.stderr


def test_a_mended_finding_is_no_repeat_and_the_copy_is_kept_up(cli, tmp_path):
    def replayed(below):
        findings = [{"id": "low", "selector": f"id < {below}", "action": "quarantine"}]
        configure(tmp_path, findings=findings, quarantine_dir="copy")
        if not (tmp_path / "out").exists():
            cli("run", write_lines(tmp_path / "a.jsonl", [{"id": n} for n in range(4)]), "--out", "out")
        return json.loads(cli("replay", "--from", "out", "--json").stdout)["replayed"]

    assert [replayed(3), replayed(3), replayed(1)] == [3, 0, 2]
    assert standing(cli, "quarantine") == {"0": ["finding.low"]}
    copied = [one for file in sorted((tmp_path / "copy").iterdir()) for one in read_lines(file)]
    assert copied == read_lines(tmp_path / "out/quarantine.jsonl")


def test_an_interrupted_replay_ends_quietly_and_goes_on(cli, tmp_path):
    configure(tmp_path, findings=[{"id": "all", "selector": "id >= 0", "action": "quarantine"}])
    tasks = ({"id": n, "prompt": "word " * 100} for n in range(40_000))
    cli("run", write_lines(tmp_path / "a.jsonl", tasks), "--out", "out")
    configure(tmp_path)
    process = cli.start("replay", "--from", "out")
    wait_for(lambda: (tmp_path / "out/accepted.jsonl").stat().st_size, every=0.01)
    process.send_signal(signal.SIGINT)
    process.wait(20)
    assert process.log.read_text().strip() in ("", "Aborted!", "Replayed 40,000 records.")
    cli("replay", "--from", "out")
    assert sorted(one["record"]["id"] for one in read_lines(tmp_path / "out/accepted.jsonl")) == list(range(40_000))


@pytest.mark.parametrize(
    "change",
    [
        {"gates": NOVELTY, "fields": {"suite": "topic"}},
        {"gates": {"novelty": NOVELTY["novelty"] | {"when": "topic = 'another'"}}},
        {},
    ],
    ids=["another suite", "outside the gate", "novelty off"],
)
def test_a_withdrawn_record_no_longer_blocks_its_duplicates(cli, tmp_path, change):
    tasks = [
        {"id": "first", "topic": "t", "prompt": sentence(1), "response": "[split]"},
        {"id": "copy", "topic": "t", "prompt": sentence(1, 1), "response": "fine"},
    ]
    with FakeEndpoint() as endpoint:
        judge = {"model": "m", "base_url": endpoint.url}
        configure(tmp_path, gates=NOVELTY, judge=judge)
        cli("run", write_lines(tmp_path / "tasks.jsonl", tasks[:1]), "--out", "out")
        cli("revote", "--from", "out", "--max-flags", 4)
        cli("run", write_lines(tmp_path / "tasks.jsonl", tasks), "--out", "out")
        assert standing(cli, "accepted") == {"first": []}
        configure(tmp_path, judge=judge, **change)
        cli("revote", "--from", "out", "--max-flags", 0, "-c", "assayline.yaml")
        assert standing(cli, "accepted") == {}
        configure(tmp_path, gates=NOVELTY, judge=judge)
        cli("replay", "--from", "out", "--reason", "novelty", "--again")
    assert standing(cli, "accepted") == {"copy": []}
