"""The `crawl` commands."""

from typing import Annotated

import typer

from assayline.console.commands.options import ConfigFile, FromDir

app = typer.Typer()
crawl = typer.Typer(help="Declare a crawl's size, end it, and deal with its incidents.", no_args_is_help=True)
app.add_typer(crawl, name="crawl")


@crawl.command()
def expect(
    id: Annotated[str, typer.Argument(metavar="CRAWL", help="The crawl's id.")],
    size: Annotated[
        int, typer.Argument(min=1, max=2**53, metavar="SIZE", help="How many records it will have, in all its shards.")
    ],
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Declare a crawl's final size, so that it can raise an alarm while it arrives."""
    from assayline.console.views.ledger_text import declare
    from assayline.ledger.crawls import declarations

    declare(config_file, from_dir, lambda cells: declarations.expect(cells, id, size), create=True)


@crawl.command()
def close(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[CRAWL]...", help="The crawls' ids.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every open crawl.")] = False,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """End crawls, so that the guard judges them."""
    from assayline.console.views.ledger_text import declare
    from assayline.ledger.crawls import declarations

    if bool(ids) == every:
        raise typer.BadParameter("name crawls, or give --all")
    declare(config_file, from_dir, lambda cells: declarations.close(cells, ids or None))


@crawl.command()
def ack(
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="[INCIDENT|CRAWL]...", help="Incidents, or crawls that have some.")
    ] = None,
    finding: Annotated[str | None, typer.Option(metavar="ID", help="Only this finding's.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every open incident.")] = False,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="What was found or done.")] = None,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Acknowledge incidents."""
    import time

    from assayline.console.views.ledger_text import declare
    from assayline.ledger.crawls import declarations

    if not (targets or finding or every):
        raise typer.BadParameter("name incidents or crawls, or give --finding or --all")
    declare(
        config_file,
        from_dir,
        lambda cells: declarations.acknowledge(cells, targets or None, finding, note, time.time()),
    )


@crawl.command()
def repin(
    id: Annotated[
        str | None, typer.Argument(metavar="[CRAWL]", help="The last crawl to accept. [default: the newest closed]")
    ] = None,
    finding: Annotated[list[str] | None, typer.Option(metavar="ID", help="For this finding.")] = None,
    every: Annotated[bool, typer.Option("--all", help="For every finding.")] = False,
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
) -> None:
    """Accept the latest crawls as a finding's new normal."""
    from assayline.console.views.ledger_text import declare
    from assayline.ledger.crawls import declarations

    if bool(finding) == every:
        raise typer.BadParameter("give --finding or --all")
    declare(config_file, from_dir, lambda cells: declarations.repin(cells, finding, id))
