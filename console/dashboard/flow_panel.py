"""The parts of the page that follow records through the pipeline: minutes, gates, reasons and the judge."""

from collections import Counter

from assayline.console.dashboard import charts
from assayline.console.dashboard.choice import Viewing
from assayline.console.dashboard.watch import View
from assayline.ledger.report.flow import GateCounts
from assayline.ledger.report.shape import (
    LedgerReport,
)

_FIRST_GATES = ("validity", "contamination", "difficulty", "coverage")
_LAST_GATES = ("novelty", "judge")


def context(view: View, choice: Viewing) -> dict[str, object]:
    """What `flow.html` and `reasons.html` need."""
    judging = Counter[str]()
    for worker in view.workers.values():
        judging.update(worker["judge"] or {})
    return {"minutes": _minutes(view), "gates": _funnel(view.ledger), "judging": judging}


def _minutes(view: View) -> list[charts.Chart]:
    """The last quarter of an hour or the last hour, and the whole day if there was more."""
    if not (minutes := view.ledger["minutes"]):
        return []
    last = max(minutes[-1]["minute"], view.minute if view.live else 0)
    age = (last - minutes[0]["minute"]) // 60
    return [charts.by_minute(minutes, last, span) for span in ([15] if age < 15 else [60] if age < 60 else [60, 1440])]


def _funnel(ledger: LedgerReport) -> dict[str, GateCounts]:
    """In the order in which a record meets them."""
    gates = dict(ledger["gates"])
    if judged := sum(ledger["buckets"].values()):
        passed = sum(count for bucket, count in ledger["buckets"].items() if bucket.endswith("_compliant"))
        gates["judge"] = {"ran": judged, "failed": judged - passed, "skipped": 0}
    order = (*_FIRST_GATES, *sorted(gates.keys() - {*_FIRST_GATES, *_LAST_GATES}), *_LAST_GATES)
    return {gate: gates[gate] for gate in order if gate in gates}
