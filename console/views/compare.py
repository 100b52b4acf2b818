"""What `ledger --compare` prints."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from assayline.console.views.numbers import significant
from assayline.console.views.terminal import counted, table
from assayline.ledger.report.compare import (
    MOST_CHANGED,
    Comparability,
    Comparison,
    CrawlChange,
    FindingComparison,
    Side,
)
from assayline.ledger.stats import Bounded

_NOT_COMPARED: dict[Comparability, str] = {
    "other_question": "its labels answer another question or rubric, so only its prevalence is compared",
    "other_selector": "its selector, scope, columns or settings differ, so it is not compared",
    "unmeasured": "a version did not measure it, so it is not compared",
    "only_before": "only the earlier version has it",
    "only_after": "only the later version has it",
}


def side_by_side(comparison: Comparison) -> Iterator[RenderableType]:
    before, after, findings = comparison["before"], comparison["after"], comparison["findings"]
    yield f"Before: {before['name']}. After: {after['name']}."
    yield ""
    sizes = (
        (key, before[key], after[key], f"{after[key] - before[key]:+,}")
        for key in ("records", "accepted", "quarantine", "nonunanimous", "crawls")
        if before[key] or after[key] or key == "records"
    )
    yield table(["", ">before", ">after", ">change"], sizes)
    if findings:
        yield ""
        header = ["finding", "", ">hits", ">prevalence", ">precision", ">mass", "status"]
        yield table(header, (row for id, finding in findings.items() for row in _rows(id, finding)))
        yield "Changes are in percentage points. 'A to B' gives bounds and no estimate, since hits are unlabelled."
    for id, finding in findings.items():
        yield from _remarks(id, finding)
    crawls = comparison["crawls"]
    yield ""
    for title, changes in (("came", crawls["came"]), ("went", crawls["went"]), ("changed size", crawls["changed"])):
        if changes:
            yield f"{counted(len(changes), 'crawl')} {title}: {_listed(changes)}."
    if crawls["same_size"]:
        yield f"{counted(crawls['same_size'], 'crawl')} kept the same size."


def _rows(id: str, finding: FindingComparison) -> Iterator[Sequence[object]]:
    yield id, "before", *_cells(finding["before"])
    yield "", "after", *_cells(finding["after"])
    if change := finding["change"]:
        figures = (_figure(change[key], change=True) for key in ("prevalence", "precision", "mass"))
        yield "", "change", f"{change['hits']:+,}", *figures, ""
    else:
        yield "", "change", None, None, None, None, "not compared"


def _cells(side: Side | None) -> Sequence[object]:
    if side is None:
        return None, None, None, None, "absent"
    status = "no hits" if side["records"] and not side["hits"] else side["status"]
    return side["hits"], *(_figure(side[key]) for key in ("prevalence", "precision", "mass")), status


def _figure(figure: Bounded | None, change: bool = False) -> str | None:
    def number(share: float) -> str:
        return "+" * (change and share > 0) + significant(100 * share)

    if figure is None:
        return None
    unit, low, high = "" if change else "%", number(figure["low"]), number(figure["high"])
    if figure["estimate"] is None:
        return f"{low} to {high}{unit}"
    return number(figure["estimate"]) + unit + (f" [{low}, {high}]" if figure["low"] < figure["high"] else "")


def _remarks(id: str, finding: FindingComparison) -> Iterator[str]:
    if why := _NOT_COMPARED.get(finding["match"]):
        yield f"{id}: {why}."
    before, after = finding["before"], finding["after"]
    if before and after and before["selector"] != after["selector"]:
        yield f"  before: {before['selector']}"
        yield f"  after:  {after['selector']}"
    if finding["crawls"]:
        yield f"{id}: its hits changed most in {_listed(finding['crawls'])}."


def _listed(changes: Sequence[CrawlChange]) -> str:
    shown = ", ".join(f"{each['crawl']} ({each['before']:,} to {each['after']:,})" for each in changes[:MOST_CHANGED])
    return shown + (f" and {len(changes) - MOST_CHANGED:,} more" if len(changes) > MOST_CHANGED else "")
