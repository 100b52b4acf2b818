"""The pool under load, cancellation and failures of its own; other interpreters and runners."""

import ast
import asyncio
import os
import subprocess
import sys
import tempfile
import time

import orjson
import psutil
import pytest

from assayline.agents.gates.sandbox import launch
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Waits
from assayline.streams.processes import cores
from tests.agents.gates.sandbox.worker import sources_for
from tests.agents.gates.tasks import codes, record, said, task, until, validity
from tests.agents.gates.test_validity import CASES

PROGRAM = [sys.executable, "-c", "import json, sys; exec(json.load(sys.stdin)['program'])"]
ENDLESS = "import subprocess; subprocess.run(['sleep', '50'])"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def sleepers():
    return [each for each in psutil.Process().children(recursive=True) if name_of(each) == "sleep"]


def name_of(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return None


def with_patch(monkeypatch, module, code):
    sources = launch._sources()
    name = next(name for name in sources if name.endswith(f".{module}"))
    monkeypatch.setattr(launch, "_sources", lambda: sources | {name: f"{sources[name]}\n{code}"})


async def test_each_of_many_records_gets_its_own_verdict():
    records = [task(tests=f"assert double({n + 2}) == {2 * n + 4 + n % 2}") for n in range(100)]
    async with validity() as gate:
        results = await asyncio.gather(*map(gate.check, records))
    assert [codes(result) for result in results] == [[], ["reference_fails"]] * 50


@pytest.mark.parametrize("settings", [{}, {"command": PROGRAM}], ids=["sandbox", "command"])
async def test_every_core_is_used_and_cancelling_frees_them(settings, scratch):
    async with validity(**settings) as gate:
        checks = [asyncio.create_task(gate.check(task(ENDLESS))) for _ in range(300)]
        await until(lambda: len(sleepers()) == min(300, cores()))
        running = sleepers()
        for check in checks:
            check.cancel()
        await until(lambda: not any(each.is_running() for each in running))
        results = await asyncio.gather(*(gate.check(task()) for _ in range(4)))
        assert [result.measured for result in results] == [{"assertions": 2, "process": "separate"}] * 4
    await until(lambda: not list(scratch.iterdir()))


async def test_cancelling_at_any_moment_mixes_up_no_verdicts(scratch):
    async with validity(concurrency=1) as gate:
        for pause in (0, 0.001, 0.003, 0.02):
            for _ in range(2):
                check = asyncio.create_task(gate.check(task(tests="assert double(2) == 5")))
                await asyncio.sleep(pause)
                check.cancel()
            assert codes(await gate.check(task())) == []
    await until(lambda: not list(scratch.iterdir()))


async def test_waiting_for_a_core_is_not_the_tasks_time():
    cores = os.sched_getaffinity(0)
    work = "import time\nwhile time.process_time() < 0.15: pass"
    os.sched_setaffinity(0, {min(cores)})
    try:
        async with validity(cpu_seconds=0.4, wall_seconds=0.4, concurrency=6) as gate:
            results = await asyncio.gather(*(gate.check(task(work)) for _ in range(6)))
    finally:
        os.sched_setaffinity(0, cores)
    assert [result.reasons for result in results] == [[]] * 6


async def test_a_task_that_is_killed_from_outside_runs_again():
    async with validity(reject_vacuous_tests=False) as gate:
        check = asyncio.create_task(gate.check(task(ENDLESS.replace("50", "0.7"))))
        (await until(sleepers))[0].parent().kill()
        assert codes(await check) == []


@pytest.mark.parametrize(
    ("module", "patch", "cause"),
    [
        ("scratch", "def free_bytes(folder): return 0 if os.path.exists(FLAG) else 2**40", "less than the 64 MB"),
        (
            "linux",
            "def fork(real=os.fork):\n    if os.path.exists(FLAG): raise OSError(11, 'none left')\n    return real()\n"
            "os.fork = fork",
            "cannot start a process",
        ),
    ],
    ids=["disk-full", "cannot-fork"],
)
async def test_our_own_failure_waits_and_says_why(monkeypatch, tmp_path, module, patch, cause):
    flag, waits = tmp_path / "broken", Waits()
    with_patch(monkeypatch, module, patch.replace("FLAG", repr(str(flag))))
    async with validity(waits, readable=[str(tmp_path)]) as gate:
        flag.touch()
        check = asyncio.create_task(gate.check(task()))
        assert cause in await until(lambda: waits.reasons.get("the sandbox"))
        assert not check.done()
        flag.unlink()
        assert codes(await check) == []
    assert waits.reasons == {}


async def test_with_no_isolation_the_gate_refuses_to_start(monkeypatch, scratch):
    sources = sources_for("no-landlock")
    monkeypatch.setattr(launch, "_sources", lambda: sources)
    monkeypatch.setenv("PATH", str(scratch))
    with pytest.raises(UserError, match=r"does not offer Landlock.*bwrap is not installed.*gates.validity.command"):
        await validity().__aenter__()
    await until(lambda: not list(scratch.iterdir()))


async def test_only_abandoned_folders_are_swept(scratch):
    async with validity() as first:
        (scratch / "assayline-sandbox-abandoned" / "task").mkdir(parents=True)
        for folder in scratch.iterdir():
            os.utime(folder, (time.time() - 600,) * 2)
        async with validity():
            assert [folder.name.endswith("abandoned") for folder in scratch.iterdir()] == [False, False]
        assert codes(await first.check(task())) == []


async def test_another_interpreter_brings_its_libraries(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "theirs.py").write_text("")
    (tmp_path / "env" / "secret").write_text("")
    (tmp_path / "data").write_text("")
    async with validity(python=str(tmp_path / "env/bin/python"), readable=[str(tmp_path / "data")]) as gate:
        assert codes(await gate.check(task(f"import theirs; open('{tmp_path}/data')"))) == []
        assert "No module named 'orjson'" in said(await gate.check(task("import orjson")))
        assert "env/secret" in said(await gate.check(task(f"open('{tmp_path}/env/secret')")))


def test_the_code_inside_is_python_3_8_and_its_standard_library():
    loaded = set()
    for name, source in launch._sources().items():
        tree = ast.parse(source, feature_version=(3, 8))
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
        for node in ast.walk(tree):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module] if isinstance(node, ast.ImportFrom) else names:
                assert module in loaded or module.split(".")[0] in {*sys.stdlib_module_names, "pytest", "_pytest"}
        loaded.add(name)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"python": "/absent/python"}, "cannot run /absent/python"),
        ({"python": "true"}, "not a working Python"),
        ({"readable": ["/absent"]}, "/absent does not exist"),
        ({"command": "absent-runner --flag"}, "cannot find the program absent-runner"),
        ({"command": "echo fine"}, "must print one JSON object"),
    ],
)
async def test_a_bad_setting_is_refused_at_the_start(settings, cause):
    with pytest.raises(UserError, match=cause):
        await validity(**settings).__aenter__()


