"""The ledger's table in Redis. It is only a view of the log, and says how much of the log it holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from assayline.schemas.cells import Changes
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.servers import address

_TIMEOUTS: dict[str, Any] = {"socket_connect_timeout": 5, "socket_timeout": 20}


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
                self._url, decode_responses=True, retry=Retry(NoBackoff(), 1), **_TIMEOUTS
            )
        except ValueError:
            raise UserError(
                "ASSAYLINE_REDIS must be a URL such as redis://host:6379/0, or rediss://:password@host:6379/0 "
                "with the password percent-encoded"
            ) from None
        self._apply = self._redis.register_script(Path(__file__).with_name("apply.lua").read_text())
        self._watermark = f"{self.prefix}watermark"
        self._seen = 0

    def async_client(self) -> redis.asyncio.Redis:
        client: redis.asyncio.Redis = redis.asyncio.Redis.from_url(self._url, **_TIMEOUTS)
        return client

    def close(self) -> None:
        self._redis.close()

    def check(self) -> None:
        with self._asking():
            self._redis.ping()
            memory: Any = {}
            with suppress(redis.ResponseError):  # Some hosts do not offer INFO.
                memory = self._redis.info("memory")
        if memory.get("maxmemory") and memory.get("maxmemory_policy", "").startswith("allkeys"):
            raise UserError(f"Redis at {self._where} may evict the ledger's keys; set maxmemory-policy noeviction")

    def position(self) -> int:
        with self._asking():
            self._seen = int(self._redis.get(self._watermark) or 0)
        return self._seen

    def advance(self, changes: Changes, start: int, end: int) -> bool:
        # Amounts go as text, since Lua's numbers are floats.
        add = {row: {cell: str(amount) for cell, amount in cells.items()} for row, cells in changes.add.items()}
        encoded = orjson.dumps({"drop": list(changes.drop), "add": add, "put": changes.put, "keep": changes.keep})
        with self._asking():
            done = bool(self._apply([self._watermark], [start, end, f"{self.prefix}row:", encoded]))
        self._seen = end if done else self._seen
        return done

    def read(self, rows: Sequence[str]) -> list[Mapping[str, str]]:
        with self._asking(), self._redis.pipeline() as together:
            together.get(self._watermark)
            for row in rows:
                together.hgetall(f"{self.prefix}row:{row}")
            position, *found = together.execute()
        if int(position or 0) < self._seen:
            raise Unavailable(f"Redis at {self._where} has just lost data; the ledger is rebuilt on the next try")
        return found

    def report(self, worker: str, status: Mapping[str, Any] | None) -> None:
        """A worker's latest word on itself; None when it leaves."""
        with self._asking():
            if status is None:
                self._redis.hdel(f"{self.prefix}workers", worker)
            else:
                self._redis.hset(f"{self.prefix}workers", worker, orjson.dumps(status))

    def workers(self) -> dict[str, Any]:
        with self._asking():
            reports: Any = self._redis.hgetall(f"{self.prefix}workers")
        return {worker: orjson.loads(status) for worker, status in reports.items()}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError:
            raise UserError(f"Redis at {self._where} refused the password in ASSAYLINE_REDIS") from None
        except redis.RedisError as error:
            raise Unavailable(f"cannot use Redis at {self._where}: {error}") from None
