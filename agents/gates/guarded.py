"""Keeps a fault of ours in a built-in gate, which one record sets off, from stopping the stream for ever.

The rule is that of `blame.py`: a record is blamed only while a control succeeds. Our gates do the same thing
every time, and wait out their own outages, so one control and one more try are enough.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from assayline.agents.gates.base import STREAK, Result, example
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.record import Record
from assayline.schemas.verdict import reason

log = logging.getLogger(__name__)
_NOT_A_FAULT = (BadRecord, UserError, OSError, MemoryError)
"""These pass through. The last two are the machine's, and never a verdict."""


class Guard:
    """One for each built-in gate."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._answered: Record | None = None
        self._blamed = 0

    def result(self, check: Callable[[Record], Result], record: Record) -> Result | BadRecord:
        try:
            return self.checked(check, record)
        except BadRecord as error:
            return error

    def checked(self, check: Callable[[Record], Result], record: Record) -> Result:
        try:
            return self._noted(check(record), record)
        except _NOT_A_FAULT:
            raise
        except Exception:
            with suppress(BadRecord):
                check(self._control())
        try:
            return self._noted(check(record), record)
        except _NOT_A_FAULT:
            raise
        except Exception as error:
            return self._blame(error)

    async def awaited(self, check: Callable[[Record], Awaitable[Result]], record: Record) -> Result:
        try:
            return self._noted(await check(record), record)
        except _NOT_A_FAULT:
            raise
        except Exception:
            with suppress(BadRecord):
                await check(self._control())
        try:
            return self._noted(await check(record), record)
        except _NOT_A_FAULT:
            raise
        except Exception as error:
            return self._blame(error)

    def _noted(self, result: Result, record: Record) -> Result:
        self._answered = record
        return result

    def _control(self) -> Record:
        return self._answered or example()

    def _blame(self, error: Exception) -> Result:
        self._blamed += 1
        if self._answered is None and self._blamed >= STREAK:
            raise error
        if self._blamed == 1:
            log.error("the gate %s failed on a record, which is a fault in Assayline", self._name, exc_info=error)
        message = f"the gate raised {type(error).__name__} on this record and not on another; please report it"
        return Result([reason(f"{self._name}.error", message)])
