"""The parts of the page that show findings and their incidents."""

from typing import NamedTuple

from assayline.console.dashboard import charts
from assayline.console.dashboard.choice import Viewing
from assayline.console.dashboard.watch import View
from assayline.ledger.crawls.incidents import IncidentReport
from assayline.ledger.report.shape import (
    FindingReport,
    LedgerReport,
)


class _Finding(NamedTuple):
    id: str
    figures: FindingReport
    open_incidents: int
    chart: charts.Chart | None


def context(view: View, choice: Viewing) -> dict[str, object]:
    """What `findings.html` and `incidents.html` need."""
    ledger = view.ledger
    findings = _findings(ledger)
    masses = [finding.figures["mass"]["high"] for finding in findings if finding.figures["mass"]]
    return {
        "findings": findings,
        "largest_mass": max(masses, default=0) or 1,
        "most_crawls": charts.MOST_CRAWLS,
        "sampled": (ledger["sample_of"] or 0) > ledger["totals"]["records"],
    }


def _findings(ledger: LedgerReport) -> list[_Finding]:
    """Those with an open incident first, and then in the ledger's order."""
    incidents: dict[str, list[IncidentReport]] = {}
    for incident in ledger["incidents"]:
        incidents.setdefault(incident["series"], []).append(incident)
    findings = []
    for id, finding in ledger["findings"].items():
        own = incidents.get(finding["series"], [])
        chart = (
            charts.by_crawl(finding, ledger["crawls"], {incident["crawl"] for incident in own})
            if finding["crawls"]
            else None
        )
        findings.append(_Finding(id, finding, sum(incident["open"] for incident in own), chart))
    return sorted(findings, key=lambda finding: not finding.open_incidents)
