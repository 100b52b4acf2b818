"""Further processes change no output and no figure, and losing one loses nothing."""

import asyncio
import os
import random
from contextlib import closing
from functools import partial

import psutil
import pyarrow
import pyarrow.parquet
import pytest

from assayline.agents.crew import crew
from assayline.agents.crew.mailbox import RECORD_BYTES
from assayline.agents.run import Run
from assayline.console.actions.recounting import rows_of
from assayline.console.actions.results import open_results
from assayline.console.actions.scan import scan
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import ROUTES
from tests.agents.test_columns import FINDINGS, SETTINGS, line
from tests.agents.test_run import NOVELTY
from tests.conftest import COMMAND
from tests.files import sentence, write_lines
from tests.kafka import wait_for

TIMES = ("first", "last", "closed")


@pytest.fixture
def calls(monkeypatch):
    """Each call's member. However slowly members start, the first batch waits for them."""
    made, brief, call = [], crew.CrewMember.brief, crew.CrewMember.call

    def patient(member, make):
        brief(member, make)
        member._ready.result()

    monkeypatch.setattr(crew.CrewMember, "brief", patient)
    monkeypatch.setattr(crew.CrewMember, "call", lambda member, *given: made.append(member) or call(member, *given))
    return made


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    chance, folder = random.Random(3), tmp_path_factory.mktemp("corpus")
    for name in "ab":
        lines = [line(chance, 0.02 * (number < 2000)).replace(b"\n", b"") for number in range(9000)]
        (folder / f"{name}.jsonl").write_bytes(b"\n".join([*lines, b'\xef\xbb\xbf\xef\xbb\xbf{"id":"%b"}', b""]))
    return str(folder)


def run(config, corpus, out, processes):
    asyncio.run(Run(config, None, [corpus], out, None, processes).run(lambda *_: None))


def held(folder):
    """The outputs, and every row of the table that does not tell the time."""
    with open_results(None, folder) as results:
        rows = {name: row for name, row in rows_of(results).items() if name.startswith(("crawl", "run", "host", "p"))}
        outputs = [path.read_bytes() for route in ROUTES if (path := folder / f"{route}.jsonl").exists()]
    timeless = {name: {cell: value for cell, value in row.items() if cell not in TIMES} for name, row in rows.items()}
    return outputs, timeless


@pytest.mark.parametrize("settings", [SETTINGS[1], SETTINGS[3]])
@pytest.mark.parametrize("command", ["run", "scan"])
def test_three_processes_give_what_one_gives(command, settings, corpus, calls, tmp_path):
    config = Config(**settings, findings=FINDINGS)
    for processes in (1, 3):
        if command == "run":
            run(config, corpus, tmp_path / str(processes), processes)
        else:
            scan(config, [corpus], tmp_path / str(processes), processes=processes)
    assert calls
    assert any(name.startswith("pool:") for name in held(tmp_path / "1")[1])
    assert held(tmp_path / "3") == held(tmp_path / "1")


def test_gates_give_the_same_verdicts_in_another_process(calls, tmp_path):
    chance, chats = random.Random(4), []
    for number in range(9000):
        reply = chance.choice([sentence(number), sentence(number % 50), "", "<|im_end|>", 7])
        turns = [{"role": "user", "content": sentence(number % 5000)}, {"role": "assistant", "content": reply}]
        chats.append(chance.choice([{"messages": turns, "kind": chance.choice("ab")}] * 50 + [[], {"harbor": 1}]))
    write_lines(tmp_path / "chats.jsonl", chats)
    gates = {"hygiene": {"when": "kind = 'a'"}, "coverage": {"required_behaviours": ["tool_use"], "when": "false"}}
    for name, config in enumerate([Config(gates=gates), Config(gates=gates | NOVELTY)]):
        for processes in (1, 2):
            run(config, str(tmp_path / "chats.jsonl"), tmp_path / f"{name}-{processes}", processes)
        assert held(tmp_path / f"{name}-1") == held(tmp_path / f"{name}-2")
        assert b"hygiene.empty" in b"".join(held(tmp_path / f"{name}-2")[0]) and calls
        calls.clear()


