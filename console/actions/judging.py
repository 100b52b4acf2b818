"""Revoting, calibration and settling, on a pipeline's results."""

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from assayline.agents.judge.review import calibration, sheets
from assayline.agents.judge.review.columns import LabelColumns
from assayline.agents.judge.review.revote import Revote, settle
from assayline.agents.judge.votes import Rule
from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import refuse_scan
from assayline.ledger.labels.marks import CALIBRATION, PageMarks, read_marks
from assayline.schemas.config.judge import Rubric
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import Json, VerdictDict

NO_JUDGE = "A scan asks no judge; `assayline run` does"


def revote(results: Results, rule: Rule, dry_run: bool = False) -> Json:
    refuse_scan(results, "revote", NO_JUDGE)
    moving = Revote(rule)
    if rule.judges:
        moving.check_judges(results.latest())
    requests = moving.requests(results.latest())
    if dry_run:
        deque(requests, maxlen=0)
    else:
        results.revise(requests)
    return moving.summary() | {"dry_run": dry_run}


def calibrate(results: Results, columns: LabelColumns, paths: Sequence[Path] = ()) -> Json:
    refuse_scan(results, "calibrate", NO_JUDGE)
    if paths and columns.truth:
        raise UserError("take the labels from --truth or from --sheet, not from both")
    rubric = rubric_of(results)
    labels = sheets.Labels(paths, rubric)
    if not (columns.truth or columns.annotators):
        include_marks(labels, read_marks(results.cells(), [CALIBRATION]))
    if columns.compare and not (labels.by_item or columns.truth or columns.annotators):
        raise UserError("--compare needs people's labels: give --truth, --annotators or --sheet")
    return calibration.calibrate(results.latest(), results.record, rubric, columns, labels if labels.by_item else None)


def include_marks(labels: sheets.Labels, marks: PageMarks) -> None:
    for item, given in marks.items():
        for mark in given.values():
            if mark.said in ("defect", "clean"):
                labels.include(item, mark.annotator, mark.said == "defect")


def draw_sheet(
    results: Results, stratum_of: Callable[[VerdictDict], str | None], size: int, seed: int, path: Path
) -> dict[str, int]:
    """Writes the sheet, and says how many records of each stratum it holds."""
    refuse_scan(results, "draw", NO_JUDGE)
    drawn = sheets.draw(results.latest(), stratum_of, size, seed)
    if not drawn:
        raise UserError("the judge has left no such record to draw")
    sheets.write(path, (output for part in drawn.values() for output in part), results.record, rubric_of(results))
    return {stratum: len(part) for stratum, part in drawn.items()}


def import_decisions(results: Results, paths: Sequence[Path], annotator: str | None = None) -> Json:
    refuse_scan(results, "settle", NO_JUDGE)
    requests, counts = settle(results.latest(), sheets.Labels(paths, rubric_of(results), annotator or ""))
    if requests:
        results.revise(requests)
    return counts


def rubric_of(results: Results) -> Rubric:
    return results.config.judge.rubric if results.config.judge else Rubric()
