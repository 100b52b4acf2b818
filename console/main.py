"""The `assayline` command."""

import gc
import io
import os
import resource
import sys
from contextlib import suppress
from typing import Annotated

import typer

from assayline.console.commands import (
    audit,
    crawl,
    experiments,
    judging,
    labels,
    ledger,
    outputs,
    pipeline,
    profile,
    scan,
    serve,
    stack,
)
from assayline.schemas import field_help
from assayline.schemas.errors import UserError
from assayline.streams import allocator

_OPEN_FILES = 65_536
app = typer.Typer(
    help="A streaming validator for LLM training data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (pipeline, outputs, judging, ledger, labels, crawl, profile, scan, serve, stack, audit, experiments):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        from assayline import __version__

        print(f"assayline {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    from assayline.console.commands import logs

    logs.set_up()


def main() -> None:
    # We multiply no matrices, and OpenBLAS would start a spinning thread for each core when numpy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    field_help.is_read = False
    allocator.tune()
    _fill_closed_streams()
    _allow_sockets()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except UserError as error:
        _fail(str(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    finally:
        # Python would otherwise search every imported object for cycles, several times, on its way out.
        gc.freeze()


def _fill_closed_streams() -> None:
    """A file would take the number of a standard stream that is closed, and a child's own stream would replace it."""
    while (file := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(file, True)
    os.close(file)
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115


def _allow_sockets() -> None:
    """Many systems start a process with room for only 256 or 1,024 open files, and each judge call takes one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _fail(message: str) -> None:
    print(f"assayline: {message}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
