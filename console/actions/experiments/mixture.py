"""The table of mixture experiments, and score against mixing ratio at each training scale."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypedDict

from filelock import FileLock

from assayline.console.actions.experiments.numbers import (
    NumberedCells,
    amount,
    is_summary,
    read_rows,
    read_scores,
    replace_sheet,
)
from assayline.schemas.envelope import check_version
from assayline.schemas.errors import UserError
from assayline.schemas.names import name_key

VERSION = 1
_REQUIRED = ("target_tokens", "auxiliary_tokens", "scale", "score")


CARRY_LIMIT = 10
SAME_RATIO = 0.02
"""Counted tokens never give the planned ratio exactly, so ratios this close, relatively, are one."""


@dataclass(frozen=True, slots=True)
class Experiment:
    name: str
    target_tokens: int
    auxiliary_tokens: int
    scale: int
    score: float | None
    """None for a training run that is only planned."""

    @property
    def ratio(self) -> float:
        """Auxiliary tokens for each target token."""
        return self.auxiliary_tokens / self.target_tokens


class RatioScore(TypedDict):
    """The experiments with one ratio at one scale. `ratio` and `score` are their medians."""

    ratio: float
    score: float | None
    scores: list[float]
    experiments: list[str]
    searched_at: int | None
    carried: bool


class ScaleScores(TypedDict):
    scale: int
    best_ratio: float | None
    ratios: list[RatioScore]


class CarriedRatio(TypedDict):
    """A ratio that is used at `times` the scale where it was searched."""

    ratio: float
    scale: int
    searched_at: int
    times: float


class MixtureReport(TypedDict):
    better: Literal["lower", "higher"]
    scales: list[ScaleScores]
    carried: list[CarriedRatio]


def read_mixture(path: Path) -> list[Experiment]:
    experiments = _experiments(path, read_rows(path, _REQUIRED, "name"))
    if not experiments:
        raise UserError(f"{path} has no experiments; add one with `assayline mixture record`")
    return experiments


def add_experiment(path: Path, experiment: Experiment, unit: str) -> None:
    """Adds a row. A name that the table has is the same experiment, such as a plan that now has its score."""
    _check(experiment, "the experiment")
    if is_summary(experiment.name):
        raise UserError(f"a row named {experiment.name!r} would be taken for a summary; use another --name")
    with FileLock(path.with_name(f".{path.name}.lock")):
        rows = read_rows(path, _REQUIRED, "name") if path.exists() else []
        _one_unit(path, {unit, *(cells.get("unit", "") for _, cells in rows)})
        earlier = _experiments(path, rows)
        table = [{**cells, **_cells(known)} for (_, cells), known in zip(rows, earlier, strict=True)]
        added = {**_cells(experiment), "unit": unit}
        names = [name_key(known.name) for known in earlier]
        if not experiment.name or name_key(experiment.name) not in names:
            table.append(added)
        elif earlier[place := names.index(name_key(experiment.name))].score in (None, experiment.score):
            table[place].update(added)
        else:
            raise UserError(f"{path} already has a score for {experiment.name!r}; give this one another --name")
        header = list(dict.fromkeys(column for entry in table for column in entry))
        replace_sheet(path, header, ([entry.get(column, "") for column in header] for entry in table))


def _cells(experiment: Experiment) -> dict[str, object]:
    return {**asdict(experiment), "ratio": experiment.ratio, "version": VERSION}


def _experiments(path: Path, rows: list[NumberedCells]) -> list[Experiment]:
    for row, cells in rows:
        check_version(amount(cells.get("version") or "1", f"{path}, row {row}, version"), VERSION, str(path))
    _one_unit(path, {cells.get("unit", "") for _, cells in rows})
    scores = read_scores(path, rows, ["score"])
    experiments = []
    for row, cells in rows:
        where = f"{path}, row {row}"
        target, auxiliary, scale = (amount(cells[column], f"{where}, {column}") for column in _REQUIRED[:3])
        score = scores.get((row, "score"))
        name = cells.get("name", "")
        experiments.append(Experiment(name, target, auxiliary, scale, None if score is None else float(score)))
        _check(experiments[-1], where)
    return experiments


def _check(experiment: Experiment, where: str) -> None:
    if not experiment.target_tokens:
        raise UserError(f"{where} has no target tokens, so it has no ratio")
    if not experiment.scale:
        raise UserError(f"{where} has a scale of 0")
    if not math.isfinite(experiment.score or 0):
        raise UserError(f"{where} has the score {experiment.score}, which is not a number")


def _one_unit(path: Path, units: set[str]) -> None:
    named = sorted({name_key(unit) for unit in units if unit})
    if len(named) > 1:
        raise UserError(
            f"{path}: ratios counted in {named[0]!r} and in {named[1]!r} do not compare; keep one unit a table"
        )


def mixture(experiments: Sequence[Experiment], lower_is_better: bool = False) -> MixtureReport:
    by_scale: dict[int, list[Experiment]] = defaultdict(list)
    for experiment in sorted(experiments, key=lambda run: (run.scale, run.ratio)):
        by_scale[experiment.scale].append(experiment)
    scales: list[ScaleScores] = []
    warnings: list[CarriedRatio] = []
    searches: list[tuple[int, float, float]] = []
    for scale, group in by_scale.items():
        ratios = [_point(same) for same in _same_ratios(group)]
        scored = {point["ratio"]: point["score"] for point in ratios if point["score"] is not None}
        best = None
        if len(scored) > 1:
            searches.append((scale, min(scored), max(scored)))
            best = (min if lower_is_better else max)(scored, key=scored.__getitem__)
        for point in ratios:
            point["searched_at"] = searched = _searched_at(point["ratio"], searches)
            point["carried"] = searched is not None and scale >= CARRY_LIMIT * searched
            if searched and point["carried"]:
                warnings.append(
                    {
                        "ratio": point["ratio"],
                        "scale": scale,
                        "searched_at": searched,
                        "times": scale / searched,
                    }
                )
        scales.append({"scale": scale, "best_ratio": best, "ratios": ratios})
    return {"better": "lower" if lower_is_better else "higher", "scales": scales, "carried": warnings}


def _same_ratios(ordered: Sequence[Experiment]) -> list[list[Experiment]]:
    groups: list[list[Experiment]] = []
    for experiment in ordered:
        if groups and math.isclose(experiment.ratio, groups[-1][0].ratio, rel_tol=SAME_RATIO):
            groups[-1].append(experiment)
        else:
            groups.append([experiment])
    return groups


def _point(repeats: Sequence[Experiment]) -> RatioScore:
    scores = [repeat.score for repeat in repeats if repeat.score is not None]
    return {
        "ratio": statistics.median(repeat.ratio for repeat in repeats),
        "score": statistics.median(scores) if scores else None,
        "scores": scores,
        "experiments": [repeat.name for repeat in repeats],
        "searched_at": None,
        "carried": False,
    }


def _searched_at(ratio: float, searches: Sequence[tuple[int, float, float]]) -> int | None:
    """The largest scale so far whose scored ratios span this one."""
    spanning = (scale for scale, low, high in searches if low * (1 - SAME_RATIO) <= ratio <= high / (1 - SAME_RATIO))
    return max(spanning, default=None)
