"""Which findings come back when an audit is repeated, who proposed them first, and at what cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import numpy as np

from assayline.agents.auditor.evaluation.reports import (
    ArmReport,
    Credit,
    Discovery,
    Overlaps,
    Phenomenon,
    ReplicationReport,
    Saturation,
    SaturationVerdict,
)
from assayline.ledger.stats import share, wilson

SIGNIFICANCE = 0.05
T = TypeVar("T")
Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class Proposal:
    """A finding as one run saved it."""

    id: str
    selector: str
    hits: int
    """The documents that it selects, one bit each."""
    saved_at: float
    columns: frozenset[str] = frozenset()
    unusable: bool = False


@dataclass(frozen=True, slots=True)
class AuditRun:
    name: str
    arm: str
    model: str
    budget: int
    used: int
    proposals: tuple[Proposal, ...]
    cost: float | None = None
    finished: bool = True


Proposed = tuple[AuditRun, Proposal]


def jaccard(a: int, b: int) -> float | None:
    """Of two sets, one bit a member. None where both are empty."""
    return (a & b).bit_count() / (a | b).bit_count() if a | b else None


def fisher_test(k1: int, n1: int, k2: int, n2: int) -> float:
    """Two-sided and exact: the chance of a split as uneven as `k1` of `n1` against `k2` of `n2`."""
    from scipy.stats import fisher_exact

    # Few runs can give exactly `SIGNIFICANCE`, which an error in the last digit must not make significant.
    return float(f"{fisher_exact(np.array([[k1, n1 - k1], [k2, n2 - k2]])).pvalue:.12g}")


def replication(
    runs: Sequence[AuditRun], threshold: float, column_costs: Mapping[str, float] | None = None
) -> ReplicationReport:
    """A run that did not finish keeps its credit, but is left out of rates: it had no chance to find all."""
    proposed = _in_order(runs)
    usable = [pair for pair in proposed if not pair[1].unusable]
    groups = phenomena_of(runs, threshold)
    finished = [run for run in runs if run.finished]
    found = {run.name: 0 for run in runs}
    for place, group in enumerate(groups):
        for run, _ in group:
            found[run.name] |= 1 << place
    by_model: dict[str, int] = defaultdict(int)
    for run in finished:
        by_model[run.model] |= found[run.name]
    selectors = _grouped(usable, lambda pair: " ".join(pair[1].selector.split()))
    return {
        "threshold": threshold,
        "runs": len(finished),
        "unfinished": [run.name for run in runs if not run.finished],
        "phenomena": [_phenomenon(group, finished) for group in groups],
        "unusable": [_credit(pair) for pair in proposed if pair[1].unusable],
        "jaccard": {
            "runs": _agreement({run.name: found[run.name] for run in finished}),
            "models": _agreement(by_model),
        },
        "selectors": [
            {"selector": selector, "credit": _credit(same[0]), "runs": len({run.name for run, _ in same})}
            for selector, same in selectors.items()
        ],
        "arms": {
            arm: _arm(own, groups, list(selectors.values()), found, column_costs or {})
            for arm, own in _grouped(runs, lambda run: run.arm).items()
        },
    }


def _grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _in_order(runs: Sequence[AuditRun]) -> list[Proposed]:
    return sorted(
        ((run, proposal) for run in runs for proposal in run.proposals),
        key=lambda pair: (pair[1].saved_at, pair[0].name, pair[1].id),
    )


def phenomena_of(runs: Sequence[AuditRun], threshold: float) -> list[list[Proposed]]:
    """Joins findings that a chain of close pairs links, so that no order of runs changes the groups."""
    proposed = [pair for pair in _in_order(runs) if not pair[1].unusable]
    leader = list(range(len(proposed)))
    for a, b in combinations(range(len(proposed)), 2):
        if leader[a] != leader[b] and (jaccard(proposed[a][1].hits, proposed[b][1].hits) or 0) >= threshold:
            keep, drop = sorted((leader[a], leader[b]))
            leader = [keep if first == drop else first for first in leader]
    places = _grouped(range(len(proposed)), leader.__getitem__)
    return [[proposed[place] for place in group] for group in places.values()]


def _credit(pair: Proposed) -> Credit:
    run, proposal = pair
    return {"run": run.name, "arm": run.arm, "model": run.model, "finding": proposal.id}


def _rate(runs: Sequence[AuditRun], finders: set[str]) -> Discovery:
    found = sum(run.name in finders for run in runs)
    return {"found": found, "runs": len(runs), "rate": share(found, len(runs))}


def _phenomenon(group: Sequence[Proposed], runs: Sequence[AuditRun]) -> Phenomenon:
    finders = {run.name for run, _ in group}
    documents = 0
    for _, proposal in group:
        documents |= proposal.hits
    arms = _grouped(runs, lambda run: run.arm)
    pairs = combinations({proposal.hits for _, proposal in group}, 2)
    return {
        "name": group[0][1].id,
        "documents": documents.bit_count(),
        "lowest_jaccard": min((jaccard(*pair) or 0.0 for pair in pairs), default=1.0),
        "credit": _credit(group[0]),
        "findings": [_credit(pair) for pair in group],
        "discovery": _rate(runs, finders),
        "by_arm": {arm: _rate(own, finders) for arm, own in arms.items()},
        "by_model": {model: _rate(own, finders) for model, own in _grouped(runs, lambda run: run.model).items()},
        "saturation": {
            arm: _saturation(own, finders) for arm, own in arms.items() if any(run.name in finders for run in own)
        },
    }


def _by_budget(runs: Sequence[AuditRun]) -> dict[int, list[AuditRun]]:
    return dict(sorted(_grouped(runs, lambda run: run.budget).items()))


def _saturation(runs: Sequence[AuditRun], finders: set[str]) -> Saturation:
    """Would a larger budget find it more often? The smallest budget is tested against the largest."""
    budgets = _by_budget(runs)
    smallest, largest = budgets[min(budgets)], budgets[max(budgets)]
    # A model that ran at one end only would pass its own skill off as the budget's.
    models = {run.model for run in smallest} & {run.model for run in largest}
    low, high = (_rate([run for run in end if run.model in models], finders) for end in (smallest, largest))
    p_value = None
    if len(budgets) > 1 and models:
        p_value = fisher_test(low["found"], low["runs"], high["found"], high["runs"])
    top = _rate(largest, finders)
    at_least, at_most = wilson(top["found"], top["runs"])
    rises = high["found"] * low["runs"] > low["found"] * high["runs"]
    verdict: SaturationVerdict
    if p_value is not None and p_value < SIGNIFICANCE and rises:
        verdict = "budget-limited"
    elif at_least > 0.5:
        verdict = "reproducible"
    elif at_most < 0.5:
        verdict = "not reproducible"
    else:
        verdict = "too few runs to tell"
    return {
        "verdict": verdict,
        "p_value": p_value,
        "budgets": [{"budget": budget, **_rate(own, finders)} for budget, own in budgets.items()],
    }


def _agreement(found: Mapping[str, int]) -> Overlaps:
    """The Jaccard of the phenomena found, for each pair."""
    pairs = [(a, b, jaccard(found[a], found[b])) for a, b in combinations(found, 2)]
    known = [value for _, _, value in pairs if value is not None]
    return {
        "mean": sum(known) / len(known) if known else None,
        "pairs": [{"a": a, "b": b, "jaccard": value} for a, b, value in pairs],
    }


def _arm(
    runs: Sequence[AuditRun],
    phenomena: Sequence[Sequence[Proposed]],
    selectors: Sequence[Sequence[Proposed]],
    found: Mapping[str, int],
    column_costs: Mapping[str, float],
) -> ArmReport:
    arm = runs[0].arm
    finished = [run for run in runs if run.finished]
    costs = [run.cost for run in runs if run.cost is not None]
    model_cost = sum(costs) if len(costs) == len(runs) else None
    used = {column for run in runs for proposal in run.proposals for column in proposal.columns}
    # A column is computed once, however many runs and selectors read it.
    columns = {column: cost for column, cost in column_costs.items() if column.lower() in used}
    return {
        "runs": len(runs),
        "phenomena": sum(any(run.arm == arm for run, _ in group) for group in phenomena),
        "phenomena_credited": sum(group[0][0].arm == arm for group in phenomena),
        "phenomena_alone": sum(all(run.arm == arm for run, _ in group) for group in phenomena),
        "selectors_credited": sum(same[0][0].arm == arm for same in selectors),
        "jaccard": _agreement({run.name: found[run.name] for run in finished})["mean"],
        "budgets": [
            {
                "budget": budget,
                "runs": len(own),
                "share_used": sum(run.used for run in own) / (budget * len(own)) if budget else None,
                "phenomena_per_run": sum(found[run.name].bit_count() for run in own) / len(own),
            }
            for budget, own in _by_budget(finished).items()
        ],
        "model_cost": model_cost,
        "column_costs": columns,
        "cost": None if model_cost is None else model_cost + sum(columns.values()),
    }
