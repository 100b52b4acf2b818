"""Builds the ledger's report. Ratios and intervals are worked out here, from cells."""

from collections.abc import Mapping, Sequence
from itertools import compress

from assayline.ledger.crawls.counts import CrawlCounts, Series, crawl_order
from assayline.ledger.crawls.guard import Guarded
from assayline.ledger.crawls.incidents import incidents, standing_alarms
from assayline.ledger.labels import store as labels
from assayline.ledger.labels import unions
from assayline.ledger.labels.advice import advice, at_stake
from assayline.ledger.labels.mass import Labelled, frame_ratio, standing, word_mass
from assayline.ledger.labels.precision import Status
from assayline.ledger.labels.quality import label_quality
from assayline.ledger.log.sampling import CONTROL
from assayline.ledger.report import flow
from assayline.ledger.report import per_crawl as crawls
from assayline.ledger.report.discovery import discovery_rate
from assayline.ledger.report.extent import Extent
from assayline.ledger.report.hosts import top_hosts
from assayline.ledger.report.shape import (
    ControlReport,
    CrawlReport,
    FindingReport,
    LedgerReport,
    LedgerSummary,
    RetiredSeries,
)
from assayline.ledger.report.spread import spread
from assayline.ledger.selectors.assertions import compiled, is_invariant
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.cells import Cells
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.events import SeriesDefinition

VERSION = 1
_MOST_WITH_HOSTS = 20


def report(
    cells: Cells,
    config: Config,
    now: float,
    *,
    union: Sequence[str] = (),
    bootstrap: bool = False,
    newest: int | None = None,
    hosts_of: str | None = None,
    known_runs: Mapping[str, flow.RunReport] = {},
) -> LedgerReport:
    """`union` names findings to report together, beside the unions that are always there.

    Each finding's list of crawls makes up most of a large report. `newest` cuts it short, and changes no figure.
    Top hosts take a read of a finding's whole sample. They are given for `hosts_of`, or else for the findings with
    most hits, unless the report is cut short. `known_runs` have not changed since an earlier report, and are not read.
    """
    counts = CrawlCounts(cells, also=("minutes", *labels.ROWS, *unions.ROWS), but_runs=known_runs)
    book, patterns, rubric = labels.LabelBook(counts.rows), unions.Patterns(counts), config.ledger.rubric
    guards, totals = list(counts.guards()), counts.rows["totals"]
    findings = {
        id: _finding(id, counts, book, patterns, series, guarded, rubric, bootstrap, newest)
        for id, series, guarded in guards
    }
    largest = sorted(findings, key=lambda id: -findings[id]["hits"])[: _MOST_WITH_HOSTS if newest is None else 0]
    for id in findings.keys() & ([hosts_of] if hosts_of else largest):
        findings[id]["top_hosts"] = top_hosts(cells, findings[id]["series"], findings[id]["hits"])
    every_incident = incidents(counts, standing_alarms(counts, guards, now))
    return {
        "version": VERSION,
        "name": config.name,
        "rubric": rubric,
        "sample_of": Extent.of(counts).corpus,
        "totals": flow.routes(totals),
        "findings": findings,
        "unions": {
            name: Extent.of(counts, ids).union(patterns.union(ids, book, standing(rubric))) if ids else None
            for name, ids in _unions(findings, union, counts).items()
        },
        "control": _control(book, counts.index.records, rubric),
        "next": [
            {"finding": id, **finding["next"]}
            for id, finding in sorted(findings.items(), key=lambda pair: -at_stake(pair[1]["hits"], pair[1]))
            if finding["next"]
        ],
        "incidents": [incident for incident in every_incident if not incident["withdrawn"]],
        "withdrawn": [incident for incident in every_incident if incident["withdrawn"]],
        "crawls": _crawls(counts),
        "retired": _retired(counts),
        "minutes": flow.minutes(counts.rows["minutes"], now),
        "gates": flow.gates(totals),
        "reasons": flow.reasons(totals),
        "buckets": flow.buckets(totals),
        "votes": flow.votes(totals),
        "runs": {
            run: known_runs.get(run) or flow.run(counts.rows[f"run:{run}"])
            for run in sorted(counts.rows["runs"], key=crawl_order)
            if run in known_runs or f"run:{run}" in counts.rows
        },
        "spend": flow.spend(totals),
    }


