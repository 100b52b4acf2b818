"""Tries a call until it succeeds, and tells a request that always fails from an endpoint that is down.

No count of failures can tell the two apart, so a request that has failed a few times becomes a suspect, and
is tried only right after controls have succeeded. A control is the next ordinary call to start or, when there
is none (the last record of a file), a request known to be good. In an outage no control succeeds, so nothing
is ever held against a suspect. On an endpoint that fails at random, successes fall to suspect and controls
alike; the request is given up when the chance of all of them falling to the controls is below 1e-8
(Fisher's exact test). That takes about twenty tries on a sound endpoint, and more on a flaky one.
"""

import asyncio
import itertools
import math
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from assayline.agents.judge.failures import Failure, Kind, Refused
from assayline.agents.judge.limits import Slots
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Waits

T = TypeVar("T")
Probe = Callable[[], Awaitable[object]]

_SUSPECT_AFTER = 6
_DOUBT = {Kind.BUSY: 0, Kind.BROKEN: 1, Kind.SILENT: 2, Kind.REJECTED: _SUSPECT_AFTER}
_CHANCE = 1e-8
_OUTAGE = 5
"""After so many failed controls in a row, what was held against a suspect is void."""
FIRST_DELAY = 0.2
"""Seconds before the second try; the other delays are multiples of it."""

tickets = itertools.count()
"""Places in the queue for slots. A record takes one for all its calls, so older records finish first."""


@dataclass(slots=True)
class _Trial:
    failures: int = 0
    controls: int = 0
    good_controls: int = 0

    def is_decided(self) -> bool:
        by_luck = math.comb(self.controls, self.good_controls)
        return by_luck / math.comb(self.controls + self.failures, self.good_controls) < _CHANCE


class Retries:
    def __init__(self, what: str, ceiling: int, waits: Waits) -> None:
        self.slots = Slots(ceiling)
        self.failures = 0
        self._what = what
        self._waits = waits
        self._stopped: str | None = None
        self._probing = False
        self._suspects: list[asyncio.Future[Kind | None]] = []

    async def call(self, attempt: Callable[[], Awaitable[T]], probe: Probe, ticket: int) -> T:
        """The result of `attempt`, which raises `Failure` to be tried again. `probe` is a good request."""
        tries = doubts = controls = 0
        trial = _Trial()
        while True:
            suspect = doubts >= _SUSPECT_AFTER
            if suspect:
                await self._await_controls(controls, trial, probe)
            try:
                return await self._try(attempt, ticket, suspect)
            except Failure as failure:
                tries += 1
                doubts += _DOUBT[failure.kind]
                trial.failures += suspect and failure.kind is not Kind.BUSY
                # A time-out is slow to repeat, so more controls make up for fewer tries. The number varies,
                # down to none, or an endpoint that fails every other call would always fail the suspect.
                controls = random.randint(0, 3) + (8 if failure.kind is Kind.SILENT else 0)
                if failure.kind is not Kind.BUSY and trial.is_decided():
                    message = f"failed {tries} times while other requests succeeded ({failure})"
                    raise Refused(message, "keeps_failing") from None
                delay = 0 if suspect and failure.kind is not Kind.BUSY else FIRST_DELAY * 2 ** min(tries - 1, 3)
                delay = max(delay * random.uniform(0.5, 1), failure.retry_after)
            await asyncio.sleep(delay)

    def stop(self, message: str) -> UserError:
        """Makes every call that has not started fail with this message."""
        self._stopped = self._stopped or f"{self._what}: {message}"
        return UserError(self._stopped)

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise UserError(self._stopped)

    async def _try(self, attempt: Callable[[], Awaitable[T]], ticket: int, suspect: bool) -> T:
        await self.slots.acquire(ticket)
        watching: list[asyncio.Future[Kind | None]] = []
        if self._suspects and not suspect:
            watching, self._suspects = self._suspects, []
        outcome: Kind | None = Kind.BUSY
        successes = self.slots.successes
        try:
            self.raise_if_stopped()
            result = await attempt()
        except Failure as failure:
            outcome = failure.kind
            self.failures += 1
            if failure.kind is Kind.BUSY or not (suspect or failure.kind is Kind.REJECTED):
                fresh = successes == self.slots.successes
                self.slots.back_off(failure.full, failure.retry_after, fresh)
                if fresh and (self.slots.stalled or failure.kind is Kind.SILENT or failure.retry_after > 10):
                    self._waits.begin(self._what, str(failure))
            raise
        except UserError as error:
            raise self.stop(str(error)) from None
        else:
            outcome = None
            self.slots.grow()
            self._waits.end(self._what)
            return result
        finally:
            self.slots.release()
            for watcher in watching:
                watcher.set_result(outcome)

    async def _await_controls(self, wanted: int, trial: _Trial, probe: Probe) -> None:
        failed = 0
        while wanted:
            outcome = await self._control(probe)
            if outcome is None:
                wanted, failed = wanted - 1, 0
                trial.controls += 1
                trial.good_controls += 1
            elif outcome is not Kind.BUSY:
                failed += 1
                trial.controls += 1
                if failed >= _OUTAGE:
                    trial.failures = trial.controls = trial.good_controls = 0

    async def _control(self, probe: Probe) -> Kind | None:
        outcome: asyncio.Future[Kind | None] = asyncio.get_running_loop().create_future()
        self._suspects.append(outcome)
        while not (await asyncio.wait([outcome], timeout=FIRST_DELAY))[0]:
            if self._suspects and not self._probing and not self.slots.queued:
                await self._probe(probe)
        return outcome.result()

    async def _probe(self, probe: Probe) -> None:
        self._probing = True
        try:
            await self._try(probe, -1, suspect=False)
        except Refused as refused:
            raise self.stop(f"even a plain request is refused: {refused}") from None
        except Failure as failure:
            if failure.kind is Kind.REJECTED:
                raise self.stop(f"even a plain request fails ({failure}); check its settings") from None
            self._waits.begin(self._what, str(failure))
            await asyncio.sleep(failure.retry_after)
        finally:
            self._probing = False
