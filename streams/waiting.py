"""Where a lane's slow records are kept, so that its position can pass them and none is lost.

A record enters in the transaction that moves the position past it, and leaves in the one that writes its output.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import orjson

from assayline.schemas.dumping import tight_json
from assayline.schemas.envelope import check_version
from assayline.streams.store import Entry, Store, Waiting, Writes, waiting_key

VERSION = 1


class Delivery(NamedTuple):
    """All that is needed to take a record through its lane again."""

    entry: Entry
    uid_prefix: str
    source: str


class WaitingLog:
    """One lane's share of the log `waiting`. `write` is called in the order of the commits."""

    def __init__(self, lane: str) -> None:
        self._lane = lane
        self._offsets: dict[bytes, int] = {}

    async def recover(self, store: Store) -> list[list[Delivery]]:
        """What the lane's last owner left, in runs that share a `uid_prefix`. That owner must be fenced."""
        if not (await store.state()).get(waiting_key(self._lane), {}).get("count"):
            return []
        ends, ours, left = await store.ends("waiting"), f"{self._lane}:".encode(), dict[bytes, bytes]()
        async for chunk in store.read("waiting", {}, ends):
            for entry in chunk.entries:
                if entry.key and entry.key.startswith(ours):
                    if entry.value:
                        left[entry.key] = entry.value
                    else:
                        left.pop(entry.key, None)
        deliveries = sorted(map(_load, left.values()), key=lambda kept: (kept.uid_prefix, kept.entry.offset))
        self._offsets = {self._key(delivery): delivery.entry.offset for delivery in deliveries}
        return [list(run) for _, run in groupby(deliveries, lambda delivery: delivery.uid_prefix)]

    def write(self, writes: Writes, entering: Sequence[Delivery], leaving: Sequence[Delivery]) -> None:
        messages = writes.logs["waiting", 0]
        for delivery in entering:
            if (key := self._key(delivery)) not in self._offsets:
                self._offsets[key] = delivery.entry.offset
                messages.append((key, _dump(delivery), ()))
        for delivery in leaving:
            del self._offsets[key := self._key(delivery)]
            messages.append((key, None, ()))
        first = min(self._offsets.values(), default=None)
        writes.state[waiting_key(self._lane)] = Waiting(count=len(self._offsets), first=first)

    def _key(self, delivery: Delivery) -> bytes:
        return f"{self._lane}:{delivery.uid_prefix}{delivery.entry.offset}".encode()


def _dump(delivery: Delivery) -> bytes:
    entry = delivery.entry
    return tight_json(
        {
            "version": VERSION,
            "uid_prefix": delivery.uid_prefix,
            "offset": entry.offset,
            "source": delivery.source,
            "key": _text(entry.key),
            "value": _text(entry.value),
            "headers": [(_text(name.encode(errors="surrogateescape")), _text(value)) for name, value in entry.headers],
        }
    )


def _load(stored: bytes) -> Delivery:
    kept = orjson.loads(stored)
    check_version(kept["version"], VERSION, "a waiting record")
    headers = [(b64decode(name).decode(errors="surrogateescape"), _bytes(value)) for name, value in kept["headers"]]
    entry = Entry(kept["offset"], _bytes(kept["key"]), b64decode(kept["value"]), headers)
    return Delivery(entry, kept["uid_prefix"], kept["source"])


def _text(content: bytes | None) -> str | None:
    return None if content is None else b64encode(content).decode()


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)
