"""The `ledger` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assayline.console.commands.options import AsJson, ConfigFile, FromDir

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def ledger(
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
    finding: Annotated[
        str | None, typer.Option(metavar="ID", help="Show one finding in full, with its labels and crawls.")
    ] = None,
    union: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Findings to report together; give it once for each.")
    ] = None,
    bootstrap: Annotated[
        bool, typer.Option("--bootstrap", help="Add a bootstrap interval, which is too narrow with few labels.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date. With --json, a line a change.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 on a failed assertion or open incident.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it as one web page.")] = None,
    compare: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Set it beside an earlier version of the corpus: a `run` or `scan` folder."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what is established, how large it is, in which crawls, and what to label next."""
    from assayline.console.actions.results import open_results
    from assayline.console.views import ledger_text

    if watch and (check or html):
        raise typer.BadParameter("--watch cannot be used with --check or --html")
    if compare:
        if watch or check or html or union or bootstrap:
            raise typer.BadParameter("--compare cannot be used with --watch, --check, --html, --union or --bootstrap")
        return _compare(compare, config_file, from_dir, finding, as_json)
    with open_results(config_file, from_dir, reread=True) as results:
        view = ledger_text.LedgerView(
            results, ledger_text.flags(config_file, from_dir), finding, union or (), bootstrap
        )
        if watch:
            view.watch(as_json)

        def write_page() -> None:
            if html:
                from assayline.console.dashboard.page import write_html

                write_html(results, html, view.flags, finding or "")

        if not view.print(as_json, check, write_page):
            raise typer.Exit(1)
    return None


def _compare(
    earlier: Path, config_file: Path | None, from_dir: Path | None, finding: str | None, as_json: bool
) -> None:
    from assayline.console.actions.comparing import compared
    from assayline.console.actions.results import open_results
    from assayline.console.views.compare import side_by_side
    from assayline.console.views.ledger_text import show
    from assayline.console.views.terminal import print_json

    with open_results(None, earlier, reread=True) as before, open_results(config_file, from_dir, reread=True) as after:
        comparison = compared(before, after, finding)
    if as_json:
        print_json(comparison)
    else:
        show(side_by_side(comparison))
