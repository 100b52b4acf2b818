import asyncio

import pytest

from assayline import Validator
from assayline.agents.folder_lane import decide, opened
from assayline.schemas.config.pipeline import Config
from assayline.streams.folder.store import Folder
from assayline.streams.lanes import Batch
from assayline.streams.store import Entry


@pytest.mark.parametrize(("error", "raised"), [(KeyError("a bug"), KeyError), (asyncio.CancelledError(), RuntimeError)])
async def test_an_agent_that_crashes_stops_the_work(tmp_path, error, raised):
    def endless(hold):
        while True:
            yield Batch([Entry(0, None, b"{}")], "", None, {})

    async def tally(decided):
        raise error

    async with opened(Config(), Folder(tmp_path, create=True)) as (stages, writer), asyncio.timeout(30):
        with pytest.raises(raised):
            await decide(stages, writer, endless, tally)


def test_a_bug_in_a_step_stops_the_validator_too(monkeypatch):
    monkeypatch.setattr("assayline.agents.screen.Screen.compute", lambda *_, **__: 1 / 0)
    with Validator({}) as validator, pytest.raises(ZeroDivisionError):
        validator.check([{}])
