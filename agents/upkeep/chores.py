"""What a worker does besides deciding records. The owner of partition 0 does what only one should."""

import asyncio
import logging
import math
import os
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from assayline.agents.deciding import deciding_hash, rules
from assayline.agents.pipeline import Pipeline
from assayline.agents.upkeep.archive import archive
from assayline.agents.upkeep.snapshots import CHECK_SECONDS, Snapshots
from assayline.agents.upkeep.tally import catch_up
from assayline.agents.upkeep.webhook import Webhook
from assayline.ledger.crawls import incidents as duties
from assayline.ledger.log.events import alerted_event, findings_event
from assayline.ledger.selectors.findings import finding_files, load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.pipeline import Config, load_config
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.waits import Waits
from assayline.schemas.worker_status import WorkerStatus
from assayline.streams.kafka.group import Group
from assayline.streams.kafka.store import KafkaStore, position_key
from assayline.streams.redis.table import RedisTable
from assayline.streams.store import Writes
from assayline.streams.threads import first_failure

logger = logging.getLogger(__name__)
REPORT_SECONDS = 1.0
_FORGET_SECONDS = 600
_GUARD_SECONDS = 1.0
_LEDGER = "the ledger"


class NewColumns(Exception):
    """A column that a `when` uses has changed. That changes verdicts, so the worker starts afresh under a new hash."""

    def __init__(self, config: Config) -> None:
        self.config = config


class Chores:
    """A worker's periodic maintenance."""

    def __init__(
        self,
        config: Config,
        config_file: Path | None,
        store: KafkaStore,
        table: RedisTable,
        pipeline: Pipeline,
        waits: Waits,
        groups: Sequence[Group],
    ) -> None:
        self.worker = f"{socket.gethostname()}-{os.getpid()}"
        self._config = config
        self._hash = deciding_hash(config)
        self._config_file = config_file
        self._store = store
        self._table = table
        self._pipeline = pipeline
        self._waits = waits
        self._groups = groups
        self._webhook = Webhook(config) if config.webhook_env else None
        self._watched = self._stamps()
        self._guarded_at = -math.inf
        self._when_columns = rules(config, list).get("columns")

    async def run(self) -> None:
        try:
            await first_failure(
                self._every(REPORT_SECONDS, "Redis", self._report),
                self._every(1, "findings", self._reload_findings),
                self._every(1, "the webhook", self._alert, leading=True),
                self._every(5, "quarantine_dir", self._archive, leading=True),
                self._every(CHECK_SECONDS, "a snapshot", Snapshots(self._store).take_if_due, leading=True),
                self._every(60, "trimming", self._trim, leading=True),
            )
        finally:
            with suppress(UserError):
                await asyncio.to_thread(self._table.report, self.worker, None)

    async def tally(self) -> None:
        """The tally agent's turn: folds the ledger log, then lets the guards read the table while it is current."""
        await self._try(_LEDGER, lambda: catch_up(self._store, self._table, settled=True), leading=True)
        if _LEDGER not in self._waits.reasons and time.monotonic() >= self._guarded_at + _GUARD_SECONDS:
            await self._try("the guards", self._guard, leading=True)
            self._guarded_at = time.monotonic()

    async def _every(
        self, seconds: float, what: str, chore: Callable[[], Awaitable[object]], leading: bool = False
    ) -> None:
        while True:
            await self._try(what, chore, leading)
            await asyncio.sleep(min(seconds, 3) if what in self._waits.reasons else seconds)

    async def _try(self, what: str, chore: Callable[[], Awaitable[object]], leading: bool) -> None:
        try:
            if not leading or (self._groups and 0 in self._groups[0].owned):
                await chore()
            self._waits.end(what)
        except Unavailable as error:
            self._waits.begin(what, str(error))

    async def _report(self) -> None:
        judge = self._pipeline.judging.judge
        status: WorkerStatus = {
            "at": time.time(),
            "config": self._hash,
            "partitions": {group.log: sorted(group.owned) for group in self._groups},
            "waiting": dict(self._waits.reasons),
            "judge": judge.health() if judge else None,
        }
        await asyncio.to_thread(self._table.report, self.worker, status)

    def _stamps(self) -> list[object]:
        files = [*filter(None, [self._config_file]), *finding_files(self._config)]
        return [(path, path.exists() and path.stat().st_mtime_ns) for path in files]

    async def _reload_findings(self) -> None:
        """Findings change while workers run. A file with a mistake leaves the last good ones in force."""
        try:
            if (stamps := await asyncio.to_thread(self._stamps)) == self._watched:
                return
            config = load_config(self._config_file)
            selectors = await asyncio.to_thread(lambda: Selectors(load_findings(config), config.columns))
            old, new = [await asyncio.to_thread(rules, each, list) for each in (self._config, config)]
        except (UserError, OSError) as error:
            raise Unavailable(f"the findings stay as they were: {error}") from None
        changed = {name: getattr(config, name) for name in ("findings", "columns", "ledger")}
        if old | {"columns": None} != new | {"columns": None}:
            logger.warning("changes to gates, fields and the judge take effect when the workers are restarted")
        elif new.get("columns") != self._when_columns:
            raise NewColumns(self._config.model_copy(update=changed))
        await self._append(f"findings-{self.worker}", [findings_event(selectors)])
        self._pipeline.screening.selectors = selectors
        self._config, self._watched = self._config.model_copy(update=changed), stamps
        logger.info("findings loaded again")

    async def _guard(self) -> None:
        await self._append("guards", await asyncio.to_thread(duties.due, self._table, self._config, time.time()))

    async def _alert(self) -> None:
        if self._webhook is None:
            return
        if await asyncio.to_thread(duties.unsent_incidents, self._table):
            async with self._store.writer("alerts") as writer:
                await catch_up(self._store, self._table)  # The last sender is fenced; see all that it sent.
                for incident in await asyncio.to_thread(duties.unsent_incidents, self._table):
                    await self._webhook.post(incident)
                    await writer.commit(Writes().add_events([alerted_event(incident["id"])]))

    async def _archive(self) -> None:
        if self._config.quarantine_dir:
            await archive(self._store, self._config.quarantine_dir)

    async def _trim(self) -> None:
        state, starts = await self._store.state(), await self._store.starts("screened")
        done = {shard: state.get(position_key("screened", shard), 0) for shard in starts}
        if moved := {shard: position for shard, position in done.items() if position > starts[shard]}:
            try:
                await self._store.topics.trim("screened", moved)
            except UserError as error:  # Not being allowed to costs only disk.
                raise Unavailable(str(error)) from None
        for worker, status in (await asyncio.to_thread(self._table.workers)).items():
            if status["at"] < time.time() - _FORGET_SECONDS:
                await asyncio.to_thread(self._table.report, worker, None)

    async def _append(self, name: str, events: Sequence[bytes]) -> None:
        if events:
            async with self._store.writer(name) as writer:
                await writer.commit(Writes().add_events(events))
