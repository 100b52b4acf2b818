import logging
import os
import subprocess
import sys

import pytest

from assayline.infra.stack import Stack
from tests.harbor.program import fetch_harbor

# A Kafka client that was given up leaves futures that asyncio logs from the garbage collector, and on
# Python 3.11 formatting a traceback there can break an unrelated `compile`.
logging.getLogger("asyncio").setLevel(logging.CRITICAL)

COMMAND = [sys.executable, "-m", "assayline.console.main"]


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Real Kafka and Redis, shared by every test. Give each pipeline its own name."""
    servers = Stack(tmp_path_factory.mktemp("stack"))
    servers.up()
    yield servers
    servers.down(erase=True)


@pytest.fixture(scope="session")
def harbor_program():
    """The path of real Harbor's program."""
    return str(fetch_harbor())


@pytest.fixture
def cli(request, tmp_path):
    """Runs `assayline` in the test's folder, on the test's servers if it uses `stack`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ASSAYLINE_")}
    environment["ASSAYLINE_STACK"] = str(tmp_path / "no-stack")
    if "stack" in request.fixturenames:
        servers = request.getfixturevalue("stack")
        environment |= {"ASSAYLINE_KAFKA": servers.kafka, "ASSAYLINE_REDIS": servers.redis}
    started = []

    def run(*arguments, check=0, env=None, **options):
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            env=environment | (env or {}),
            capture_output=True,
            text=True,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert check is None or done.returncode == check, done.stderr
        return done

    def start(*arguments, env=None):
        """The same in the background. Its output is in the file `.log`; it is killed when the test ends."""
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                cwd=tmp_path,
                env=environment | (env or {}),
                stdout=output,
                stderr=output,
            )
        process.log = log
        started.append(process)
        return process

    run.start = start
    yield run
    for process in started:
        process.kill()
        process.wait()
        print(process.log.read_text()[-5000:])


_STARTING = {"stack", "cli", "harbor_program"}
SLOW = (
    "faults/",
    "infra/",
    "streams/redis/",
    "streams/files/test_listing.py",
    "console/test_host.py",
    "console/actions/test_scan",
    "console/actions/test_backfill.py",
    "agents/test_odd_input.py",
    "agents/auditor/",
    "console/actions/test_labelling.py",
    "console/dashboard/test_tail.py",
    "console/labelling/",
    "agents/test_moved.py",
    "agents/test_books.py",
    "agents/test_crew.py",
    "agents/test_slow_records.py",
    "agents/judge/test_panel.py",
    "console/actions/test_init.py",
    "agents/admit/test_same_answer.py",
    "agents/gates/test_validity.py",
    "agents/gates/test_attempts.py",
    "agents/judge/test_batch.py",
    "agents/judge/test_sharing.py",
    "agents/gates/test_python_",
    "agents/gates/test_cases.py",
    "agents/gates/test_shell",
    "agents/gates/answer/",
    "agents/gates/novelty/test_novelty.py",
    "agents/gates/custom/",
    "agents/gates/harbor/test_keeper.py",
    "agents/gates/sandbox/",
    "agents/gates/semantic/",
    "agents/gates/novelty/test_index.py",
    "agents/judge/test_errors.py",
    "agents/judge/test_hanging.py",
    "agents/judge/test_spending.py",
)
"""These start servers or processes of their own, compile the index, or wait for time-outs."""


def pytest_collection_modifyitems(items):
    """`make test-fast` leaves out what is marked here."""
    for item in items:
        if _STARTING & set(item.fixturenames) or item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)
