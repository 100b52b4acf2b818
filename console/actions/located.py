"""The records of some runs or crawls, read only where they lie."""

from collections.abc import Iterator, Sequence

from assayline.console.actions.results import Results
from assayline.schemas.envelope import Output
from assayline.schemas.verdict import Route
from assayline.streams.locations import Only
from assayline.streams.routes import Cut, cut, latest


def located(results: Results, routes: Sequence[Route], only: Only, at: Cut | None = None) -> Iterator[Output]:
    """The outputs that stand, in the order of the routes."""
    store = results.store
    for part in results.each(latest(store, routes, at or results.call(cut(store, routes)), only)):
        yield from part
