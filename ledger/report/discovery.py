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
    finders = defined.get("found_in_runs") if defined else None
    if defined is None or finders is None:
        return None
    found, runs = len(set(finders)), defined.get("audit_runs")
    if not runs or runs < found:
        return {"found": found, "runs": None, "rate": None} if found else None
    return {"found": found, "runs": runs, "rate": share(found, runs)}
