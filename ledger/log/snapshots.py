"""A snapshot: the table as it stood at one position of the log, stored in the log as a run of `snapshot` events."""

import base64
from collections.abc import Mapping, Sequence
from typing import TypedDict

import cramjam
import orjson
import xxhash

from assayline.schemas.cells import Row
from assayline.schemas.events import MAX_EVENT_BYTES, SnapshotEvent, encode

VERSION = 1
"""Raise it when the fold comes to make another table of the same events. Other versions are passed over."""
PART_BYTES = MAX_EVENT_BYTES - 1000
_START = encode("snapshot", id="", part=0, data="").partition(b',"id"')[0]


class Snapshot(TypedDict):
    """Where a snapshot lies. The store's state has the last few."""

    version: int
    position: int
    """The table is the fold of the log before this position."""
    id: str
    """The checksum of the position and the data."""
    parts: int
    bytes: int
    start: int
    end: int
    """Its parts lie between `start` and `end`, among other events."""


def is_part(event: bytes) -> bool:
    """Told without parsing, so that a damaged part stops no reader that has no use for it."""
    return event.startswith(_START)


def pack(rows: Mapping[str, Row], position: int) -> tuple[str, list[bytes]]:
    """The snapshot's id and events."""
    # A row to a line, since one call for a large table would keep the other threads waiting.
    lines = b"\n".join([orjson.dumps([name, cells]) for name, cells in rows.items()])
    data = base64.b64encode(cramjam.zstd.compress(lines)).decode()
    id = _checksum(data, position)
    return id, [
        encode("snapshot", id=id, part=part, data=data[start : start + PART_BYTES])
        for part, start in enumerate(range(0, len(data), PART_BYTES))
    ]


def unpack(snapshot: Snapshot, events: Sequence[bytes]) -> dict[str, dict[str, str]] | None:
    """The table, or None unless these events hold the whole snapshot unharmed."""
    try:
        stored: list[SnapshotEvent] = [orjson.loads(event) for event in events]
        parts = {event["part"]: event["data"] for event in stored if event["id"] == snapshot["id"]}
        data = "".join([parts[part] for part in range(snapshot["parts"])])
    except (ValueError, KeyError, TypeError):
        return None
    if _checksum(data, snapshot["position"]) != snapshot["id"]:
        return None
    return dict(map(orjson.loads, bytes(cramjam.zstd.decompress(base64.b64decode(data))).splitlines()))


def _checksum(data: str, position: int) -> str:
    return xxhash.xxh3_128_hexdigest(f"{position}:{data}".encode())
