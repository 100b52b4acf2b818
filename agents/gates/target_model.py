"""Attempts for a task that brings none: replies of the target model, scored by its tests or its answer."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Self

from assayline.agents.gates.answer.marking import Marker, Problem, problem_of
from assayline.agents.gates.attempts import Attempt
from assayline.agents.gates.sandbox.code_blocks import after_reasoning
from assayline.agents.gates.sandbox.final_code import final_code
from assayline.agents.gates.sandbox.pool import Sandbox
from assayline.agents.gates.sandbox.task import Task
from assayline.agents.gates.target_samples import buy_attempts
from assayline.agents.llm.client import ChatClient
from assayline.agents.llm.spending import Cap, KeptSample, Receipts
from assayline.schemas.config.gates import TargetModel, ValidityConfig
from assayline.schemas.example import Example
from assayline.schemas.record import Record
from assayline.schemas.shapes.tags import said
from assayline.schemas.verdict import Json
from assayline.schemas.waits import Waits
from assayline.streams.memory import MemoryVotes
from assayline.streams.threads import gather_or_cancel

_INSTRUCTIONS = {
    "python": "Solve the task in Python. Reply with the whole solution, imports included, in one code block.",
    "shell": "Solve the task with a bash script. Reply with the whole script in one code block.",
    "answer": "Solve the problem step by step, and put your final answer in \\boxed{}.",
}
_DEFINITION = re.compile(r"^(?:(?:async )?def (\w+)\(.*|class (\w+).*| +def (\w+)\(self.*):", re.MULTILINE)
_Score = Callable[[str], Awaitable[bool | None]]
_CHECKS = {"reference_solution_passes": True, "min_assertions": 0, "reject_vacuous_tests": False}


class TargetSampler:
    """An async context manager. Attempts run under the validity gate's interpreter and limits."""

    def __init__(self, model: TargetModel, validity: ValidityConfig | None, marker: Marker, waits: Waits) -> None:
        self._model, self._marker, self._waits = model, marker, waits
        self._checks = (validity or ValidityConfig(executable=True)).model_copy(update=_CHECKS)
        self._client = ChatClient(model, waits, "the target model", model.instruction)
        self._sandbox = Sandbox(self._checks, waits)
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opened:
            await opened.enter_async_context(self._client)
            await opened.enter_async_context(self._sandbox)
            self._open = opened.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._open.aclose()

    async def sample(self, record: Record, receipts: Receipts | None) -> list[Attempt]:
        """The attempts. Only those that `receipts` does not hold are paid for."""
        example = record.example
        if not example.request:
            return []
        if example.media:
            return [Attempt({}, cause="the request has media, which the target model is not sent")]
        score: _Score
        if record.data.get("tests") and (task := Task.of(record)).has_tests:
            if not task.is_runnable:
                return [Attempt({}, cause=f"the task is in {task.runtime}, which cannot be run")]
            messages = self._messages(example, task.runtime, _names_to_use(task, example.request))
            score = partial(self._passes_tests, task, example.request)
        elif example.answer:
            messages, score = self._messages(example, "answer"), partial(self._is_right, problem_of(record))
        else:
            return []
        body: Json = {"messages": messages, "temperature": self._model.temperature}
        if self._model.max_tokens:
            body["max_tokens"] = self._model.max_tokens
        receipts = receipts or _unkept(self._waits)
        samples = await buy_attempts(self._client, self._model, body, receipts)
        return await gather_or_cancel(_scored(sample, score) for sample in samples)

    def _messages(self, example: Example, kind: str, hints: str = "") -> list[Json]:
        """The conversation up to the user's last turn, so that the record's own response is never shown."""
        system = self._model.instruction or f"{example.system}\n\n{_INSTRUCTIONS[kind]}".lstrip()
        turns = [turn for turn in example.turns if turn.role in ("user", "assistant") and turn.text]
        while turns and turns[-1].role == "assistant":
            turns.pop()
        messages: list[Json] = [{"role": turn.role, "content": turn.text} for turn in turns]
        last = messages.pop()["content"] if messages else ""
        request = "\n\n".join(filter(None, [example.context, last])) + hints
        return [{"role": "system", "content": system}, *messages, {"role": "user", "content": request}]

    async def _is_right(self, problem: Problem, reply: str) -> bool:
        return (await self._marker.mark(problem, said("assistant", reply).text)).correct

    async def _passes_tests(self, task: Task, prompt: str, reply: str) -> bool | None:
        code = final_code(after_reasoning(reply, task.runtime), task.runtime, task.tests, task.entry_point).text
        # Where the solution continues the prompt, as in HumanEval, the prompt holds imports and helpers.
        if task.tests and task.solution.startswith(prompt) and "from __future__" not in code:
            code = f"{prompt}\n{code}"
        outcome = await self._sandbox.run(replace(task, solution=code).job(self._checks))
        status = task.judged(outcome, self._checks)["status"]
        return None if status == "forbidden" else status == "passed"


def _unkept(waits: Waits) -> Receipts:
    """For a gate that is used outside a pipeline."""
    store = MemoryVotes()
    return Receipts("", [], store, Cap(None, store, waits))


async def _scored(sample: KeptSample, score: _Score) -> Attempt:
    if sample["cause"]:
        return Attempt({}, cause=sample["cause"])
    if (passed := await score(sample["content"])) is None:
        return Attempt({}, cause="the sandbox denied the reply's code something that it may rightly need")
    return Attempt({"passed": passed, "steps": 1})


def _names_to_use(task: Task, prompt: str) -> str:
    """No model can guess the names that hidden tests use. It is told those, and nothing of the solution."""
    hints = []
    if task.cases and not task.cases.function:
        hints.append("Read the input from standard input, and print the answer to standard output.")
    elif task.runtime == "python":
        used = set(re.findall(r"\w+", task.tests)) | {"__init__"}
        used |= {"Solution", task.entry_point} if task.cases else set()
        lines = [found[0] for found in _DEFINITION.finditer(task.solution) if used & set(found.groups())]
        if lines := [line for line in lines if line not in prompt]:
            hints.append("Define these:\n" + "\n".join(lines))
        elif task.entry_point and task.entry_point not in prompt:
            hints.append(f"Name the function {task.entry_point}.")
    if task.files:
        hints.append("The working folder holds: " + ", ".join(list(task.files)[:100]))
    return "".join(f"\n\n{hint}" for hint in hints)
