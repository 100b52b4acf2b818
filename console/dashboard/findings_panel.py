"""The parts of the page that show findings and their incidents."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from assayline.console.dashboard import charts
from assayline.console.dashboard.charts import MOST_CRAWLS
from assayline.console.dashboard.choice import Viewing
from assayline.console.dashboard.watch import View
from assayline.console.views.numbers import ratio
from assayline.ledger.report.shape import LedgerReport


class _Stretch(NamedTuple):
    """The crawls from `start` to before `end`, which fit one chart."""

    start: int
    end: int
    chart: charts.Chart


class _Finding:
    """A finding, and the charts of its crawls. Only those that the page asks for are drawn."""

    def __init__(self, id: str, ledger: LedgerReport) -> None:
        self.id = id
        self.key = quote(id, safe=":")
        """The id, in characters that are safe in an element's id and in a link to it."""
        self.figures = ledger["findings"][id]
        self.crawls = list(self.figures["crawls"])
        self.worst = self.figures["peak_crawl"] if len(self.crawls) > 1 else None
        self._sizes = ledger["crawls"]
        self._drawn: _Stretch | None = None
        self._incidents = {
            incident["crawl"]: incident
            for incident in ledger["incidents"]
            if incident["series"] == self.figures["series"]
        }
        self.open_incidents = sum(incident["open"] for incident in self._incidents.values())

    def until(self, crawl: str) -> _Stretch:
        """The chart that ends with this crawl or soon enough after it to be full, or else with the newest."""
        end = max(self.crawls.index(crawl) + 1, MOST_CRAWLS) if crawl in self.figures["crawls"] else len(self.crawls)
        return self._stretch(min(end, len(self.crawls)), f"crawls-{self.key}")

    def before(self, shown: _Stretch) -> Iterator[_Stretch]:
        """All earlier crawls, latest first, for a page that cannot ask for them."""
        return (self._stretch(end, f"{end}-{self.key}") for end in range(shown.start, 0, -MOST_CRAWLS))

    def moves(self, shown: _Stretch) -> dict[str, str]:
        """The `until` of each link that leads on from this chart. It is empty for the newest, which then stay so."""
        ends = {}
        if shown.start:
            ends["Earlier"] = shown.start
        if shown.end < len(self.crawls):
            ends["Later"], ends["Newest"] = shown.end + MOST_CRAWLS, len(self.crawls)
        if self.worst is not None and not shown.chart.paths["worst"]:
            ends["Worst"] = self.crawls.index(self.worst) + MOST_CRAWLS // 2
        return {name: self.crawls[end - 1] if end < len(self.crawls) else "" for name, end in ends.items()}

    def _stretch(self, end: int, chart_id: str) -> _Stretch:
        if (drawn := self._drawn) and (drawn.end, drawn.chart.id) == (end, chart_id):
            return drawn
        start = max(0, end - MOST_CRAWLS)
        crawls = [(crawl, self.figures["crawls"][crawl]) for crawl in self.crawls[start:end]]
        chart = charts.by_crawl(chart_id, crawls, self._sizes, self._incidents, self.worst)
        self._drawn = drawn = _Stretch(start, end, chart)
        return drawn


class _Findings:
    """Those of the last ledger that was shown, since the rate and the lag change the page more often than it does."""

    def __init__(self) -> None:
        self._last: tuple[LedgerReport, list[_Finding]] | None = None

    def of(self, ledger: LedgerReport) -> list[_Finding]:
        """Findings with an open incident come first."""
        if (last := self._last) is None or last[0] is not ledger:
            found = (_Finding(id, ledger) for id in ledger["findings"])
            self._last = last = ledger, sorted(found, key=lambda row: not row.open_incidents)
        return last[1]


_findings = _Findings()


def context(view: View, choice: Viewing) -> dict[str, object]:
    """What `findings.html` and `incidents.html` need."""
    ledger = view.ledger
    findings = _findings.of(ledger)
    masses = [finding.figures["mass"]["high"] for finding in findings if finding.figures["mass"]]
    return {
        "findings": findings,
        "finding_keys": {finding.id: finding.key for finding in findings},
        "largest_mass": max(masses, default=0) or 1,
        "most_crawls": MOST_CRAWLS,
        "ratio": ratio,
        "sampled": (ledger["sample_of"] or 0) > ledger["totals"]["records"],
    }
