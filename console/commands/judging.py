"""Commands that work on the judge's votes."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Option

from assayline.console.commands.options import AsJson, ConfigFile, FromDir

app = typer.Typer()
settle = typer.Typer(help="Have people decide the records that the judge split on.", no_args_is_help=True)
app.add_typer(settle, name="settle")

_Report = TypeVar("_Report")
Seed = Annotated[int, Option(min=0, max=2**63, metavar="N", help="Another seed draws other records.")]


def _listed(values: list[str] | None) -> tuple[str, ...]:
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


def _print(report: _Report, as_json: bool, show: Callable[[_Report], None]) -> None:
    from assayline.console.views.terminal import print_json

    (print_json if as_json else show)(report)


@app.command()
def revote(
    max_flags: Annotated[int, Option(min=0, metavar="N", help="Accept with at most N votes against.")] = 0,
    min_flags: Annotated[
        int | None, Option(min=1, metavar="N", help="Quarantine with at least N votes against. [default: all]")
    ] = None,
    min_votes: Annotated[int, Option(min=1, metavar="N", help="Accept only with at least N votes.")] = 1,
    judges: Annotated[list[str] | None, Option(metavar="NAMES", help="Count only these judges' votes.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would move, and move nothing.")] = False,
    config: ConfigFile = None,
    from_dir: FromDir = None,
    as_json: AsJson = False,
) -> None:
    """Route again from the stored votes, with no judge call.

    With no option the rule is unanimity, which undoes an earlier revote.
    """
    from assayline.agents.judge.votes import Rule
    from assayline.console.actions import judging
    from assayline.console.actions.results import open_results
    from assayline.console.views import judge as judge_views

    with open_results(config, from_dir) as results:
        summary = judging.revote(results, Rule(max_flags, min_flags, min_votes, _listed(judges)), dry_run)
    _print(summary, as_json, judge_views.show_revote)


@app.command()
def calibrate(
    truth: Annotated[str | None, Option(metavar="COLUMN", help="The field that holds the true label.")] = None,
    annotators: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="The fields that hold single annotators' labels.")
    ] = None,
    compliant: Annotated[
        list[str] | None, Option(metavar="VALUES", help="The values that mean compliant in those fields.")
    ] = None,
    compare: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="The fields that hold other detectors' labels.")
    ] = None,
    sheet: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A filled sheet; give it once for each annotator's.")
    ] = None,
    draw: Annotated[
        int | None, Option(min=1, metavar="N", help="Write a blind sheet with N records of each bucket.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="SHEET", help="Where --draw writes.")] = None,
    seed: Seed = 0,
    config: ConfigFile = None,
    from_dir: FromDir = None,
    as_json: AsJson = False,
) -> None:
    """Measure the judge against people's labels, from the records' fields, a sheet or `labels serve`."""
    from assayline.agents.judge.review.columns import LabelColumns
    from assayline.agents.judge.votes import bucket_of
    from assayline.console.actions import judging
    from assayline.console.actions.results import open_results
    from assayline.console.views import judge as judge_views

    columns = LabelColumns(truth, _listed(annotators), _listed(compare), _listed(compliant))
    if bool(draw) != bool(out) or (draw and (sheet or columns.names)):
        raise typer.BadParameter("--draw and --out go together, and without labels")
    with open_results(config, from_dir) as results:
        if draw and out:
            _print(judging.draw_sheet(results, bucket_of, draw, seed, out), as_json, judge_views.show_drawn)
        else:
            _print(judging.calibrate(results, columns, sheet or ()), as_json, judge_views.show_calibration)


@settle.command("draw")
def draw_split(
    out: Annotated[Path, Option(metavar="SHEET", help="The sheet to write.")],
    size: Annotated[int, Option("-n", min=1, metavar="N", help="The most records to draw.")] = 1000,
    seed: Seed = 0,
    config: ConfigFile = None,
    from_dir: FromDir = None,
    as_json: AsJson = False,
) -> None:
    """Write a blind sheet of nonunanimous records."""
    from assayline.agents.judge.review.revote import undecided
    from assayline.console.actions import judging
    from assayline.console.actions.results import open_results
    from assayline.console.views import judge as judge_views

    with open_results(config, from_dir) as results:
        _print(judging.draw_sheet(results, undecided, size, seed, out), as_json, judge_views.show_drawn)


@settle.command("import")
def import_decisions(
    sheets: Annotated[list[Path], typer.Argument(metavar="SHEET...", help="Filled sheets.")],
    annotator: Annotated[str | None, Option(metavar="NAME", help="For rows that name no annotator.")] = None,
    config: ConfigFile = None,
    from_dir: FromDir = None,
    as_json: AsJson = False,
) -> None:
    """Accept the records labelled clean, and quarantine the defects. The votes stay in the verdict."""
    from assayline.console.actions import judging
    from assayline.console.actions.results import open_results
    from assayline.console.views import judge as judge_views

    with open_results(config, from_dir) as results:
        _print(judging.import_decisions(results, sheets, annotator), as_json, judge_views.show_settled)
