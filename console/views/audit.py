"""The reports of `audit`, for a terminal."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Final

from assayline.console.views.numbers import interval, percent
from assayline.console.views.terminal import counted, note, out, progress, say, table
from assayline.ledger.stats import Share
from assayline.schemas.config.audit import RunSummary
from assayline.schemas.errors import UserError

if TYPE_CHECKING:
    from assayline.agents.auditor.evaluation.reports import Caught, ControlsReport, ReplicationReport
    from assayline.agents.auditor.runs import Job


@contextmanager
def watching() -> Iterator[Callable[[RunSummary], None]]:
    with progress("Auditing", "documents read") as show:
        yield lambda summary: show(summary.inspections, None)


def show_run(folder: Path, summary: RunSummary) -> None:
    cost = "" if summary.cost is None else f", cost {summary.cost:,.4f}"
    say(
        f"{folder}: {counted(len(summary.findings), 'finding')}; "
        f"read {summary.inspections:,} of {summary.setup.budget:,} "
        f"documents in {summary.turns} turns, {summary.input_tokens + summary.output_tokens:,} tokens{cost}; "
        f"{summary.reason}."
    )
    for id in summary.findings:
        say(f"  {folder / 'findings' / id}.yaml")
    if not summary.calls and not summary.setup.arm.sample:
        note(f"{summary.setup.model} called no tool. Check that it and its server support tool calls.")


def show_grid(size: int, runs: Iterable[tuple["Job", RunSummary | UserError]]) -> None:
    note(f"The grid has {size} runs.")
    failed = 0
    for job, outcome in runs:
        if isinstance(outcome, UserError):
            failed += 1
            note(f"{job.folder} failed: {outcome}")
        else:
            show_run(job.folder, outcome)
    if failed:
        raise UserError(f"{failed} of {size} runs failed; the same command goes on with them")


def _rate(count: int, size: int, rate: Share | None) -> str | None:
    return f"{count:,}/{size:,} = {interval(rate)}" if rate else None


def _caught(cell: "Caught") -> str | None:
    return _rate(cell["hits"], cell["of"], cell["rate"])


def _cost(cost: float | None) -> str | None:
    return f"{cost:.2g}" if cost and 0.0001 <= cost < 0.1 else _figure(cost)


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:,.2f}"


def show_controls(report: "ControlsReport") -> None:
    suite = report["suite"]
    rows = (
        (name, f"unusable: {rates['why']}", None, None, None)
        if rates.get("why")
        else (
            name,
            _caught(rates["recall_on_plants"]),
            percent(rates["recall_beyond_chance"]),
            ", ".join(
                f"{kind} {caught['hits']}/{caught['of']}" for kind, caught in rates["by_kind"].items() if caught["hits"]
            ),
            _caught(rates["hit_rate_on_others"]),
        )
        for name, rates in report["findings"].items()
    )
    out.print(table(("Finding", "Recall on the plants", ">Beyond chance", "Kinds", "Hit rate on the others"), rows))
    earned = percent(suite["recall_beyond_chance"])
    lines = (
        ("Recall on the plants", _caught(suite["recall_on_plants"]), earned),
        *(
            (f"  {kind}", _caught(caught), percent(suite["beyond_chance_by_kind"][kind]))
            for kind, caught in suite["by_kind"].items()
        ),
        ("  not read by the auditor", _caught(suite["recall_on_unread_plants"]), None),
        ("Hit rate on the others", _caught(suite["hit_rate_on_others"]), None),
    )
    say()
    out.print(table(("All usable findings", "95% interval", ">Beyond chance"), lines))
    met = "met" if report["goal_met"] else "not met"
    say(f"\nRecall beyond chance is {earned}, so the goal of {report['goal']:.0%} is {met}.")
    if suite["recall_on_plants"]["hits"] >= report["goal"] * suite["recall_on_plants"]["of"] and not report["goal_met"]:
        say("Chance explains too much of the catch: narrow the findings that hit many others, or plant more (-n).")
    say("This is recall on the plants, not on the corpus's own defects. Hits on the others may be such defects.")


def show_comparison(report: "ReplicationReport", written_to: Path | None = None) -> None:
    say(f"Findings are one phenomenon where their documents have a Jaccard of {report['threshold']:g} or more.\n")
    phenomena = (
        (
            phenomenon["name"],
            phenomenon["documents"],
            _rate(phenomenon["discovery"]["found"], phenomenon["discovery"]["runs"], phenomenon["discovery"]["rate"]),
            phenomenon["credit"]["run"],
        )
        for phenomenon in report["phenomena"]
    )
    out.print(table(("Phenomenon", ">Documents", "Discovery rate", "First proposed by"), phenomena))
    saturation = (
        (
            phenomenon["name"],
            arm,
            ", ".join(f"{cell['found']}/{cell['runs']} at {cell['budget']}" for cell in found["budgets"]),
            _figure(found["p_value"]),
            found["verdict"],
        )
        for phenomenon in report["phenomena"]
        for arm, found in phenomenon["saturation"].items()
    )
    say()
    out.print(table(("Phenomenon", "Arm", "Found, by budget", ">p", "Verdict"), saturation))
    counts: Final = ("runs", "phenomena", "phenomena_credited", "phenomena_alone", "selectors_credited")
    arms = (
        (
            name,
            *(arm[key] for key in counts),
            _figure(arm["jaccard"]),
            ", ".join(f"{cell['share_used']:.0%} of {cell['budget']}" for cell in arm["budgets"]),
            _cost(arm["model_cost"]),
            _cost(sum(arm["column_costs"].values())),
        )
        for name, arm in report["arms"].items()
    )
    titles = ("Runs", "Found", "First", "Alone", "Selectors first", "Jaccard")
    say()
    out.print(table(("Arm", *(f">{title}" for title in titles), "Budget used", ">Model cost", ">Column cost"), arms))
    runs, models = (
        _figure(across["mean"]) or "-" for across in (report["jaccard"]["runs"], report["jaccard"]["models"])
    )
    say(f"\nMean Jaccard of the phenomena found: {runs} across runs, {models} across models.")
    for finding in report["unusable"]:
        say(f"Unusable, as it matches nothing or everything: {finding['finding']} of {finding['run']}")
    if report["unfinished"]:
        say(f"Left out of the rates, as they did not finish: {', '.join(report['unfinished'])}")
    _show_validation(report)
    if written_to:
        written = sum(bool(phenomenon.get("written_as")) for phenomenon in report["phenomena"])
        say(f"\n{written_to} has {counted(written, 'finding')} with discovery rates; list it under `findings`.")


def _show_validation(report: "ReplicationReport") -> None:
    arms = {name: arm["validation"] for name, arm in report["arms"].items() if "validation" in arm}
    if not arms:
        return
    phenomena = (
        (phenomenon["name"], verdict["validity"], verdict["finding"], _figure(verdict["jaccard"]))
        for phenomenon in report["phenomena"]
        if (verdict := phenomenon.get("validation"))
    )
    say()
    out.print(table(("Phenomenon", "By labels", "The ledger's finding", ">Jaccard"), phenomena))
    counts: Final = ("validated", "unsure", "rejected", "unknown")
    rows = ((name, *(arm[key] for key in counts), _figure(arm["validated_per_run"])) for name, arm in arms.items())
    say()
    out.print(table(("Arm", *(f">{key.title()}" for key in counts), ">Validated per run"), rows))
    if any(arm["unknown"] for arm in arms.values()):
        say("\nUnknown findings have no labels yet, so an arm may have more valid ones than it has validated.")
