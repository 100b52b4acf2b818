"""Tries a judge's call until it succeeds or its record is to blame, within the slots that the endpoint allows."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from assayline.agents import blame
from assayline.agents.blame import Blame, Failure, FailureKind, Probe, Refused
from assayline.agents.llm.limits import LONGEST_PAUSE, Slots
from assayline.agents.llm.overdue import Flight, Flights
from assayline.agents.llm.silence import Silence
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Waits, at_work

T = TypeVar("T")
_REFUSED_CONTROLS = 3
"""So many in a row stop the work. A filter may now and then stop a prompt that it has passed before."""

tickets = itertools.count()
"""Places in the queue for slots. A record takes one for all its calls, so older records finish first."""


@dataclass(slots=True)
class _Request:
    """One request, over all its tries."""

    ticket: int
    probe: Probe | None
    """None for a control."""
    timed_out_at: float = 0.0
    ended: asyncio.Event | None = None
    """Only the request that its record's others wait for has this."""
    refusal: str | None = None


class Retries(Blame):
    """The calls to one judge or model."""

    def __init__(self, what: str, ceiling: int, waits: Waits, title: str | None = None) -> None:
        """`what` names the judge in messages, and `title` in the list of records that wait."""
        super().__init__(what)
        self.slots = Slots(ceiling)
        self.flights = Flights(self.slots, ceiling)
        self.failures = 0
        self._title = title or what
        self.silence = Silence(f"a reply from {self._title}", waits)
        self._waits = waits
        self._probing = self._control_failed = False
        self._proving = asyncio.Lock()
        self._controls_begun = self._last_good_control = self._odd_controls = 0
        self._next_control_at = 0.0
        # A record's passes hang alike, and end alike for an unknown reason, so only the first to do so is pursued.
        self._hanging: dict[int, _Request] = {}

    def hangs(self, ticket: int) -> bool:
        return ticket in self._hanging

    async def call(self, attempt: Callable[[], Awaitable[T]], probe: Probe, ticket: int) -> T:
        """The result of `attempt`, which raises `Failure` to be tried again. `probe` is a good request."""
        request = _Request(ticket, probe)
        insist = partial(self._insist, partial(self._try, attempt, request), probe)
        try:
            try:
                return await insist()
            except Refused as refused:
                if refused.cause == "keeps_failing":
                    raise
                await self._prove_working(probe)
                if refused.certain:
                    raise
            # A block of the whole account may have ended between the refusal and the control.
            return await insist()
        except Refused as refused:
            request.refusal = str(refused) if refused.cause == "keeps_failing" else None
            raise
        finally:
            if request.ended:
                del self._hanging[ticket]
                request.ended.set()

    async def _prove_working(self, probe: Probe) -> None:
        """Returns once a control that began after this moment has succeeded. One serves all who were waiting.

        Other records' calls are no evidence, since a gateway may have answered them from its cache.
        """
        begun, refusals, delay = self._controls_begun, 0, blame.FIRST_DELAY
        async with self._proving:
            while self._last_good_control <= begun:
                self.raise_if_stopped()
                await asyncio.sleep(self._next_control_at - time.monotonic())
                self._controls_begun += 1
                try:
                    await self._try(probe, _Request(-1, None), suspect=False)
                except (Refused, Failure) as problem:
                    if isinstance(problem, Failure) and problem.kind is not FailureKind.REJECTED:
                        self._waits.begin(self.what, str(problem))
                        delay = min(2 * delay, 25 * blame.FIRST_DELAY)
                        self._next_control_at = time.monotonic() + max(delay, problem.retry_after)
                    elif (refusals := refusals + 1) == _REFUSED_CONTROLS:
                        advice = "check the account, the rubric and max_tokens"
                        raise self.stop(f"even a plain request is refused: {problem}; {advice}") from None
                else:
                    self._last_good_control = self._controls_begun
                    # The refusals of the next second share a control.
                    self._next_control_at = time.monotonic() + 5 * blame.FIRST_DELAY

    def _pursue(self, request: _Request) -> None:
        if request.probe and self._hanging.setdefault(request.ticket, request) is request:
            request.ended = request.ended or asyncio.Event()

    async def _take_slot(self, request: _Request) -> None:
        while True:
            first = self._hanging.get(request.ticket, request) if request.probe else request
            if first is not request and first.ended:
                await first.ended.wait()
                if first.refusal:
                    raise Refused(first.refusal, "keeps_failing")
                continue
            # A time-out is tried again only once the endpoint has answered something since.
            while request.probe and self.flights.answered_from < request.timed_out_at:
                self.raise_if_stopped()
                await asyncio.sleep(blame.FIRST_DELAY)
                if self.flights.answered_from < request.timed_out_at:
                    await self._probe_if_idle(request.probe)
            await self.slots.acquire(request.ticket)
            if not request.probe or self._hanging.get(request.ticket, request) is request:
                return
            self.slots.release()

    async def _try(self, attempt: Callable[[], Awaitable[T]], request: _Request, suspect: bool) -> T:
        await self._take_slot(request)
        scout = partial(self._scout, request.probe) if request.probe else None
        flight = Flight(partial(self._pursue, request), scout, time.monotonic())
        self.flights.begin(flight)
        try:
            at_work(self._title)
            send = partial(self._send, attempt, request, suspect)
            is_control = self._suspects and not suspect and not request.timed_out_at
            return await (self._as_control(send) if is_control else send())
        except asyncio.CancelledError:
            if flight.scout:
                flight.scout.cancel()
            raise
        finally:
            self.flights.end(flight)
            if flight.scout:
                await flight.scout  # This record pays for it, so it must be booked before the verdict.

    async def _send(self, attempt: Callable[[], Awaitable[T]], request: _Request, suspect: bool) -> T:
        successes, began = self.slots.successes, time.monotonic()
        try:
            self.raise_if_stopped()
            result = await attempt()
        except Failure as failure:
            self.failures += 1
            fresh = successes == self.slots.successes
            if not request.probe:
                self._control_failed = True
            elif failure.paid and failure.kind is FailureKind.REJECTED:
                self._pursue(request)
            elif failure.kind is FailureKind.SILENT:
                request.timed_out_at = time.monotonic()
                self._pursue(request)
                # Records that hang are no sign of an outage until a control has failed too.
                fresh = fresh and self._control_failed
            if failure.kind is FailureKind.BUSY or not (suspect or failure.kind is FailureKind.REJECTED):
                self.slots.back_off(failure.full, failure.retry_after, fresh)
                if fresh and (self.slots.stalled or failure.kind is FailureKind.SILENT or failure.retry_after > 10):
                    self._waits.begin(self.what, str(failure))
            raise
        except UserError as error:
            raise self.stop(str(error)) from None
        self._control_failed, self._odd_controls = False, 0
        self.flights.answered(began, usual=request.probe is not None)
        self.slots.grow()
        self._waits.end(self.what)
        return result

    async def _prompt(self, outcome: "asyncio.Future[FailureKind | None]", probe: Probe) -> None:
        if not (await asyncio.wait([outcome], timeout=blame.FIRST_DELAY))[0] and self._suspects:
            await self._probe_if_idle(probe)

    async def _probe_if_idle(self, probe: Probe) -> None:
        if self._probing or self.slots.queued:
            return
        self._probing = True
        try:
            await self._try(probe, _Request(-1, None), suspect=False)
        except Refused as refused:
            raise self.stop(f"even a plain request is refused: {refused}") from None
        except Failure as failure:
            self._odd_controls += failure.paid
            # A finish reason that we do not know may be a passing failure.
            if failure.kind is FailureKind.REJECTED and (not failure.paid or self._odd_controls >= _REFUSED_CONTROLS):
                raise self.stop(f"even a plain request fails ({failure}); check its settings") from None
            self._waits.begin(self.what, str(failure))
            await asyncio.sleep(failure.retry_after)
        finally:
            self._probing = False

    async def _scout(self, probe: Probe) -> None:
        """A control that takes no slot. Whatever stops the work also reaches the calls that follow."""
        try:
            await self._send(probe, _Request(-1, None), suspect=False)
        except Failure as failure:
            if failure.kind is FailureKind.SILENT:
                self._waits.begin(self.what, str(failure))
            await asyncio.sleep(max(failure.retry_after, LONGEST_PAUSE / 5))
        except (Refused, UserError):
            await asyncio.sleep(LONGEST_PAUSE / 5)
