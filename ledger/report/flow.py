"""Counts of the pipeline itself: routes, gates, reasons, votes and spend."""

from typing import TypedDict

from assayline.ledger.log.fold import LAST_MINUTE, MINUTES
from assayline.ledger.log.sums import NANO
from assayline.schemas.cells import Row
from assayline.schemas.verdict import ROUTES


class ByRoute(TypedDict):
    """A count for each route."""

    accepted: int
    quarantine: int
    nonunanimous: int


class RouteTotals(ByRoute):
    """The records on each route, and on all together."""

    records: int


class MinuteCounts(ByRoute):
    """The decisions of the minute that starts at this Unix time."""

    minute: int


class GateCounts(TypedDict):
    """How many records a gate ran on, failed and skipped."""

    ran: int
    failed: int
    skipped: int


class VoteCounts(TypedDict):
    """How many records got `compliant` votes out of `votes`."""

    compliant: int
    votes: int
    records: int


class ModelSpend(TypedDict):
    """What was asked of a model. The cost is None where no price is known."""

    calls: int
    input_tokens: int
    cached_tokens: int
    """Those of the input tokens that the endpoint had cached."""
    output_tokens: int
    cost: float | None
    inferred_calls: int
    """Those of the calls that were in flight at a stop, and count as their repeats do."""
    inferred_cost: float
    """The part of the cost that is theirs."""


class SpendReport(ModelSpend):
    """The spend on the judge and the target model together, and on each alone."""

    cost_per_accepted: float | None
    judge: ModelSpend
    target: ModelSpend


class RunReport(RouteTotals):
    """The counts of one generation run."""

    gates: dict[str, GateCounts]
    reasons: dict[str, int]
    spend: SpendReport


def _under(row: Row, prefix: str) -> dict[str, int]:
    """The cells that start with `prefix` and are not 0, largest first."""
    found = [(cell.removeprefix(prefix), int(value)) for cell, value in row.items() if cell.startswith(prefix)]
    return {name: count for name, count in sorted(found, key=lambda pair: (-pair[1], pair[0])) if count}


def _by_route(row: Row, prefix: str = "") -> ByRoute:
    accepted, quarantine, nonunanimous = (int(row.get(prefix + route, 0)) for route in ROUTES)
    return {"accepted": accepted, "quarantine": quarantine, "nonunanimous": nonunanimous}


def routes(row: Row) -> RouteTotals:
    counts = _by_route(row)
    return {"records": sum(counts[route] for route in ROUTES), **counts}


def gates(row: Row) -> dict[str, GateCounts]:
    ran, failed, skipped = (_under(row, f"{what}:") for what in ("ran", "failed", "skipped"))
    return {
        gate: {"ran": ran.get(gate, 0), "failed": failed.get(gate, 0), "skipped": skipped.get(gate, 0)}
        for gate in ran | skipped
    }


def reasons(row: Row) -> dict[str, int]:
    return _under(row, "reason:")


def reasons_ever(row: Row) -> list[str]:
    """Also those that every record has since lost in a revision."""
    return [cell.removeprefix("reason:") for cell in row if cell.startswith("reason:")]


def buckets(row: Row) -> dict[str, int]:
    return _under(row, "bucket:")


def votes(row: Row) -> list[VoteCounts]:
    """How many records got so many compliant votes, of so many."""
    counts = [(*map(int, name.split("/")), count) for name, count in _under(row, "votes:").items()]
    return [
        {"compliant": compliant, "votes": cast, "records": count}
        for compliant, cast, count in sorted(counts, key=lambda split: (split[1], split[0]))
    ]


def _paid(row: Row, payee: str) -> ModelSpend:
    cost = row.get(f"{payee}:cost")
    return {
        "calls": int(row.get(f"{payee}:calls", 0)),
        "input_tokens": int(row.get(f"{payee}:input_tokens", 0)),
        "cached_tokens": int(row.get(f"{payee}:cached_tokens", 0)),
        "output_tokens": int(row.get(f"{payee}:output_tokens", 0)),
        "cost": None if cost is None else int(cost) / NANO,
        "inferred_calls": int(row.get(f"{payee}:inferred_calls", 0)),
        "inferred_cost": int(row.get(f"{payee}:inferred_cost", 0)) / NANO,
    }


def spend(row: Row) -> SpendReport:
    judge, target = _paid(row, "judge"), _paid(row, "target")
    costs = [paid["cost"] for paid in (judge, target) if paid["cost"] is not None]
    cost, accepted = sum(costs) if costs else None, int(row.get("accepted", 0))
    return {
        "calls": judge["calls"] + target["calls"],
        "input_tokens": judge["input_tokens"] + target["input_tokens"],
        "cached_tokens": judge["cached_tokens"] + target["cached_tokens"],
        "output_tokens": judge["output_tokens"] + target["output_tokens"],
        "cost": cost,
        "inferred_calls": judge["inferred_calls"] + target["inferred_calls"],
        "inferred_cost": judge["inferred_cost"] + target["inferred_cost"],
        "cost_per_accepted": cost / accepted if cost is not None and accepted else None,
        "judge": judge,
        "target": target,
    }


def run(row: Row) -> RunReport:
    return {**routes(row), "gates": gates(row), "reasons": reasons(row), "spend": spend(row)}


def minutes(row: Row, now: float) -> list[MinuteCounts]:
    """Decisions in each minute of the last day that had any, oldest first. `minute` is its start in Unix time."""
    names = sorted({cell.partition(":")[0] for cell in row}, reverse=True)
    return [
        {"minute": minute * 60, **_by_route(row, f"{name}:")}
        for name in names
        if (minute := LAST_MINUTE - int(name)) > now // 60 - MINUTES
    ]