async def test_a_command_that_runs_our_program_makes_the_same_checks():
    cases = [case for case in CASES if case["id"] in ("unittest", "swallowed", "weak", "constant", "exits-hard")]
    async with validity(command=PROGRAM) as theirs, validity() as ours:
        for case in cases:
            assert await theirs.check(record(**case)) == await ours.check(record(**case))


RUNNER = """
import json, os, sys
job = json.load(sys.stdin)
if os.path.exists(sys.argv[1]) or "crash" in job["solution"]:
    sys.exit("no container")
print(json.dumps({"status": "passed", "assertions": job["tests"].count("assert")}))
"""


async def test_a_command_that_is_down_is_waited_for(tmp_path):
    flag, waits = tmp_path / "down", Waits()
    async with validity(waits, command=[sys.executable, "-Ic", RUNNER, str(flag)]) as gate:
        flag.touch()
        check = asyncio.create_task(gate.check(task()))
        assert "no container" in await until(lambda: waits.reasons.get("the sandbox"))
        flag.unlink()
        assert (await check).measured == {"assertions": 2}
        assert codes(await gate.check(task(tests="pass"))) == ["too_few_assertions"]
        assert codes(await gate.check(task("crash"))) == ["reference_fails"]
    assert waits.reasons == {}


async def test_a_command_is_sent_the_documented_fields(tmp_path):
    script = f'cat > {tmp_path}/job; echo \'{{"status": "passed"}}\''
    async with validity(command=["sh", "-c", script]):
        assert set(orjson.loads((tmp_path / "job").read_bytes())) == {
            "version", "runtime", "solution", "tests", "entry_point", "files",
            "run_tests", "min_assertions", "stubs", "limits", "program",
        }  # fmt: skip