def summary(cells: Cells) -> LedgerSummary:
    """The report's `totals`, `gates` and `reasons`, from one row of the table."""
    totals = cells.read(["totals"])[0]
    return {"totals": flow.routes(totals), "gates": flow.gates(totals), "reasons": flow.reasons(totals)}


def total_cost(cells: Cells) -> float:
    """What the judge and the target model have cost."""
    return float(flow.spend(cells.read(["totals"])[0])["cost"] or 0)


def failures(ledger: LedgerReport) -> list[str]:
    """Why a report does not pass `--check`."""
    failed = [f"{id}: {why}" for id, finding in ledger["findings"].items() if (why := _assertion_failure(finding))]
    return failed + [
        f"{incident['finding']}: incident {incident['id']} ({incident['kind']} in {incident['crawl']}) is open"
        for incident in ledger["incidents"]
        if incident["open"]
    ]


def never_measured(ledger: LedgerReport, configured: Selectors) -> list[str]:
    """The assertions of a configuration that were added or changed after the ledger last took in its findings."""
    known = {
        (finding["series"], finding["assertion"]["text"])
        for finding in ledger["findings"].values()
        if finding["assertion"]
    }
    return [
        f"{finding.id}: {finding.assertion} was never measured: the ledger does not have the finding as it now is"
        for finding, series in zip(configured.findings, configured.series, strict=True)
        if finding.assertion and compiled(finding.assertion) and (series, finding.assertion) not in known
    ]


def _assertion_failure(finding: FindingReport) -> str | None:
    """An assertion passes only when it is shown to hold. Prose is no assertion to check."""
    assertion = finding["assertion"]
    if not assertion or not assertion["checked"] or assertion["holds"]:
        return None
    if not finding["records"]:
        return f"{assertion['text']} was never measured: {finding['why']}"
    counted = f"prevalence {finding['prevalence']:.6g} and n_matched {finding['hits']}"
    if assertion["holds"] is None:
        return f"{assertion['text']} cannot be decided from a sample with {counted}; scan more of the corpus"
    return f"{assertion['text']} fails with {counted}" + (" in the sample" if finding["prevalence_interval"] else "")


def _finding(
    id: str,
    counts: CrawlCounts,
    book: labels.LabelBook,
    patterns: unions.Patterns,
    series: Series,
    guarded: Guarded,
    rubric: str,
    bootstrap: bool,
    newest: int | None,
) -> FindingReport:
    name = counts.findings[id]
    defined = counts.defined.get(name)
    crawl_hits, crawl_records = series.hits[series.measured].tolist(), series.records[series.measured].tolist()
    hits, records = sum(crawl_hits), sum(crawl_records)
    by_crawl = dict(zip(series.crawls, series.hits.tolist(), strict=True))
    labelled = Labelled(book.imported(name), by_crawl, standing(rubric))
    extent = Extent.of(counts, [id])
    figures = extent.figures(labelled.figures(records, hits), hits, records)
    assertion = crawls.assertion(defined["assertion"] if defined else None, crawl_hits, crawl_records, extent)
    question = defined.get("question") if defined else None
    why = _why_not(defined, series, hits, records)
    status: Status | None = None if not why else "unusable" if records else "unmeasured"
    # An invariant is settled by its count. A question, or labels, say that its hits are a matter of judgement.
    if records and assertion and is_invariant(assertion["text"]) and not (hits and (question or labelled.precision)):
        status = "violated" if hits else "holds" if assertion["holds"] else "unsure"
        why = "the sample has no hit, but the rest of the corpus may" if status == "unsure" else None
    if status:
        figures["status"], figures["decided_by"], figures["established"] = status, None, False
    quality = label_quality(book, name, labelled, by_crawl, records, rubric)
    quality["views"] = [{**view, **extent.figures(view, hits, records)} for view in quality["views"]]
    if corrections := quality["corrections"]:
        corrections["before"] = extent.figures(corrections["before"], hits, records)
    measured = list(compress(series.crawls, series.measured.tolist()))
    return {
        "kind": "selector" if defined else id.partition(":")[0],
        "series": name,
        "description": defined["description"] if defined else None,
        "question": question,
        "selector": defined["selector"] if defined else None,
        "scope": defined["scope"] if defined else None,
        "action": defined["action"] if defined else None,
        "records": records,
        "hits": hits,
        "nulls": int(series.nulls.sum()),
        "prevalence": hits / records if records else None,
        "prevalence_interval": extent.prevalence_interval(hits, records),
        **figures,
        "discovery": discovery_rate(defined),
        "top_hosts": None,
        "why": why,
        "bootstrap": list(labelled.precision.bootstrap()) if bootstrap and labelled.precision else None,
        "word_share": series.hit_words / series.words if series.words else None,
        "word_mass": word_mass(series, labelled),
        "frame": frame_ratio(hits, records, hits - series.bare_hits, records - series.bare),
        "labels": quality,
        **spread(measured, crawl_hits, crawl_records, guarded.clustering, sampled=extent.unseen > 0),
        "assertion": assertion,
        "guarded": crawls.alarms(guarded),
        "crawls": crawls.by_crawl(series, guarded, labelled, newest, extent),
        "overlap": patterns.overlap(name),
        "next": advice(id, hits, figures, quality),
    }


