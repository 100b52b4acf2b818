"""Where a pipeline keeps what it writes: Kafka topics for `worker`, a folder for `run`."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

from assayline.schemas.verdict import Route

Log = (
    Route
    | Literal[
        "candidates", "screened", "ledger", "suite", "revisions", "texts", "state", "waiting", "published", "locations"
    ]
)
Headers = Sequence[tuple[str, bytes | None]]
Message = tuple[bytes | None, bytes | None, Headers]
"""Key, value and headers."""
Positions = dict[int, int]
"""An offset for each partition of a log."""
StoreState = Mapping[str, Any]
"""A store's saved values, as JSON gave them back. A key's shape is declared by the module that writes it."""


class Entry(NamedTuple):
    """A message that was read. aiokafka's own records have the same fields, and stand in for it."""

    offset: int
    key: bytes | None
    value: bytes
    headers: Headers = ()


def keyless(offsets: Iterable[int], values: Iterable[bytes]) -> list[Entry]:
    """Entries as files give them. Calling `Entry` for each takes three times as long."""
    return list(map(tuple.__new__, repeat(Entry), zip(offsets, repeat(None), values, repeat(()))))


def size_of(entries: Sequence[Entry]) -> int:
    """About the memory that these take. Keys and headers count, since a producer can make them as large as values."""
    headers = list(chain.from_iterable(map(attrgetter("headers"), entries)))
    parts = chain(map(attrgetter("value"), entries), map(attrgetter("key"), entries), chain.from_iterable(headers))
    return sum(map(len, filter(None, parts))) + 64 * len(headers)


class Chunk(NamedTuple):
    partition: int
    entries: Sequence[Entry]
    next: int
    """The position after these entries."""


@dataclass(slots=True)
class Writes:
    """What one transaction holds."""

    logs: defaultdict[tuple[Log, int], list[Message]] = field(default_factory=lambda: defaultdict(list))
    """By log and partition. A partition past the log's last wraps around."""
    state: dict[str, object] = field(default_factory=dict)
    texts: dict[str, bytes | None] = field(default_factory=dict)
    afterwards: list[Callable[[Mapping[tuple[Log, int], int]], Awaitable[None]]] = field(default_factory=list)
    """Called once all this is safe, with the new end of each partition that was written."""
    urgent: bool = False
    """A folder makes commits safe every few seconds, and this one at once."""

    def add_events(self, events: Sequence[bytes]) -> "Writes":
        if events:
            self.logs["ledger", 0] += [(None, event, ()) for event in events]
        return self

    def extend(self, later: "Writes") -> None:
        for place, messages in later.logs.items():
            self.logs[place] += messages
        self.state |= later.state
        self.texts |= later.texts
        self.afterwards += later.afterwards


class Writer(Protocol):
    async def commit(self, writes: Writes) -> None:
        """All or nothing. After `Unavailable` the outcome is unknown, and this writer is of no more use."""


class Store(Protocol):
    id: str
    """Tells this pipeline from an earlier one of the same name."""

    def writer(self, name: str) -> AbstractAsyncContextManager[Writer]:
        """The one writer of this name. Opening it stops the last one for good, so read positions after."""

    async def state(self) -> StoreState: ...

    async def starts(self, log: Log) -> Positions: ...

    async def ends(self, log: Log, settled: bool = False) -> Positions:
        """Past all that was written, or with `settled`, only as far as no transaction is open."""

    def read(self, log: Log, starts: Positions, ends: Positions) -> AsyncGenerator[Chunk, None]:
        """Committed entries, one partition after another. A partition that `starts` lacks starts at 0."""

    async def texts(self, keys: Collection[str]) -> dict[str, bytes]: ...


class Waiting(TypedDict):
    """The state of a lane's slow records, which are in the log `waiting` and which its position has passed."""

    count: int
    first: int | None
    """The lowest offset among them."""


def waiting_key(lane: str) -> str:
    return f"waiting:{lane}"
