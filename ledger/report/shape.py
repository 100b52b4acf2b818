"""The shape of the report that `ledger --json` prints. Its smaller parts stand beside the code that works them out."""

from collections.abc import Mapping
from typing import TypedDict

from assayline.ledger.crawls.incidents import IncidentReport
from assayline.ledger.labels.advice import Advice
from assayline.ledger.labels.mass import FrameRatio, MassFigures, WordMass
from assayline.ledger.labels.quality import LabelAgreement, LabelQuality, Recovery
from assayline.ledger.labels.unions import UnionReport
from assayline.ledger.report.discovery import DiscoveryRate
from assayline.ledger.report.flow import GateCounts, MinuteCounts, RouteTotals, RunReport, SpendReport, VoteCounts
from assayline.ledger.report.hosts import TopHosts
from assayline.ledger.report.per_crawl import AlarmCounts, AssertionReport, CrawlFigures
from assayline.ledger.report.spread import Spread
from assayline.ledger.stats import Share


class FindingReport(MassFigures, Spread):
    """All that the ledger knows of one finding. That of a gate or the judge has no selector."""

    kind: str
    series: str
    description: str | None
    question: str | None
    selector: str | None
    scope: str | None
    action: str | None
    records: int
    hits: int
    nulls: int
    prevalence: float | None
    prevalence_interval: list[float] | None
    """In the corpus that was sampled. None where the counts are of the whole."""
    why: str | None
    """Why its counts give it no ordinary status, if they do not."""
    discovery: DiscoveryRate | None
    top_hosts: TopHosts | None
    bootstrap: list[float] | None
    word_share: float | None
    word_mass: WordMass | None
    frame: FrameRatio | None
    labels: LabelQuality
    assertion: AssertionReport | None
    guarded: AlarmCounts
    crawls: dict[str, CrawlFigures]
    overlap: Mapping[str, float | None]
    """The share of its hits that each static slice also catches."""
    next: Advice | None


class ControlReport(Recovery):
    """The labels of records that were drawn from the whole corpus."""

    defect_rate: Share | None
    waiting: int
    extremes: list[float] | None
    annotators: LabelAgreement | None


class NextStep(Advice):
    """What to do next for this finding."""

    finding: str


class CrawlReport(RouteTotals):
    """A crawl's records, its declared size, and whether it has ended."""

    expected: int | None
    closed: bool


class RetiredSeries(TypedDict):
    """The counts of a finding that has since been changed or removed."""

    id: str
    series: str
    selector: str
    records: int
    hits: int


class LedgerSummary(TypedDict):
    """The part of the report that one row of the table gives."""

    totals: RouteTotals
    gates: dict[str, GateCounts]
    reasons: dict[str, int]


class LedgerReport(LedgerSummary):
    """The whole ledger at one moment."""

    version: int
    name: str
    rubric: str
    sample_of: int | None
    """The size of the corpus that the records are declared a uniform sample of."""
    findings: dict[str, FindingReport]
    unions: dict[str, UnionReport | None]
    control: ControlReport | None
    next: list[NextStep]
    """The finding that is most in doubt comes first."""
    incidents: list[IncidentReport]
    withdrawn: list[IncidentReport]
    crawls: dict[str, CrawlReport]
    retired: list[RetiredSeries]
    minutes: list[MinuteCounts]
    buckets: dict[str, int]
    votes: list[VoteCounts]
    runs: dict[str, RunReport]
    spend: SpendReport
