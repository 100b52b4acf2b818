"""The worker's side of the sandbox: a pool of runners, one job each at a time."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE
from typing import Self

import orjson
import psutil

from assayline.agents.gates.sandbox import scratch
from assayline.agents.gates.sandbox.command import Command
from assayline.agents.gates.sandbox.launch import BUBBLEWRAP_SCRATCH, ENVIRONMENT, Interpreter, program
from assayline.schemas.errors import UserError
from assayline.schemas.task_gates import ValidityConfig
from assayline.schemas.verdict import Json
from assayline.schemas.waits import Waits

_WAITING_FOR = "the sandbox"
_FIRST_PAUSE, _LONGEST_PAUSE, _EXIT_SECONDS = 0.05, 10.0, 10.0
_HOW_TO_ISOLATE = (
    "Run on Linux 5.13 or later with Landlock enabled, or install bubblewrap, "
    "or set gates.validity.command to a runner in a container"
)


class ForkServer:
    """One fork server, started when it is first needed and again after it dies."""

    def __init__(self, interpreter: Interpreter, isolation: str) -> None:
        self._interpreter, self._isolation = interpreter, isolation
        self._process: asyncio.subprocess.Process | None = None
        self._folder: str | None = None

    async def run(self, job: Json) -> Json:
        if self._process is None:
            greeting = await self._start()
            if greeting["status"] != "ready":
                return greeting
        return await self._ask(orjson.dumps(job) + b"\n")

    async def _start(self) -> Json:
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._interpreter.argv(self._isolation),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=ENVIRONMENT,
                cwd="/",
                # A signal to the worker's group must leave the server alive to clean up.
                start_new_session=True,
            )
            parent = tempfile.gettempdir() if self._isolation == "landlock" else BUBBLEWRAP_SCRATCH
        except OSError as error:
            await self.close()
            status = "unsupported" if isinstance(error, FileNotFoundError | PermissionError) else "unavailable"
            return {"status": status, "message": f"cannot start it: {error}"}
        source = program(self._isolation, self._interpreter.readable, parent).encode()
        greeting = await self._ask(b"%d\n%s" % (len(source), source), starting=True)
        if greeting["status"] != "ready":
            await self.close()
        elif self._isolation == "landlock":
            self._folder = greeting["folder"]
        return greeting

    async def _ask(self, request: bytes, starting: bool = False) -> Json:
        process = self._process
        assert process and process.stdin and process.stdout and process.stderr
        if not process.stdin.is_closing():
            process.stdin.write(request)
        line = await process.stdout.readline()
        if line.endswith(b"\n"):
            reply: Json = orjson.loads(line)
            return reply
        await self.close()
        said = (await process.stderr.read()).decode(errors="replace").strip().rpartition("\n")[2]
        # One that gives up by itself before it is ready will do so again.
        status = "unsupported" if process.returncode == 1 and starting else "unavailable"
        return {"status": status, "message": f"it stopped with status {process.returncode}. {said}".strip()}

    def hang_up(self) -> None:
        """The server ends its task, removes its folder and exits, as it does when the worker dies."""
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.transport.abort()

    async def close(self) -> None:
        process = self._process
        if process is None:
            return
        self.hang_up()
        try:
            await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
        except TimeoutError:
            process.kill()
            await process.wait()
        if process.returncode:
            await asyncio.to_thread(_clean_up, process.pid, self._folder)
        self._process = self._folder = None


def _clean_up(session: int, folder: str | None) -> None:
    """What a killed server could not do. No task can leave the server's session."""
    found = True
    while found:
        found = False
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    os.kill(pid, signal.SIGKILL)
                    found = True
    if folder:
        scratch.remove(folder)


class Sandbox:
    """`run` returns what the task did. While the machine is at fault it waits and tries again."""

    def __init__(self, config: ValidityConfig, waits: Waits) -> None:
        self._config, self._waits = config, waits
        self._runners: list[ForkServer | Command] = []
        self._idle: list[ForkServer | Command] = []
        self._cancelled: set[ForkServer | Command] = set()
        self._size = config.concurrency or _cores()
        self._slots = asyncio.Semaphore(self._size)

    async def __aenter__(self) -> Self:
        """Runs a trial task, so that a sandbox which cannot work is refused before any record is read."""
        config = self._config
        trial = {
            "runtime": "python", "solution": "x = 1", "tests": "assert x", "entry_point": None, "files": {},
            "run_tests": True, "min_assertions": 0, "stubs": False, "limits": config.limits(),
        }  # fmt: skip
        if config.command:
            self._runners = [Command(config.command) for _ in range(self._size)]
        else:
            self._runners = await self._fork_servers(trial)
        self._idle = self._runners[::-1]
        try:
            outcome = await self.run(trial)
            if outcome["status"] != "passed":
                raise UserError(f"gates.validity: even a trivial task fails in the sandbox: {outcome['message']}")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def _fork_servers(self, trial: Json) -> list[ForkServer | Command]:
        if sys.platform != "linux":
            raise UserError(f"tasks cannot be isolated on {sys.platform}. {_HOW_TO_ISOLATE}")
        interpreter = await asyncio.to_thread(Interpreter, self._config)
        chosen, causes = self._config.isolation, []
        for isolation in ("landlock", "bubblewrap") if chosen == "auto" else (chosen,):
            first = ForkServer(interpreter, isolation)
            try:
                outcome = await first.run(trial)
            except BaseException:
                await first.close()
                raise
            if outcome["status"] != "unsupported":
                return [first, *(ForkServer(interpreter, isolation) for _ in range(self._size - 1))]
            await first.close()
            causes.append(f"{isolation}: {outcome['message']}")
        raise UserError(f"tasks cannot be isolated here ({'; '.join(causes)}). {_HOW_TO_ISOLATE}")

    async def __aexit__(self, *exception: object) -> None:
        runners, self._runners, self._idle = self._runners, [], []
        await asyncio.gather(*(runner.close() for runner in runners))

    async def run(self, job: Json) -> Json:
        async with self._slots:
            if not self._idle:
                raise RuntimeError("the sandbox is not open")
            runner = self._idle.pop()
            try:
                if runner in self._cancelled:
                    await runner.close()
                    self._cancelled.remove(runner)
                return await self._insist(runner, job)
            except asyncio.CancelledError:
                runner.hang_up()
                self._cancelled.add(runner)
                raise
            finally:
                if self._runners:
                    self._idle.append(runner)

    async def _insist(self, runner: ForkServer | Command, job: Json) -> Json:
        pause = _FIRST_PAUSE
        try:
            while (outcome := await runner.run(job))["status"] in ("unavailable", "unsupported"):
                self._waits.begin(_WAITING_FOR, outcome["message"])
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
                if not self._runners:
                    raise RuntimeError("the sandbox was closed")
        finally:
            if pause != _FIRST_PAUSE:
                self._waits.end(_WAITING_FOR)
        return outcome


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
