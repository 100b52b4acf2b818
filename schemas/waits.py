"""What a worker is waiting for. Our failure is never a record's verdict: work waits, and says so."""

import logging
import time

log = logging.getLogger(__name__)
_REMIND_SECONDS = 30


class Waits:
    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}
        self._said: dict[str, float] = {}
        self._announced: set[str] = set()

    def begin(self, what: str, reason: str) -> None:
        """Call on every failed try; it is logged at first and then twice a minute."""
        self.reasons[what] = reason
        now = time.monotonic()
        if now >= self._said.get(what, 0):
            self._said[what] = now + _REMIND_SECONDS
            self._announced.add(what)
            log.warning("waiting for %s: %s", what, reason)

    def end(self, what: str) -> None:
        if self.reasons.pop(what, None) is not None and what in self._announced:
            self._announced.remove(what)
            log.info("no longer waiting for %s", what)
