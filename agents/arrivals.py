"""A batch on its way through the screen, as columns. A record becomes a `Candidate` only when something asks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import orjson

from assayline.agents.candidate import Candidate, Packed, first_candidate, first_verdict
from assayline.ledger.log.counting import NewRecords, Standing
from assayline.ledger.log.sums import outcome_of
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.envelope import CLOSING, shared_opening
from assayline.schemas.errors import BadRecord
from assayline.schemas.harbor import FIELD
from assayline.schemas.record import DEFAULT, MAX_ID, MAX_NAME, hash_of, id_in, name_in
from assayline.schemas.record_columns import ParsedBatch
from assayline.schemas.verdict import Route, VerdictDict
from assayline.streams.store import Entry, Headers


class _Group(NamedTuple):
    """Records whose verdicts differ only in `id`, `uid` and `source`."""

    verdict: VerdictDict
    marks: Marks | None
    places: list[int]


class Verdicts(NamedTuple):
    """A batch's outputs, without the records' bytes wherever an entry holds those."""

    routes: list[Route]
    openings: list[bytes]
    whole: dict[int, Packed]
    """By place. These take the place of what the lists hold."""

    def packed(self, entries: Sequence[Entry]) -> list[Packed]:
        """Each record's output, in the order of the entries."""
        packed: list[Packed] = [
            (route, (entry.key, b"".join((opening, entry.value or b"", CLOSING)), entry.headers))
            for route, opening, entry in zip(self.routes, self.openings, entries, strict=True)
        ]
        for place, output in self.whole.items():
            packed[place] = output
        return packed


class Arrivals:
    """`config` is the hash of the configuration that decides."""

    def __init__(
        self, entries: Sequence[Entry], uids: list[str], sources: list[str], records: ParsedBatch, config: str
    ) -> None:
        self.entries, self.uids, self.sources, self.records = entries, uids, sources, records
        self.built: dict[int, Candidate] = {}
        """The candidates so far, by place. What is said of one of these records is said in its candidate."""
        self.screened: set[int] = set()
        """The places of those that need no screening."""
        self._config = config
        self._marks: Sequence[Marks | None] = [None] * len(entries)

    def new_candidate(self, place: int, headers: Headers, uid: str, source: str) -> Candidate:
        parsed = self.records.record(place) or self.records.errors[place]
        return first_candidate(self.entries[place], headers, uid, source, parsed, self.records.parser, self._config)

    def candidate(self, place: int) -> Candidate:
        candidate = self.built.get(place)
        if candidate is None:
            headers, uid, source = self.entries[place].headers or (), self.uids[place], self.sources[place]
            candidate = self.built[place] = self.new_candidate(place, headers, uid, source)
            if marks := self._marks[place]:
                candidate.mark(marks)
        return candidate

    def candidates(self) -> list[Candidate]:
        """All of them, in the order of the entries."""
        return list(map(self.candidate, range(len(self.entries))))

    def unscreened(self) -> list[Candidate]:
        """Those that the gates have yet to screen. Each has a record."""
        done = self.screened | self.records.errors.keys()
        return [self.candidate(place) for place in range(len(self.entries)) if place not in done]

    def mark(self, marks: Sequence[Marks]) -> None:
        """Gives each record that is being screened what the selectors made of it."""
        self._marks = given = list[Marks | None](marks)
        for place in self.screened | self.records.errors.keys():
            given[place] = None
        for place, candidate in self.built.items():
            if own := given[place]:
                candidate.mark(own)

    def verdicts(self) -> Verdicts:
        routes, openings = list[Route](["quarantine"]) * len(self.entries), [b""] * len(self.entries)
        uids, sources, dumps = self.uids, self.sources, orjson.dumps
        for verdict, _, places in self._groups:
            route, ids, opening = verdict["route"], self._ids, shared_opening(verdict)
            for place in places:
                routes[place] = route
                openings[place] = opening % (dumps(ids[place]), dumps(uids[place]), dumps(sources[place]))
        return Verdicts(routes, openings, {place: candidate.packed() for place, candidate in self.built.items()})

    def each_verdict(self) -> list[VerdictDict]:
        """In the order of the entries, for a reader that stores none."""
        found: dict[int, VerdictDict] = {}
        for shared, _, places in self._groups:
            for place in places:
                found[place] = own = shared.copy()
                own["id"], own["uid"], own["source"] = self._ids[place], self.uids[place], self.sources[place]
                own["reasons"], own["gates"] = [reason.copy() for reason in shared["reasons"]], {}
        found |= {place: candidate.verdict for place, candidate in self.built.items()}
        return [found[place] for place in range(len(self.entries))]

    def to_count(self) -> tuple[NewRecords, dict[int, Candidate]]:
        """The records that are only columns, and the candidates by place. Between them they have each record once."""
        groups = {
            Standing(verdict["crawl"], verdict["run_id"], verdict["route"], marks, outcome_of(verdict)): places
            for verdict, marks, places in self._groups
        }
        size = sum(map(len, self.records.raws)) - sum(len(self.records.raws[place]) for place in self.built)
        return NewRecords(self.records, self._ids if groups else (), self.uids, groups, size), self.built

    @cached_property
    def _groups(self) -> list[_Group]:
        """The records that need no candidate. Ask only once the screen is done."""
        if self.records.parser.format == "harbor" or FIELD in self.records.names():
            self.candidates()
        for place in (*self.records.errors, *self.records.trimmed):
            self.candidate(place)
        if len(self.built) == len(self.entries):
            return []
        _, crawls, runs = self._ids, self._names("crawl"), self._names("run_id")
        alike: defaultdict[tuple[str, str, Marks | None], list[int]] = defaultdict(list)
        for place, key in enumerate(zip(crawls, runs, self._marks, strict=True)):
            if place not in self.built:
                alike[key].append(place)
        return [self._group(*key, places) for key, places in alike.items()]

    def _group(self, crawl: str, run: str, marks: Marks | None, places: list[int]) -> _Group:
        shared = Candidate(self.entries[places[0]], (), None, first_verdict("", "", self._config))
        shared.verdict |= {"crawl": crawl, "run_id": run}
        if marks:
            shared.mark(marks)
        return _Group(shared.verdict, marks, places)

    @cached_property
    def _ids(self) -> list[str]:
        ids = self._read(self.records.column("id"), MAX_ID, id_in)
        if None not in ids:
            return ids
        return [hash_of(raw) if id is None else id for id, raw in zip(ids, self.records.raws, strict=True)]

    def _names(self, field: str) -> list[str]:
        return [name or DEFAULT for name in self._read(self.records.column(field), MAX_NAME, partial(name_in, field))]

    def _read(self, values: list[Any], longest: int, read: Callable[[object], str | None]) -> list[Any]:
        """A record whose value is refused becomes a candidate, which says why."""
        if set(map(type, values)) <= {str, type(None)} and max(map(len, filter(None, values)), default=0) <= longest:
            return values
        names: list[str | None] = []
        for place, value in enumerate(values):
            try:
                names.append(read(value))
            except BadRecord:
                names.append(None)
                self.candidate(place)
        return names
