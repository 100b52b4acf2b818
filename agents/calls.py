"""The agents for a caller in the same process, who hands over records and waits for their verdicts."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from assayline.agents.app import agents
from assayline.agents.folder_lane import begin, opened
from assayline.agents.origin import CALLS, begun_inputs
from assayline.agents.pipeline import Pipeline
from assayline.agents.upkeep.archive import archive
from assayline.agents.work import Agents
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import ROUTES
from assayline.schemas.waits import Waits
from assayline.streams.folder.store import Folder
from assayline.streams.lanes import Batch, Lane
from assayline.streams.memory import MemoryStore, MemoryVotes
from assayline.streams.store import Entry, Writer, Writes
from assayline.streams.threads import first_failure

Pending = asyncio.Future[bytes]
"""A record's envelope, once it is committed."""
_PREFIX = "call-"
_UID = f'"uid":"{_PREFIX}'.encode()


class Calls:
    """One lane that owns every suite. Any number of calls may be under way at once."""

    def __init__(self, pipeline: Pipeline, writer: Writer, running: Agents, taken: int) -> None:
        self._pipeline = pipeline
        self._writer = writer
        self._agents = running
        self._backpressure = pipeline.backpressure()
        self._taken = taken
        self._answers: dict[int, Pending] = {}
        self._unclaimed = defaultdict[bytes, deque[Pending]](deque)
        self._opening = asyncio.Lock()
        self._lane: tuple[Lane, asyncio.Task[None]] | None = None

    async def decide(self, records: Iterable[bytes]) -> list[bytes]:
        """Each record's envelope, in order.

        A call that is interrupted may have put records into their suites. Their verdicts are kept for whoever
        brings the same bytes again, who would otherwise be told that each is a duplicate of itself.
        """
        lane, running = await self.open_lane()
        asked: list[tuple[bytes, Pending]] = []
        part, size = list[Entry](), 0
        try:
            for raw in records:
                if not (answer := self._claim(raw)):
                    answer = asyncio.get_running_loop().create_future()
                    part.append(Entry(len(asked), None, raw))
                    size += len(raw)
                asked.append((raw, answer))
                if len(part) >= self._backpressure.batch_records or size >= self._backpressure.batch_bytes:
                    await self._submit(lane, running, part, asked)
                    size = 0
            await self._submit(lane, running, part, asked)
            for _, answer in asked:
                if not answer.done():
                    either: list[asyncio.Future[Any]] = [answer, running]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not answer.done():
                    raise _why_stopped(running)
            return [answer.result() for _, answer in asked]
        except BaseException:
            unsent, under_way = {entry.offset for entry in part}, not running.done()
            for place, (raw, answer) in enumerate(asked):
                if answer.done() or (under_way and place not in unsent):
                    self._unclaimed[raw].append(answer)
            raise

    def give_back(self, records: Iterable[bytes], envelopes: Iterable[bytes]) -> None:
        """Keeps what `decide` returned to a caller who was interrupted before seeing it."""
        for raw, envelope in zip(records, envelopes, strict=True):
            answer: Pending = asyncio.get_running_loop().create_future()
            answer.set_result(envelope)
            self._unclaimed[raw].append(answer)

    def _claim(self, raw: bytes) -> Pending | None:
        if not self._unclaimed or raw not in self._unclaimed:
            return None
        answer = self._unclaimed[raw].popleft()
        if not self._unclaimed[raw]:
            del self._unclaimed[raw]
        return answer

    async def _submit(
        self, lane: Lane, running: "asyncio.Task[None]", part: list[Entry], asked: list[tuple[bytes, Pending]]
    ) -> None:
        """Hands `part` to the agents and empties it. Its entries' offsets are places in `asked`."""
        if not part:
            return
        await self._backpressure.room()
        if lane.closed:
            await asyncio.wait([running])
            raise _why_stopped(running)
        first, self._taken = self._taken, self._taken + len(part)
        entries = [Entry(number, None, entry.value) for number, entry in enumerate(part, first)]
        self._answers |= {number: asked[entry.offset][1] for number, entry in enumerate(part, first)}
        sources = [f"record {entry.offset + 1}" for entry in part]
        part.clear()
        self._agents.take(lane.take(Batch(entries, _PREFIX, sources, {CALLS: self._taken})))

    async def _commit(self, writes: Writes) -> None:
        writes.urgent = True  # So that a folder holds every verdict that the caller has seen.
        await self._writer.commit(writes)
        for route in ROUTES:
            for _, envelope, _ in writes.logs.get((route, 0), ()):
                assert envelope
                start = envelope.index(_UID) + len(_UID)
                self._answers.pop(int(envelope[start : envelope.index(b'"', start)])).set_result(envelope)

    async def open_lane(self) -> tuple[Lane, "asyncio.Task[None]"]:
        """After a failure, a new lane takes out of the suites what the last one had not committed."""
        async with self._opening:
            if self._lane is None or self._lane[1].done():
                self._answers.clear()
                for raw, answers in list(self._unclaimed.items()):
                    self._unclaimed[raw] = deque(filter(asyncio.Future.done, answers))
                    if not self._unclaimed[raw]:
                        del self._unclaimed[raw]
                lane = Lane("calls", self._backpressure, self._commit, shard=0, rereads=True)
                await self._pipeline.open(lane)
                running = asyncio.create_task(first_failure(lane.run(), self._agents.crashed()))
                running.add_done_callback(lambda done: done.cancelled() or done.exception())
                self._lane = lane, running
            return self._lane

    async def close(self) -> None:
        if self._lane:
            self._lane[0].release()
            await asyncio.wait([self._lane[1]])


def _why_stopped(running: "asyncio.Task[None]") -> BaseException:
    return running.exception() or UserError("the validator was closed during this call")


@asynccontextmanager
async def calls(config: Config, config_file: Path | None, out: Path | None) -> AsyncIterator[Calls]:
    """With `out`, the results are also kept in that folder, and its suites go on from what it holds."""
    if config.judge and config.judge.batched:
        raise UserError("a Validator answers at once, and a batch may take a day; set `judge.batch: false` for it")
    async with AsyncExitStack() as stack:
        writer: Writer
        if out is None:
            writer = store = MemoryStore()
            pipeline, taken = Pipeline(config, store, 1, Waits()), 0
            await stack.enter_async_context(pipeline.started(MemoryVotes()))
        else:
            folder = Folder(out, create=True)
            pipeline, writer = await stack.enter_async_context(opened(config, folder))
            if begun_inputs(folder):
                raise UserError(f"{out} holds the results of `assayline run`; choose another folder")
            await writer.commit(begin(folder, config, config_file, pipeline))
            await folder.checkpoint()
            taken = folder.values.get(CALLS, 0)
            if config.quarantine_dir:
                stack.push_async_callback(archive, folder, config.quarantine_dir)
        deciding = Calls(pipeline, writer, await stack.enter_async_context(agents(pipeline, None)), taken)
        stack.push_async_callback(deciding.close)
        await deciding.open_lane()
        yield deciding
