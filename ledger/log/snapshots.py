"""A snapshot: the table as it stood at one position of the log, stored in the log as runs of `snapshot` events.

Each run is a layer of rows, which hide those of the same name in the layers under it. The rows of an old crawl never
change, so a snapshot shares their layers with the one before it, and writes little more than what has changed.
"""

import base64
from collections.abc import Iterator, Sequence
from typing import TypedDict

import orjson
import xxhash

from assayline.schemas.cells import PackedRows
from assayline.schemas.events import MAX_EVENT_BYTES, SnapshotEvent, encode

VERSION = 2
"""Raise it when the fold comes to make another table of the same events. Other versions are passed over."""
PART_BYTES = MAX_EVENT_BYTES - 1000
MOST_LAYERS = 100
_START = encode("snapshot", id="", part=0, data="").partition(b',"id"')[0]


class Layer(TypedDict):
    """Where some rows lie."""

    position: int
    """They are rows of the fold of the log before this position."""
    id: str
    """The checksum of the position and the data."""
    parts: int
    bytes: int
    start: int
    end: int
    """Its parts lie between `start` and `end`, among other events."""


class Snapshot(Layer):
    """Its own layer, and those `under` it, oldest first. The store's state has the last few."""

    version: int
    under: list[Layer]


def layers_of(snapshot: Snapshot) -> list[Layer]:
    """Oldest first."""
    own = Layer(
        position=snapshot["position"],
        id=snapshot["id"],
        parts=snapshot["parts"],
        bytes=snapshot["bytes"],
        start=snapshot["start"],
        end=snapshot["end"],
    )
    return [*snapshot["under"], own]


def is_part(event: bytes) -> bool:
    """Told without parsing, so that a damaged part stops no reader that has no use for it."""
    return event.startswith(_START)


def next_layer(layers: Sequence[PackedRows], changed: PackedRows) -> tuple[list[int], PackedRows]:
    """The places of the layers that stay, and the rows of the one to put on them.

    A layer goes once half of it is hidden, and the rest of it moves up. So a reader reads at most twice the table.
    """
    hidden, showing = set(changed), dict[int, PackedRows]()
    for place in reversed(range(len(layers))):
        showing[place] = {name: row for name, row in layers[place].items() if name not in hidden}
        hidden.update(showing[place])
    sizes = {place: _size(rows) for place, rows in showing.items()}
    worth = [
        place for place in sorted(sizes, key=sizes.__getitem__, reverse=True) if 2 * sizes[place] > _size(layers[place])
    ]
    staying = sorted(worth[: MOST_LAYERS - 1])
    moved = {name: row for place, rows in showing.items() if place not in staying for name, row in rows.items()}
    return staying, {**moved, **changed}


def _size(rows: PackedRows) -> int:
    return sum(map(len, rows.values()))


def pack(rows: PackedRows, position: int) -> tuple[str, list[bytes]]:
    """The layer's id and events."""
    data = "".join([f"{base64.b64encode(name.encode()).decode()}:{row} " for name, row in rows.items()])
    pieces = [data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)]
    id = _checksum(pieces, position)
    return id, [encode("snapshot", id=id, part=part, data=piece) for part, piece in enumerate(pieces)]


def unpack(layer: Layer, events: Sequence[bytes]) -> PackedRows | None:
    """The rows, or None unless these events hold the whole layer unharmed."""
    try:
        stored: list[SnapshotEvent] = [orjson.loads(event) for event in events]
        parts = {event["part"]: event["data"] for event in stored if event["id"] == layer["id"]}
        pieces = [parts[part] for part in range(layer["parts"])]
        if _checksum(pieces, layer["position"]) != layer["id"]:
            return None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    pairs = (word.partition(":") for word in _words(pieces))
    return {base64.b64decode(name).decode(): row for name, _, row in pairs}


def _words(pieces: Sequence[str]) -> Iterator[str]:
    """A piece at a time, since one call for a large table would keep the other threads waiting."""
    begun: list[str] = []
    for piece in pieces:
        *ended, rest = piece.split(" ")
        for word in ended:
            yield "".join([*begun, word])
            begun = []
        begun.append(rest)


def _checksum(pieces: Sequence[str], position: int) -> str:
    checksum = xxhash.xxh3_128(f"{position}:".encode())
    for piece in pieces:
        checksum.update(piece.encode())
    return checksum.hexdigest()
