"""The agents between Kafka topics."""

import asyncio
import logging
import random
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assayline.agents.app import agents
from assayline.agents.deciding import deciding_hash
from assayline.agents.pipeline import Pipeline
from assayline.agents.upkeep.chores import Chores, NewColumns
from assayline.agents.upkeep.tally import catch_up
from assayline.agents.work import Agents
from assayline.ledger.log.condensing import Condenser
from assayline.ledger.log.events import config_event, findings_event
from assayline.ledger.report.build import total_cost
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import Unavailable
from assayline.schemas.waits import Waits
from assayline.streams.kafka.assignment import InputLog, Source, group_id
from assayline.streams.kafka.group import Group
from assayline.streams.kafka.store import KafkaStore
from assayline.streams.lanes import Batch, Lane
from assayline.streams.redis.table import RedisTable
from assayline.streams.store import Writes
from assayline.streams.threads import first_failure

if TYPE_CHECKING:
    from assayline.streams.redis.votes import RedisVotes

logger = logging.getLogger(__name__)
_INPUTS: tuple[InputLog, ...] = ("candidates", "screened")
_OTHER_CONFIG = "workers with another configuration to stop"
PACE_SECONDS = 0.5
"""What a record of a thin stream may wait for others to share its transaction. With suites, each hop has half."""


class _Replaced(Exception):
    """Another configuration became the active one while this worker was away."""


async def work(config: Config, config_file: Path | None, skip_expired: bool) -> None:
    """Until cancelled."""
    while True:
        try:
            await Worker(config, config_file, skip_expired).run()
        except NewColumns as change:
            logger.info("a column that a `when` uses has changed; starting again with it")
            config = change.config


class Worker:
    """The agents between Kafka's topics, for one configuration."""

    _agents: Agents

    def __init__(self, config: Config, config_file: Path | None, skip_expired: bool = False) -> None:
        self._config = config
        self._config_file = config_file
        self._skip_expired = skip_expired
        self._hash = deciding_hash(config)
        self._waits = Waits()
        self._store = KafkaStore(config)
        self._groups: list[Group] = []

    async def run(self) -> None:
        """Until cancelled. Servers must answer at the start; later, the worker waits for them."""
        config, store = self._config, self._store
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(store.opened(create=True))
            table = stack.enter_context(closing(RedisTable(config.name, store.id)))
            await asyncio.to_thread(table.check)
            self._pipeline = await asyncio.to_thread(Pipeline, config, store, store.shards, self._waits, patient=True)
            await stack.enter_async_context(self._pipeline.started(await self._votes(stack, table)))
            chores = Chores(config, self._config_file, store, table, self._pipeline, self._waits, self._groups)
            self._agents = await stack.enter_async_context(agents(self._pipeline, chores.tally))
            logger.info("worker %s of the pipeline %s, configuration %s", chores.worker, config.name, self._hash)
            await first_failure(self._work(), chores.run(), self._agents.crashed())

    async def _votes(self, stack: AsyncExitStack, table: RedisTable) -> "RedisVotes | None":
        if not (self._config.judge or self._config.target_model):
            return None
        from assayline.streams.redis.votes import RedisVotes

        await catch_up(self._store, table)
        redis = await stack.enter_async_context(table.async_client())
        return RedisVotes(redis, table.prefix, self._waits, await asyncio.to_thread(total_cost, table))

    async def _work(self) -> None:
        while True:
            await self._become_active()
            self._groups[:] = [
                Group(Source(self._store, log, self._pipeline.backpressure(), self, self._waits, self._skip_expired))
                for log in _INPUTS
            ]
            try:
                await first_failure(*(group.run() for group in self._groups))
            except _Replaced:
                self._groups.clear()

    async def _become_active(self) -> None:
        """One configuration decides at a time. Another takes over when the last worker of the old one has left."""

        async def activate(state: Mapping[str, Any]) -> Writes | None:
            writes = Writes().add_events([findings_event(self._pipeline.screening.selectors)])
            if state.get("config") != self._hash:
                members = [await self._store.topics.members(group_id(self._config.name, log)) for log in _INPUTS]
                if "config" in state and any(members):
                    return None
                writes.add_events([config_event(self._hash)]).state["config"] = self._hash
            return writes

        while True:
            try:
                if (active := (await self._store.agree(activate))["config"]) == self._hash:
                    self._waits.end(_OTHER_CONFIG)
                    return
                why = f"their gates, fields or judge ({active}) differ from this worker's ({self._hash})"
                self._waits.begin(_OTHER_CONFIG, why)
            except Unavailable as error:
                self._waits.begin("Kafka", str(error))
            await asyncio.sleep(1 + random.random())

    async def assigned(self, log: InputLog, partitions: Collection[int]) -> None:
        if log == "screened":
            self._pipeline.admitting.keep_only(partitions)
        kept = {f"{log}-{partition}" for partition in partitions}
        await self._pipeline.judging.drop(lambda lane: lane.startswith(log) and lane not in kept)

    def take(self, batch: Batch) -> None:
        self._agents.take(batch)

    async def open(self, lane: Lane) -> None:
        if (await self._store.state())["config"] != self._hash:
            raise _Replaced
        lane.pace, lane.condense = PACE_SECONDS / (2 if self._pipeline.admitting.active else 1), Condenser()
        # In a worker, the lanes that own suites are those that read the log `screened`.
        await self._pipeline.open(lane, forwarded=lane.shard is not None)
