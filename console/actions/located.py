"""The records of some runs or crawls, read only where they lie."""

from collections.abc import Iterator, Sequence

from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import ScanReader
from assayline.schemas.envelope import Output
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import ROUTES, Route
from assayline.streams.locations import Only
from assayline.streams.routes import Cut, cut, latest


def located(results: Results, routes: Sequence[Route], only: Only, at: Cut | None = None) -> Iterator[Output]:
    """The outputs that stand, in the order of the routes."""
    store = results.store
    for part in results.each(latest(store, routes, at or results.call(cut(store, routes)), only)):
        yield from part


def refuse_unknown(results: Results, names: Only, scan: ScanReader | None = None) -> None:
    """A run or crawl of which no route has a record is a mistyped one."""
    asked = {f"run {name!r}": Only(runs=[name]) for name in sorted(names.runs)}
    asked |= {f"crawl {name!r}": Only(crawls=[name]) for name in sorted(names.crawls)}
    for name, only in asked.items():
        found = scan.on(ROUTES) if scan else located(results, ROUTES, only)
        if not any(only.holds(output.verdict) for output in found):
            raise UserError(
                f"no route holds a record of the {name}; `ledger --json` on the same results lists the names"
            )
