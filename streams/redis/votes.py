"""The vote cache: paid replies, kept until the verdict that holds them is committed.

Both stores also total what every reply cost, for the spending cap. Both are async context managers.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

import orjson

from assayline.schemas.dumping import tight_json
from assayline.schemas.envelope import check_version
from assayline.schemas.waits import Waits
from assayline.streams.files.atomic import replacing
from assayline.streams.files.result_files import VOTES

if TYPE_CHECKING:
    from redis.asyncio import Redis

VERSION = 2
"""Of the file. Version 1 has no line that drops an entry."""
_REWRITE_AFTER = 20_000
_KEEP_SECONDS = 30 * 86400
"""For entries whose worker died between committing their verdict and dropping them."""
_BATCH = 500
_SHARE_SECONDS = 1.0


class FileVotes:
    """A log in the output folder: a header, then a line for each reply. It is rewritten as it goes stale."""

    def __init__(self, folder: Path) -> None:
        self.spent = 0.0
        self._path = folder / VOTES
        self._entries: dict[str, list[bytes]] = {}
        self._stale = 0

    async def __aenter__(self) -> Self:
        if self._path.exists():
            self._load()
        self._rewrite()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._file.close()
        self._rewrite()
        self._file.close()
        if not self._entries and not self.spent:
            self._path.unlink()

    async def get(self, key: str) -> list[bytes]:
        return list(self._entries.get(key, ()))

    async def holding(self, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if key in self._entries]

    async def add(self, key: str, entry: bytes, cost: float) -> None:
        self._file.write(_line(key, entry, cost))
        self._file.flush()
        self._entries.setdefault(key, []).append(entry)
        self.spent += cost

    def drop(self, key: str, entry: bytes) -> None:
        self._remove(key, entry)
        self._stale += 1
        self._strike({"drop": key, "entry": orjson.Fragment(entry)})

    async def forget(self, keys: Sequence[str]) -> None:
        self._stale += sum(len(self._entries.pop(key, ())) for key in keys)
        self._strike({"forget": list(keys)})

    def _remove(self, key: str, entry: bytes) -> None:
        if kept := [other for other in self._entries.pop(key, ()) if other != entry]:
            self._entries[key] = kept

    def _strike(self, line: object) -> None:
        """Writes a line that makes earlier ones stale."""
        self._file.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
        self._file.flush()
        if self._stale > max(_REWRITE_AFTER, 10 * len(self._entries)):
            self._file.close()
            self._rewrite()

    def _load(self) -> None:
        with self._path.open("rb") as lines:
            for line in lines:
                try:
                    item = orjson.loads(line)
                except orjson.JSONDecodeError:
                    continue  # Torn by a crash: that call was still in flight.
                if item.get("version", 1) != 1:
                    check_version(item["version"], VERSION, str(self._path))
                self.spent += item.get("cost", 0.0)
                if "key" in item:
                    self._entries.setdefault(item["key"], []).append(tight_json(item["entry"]))
                elif "drop" in item:
                    self._remove(item["drop"], orjson.dumps(item["entry"]))
                for key in item.get("forget", ()):
                    self._entries.pop(key, None)

    def _rewrite(self) -> None:
        with replacing(self._path) as file:
            file.write(orjson.dumps({"version": VERSION, "cost": self.spent}) + b"\n")
            file.writelines(_line(key, entry, 0) for key, held in self._entries.items() for entry in held)
        self._file = self._path.open("ab")
        self._stale = 0


def _line(key: str, entry: bytes, cost: float) -> bytes:
    line = {"key": key, "cost": cost, "entry": orjson.Fragment(entry)}
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


# One JSON argument costs the client far less than thousands of plain ones. Entries are members of a set, so a
# batch that is sent again after a lost answer adds nothing to the total. What is given back has a total of its own,
# so that both only grow and the higher of two copies is the later.
_SCRIPT = """
local total = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), tonumber(ARGV[2]))
local back = math.max(tonumber(redis.call('GET', KEYS[1] .. '-back') or 0), tonumber(ARGV[4]))
local answers = {}
for i, step in ipairs(cjson.decode(ARGV[1])) do
  local key = KEYS[1] .. ':' .. step[2]
  answers[i] = ''
  if step[1] == 'get' then
    answers[i] = table.concat(redis.call('SMEMBERS', key), '\\n')
  elseif step[1] == 'add' then
    local cost = step[4] * redis.call('SADD', key, step[3])
    if cost < 0 then back = back - cost else total = total + cost end
    redis.call('EXPIRE', key, ARGV[3])
  elseif step[1] == 'drop' then
    redis.call('SREM', key, step[3])
  elseif step[1] == 'holding' then
    local found = {}
    for j = 2, #step do found[j - 1] = redis.call('EXISTS', KEYS[1] .. ':' .. step[j]) end
    answers[i] = table.concat(found)
  else
    for j = 2, #step do redis.call('DEL', KEYS[1] .. ':' .. step[j]) end
  end
