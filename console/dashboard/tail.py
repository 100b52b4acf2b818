"""Pages of a route's records, newest first. Those that a later revision replaced are left out."""

import re
import time
from contextlib import suppress
from typing import NamedTuple

from assayline.console.actions.rejects import excerpt
from assayline.console.actions.results import Results
from assayline.console.dashboard.backwards import backwards
from assayline.schemas.envelope import Output, unpack
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.verdict import ROUTES, Route
from assayline.streams.locations import Locations, Only
from assayline.streams.routes import revisions
from assayline.streams.store import Entry, Log, Positions

REJECTING: tuple[Route, ...] = ("quarantine", "nonunanimous")
SHOWN = 20
_MOST_RECORDS, _MOST_BYTES = 50_000, 64 * 2**20
"""How much of a route is searched for one page."""
_TEXT, _LIST = 300, 12
_POSITION = r"(\d{1,9})-(\d{1,18})"


class Rejected(NamedTuple):
    """A record, shortened for the page."""

    place: str
    """Its route, partition and offset."""
    uid: str
    revision: int
    id: str
    run: str
    crawl: str
    reasons: list[tuple[str, str]]
    votes: list[str]
    excerpt: str
    answer: str
    """The start of the response that the judge voted on."""
    after: str = ""
    """Where the records that follow it start."""


class Wanted(NamedTuple):
    """Which records. A part that is empty leaves none out."""

    route: Route
    run: str = ""
    reason: str = ""
    crawl: str = ""
    after: str = ""
    id: str | None = None
    suite: str = ""
    most: int = SHOWN


class RecordPage(NamedTuple):
    records: list[Rejected]
    older: str
    """Where the search goes on. Empty once it has reached the route's start."""
    ends: Positions
    """Where it began."""


