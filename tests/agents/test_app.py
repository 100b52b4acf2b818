import asyncio

import pytest

from assayline import Validator
from assayline.agents.folder_lane import decide, opened
from assayline.schemas.config.pipeline import Config
from assayline.streams.folder.store import Folder
from assayline.streams.lanes import Batch
from assayline.streams.store import Entry

NOVELTY = {"novelty": {"max_ngram_overlap": 0.35}}


@pytest.mark.parametrize(
    ("gates", "error", "raised"),
    [
        ({}, KeyError("a bug"), KeyError),
        (NOVELTY, KeyError("a bug"), KeyError),
        (NOVELTY, asyncio.CancelledError(), RuntimeError),
    ],
)
async def test_an_agent_that_crashes_stops_the_work(tmp_path, gates, error, raised):
    def endless(hold):
        while True:
            yield Batch([Entry(0, None, b"{}")], "", None, {})

    async def tally(decided):
        raise error

    async with opened(Config(gates=gates), Folder(tmp_path, create=True)) as (stages, writer), asyncio.timeout(30):
        with pytest.raises(raised):
            await decide(stages, writer, endless, tally)


@pytest.mark.parametrize("gates", [{}, NOVELTY])
async def test_a_bug_in_a_step_stops_a_run(tmp_path, monkeypatch, gates):
    monkeypatch.setattr("assayline.agents.screen.Screen.compute", lambda *_, **__: 1 / 0)
    batches = iter([Batch([Entry(0, None, b"{}")], "", None, {})])
    async with opened(Config(gates=gates), Folder(tmp_path, create=True)) as (stages, writer), asyncio.timeout(30):
        with pytest.raises(ZeroDivisionError):
            await decide(stages, writer, lambda _: batches, asyncio.sleep)
    assert not (tmp_path / "accepted.jsonl").read_bytes()


def test_a_bug_in_a_step_stops_the_validator_too(monkeypatch):
    monkeypatch.setattr("assayline.agents.screen.Screen.compute", lambda *_, **__: 1 / 0)
    with Validator({}) as validator, pytest.raises(ZeroDivisionError):
        validator.check([{}])