end
total = string.format('%.17g', total)
redis.call('SET', KEYS[1], total)
if back > 0 then redis.call('SET', KEYS[1] .. '-back', string.format('%.17g', back)) end
return cjson.encode({total, string.format('%.17g', back), answers})
"""


class RedisVotes:
    """Shared by the workers of a pipeline. Whatever is asked during one round trip goes in the next.

    Each request carries the total as last heard, which restores it in a Redis that has lost data. The script writes
    no increments, so a crash that makes Redis replay a part of it adds nothing.
    """

    def __init__(self, redis: "Redis", prefix: str, waits: Waits, spent_floor: float = 0.0) -> None:
        self._added, self._given_back = spent_floor, 0.0
        self._connections = redis.connection_pool
        self._script = redis.register_script(_SCRIPT)
        # A script may reach only keys that share its key's hash tag. Each entry has its own version.
        self._key = f"{prefix if '{' in prefix else '{' + prefix + '}'}:votes:v1"
        self._waits = waits
        self._steps: list[tuple[Sequence[object], asyncio.Future[str]]] = []
        self._sender: asyncio.Task[None] | None = None

    @property
    def spent(self) -> float:
        return self._added - self._given_back

    async def __aenter__(self) -> Self:
        await self.get("")
        self._sharing = asyncio.create_task(self._share_total())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sharing.cancel()
        if self._sender:
            await asyncio.wait([self._sender], timeout=2)
            self._sender.cancel()

    async def get(self, key: str) -> list[bytes]:
        return (await self._ask(("get", key))).encode().splitlines()

    async def holding(self, keys: Sequence[str]) -> list[str]:
        found = await self._ask(("holding", *keys)) if keys else ""
        return [key for key, exists in zip(keys, found, strict=True) if exists == "1"]

    async def add(self, key: str, entry: bytes, cost: float) -> None:
        await self._ask(("add", key, entry.decode(), cost))

    def drop(self, key: str, entry: bytes) -> None:
        self._ask(("drop", key, entry.decode())).cancel()

    async def forget(self, keys: Sequence[str]) -> None:
        """Does not wait: a commit must not be held up by Redis."""
        if keys:
            self._ask(("forget", *keys)).cancel()

    async def _share_total(self) -> None:
        """An idle worker keeps up too, or it would go on from an old total after Redis has lost the true one."""
        while True:
            await asyncio.sleep(_SHARE_SECONDS)
            await self.get("")

    def _ask(self, step: Sequence[object]) -> asyncio.Future[str]:
        answer = asyncio.get_running_loop().create_future()
        self._steps.append((step, answer))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())
        return answer

    async def _send(self) -> None:
        from redis import RedisError

        while batch := self._steps[:_BATCH]:
            steps = orjson.dumps([step for step, _ in batch])
            try:
                reply = await self._script([self._key], [steps, self._added, _KEEP_SECONDS, self._given_back])
            except (RedisError, OSError) as error:
                self._waits.begin("the vote cache", f"Redis: {error}")
                # After a failover our connections still reach the old primary.
                with suppress(RedisError, OSError):
                    await self._connections.disconnect(inuse_connections=False)
                await asyncio.sleep(0.5)
                continue
            self._waits.end("the vote cache")
            del self._steps[: len(batch)]
            added, given_back, answers = orjson.loads(reply)
            self._added, self._given_back = float(added), float(given_back)
            for (_, answer), value in zip(batch, answers, strict=True):
                if not answer.done():
                    answer.set_result(value)
