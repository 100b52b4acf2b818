"""A lane: one ordered input whose batches are worked on at once and committed in order."""

import asyncio
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from assayline.schemas.errors import Unavailable, UserError
from assayline.streams.store import Entry, Store, Writes, size_of
from assayline.streams.waiting import Delivery, WaitingLog

T = TypeVar("T")
_TRANSACTION_BYTES = 16 * 2**20
_FEW_RECORDS = 32
_SPARE_BATCHES = 8
SLOW_RECORDS = 10_000
SLOW_BYTES = 64 * 2**20


class Backpressure:
    """Bounds what is read and not yet committed, and apart from that the slow records."""

    def __init__(self, records: int, batch_records: int, size: int = 32 * 2**20, slow: int | None = None) -> None:
        """`slow` is how many slow records may wait, if not `SLOW_RECORDS`. More of them may take more bytes."""
        self.batch_records = batch_records
        self.batch_bytes = size // 8
        self.free_records = records
        self.free_bytes = size
        self.free_batches = max(32, records // batch_records)
        self.free_slow_records = slow or SLOW_RECORDS
        self.free_slow_bytes = max(SLOW_BYTES, SLOW_BYTES * self.free_slow_records // SLOW_RECORDS)
        self._freed = asyncio.Event()

    def change(self, batches: int, records: int, size: int) -> None:
        self.free_batches += batches
        self.free_records += records
        self.free_bytes += size
        self._freed.set()

    def change_slow(self, records: int, size: int) -> None:
        self.free_slow_records += records
        self.free_slow_bytes += size
        self._freed.set()

    async def room(self, seconds: float | None = None) -> bool:
        """Waits for room for a whole batch, since filling every gap at once would leave ever smaller batches."""
        try:
            async with asyncio.timeout(seconds):
                while self.full:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            return False
        return True

    @property
    def full_of_slow(self) -> bool:
        return self.free_slow_records <= 0 or self.free_slow_bytes <= 0

    @property
    def full(self) -> bool:
        if self.free_batches <= 0 or self.full_of_slow:
            return True
        return self.free_records < self.batch_records or self.free_bytes < self.batch_bytes


@dataclass(slots=True, eq=False)
class Batch:
    entries: Sequence[Entry]
    uid_prefix: str
    """With an entry's offset, this makes its uid."""
    sources: Sequence[str] | None
    """Where each entry came from, if there is more to say than its uid."""
    position: Mapping[str, object]
    """The state that says these entries are done."""
    waited: Sequence[Delivery] = ()
    """For slow records that an earlier lane left: each entry as the log `waiting` holds it."""
    size: int = 0
    decided: int = 0
    number: int = 0
    writes: Writes | None = None
    lane: "Lane" = field(init=False)


class Lane:
    """Lives until its input ends, is taken away or fails. What it had not committed is then read again."""

    def __init__(
        self,
        name: str,
        backpressure: Backpressure,
        commit: Callable[[Writes], Awaitable[None]],
        partition: int = 0,
        shard: int | None = None,
        rereads: bool = False,
    ) -> None:
        """With `rereads`, the input has no position and brings whatever is undecided, so nothing slow is stored."""
        self.name = name
        self.partition = partition
        self.shard = shard
        """Which suites this lane owns, if any."""
        self.committed = 0
        self.backpressure = backpressure
        self.pace = 0.0
        """The least seconds between commits while only a few records are under way, so that they share one."""
        self.condense: Callable[[Sequence[bytes]], Sequence[bytes]] | None = None
        """Rewrites the ledger events of each transaction."""
        self._committed_at = -math.inf
        self._commit = commit
        self._batches: deque[Batch] = deque()
        self._waiting_log = None if rereads else WaitingLog(name)
        self._slow_records = self._slow_bytes = 0
        self._taken = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns: Counter[str] = Counter()
        self._early: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        self._scopes: set[asyncio.Timeout] = set()
        self._changed = asyncio.Event()
        self._failure: BaseException | None = None
        self._ended = False
        self.closed = False

    @property
    def idle(self) -> bool:
        return not self._batches

    @property
    def held(self) -> bool:
        """Whether it has only slow records, and will read no others before some of them come back."""
        return self.idle and (self._ended or self.backpressure.full_of_slow)

    async def recover(self, store: Store) -> list[Batch]:
        """The slow records that the last lane of this name left, to be taken before anything new."""
        batches, step = [], self.backpressure.batch_records
        for run in await self._waiting_log.recover(store) if self._waiting_log else ():
            for start in range(0, len(run), step):
                part = run[start : start + step]
                entries, sources = [kept.entry for kept in part], [kept.source for kept in part]
                batches.append(Batch(entries, part[0].uid_prefix, sources, {}, part))
        return batches

    def take(self, batch: Batch) -> Batch:
        batch.lane, batch.number = self, self._taken
        batch.size = size_of(batch.entries)
        self._taken += 1
        self._batches.append(batch)
        self.backpressure.change(-1, -len(batch.entries), -batch.size)
        return batch

    def start(self, work: Coroutine[Any, Any, None], context: Context | None = None) -> "asyncio.Task[None]":
        """Runs `work` for as long as the lane lives. If it raises, so does `run`."""
        task = asyncio.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        if self.closed:
            task.cancel()
        return task

    def set_aside(self, records: int, size: int) -> None:
        """Counts slow records that have left their batch, or with negative numbers, that have come back."""
        if not self.closed:
            self._slow_records += records
            self._slow_bytes += size
            self.backpressure.change_slow(-records, -size)

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Around work on one of the lane's batches, which is cut short if the lane stops.

        An outage or a user's mistake stops the lane, once it has committed what is finished. A bug is raised.
        """
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._scopes.add(scope)
                yield
        except TimeoutError:
            if not scope.expired():
                raise
        except UserError as error:
            self._fail(error)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if not self.closed:
                self._fail(self._cancelled())
        finally:
            self._scopes.discard(scope)

    def in_order(self, step: str, batch: Batch, item: T) -> Iterator[T]:
        """Lets batches through `step` one at a time, in input order, with no waiting.

        A batch that is early yields nothing. The caller whose batch is due gets it, and then those that were early.
        """
        early = self._early[step]
        early[batch.number] = item
        if batch.number == self._turns[step]:
            while self._turns[step] in early:
                yield early.pop(self._turns[step])
                self._turns[step] += 1

    def finish(
        self, batch: Batch, writes: Writes, set_aside: Sequence[Delivery] = (), came_back: Sequence[Delivery] = ()
    ) -> None:
        """Batches with slow records are finished in input order."""
        if self._waiting_log and (set_aside or came_back):
            self._waiting_log.write(writes, set_aside, came_back)
        writes.state |= batch.position
        batch.writes, batch.decided = writes, len(batch.entries) - len(set_aside)
        self._changed.set()

    def end(self) -> None:
        """No more batches will come: `run` returns when those it has are committed."""
        self._ended = True
        self._changed.set()

    def release(self) -> None:
        """`run` returns as soon as what is finished is committed."""
        self.closed = True
        self._changed.set()

    async def run(self) -> None:
        try:
            while True:
                self._changed.clear()
                if self._batches and self._batches[0].writes is not None:
                    if (seconds := self._time_to_gather()) > 0:
                        with suppress(TimeoutError):
                            async with asyncio.timeout(seconds):
                                await self._changed.wait()
                    else:
                        await self._commit_finished()
                elif self._failure:
                    raise self._failure
                elif self.closed or (self._ended and self.idle and not self._slow_records):
                    return
                else:
                    await self._changed.wait()
        finally:
            self.closed = True
            for task in self._tasks:
                task.cancel()
            for scope in self._scopes:
                scope.reschedule(0)
            self._early.clear()
            self._let_go(len(self._batches))
            self.backpressure.change_slow(self._slow_records, self._slow_bytes)

    def _time_to_gather(self) -> float:
        """None is taken by a lane that is stopping, or whose batches take room that others need."""
        room = self.backpressure
        if self.closed or self._ended or self._failure or room.free_batches < _SPARE_BATCHES or room.full:
            return 0
        if sum(len(batch.entries) for batch in self._batches) >= _FEW_RECORDS:
            return 0
        return self._committed_at + self.pace - time.monotonic()

    async def _commit_finished(self) -> None:
        writes, count, size = Writes(), 0, 0
        for batch in self._batches:
            if batch.writes is None or size > _TRANSACTION_BYTES:
                break
            writes.extend(batch.writes)
            count, size = count + 1, size + batch.size
        if self.condense and (messages := writes.logs.pop(("ledger", 0), None)):
            writes.add_events(self.condense([event for _, event, _ in messages if event]))
        self._committed_at = time.monotonic()
        await self._commit(writes)
        self.committed += sum(self._batches[place].decided for place in range(count))
        self._let_go(count)

    def _let_go(self, count: int) -> None:
        for _ in range(count):
            batch = self._batches.popleft()
            self.backpressure.change(1, len(batch.entries), batch.size)
            # Faust's streams keep their last event, which would keep all these bytes.
            batch.entries, batch.waited, batch.writes = (), (), None

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            if error := task.exception():
                self._fail(error)
        elif not self.closed:
            self._fail(self._cancelled())

    def _cancelled(self) -> Unavailable:
        """Only the lane may cancel its work. A batch that lost it in another way would never finish."""
        return Unavailable(f"work in the lane {self.name} was cancelled")

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._changed.set()
