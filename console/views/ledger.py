"""The ledger's report as text and tables."""

import shlex
from collections.abc import Iterator
from typing import Final

from rich.console import RenderableType
from rich.text import Text

from assayline.console.views import finding_words
from assayline.console.views.numbers import interval, money, number, percent, ranged, ratio
from assayline.console.views.terminal import counted, plain, table
from assayline.ledger.labels.mass import MassFigures
from assayline.ledger.labels.precision import ESTABLISHED_SPAN
from assayline.ledger.labels.quality import LabelAgreement
from assayline.ledger.report.flow import SpendReport
from assayline.ledger.report.shape import (
    FindingReport,
    LedgerReport,
)
from assayline.ledger.stats import Bounded

Parts = Iterator[RenderableType]
_MOST_INCIDENTS = 15
_MOST_STEPS = 3


def _documents(share: Bounded | None) -> str:
    if share is None:
        return "-"
    low, high = f"{share['low']:,.0f}", f"{share['high']:,.0f}"
    return f"{low} to {high}" if share["estimate"] is None else f"{share['estimate']:,.0f} [{low}, {high}]"


def figures(finding: MassFigures) -> str:
    status = "established" if finding["established"] else finding["status"]
    if finding["precision"] is None:
        return status
    return (
        f"precision {interval(finding['precision'], 2)}, mass {interval(finding['mass'])}, "
        f"span {number(finding['span'])}, {status}"
    ) + (f" (by {finding_words.decided_by(finding)})" if finding_words.decided_otherwise(finding) else "")


def _sampled(ledger: LedgerReport) -> bool:
    return (ledger["sample_of"] or 0) > ledger["totals"]["records"]


def _sample(ledger: LedgerReport) -> Parts:
    if _sampled(ledger):
        yield f"A sample of {ledger['sample_of']:,} records. Hits are the sample's; mass is the whole's."


def _heading(text: str) -> Parts:
    yield ""
    yield Text(plain(text), style="bold")


def _spend(spend: SpendReport) -> str:
    cached = f" ({spend['cached_tokens']:,} cached)" if spend["cached_tokens"] else ""
    tokens = f"{spend['input_tokens']:,} tokens in{cached}, {spend['output_tokens']:,} out"
    line = f"Models: {counted(spend['calls'], 'call')}, {tokens}"
    if spend["cost"] is not None:
        line += f", cost {money(spend['cost'])}"
    if lost := spend["inferred_calls"]:
        line += f"; of which inferred after a stop: {counted(lost, 'call')}, cost {money(spend['inferred_cost'])}"
    return line


def overview(ledger: LedgerReport, flags: str) -> Parts:
    totals, crawls = ledger["totals"], ledger["crawls"]
    still_open = sum(not crawl["closed"] for crawl in crawls.values())
    yield (
        f"{counted(totals['records'])} in {counted(len(crawls), 'crawl')} "
        f"({still_open:,} open): "
        f"{totals['accepted']:,} accepted, {totals['quarantine']:,} quarantined, "
        f"{totals['nonunanimous']:,} nonunanimous"
    )
    yield from _sample(ledger)
    if ledger["spend"]["calls"]:
        yield _spend(ledger["spend"])
    if not ledger["findings"]:
        yield "There are no findings. Add `findings`, a gate or a judge to the configuration."
        return
    findings = dict(sorted(ledger["findings"].items(), key=lambda pair: (not pair[1]["established"], -pair[1]["hits"])))
    yield from _heading("Defect mass = prevalence x precision, with 95% intervals")
    audited = any(finding["discovery"] for finding in findings.values())
    yield table(
        ["finding", ">hits", ">prevalence", ">labels", ">mass", *[">found by"] * audited, ">span", "status"],
        (
            [
                id,
                finding["hits"] if finding["records"] else None,
                ranged(finding["prevalence"], finding["prevalence_interval"], unit="%"),
                f"{finding['labels']['defects']}/{finding['labels']['labelled']}"
                if finding["labels"]["labelled"]
                else None,
                interval(finding["mass"]),
                *[_found_by(finding)] * audited,
                number(finding["span"]),
                finding_words.status(finding),
            ]
            for id, finding in findings.items()
        ),
    )
    yield from _together(ledger)
    if len(crawls) > 1 and (found := {id: finding for id, finding in findings.items() if finding["hits"]}):
        yield from _heading("Across crawls")
        yield table(
            ["finding", ">presence", "worst crawl", ">hits there", ">masking", ">drift", ">alarms"],
            (
                [
                    id,
                    ranged(finding["presence"], finding["presence_interval"], 2, "%"),
                    finding["peak_crawl"],
                    f"{finding['peak_hits']:,} of {finding['peak_records']:,}",
                    ranged(finding["masking"], finding["masking_interval"], 2),
                    ratio(finding["drift"], finding["drift_interval"], 2),
                    f"{finding['guarded']['alarms']}/{finding['guarded']['crawls']}",
                ]
                for id, finding in found.items()
            ),
        )
    cautions: dict[str, list[str]] = {}
    for id, finding in findings.items():
        for text in finding_words.cautions(finding, _sampled(ledger)):
            cautions.setdefault(text, []).append(id)
        if weighting := finding_words.weighting(finding):
            cautions.setdefault(f"{weighting}. --finding lists the strata", []).append(id)
        if partly := finding_words.partly_counted(finding, ledger, flags):
            cautions.setdefault(partly, []).append(id)
    if cautions:
        yield from _heading("Take care")
        yield from (plain(f"{', '.join(ids)}: {text}") for text, ids in cautions.items())
    yield from _actions(ledger, flags, _MOST_INCIDENTS)
    yield f"\nOne finding in full: assayline ledger --finding ID{flags}"


