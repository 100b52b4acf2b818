"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[
    Path | None,
    typer.Option("-c", "--config", metavar="FILE", help="The configuration. [default: assayline.yaml]"),
]
FromDir = Annotated[
    Path | None,
    typer.Option("--from", metavar="DIR", help="Use the output of `run` or `scan`, not the live pipeline."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
Processes = Annotated[
    int | None,
    typer.Option(min=1, max=64, metavar="N", help="How many share the work. [default: up to 4, for large input]"),
]
Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="JSON(L), CSV, Parquet or Arrow: files, globs, s3://, hf:// or -."),
]