def test_a_run_that_lost_a_process_says_so_and_goes_on(corpus, calls, tmp_path, monkeypatch):
    config, call = Config(format="fineweb", findings=FINDINGS), crew.CrewMember.call

    def fatal(member, *given):
        if len(calls) == 1:
            member._process.kill()
            member._process.wait()
        return call(member, *given)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"status -9.*Nothing is lost"):
        patch.setattr(crew.CrewMember, "call", fatal)
        run(config, corpus, tmp_path / "broken", 2)
    run(config, corpus, tmp_path / "broken", 2)
    run(config, corpus, tmp_path / "whole", 1)
    assert held(tmp_path / "broken") == held(tmp_path / "whole")


def test_a_member_raises_what_its_job_raises_and_takes_another_job(calls):
    with closing(crew.Crew(2)) as two:
        two.expect([])
        two.brief(partial(partial, b"".join))
        assert two.member_with_room(RECORD_BYTES + 1) is None
        member = two.member_with_room(RECORD_BYTES)
        assert member.call([b"a", b"", b"b" * (RECORD_BYTES - 1)]).result() == b"a" + b"b" * (RECORD_BYTES - 1)
        with pytest.raises(TypeError, match="exactly one argument"):
            member.call([], 1).result()
        two.brief(partial(partial, len))
        assert member.call([b"a"]).result() == 1


def test_small_input_starts_no_process(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(crew, "cores", lambda: 8)
    with closing(crew.Crew(None)) as usual:
        usual.expect([f"{corpus}/a.jsonl", "-", "s3://bucket/key"])
        assert not usual._members


def test_parquet_that_is_read_record_by_record_is_shared_at_once(calls, tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a b", ""], "id": [0.5, 1.5]}), tmp_path / "a.parquet")
    config = Config(findings=[{"id": "empty", "selector": "n_words = 0"}])
    books = scan(config, [str(tmp_path / "a.parquet")], tmp_path / "out", processes=2)
    assert calls and books["findings"]["empty"]["hits"] == 1


def test_a_scan_that_needs_the_whole_corpus_starts_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr(crew, "CrewMember", None)
    write_lines(tmp_path / "a.jsonl", [{"id": "a"}, {"id": "a"}, {"id": "b"}])
    config = Config(
        findings=[{"id": "twin", "selector": "id IN (SELECT id FROM meta GROUP BY id HAVING count(*) > 1)"}]
    )
    assert scan(config, [str(tmp_path / "a.jsonl")], tmp_path / "out", processes=2)["findings"]["twin"]["hits"] == 2


@pytest.mark.parametrize("closed", [1, 3])
def test_no_file_takes_the_number_of_a_closed_standard_stream(tmp_path, closed):
    os.mkfifo(tmp_path / "pipe.jsonl")
    scanning = [*COMMAND, "scan", "pipe.jsonl", "--out", "out", "--processes", "2"]
    with psutil.Popen(scanning, cwd=tmp_path, preexec_fn=partial(os.closerange, 0, closed)) as command:
        try:
            wait_for(command.children)
            assert {os.readlink(f"/proc/{command.pid}/fd/{number}") for number in range(closed)} == {os.devnull}
        finally:
            command.kill()


@pytest.mark.parametrize("command", ["run", "scan"])
def test_a_command_needs_no_standard_stream(cli, tmp_path, command):
    write_lines(tmp_path / "a.jsonl", [{"text": "a"}])
    cli(command, "a.jsonl", "--out", "out", "--processes", 2, preexec_fn=partial(os.closerange, 0, 3))
    assert cli("ledger", "--from", "out").stdout.startswith("1 record")


def test_closed_standard_input_is_not_read_as_empty(cli):
    assert "is closed" in cli("run", "-", "--out", "out", preexec_fn=partial(os.close, 0), check=2).stderr


def test_no_member_outlives_a_killed_command(cli, tmp_path):
    os.mkfifo(tmp_path / "pipe.jsonl")
    command = cli.start("run", "pipe.jsonl", "--out", "out", "--processes", 2)
    (member,) = wait_for(psutil.Process(command.pid).children)
    command.kill()
    wait_for(lambda: not member.is_running() or member.status() == psutil.STATUS_ZOMBIE)
    assert not psutil.pid_exists(member.pid) or member.status() == psutil.STATUS_ZOMBIE
