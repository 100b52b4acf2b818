"""Reports on a ledger again and again, reading only the runs that have changed in between."""

from assayline.console.actions.results import Results
from assayline.ledger.log.fold import fold
from assayline.ledger.report.build import report
from assayline.ledger.report.flow import RunReport
from assayline.ledger.report.shape import LedgerReport
from assayline.schemas.cells import Cells


class Reporter:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._position = 0
        self._runs: dict[str, RunReport] = {}

    def report(self, cells: Cells, now: float) -> LedgerReport:
        """`cells` are what `Results.cells` has just given."""
        results, position, unchanged = self._results, self._results.position, dict(self._runs)
        if unchanged:
            for chunk in results.each(results.store.read("ledger", {0: self._position}, {0: position})):
                for run in fold(entry.value for entry in chunk.entries).add.get("runs", ()):
                    unchanged.pop(run, None)
        ledger = report(cells, results.config, now, known_runs=unchanged)
        self._position, self._runs = position, ledger["runs"]
        return ledger
