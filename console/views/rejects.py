"""Prints how a run went, and why records were rejected."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from assayline.console.views.numbers import percent
from assayline.console.views.terminal import counted, out, plain, print_json, say, table
from assayline.schemas.verdict import ROUTES

if TYPE_CHECKING:
    from assayline.agents.run import Run
    from assayline.console.actions.rejects import QuarantineReport, RejectExample
    from assayline.ledger.report.flow import ByRoute


def print_run(job: "Run", folder: Path, as_json: bool) -> None:
    summary = job.summary()
    totals, reasons = summary["totals"], summary["reasons"]
    if as_json:
        print_json(summary)
        return
    say(f"{counted(totals['records'])}: {_routes(totals)}. Results are in {folder}.")
    if job.decided < totals["records"]:
        say(f"{totals['records'] - job.decided:,} of them had been decided before.")
    if reasons:
        out.print(table(["reason", ">records"], sorted(reasons.items(), key=lambda pair: -pair[1])[:10]))
        say(f"For examples: assayline quarantine --from {folder}")
    if not summary["checked"] and totals["accepted"]:
        say("Nothing was checked: no gate and no judge looked at any of these records.", style="bold")
    if not job.complete:
        say("Stopped at --limit. The same command without it goes on from here.")
        if job.reads_pipe:
            say("For that, the pipe must bring its records again from the first.")
    novelty = summary["gates"].get("novelty")
    if novelty and novelty["failed"] > max(20, novelty["ran"] / 2):
        _print_shared_text(folder)


def _print_shared_text(folder: Path) -> None:
    from assayline.console.actions.rejects import shared_text
    from assayline.console.actions.results import open_results

    with open_results(None, folder) as results:
        shared = shared_text(results)
    if shared:
        say("\nNovelty rejected most records, and they share this text. If it is a template, list it under")
        say("gates.novelty.ignore (`assayline init` does) and replay them:")
        for text in shared[:10]:
            say(f"  {text[:150]}")


def print_quarantine(report: "QuarantineReport", by_crawl: bool) -> None:
    """`by_crawl`, the reasons are of only some of a run's records, and so are no share of it."""
    if not report["runs"]:
        say("None of the chosen records is in quarantine." if by_crawl else "No records have been decided.")
    for run, account in report["runs"].items():
        say(f"Run {run}: {counted(account['records'])}, {_routes(account)}", style="bold")
        if gates := account["gates"].items():
            rows = [(gate, counts["ran"], counts["failed"], percent(counts["pass_rate"])) for gate, counts in gates]
            out.print(table(["gate", ">ran", ">failed", ">pass rate"], rows))
        for code, reason in account["reasons"].items():
            share = "in the chosen crawls" if by_crawl else percent(reason["count"] / max(1, account["records"]))
            say(f"\n{reason['count']:>7,}  {code} ({share})")
            for example in reason["examples"]:
                _print_example(example)
        say()


def _print_example(example: "RejectExample") -> None:
    message = f"{example['id'][:80]}: {' '.join(example['message'].split())[:300]}"
    for line in Text(plain(message)).wrap(out, out.width - 9) if out.is_terminal else [message]:
        say(f"{'':9}{line}".rstrip())
    excerpt = Text(plain(" ".join(example["excerpt"].split())))
    excerpt.truncate(min(140, out.width - 11), overflow="ellipsis")
    say(f"{'':11}{excerpt}", style="dim")


def _routes(totals: "ByRoute") -> str:
    return ", ".join(f"{totals[route]:,} {route}" for route in ROUTES)
