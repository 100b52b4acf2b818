"""Does the pipeline's data help on every base model? The table of scores, how it is filled, and the answer."""

import re
import shlex
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Literal, TypedDict

from assayline.console.actions.experiments.numbers import (
    NumberedCells,
    number,
    read_rows,
    read_scores,
    replace_sheet,
)
from assayline.schemas.errors import UserError
from assayline.schemas.names import name_key

_NAMES = ("dataset", "base")
_ARMS = ("with", "without")
_COLUMNS = (*_NAMES, *_ARMS)


@dataclass(frozen=True, slots=True)
class Scores:
    """One base model on one dataset. Decimals, so that a tie as written is a tie."""

    dataset: str
    base: str
    with_data: Decimal
    without_data: Decimal


class BaseGains(TypedDict):
    """On how many of its datasets one base model gained, tied and lost."""

    positive: int
    datasets: int
    ties: int
    negative: int
    median_gain: float
    p_value: float | None
    gains: dict[str, float]


class TransferReport(TypedDict):
    better: Literal["lower", "higher"]
    bases: dict[str, BaseGains]


def read_transfer(path: Path) -> list[Scores]:
    rows = _rows(path)
    if not rows:
        raise UserError(f"{path} has no scores; it needs the columns {', '.join(_COLUMNS)} and a row")
    scores = read_scores(path, rows, _ARMS)
    for (row, _), arm in product(rows, _ARMS):
        if (row, arm) not in scores:
            raise UserError(f"{path}, row {row}: {arm} is empty; fill it, remove the row or use --evaluate")
    return [Scores(cells["dataset"], cells["base"], scores[row, "with"], scores[row, "without"]) for row, cells in rows]


def _rows(path: Path) -> list[NumberedCells]:
    """The rows, with each name spelt as it was first, whatever its letter case, spacing and Unicode form later."""
    rows = read_rows(path, _COLUMNS, "dataset")
    spelling: dict[tuple[str, str], str] = {}
    seen: dict[tuple[str, str], int] = {}
    for row, cells in rows:
        for column in _NAMES:
            if not name_key(cells[column]):
                raise UserError(f"{path}, row {row}: {column} is empty")
            name = " ".join(cells[column].split())
            cells[column] = spelling.setdefault((column, name_key(name)), name)
        first = seen.setdefault((cells["dataset"], cells["base"]), row)
        if first != row:
            raise UserError(
                f"{path}, rows {first} and {row}: {cells['dataset']!r} is given twice for {cells['base']!r}; "
                "a dataset counts once, so keep one row"
            )
    return rows


def fill_transfer(
    path: Path, command: str, datasets: Sequence[str], bases: Sequence[str], say: Callable[[str], None]
) -> None:
    """Runs the command for each empty cell. The table is saved after each, so a second call resumes."""
    words = _words(command)
    if bool(datasets) != bool(bases):
        raise UserError("--dataset and --base go together: a row is added for each pair")
    rows = _rows(path) if path.exists() or not datasets else []
    scores = read_scores(path, rows, _ARMS)
    table: list[dict[str, object]] = [
        {**cells, **{arm: scores.get((row, arm), "") for arm in _ARMS}} for row, cells in rows
    ]
    have = {(name_key(cells["dataset"]), name_key(cells["base"])) for _, cells in rows}
    for base, dataset in product(bases, datasets):
        if (pair := (name_key(dataset), name_key(base))) not in have:
            have.add(pair)
            table.append({"dataset": dataset, "base": base, "with": "", "without": ""})
    header = list(dict.fromkeys(column for entry in table for column in entry))
    for entry, arm in product(table, _ARMS):
        if entry[arm] == "":
            names = {"dataset": str(entry["dataset"]), "base": str(entry["base"]), "data": arm}
            entry[arm] = _evaluate(words, names)
            replace_sheet(path, header, ([cells.get(column, "") for column in header] for cells in table))
            say(f"{entry['base']} on {entry['dataset']}, {arm} the data: {entry[arm]}")


def _words(command: str) -> list[str]:
    for name in ("dataset", "base", "data"):
        if f"{{{name}}}" not in command:
            raise UserError(
                f"--evaluate has no {{{name}}}; it needs {{dataset}}, {{base}} and {{data}} (with or without)"
            )
    try:
        return shlex.split(command)
    except ValueError as error:
        raise UserError(f"--evaluate: {error}") from None


def _evaluate(words: Sequence[str], names: dict[str, str]) -> Decimal:
    # Split first and filled in after, with no shell, so that a name from the table stays one word.
    command = [re.sub(r"\{(dataset|base|data)\}", lambda found: names[found[1]], word) for word in words]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace")
    which = f"the evaluation of {names['base']!r} on {names['dataset']!r}, {names['data']} the data,"
    if done.returncode:
        raise UserError(f"{which} exited with {done.returncode}; earlier scores are saved")
    last = done.stdout.strip().rpartition("\n")[2]
    score = number(last)
    if score is None:
        raise UserError(f"{which} must print the score alone on its last line, not {last[:80]!r}")
    return score


def sign_test(positive: int, negative: int) -> float | None:
    """The chance of at least this many gains if a gain and a loss were equally likely. Ties say nothing."""
    if not (positive or negative):
        return None
    # The binomial tail is this integral, and `scipy.special` loads far faster than `scipy.stats`.
    from scipy.special import betainc

    return float(betainc(positive, negative + 1, 0.5)) if positive else 1.0


def transfer(table: Iterable[Scores], lower_is_better: bool = False) -> TransferReport:
    """Counts gains per base. A gain never crosses bases: that would only say which base is better."""
    gains: dict[str, dict[str, Decimal]] = defaultdict(dict)
    for row in table:
        rise = row.with_data - row.without_data
        gains[row.base][row.dataset] = -rise if lower_is_better else rise
    return {
        "better": "lower" if lower_is_better else "higher",
        "bases": {base: _summary(by_dataset) for base, by_dataset in gains.items()},
    }


def _summary(gains: dict[str, Decimal]) -> BaseGains:
    positive = sum(gain > 0 for gain in gains.values())
    negative = sum(gain < 0 for gain in gains.values())
    return {
        "positive": positive,
        "datasets": len(gains),
        "ties": len(gains) - positive - negative,
        "negative": negative,
        "median_gain": float(statistics.median(gains.values())),
        "p_value": sign_test(positive, negative),
        "gains": {dataset: float(gain) for dataset, gain in gains.items()},
    }
