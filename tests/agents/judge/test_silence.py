"""A judge that has stopped answering is reported, and one that is slow or held back is not."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from assayline.agents.blame import Failure, FailureKind
from assayline.agents.llm import silence
from assayline.schemas.waits import Waits
from tests.agents.judge.fake_endpoint import HANG
from tests.agents.judge.judges import cancel, judging, start, until


async def never(record):
    await asyncio.Event().wait()


@pytest.mark.parametrize("kind", ["model", "function"])
async def test_a_hung_judge_is_waited_for_until_its_calls_are_given_up(endpoint, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(silence, "PATIENCE", 0.01)
    endpoint.answer, waits = lambda body: HANG, Waits()
    settings = {"endpoint": endpoint} if kind == "model" else {"use": f"{__name__}:never"}
    async with judging(tmp_path, waits=waits, timeout=3600, **settings) as judge:
        tasks = start(judge, ["fine"])
        await until(lambda: any(what.startswith("a reply from the judge") for what in waits.reasons))
        await cancel(tasks)
        assert waits.reasons == {}


async def test_a_call_that_waits_for_its_rate_limit_is_not_timed(endpoint, tmp_path):
    async with judging(tmp_path, endpoint, requests_per_minute=0.01, passes=1) as judge:
        tasks = start(judge, ["fine", "fine"])
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await until(lambda: judge.health()["in_flight"] == 1)
        assert judge._voters[0].retries.silence._alarm is None
        await cancel(tasks)


async def test_a_slow_judge_gets_longer_and_a_time_out_is_no_reply(monkeypatch):
    clock = [0]
    monkeypatch.setattr(silence, "time", SimpleNamespace(monotonic=lambda: clock[-1], time=lambda: 0))
    watched, now = silence.Silence("the judge", Waits()), asyncio.get_running_loop().time()
    with watched.awaiting_reply():
        clock.append(100)
    assert watched._alarm is None
    with suppress(Failure), watched.awaiting_reply():
        raise Failure(FailureKind.SILENT, "no reply")
    assert watched._alarm.when() - now > 299
    with watched.awaiting_reply():
        pass
    assert watched._alarm is None
