"""Tries a call until it succeeds, and tells a request that always fails from an endpoint that is down.

No count of failures can tell the two apart, so a request that has failed three times becomes a suspect and
is tried only right after a control has succeeded. The control is the next ordinary call to start, or, when
there is none (the last record of a file), a request known to be good. A failure after a good control is a
strike, and a failed control clears the strikes. In an outage no control succeeds, so there is no strike. On
an endpoint that fails a share p of all calls, a strike has the chance p(1 - p), which is at most 1 in 4, and
twelve in a row have less than one in ten million.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from assayline.agents.judge.failures import Failure, Kind, Refused
from assayline.agents.judge.limits import Slots
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Waits

T = TypeVar("T")

_SUSPECT_AFTER = 3
_GUILTY = 12
_STRIKES = {Kind.BUSY: 0, Kind.BROKEN: 1, Kind.SILENT: 2, Kind.REJECTED: _GUILTY}
FIRST_DELAY = 0.2
"""Seconds before the second try; the other delays are multiples of it."""

tickets = itertools.count()
"""Places in the queue for slots. A record takes one for all its calls, so older records finish first."""


class Retries:
    def __init__(self, what: str, ceiling: int, waits: Waits) -> None:
        self.slots = Slots(ceiling)
        self.failures = 0
        self._what = what
        self._waits = waits
        self._stopped: str | None = None
        self._probing = False
        self._suspects: list[asyncio.Future[Kind | None]] = []

    async def call(
        self, attempt: Callable[[], Awaitable[T]], probe: Callable[[], Awaitable[object]], ticket: int
    ) -> T:
        """The result of `attempt`, which raises `Failure` to be tried again. `probe` is a good request."""
        tries = doubts = strikes = 0
        while True:
            suspect = doubts >= _SUSPECT_AFTER
            if suspect and not await self._await_good_control(probe):
                strikes = 0
            try:
                return await self._try(attempt, ticket, suspect)
            except Failure as failure:
                tries += 1
                doubts += _SUSPECT_AFTER if failure.kind is Kind.REJECTED else failure.kind is not Kind.BUSY
                strikes += _STRIKES[failure.kind] if suspect else 0
                if strikes >= _GUILTY:
                    message = f"failed {tries} times while other requests succeeded ({failure})"
                    raise Refused(message, "keeps_failing") from None
                delay = 0 if suspect else FIRST_DELAY * 2 ** min(tries - 1, 4)
                delay = max(delay * random.uniform(0.5, 1), failure.retry_after)
            await asyncio.sleep(delay)

    def stop(self, message: str) -> UserError:
        """Makes every call that has not started fail with this message."""
        self._stopped = self._stopped or f"{self._what}: {message}"
        return UserError(self._stopped)

    async def _try(self, attempt: Callable[[], Awaitable[T]], ticket: int, suspect: bool) -> T:
        await self.slots.acquire(ticket)
        watching: list[asyncio.Future[Kind | None]] = []
        if self._suspects and not suspect:
            watching, self._suspects = self._suspects, []
        outcome: Kind | None = Kind.BUSY
        try:
            if self._stopped:
                raise UserError(self._stopped)
            result = await attempt()
        except Failure as failure:
            outcome = failure.kind
            self.failures += 1
            if failure.kind is Kind.BUSY or not (suspect or failure.kind is Kind.REJECTED):
                self.slots.back_off(failure.overload, failure.retry_after)
                if self.slots.stalled or failure.kind is Kind.SILENT:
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

    async def _await_good_control(self, probe: Callable[[], Awaitable[object]]) -> bool:
        """Returns once controls have succeeded, and says whether none failed on the way."""
        # One or two, so that an endpoint that fails every other call cannot fall into step with us.
        wanted, clean = random.randint(1, 2), True
        while wanted:
            outcome = await self._control(probe)
            wanted -= outcome is None
            clean &= outcome in (None, Kind.BUSY)
        return clean

    async def _control(self, probe: Callable[[], Awaitable[object]]) -> Kind | None:
        outcome: asyncio.Future[Kind | None] = asyncio.get_running_loop().create_future()
        self._suspects.append(outcome)
        while not (await asyncio.wait([outcome], timeout=FIRST_DELAY))[0]:
            if self._suspects and not self._probing and not self.slots.queued:
                await self._probe(probe)
        return outcome.result()

    async def _probe(self, probe: Callable[[], Awaitable[object]]) -> None:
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
