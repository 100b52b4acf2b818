"""For a pipeline whose screen decides each batch. Nothing is passed on, so a command need not wait for Faust."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from assayline.agents.pipeline import Pipeline
from assayline.agents.work import TALLY_SECONDS, Agents, Work


@asynccontextmanager
async def screen_alone(pipeline: Pipeline, keep_tally: Callable[[], Awaitable[None]]) -> AsyncIterator[Agents]:
    """Stands in for `app.agents`. A bug in the screen is raised by the batch's lane."""

    async def screen(work: Work) -> None:
        async with work.lane.working():
            await pipeline.screen(work)

    async def tally() -> None:
        while True:
            await asyncio.sleep(TALLY_SECONDS)
            await keep_tally()

    yield Agents(lambda batch: batch.lane.start(screen(Work(batch))), tally)
