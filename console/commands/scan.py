"""Commands that count findings over records at rest."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assayline.console.commands.options import AsJson, ConfigFile, FromDir, Processes

if TYPE_CHECKING:
    from assayline.console.actions.recounting import Recounted

app = typer.Typer()


@app.command()
def scan(
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="A new folder for the ledger, or a scan to update.")
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="JSON(L), CSV, Parquet or Arrow: files, globs, s3://, hf:// or -. [default: the scan's own]",
        ),
    ] = None,
    config_file: ConfigFile = None,
    counts_only: Annotated[
        bool, typer.Option("--counts-only", help="Count no words and keep no sample, so no labels can be drawn.")
    ] = False,
    sample_of: Annotated[
        int | None,
        typer.Option(
            "--sample-of", metavar="N", min=1, max=10**15, help="The inputs are a uniform sample of N documents."
        ),
    ] = None,
    processes: Processes = None,
    as_json: AsJson = False,
) -> None:
    """Count the findings over a corpus at rest. No gate and no judge runs."""
    from assayline.console.actions.scan import scan as count
    from assayline.console.actions.scanned import own_config_file
    from assayline.console.views import ledger_text
    from assayline.console.views.terminal import print_json, progress
    from assayline.schemas.config.pipeline import config_path, load_config

    settings_file = config_file or own_config_file(out)
    updates: list[Recounted] = []
    with progress("Scanning") as show:
        report = count(
            load_config(settings_file),
            inputs or (),
            out,
            counts_only=counts_only,
            sample_of=sample_of,
            processes=processes,
            config_file=config_path(settings_file),
            show=show,
            tell=updates.append,
        )
    for update in updates:
        for line in _lines(update) or [f"Updated {out}."]:
            print(line, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(report)
    else:
        ledger_text.show(ledger_text.overview(report, ledger_text.flags(config_file, out)))


@app.command()
def backfill(
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
    finding: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Of the findings with no counts yet, count only this; give it once for each."),
    ] = None,
    runs: Annotated[
        list[str] | None,
        typer.Option("--run", "--run-id", metavar="RUN_ID", help="Only the crawls that hold this generation run."),
    ] = None,
    crawls: Annotated[list[str] | None, typer.Option("--crawl", metavar="CRAWL", help="Only this crawl.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count new findings over what a pipeline has already decided. No verdict changes."""
    from assayline.console.actions.backfill import backfill as count
    from assayline.console.actions.results import open_results
    from assayline.console.views.terminal import print_json, progress
    from assayline.streams.locations import Only

    with open_results(config_file, from_dir, reread=True) as results, progress("Counting") as show:
        done = count(results, finding or (), show, Only(runs or (), crawls or ()))
    if as_json:
        print_json(done._asdict())
    else:
        print(*([] if done.counted else ["No finding lacked a decided record."]), *_lines(done), sep="\n")


def _lines(done: "Recounted") -> list[str]:
    return [*(f"{id}: counted on {records:,} more records." for id, records in done.counted.items()), *done.notes]
