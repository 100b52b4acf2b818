"""Reads the table's counts: which crawls there are, and each series' hits in each."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from assayline.ledger.crawls.guard import Guarded, guard
from assayline.ledger.log.sums import HOST_BUCKETS
from assayline.ledger.selectors.findings import SLICE
from assayline.schemas.cells import Cells, Row
from assayline.schemas.errors import UserError
from assayline.schemas.events import SeriesDefinition
from assayline.schemas.verdict import ROUTES

Counts = NDArray[np.int64]
INDEX = (
    "state",
    "series",
    "plans",
    "totals",
    "runs",
    "crawls",
    "seen",
    "expected",
    "closed",
    "pins",
    "incidents",
    "withdrawn",
    "acks",
    "alerted",
)
_COUNTS = ("seen", "hit", "null", "outside")
_OF_TEXT = tuple(f"{what}.{unit}" for what in ("seen", "hit", "outside") for unit in ("words", "bare"))
_CELLS_AT_ONCE = 300_000
"""About how many cells are held as text at a time. As numbers they take a twentieth of the room."""
_MOST_NEW_SQUARES = 100_000
_STILL_ARRIVING = 1.1


def crawl_order(crawl: str) -> tuple[list[str | int], str]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", crawl))], crawl


class Contents:
    """The rows that say what else the table holds."""

    def __init__(self, rows: Mapping[str, Row]) -> None:
        self.rows = rows
        self.records = {crawl: int(count) for crawl, count in rows["crawls"].items() if int(count)}
        self.expected = {crawl: int(size) for crawl, size in rows["expected"].items()}
        self.closed = set(filter(self._is_closed, self.records))

    @classmethod
    def read(cls, cells: Cells) -> "Contents":
        return cls(dict(zip(INDEX, cells.read(INDEX), strict=True)))

    def _is_closed(self, crawl: str) -> bool:
        records, closed_at = self.records[crawl], self.rows["closed"].get(crawl)
        if closed_at == "" or records >= self.expected.get(crawl, np.inf):
            return True
        # A crawl that was closed for being idle takes a few late records. Another shard opens it again.
        return closed_at is not None and records <= _STILL_ARRIVING * int(closed_at)


class Series(NamedTuple):
    """One series' counts, in the crawls where it was evaluated, in crawl order."""

    crawls: list[str]
    records: Counts
    hits: Counts
    nulls: Counts
    measured: NDArray[np.bool_]
    """False where the selector was NULL for every record."""
    words: int
    hit_words: int
    bare: int
    bare_hits: int


