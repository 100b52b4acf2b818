"""What a gate is."""

from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, Protocol

from assayline.schemas.record import Record
from assayline.schemas.verdict import Json


@dataclass(slots=True)
class Result:
    """What one gate made of one record. It passes when there is no reason against it."""

    reasons: list[Json] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)


class Gate(Protocol):
    """A gate that needs no memory of other records.

    `check` may be `async`; a plain one is called off the event loop. It raises `BadRecord` for a field of
    the wrong type. A gate that holds processes or connections is also an async context manager.
    """

    def check(self, record: Record) -> Result | Awaitable[Result]: ...
