"""Printing. Records' text never acts as markup or as a terminal's control code."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import orjson
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: object) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def say(text: str = "", style: str | None = None) -> None:
    out.print(plain(text), style=style, soft_wrap=True)


def note(text: str) -> None:
    """A remark on standard error, which leaves `--json` alone."""
    err.print(plain(text), soft_wrap=True)


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    sys.stdout.flush()


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with `>` is aligned right. None shows as a dash."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        made.add_column(title.lstrip(">"), justify="right" if title[:1] == ">" else "left", overflow="fold")
    for row in rows:
        made.add_row(*("-" if cell is None else f"{cell:,}" if type(cell) is int else plain(cell) for cell in row))
    return made


@contextmanager
def progress(title: str, unit: str = "records") -> Iterator[Callable[[int, float | None], None]]:
    """Yields `show(count, share)`, where `share` is the part done, or None if unknown."""
    columns = (
        TextColumn(title),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[count]:,} " + unit),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task(title, total=None, count=0)
        yield lambda count, share: bar.update(task, count=count, completed=share, total=share and 1.0)
