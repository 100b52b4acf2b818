"""What an export says of the records that it left out."""

import math
from collections.abc import Iterator, Mapping

from assayline.console.views.terminal import counted
from assayline.schemas.manifest import Manifest, Range, Without
from assayline.schemas.verdict import Route


def remarks(manifest: Manifest, scanned: Mapping[Route, int]) -> Iterator[str]:
    """`scanned` is how many records of a scan are on each route."""
    for route, count in scanned.items():
        if route != manifest.selection.route:
            yield f"The scan has {counted(count)} on the route {route}; --route {route} writes those."
    if manifest.without:
        yield from _removed(manifest.without)


def _removed(without: Without) -> Iterator[str]:
    yield f"Left out {counted(without.removed)}:"
    for finding in without.findings:
        nulls = f"; its selector gave NULL on {finding.nulls:,}" if finding.nulls else ""
        yield f"  {finding.id} ({finding.status}): {finding.removed:,}{nulls}"
    if sum(finding.removed for finding in without.findings) > without.removed:
        yield "Some records are hits of several findings, and count once."
    if without.kept_with_nulls:
        yield f"Kept {counted(without.kept_with_nulls)} on which a selector gave NULL."
    borrowed = " The estimate borrows the precision of all hits, those not left out here too." * without.borrowed
    yield f"Good documents lost: {_documents(without.good_lost)}.{borrowed}"
    if others := without.hits - without.removed:
        yield (
            f"Another route or --where had already kept out {counted(others, 'more hit')}. "
            f"Good documents among all {without.hits:,}: {_documents(without.good_hits)}."
        )


def _documents(good: Range) -> str:
    low, high = math.floor(good.low), math.ceil(good.high)
    if good.estimate is None:
        return f"{low:,} to {high:,}, with no estimate, since some hits are unlabelled"
    return f"about {good.estimate:,.0f} [{low:,}, {high:,}]" if high else "none"
