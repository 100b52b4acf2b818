"""Commands that count findings over records at rest."""

from pathlib import Path
from typing import Annotated

import typer

from assayline.console.commands.options import AsJson, ConfigFile, Inputs

app = typer.Typer()


@app.command()
def scan(
    inputs: Inputs,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new folder for the ledger.")],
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
    as_json: AsJson = False,
) -> None:
    """Count the findings over a corpus at rest. No gate and no judge runs."""
    from assayline.console.actions.scan import scan as count
    from assayline.console.views import ledger_text
    from assayline.console.views.terminal import print_json, progress
    from assayline.schemas.config.pipeline import config_path, load_config

    with progress("Scanning") as show:
        config = load_config(config_file)
        report = count(
            config,
            inputs,
            out,
            counts_only=counts_only,
            sample_of=sample_of,
            config_file=config_path(config_file),
            show=show,
        )
    if as_json:
        print_json(report)
    else:
        ledger_text.show(ledger_text.overview(report, ledger_text.flags(config_file, out)))
