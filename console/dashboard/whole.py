"""One record in full, with what it was found to resemble."""

from typing import NamedTuple

from assayline.console.actions.results import Results
from assayline.console.dashboard.reading import Block, blocks
from assayline.console.dashboard.tail import RecordPage, Tail, Wanted, suite_of
from assayline.schemas.envelope import Output
from assayline.schemas.errors import BadRecord
from assayline.schemas.verdict import VerdictDict


class Original(NamedTuple):
    """The accepted record that another one duplicates."""

    id: str
    search: RecordPage
    blocks: list[Block]
    """Empty if this step of the search did not find it."""


class Whole(NamedTuple):
    verdict: VerdictDict
    blocks: list[Block]
    raw: str
    replaced: bool
    match: Original | None


def whole(results: Results, tail: Tail, place: str, seek: str, before: Whole | None) -> Whole:
    """The search for a duplicate's match starts at `seek`. What was read `before` is not read again."""
    if before is None:
        output = tail.at(place)
        match = _match(results, tail, output, seek)
        before = Whole(output.verdict, _blocks(results, output), output.raw.decode(errors="replace"), False, match)
    return before._replace(replaced=not tail.stands(before.verdict["uid"], before.verdict["revision"]))


def _blocks(results: Results, output: Output) -> list[Block]:
    try:
        record = results.record(output)
    except BadRecord:
        return [Block("code", "unreadable", output.raw.decode(errors="replace"))]
    return blocks(record.data, record.mapped)


def _match(results: Results, tail: Tail, output: Output, seek: str) -> Original | None:
    # Contamination names an item of a benchmark, which its message quotes.
    ids = (reason.get("match") for reason in output.verdict["reasons"] if "benchmark" not in reason)
    id = next((id for id in ids if isinstance(id, str)), None)
    if id is None:
        return None
    search = tail.page(Wanted("accepted", after=seek, id=id, suite=suite_of(results, output), most=1))
    return Original(id, search, _blocks(results, tail.at(search.records[0].place)) if search.records else [])