class CrawlCounts:
    """The counts of all crawls, or with `guarded_only` just what the guards need.

    They are read at one moment. If the table is too large for one read, its later crawls are read a little later.
    """

    def __init__(
        self, cells: Cells, also: Sequence[str] = (), *, guarded_only: bool = False, but_runs: Container[str] = ()
    ) -> None:
        self._cells = cells
        index = Contents.read(cells)
        # The second read needs the names of rows from the first. If they change in between, it is tried again.
        for _ in range(3):
            crawls = index.closed | (index.expected.keys() & index.records.keys()) if guarded_only else index.records
            self.crawls = sorted(crawls, key=crawl_order)
            at_once = max(1, _CELLS_AT_ONCE // (3 * len(index.rows["series"]) + 20))
            runs = () if guarded_only else index.rows["runs"]
            first = [f"crawl:{crawl}" for crawl in self.crawls[:at_once]]
            names = [*INDEX, *also, *first, *(f"run:{run}" for run in runs if run not in but_runs)]
            self.rows = dict(zip(names, cells.read(names), strict=True))
            before, index = index, Contents(self.rows)
            if (before.records.keys(), before.closed, len(before.rows["runs"])) == (
                index.records.keys(),
                index.closed,
                len(index.rows["runs"]),
            ):
                break
        self.index = index
        self.plans = {plan: series.split(",") for plan, series in self.rows["plans"].items()}
        self.defined: dict[str, SeriesDefinition] = {
            name: orjson.loads(text) for name, text in self.rows["series"].items()
        }
        in_force = orjson.loads(self.rows["state"].get("findings", "[]"))
        self.slices = {
            self.defined[name]["id"].removeprefix(SLICE): name
            for name in in_force
            if self.defined[name]["id"].startswith(SLICE)
        }
        self.findings: dict[str, str] = {
            self.defined[name]["id"]: name for name in in_force if name not in self.slices.values()
        }
        """The series of each finding in force, those of gates and the judge too."""
        self.new_squares: list[tuple[str, str, int, float]] = []
        """Sums of squares that the table did not hold, or held for other counts; the first of them, if many."""
        self._counts: dict[str, dict[str, Counts]] = {what: {} for what in _COUNTS + _OF_TEXT * (not guarded_only)}
        """For each measure, its count in every crawl, by series or by plan."""
        self._squares: defaultdict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros((2, len(self.crawls))))
        """For each series and crawl, a number of hits and their sum of squares."""
        for start in range(0, len(self.crawls), at_once):
            names = [f"crawl:{crawl}" for crawl in self.crawls[start : start + at_once]]
            self._load(start, names, cells.read(names) if start else [self.rows[name] for name in names])
        stages = (name for name in self._counts["seen"] if name.startswith(("gate:", "judge:")))
        self.findings |= {name: name for name in sorted(stages)}
        self._plans_of: defaultdict[str, list[str]] = defaultdict(list)
        for plan, series in self.plans.items():
            for name in series:
                self._plans_of[name].append(plan)
        self._closed = np.array([crawl in index.closed for crawl in self.crawls], bool)
        self._declared = np.array([index.expected.get(crawl, 0) for crawl in self.crawls], float)

    def _load(self, start: int, names: Sequence[str], rows: Sequence[Row]) -> None:
        """Takes in the rows of the crawls from `start` on. Only their routes stay as text."""
        by_cell: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for column, (name, row) in enumerate(zip(names, rows, strict=True), start):
            self.rows[name] = {route: row[route] for route in ROUTES if route in row}
            for cell, value in row.items():
                by_cell[cell][column] = value
        for cell, values in by_cell.items():
            what, _, key = cell.partition(":")
            if what == "squares":
                pairs = list(map(float, ":".join(values.values()).split(":")))
                self._squares[key][:, list(values)] = pairs[::2], pairs[1::2]
            elif (counts := self._counts.get(what)) is not None:
                if key not in counts:
                    counts[key] = np.zeros(len(self.crawls), np.int64)
                counts[key][list(values)] = list(map(int, values.values()))

    def count(self, what: str, name: str) -> Counts:
        """A measure in every crawl, for a plan, or for a series over all the plans that it was part of."""
        counts, total = self._counts.get(what, {}), np.zeros(len(self.crawls), np.int64)
        for key in (name, *self._plans_of.get(name, ())):
            if key in counts:
                total += counts[key]
        return total

    def series_of(self, finding: str) -> str:
        if finding not in self.findings:
            known = ", ".join(self.findings) or "none"
            raise UserError(f"the ledger has no finding {finding!r}; it has: {known}")
        return self.findings[finding]

    def _evaluated(self, name: str, unit: str = "") -> Counts:
        return self.count("seen" + unit, name) - self.count("outside" + unit, name)

    def measured(self, name: str) -> NDArray[np.bool_]:
        """For every crawl, whether any record gave the series an answer."""
        return self._evaluated(name) > self.count("null", name)

    def series(self, name: str) -> Series:
        records, measured = self._evaluated(name), self.measured(name)
        there = np.flatnonzero(records > 0)
        return Series(
            [self.crawls[column] for column in there.tolist()],
            records[there],
            self.count("hit", name)[there],
            self.count("null", name)[there],
            measured[there],
            int(self._evaluated(name, ".words")[measured].sum()),
            int(self.count("hit.words", name).sum()),
            int(self._evaluated(name, ".bare")[measured].sum()),
            int(self.count("hit.bare", name).sum()),
        )

    def measured_crawls(self, name: str) -> list[str]:
        return [self.crawls[column] for column in np.flatnonzero(self.measured(name)).tolist()]

    def guards(self) -> Iterator[tuple[str, Series, Guarded]]:
        """Each finding, its counts, and the guard's state for each of its measured crawls."""
        self._work_out_squares()
        pins: defaultdict[str, list[str]] = defaultdict(list)
        for pin in self.rows["pins"]:
            name, _, crawl = pin.partition("|")
            pins[name].append(crawl)
        for finding, name in self.findings.items():
            series, columns = self.series(name), np.flatnonzero(self.measured(name))
            hits, closed = series.hits[series.measured].astype(float), self._closed[columns]
            sizes = np.where(closed, series.records[series.measured], self._declared[columns])
            squares = np.where(closed & (hits > 1), self._squares[name][1, columns], hits)
            ends = (bisect_right(self.crawls, crawl_order(pin), key=crawl_order) for pin in pins[name])
            pinned = [int(closed[columns < end].sum()) for end in ends]
            yield finding, series, guard(hits, sizes, squares, closed, pinned)

    def _work_out_squares(self) -> None:
        """A closed crawl's host buckets are read only until a `clustering` event holds what they add up to."""
        names = list(self.findings.values())
        missing = np.zeros((len(names), len(self.crawls)), bool)
        for place, name in enumerate(names):
            hits = self.count("hit", name)
            missing[place] = self._closed & (hits > 1) & (self._squares[name][0] != hits)
        columns = np.flatnonzero(missing.any(0)).tolist()
        at_once = max(1, _CELLS_AT_ONCE // (HOST_BUCKETS * len(self.defined.keys() | names) + 1))
        for start in range(0, len(columns), at_once):
            some = columns[start : start + at_once]
            rows = self._cells.read([f"hosts:{self.crawls[column]}" for column in some])
            for column, row in zip(some, rows, strict=True):
                self._square(column, [names[place] for place in np.flatnonzero(missing[:, column]).tolist()], row)

    def _square(self, column: int, names: Sequence[str], hosts: Row) -> None:
        buckets: defaultdict[str, list[int]] = defaultdict(list)
        for cell, value in hosts.items():
            buckets[cell.rpartition(":")[0]].append(int(value))
        for name in names:
            hits = int(self._counts["hit"][name][column])
            squares = host_squares(hits, buckets[name])
            self._squares[name][:, column] = hits, squares
            if len(self.new_squares) < _MOST_NEW_SQUARES:
                self.new_squares.append((self.crawls[column], name, hits, squares))


def host_squares(hits: int, buckets: Sequence[int]) -> float:
    """Estimates the sum over hosts of hits squared. A hit that is in no bucket is its own host."""
    hosted = sum(buckets)
    # Two hosts share a bucket one time in HOST_BUCKETS, and then add the product of their hits.
    squares = (sum(count * count for count in buckets) - hosted**2 / HOST_BUCKETS) / (1 - 1 / HOST_BUCKETS)
    return max(squares, hosted) + max(0, hits - hosted)
