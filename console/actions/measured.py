"""The selectors behind a ledger's counts, to be evaluated again. One that has changed since is refused."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from assayline.console.actions.results import Results
from assayline.ledger.crawls.counts import CrawlCounts
from assayline.ledger.selectors.findings import SLICE, load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.events import SeriesDefinition
from assayline.schemas.manifest import AppliedFinding

_CUT = "..."
"""Ends a selector that was too long for the ledger to hold whole."""


def in_force(results: Results) -> dict[str, SeriesDefinition]:
    """The ledger's findings that have a selector."""
    counts = CrawlCounts(results.cells(), guarded_only=True)
    return {id: counts.defined[name] for id, name in counts.findings.items() if name in counts.defined}


def configured(config: Config) -> dict[str, Finding]:
    return {finding.id: finding for finding in load_findings(config) if not finding.id.startswith(SLICE)}


def of_scan(results: Results, config: Config, every_finding: bool) -> Selectors:
    """The findings as the scan had them, whatever their files say now."""
    known = {id: kept for id, kept in in_force(results).items() if every_finding or kept["action"] == "quarantine"}
    whole: dict[str, Finding] = {}
    if cut := {id for id, kept in known.items() if kept["selector"].endswith(_CUT)}:
        with suppress(UserError):
            listed = configured(config).items()
            whole = {id: found.model_copy(update={"action": known[id]["action"]}) for id, found in listed if id in cut}
    return selectors_of(list(known), known, whole, config.columns)


def selectors_of(
    ids: Sequence[str], known: Mapping[str, SeriesDefinition], listed: Mapping[str, Finding], columns: Mapping[str, str]
) -> Selectors:
    """Each finding as it is `listed`, or else as the ledger has it. Those that it has must still be the same series."""
    selectors = Selectors([listed.get(id) or _stored(known[id]) for id in ids], columns)
    for id, series in zip(ids, selectors.series, strict=True):
        if id in known and series != known[id]["series"]:
            raise UserError(
                f"{id} has changed since the ledger counted it: its selector, its scope or a column that it reads. "
                "Put it back, or count it again with `assayline scan` or `assayline backfill`"
            )
    return selectors


def _stored(kept: SeriesDefinition) -> Finding:
    if kept["selector"].endswith(_CUT):
        raise UserError(f"the selector of {kept['id']} is too long for the ledger to keep; put its file back")
    return Finding.model_construct(id=kept["id"], selector=kept["selector"], scope=kept["scope"], action=kept["action"])


def applied(selectors: Selectors) -> list[AppliedFinding]:
    return [
        AppliedFinding(series=series, **finding.model_dump(include={"id", "selector", "scope", "action"}))
        for finding, series in zip(selectors.findings, selectors.series, strict=True)
    ]


def from_manifest(findings: Sequence[AppliedFinding], columns: Mapping[str, str]) -> Selectors:
    fields = (finding.model_dump(include={"id", "selector", "scope", "action"}) for finding in findings)
    return Selectors([Finding.model_construct(**each) for each in fields], columns)