def _why_not(defined: SeriesDefinition | None, series: Series, hits: int, records: int) -> str | None:
    """Why the finding is unmeasured or unusable, if it is."""
    if records:
        degenerate = defined and hits in (0, records)
        return f"its selector matches {'every' if hits else 'no'} record" if degenerate else None
    if series.crawls:
        return "its selector gave NULL for every record; a field that it reads is missing or of another type"
    if defined and defined["whole_corpus"]:
        return "its selector needs the whole corpus, so only `scan` measures it"
    if defined and defined["scope"] not in ("any", "*"):
        return f"no record had the language and language_script of its scope, {defined['scope']}"
    return "no record has come since it was loaded; `assayline backfill` counts it over those already decided"


def _unions(findings: dict[str, FindingReport], chosen: Sequence[str], counts: CrawlCounts) -> dict[str, list[str]]:
    usable = [
        id
        for id, finding in findings.items()
        if finding["kind"] == "selector" and finding["hits"] and not finding["why"]
    ]
    sets = {"all": usable, "established": [id for id in usable if findings[id]["established"]]}
    for id in chosen:
        if counts.series_of(id) not in counts.defined:
            raise UserError(f"{id} has no selector, so it cannot be part of a union")
    return sets | ({"chosen": list(dict.fromkeys(chosen))} if chosen else {})


def _control(book: labels.LabelBook, hits: dict[str, int], rubric: str) -> ControlReport | None:
    """Defects among all records, whatever they match: what a finding's precision has to beat."""
    if CONTROL not in book.of_series:
        return None
    labelled = Labelled(book.imported(CONTROL), hits, standing(rubric))
    quality = label_quality(book, CONTROL, labelled, hits, 0, rubric)
    return {
        "defect_rate": quality["where_labelled"],
        "drawn": quality["drawn"],
        "labelled": quality["labelled"],
        "defects": quality["defects"],
        "recovery": quality["recovery"],
        "waiting": quality["waiting"],
        "extremes": quality["extremes"],
        "annotators": quality["annotators"],
    }


def _crawls(counts: CrawlCounts) -> dict[str, CrawlReport]:
    index = counts.index
    return {
        crawl: {
            **flow.routes(counts.rows.get(f"crawl:{crawl}", {})),
            "expected": index.expected.get(crawl),
            "closed": crawl in index.closed,
        }
        for crawl in sorted({*counts.crawls, *index.expected}, key=crawl_order)
    }


def _retired(counts: CrawlCounts) -> list[RetiredSeries]:
    """Series of findings that have since been changed or removed."""
    in_force = {*counts.findings.values(), *counts.slices.values()}
    ended = [(counts.defined[name], counts.series(name)) for name in sorted(counts.defined.keys() - in_force)]
    return [
        {
            "id": defined["id"],
            "series": defined["series"],
            "selector": defined["selector"],
            "records": int(series.records[series.measured].sum()),
            "hits": int(series.hits.sum()),
        }
        for defined, series in ended
        if series.crawls
    ]
