"""Says that a judge or model has stopped answering, long before its calls time out."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from assayline.agents.blame import Failure, FailureKind
from assayline.schemas.waits import Waits

PATIENCE = 30.0
"""Seconds without any reply that are no cause for concern. A slow judge gets three times its slowest recent reply."""
_RECENT = 50


class Silence:
    """Times only calls that were sent, so a wait for a rate limit, for `max_cost` or for a batch does not count."""

    def __init__(self, what: str, waits: Waits) -> None:
        self._what = what
        self._waits = waits
        self._unanswered = 0
        self._reported = False
        self._durations: deque[float] = deque(maxlen=_RECENT)
        self._alarm: asyncio.TimerHandle | None = None

    @contextmanager
    def awaiting_reply(self) -> Iterator[None]:
        began, heard, timed_out = time.monotonic(), False, False
        self._unanswered += 1
        self._set_alarm()
        try:
            yield
            heard = True
            self._durations.append(time.monotonic() - began)
        except Failure as failure:
            timed_out = failure.kind is FailureKind.SILENT
            heard = not timed_out
            raise
        finally:
            self._unanswered -= 1
            # A call that timed out is made again, and the silence goes on.
            if heard or not (timed_out or self._unanswered):
                self._end()

    def _set_alarm(self) -> None:
        if self._unanswered and not self._alarm:
            patience = max(PATIENCE, 3 * max(self._durations, default=0))
            self._alarm = asyncio.get_running_loop().call_later(patience, self._report, time.time())

    def _report(self, since: float) -> None:
        self._reported = True
        self._waits.begin(self._what, time.strftime("none has come since %Y-%m-%d %H:%M:%S UTC", time.gmtime(since)))

    def _end(self) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        if self._reported:  # Otherwise the wait is that of another judge with the same model.
            self._reported = False
            self._waits.end(self._what)
        self._set_alarm()
