"""What the terminal and the page both say of a finding, so that its figures are not misread."""

from collections.abc import Iterator

from assayline.console.views.numbers import interval, number, percent, ranged
from assayline.console.views.terminal import counted
from assayline.ledger.labels.advice import sample_is_too_small
from assayline.ledger.labels.mass import MassFigures
from assayline.ledger.report.shape import FindingReport, LedgerReport


def status(finding: FindingReport) -> str:
    """A gate or a judge that has flagged nothing has nothing to label."""
    if finding["status"] == "unlabelled" and not finding["hits"]:
        return "no hits"
    return "established" if finding["established"] else finding["status"]


def weighting(finding: FindingReport) -> str | None:
    """Why the precision is not the share of defects among the labels, where it is not."""
    labels, estimate = finding["labels"], finding["precision"] and finding["precision"]["estimate"]
    if estimate is None or percent(estimate) == percent(unweighted := labels["defects"] / labels["labelled"]):
        return None
    causes = []
    if (strata := len(labels["strata"])) > 1:
        causes.append(f"each of its {strata:,} strata counts by its share of the hits, however many labels it has")
    if outside := labels["labelled"] - sum(stratum["labelled"] for stratum in labels["strata"]):
        causes.append(f"it leaves out {counted(outside, 'label')} beyond its fair sample")
    counts = f"{labels['defects']:,} of {labels['labelled']:,}"
    return f"its precision is {percent(estimate)} and not {counts} ({percent(unweighted)}): {'; '.join(causes)}"


def decided_by(figures: MassFigures) -> str | None:
    """The range of precision that gave the status."""
    if (deciding := figures["decided_by"]) is None:
        return None
    ends, sheets = f"{percent(deciding['low'], 3)} to {percent(deciding['high'], 3)}", deciding["sheets"]
    return {
        "wilson": f"{ends}, the interval of its first sheet",
        "sequence": f"{ends}, the interval that allows for a look after each of {sheets} sheets",
        "blanks": f"{ends}, with its blank items counted either way",
    }[deciding["method"]]


def decided_otherwise(figures: MassFigures) -> bool:
    """Whether the precision's own interval would suggest another status."""
    if not (figures["decided_by"] and (precision := figures["precision"])):
        return False
    return (precision["low"] <= 0.5 <= precision["high"]) != (figures["status"] == "unsure")


def discovery(finding: FindingReport) -> str | None:
    if (found := finding["discovery"]) is None:
        return None
    if found["rate"] is None:
        return counted(found["found"], "audit run")
    return f"{found['found']} of {found['runs']} audit runs, {interval(found['rate'], 2)}"


def worst_crawl(finding: FindingReport) -> str | None:
    if finding["peak_crawl"] is None:
        return None
    there = ranged(finding["peak"], finding["peak_interval"], unit="%")
    return f"{finding['peak_crawl']}: {finding['peak_hits']:,} of {finding['peak_records']:,} records, {there}"


def cautions(finding: FindingReport, sampled: bool) -> Iterator[str]:
    """`sampled` says that the ledger's records are a part of a larger corpus."""
    labels, precision = finding["labels"], finding["precision"]
    if finding["why"]:
        yield f"{finding['status']}: {finding['why']}"
    if precision and precision["estimate"] is None:
        unlabelled = percent(1 - (labels["covered"] or 0), 2)
        yield f"no label speaks for {unlabelled} of its hits, so its precision and mass are bounds, not estimates"
    elif precision and (newer := labels["newer_hits"] or 0) >= 0.01:
        yield f"{percent(newer, 2)} of its hits came after its last draw, and borrow the precision of earlier ones"
    if decided_otherwise(finding):
        yield f"{finding['status']} by a precision of {decided_by(finding)}"
    if sample_is_too_small(finding):
        yield "its mass is wide because the sample has few hits; scan a larger one, as more labels would do little"
    if sampled and finding["records"] and not finding["prevalence_interval"]:
        yield "its selector compares records with each other, so its figures speak of the sample alone"
    if finding["nulls"] and finding["records"]:
        left_out = sum(crawl["prevalence"] is None for crawl in finding["crawls"].values())
        unmeasured = f"; {counted(left_out, 'crawl')} {'is' if left_out == 1 else 'are'} unmeasured" if left_out else ""
        yield f"NULL for {counted(finding['nulls'])}{unmeasured}"
    if assertion := finding["assertion"]:
        if not assertion["checked"]:
            yield "its assertion is prose, and is not checked"
        elif not assertion["holds"]:
            yield f"its assertion {assertion_verdict(finding)}: {assertion['text']}"
    if (frame := finding["frame"]) and frame["warning"]:
        yield f"records with text to label have {number(frame['ratio'])} times the prevalence of all records"


def partly_counted(finding: FindingReport, ledger: LedgerReport, flags: str) -> str | None:
    """For a selector that came to a running pipeline. Records that cannot be read are counted by none."""
    unreadable = sum(records for code, records in ledger["reasons"].items() if code.startswith("input."))
    seen, total = sum(crawl["records"] for crawl in finding["crawls"].values()), ledger["totals"]["records"]
    if finding["scope"] in ("any", "*") and 0 < seen < total - unreadable:
        return f"counted on {seen:,} of {counted(total)}; `assayline backfill{flags}` counts the rest"
    return None


def assertion_verdict(finding: FindingReport) -> str:
    if not (assertion := finding["assertion"]) or not assertion["checked"]:
        return "is not checked"
    if assertion["holds"] is None:
        return "is undecided by the sample" if finding["records"] else "was never measured"
    return "holds" if assertion["holds"] else "fails"