class Tail:
    """Searches the routes. It is for one thread at a time."""

    def __init__(self, results: Results, recheck: float = 0) -> None:
        """It asks where the routes end at most once in `recheck` seconds."""
        self._results = results
        self._recheck = recheck
        self._locations = Locations(results.store)
        self._due = 0.0
        self._ends: dict[Log, Positions] = {"revisions": {}}
        self._standing: dict[str, int] = {}
        self._newest: dict[Route, RecordPage] = {}

    def newest(self) -> dict[Route, list[Rejected]]:
        """The first page of each rejecting route. A call that fails leaves nothing half read."""
        self.catch_up(REJECTING)
        self._newest = {route: self.page(Wanted(route), self._newest.get(route)) for route in REJECTING}
        return {route: page.records for route, page in self._newest.items()}

    def catch_up(self, routes: tuple[Route, ...] = ROUTES) -> None:
        if time.monotonic() < self._due:
            return
        call, store = self._results.call, self._results.store
        # The end of the revision marks comes first. Each mark before it replaces an output that is already readable.
        logs: tuple[Log, ...] = ("revisions", *routes)
        ends = {log: call(store.ends(log, settled=True)) for log in logs}
        self._standing |= call(revisions(store, "decided", ends["revisions"], self._ends["revisions"]))
        self._ends, self._due = ends, time.monotonic() + self._recheck

    def stands(self, uid: str, revision: int) -> bool:
        return revision >= self._standing.get(uid, 0)

    def page(self, wanted: Wanted, before: RecordPage | None = None) -> RecordPage:
        """Given the same page as it was `before`, this reads only what has been written since."""
        ends = self._ends[wanted.route]
        if wanted.after:
            ends = _positions(wanted.after, ends)
        if before and all(self.stands(record.uid, record.revision) for record in before.records):
            if before.ends == ends:
                return before
            new = self._search(wanted, before.ends, ends)
            if new.older:
                return new
            records = [*new.records, *before.records]
            older = records[wanted.most - 1].after if len(records) > wanted.most else before.older
            return RecordPage(records[: wanted.most], older, ends)
        return self._search(wanted, {}, ends)

    def at(self, place: str) -> Output:
        """The output at a record's `place`."""
        results = self._results
        for route in ROUTES:
            if found := re.fullmatch(f"{route}-{_POSITION}", place):
                partition, offset = map(int, found.groups())
                if offset < results.call(results.store.ends(route, settled=True)).get(partition, 0):
                    chunks = list(results.each(results.store.read(route, {partition: offset}, {partition: offset + 1})))
                    with suppress(UserError, IndexError):
                        return unpack(chunks[0].entries[0].value)
        raise UserError("there is no record at this address")

    def _search(self, wanted: Wanted, since: Positions, ends: Positions) -> RecordPage:
        """One bounded step. This is the only place that looks through a route."""
        results = self._results
        oldest = results.call(results.store.starts(wanted.route))
        starts = {partition: max(start, since.get(partition, 0)) for partition, start in oldest.items()}
        records: list[Rejected] = []
        reached, size = dict(ends), 0
        if needs := Only([wanted.run] if wanted.run else (), [wanted.crawl] if wanted.crawl else ()).needs():
            results.call(self._locations.catch_up())
        stretches = {
            partition: self._locations.stretches(wanted.route, partition, range(starts[partition], end), needs)
            for partition, end in ends.items()
        }
        steps = backwards(results, wanted.route, stretches, lambda *read: self._summary(wanted, *read))
        for count, step in enumerate(steps):
            full = len(records) == wanted.most
            if (full and step.kept) or count >= _MOST_RECORDS or size >= _MOST_BYTES:
                return RecordPage(records, _cursor(reached), ends)
            reached[step.partition] = step.offset
            size += step.size
            if step.kept:
                records.append(step.kept._replace(after=_cursor(reached)))
        return RecordPage(records, "", ends)

    def _summary(self, wanted: Wanted, partition: int, entry: Entry) -> Rejected | None:
        output = unpack(entry.value)
        if not self._holds(wanted, output):
            return None
        verdict = output.verdict
        return Rejected(
            f"{wanted.route}-{partition}-{entry.offset}",
            verdict["uid"],
            verdict["revision"],
            verdict["id"][:_TEXT],
            verdict["run_id"],
            verdict["crawl"],
            [(reason["code"], _start(reason["message"])) for reason in verdict["reasons"][:_LIST]],
            verdict["judge"]["votes"][:_LIST] if verdict["judge"] else [],
            _start(excerpt(self._results, output)),
            _start(self._answer(output)) if verdict["judge"] else "",
        )

    def _holds(self, wanted: Wanted, output: Output) -> bool:
        verdict = output.verdict
        return (
            wanted.run in ("", verdict["run_id"])
            and wanted.crawl in ("", verdict["crawl"])
            and wanted.id in (None, verdict["id"])
            and (not wanted.reason or any(reason["code"] == wanted.reason for reason in verdict["reasons"]))
            and self.stands(verdict["uid"], verdict["revision"])
            and (not wanted.suite or wanted.suite == suite_of(self._results, output))
        )

    def _answer(self, output: Output) -> str:
        with suppress(BadRecord):
            turns = self._results.record(output).example.turns
            return next((turn.text for turn in reversed(turns) if turn.role == "assistant"), "")
        return ""


def suite_of(results: Results, output: Output) -> str:
    with suppress(BadRecord):
        return results.record(output).name("suite")
    return ""


def _start(text: str) -> str:
    """A text that fills its room ends in an ellipsis, so that it is not taken for a record that was cut off."""
    return text if len(text) < _TEXT else text[: _TEXT - 1] + "…"


def _cursor(positions: Positions) -> str:
    return ".".join(f"{partition}-{offset}" for partition, offset in positions.items())


def _positions(cursor: str, ends: Positions) -> Positions:
    positions = {int(partition): int(offset) for partition, offset in re.findall(_POSITION, cursor)}
    if _cursor(positions) != cursor or not positions.keys() <= ends.keys():
        raise UserError("there is no page of records at this address")
    return {partition: min(offset, ends[partition]) for partition, offset in positions.items()}
