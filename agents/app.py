"""The Faust app: an agent for each step of `pipeline.py`, joined by channels.

    lane ─► screen ─► admit ─► judge ─► decide ─► lane commits ─► accepted, quarantine, nonunanimous
                                                              └─► ledger ─► tally ─► table

Each agent has an actor for every batch that can be under way, so no batch waits behind another's sandbox or
judge. Kafka's offsets and transactions are the lanes' and not Faust's; docs/architecture.md says why.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import faust
from faust.app.base import BootStrategy
from mode import CrashingSupervisor

from assayline.agents.pipeline import Pipeline
from assayline.agents.work import TALLY_SECONDS, Agents, Work

_INPUTS = 2
"""A worker reads `candidates` and `screened`, each under a backpressure of its own."""


class _NoKafka(BootStrategy):
    enable_kafka = False
    enable_web = False
    enable_sensors = False


class _App(faust.App):
    BootStrategy = _NoKafka
    logger = logging.getLogger("faust.app")
    first_crash: "asyncio.Future[BaseException]"

    def _crash(self, reason: BaseException) -> None:
        """The supervisor passes an agent's crash up to here, where `faust.Worker` would find it. We run without one."""
        super()._crash(reason)
        if not self.first_crash.done():
            self.first_crash.set_result(reason)

    def _create_directories(self) -> None:
        """Faust would make a folder for its tables in the user's working folder, and we have none."""


@asynccontextmanager
async def agents(pipeline: Pipeline, keep_tally: Callable[[], Awaitable[None]] | None) -> AsyncIterator[Agents]:
    """Starts the agents. `keep_tally` is called four times a second to fold the ledger log into the table."""
    loop = asyncio.get_running_loop()
    app: Any = _App("assayline", loop=loop, web_enabled=False, agent_supervisor=CrashingSupervisor)
    app.first_crash = loop.create_future()
    # The lanes' backpressure bounds what is in these channels.
    to_screen, to_admit, to_judge, to_decide = (app.channel(maxsize=2**20) for _ in range(4))
    actors = _INPUTS * pipeline.backpressure().free_batches

    def agent(channel: Any, step: Callable[[Work], Awaitable[bool | None]], then: Any, in_order: bool) -> None:
        @app.agent(channel, name=step.__name__, concurrency=actors)  # type: ignore[untyped-decorator]
        async def actor(stream: AsyncIterator[Work]) -> None:
            async for arrived in stream:
                lane = arrived.lane
                for work in lane.in_order(step.__name__, arrived.batch, arrived) if in_order else [arrived]:
                    if not lane.closed:
                        async with lane.working():
                            if await step(work) is not False and then is not None:
                                await then.put(work)

    agent(to_screen, pipeline.screen, to_admit, in_order=False)
    agent(to_admit, pipeline.admit, to_judge, in_order=True)
    agent(to_judge, pipeline.judge, to_decide, in_order=False)
    agent(to_decide, pipeline.decide, None, in_order=True)
    if keep_tally:
        ticks = app.channel(maxsize=1)

        @app.agent(ticks)  # type: ignore[untyped-decorator]
        async def tally(stream: AsyncIterator[bool]) -> None:
            async for _ in stream:
                await keep_tally()

        @app.timer(TALLY_SECONDS)  # type: ignore[untyped-decorator]
        async def tick() -> None:
            if ticks.empty():
                await ticks.put(True)

    async def crashed() -> None:
        reason = await asyncio.shield(app.first_crash)
        raise reason if isinstance(reason, Exception) else RuntimeError(f"an agent stopped: {reason!r}")

    pipeline.slow.resume = lambda work: work.lane.start(to_admit.put(work))
    app.finalize()
    app.flow_control.resume()
    await app.start()
    try:
        yield Agents(lambda batch: batch.lane.start(to_screen.put(Work(batch))), crashed)
    finally:
        await app.stop()