def _found_by(finding: FindingReport) -> str | None:
    found = finding["discovery"]
    return f"{found['found']}/{found['runs'] or '?'} runs" if found else None


def _together(ledger: LedgerReport) -> Parts:
    names = {"established": "Established findings", "all": "All selectors", "chosen": "The chosen findings"}
    for key, name in names.items():
        if (union := ledger["unions"].get(key)) and (len(union["findings"]) > 1 or key == "chosen"):
            mass = f", mass {interval(union['mass'])}" if union["mass"] else ""
            prevalence = ranged(union["prevalence"], union["prevalence_interval"], unit="%")
            yield f"{name} together, each record once: prevalence {prevalence}{mass}"
            if union["mass"] and union["mass"]["estimate"] is None:
                unlabelled = percent(1 - (union["covered"] or 0), 2)
                yield f"  These are bounds, not an estimate: no label speaks for {unlabelled} of the hits."
                if union["unlabelled"]:
                    without = ", ".join(union["unlabelled"])
                    yield plain(f"  Without {without}, for lack of labels: mass {interval(union['labelled_mass'])}")
    if (control := ledger["control"]) and control["defect_rate"]:
        rate = interval(control["defect_rate"], 2)
        yield f"Control, from all records: {control['defects']}/{control['labelled']} defects, {rate}"


def _actions(ledger: LedgerReport, flags: str, most: int | None) -> Parts:
    if incidents := [incident for incident in ledger["incidents"] if incident["open"]]:
        shown = incidents[-most:] if most else incidents
        yield from _heading(f"Open incidents: {len(incidents):,}" + (f", the newest {most}" * (shown != incidents)))
        yield table(
            ["incident", "finding", "crawl", "kind", ">hits", ">limit"],
            (
                [
                    incident["id"],
                    incident["finding"],
                    incident["crawl"],
                    incident["kind"],
                    incident["hits"],
                    int(incident["limit"]),
                ]
                for incident in shown
            ),
        )
        yield f"To acknowledge one: assayline crawl ack {shown[-1]['id']}{flags}"
    if steps := ledger["next"][: _MOST_STEPS if most else None]:
        of_all = f" ({len(steps)} of {len(ledger['next']):,})" * (steps != ledger["next"])
        yield from _heading(f"Label next, most in doubt first{of_all}")
        for step in steps:
            yield plain(f"{step['finding']}: {step['why']}\n  assayline {shlex.join(step['command'].split())}{flags}")


