"""A record's steps, from top to bottom: screen, admit, judge, decide. Its lane then commits what was decided.

Each step takes a batch. `app.py` has a Faust agent for each, and `worker`, `run` and `Validator` all use these.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from assayline.agents.admit.stage import Admit
from assayline.agents.books import Books
from assayline.agents.candidate import Candidate
from assayline.agents.crew.crew import Crew
from assayline.agents.decided import DecidedBatch, FileDecider, add_counts, add_outputs, decide_at_once
from assayline.agents.intake import forwarding_message
from assayline.agents.judging import Judging
from assayline.agents.screen import Screen
from assayline.agents.shared_gates import KnownResults, SharedGates, shared_gates
from assayline.agents.slow import SlowRecords, attend
from assayline.agents.work import Work
from assayline.ledger.log.counting import Counter
from assayline.schemas.config.pipeline import Config
from assayline.schemas.waits import Effort, Waits
from assayline.streams.lanes import Backpressure, Lane
from assayline.streams.store import Log, Store, Writes
from assayline.streams.threads import OneThread

if TYPE_CHECKING:
    from assayline.agents.llm.spending import VoteStore

logger = logging.getLogger(__name__)


class Pipeline:
    """The steps, and what they share among the lanes of one process."""

    def __init__(self, config: Config, store: Store, shards: int, waits: Waits, patient: bool = False) -> None:
        """A worker is `patient`: where a gate may be broken it waits for more records, and a command stops."""
        self._config = config
        self._waits = waits
        self._thread = OneThread("records")
        self._turn = asyncio.Lock()
        self._counters: WeakKeyDictionary[Lane, Counter] = WeakKeyDictionary()
        self._forwarded_to: WeakSet[Lane] = WeakSet()
        self._books: Books | None = None
        self._deciders = Crew[DecidedBatch]()
        self._checkers: Crew[KnownResults] | None = None
        self.store = store
        self.screening = Screen(config, store.id, waits, patient)
        self.admitting = Admit(config, store, shards, waits)
        self.judging = Judging(None)
        self.slow = SlowRecords(waits)

    async def screen(self, work: Work) -> bool:
        """1. Parses each record, evaluates the selectors and runs the gates that need no memory of other records.

        False if the batch is already decided, since there is no suite, no judge and no gate to wait for.
        """
        batch = work.batch
        _log("screen", work)
        if self.has_one_step and not batch.waited:
            work.lane.finish(batch, await self._decide_here_or_elsewhere(work))
            return False
        work.candidates, unscreened = await self._compute_here_or_elsewhere(work)
        for candidate, delivery in zip(work.candidates, batch.waited, strict=False):
            candidate.delivery = delivery
        if self.screening.waits_for_others:
            for candidate in unscreened:
                candidate.effort = Effort()
            checks = {candidate: self.screening.check(candidate) for candidate in unscreened}
            work.with_gates = await attend(work.lane, checks)
        return True

    async def admit(self, work: Work) -> None:
        """2. Finds each record's suite, and spares the judge those that have a duplicate there. In input order.

        A record whose suite is another lane's is only marked here. It is forwarded to that lane at step 4.
        """
        _log("admit", work)
        if not work.judged:
            ahead = await self.admitting.line_up_at_gates(work)
            self.slow.set_aside(work, work.with_gates, judged=False, ahead=ahead)
            await self.admitting.prepare(work.candidates, work.lane.shard)
            self.judging.choose(work.candidates)
            await self.admitting.hold_back_duplicates(work.candidates, work.lane.shard)

    async def judge(self, work: Work) -> None:
        """3. Gets votes for the records that have passed every gate so far."""
        _log("judge", work)
        if not work.judged:
            unjudged = [candidate for candidate in work.candidates if candidate.unjudged]
            calls = {candidate: self.judging.judge_unless_spared(candidate, work.lane.name) for candidate in unjudged}
            work.with_judge = await attend(work.lane, calls)

    async def decide(self, work: Work) -> None:
        """4. Makes the final comparison with the suite, and gives the lane all that it must write. In input order."""
        _log("decide", work)
        lane = work.lane
        ahead = await self.admitting.line_up_at_judge(work)
        self.slow.set_aside(work, work.with_judge, judged=True, ahead=ahead)
        writes = await self.admitting.decide(work.candidates, lane.shard or 0, partial(self._judge_after_all, work))
        candidates, set_aside = work.empty()
        await self._thread.call(self._write_or_forward, candidates, lane, writes)
        if self._books and (closed := await self._books.close(candidates)).keys:
            writes.add_events(closed.unclaimed.events(time.time()))
            writes.afterwards.append(partial(self._forget_votes, closed.keys))
        came_back = [candidate.delivery for candidate in candidates if candidate.delivery]
        lane.finish(work.batch, writes, set_aside, came_back)

    def _write_or_forward(self, candidates: Sequence[Candidate], lane: Lane, writes: Writes) -> None:
        for candidate in candidates:
            if candidate.forward_to is not None:
                writes.logs["screened", candidate.forward_to].append(forwarding_message(candidate))
        decided = [candidate for candidate in candidates if candidate.forward_to is None]
        add_outputs(map(Candidate.packed, decided), lane.partition, writes)
        add_counts(self._counters[lane], decided, None, writes)

    async def _compute_here_or_elsewhere(self, work: Work) -> tuple[list[Candidate], list[Candidate]]:
        size = work.batch.size
        if not self._checkers:
            return await self._thread.call_if_long(size, partial(self._compute, work))
        async with self._turn:
            if not (member := self._checkers.member_with_room(size)):
                with self._checkers.doing_it_alone():
                    return await self._thread.call(self._compute, work)
            called = member.call(*_raws_and_offsets(work))
        return await self._thread.call(self._compute, work, await asyncio.wrap_future(called))

    def _compute(self, work: Work, known: KnownResults | None = None) -> tuple[list[Candidate], list[Candidate]]:
        """Every candidate, and those of them that the gates have yet to screen."""
        arrivals = self.screening.compute(work.batch, work.lane in self._forwarded_to, known=known)
        return arrivals.candidates(), arrivals.unscreened()

    async def _decide_here_or_elsewhere(self, work: Work) -> Writes:
        async with self._turn:  # Or a backlog would keep the thread busy for ever.
            if not (member := self._deciders.member_with_room(work.batch.size)):
                with self._deciders.doing_it_alone():
                    return await self._thread.call_if_long(work.batch.size, partial(self._decide_at_once, work))
            called = member.call(*_raws_and_offsets(work), work.batch.uid_prefix, work.batch.sources)
        return _with_outputs(work, await asyncio.wrap_future(called))

    def _decide_at_once(self, work: Work) -> Writes:
        """Steps 1 and 4 together, while the records are still in the processor's cache."""
        arrivals = self.screening.compute(work.batch, work.lane in self._forwarded_to, whole=False)
        withdrawals = self.admitting.withdrawals([arrivals.built[place] for place in sorted(arrivals.built)])
        return _with_outputs(work, decide_at_once(arrivals, self._counters[work.lane], withdrawals))

    async def _judge_after_all(self, work: Work, candidate: Candidate) -> bool:
        """For a record that was spared for a duplicate that then did not get in. False if it had to be set aside."""
        candidate.effort = self.judging.effort()
        slow = await attend(work.lane, {candidate: self.judging.judge_one(candidate, work.lane.name)})
        self.slow.set_aside(work, slow, judged=True)
        return not slow

    async def _forget_votes(self, keys: list[str], ends: Mapping[tuple[Log, int], int]) -> None:
        if self.judging.judge:
            await self.judging.judge.forget(keys)
        elif self._books:
            await self._books.store.forget(keys)

    @asynccontextmanager
    async def started(self, votes: "AbstractAsyncContextManager[VoteStore] | None") -> AsyncIterator["Pipeline"]:
        """Starts the gates and the judge, which keep paid replies in `votes`."""
        async with AsyncExitStack() as stack:
            stack.callback(self._thread.close)
            stack.callback(self.admitting.thread.close)
            if votes and (self._config.judge or self._config.target_model):
                self._books = Books(self._config, await stack.enter_async_context(votes), self._waits)
            await self.screening.start(stack, self._books)
            await self.admitting.start(stack)
            if self._config.judge and self._books:
                from assayline.agents.judge.panel import Judge

                judge = Judge(self._config.judge, self._books.store, self._waits, self._books.cap)
                self.judging = Judging(await stack.enter_async_context(judge), bool(self._config.judge.batched))
                stack.push_async_callback(self.judging.drop, lambda lane: True)
            yield self

    async def open(self, lane: Lane, forwarded: bool = False) -> None:
        """Before a lane's first batch. With `forwarded`, its input is what other lanes have screened."""
        if forwarded:
            self._forwarded_to.add(lane)
        self._counters[lane] = Counter(self._config)
        if lane.shard is not None:
            await self.admitting.open(lane.shard)

    def share_with(self, crew: Crew[Any]) -> None:
        """For a pipeline that reads files. Where there is nothing to share, the crew is sent home."""
        config = self._config
        if not (config.judge or any(gate for _, gate in config.gates)):
            self._deciders = crew
            crew.brief(partial(FileDecider, config, self.screening.selectors.findings, self.store.id))
        elif shared_gates(config) and crew.may_help and not (config.judge or self.screening.waits_for_others):
            self._checkers = crew
            crew.brief(partial(SharedGates, config))
        else:
            crew.close()

    @property
    def has_one_step(self) -> bool:
        """Whether the screen decides every new batch."""
        return not (self.screening.waits_for_others or self.admitting.active or self.judging.judge or self._checkers)

    def backpressure(self) -> Backpressure:
        """Large batches spread a transaction's cost; small ones commit sooner when each record is slow."""
        if judge := self._config.judge:
            if judge.batched:
                size = min(256, judge.batch_records)
                return Backpressure(4 * size, size, slow=judge.batch_records)
            return Backpressure(max(2048, 2 * max(member.concurrency for member in judge.members())), 64)
        if self.has_one_step and not any(gate for _, gate in self._config.gates):
            return Backpressure(20_000, 2500, 64 * 2**20)  # No record becomes an object, so they take little room.
        return Backpressure(1024, 32) if self.screening.waits_for_others else Backpressure(16_000, 2000)


def _raws_and_offsets(work: Work) -> tuple[list[bytes], list[int]]:
    return [entry.value for entry in work.batch.entries], [entry.offset for entry in work.batch.entries]


def _with_outputs(work: Work, decided: DecidedBatch) -> Writes:
    return add_outputs(decided.verdicts.packed(work.batch.entries), work.lane.partition, decided.writes)


def _log(step: str, work: Work) -> None:
    entries = work.batch.entries
    if entries and logger.isEnabledFor(logging.DEBUG):
        logger.debug("%s: %s, offsets %d to %d", step, work.lane.name, entries[0].offset, entries[-1].offset)
