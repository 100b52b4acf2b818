"""Shortens the events of a small transaction, in which the same names would be written again and again."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from assayline.ledger.log.sums import counts_events
from assayline.schemas.events import CountsEvent, decode, encode

_START = encode("counts", at=0, plans={}, sums=[]).partition(b',"at"')[0]
_SMALL_BYTES = 2**14
"""More than this comes from large batches, where there is little to save."""


class Condenser:
    """Remembers which plans it has let through, so it must not outlive a failed transaction."""

    def __init__(self) -> None:
        self._written: set[str] = set()

    def __call__(self, events: Sequence[bytes]) -> Sequence[bytes]:
        """One lane's events, with the counts of each minute added up and put last."""
        counts = [event for event in events if event.startswith(_START)]
        if sum(map(len, counts)) > _SMALL_BYTES:
            return events
        minutes = defaultdict[float, list[CountsEvent]](list)
        for event in counts:
            decoded = cast(CountsEvent, decode(event))
            minutes[decoded["at"] // 60].append(decoded)
        others = [event for event in events if not event.startswith(_START)]
        return others + [event for alike in minutes.values() for event in self._added_up(alike)]

    def _added_up(self, events: Sequence[CountsEvent]) -> list[bytes]:
        rows = defaultdict[tuple[str, str], dict[str, int]](dict)
        for event in events:
            for section, name, cells in event["sums"]:
                row = rows[section, name]
                for cell, amount in cells.items():
                    row[cell] = row.get(cell, 0) + amount
        plans = {id: series for event in events for id, series in event["plans"].items() if id not in self._written}
        self._written.update(plans)
        at = math.floor(events[-1]["at"] * 1000) / 1000
        return counts_events([(section, name, row) for (section, name), row in rows.items()], plans, at)
