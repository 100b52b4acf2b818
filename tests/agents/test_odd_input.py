"""Records, files and gates that must neither stop a command nor be passed over."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.agents.test_run import NOVELTY
from tests.files import configure, read_lines, routes, sentence, write_lines
from tests.kafka import wait_for


def test_odd_fields_spoil_only_themselves(cli, tmp_path):
    configure(tmp_path, gates=NOVELTY)
    deep = [{"from": "function_call", "value": "[" * 300 + "]" * 300}, {"from": "human", "value": sentence(1)}]
    records = [
        {"id": "deep", "messages": deep},
        {"id": "x" * 5000, "crawl": "c", "run_id": "r", "prompt": sentence(2)},
        {"id": "crawl", "crawl": [], "run_id": "r", "prompt": sentence(3)},
    ]
    cli("run", write_lines(tmp_path / os.fsdecode(b"caf\xe9.jsonl"), records).name, "--out", "out")
    assert routes(tmp_path / "out")["accepted"] == ["deep"]
    cli("replay", "--from", "out")
    verdicts = [one["verdict"] for one in read_lines(tmp_path / "out/quarantine.jsonl")]
    assert [(len(one["id"]), one["crawl"], one["run_id"]) for one in verdicts] == [
        (16, "c", "r"),
        (5, "default", "r"),
    ] * 2
    assert verdicts[0]["reasons"][0]["message"] == "caf\\xe9.jsonl, line 2: id is longer than 4,096 characters"
    assert verdicts[2]["reasons"] == verdicts[0]["reasons"]


def test_a_folder_of_inputs_holds_no_results_and_no_hidden_files(cli, tmp_path):
    configure(tmp_path, findings=[{"id": "two", "selector": "id = 2", "action": "quarantine"}])
    (tmp_path / "data/.ipynb_checkpoints").mkdir(parents=True)
    for name in ("a.jsonl", ".ipynb_checkpoints/a-checkpoint.jsonl"):
        write_lines(tmp_path / "data" / name, [{"id": 1}, {"id": 2}])
    (tmp_path / "data/votes.csv").write_text("id,prompt\n3,a\n")
    for out in ("data/first", "data/second", "data", "data"):
        cli("run", "data", "--out", out)
        assert routes(tmp_path / out) == {"accepted": ["1", "3"], "quarantine": ["2"], "nonunanimous": []}
    cli("export", "--from", "data", "--out", "data/accepted.parquet")


GATE = """\
import os
from assayline.agents.gates.base import Result

class Picture:
    down = 1

    def check(self, record):
        if self.down:
            self.down -= 1
            raise RuntimeError("as HTTP clients wrap it") from ConnectionRefusedError()
        if record.data["id"] == "latin":
            raise ValueError(os.fsdecode(b"caf\\xe9"))
        return Result([], {"size": os.path.getsize(record.data["path"])})
"""


def test_a_gate_waits_for_a_server_but_not_for_a_records_file(cli, tmp_path):
    (tmp_path / "mine.py").write_text(GATE)
    configure(tmp_path, gates={"custom": [{"name": "picture", "use": "mine:Picture"}]})
    records = [{"id": "there", "path": "mine.py"}, {"id": "gone", "path": "gone.png"}, {"id": "latin"}]
    cli("run", write_lines(tmp_path / "a.jsonl", records), "--out", "out", timeout=25)
    assert routes(tmp_path / "out") == {"accepted": ["there"], "quarantine": ["gone", "latin"], "nonunanimous": []}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_decides_what_its_pipe_has_brought_and_can_be_stopped_while_it_waits(tmp_path, stop):
    command = [sys.executable, "-m", "assayline.console.main", "run", "-", "--out", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b'{"text": "x"}\n' * 3)
        process.stdin.flush()
        accepted = tmp_path / "out/accepted.jsonl"
        wait_for(lambda: accepted.exists() and accepted.read_bytes().count(b"\n") == 3)
        process.send_signal(stop)
        assert process.wait(20) == 130
        assert b"Error" not in process.stderr.read()
    assert len(read_lines(accepted)) == 3


def test_a_pause_in_a_pipe_that_does_not_block_is_not_its_end_and_a_limit_waits_for_no_more(tmp_path):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    command = [sys.executable, "-m", "assayline.console.main", "run", "-", "--out", "out", "--limit", "2"]
    accepted = tmp_path / "out/accepted.jsonl"
    with subprocess.Popen(command, cwd=tmp_path, stdin=reading) as process, open(writing, "wb", buffering=0) as pipe:
        pipe.write(b'{"id": "first"}\n')
        wait_for(lambda: accepted.exists() and accepted.stat().st_size)
        pipe.write(b'{"id": "second"}\n')
        assert process.wait(60) == 0
    os.close(reading)
    assert routes(tmp_path / "out")["accepted"] == ["first", "second"]


def test_a_redirected_file_that_ends_at_the_limit_is_complete(cli, tmp_path):
    with open(write_lines(tmp_path / "a.jsonl", [{"id": "a"}, {"id": "b"}])) as file:
        said = cli("run", "-", "--out", "out", "--limit", "2", "--json", stdin=file, timeout=60).stdout
    assert json.loads(said)["complete"] is True
    assert routes(tmp_path / "out")["accepted"] == ["a", "b"]


def test_a_limit_that_a_file_reaches_waits_for_no_later_pipe(cli, tmp_path):
    write_lines(tmp_path / "a.jsonl", [{"id": "a"}, {"id": "b"}])
    reading, writing = os.pipe()
    with open(reading) as silent, open(writing, "wb"):
        arguments = ["run", "a.jsonl", "-", "--out", "out", "--limit", "2"]
        assert "2 records" in cli(*arguments, "--estimate", stdin=silent, timeout=60).stdout
        assert "again from the first" in cli(*arguments, stdin=silent, timeout=60).stdout
    assert routes(tmp_path / "out")["accepted"] == ["a", "b"]
