"""Turns events into changes of the table. However the log is cut into calls, the table comes out the same."""

from collections.abc import Callable, Iterable, Mapping
from itertools import filterfalse

import orjson

from assayline.ledger.log.sampling import SIZES, pool_row
from assayline.ledger.log.snapshots import is_part
from assayline.schemas.cells import Changes
from assayline.schemas.errors import UserError
from assayline.schemas.events import (
    BackfilledEvent,
    CloseEvent,
    ClusteringEvent,
    ConfigEvent,
    CountsEvent,
    ErasedEvent,
    EventType,
    ExpectEvent,
    FindingsEvent,
    Incident,
    RecountedEvent,
    RepinEvent,
    SampleOfEvent,
    SamplesEvent,
    decode,
)
from assayline.schemas.label_events import DrawnEvent, LabelsEvent, MarksEvent
from assayline.schemas.verdict import ROUTES

MAX_PATTERNS = 10_000
"""Patterns that sort after these are dropped as they come, so those that stay are counted exactly."""
MINUTES = 24 * 60
LAST_MINUTE = 10**9 - 1
"""A minute's cells are named by how far it is from this one, so that the newest sort first."""


def fold(events: Iterable[bytes]) -> Changes:
    changes = Changes()
    for raw in filterfalse(is_part, events):
        event = decode(raw)
        if event.get("type") not in _STEPS:
            raise UserError(
                f"the ledger log holds an event of the unknown type {event.get('type')!r}; upgrade Assayline"
            )
        _STEPS[event["type"]](changes, event)
    return changes


def _add(changes: Changes, row: str, amounts: Mapping[str, int]) -> None:
    cells = changes.add.get(row)
    if cells is None:
        changes.add[row] = dict(amounts)
    else:
        for cell, amount in amounts.items():
            cells[cell] = cells.get(cell, 0) + amount


def _put(changes: Changes, row: str, cell: str, value: object) -> None:
    text = value if value is None or type(value) is str else orjson.dumps(value).decode()
    changes.put.setdefault(row, {})[cell] = text


def _records(cells: Mapping[str, int]) -> int:
    return cells.get("accepted", 0) + cells.get("quarantine", 0) + cells.get("nonunanimous", 0)


