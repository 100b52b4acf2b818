"""How often audits found a finding. This says how easily it is found, and nothing of its size."""

from typing import TypedDict

from assayline.ledger.stats import Share, share
from assayline.schemas.events import SeriesDefinition


class DiscoveryRate(TypedDict):
    """`found` of `runs` audit runs proposed the finding. Where the number of runs is not known, neither is the rate."""

    found: int
    runs: int | None
    rate: Share | None


def discovery_rate(defined: SeriesDefinition | None) -> DiscoveryRate | None:
    """None for a finding that does not say which runs found it."""
    if not defined or not (found := len(set(defined.get("found_in_runs") or ()))):
        return None
    runs = defined.get("audit_runs")
    if not runs or runs < found:
        return {"found": found, "runs": None, "rate": None}
    return {"found": found, "runs": runs, "rate": share(found, runs)}
