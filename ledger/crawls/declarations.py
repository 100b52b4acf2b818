"""What people declare about crawls, checked against the table and turned into events."""

import difflib
from collections.abc import Sequence

from assayline.ledger.crawls.counts import Contents, CrawlCounts
from assayline.ledger.crawls.guard import WARM_UP
from assayline.ledger.crawls.incidents import incidents, standing_alarms
from assayline.ledger.log.events import ack_event, close_events, expect_event, repin_event
from assayline.schemas.cells import Cells
from assayline.schemas.errors import UserError
from assayline.schemas.events import encode

Declared = tuple[list[bytes], str]
"""The events, and what to tell the person."""


def _known(crawl: str, index: Contents) -> str:
    if crawl not in index.records:
        nearest = difflib.get_close_matches(crawl, index.records, n=1)
        raise UserError(f"the ledger has no crawl {crawl!r}" + "".join(f"; did you mean {name!r}?" for name in nearest))
    return crawl


def expect(cells: Cells, crawl: str, size: int) -> Declared:
    have = Contents.read(cells).records.get(crawl, 0)
    state = "so it is closed" if have >= size else "and its hits are held to the limit for that size as they arrive"
    return [expect_event(crawl, size)], f"{crawl} has {have:,} of {size:,} records, {state}."


def sample_of(cells: Cells, size: int | None) -> list[bytes]:
    """The records are a uniform sample of a corpus of `size`. With None, what was declared before must still fit."""
    index = Contents.read(cells)
    have, before = sum(index.records.values()), int(index.rows["state"].get("sample_of", 0))
    if (whole := before or have if size is None else size) < have:
        raise UserError(f"{have:,} documents cannot be a sample of {whole:,}; give --sample-of the whole corpus's size")
    return [] if size in (None, before) else [encode("sample_of", size=whole)]


def close(cells: Cells, crawls: Sequence[str] | None) -> Declared:
    """These crawls, or with None all that are open."""
    index = Contents.read(cells)
    chosen = (
        sorted(index.records.keys() - index.closed) if crawls is None else [_known(crawl, index) for crawl in crawls]
    )
    return close_events([(crawl, None) for crawl in chosen]), f"Crawls closed: {len(chosen):,}."


def acknowledge(
    cells: Cells, targets: Sequence[str] | None, finding: str | None, note: str | None, now: float
) -> Declared:
    """The open incidents with these ids or in these crawls, or with None all."""
    counts = CrawlCounts(cells, guarded_only=True)
    found = incidents(counts, standing_alarms(counts, counts.guards(), now))
    if finding is not None:
        if all(incident["finding"] != finding for incident in found):
            counts.series_of(finding)
        found = [incident for incident in found if incident["finding"] == finding]
    for target in targets or ():
        if all(target not in (incident["id"], incident["crawl"]) for incident in found):
            raise UserError(f"no incident has the id or the crawl {target!r}; `assayline ledger` lists them")
    chosen = [
        incident
        for incident in found
        if incident["open"] and (targets is None or {incident["id"], incident["crawl"]} & {*targets})
    ]
    return [ack_event(incident["id"], note, now) for incident in chosen], f"Incidents acknowledged: {len(chosen):,}."


def repin(cells: Cells, findings: Sequence[str] | None, crawl: str | None) -> Declared:
    """Accepts the closed crawls up to `crawl`, or up to the newest, as normal for these findings or for all."""
    counts = CrawlCounts(cells)
    if crawl is not None and _known(crawl, counts.index) not in counts.index.closed:
        raise UserError(f"{crawl} is still open, and only closed crawls can be a reference")
    events, said = [], []
    for finding in findings or counts.findings:
        series = counts.series_of(finding)
        closed = [name for name in counts.measured_crawls(series) if name in counts.index.closed]
        if len(closed) >= WARM_UP:
            events.append(repin_event(series, crawl or closed[-1]))
            said.append(f"{finding}: later crawls are held to those up to {crawl or closed[-1]}, as they are.")
        elif findings:
            raise UserError(f"{finding} has {len(closed)} closed crawls, and a reference needs {WARM_UP}")
    return events, "\n".join(said) or "No finding has enough closed crawls for a reference."
