"""The worker's side of the sandbox: a pool of runners, each with one job at a time."""

import asyncio
import sys
from typing import Self

from assayline.agents.gates.sandbox.command import Command
from assayline.agents.gates.sandbox.fork_server import ForkServer
from assayline.agents.gates.sandbox.guest.job import SandboxJob
from assayline.agents.gates.sandbox.guest.scratch import sweep
from assayline.agents.gates.sandbox.launch import Interpreter
from assayline.agents.gates.sandbox.outcome import SandboxOutcome
from assayline.agents.gates.sandbox.seal import Seeds
from assayline.agents.gates.sandbox.task import Task
from assayline.agents.gates.sandbox.turns import SPARE, Turns
from assayline.schemas.config.gates import ValidityConfig
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Waits, at_work
from assayline.streams.processes import cores

Runner = ForkServer | Command

_WAITING_FOR = "the sandbox"
_MACHINE_FAULTS = ("unavailable", "unsupported")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_CRASHES = 6
"""A task that crashes a user's command this often in a row, while a trivial one works, is the cause."""
_OTHER_HASH_SEEDS, _OTHER_RANDOM_SEEDS = 3, 4
"""Each hash seed needs an interpreter of its own, so there are fewer of those."""
_USUAL = Seeds()
_TRIVIAL = Task("python", "x = 1", "assert x", None, {})
_HOW_TO_ISOLATE = (
    "Run on Linux 5.13 or later with Landlock enabled, or install bubblewrap, "
    "or set gates.validity.command to a runner in a container"
)


class Sandbox:
    """An async context manager."""

    def __init__(self, config: ValidityConfig, waits: Waits) -> None:
        self._config, self._waits = config, waits
        self._trial: SandboxJob = _TRIVIAL.job(config) | {"min_assertions": 0, "stubs": False}
        self._runners: list[Runner] = []
        self._idle: list[Runner] = []
        self._size = config.concurrency or cores()
        # A number that the user set is a limit on memory, and a user's command is timed by the clock.
        self._spare = 0 if config.concurrency or config.command else SPARE
        self._turns = Turns(self._size, self._spare)
        self._waiting: set[Runner] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        """Runs a trivial task, so that a sandbox which cannot work is refused before any record is read."""
        if self._config.command:
            self._runners = [Command(self._config.command) for _ in range(self._size)]
        else:
            self._runners = await self._fork_servers()
        self._idle = self._runners[::-1]
        try:
            outcome = await self.run(self._trial)
            if outcome["status"] != "passed":
                raise UserError(f"gates.validity: even a trivial task does not pass: {outcome['message']}")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def _fork_servers(self) -> list[Runner]:
        if sys.platform != "linux":
            raise UserError(f"tasks cannot be isolated on {sys.platform}. {_HOW_TO_ISOLATE}")
        await asyncio.to_thread(sweep)
        interpreter = await asyncio.to_thread(Interpreter, self._config)
        chosen, causes = self._config.isolation, []
        for isolation in ("landlock", "bubblewrap") if chosen == "auto" else (chosen,):
            others: dict[int, list[ForkServer]] = {}
            first = ForkServer(interpreter, isolation, others)
            try:
                outcome = await self._insist(first, self._trial, waited_out=("unavailable",))
            except BaseException:
                await first.close()
                raise
            if outcome["status"] != "unsupported":
                return [
                    first,
                    *(ForkServer(interpreter, isolation, others) for _ in range(self._size + self._spare - 1)),
                ]
            await first.close()
            causes.append(f"{isolation}: {outcome['message']}")
        raise UserError(f"tasks cannot be isolated here ({'; '.join(causes)}). {_HOW_TO_ISOLATE}")

    async def __aexit__(self, *exception: object) -> None:
        self._closed = True
        await asyncio.gather(*(runner.close() for runner in self._runners))

    async def run(self, job: SandboxJob) -> SandboxOutcome:
        """What the task did. While the machine is at fault this waits, and tries again."""
        async with self._turns.turn():
            at_work(_WAITING_FOR)
            if self._closed or not self._idle:
                raise RuntimeError("the sandbox is not open")
            runner = self._idle.pop()
            try:
                outcome = await self._insist(runner, job, _MACHINE_FAULTS)
                if outcome["status"] == "passed" and (self._config.reference_solution_passes or job["stubs"]):
                    return await self._with_other_seeds(runner, job, outcome)
                return outcome
            except BaseException:
                runner.hang_up()
                raise
            finally:
                self._idle.append(runner)

    async def _with_other_seeds(self, runner: Runner, job: SandboxJob, passed: SandboxOutcome) -> SandboxOutcome:
        """The seeds are always the same ones, so the verdict is too."""
        chance = passed.get("chance", "").split()
        runs = _OTHER_RANDOM_SEEDS if "random" in chance else _OTHER_HASH_SEEDS if chance else 0
        for number in range(1, runs + 1):
            seeds = Seeds(number, number % (_OTHER_HASH_SEEDS + 1) if "hash" in chance else 0)
            outcome = await self._insist(runner, job | {"stubs": False}, _MACHINE_FAULTS, seeds)
            if outcome["status"] != "passed":
                named = " and ".join(f"{name} seed {getattr(seeds, name)}" for name in chance)
                return passed | {"status": "flaky", "message": f"it fails with {named}: {outcome['message']}"}
        return passed

    async def _insist(
        self, runner: Runner, job: SandboxJob, waited_out: tuple[str, ...], seeds: Seeds = _USUAL
    ) -> SandboxOutcome:
        pause, crashes = _FIRST_PAUSE, 0
        try:
            while (outcome := await runner.run(job, seeds))["status"] in waited_out:
                alone = outcome.get("crashed") and (await runner.run(self._trial, _USUAL))["status"] == "passed"
                crashes = crashes + 1 if alone else 0
                if crashes == _CRASHES:
                    return {"status": "failed", "assertions": 0, "message": outcome["message"]}
                # The next try gets a new server and folder, in case these are what is broken.
                runner.hang_up()
                if not self._closed:
                    self._waiting.add(runner)
                    self._waits.begin(_WAITING_FOR, outcome["message"])
                    await asyncio.sleep(pause)
                if self._closed:
                    raise RuntimeError("the sandbox was closed")
                pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            if self._waiting == {runner}:
                self._waits.end(_WAITING_FOR)
            self._waiting.discard(runner)
        return outcome
