"""Endless tasks do not hold up the others in the sandbox."""

import asyncio

from assayline.agents.gates.sandbox import pool, turns
from assayline.schemas.waits import Effort, current_effort
from tests.agents.gates.tasks import codes, task, until, validity
from tests.agents.judge.judges import cancel

ENDLESS = "import time; time.sleep(3600)"


async def test_endless_tasks_on_every_core_leave_room(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 2)
    monkeypatch.setattr(turns, "PATIENCE", 0.2)
    async with validity(wall_seconds=3600) as gate:
        endless = [asyncio.create_task(gate.check(task(ENDLESS))) for _ in range(3)]
        results = await asyncio.wait_for(asyncio.gather(*(gate.check(task()) for _ in range(5))), 30)
        assert [codes(result) for result in results] == [[]] * 5
        await cancel(endless)


async def test_a_set_concurrency_holds_and_those_behind_are_said_to_wait(monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE", 0.2)
    effort = Effort()
    async with validity(wall_seconds=3600, concurrency=1) as gate:
        endless = asyncio.create_task(gate.check(task(ENDLESS)))
        current_effort.set(effort)
        behind = asyncio.create_task(gate.check(task()))
        await asyncio.sleep(0.05)
        assert effort.began is None
        await until(lambda: effort.began)
        assert "full of long tasks" in effort.what and not behind.done()
        await cancel([endless])
        assert codes(await behind) == []