def detail(ledger: LedgerReport, id: str, flags: str) -> Parts:
    finding = ledger["findings"][id]
    yield Text(plain(f"{id}: {finding_words.status(finding)}"), style="bold")
    question = finding["question"] and f"Question: {finding['question']}"
    cautions = finding_words.cautions(finding, _sampled(ledger))
    yield from (plain(text) for text in (finding["description"], question, finding["selector"], *cautions) if text)
    yield from _sample(ledger)
    yield ""
    yield table(["figure", "value"], ((name, text) for name, text in _facts(finding) if text))
    if top := finding["top_hosts"]:
        among = f"all {top['sampled']:,}" if top["exact"] else f"a sample of {top['sampled']:,}"
        yield from _heading(f"Top hosts, of {top['distinct']:,} in {among} hits")
        yield table(
            ["host", ">hits", ">share"],
            (
                [
                    host["host"],
                    host["sampled"],
                    percent(host["share"]["estimate"]) if top["exact"] else interval(host["share"]),
                ]
                for host in top["hosts"]
            ),
        )
    labels = finding["labels"]
    if (weighting := finding_words.weighting(finding)) or len(labels["strata"]) > 1:
        yield from _heading("Strata")
        yield from filter(None, [weighting])
        yield table(
            ["stratum", ">share of hits", ">defects", ">labelled"],
            ([part["name"], percent(part["share"]), part["defects"], part["labelled"]] for part in labels["strata"]),
        )
    if len(labels["views"]) > 1:
        yield from _heading("By rubric and mode")
        yield table(
            ["rubric", "mode", "figures"], ([view["rubric"], view["mode"], figures(view)] for view in labels["views"])
        )
    if corrections := labels["corrections"]:
        yield from _heading("Corrections")
        columns: Final = ("item", "before", "after", "annotator", "reason")
        yield table(columns, ([change[name] for name in columns] for change in corrections["changes"]))
        yield f"Before them: {figures(corrections['before'])}\nAfter them: {figures(finding)}"
    yield from _heading("Crawls (* borrows the pooled precision; limits are in hits)")
    yield table(
        ["crawl", ">records", ">hits", ">prevalence", ">mass", ">limit", ">reference", "guard"],
        (
            [
                name,
                crawl["records"],
                crawl["hits"],
                percent(crawl["prevalence"]),
                interval(crawl["mass"]) + ("*" if crawl["borrowed"] else ""),
                *(limit and int(limit) for limit in (crawl["limit"], crawl["reference_limit"])),
                crawl["guard"] or "unmeasured",
            ]
            for name, crawl in finding["crawls"].items()
        ),
    )
    yield from _actions(ledger, flags, None)
    if finding["status"] == "rejected":
        yield "\nMost of its hits are clean, but it still has a mass. To narrow that:"
        yield plain(f"  assayline labels draw --finding {id} --span {ESTABLISHED_SPAN} --out sheet.csv{flags}")


def _range(ends: list[float] | None) -> str | None:
    return f"{percent(ends[0], 2)} to {percent(ends[1], 2)}" if ends else None


def _agreement(found: LabelAgreement | None) -> str | None:
    return (
        f"{interval(found['agreement'], 2)} of {found['items']}, kappa {number(found['kappa'], 2)}" if found else None
    )


def _facts(finding: FindingReport) -> Iterator[tuple[str, object]]:
    labels, words, assertion = finding["labels"], finding["word_mass"], finding["assertion"]
    prevalence = ranged(finding["prevalence"], finding["prevalence_interval"], unit="%")
    yield "prevalence", f"{prevalence}: {finding['hits']:,} of {finding['records']:,} records"
    yield "precision", finding["precision"] and interval(finding["precision"])
    yield "status decided by", finding_words.decided_by(finding)
    yield "bootstrap precision", _range(finding["bootstrap"])
    yield "mass", finding["mass"] and f"{interval(finding['mass'])}: {_documents(finding['mass_documents'])} documents"
    yield "found by", finding_words.discovery(finding)
    yield "span", finding["span"] and number(finding["span"])
    yield "share of words", finding["word_share"] and percent(finding["word_share"])
    if words:
        of_sample = " of the sample" if finding["prevalence_interval"] else ""
        yield "word mass", interval(words) + of_sample + ", borrowing the precision of documents" * words["borrowed"]
    for name, share in finding["overlap"].items():
        yield f"hits also in {name}", percent(share)
    for by, arm in labels["arms"].items():
        yield f"labels by {by}", f"{arm['defects']} defects, {arm['labelled']} labelled, {arm['drawn']} drawn"
    yield "labels reused", labels["reused"]
    if labels["drawn"] > labels["labelled"] > 0:
        yield "blanks either way", f"{_range(labels['extremes'])}; with intervals {_range(labels['extremes_interval'])}"
    yield "under an old rubric", labels["old_rubric"] and percent(labels["old_rubric"], 2)
    yield "annotators agree", _agreement(labels["annotators"])
    yield "disputed", ", ".join(labels["disputed"])
    yield "judge agrees, blind", _agreement(labels["model"]["blind"])
    yield "judge agrees, shown", _agreement(labels["model"]["shown"])
    if len(finding["crawls"]) > 1 and finding["hits"]:
        yield "presence", ranged(finding["presence"], finding["presence_interval"], unit="%")
        yield "worst crawl", finding_words.worst_crawl(finding)
        yield "masking", ranged(finding["masking"], finding["masking_interval"])
    yield "drift", finding["drift"] is not None and ratio(finding["drift"], finding["drift_interval"])
    guarded = finding["guarded"]
    too_small = f"; {guarded['too_small']} too small to judge" if guarded["too_small"] else ""
    yield "guard", f"{guarded['alarms']} alarms in {guarded['crawls']} crawls{too_small}"
    if assertion and assertion["checked"] and finding["records"]:
        alone = f"alone, {assertion['crawls_failing']} of {assertion['crawls']} crawls fail it"
        yield "assertion", f"{assertion['text']} {finding_words.assertion_verdict(finding)}; {alone}"
