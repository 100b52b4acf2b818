"""Difficulty and coverage, from attempts that a record brings or that the target model is asked for."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assayline.agents.gates.coverage import Coverage, signature_of
from assayline.agents.gates.difficulty import Difficulty
from assayline.schemas.config.gates import CoverageConfig, DifficultyConfig
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.waits import Waits
from tests.agents.gates.tasks import DOUBLE, codes, record, said, task
from tests.agents.judge.fake_endpoint import FakeEndpoint, completion, error, text_of

BAND = {"target_model_pass_rate": (0.2, 0.6)}
ALL = CoverageConfig(
    required_behaviours=("tool_use", "error_recovery", "multi_turn"), forbid_duplicate_behaviour_signature=True
)
USER, REPLY = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "done"}
OK, ERROR = {"role": "tool", "content": "no error"}, {"role": "tool", "content": " Error: not found"}


def call(*names):
    calls = [{"id": "same", "function": {"name": name, "arguments": "{}"}} for name in names]
    return {"role": "assistant", "content": None, "tool_calls": calls}


async def difficulty(attempts, **settings):
    return await Difficulty(DifficultyConfig(**settings), None, Waits()).check(record(attempts=attempts))


def tries(passed, failed, unscored=0):
    return [{"passed": True}] * passed + [{"passed": False}] * failed + [{"passed": None}] * unscored


@pytest.mark.parametrize(
    ("attempts", "band", "expected"),
    [
        (tries(2, 8), (0.2, 0.6), []),
        (tries(6, 4), (0.2, 0.6), []),
        (tries(1, 9), (0.2, 0.6), ["too_hard"]),
        (tries(7, 3), (0.2, 0.6), ["too_easy"]),
        (tries(0, 4), (0, 1), ["never_solved"]),
        (tries(4, 0), (0, 1), ["too_easy"]),
        (tries(1, 1, 98), (0.2, 0.6), []),
        (tries(0, 0, 3), (0, 1), ["no_attempts"]),
        (None, (0, 1), ["no_attempts"]),
        ([True, False, None, {"passed": 0}], (0.3, 0.4), []),
    ],
)
async def test_the_band(attempts, band, expected):
    assert codes(await difficulty(attempts, target_model_pass_rate=band)) == expected


async def test_the_counts_and_their_interval_are_kept():
    assert (await difficulty(tries(3, 7, 1), **BAND)).measured == pytest.approx(
        {"passed": 3, "scored": 10, "unscored": 1, "pass_rate": 0.3, "low": 0.107791, "high": 0.603222}, abs=1e-6
    )


@pytest.mark.parametrize(
    ("passing", "expected"),
    [
        ([{"steps": 3}, {"steps": 9}], []),
        ([{"steps": 2}, {"steps": 9}], ["too_few_steps"]),
        ([{"steps": 0, "messages": [REPLY] * 3}], ["too_few_steps"]),
        ([{"messages": [USER, call("a"), OK, call("b"), OK, REPLY]}], []),
        ([{"messages": [USER, call("a", "b"), OK, OK, REPLY]}], ["too_few_steps"]),
        ([{}, {"steps": 3}], []),
        ([{}], ["no_steps"]),
    ],
)
async def test_steps_are_those_of_the_shortest_passing_attempt(passing, expected):
    attempts = [{"passed": False, "steps": 1}, *({"passed": True} | each for each in passing)]
    assert codes(await difficulty(attempts, min_steps_to_solve=3)) == expected


async def test_both_of_two_failures_are_named():
    result = await difficulty([{"passed": True, "steps": 1}], min_steps_to_solve=3, **BAND)
    assert codes(result) == ["too_easy", "too_few_steps"]


@pytest.mark.parametrize(
    "attempts", ["many", [3], [{"passed": "no"}], [{"passed": 0.5}], [{"passed": True, "steps": "3"}]]
)
async def test_a_bad_attempt_is_never_guessed_at(attempts):
    with pytest.raises(BadRecord, match="attempts"):
        await difficulty(attempts, min_steps_to_solve=1)


def sampling(endpoint, **model):
    target = {"model": "m", "base_url": endpoint.url, "attempts": 4, "price": {"input": 1e4, "output": 1e5}} | model
    return Difficulty(DifficultyConfig(**BAND, target_model=target), None, Waits())


@pytest.mark.parametrize(
    "right",
    [
        f"<think>```python\n1 / 0\n```</think>Here:\n```python\n{DOUBLE}```",
        f"[THINK]```python\ndef double(x): return 0\n```[/THINK]{DOUBLE}",
        f"So be it.</think>{DOUBLE}",
        f"<|begin_of_thought|>Hm.<|end_of_thought|><|begin_of_solution|>{DOUBLE}<|end_of_solution|>",
        f"```python\n{DOUBLE}TAGS = '</reasoning> or </think> end it'\n```",
        f"{DOUBLE}TAGS = '</reasoning> or </think> end it'",
        f"```python\n{DOUBLE}```\n<thinking>That will do.</thinking>",
    ],
)
async def test_attempts_are_sampled_and_run(right):
    replies = [
        right,
        "def double(x): return x + 2",
        "I cannot do that.",
        completion("def dou", "length"),
    ]
    with FakeEndpoint(lambda body: replies.pop(), ignores_n=True) as endpoint:
        async with sampling(endpoint) as gate:
            result = await gate.check(task(prompt="Double it."))
            assert codes(await gate.check(task(prompt="Double it.", attempts=tries(0, 2)))) == ["never_solved"]
            assert "needs a prompt and tests" in said(await gate.check(task()))
    assert result.reasons == []
    assert [result.measured[name] for name in ("passed", "scored", "unscored")] == [1, 3, 1]
    assert len(endpoint.requests) == 4
    asked = text_of(endpoint.requests[0])
    assert "def double(x):" in asked
    assert "2 * x" not in asked
    assert "assert" not in asked


async def test_a_reply_may_continue_the_prompt_or_repeat_it():
    prompt = 'import math\ndef root(x):\n    """The root."""\n'
    fields = {"prompt": prompt, "canonical_solution": "    return x ** 0.5", "entry_point": "root"}
    replies = itertools.cycle(["```\n    return math.sqrt(x)\n```", "def root(x): return math.sqrt(x)"])
    with FakeEndpoint(lambda body: next(replies)) as endpoint:
        async with sampling(endpoint) as gate:
            result = await gate.check(record("humaneval", test="def check(f): assert f(9) == 3", **fields))
    assert result.measured["passed"] == 4


async def test_a_refused_request_is_no_failed_attempt():
    def answer(body):
        return error(400, "too long", code="context_length_exceeded") if "Double" in text_of(body) else "Yes."

    with FakeEndpoint(answer) as endpoint:
        async with sampling(endpoint) as gate:
            assert codes(await gate.check(task(prompt="Double it."))) == ["no_attempts"]


async def test_a_blocked_account_decides_no_task():
    with FakeEndpoint(lambda body: error(403, "Suspended under our content policy")) as endpoint:
        async with sampling(endpoint) as gate:
            with pytest.raises(UserError, match="even a plain request is refused"):
                await gate.check(task(prompt="Double it."))


async def test_an_instruction_that_trips_a_filter_decides_no_task():
    with FakeEndpoint(
        lambda body: completion("No.", "content_filter" if "Rude" in text_of(body) else "stop")
    ) as endpoint:
        async with sampling(endpoint, instruction="Rude words.") as gate:
            with pytest.raises(UserError, match="even a plain request is refused"):
                await gate.check(task(prompt="Double it."))


async def sampled(endings):
    """Each reply is right unless its ending is `wrong`. The last ending goes on for ever."""

    def answer(body):
        if "(Request " in text_of(body):
            return "A control."
        ending = endings.pop(0) if len(endings) > 1 else endings[0]
        return completion("\\boxed{1}" if ending == "stop" else "\\boxed{2}", "stop" if ending == "wrong" else ending)

    with FakeEndpoint(answer) as endpoint:
        async with sampling(endpoint, concurrency=1) as gate:
            return await gate.check(record(prompt="What is 1?", answer="1"))


@pytest.mark.parametrize("ending", ["insufficient_system_resource", "aborted", "never_heard_of"])
async def test_an_attempt_that_the_service_failed_is_asked_for_again(ending):
    result = await sampled(["stop", ending, ending, "stop"])
    assert (codes(result), result.measured["passed"], result.measured["scored"]) == (["too_easy"], 4, 4)


@pytest.mark.parametrize("ending", ["length", "content_filter"])
async def test_a_few_scored_attempts_do_not_pass_a_task_that_the_others_could_fail(ending):
    result = await sampled(["stop", "wrong", ending])
    assert (codes(result), result.measured["scored"]) == (["too_few_attempts"], 2)


def coverage(config=ALL, **fields):
    return Coverage(config).check(record(**fields))


@pytest.mark.parametrize(
    ("messages", "shown"),
    [
        ([USER, call("a"), ERROR, call("a"), OK, USER], ["error_recovery", "multi_turn", "tool_use"]),
        ([USER, call("a"), OK, call("a"), ERROR], ["tool_use"]),
        ([USER, call("a"), OK | {"is_error": True}, call("a"), OK], ["error_recovery", "tool_use"]),
        ([USER, REPLY | {"content": "Error"}, USER], ["multi_turn"]),
    ],
)
def test_behaviours_are_read_from_the_transcript_not_declared(messages, shown):
    result = coverage(messages=messages, behaviours=ALL.required_behaviours)
    assert result.measured["behaviours"] == shown
    missing = [name for reason in result.reasons for name in reason["missing"]]
    assert sorted(missing + shown) == sorted(ALL.required_behaviours)


def test_each_behaviour_may_come_from_another_attempt_but_not_from_two():
    transcripts = [[USER, REPLY, USER], [call("a"), ERROR], [call("a"), OK]]
    result = coverage(attempts=[{"messages": each} for each in transcripts])
    assert result.reasons[0]["missing"] == ["error_recovery"]


def test_declared_behaviours_count_where_there_is_no_transcript():
    assert coverage(behaviours=ALL.required_behaviours, attempts=tries(1, 1)).reasons == []
    assert codes(coverage()) == ["missing_behaviour"]


def test_sharegpt_roles_and_a_pattern_of_ones_own():
    turns = [("human", "hi"), ("function_call", '{"name": "f"}'), ("observation", '{"status": "FAILED"}')]
    config = CoverageConfig(forbid_duplicate_behaviour_signature=True, error_pattern='"failed"')
    conversations = [{"from": role, "value": text} for role, text in turns]
    assert coverage(config, format="sharegpt", conversations=conversations).measured == {"signature": "f:error"}


@pytest.mark.parametrize(
    ("messages", "signature"),
    [
        ([call("a", "b"), ERROR, OK], "a:error b:ok"),
        ([call("a"), call("b"), ERROR, OK], "a:error b:ok"),
        ([call("a"), OK, call("a"), OK, call("b"), OK, call("a"), OK], "a:ok b:ok a:ok"),
        ([call("a"), USER, call("b"), ERROR], "a:ok b:error"),
        ([USER, OK, REPLY], None),
    ],
)
def test_signatures(messages, signature):
    assert signature_of(ALL, record(messages=messages)) == signature


def test_the_signature_is_of_the_shortest_passing_attempt_or_else_the_first():
    attempts = [
        {"passed": False, "messages": [call("first")]},
        {"passed": True, "messages": [call("long"), OK, REPLY, REPLY]},
        {"passed": True, "messages": [call("short"), OK, REPLY]},
    ]
    assert coverage(attempts=attempts).measured["signature"] == "short:ok"
    assert coverage(attempts=[each | {"passed": False} for each in attempts]).measured["signature"] == "first:ok"


STEPS = st.lists(st.tuples(st.sampled_from(["a", "a:ok a", "b" * 70]), st.booleans()), max_size=4)


@settings(derandomize=True, deadline=None)
@given(STEPS, STEPS)
def test_signatures_are_short_and_equal_only_for_the_same_steps(one, other):
    def signature(steps):
        messages = [message for name, ok in steps for message in (call(name), OK if ok else ERROR)]
        return signature_of(ALL, record(messages=messages)) or ""

    collapsed = [[step for step, _ in itertools.groupby(steps)] for steps in (one, other)]
    assert (signature(one) == signature(other)) == (collapsed[0] == collapsed[1])
    assert len(signature(one)) <= 120