def _counts(changes: Changes, event: CountsEvent) -> None:
    for plan, series in event["plans"].items():
        _put(changes, "plans", plan, series)
    at = str(event["at"])
    for section, name, cells in event["sums"]:
        if section == "crawls":
            _add(changes, f"crawl:{name}", cells)
            _add(changes, "crawls", {name: (records := _records(cells))})
            if records:
                _put(changes, "seen", name, at)
        elif section == "hosts":
            _add(changes, f"hosts:{name}", cells)
        elif section == "runs":
            _add(changes, f"run:{name}", cells)
            _add(changes, "runs", {name: _records(cells)})
            _add(changes, "totals", cells)
        elif section == "patterns":
            _add(changes, f"patterns:{name}", cells)
            changes.keep["patterns:each"] = MAX_PATTERNS
        elif section == "decided":
            minute = LAST_MINUTE - int(event["at"] // 60)
            _add(changes, "minutes", {f"{minute:09}:{route}": cells.get(route, 0) for route in ROUTES})
            changes.keep["minutes"] = len(ROUTES) * MINUTES


def _samples(changes: Changes, event: SamplesEvent) -> None:
    for doc, crawl, id, pattern, words, is_hit, places, *host in event["records"]:
        # A record that is no longer a hit leaves an empty cell: deleting it would let in one that an earlier
        # cut of the log had already dropped.
        value = orjson.dumps([crawl, id, pattern, words, *host]).decode() if is_hit else ""
        for kind, series, rank in places:
            row = pool_row(kind, series, crawl if kind == "crawl" else "")
            changes.put.setdefault(row, {})[f"{rank}:{doc}"] = value
            changes.keep[row] = SIZES[kind]


def _findings(changes: Changes, event: FindingsEvent) -> None:
    _put(changes, "state", "findings", [finding["series"] for finding in event["findings"]])
    for finding in event["findings"]:
        _put(changes, "series", finding["series"], finding)
    for id in event["inspected"]:
        _put(changes, "inspected", id, "")


def _expect(changes: Changes, event: ExpectEvent) -> None:
    _put(changes, "expected", event["crawl"], event["size"])
    _put(changes, "closed", event["crawl"], None)


def _put_each(changes: Changes, row: str, cells: Mapping[str, object]) -> None:
    for cell, value in cells.items():
        _put(changes, row, cell, "" if value is None else value)


def _config(changes: Changes, event: ConfigEvent) -> None:
    _put(changes, "state", "config", event["hash"])


def _sample_of(changes: Changes, event: SampleOfEvent) -> None:
    _put(changes, "state", "sample_of", event["size"])


def _backfilled(changes: Changes, event: BackfilledEvent) -> None:
    _put(changes, "state", "unreadable", event["unreadable"])


def _recounted(changes: Changes, event: RecountedEvent) -> None:
    _put_each(changes, "plans", event["plans"])
    for crawl, patterns in event["crawls"].items():
        _put(changes, "recounted", crawl, patterns)


def _patterns_cleared(changes: Changes, _: object) -> None:
    for row in ("patterns:each", "patterns:any"):
        changes.drop.add(row)
        changes.add.pop(row, None)


def _close(changes: Changes, event: CloseEvent) -> None:
    _put_each(changes, "closed", event["crawls"])


def _repin(changes: Changes, event: RepinEvent) -> None:
    _put(changes, "pins", f"{event['series']}|{event['crawl']}", "")


def _drawn(changes: Changes, event: DrawnEvent) -> None:
    _put_each(changes, "drawn", event["items"])


def _erased(changes: Changes, event: ErasedEvent) -> None:
    _put_each(changes, "erased", event["docs"])


def _whole(row: str) -> Callable[[Changes, Mapping[str, object]], None]:
    """The step for an event that is itself kept, under its id."""

    def step(changes: Changes, event: Mapping[str, object]) -> None:
        _put(changes, row, str(event["id"]), {key: event[key] for key in event if key not in ("version", "type")})

    return step


def _clustering(changes: Changes, event: ClusteringEvent) -> None:
    for crawl, series, hits, squares in event["sums"]:
        _put(changes, f"crawl:{crawl}", f"squares:{series}", f"{hits}:{squares!r}")


def _incident(changes: Changes, event: Incident) -> None:
    _whole("incidents")(changes, event)
    _put(changes, "withdrawn", event["id"], None)


def _labels(changes: Changes, event: LabelsEvent) -> None:
    _put_each(changes, "labels", event["labels"])
    for draw in event["draws"]:
        _put(changes, "imported", draw, "")
    for cell in event.get("withdrawn", ()):
        _put(changes, "labels", cell, None)
    for draw in event.get("reopened", ()):
        _put(changes, "imported", draw, None)


def _marks(changes: Changes, event: MarksEvent) -> None:
    for cell, value in event["cells"].items():
        _put(changes, f"marks:{event['row']}", cell, value)


_STEPS: dict[EventType, Callable[..., None]] = {
    "counts": _counts,
    "samples": _samples,
    "findings": _findings,
    "config": _config,
    "expect": _expect,
    "close": _close,
    "clustering": _clustering,
    "incident": _incident,
    "withdrawn": _whole("withdrawn"),
    "alerted": _whole("alerted"),
    "ack": _whole("acks"),
    "repin": _repin,
    "draw": _whole("draws"),
    "drawn": _drawn,
    "labels": _labels,
    "marks": _marks,
    "correction": _whole("corrections"),
    "erased": _erased,
    "backfilled": _backfilled,
    "recounted": _recounted,
    "patterns_cleared": _patterns_cleared,
    "sample_of": _sample_of,
}
