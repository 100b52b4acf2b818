"""Commands on decided records: export, quarantine and replay."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from assayline.console.commands.options import AsJson, ConfigFile, FromDir
from assayline.schemas.errors import UserError

app = typer.Typer()

WhereOption = Annotated[
    str | None, typer.Option(metavar="SQL", help="A condition on the record's fields and `verdict`.")
]
Runs = Annotated[
    list[str] | None, typer.Option("--run", "--run-id", metavar="RUN_ID", help="Only this generation run.")
]
Crawls = Annotated[list[str] | None, typer.Option("--crawl", metavar="CRAWL", help="Only this crawl.")]
Reasons = Annotated[
    list[str] | None,
    typer.Option("--reason", metavar="CODE", help="Only this reason code, or all of a gate's."),
]


@app.command()
def export(
    out: Annotated[Path, typer.Option(metavar="PATH", help="A .jsonl or .parquet file, or - for standard output.")],
    format: Annotated[
        Literal["harbor"] | None, typer.Option(help="Write each task as a folder, in the folder --out.")
    ] = None,
    route: Annotated[
        Literal["accepted", "quarantine", "nonunanimous"] | None,
        typer.Option(help="The route. [default: accepted]"),
    ] = None,
    runs: Runs = None,
    crawls: Crawls = None,
    where: WhereOption = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="IDS", help="Leave out the hits of these findings, or of the `established` ones."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="INPUT", help="Where a scan's inputs are, if it cannot find them."),
    ] = None,
    verdicts: Annotated[bool, typer.Option("--verdicts", help="Keep each record in its envelope.")] = False,
    manifest: Annotated[Path | None, typer.Option(metavar="FILE", help="Make an earlier export again.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep reading as records are decided.")] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Do not wait for published records that are not decided yet.")
    ] = False,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
    as_json: AsJson = False,
) -> None:
    """Write a route's records to a file, with a manifest that gives the same bytes later."""
    from assayline.console.actions import export as exporting
    from assayline.console.actions.export_target import claimed, is_stream, manifest_path
    from assayline.console.actions.removal import Removal
    from assayline.console.actions.results import open_results
    from assayline.console.actions.scan_reader import ScanReader, holds_scan
    from assayline.console.views import terminal as output
    from assayline.console.views.export import remarks
    from assayline.streams.locations import Only

    like = exporting.read_manifest(manifest) if manifest else None
    if like and (follow or route not in (None, like.selection.route) or where not in (None, like.selection.where)):
        raise UserError("--manifest repeats an export as it was, so it takes no other --route, --where or --follow")
    only = Only(runs or (), crawls or ())
    if like and any(only) and ({*only.runs}, {*only.crawls}) != ({*like.selection.runs}, {*like.selection.crawls}):
        raise UserError("--manifest repeats an export as it was, so it takes no other --run or --crawl")
    if like and without:
        raise UserError("--manifest leaves out what the first export left out, so it takes no --without")
    harbor = format == "harbor" or (like is not None and like.selection.file_format == "harbor")
    with open_results(config_file, from_dir) as results:
        chosen = exporting.selection(results.config, route or "accepted", out, where, verdicts, harbor, only)
        if like and not is_stream(out) and chosen.file_format != like.selection.file_format:
            raise UserError(f"the manifest is of a .{like.selection.file_format} file, and --out is not")
        if like:
            exporting.check_origin(results, like)
        scan = None
        if holds_scan(results):
            if follow:
                raise UserError(f"{from_dir} holds a scan, to which no records come; leave out --follow")
            every_finding = verdicts or "verdict" in (where or "").lower()
            scan = ScanReader(results, inputs or (), every_finding=every_finding, like=like.scan if like else None)
        elif inputs:
            raise UserError("--input is for a scan; a run and a live pipeline keep their records")
        removal = Removal.again(like.without) if like and like.without else None
        with claimed(results, out, [config_file, manifest], scan.locations if scan else ()):
            if follow:
                return exporting.follow(
                    results, chosen, out, Removal.of(results, without, config_file) if without else None
                )
            if not (like or no_wait):
                with output.progress("Waiting for the workers", "records left") as show:
                    exporting.wait(results, show)
            if without:
                removal = Removal.of(results, without, config_file)
            with output.progress("Exporting") as show:
                made = exporting.export(results, like.selection if like else chosen, out, like, show, scan, removal)
    if is_stream(out):
        output.note(f"Exported {output.counted(made.count)}.")
    elif as_json:
        output.print_json(made.model_dump(mode="json"))
    else:
        output.say(f"Wrote {output.counted(made.count)} to {out}, and {manifest_path(out)}.")
    for line in remarks(made, scan.routes if scan else {}):
        (output.note if as_json or is_stream(out) else output.say)(line)
    return None


@app.command()
def quarantine(
    runs: Runs = None,
    crawls: Crawls = None,
    reasons: Reasons = None,
    examples: Annotated[int, typer.Option(min=0, metavar="N", help="Examples of each reason.")] = 2,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
    as_json: AsJson = False,
) -> None:
    """Show what failed, why and how often, for each generation run."""
    from assayline.console.actions.rejects import quarantine_report
    from assayline.console.actions.results import open_results
    from assayline.console.views import rejects
    from assayline.console.views import terminal as output

    with open_results(config_file, from_dir) as results:
        report = quarantine_report(results, runs or (), reasons or (), examples, crawls or ())
    if as_json:
        output.print_json(report)
    else:
        rejects.print_quarantine(report, by_crawl=bool(crawls))
    if reasons and not report["reasons"]:
        output.note(f"No chosen record in quarantine has the reason {' or '.join(reasons)}.")


@app.command()
def replay(
    route: Annotated[
        Literal["quarantine", "nonunanimous"] | None,
        typer.Option(help="The route. [default: quarantine; with --rejudge, both]"),
    ] = None,
    runs: Runs = None,
    crawls: Crawls = None,
    reasons: Reasons = None,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="Only this id or uid.")] = None,
    where: WhereOption = None,
    rejudge: Annotated[bool, typer.Option("--rejudge", help="Buy a new round of votes.")] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Also those already replayed under this configuration.")
    ] = False,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
    as_json: AsJson = False,
) -> None:
    """Send rejected records through again after a fix. They do not count as new documents."""
    from assayline.console.actions.rejects import RejectFilter, replays
    from assayline.console.actions.results import open_results
    from assayline.console.views import terminal as output

    choice = RejectFilter(runs or (), reasons or (), ids or (), where, crawls or ())
    with open_results(config_file, from_dir, reread=True) as results:
        sent = results.revise(replays(results, route, choice, rejudge=rejudge, again=again))
    if as_json:
        output.print_json({"replayed": sent})
    else:
        records = output.counted(sent)
        output.say(f"Replayed {records}." if from_dir else f"Sent {records} to the workers again.")
    if reasons and not sent:
        output.note(f"No chosen record that is left to replay has the reason {' or '.join(reasons)}.")
