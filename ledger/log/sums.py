"""Adds up what happened to some records, and writes the sums as `counts` events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import xxhash

from assayline.ledger.selectors.marks import HIT, NULL, OUTSIDE, Marks
from assayline.schemas.events import encode, encode_split
from assayline.schemas.verdict import SpentDict, VerdictDict

HOST_BUCKETS = 256
NANO = 10**9
"""Cells are integers, so cost is kept in billionths."""
_WHAT = {HIT: "hit", NULL: "null", OUTSIDE: "outside"}
_NOT_GATES = ("input", "finding", "judge", "person")
_CELLS_AT_ONCE = 100
Sums = defaultdict[str, defaultdict[str, int]]
SummedRow = tuple[str, str, dict[str, int]]
"""A section of the table, a name in it, and the amount for each cell."""


class Outcome(NamedTuple):
    """What the gates and the judge made of a record."""

    cells: tuple[str, ...] = ()
    """The cells of its run that it adds one to."""
    seen: tuple[str, ...] = ()
    """The gates' and the judge's findings that it was evaluated for."""
    hits: tuple[str, ...] = ()


NO_OUTCOME = Outcome()


def outcome_of(verdict: VerdictDict) -> Outcome:
    codes = dict.fromkeys(reason["code"] for reason in verdict["reasons"])
    stages = {code.partition(".")[0] for code in codes}
    cells, seen, hits = [f"reason:{code}" for code in codes], [], []
    gates = verdict["gates"]
    for gate in (*gates, *sorted(stages.difference(gates, _NOT_GATES))):
        if gates.get(gate) == {"skipped": True}:
            cells.append(f"skipped:{gate}")
        elif gate not in _NOT_GATES:
            cells.append(f"ran:{gate}")
            seen.append(f"gate:{gate}")
            if gate in stages:
                cells.append(f"failed:{gate}")
                hits.append(f"gate:{gate}")
    if judge := verdict["judge"]:
        votes, bucket = judge["votes"], judge["bucket"]
        cells += ["ran:judge", f"bucket:{bucket or 'unreadable'}"]
        if "judge" in stages:
            cells.append("failed:judge")
        if bucket:
            flags = judge.get("flags", votes.count("noncompliant"))
            cells.append(f"votes:{len(votes) - flags}/{len(votes)}")
            seen += ["judge:noncompliant", "judge:nonunanimous"]
            if bucket == "unanimous_noncompliant" or ("judge.noncompliant" in codes and not verdict.get("person")):
                hits.append("judge:noncompliant")
            if bucket == "nonunanimous":
                hits.append("judge:nonunanimous")
    return Outcome(tuple(cells), tuple(seen), tuple(hits))


def bucket_of(host: str) -> int:
    return xxhash.xxh3_64_intdigest(host.encode()) % HOST_BUCKETS


def _sums() -> Sums:
    return defaultdict(lambda: defaultdict(int))


class Tally:
    """Sums that have not been written to the log yet."""

    def __init__(self) -> None:
        self._crawls, self._runs, self._hosts, self._patterns = _sums(), _sums(), _sums(), _sums()
        self._decided: defaultdict[str, int] = defaultdict(int)
        self._plans: dict[str, str] = {}

    def add(
        self,
        crawl: str,
        run: str,
        route: str,
        marks: Marks | None,
        outcome: Outcome,
        bare: bool,
        count: int,
        words: int,
    ) -> None:
        """`count` records that are alike, with `words` between them. Both are negative to take them back."""
        row, of_run = self._crawls[crawl], self._runs[run]
        row[route] += count
        of_run[route] += count
        if count > 0:
            self._decided[route] += count
        for cell in outcome.cells:
            of_run[cell] += count
        cells = [("seen", series) for series in outcome.seen] + [("hit", series) for series in outcome.hits]
        if marks is not None and marks.plan:
            self._plans[marks.plan_id] = marks.plan
            cells.append(("seen", marks.plan_id))
            cells += [(_WHAT[state], series) for series, state in marks.unusual]
            if marks.pattern:
                self._patterns["each"][marks.pattern] += count
                self._patterns["any"][marks.plan_id] += count
        for what, key in cells:
            row[f"{what}:{key}"] += count
            if what != "null":
                if words:
                    row[f"{what}.words:{key}"] += words
                if bare:
                    row[f"{what}.bare:{key}"] += count

    def add_host(self, crawl: str, series: Iterable[str], bucket: int, count: int) -> None:
        row = self._hosts[crawl]
        for name in series:
            row[f"{name}:{bucket}"] += count

    def add_revision(self, run: str) -> None:
        self._runs[run]["revisions"] += 1

    def add_spend(self, run: str, verdict: VerdictDict, previous: VerdictDict | None) -> None:
        if (judge := verdict["judge"]) and (spent := judge.get("spent")):
            # The judge's figures run on through a record's revisions, unless one between them had no judge.
            before = earlier.get("spent") if previous and (earlier := previous.get("judge")) else None
            self.spend(run, "judge", spent, 1)
            if before and before["calls"] <= spent["calls"]:
                self.spend(run, "judge", before, -1)
        # A ruling carries the earlier measurements along, unless it met changed gates and was screened again.
        measured = verdict["gates"].get("difficulty", {})
        ruled = verdict.get("revised_by") in ("revote", "person")
        carried = ruled and previous is not None and previous["gates"].get("difficulty") == measured
        if (on_target := measured.get("spent")) and not carried:
            self.spend(run, "target", on_target, 1)

    def spend(self, run: str, payee: str, spent: SpentDict, sign: int) -> None:
        row = self._runs[run]
        row[f"{payee}:calls"] += sign * int(spent.get("calls") or 0)
        row[f"{payee}:input_tokens"] += sign * int(spent.get("input_tokens") or 0)
        row[f"{payee}:output_tokens"] += sign * int(spent.get("output_tokens") or 0)
        counts = {"cached_tokens": spent.get("cached_tokens"), "inferred_calls": spent.get("inferred_calls")}
        for name, count in counts.items():
            if count:
                row[f"{payee}:{name}"] += sign * count
        for name, cost in (("cost", spent.get("cost")), ("inferred_cost", spent.get("inferred_cost"))):
            if cost:
                row[f"{payee}:{name}"] += sign * round(cost * NANO)

    def events(self, now: float) -> list[bytes]:
        parts: list[SummedRow] = [("decided", "", self._decided)] if self._decided else []
        sums = {"crawls": self._crawls, "runs": self._runs, "hosts": self._hosts, "patterns": self._patterns}
        parts += [(section, name, row) for section, rows in sums.items() for name, row in rows.items()]
        return counts_events(parts, self._plans, now)


def counts_events(rows: Iterable[SummedRow], plans: dict[str, str], now: float) -> list[bytes]:
    parts = [(section, name, piece) for section, name, row in rows for piece in _pieces(row)]
    # A crawl's sums come last: whoever sees them in the table also finds its hosts and patterns there.
    parts.sort(key=lambda part: part[0] == "crawls")
    return list(encode_split(parts, lambda some: encode("counts", at=now, plans=plans, sums=some))) if parts else []


def _pieces(row: dict[str, int]) -> Iterator[dict[str, int]]:
    """Pieces that fit an event even if every cell names a pattern of all findings."""
    if len(row) <= _CELLS_AT_ONCE:
        yield row
        return
    cells = list(row.items())
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        yield dict(cells[start : start + _CELLS_AT_ONCE])
