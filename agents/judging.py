"""The third agent's work: get votes for the records that passed the gates."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from assayline.agents.candidate import Candidate
from assayline.schemas.errors import BadRecord

if TYPE_CHECKING:
    from assayline.agents.judge.panel import Judge


class Judging:
    """Calls belong to the worker, not to a lane, so that a rebalance does not throw paid work away."""

    def __init__(self, judge: "Judge | None") -> None:
        self.judge = judge
        self._calls: defaultdict[str, dict[tuple[str, int], asyncio.Task[Any]]] = defaultdict(dict)

    def choose(self, candidates: Sequence[Candidate]) -> None:
        if self.judge:
            for candidate in candidates:
                ruled = candidate.revision is not None and candidate.revision.ruling is not None
                here = candidate.forward_to is None
                candidate.unjudged = candidate.passing and here and not ruled and not candidate.skips("judge")

    async def judge_all(self, candidates: Sequence[Candidate], lane: str) -> None:
        if self.judge:
            tasks = [asyncio.ensure_future(self._unless_twin(one, lane)) for one in candidates if one.unjudged]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

    async def _unless_twin(self, candidate: Candidate, lane: str) -> None:
        spared = False if candidate.twin is None else await asyncio.shield(candidate.twin)
        if not spared:
            await self.judge_one(candidate, lane)
        if candidate.outcome:
            candidate.outcome.set_result(candidate.passing)

    async def judge_one(self, candidate: Candidate, lane: str) -> None:
        assert self.judge and candidate.record
        verdict, calls = candidate.verdict, self._calls[lane]
        key = (verdict["uid"], verdict["revision"])
        if key not in calls:
            again = verdict.get("revised_by") == "rejudge"
            calls[key] = call = asyncio.create_task(
                self.judge.decide(verdict["uid"], candidate.record, verdict["judge"], again)
            )
            call.add_done_callback(lambda done: (calls.pop(key, None), done.cancelled() or done.exception()))
        try:
            judgement = await asyncio.shield(calls[key])
        except BadRecord as error:
            candidate.refuse(error)
        else:
            verdict |= {
                "route": judgement.route,
                "reasons": list(judgement.reasons),
                "judge": judgement.verdict,
            }
            candidate.cache_keys = judgement.cache_keys
        candidate.unjudged = False

    async def drop(self, gone: Callable[[str], bool]) -> None:
        """Stops the calls of lanes that are now another worker's."""
        calls = [call for lane in list(self._calls) if gone(lane) for call in self._calls.pop(lane).values()]
        for call in calls:
            call.cancel()
        with suppress(ValueError):  # There were none.
            await asyncio.wait(calls)
