"""The ledger's table in Redis. It is only a view of the log, and nothing is read from it unchecked.

Redis can come back from a crash with part of a step applied twice, and a client cannot always tell that it restarted.
So the table carries its own proof, in the fields of one hash, the watermark:

- `position`: how much of the log the table holds. It is a step's last write.
- `begun`: the summed lengths of all steps. It is a step's first write, so it equals `position` only if every step
  was applied whole and once.
- `row:NAME`: the row's checksum, which every read compares with the cells. A row without one is in the
  snapshot's rows, or else empty.
- `packed`: how many rows came from a snapshot. They lie in one more hash, which never changes, each with a checksum
  of its own. The first step that changes such a row unpacks it.
- `generation`: tells this table from the one that is rebuilt in its place.

A table that fails a check is discarded by deleting the watermark, and is then rebuilt like an empty one.
"""

import logging
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from hashlib import sha1
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import orjson
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from assayline.schemas.cells import Changes, PackedRows
from assayline.schemas.config.servers import address
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.worker_status import WorkerStatus
from assayline.streams.batching import batched
from assayline.streams.tables import Refill, unpack_row

logger = logging.getLogger(__name__)
T = TypeVar("T")
VERSION = 3
"""Part of the table's keys, so that a table of another version is neither read nor disturbed."""
_TIMEOUTS: dict[str, Any] = {"socket_connect_timeout": 5, "socket_timeout": 20}
_REFILLS = 3
_BYTES_AT_ONCE = 2**21
_ASIDE_SECONDS = 600
"""How long the rows of a snapshot outlast a process that died while it loaded them."""
_DISCARD = "return (redis.call('HGET', KEYS[1], 'generation') or '') == ARGV[1] and redis.call('DEL', KEYS[1])"


