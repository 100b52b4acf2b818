"""The ledger log and the routes at one moment, such that the one counts exactly the records that the others hold."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from assayline.schemas.verdict import ROUTES
from assayline.streams.locations import EVERY, Only, reader_of
from assayline.streams.store import Entry, Log, Positions, Store


class Moment(NamedTuple):
    """Kafka has no snapshot over several topics, so the transactions that ran while this was taken are left out.

    All messages of a transaction have one timestamp, by which they are known on both sides. No clocks are compared.
    """

    starts: dict[Log, Positions]
    ends: dict[Log, Positions]
    left_out: frozenset[int]


async def moment(store: Store) -> Moment:
    before = await _settled_ends(store, "ledger")
    # Every transaction that has an event before that has now written its outputs.
    ends: dict[Log, Positions] = {route: await _settled_ends(store, route) for route in ROUTES}
    # And every one that has an output before those ends has written its events.
    meanwhile = store.read("ledger", before, await store.ends("ledger"))
    stamps = {_stamp(entry) async for chunk in meanwhile for entry in chunk.entries}
    ends["ledger"] = before
    starts = {log: await store.starts(log) for log in ends}
    return Moment(starts, ends, frozenset(stamp for stamp in stamps if stamp is not None))


async def read_at(store: Store, log: Log, at: Moment, only: Only = EVERY) -> AsyncGenerator[list[bytes], None]:
    """Records that lie among those of `only` are given too."""
    read = await reader_of(store, only)
    async for chunk in read(log, at.starts[log], at.ends[log]):
        yield [entry.value for entry in chunk.entries if _stamp(entry) not in at.left_out]


async def _settled_ends(store: Store, log: Log) -> Positions:
    """The ends, once no transaction that began before them is open."""
    ends = await store.ends(log)
    settled = await store.ends(log, settled=True)
    async for _ in store.read(log, settled, ends):
        pass
    return ends


def _stamp(entry: Entry) -> int | None:
    """A folder's entries have none. Its one writer keeps its logs in step."""
    return getattr(entry, "timestamp", None)
