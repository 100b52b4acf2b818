"""The `labels` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from assayline.console.commands.judging import Seed
from assayline.console.commands.options import ConfigFile, FromDir
from assayline.schemas.errors import UserError

app = typer.Typer()
labels = typer.Typer(help="Blind labelling, which gives each finding its precision.", no_args_is_help=True)
app.add_typer(labels, name="labels")

SheetOption = Annotated[Path, typer.Option("--out", metavar="SHEET", help="The CSV file to write.")]
Annotator = Annotated[str | None, typer.Option(metavar="NAME", help="Who labels.")]


class ByOption(StrEnum):
    """The ways in which `labels draw` can choose records."""

    documents = "documents"
    words = "words"
    judge = "judge"


DrawFindings = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="Whose hits to draw. Several are shuffled together.")
]
DrawSize = Annotated[int | None, typer.Option("-n", min=1, metavar="N", help="How many of each finding.")]
DrawSpan = Annotated[
    float | None,
    typer.Option(metavar="RATIO", help="In place of -n: as many as bring the interval's high / low down to this."),
]
DrawBy = Annotated[
    ByOption, typer.Option(help="Uniformly, in proportion to words, or in strata by the configured judge's verdict.")
]
DrawCrawl = Annotated[str | None, typer.Option("--crawl", metavar="ID", help="Only from this crawl.")]
DrawControl = Annotated[
    int, typer.Option(min=0, metavar="N", help="Mix in so many drawn from all records, for each question.")
]
DrawFresh = Annotated[
    bool, typer.Option("--fresh", help="Start a new sample, for a selector that was chosen by looking at labels.")
]


@labels.command()
def draw(
    out: SheetOption,
    finding: DrawFindings = None,
    size: DrawSize = None,
    span: DrawSpan = None,
    by: DrawBy = ByOption.documents,
    in_crawl: DrawCrawl = None,
    control: DrawControl = 0,
    fresh: DrawFresh = False,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Write a blind sheet of sampled hits. Answers that are already known are not asked for again."""
    from assayline.console.actions import labelling
    from assayline.console.actions.results import open_results
    from assayline.console.views import labels as view
    from assayline.console.views.terminal import progress

    request = labelling.SheetRequest(finding or (), size, span, by.value, in_crawl, control, fresh)
    with open_results(config_file, from_dir, reread=True) as results:
        with progress("Drawing") as show:
            sheet = labelling.draw(results, request, out, show)
        view.say_sheet(results, sheet, out, config_file, from_dir)


