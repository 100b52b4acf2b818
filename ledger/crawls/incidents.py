"""What the ledger adds to its own log: closes of idle crawls, and incidents and their withdrawal."""

import math
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import orjson
import xxhash

from assayline.ledger.crawls.counts import Contents, CrawlCounts, Series, crawl_order
from assayline.ledger.crawls.guard import Guarded
from assayline.ledger.log.events import close_events
from assayline.schemas.cells import Cells
from assayline.schemas.config.pipeline import Config
from assayline.schemas.events import AckEvent, Incident, encode, encode_split

ALARMS = ("jump", "above_reference")
_settled: "WeakKeyDictionary[Cells, tuple[object, ...]]" = WeakKeyDictionary()
"""For each table, all that the guards depend on, as it was when they last raised and withdrew nothing."""


def due(cells: Cells, config: Config, now: float) -> list[bytes]:
    """The events to append now. Closing an idle crawl may make an incident due at the next call."""
    index = Contents.read(cells)
    rows, idle = index.rows, config.ledger.close_after_idle_seconds
    waiting = [crawl for crawl in index.records if crawl not in index.closed and crawl not in index.expected]
    events = close_events(
        [(crawl, index.records[crawl]) for crawl in waiting if idle and now - float(rows["seen"][crawl]) >= idle]
    )
    guarded = {crawl: index.records.get(crawl) for crawl in (*index.closed, *index.expected)}
    basis = (
        guarded, index.closed, index.expected, rows["state"], rows["pins"], rows["incidents"],
        rows["withdrawn"], rows["totals"].get("revisions"),
    )  # fmt: skip
    if guarded and _settled.get(cells) != basis:
        counts = CrawlCounts(cells, guarded_only=True)
        alarms, withdrawn = standing_alarms(counts, counts.guards(), now)
        standing = counts.rows["incidents"].keys() - counts.rows["withdrawn"].keys()
        found = [encode("incident", **incident) for id, incident in alarms.items() if id not in standing]
        found += [encode("withdrawn", id=id, at=now) for id in sorted(withdrawn & standing)]
        if counts.new_squares:
            found += encode_split(counts.new_squares, lambda part: encode("clustering", sums=part))
        if not found:
            _settled[cells] = basis
        events += found
    return events


def finish(cells: Cells) -> list[bytes]:
    """Closes every crawl: the input is at its end."""
    crawls, closed = cells.read(["crawls", "closed"])
    return close_events([(crawl, None) for crawl in sorted(crawls) if closed.get(crawl) != ""])


class Alarms(NamedTuple):
    """What the guards say now, beside the incidents in the log."""

    raised: dict[str, Incident]
    """By id, the incident of each crawl that is over a limit now. A series has at most one in a crawl."""
    withdrawn: set[str]
    """Incidents of the log that the counts no longer bear out, or whose selector is no longer in force."""


class IncidentReport(Incident):
    """An incident, and what has become of it."""

    open: bool
    acknowledged: float | None
    """When a person acknowledged it, in Unix time."""
    note: str | None
    withdrawn: bool
    alerted: bool


def _logged(counts: CrawlCounts) -> dict[str, Incident]:
    return {id: orjson.loads(text) for id, text in counts.rows["incidents"].items()}


def standing_alarms(counts: CrawlCounts, guards: Iterable[tuple[str, Series, Guarded]], now: float) -> Alarms:
    """A crawl is judged by the earlier ones that have closed, and more may yet come.

    So incidents are raised and withdrawn as the counts change, and do not depend on the order of arrival.
    """
    logged = {(incident["series"], incident["crawl"]): incident for incident in _logged(counts).values()}
    retired = counts.defined.keys() - counts.findings.values()
    orphans = {incident["id"] for incident in logged.values() if incident["series"] in retired}
    alarms = Alarms({}, counts.rows["withdrawn"].keys() | (orphans - counts.rows["acks"].keys()))
    for finding, series, guarded in guards:
        name = counts.findings[finding]
        for at, (place, state) in enumerate(zip(series.measured.nonzero()[0].tolist(), guarded.states, strict=True)):
            crawl = series.crawls[place]
            earlier = logged.get((name, crawl))
            if state in ALARMS:
                id = "inc-" + xxhash.xxh3_64_hexdigest(f"{name}|{crawl}".encode())[:10]
                hits, records = int(series.hits[place]), int(series.records[place])
                alarms.withdrawn.discard(id)
                alarms.raised[id] = {
                    "id": id,
                    "finding": finding,
                    "series": name,
                    "crawl": crawl,
                    "kind": "jump" if state == "jump" else "above_reference",
                    "hits": hits,
                    "records": records,
                    "prevalence": hits / records,
                    "limit": float((guarded.limits if state == "jump" else guarded.reference_limits)[at]),
                    "opened": earlier["opened"] if earlier else now,
                }
            # A crawl that has opened again, with no declared size, has no limit to clear it.
            elif earlier and (state != "open" or not math.isnan(guarded.limits[at])):
                alarms.withdrawn.add(earlier["id"])
    return alarms


def incidents(counts: CrawlCounts, alarms: Alarms) -> list[IncidentReport]:
    """Every incident, in crawl order, with whether it was acknowledged, withdrawn, and sent as an alert."""
    found: list[IncidentReport] = []
    for id, incident in (_logged(counts) | alarms.raised).items():
        ack: AckEvent | None = orjson.loads(counts.rows["acks"].get(id, "null"))
        withdrawn = id in alarms.withdrawn
        found.append(
            {
                **incident,
                "open": not ack and not withdrawn,
                "acknowledged": ack["at"] if ack else None,
                "note": ack["note"] if ack else None,
                "withdrawn": withdrawn,
                "alerted": id in counts.rows["alerted"],
            }
        )
    return sorted(found, key=lambda incident: (crawl_order(incident["crawl"]), incident["finding"], incident["id"]))


def unsent_incidents(cells: Cells) -> list[Incident]:
    stored, *dealt_with = cells.read(["incidents", "alerted", "acks", "withdrawn"])
    return [orjson.loads(stored[id]) for id in sorted(set(stored).difference(*dealt_with))]
