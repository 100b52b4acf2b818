"""Gives records that are read one by one their crawl, and makes sure that `fields.crawl` finds one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from assayline.ledger.selectors.crawl_names import CrawlNames
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.formats import crawl_expression
from assayline.schemas.record import Parser, Record
from assayline.streams.batching import batched
from assayline.streams.files.inputs import Input, can_be_read_again

_PART_RECORDS, _PART_BYTES = 500, 2**22


def with_crawls(config: Config, records: Iterable[Record]) -> Iterator[Record]:
    """The same records, each with the `crawl` that the pipeline would give it."""
    names = CrawlNames(config)
    for part in batched(records, lambda record: len(record.raw), _PART_RECORDS, _PART_BYTES):
        names.fill(part)
        yield from part


def check_crawl_is_found(config: Config, locations: Sequence[str]) -> None:
    """A slip in the expression would pool a whole corpus as one crawl. Reads only until a record has one."""
    if crawl_expression(config.fields) is None or not all(map(can_be_read_again, locations)):
        return
    last = None
    for last in with_crawls(config, _readable(config, locations)):
        if last.data.get("crawl") not in (None, ""):
            return
    if last:
        names = ", ".join(repr(name) for name in list(last.data)[:30] if name != "crawl")
        raise UserError(
            f"fields.crawl, {config.fields['crawl']!r}, gives no record a crawl; correct it or leave it out. "
            f"The last record has the fields {names}"
        )


def _readable(config: Config, locations: Sequence[str]) -> Iterator[Record]:
    parser = Parser(config.format, config.fields)
    for location in locations:
        for _, raw in Input(location, parser.paths):
            with suppress(BadRecord):
                yield parser.parse(raw)