class RedisTable:
    def __init__(self, pipeline: str, store_id: str) -> None:
        self.prefix = f"assayline:{{{pipeline}}}:{store_id}:"
        self._url = address("ASSAYLINE_REDIS")
        try:
            parts = urlsplit(self._url)
            # A password with a slash in it would be taken for the port and the path, and then shown.
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            self._where = f"{parts.hostname}:{parts.port or 6379}" if parts.hostname else parts.path
            self._redis = redis.Redis.from_url(
                self._url, decode_responses=True, encoding_errors="replace", retry=Retry(NoBackoff(), 1), **_TIMEOUTS
            )
        except ValueError:
            raise UserError(
                "ASSAYLINE_REDIS must be a URL such as redis://host:6379/0, or rediss://:password@host:6379/0 "
                "with the password percent-encoded"
            ) from None
        self._apply = self._redis.register_script(Path(__file__).with_name("apply.lua").read_text())
        self._replace = self._redis.register_script(Path(__file__).with_name("replace.lua").read_text())
        self._watermark = f"{self.prefix}v{VERSION}:watermark"
        self._rows = f"{self.prefix}v{VERSION}:row:"
        self._packed = f"{self.prefix}v{VERSION}:packed"
        self._workers = f"{self.prefix}workers"
        self._furthest = 0
        """The furthest position ever seen. A table short of it is being rebuilt, and is not read."""
        self._furthest_lock = threading.Lock()
        self._closed = False
        self.refill: Refill | None = None

    def async_client(self) -> redis.asyncio.Redis:
        client: redis.asyncio.Redis = redis.asyncio.Redis.from_url(self._url, **_TIMEOUTS)
        return client

    def close(self) -> None:
        self._closed = True
        self._redis.close()

    def erase(self) -> None:
        """Every key of this pipeline, the votes too."""
        if keys := self._ask(lambda: list(self._redis.scan_iter(f"{self.prefix}*", 1000))):
            self._ask(lambda: self._redis.unlink(*keys))

    def check(self) -> None:
        def settings() -> Any:
            self._redis.ping()
            with suppress(redis.ResponseError):  # Some hosts do not offer INFO.
                return self._redis.info("memory")
            return {}

        memory = self._ask(settings)
        if memory.get("maxmemory") and memory.get("maxmemory_policy", "").startswith("allkeys"):
            raise UserError(f"Redis at {self._where} may evict the ledger's keys; set maxmemory-policy noeviction")

    def position(self) -> int:
        return self._checked([])[0]

    def advance(self, changes: Changes, start: int, end: int) -> bool:
        # Amounts go as text, since Lua's numbers are floats.
        add = {row: {cell: str(amount) for cell, amount in cells.items()} for row, cells in changes.add.items()}
        encoded = orjson.dumps({"drop": list(changes.drop), "add": add, "put": changes.put, "keep": changes.keep})
        arguments: list[str | int | bytes] = [start, end, self._rows, encoded, uuid.uuid4().hex]
        unpacked: dict[str, Mapping[str, str]] = {}
        while True:
            step = partial(self._apply, [self._watermark, self._packed], [*arguments, orjson.dumps(unpacked)])
            answer = self._ask(step)
            if not isinstance(answer, list):
                break
            position, found = self._checked(answer)
            if position != start:
                return False
            unpacked.update(zip(answer, found, strict=True))
        if answer:
            self._reached(end)
        return bool(answer)

    def replace(self, rows: PackedRows, start: int, end: int) -> bool:
        """The rows are written aside, a few at a time, and one script then puts them in the table's place."""
        generation = uuid.uuid4().hex
        aside = f"{self.prefix}aside:{generation}"

        def write(some: Sequence[tuple[str, str]]) -> None:
            with self._redis.pipeline() as together:
                together.hset(aside, items=[text for row in some for text in row])
                together.expire(aside, _ASIDE_SECONDS)
                together.execute()

        try:
            for some in batched(rows.items(), lambda row: len(row[1]), None, _BYTES_AT_ONCE):
                if self.position() != start:
                    return False
                self._ask(partial(write, some))
            arguments: list[str | int] = [start, end, self._rows, len(rows), generation]
            done = self._ask(lambda: self._replace([self._watermark, self._packed, aside], arguments))
        finally:
            # Also after a refusal: a full Redis must get its room back.
            with suppress(redis.RedisError):
                self._redis.unlink(aside)
        if done < 0:
            raise Unavailable(f"Redis at {self._where} has just lost data; the ledger is rebuilt on the next try")
        if done:
            self._reached(end)
        return bool(done)

    def read(self, rows: Sequence[str]) -> list[Mapping[str, str]]:
        """Waits for the table to be rebuilt if it was lost or damaged since it caught up."""
        for refills_left in range(_REFILLS, -1, -1):
            needed = self._furthest
            position, found = self._checked(rows)
            if position >= needed:
                return found
            if not (refills_left and self._refilled()):
                break
        raise Unavailable(f"Redis at {self._where} has just lost data; the ledger is rebuilt on the next try")

    def report(self, worker: str, status: WorkerStatus | None) -> None:
        """A worker's latest word on itself; None when it leaves."""
        if status is None:
            self._ask(lambda: self._redis.hdel(self._workers, worker))
        else:
            self._ask(lambda: self._redis.hset(self._workers, worker, orjson.dumps(status)))

    def workers(self) -> dict[str, WorkerStatus]:
        def reports() -> Any:
            # This deletes nothing, but a former primary refuses it, where it would go on serving old reports.
            self._redis.hdel(self._workers, "")
            return self._redis.hgetall(self._workers)

        return {worker: orjson.loads(status) for worker, status in self._ask(reports).items()}

    def _checked(self, rows: Sequence[str]) -> tuple[int, list[Mapping[str, str]]]:
        """The position and these rows at one moment. A damaged table is discarded, and answers as an empty one."""

        def fetch() -> list[Any]:
            with self._redis.pipeline() as together:
                fields = ["position", "begun", "generation", "packed", *(f"row:{row}" for row in rows)]
                together.hmget(self._watermark, fields)
                together.hlen(self._packed)
                together.hmget(self._packed, [*rows, ""])  # Redis refuses to be asked for none.
                for row in rows:
                    together.hgetall(self._rows + row)
                return together.execute()

        (position, begun, generation, loaded, *checksums), held, packed, *stored = self._ask(fetch)
        if position == begun and loaded in (None, str(held)):
            with suppress(ValueError):
                packed = packed[:-1] if loaded else [None] * len(rows)
                found = [_sound_row(*row) for row in zip(rows, checksums, stored, packed, strict=True)]
                self._reached(int(position or 0))
                return int(position or 0), found
        if self._ask(lambda: self._redis.eval(_DISCARD, 1, self._watermark, generation or "")):
            logger.warning("the ledger's table in Redis at %s was damaged; rebuilding it from the log", self._where)
        return 0, [{} for _ in rows]

    def _reached(self, position: int) -> None:
        with self._furthest_lock:
            self._furthest = max(self._furthest, position)

    def _refilled(self) -> bool:
        if self._closed or not self.refill or not (refilling := self.refill()):
            return False
        try:
            while not (refilling.done() or self._closed):
                wait([refilling], timeout=0.1)
        finally:
            refilling.cancel()
        if refilling.cancelled():
            return False
        refilling.result()
        return True

    def _ask(self, request: Callable[[], T]) -> T:
        """Every request may be sent twice with no harm."""
        try:
            try:
                return request()
            except redis.ResponseError:
                # After a failover our connections still reach the old primary, which refuses in several ways.
                self._redis.connection_pool.disconnect(inuse_connections=False)
                return request()
        except redis.AuthenticationError:
            raise UserError(f"Redis at {self._where} refused the password in ASSAYLINE_REDIS") from None
        except redis.RedisError as error:
            raise Unavailable(f"cannot use Redis at {self._where}: {error}") from None


def _sound_row(name: str, checksum: str | None, cells: Mapping[str, str], packed: str | None) -> Mapping[str, str]:
    """Raises `ValueError` if the row is damaged."""
    if checksum is None:
        return {} if packed is None else unpack_row(name, packed)
    if _checksum(cells) != int(checksum):
        raise ValueError(f"the row {name!r} fails its checksum")
    return cells


def _checksum(cells: Mapping[str, str]) -> int:
    """The same sum that `apply.lua` keeps as it changes cells."""
    digests = (sha1(f"{cell}\0{value}".encode(), usedforsecurity=False).digest() for cell, value in cells.items())
    return sum(int.from_bytes(digest[:6]) for digest in digests) % 2**48
