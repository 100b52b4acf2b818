"""What the ledger adds to its own log: closes of idle crawls, and incidents."""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import orjson
import xxhash

from assayline.ledger.books import Books, Index, Series, crawl_order
from assayline.ledger.events import close_events
from assayline.ledger.guard import Guarded
from assayline.schemas.cells import Cells
from assayline.schemas.config import Config
from assayline.schemas.events import encode, encode_split
from assayline.schemas.verdict import Json

ALARMS = ("jump", "above_reference")
_settled: "WeakKeyDictionary[Cells, tuple[Any, ...]]" = WeakKeyDictionary()
"""For each table, all that the guards depend on, as it was when they last had nothing new to say."""


def due(cells: Cells, config: Config, now: float) -> list[bytes]:
    """The events to append now. Closing an idle crawl may make an incident due at the next call."""
    index = Index.read(cells)
    rows, idle = index.rows, config.ledger.close_after_idle_seconds
    waiting = [crawl for crawl in index.records if crawl not in index.closed and crawl not in index.expected]
    events = close_events(
        [(crawl, index.records[crawl]) for crawl in waiting if idle and now - float(rows["seen"][crawl]) >= idle]
    )
    guarded = {crawl: index.records.get(crawl) for crawl in (*index.closed, *index.expected)}
    basis = (
        guarded, index.closed, index.expected, rows["state"], rows["pins"], rows["incidents"],
        rows["totals"].get("revisions"),
    )  # fmt: skip
    if guarded and _settled.get(cells) != basis:
        books = Books(cells, guarded_only=True)
        found = [encode("incident", **incident) for incident in new_incidents(books, books.guards(), now)]
        if books.new_squares:
            found += encode_split(books.new_squares, lambda part: encode("clustering", sums=part))
        if not found:
            _settled[cells] = basis
        events += found
    return events


def finish(cells: Cells) -> list[bytes]:
    """Closes every crawl: the input is at its end."""
    crawls, closed = cells.read(["crawls", "closed"])
    return close_events([(crawl, None) for crawl in sorted(crawls) if closed.get(crawl) != ""])


def new_incidents(books: Books, guards: Iterable[tuple[str, Series, Guarded]], now: float) -> Iterator[Json]:
    """Alarms that the log does not hold yet. A series has at most one incident in a crawl."""
    for finding, series, guarded in guards:
        places = series.measured.nonzero()[0]
        for at, state in enumerate(guarded.states):
            if state not in ALARMS:
                continue
            crawl, name = series.crawls[places[at]], books.findings[finding]
            id = "inc-" + xxhash.xxh3_64_hexdigest(f"{name}|{crawl}".encode())[:10]
            if id not in books.rows["incidents"]:
                hits, records = int(series.hits[places[at]]), int(series.records[places[at]])
                yield {
                    "id": id,
                    "finding": finding,
                    "series": name,
                    "crawl": crawl,
                    "kind": state,
                    "hits": hits,
                    "records": records,
                    "prevalence": hits / records,
                    "limit": float((guarded.limits if state == "jump" else guarded.reference_limits)[at]),
                    "opened": now,
                }


def incidents(books: Books, new: Iterable[Json] = ()) -> list[Json]:
    """Every incident, in crawl order, with whether it was acknowledged and whether its alert was sent."""
    found = [*map(orjson.loads, books.rows["incidents"].values()), *new]
    for incident in found:
        ack = orjson.loads(books.rows["acks"].get(incident["id"], "{}"))
        incident |= {"open": not ack, "acknowledged": ack.get("at"), "note": ack.get("note")}
        incident["alerted"] = incident["id"] in books.rows["alerted"]
    return sorted(found, key=lambda incident: (crawl_order(incident["crawl"]), incident["finding"], incident["id"]))


def unsent_incidents(cells: Cells) -> list[Json]:
    stored, alerted, acks = cells.read(["incidents", "alerted", "acks"])
    return [orjson.loads(stored[id]) for id in sorted(stored) if id not in alerted and id not in acks]


def active_config(cells: Cells) -> str | None:
    """The hash of the last `config` event."""
    return cells.read(["state"])[0].get("config")
