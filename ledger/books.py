"""Reads the table's counts: which crawls there are, and each series' hits in each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from assayline.ledger.findings import SLICE
from assayline.ledger.guard import Guarded, guard
from assayline.ledger.tally import HOST_BUCKETS
from assayline.schemas.cells import Cells
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import Json

Row = Mapping[str, str]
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
    "acks",
    "alerted",
)
_MEASURES = (
    "seen",
    "hit",
    "null",
    "outside",
    *(f"{what}.{unit}" for what in ("seen", "hit", "outside") for unit in ("words", "bare")),
)
_STILL_ARRIVING = 1.1


def crawl_order(crawl: str) -> tuple[list[str | int], str]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", crawl))], crawl


class Index:
    """The rows that say what else the table holds."""

    def __init__(self, rows: Mapping[str, Row]) -> None:
        self.rows = rows
        self.records = {crawl: int(count) for crawl, count in rows["crawls"].items() if int(count)}
        self.expected = {crawl: int(size) for crawl, size in rows["expected"].items()}
        self.closed = set(filter(self._is_closed, self.records))

    @classmethod
    def read(cls, cells: Cells) -> "Index":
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


class Books:
    """The counts of all crawls, or with `guarded_only` of those that can raise an alarm, at one moment."""

    def __init__(self, cells: Cells, also: Sequence[str] = (), *, guarded_only: bool = False) -> None:
        self._cells = cells
        index = Index.read(cells)
        # The second read is of one moment, but needs names from the first. A busy table is tried a few times.
        for _ in range(3):
            crawls = (
                index.closed | (index.expected.keys() & index.records.keys()) if guarded_only else set(index.records)
            )
            runs = () if guarded_only else index.rows["runs"]
            names = [*INDEX, *also, *(f"crawl:{crawl}" for crawl in crawls), *(f"run:{run}" for run in runs)]
            self.rows = dict(zip(names, cells.read(names), strict=True))
            before, index = index, Index(self.rows)
            if (before.records.keys(), before.closed, len(before.rows["runs"])) == (
                index.records.keys(),
                index.closed,
                len(index.rows["runs"]),
            ):
                break
        self.index = index
        self.crawls = sorted(crawls, key=crawl_order)
        self.plans = {plan: series.split(",") for plan, series in self.rows["plans"].items()}
        self.defined: dict[str, Json] = {name: orjson.loads(text) for name, text in self.rows["series"].items()}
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
        self._squares: dict[tuple[str, str], tuple[int, float]] = {}
        self.new_squares: list[tuple[str, str, int, float]] = []
        """Sums of squares that the table did not hold, or held for other counts."""
        self._load_counts()
        self._closed = np.array([crawl in index.closed for crawl in self.crawls], bool)
        self._declared = np.array([index.expected.get(crawl, 0) for crawl in self.crawls], float)

    def _load_counts(self) -> None:
        by_cell: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for column, crawl in enumerate(self.crawls):
            for cell, value in self.rows[f"crawl:{crawl}"].items():
                by_cell[cell][column] = value
        stages = sorted(cell[5:] for cell in by_cell if cell.startswith(("seen:gate:", "seen:judge:")))
        self.findings |= {name: name for name in stages}
        self._places = {name: place for place, name in enumerate([*self.defined, *stages])}
        self._counts = {what: np.zeros((len(self._places), len(self.crawls)), np.int64) for what in _MEASURES}
        for cell, values in by_cell.items():
            what, _, key = cell.partition(":")
            if what == "squares":
                for column, value in values.items():
                    hits, _, squares = value.partition(":")
                    self._squares[self.crawls[column], key] = int(hits), float(squares)
            elif what in self._counts:
                row = np.zeros(len(self.crawls), np.int64)
                row[list(values)] = list(map(int, values.values()))
                places = [self._places[name] for name in self.plans.get(key, [key]) if name in self._places]
                self._counts[what][places] += row

    def series_of(self, finding: str) -> str:
        if finding not in self.findings:
            known = ", ".join(self.findings) or "none"
            raise UserError(f"the ledger has no finding {finding!r}; it has: {known}")
        return self.findings[finding]

    def _evaluated(self, name: str, unit: str = "") -> Counts:
        place = self._places[name]
        counts: Counts = self._counts["seen" + unit][place] - self._counts["outside" + unit][place]
        return counts

    def series(self, name: str) -> Series:
        place, records = self._places[name], self._evaluated(name)
        there, nulls = np.flatnonzero(records > 0), self._counts["null"][place]
        measured = records > nulls
        return Series(
            [self.crawls[column] for column in there.tolist()],
            records[there],
            self._counts["hit"][place][there],
            nulls[there],
            measured[there],
            int(self._evaluated(name, ".words")[measured].sum()),
            int(self._counts["hit.words"][place].sum()),
            int(self._evaluated(name, ".bare")[measured].sum()),
            int(self._counts["hit.bare"][place].sum()),
        )

    def measured_crawls(self, name: str) -> list[str]:
        measured = self._evaluated(name) > self._counts["null"][self._places[name]]
        return [self.crawls[column] for column in np.flatnonzero(measured).tolist()]

    def guards(self) -> Iterator[tuple[str, Series, Guarded]]:
        """Each finding, its counts, and the guard's word on each of its measured crawls."""
        self._work_out_squares()
        pins: defaultdict[str, list[str]] = defaultdict(list)
        for pin in self.rows["pins"]:
            name, _, crawl = pin.partition("|")
            pins[name].append(crawl)
        for finding, name in self.findings.items():
            series = self.series(name)
            columns = np.flatnonzero(self._evaluated(name) > 0)[series.measured]
            crawls, closed = self.measured_crawls(name), self._closed[columns]
            hits = series.hits[series.measured].astype(float)
            sizes = np.where(closed, series.records[series.measured], self._declared[columns])
            squares = hits.copy()
            for place in np.flatnonzero(closed & (hits > 1)).tolist():
                squares[place] = self._squares[crawls[place], name][1]
            pinned = [
                sum(crawl in self.index.closed and crawl_order(crawl) <= crawl_order(pin) for crawl in crawls)
                for pin in pins[name]
            ]
            yield finding, series, guard(hits, sizes, squares, closed, pinned)

    def _work_out_squares(self) -> None:
        """A closed crawl's host buckets are read only until a `clustering` event holds what they add up to."""
        missing: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for name in self.findings.values():
            hits = self._counts["hit"][self._places[name]]
            columns = np.flatnonzero(self._closed & (hits > 1))
            for column, count in zip(columns.tolist(), hits[columns].tolist(), strict=True):
                if self._squares.get((self.crawls[column], name), (0,))[0] != count:
                    missing[self.crawls[column]][name] = count
        rows = self._cells.read([f"hosts:{crawl}" for crawl in missing]) if missing else []
        for (crawl, wanted), row in zip(missing.items(), rows, strict=True):
            buckets: defaultdict[str, list[int]] = defaultdict(list)
            for cell, value in row.items():
                buckets[cell.rpartition(":")[0]].append(int(value))
            for name, count in wanted.items():
                squares = host_squares(count, buckets[name])
                self._squares[crawl, name] = count, squares
                self.new_squares.append((crawl, name, count, squares))


def host_squares(hits: int, buckets: Sequence[int]) -> float:
    """Estimates the sum over hosts of hits squared. A hit that is in no bucket is its own host."""
    hosted = sum(buckets)
    # Two hosts share a bucket one time in HOST_BUCKETS, and then add the product of their hits.
    squares = (sum(count * count for count in buckets) - hosted**2 / HOST_BUCKETS) / (1 - 1 / HOST_BUCKETS)
    return max(squares, hosted) + max(0, hits - hosted)
