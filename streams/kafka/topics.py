"""A pipeline's topics: creating the missing ones, and checking those that someone else created."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, get_args

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from assayline.schemas.errors import UserError
from assayline.schemas.record import MAX_BYTES
from assayline.schemas.verdict import ROUTES
from assayline.streams.kafka.brokers import Brokers, close_quietly
from assayline.streams.store import Log

logger = logging.getLogger(__name__)
LOGS: tuple[Log, ...] = tuple(name for names in get_args(Log) for name in get_args(names))
SINCE_VERSION_2: tuple[Log, ...] = ("waiting", "published", "locations")
"""A pipeline of version 1 lacks these until a worker or a publisher opens it."""
_SHARDED = ("screened", "suite")
_COMPACTED = ("suite", "texts", "state", "waiting", "published")
_REFRESH_SECONDS = 10
_NO_COORDINATOR_YET = (
    errors.GroupCoordinatorNotAvailableError,
    errors.GroupLoadInProgressError,
    errors.NotCoordinatorForGroupError,
)
"""A cluster makes its coordinators when it is first asked about a group, and moves them when a broker stops."""
_BATCH_BYTES = 8 * 2**20
"""The most that Confluent Cloud and MSK Serverless let a topic take."""
_DAY_MS = 86_400_000
_TUNING_TO_DROP = (
    (),
    ("segment.index.bytes",),  # Confluent Cloud has no such setting.
    ("segment.index.bytes", "segment.bytes", "segment.ms", "max.compaction.lag.ms", "min.insync.replicas"),  # MSK.
)
"""What is left out of each further try, when a cluster refuses the settings of a new topic."""
_REFUSALS = (
    errors.PolicyViolationError.errno,
    errors.InvalidConfigurationError.errno,
    errors.InvalidRequestError.errno,
)


class Topics:
    def __init__(self, brokers: Brokers, pipeline: str) -> None:
        self._brokers = brokers
        self.names = {log: f"{pipeline}.{log}" for log in LOGS}
        self.partitions: dict[Log, int] = {}
        self.batch_bytes: dict[Log, int] = {}
        """Each topic's max.message.bytes, which counts a batch after compression."""
        self.max_bytes: dict[Log, int] = {}
        """The largest message that is worth writing. `Transactions` makes it fit."""
        self.recompressed: set[Log] = set()
        """Topics whose brokers undo our compression."""
        self._counted = 0.0

    async def missing(self) -> list[Log]:
        async with self._admin() as admin:
            await self._count(admin)
        return [log for log in LOGS if log not in self.partitions]

    async def open(self, create: bool) -> None:
        """After `missing`."""
        async with self._admin() as admin:
            needed = [log for log in LOGS if create or log in self.partitions or log not in SINCE_VERSION_2]
            if missing := [log for log in needed if log not in self.partitions]:
                if not create:
                    raise UserError(
                        f"Kafka at {self._brokers.address} has no topic {self.names[missing[0]]}. Check `name` in "
                        "the configuration, or create the topics with `assayline worker` or `assayline publish`"
                    )
                await self._create(admin, missing)
            resources = [ConfigResource(ConfigResourceType.TOPIC, self.names[log]) for log in needed]
            # A broker learns of a new topic a moment after the controller made it.
            while not all(log in self.max_bytes and log in self.partitions for log in needed):
                await asyncio.sleep(0.05 if missing else 0)
                await self._count(admin)
                for response in await admin.describe_configs(resources):
                    for code, _, _, name, entries in response.resources:
                        if code == errors.TopicAuthorizationFailedError.errno:
                            raise UserError(f"this Kafka user needs DescribeConfigs on the topic {name}")
                        if not code:
                            self._check(name.rpartition(".")[2], {entry[0]: entry[1] for entry in entries})

    async def refresh(self) -> None:
        """Notices added partitions, within some seconds."""
        if time.monotonic() > self._counted + _REFRESH_SECONDS:
            async with self._admin() as admin:
                await self._count(admin)

    async def trim(self, log: Log, before: Mapping[int, int]) -> None:
        places = {TopicPartition(self.names[log], at): RecordsToDelete(offset) for at, offset in before.items()}
        async with self._admin() as admin:
            await admin.delete_records(places)

    async def delete(self) -> None:
        async with self._admin() as admin:
            await admin.delete_topics(list(self.names.values()))

    async def members(self, group: str) -> int:
        async with self._admin() as admin:
            while True:
                try:
                    (response,) = await admin.describe_consumer_groups([group])
                    code, _, _, _, _, members, *_ = response.groups[0]
                    if code and code != errors.GroupIdNotFound.errno:
                        raise errors.for_code(code)(group)
                    return len(members)
                except _NO_COORDINATOR_YET:
                    await asyncio.sleep(0.2)  # Until `_admin` runs out of patience.

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[Any]:
        admin = self._brokers.client(AIOKafkaAdminClient)
        try:
            async with self._brokers.asking():
                await admin.start()
                yield admin
        finally:
            await close_quietly(admin.close())

    async def _count(self, admin: Any) -> None:
        # Asking for all topics, since asking for one by name makes some brokers create it with their defaults.
        counts = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
        self.partitions |= {log: counts[name] for log, name in self.names.items() if counts.get(name)}
        self._counted = time.monotonic()

    async def _create(self, admin: Any, logs: list[Log]) -> None:
        config = self._brokers.config
        copies = config.replication or min(3, len((await admin.describe_cluster())["brokers"]))
        shards = self.partitions.get("screened") or self.partitions.get("suite") or config.shards
        for dropped in _TUNING_TO_DROP:
            topics = [
                NewTopic(
                    self.names[log],
                    shards if log in _SHARDED else config.partitions if log in ("candidates", *ROUTES) else 1,
                    copies,
                    topic_configs={
                        key: str(value) for key, value in _settings(log, copies).items() if key not in dropped
                    },
                )
                for log in logs
            ]
            refused = set()
            for name, code, *message in (await admin.create_topics(topics)).topic_errors:
                if code in _REFUSALS and dropped != _TUNING_TO_DROP[-1]:
                    refused.add(name)
                elif code and code != errors.TopicAlreadyExistsError.errno:
                    cause = message[0] if message else errors.for_code(code).__name__
                    raise UserError(f"cannot create the topic {name}: {cause}")
            if not (logs := [log for log in logs if self.names[log] in refused]):
                return

    def _check(self, log: Log, settings: Mapping[str, str]) -> None:
        self.batch_bytes[log] = int(settings["max.message.bytes"])
        self.max_bytes[log] = max(self.batch_bytes[log], MAX_BYTES + 2**16)
        if settings.get("compression.type", "producer") not in ("producer", "zstd"):
            self.recompressed.add(log)
        name, policy = self.names[log], settings["cleanup.policy"]
        if policy != (needed := "compact" if log in _COMPACTED else "delete"):
            raise UserError(f"the topic {name} would lose records: set cleanup.policy={needed}, not {policy}")
        expires = settings["retention.ms"] != "-1" or settings["retention.bytes"] != "-1"
        if expires and log in ("ledger", "screened", "revisions"):
            raise UserError(f"the topic {name} would lose records: set retention.ms and retention.bytes to -1")
        if expires and log in ROUTES:
            logger.warning("records expire from the topic %s; retention.ms=-1 keeps them", name)


def _settings(log: Log, copies: int) -> dict[str, str | int]:
    settings: dict[str, str | int] = {
        "cleanup.policy": "compact" if log in _COMPACTED else "delete",
        "retention.ms": -1,
        "retention.bytes": -1,
        "max.message.bytes": _BATCH_BYTES,
        "min.insync.replicas": min(2, max(1, copies - 1)),
    }
    if log in ("state", "texts", "waiting"):
        # Only closed segments are compacted. Confluent Cloud allows none smaller.
        settings |= {"segment.bytes": 50 * 2**20, "segment.ms": _DAY_MS, "max.compaction.lag.ms": _DAY_MS}
    if log == "state":
        # Every command reads this topic. A full index closes a segment too, and this one is full at about 4 MiB.
        settings["segment.index.bytes"] = 12 * 2**10
    return settings
