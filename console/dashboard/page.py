"""The page. It is one file whether it is served or shared, and the served one fetches itself again to stay current."""

import base64
import hashlib
import time
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from assayline.console.actions.results import Results
from assayline.console.dashboard import charts
from assayline.console.dashboard.health import health
from assayline.console.dashboard.watch import View, Watch
from assayline.console.views import finding_words, numbers
from assayline.ledger.crawls.incidents import IncidentReport
from assayline.ledger.report.flow import GateCounts
from assayline.ledger.report.shape import (
    FindingReport,
    LedgerReport,
)
from assayline.schemas.verdict import ROUTES

_FILES = resources.files(__package__) / "assets"
_STYLE, _SCRIPT = ((_FILES / name).read_text("utf-8") for name in ("page.css", "page.js"))
_FIRST_GATES = ("validity", "contamination", "difficulty", "coverage")
_LAST_GATES = ("novelty", "judge")


def _source(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_source(_STYLE)}; script-src {_source(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
)

_templates = jinja2.Environment(
    loader=jinja2.FunctionLoader(lambda name: (_FILES / name).read_text("utf-8")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "clock": numbers.clock,
    "count": numbers.count,
    "interval": numbers.page_interval,
    "money": numbers.money,
    "percent": numbers.page_percent,
    "ranged": numbers.ranged,
    "words": numbers.words,
}


class _Finding(NamedTuple):
    id: str
    figures: FindingReport
    open_incidents: int
    chart: charts.Chart | None


def write_html(results: Results, path: Path) -> None:
    """The page as it is now, as one file that needs no server."""
    path.write_bytes(render(Watch(results).view(), written=time.time()))


def render(view: View, written: float | None = None) -> bytes:
    """`written` is the time of a page that will not be brought up to date."""
    ledger = view.ledger
    findings = _findings(ledger)
    masses = [finding.figures["mass"]["high"] for finding in findings if finding.figures["mass"]]
    judging = Counter[str]()
    for worker in view.workers.values():
        judging.update(worker["judge"] or {})
    page = _templates.get_template("page.html").render(
        view=view,
        ledger=ledger,
        written=written,
        health=health(view),
        routes=ROUTES,
        minutes=_minutes(view),
        gates=_funnel(ledger),
        findings=findings,
        say=finding_words,
        sampled=(ledger["sample_of"] or 0) > ledger["totals"]["records"],
        largest_mass=max(masses, default=0) or 1,
        most_crawls=charts.MOST_CRAWLS,
        judging=judging,
        policy=POLICY,
        style=Markup(_STYLE),
        script=Markup(_SCRIPT),
    )
    return page.encode(errors="replace")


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
