"""The command that shows a curator where to look."""

from typing import Annotated

import typer

from assayline.console.commands.options import AsJson, ConfigFile, Inputs

app = typer.Typer()


@app.command()
def profile(
    inputs: Inputs,
    config_file: ConfigFile = None,
    top: Annotated[int, typer.Option("--top", metavar="N", min=1, max=100, help="Rows of each kind.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Show where to look in a corpus: hosts, what rose, repeats, languages and lengths, each with a selector."""
    from assayline.agents.auditor.profile.files import profile_files
    from assayline.console.views.profile import show_profile
    from assayline.console.views.terminal import print_json, progress
    from assayline.schemas.config.pipeline import load_config

    with progress("Profiling") as show:
        found = profile_files(load_config(config_file), inputs, top, show)
    if as_json:
        print_json(found)
    else:
        show_profile(found)
