"""The parts of the page that follow records through the pipeline: minutes, gates, reasons and the judge."""

from collections import Counter

from assayline.console.dashboard import charts
from assayline.console.dashboard.choice import Viewing
from assayline.console.dashboard.watch import View
from assayline.ledger.report import flow
from assayline.ledger.report.flow import GateCounts

_FIRST_GATES = ("validity", "contamination", "difficulty", "coverage")
_LAST_GATES = ("novelty", "judge")


def context(view: View, choice: Viewing) -> dict[str, object]:
    """What `flow.html` and `reasons.html` need."""
    judging = Counter[str]()
    for worker in view.workers.values():
        judging.update(worker["judge"] or {})
    ledger = view.ledger
    run = (ledger["runs"].get(choice.run) or flow.run({})) if choice.run else None
    return {
        "minutes": _minutes(view),
        "judging": judging,
        "account": run or ledger,
        "gates": _funnel((run or ledger)["gates"]),
        "split": (run or ledger["totals"])["nonunanimous"],
    }


def _minutes(view: View) -> list[charts.Chart]:
    """The last quarter of an hour or the last hour, and the whole day if there was more."""
    if not (minutes := view.ledger["minutes"]):
        return []
    last = max(minutes[-1]["minute"], view.minute if view.live else 0)
    age = (last - minutes[0]["minute"]) // 60
    return [charts.by_minute(minutes, last, span) for span in ([15] if age < 15 else [60] if age < 60 else [60, 1440])]


def _funnel(gates: dict[str, GateCounts]) -> dict[str, GateCounts]:
    """In the order in which a record meets them."""
    order = (*_FIRST_GATES, *sorted(gates.keys() - {*_FIRST_GATES, *_LAST_GATES}), *_LAST_GATES)
    return {gate: gates[gate] for gate in order if gate in gates}