@labels.command()
def serve(
    finding: DrawFindings = None,
    size: DrawSize = None,
    span: DrawSpan = None,
    by: DrawBy = ByOption.documents,
    in_crawl: DrawCrawl = None,
    control: DrawControl = 0,
    fresh: DrawFresh = False,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Label -n records of each of the judge's buckets. [default: 50]")
    ] = False,
    settle: Annotated[
        bool, typer.Option("--settle", help="Decide up to -n records that the judge split on. [default: 1000]")
    ] = False,
    seed: Seed = 0,
    overlap: Annotated[
        bool, typer.Option("--overlap", help="Two people answer each item, in place of sharing the items out.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 takes any free port.")] = 8766,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Label in the browser: findings, calibration or split votes. What is drawn and unanswered comes first."""
    from assayline.console import listening
    from assayline.console.actions.labelling import SheetRequest
    from assayline.console.actions.results import open_results
    from assayline.console.commands.process import until_stopped
    from assayline.console.labelling import findings, server, votes
    from assayline.console.labelling.desk import Desk
    from assayline.console.views.terminal import progress, say

    for_findings = finding or span or in_crawl or control or fresh or by != ByOption.documents
    if calibrate + settle + bool(for_findings) > 1:
        raise UserError("label one thing at a time: findings, --calibrate or --settle")
    if seed and not (calibrate or settle):
        raise UserError("--seed is for --calibrate and --settle")
    opinions, request = 1 + overlap, None
    desk: Desk
    if for_findings or (size and not (calibrate or settle)):
        request = SheetRequest(finding or (), size, span, by.value, in_crawl, control, fresh)
    with (
        listening.listen("127.0.0.1", port) as listener,
        open_results(config_file, from_dir, reread=not settle) as results,
    ):
        with progress("Drawing") as show:
            if calibrate:
                desk = votes.calibration_desk(results, opinions, size or 50, seed)
            elif settle:
                desk = votes.SplitDesk(results, opinions, size or 1000, seed)
            else:
                desk = findings.FindingsDesk(results, opinions, request, show)
        until_stopped(server.serve(desk, listener, say), stopped_status=0)


@labels.command("import")
def import_(
    sheet: Annotated[Path, typer.Argument(metavar="SHEET", help="The sheet, with `defect` or `clean` under label.")],
    finding: Annotated[
        str | None,
        typer.Option(metavar="ID", help="SHEET holds `id` and `label`, made elsewhere for this finding's question."),
    ] = None,
    defect: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="With --finding: the file's word for a defect, such as 1.")
    ] = None,
    clean: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="With --finding: its word for a clean record.")
    ] = None,
    annotator: Annotated[str | None, typer.Option(metavar="NAME", help="For rows that name no annotator.")] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why labels differ from the sheet's last import.")
    ] = None,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Take in a filled sheet, or labels by record id. Importing twice changes nothing."""
    from assayline.console.actions import labelling
    from assayline.console.actions.results import open_results
    from assayline.console.views import labels as view
    from assayline.ledger.labels.importing import spellings

    if finding is None and (defect or clean):
        raise UserError("--defect and --clean are for labels by record id, which need --finding")
    with open_results(config_file, from_dir, reread=True) as results:
        if finding is None:
            found = labelling.import_sheet(results, sheet, annotator, reason)
            view.say_imported(results, found, labelling.share_answers(results, found.series))
        else:
            words = spellings(defect or (), clean or ())
            view.say_by_id(results, finding, labelling.import_by_id(results, sheet, finding, annotator, reason, words))


@labels.command()
def review(
    finding: Annotated[str, typer.Option(metavar="ID", help="Whose drawn items to write, or `control`.")],
    out: SheetOption,
    annotator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who will label them. A new name is a second annotator.")
    ] = None,
    size: Annotated[int | None, typer.Option("-n", min=1, metavar="N", help="Only so many, at random.")] = None,
    old_rubric: Annotated[bool, typer.Option("--old-rubric", help="Only those labelled under an old rubric.")] = False,
    proposal: Annotated[bool, typer.Option("--show-proposal", help="Show what the judge proposed.")] = False,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Write drawn items again: for a second annotator, a new rubric, or adjudication."""
    from assayline.console.actions import labelling
    from assayline.console.actions.results import open_results
    from assayline.console.views import labels as view

    with open_results(config_file, from_dir, reread=True) as results:
        sheet = labelling.review(results, finding, out, annotator, size, old_rubric, proposal)
        view.say_sheet(results, sheet, out, config_file, from_dir)


@labels.command()
def correct(
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The item, as its sheet names it.")],
    label: Annotated[str, typer.Argument(metavar="LABEL", help="defect or clean.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. The report shows it.")],
    annotator: Annotator = None,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Settle one item's label, above what the sheets say."""
    from assayline.console.actions import labelling
    from assayline.console.actions.results import open_results
    from assayline.console.views import labels as view

    with open_results(config_file, from_dir, reread=True) as results:
        view.say_figures(results, labelling.correct(results, item, label, reason, annotator))


@labels.command()
def erase(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The records' ids.")],
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Erase the ledger's copy of these records' text. Their counts and labels stay."""
    from assayline.console.actions import labelling
    from assayline.console.actions.results import open_results
    from assayline.console.views.terminal import say

    with open_results(config_file, from_dir) as results:
        say(f"Sampled texts erased: {labelling.erase(results, ids)}.")
