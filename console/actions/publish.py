"""Files to the candidates topic, each record once however often the command is run and wherever the file is.

A record is known by its bytes. The third copy of a line in a file is sent if fewer than three have been sent.
"""

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from assayline.agents.candidate import SOURCE_HEADER
from assayline.console.actions.publish_upgrade import OldProgress
from assayline.console.actions.sending import PART_BYTES, PART_RECORDS, check_size, spread
from assayline.ledger.log.events import expect_event
from assayline.ledger.selectors.crawl_names import CrawlNames
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import BadRecord, Unavailable
from assayline.schemas.record import DEFAULT, Parser, name_in
from assayline.schemas.record_columns import ParsedBatch
from assayline.streams.files.feed import Feed, Part
from assayline.streams.files.inputs import identity, inputs_for
from assayline.streams.kafka.brokers import PATIENCE
from assayline.streams.kafka.fingerprints import Fingerprints, Multiset, fingerprints
from assayline.streams.kafka.receipts import FILES, Receipt, Sent
from assayline.streams.kafka.store import KafkaStore
from assayline.streams.store import Message, Writer, Writes
from assayline.streams.threads import unattended

logger = logging.getLogger(__name__)


@dataclass
class Published:
    sent: int = 0
    earlier: int = 0
    """Records that had been sent before, from whichever file."""
    crawls: Counter[str] = field(default_factory=Counter)
    """Records of each crawl in these files, whenever they were sent."""
    unfinished: list[str] = field(default_factory=list)
    """The places of half-written last lines, which were left for a later try."""


async def publish_files(
    config: Config,
    inputs: Sequence[str],
    again: bool,
    complete: bool,
    show: Callable[[int, float | None], None],
) -> Published:
    locations = inputs_for(config, inputs)
    async with KafkaStore(config).opened(create=True) as store, AsyncExitStack() as holding:
        publisher = _Publisher(config, store, holding, again)
        await publisher.recall()
        published = publisher.published
        for done, location in enumerate(locations):
            async for share in publisher.publish(location, whole=complete):
                show(published.sent + published.earlier, share and (done + share) / len(locations))
        if complete:
            await publisher.declare_whole()
    return published


class _Records(NamedTuple):
    """A part of a file, ready to be compared with what was sent."""

    messages: list[Message]
    crawls: list[str]
    fingerprints: Fingerprints
    copies_before: NDArray[np.int64]
    """How many identical records stand before each one in its file."""
    sent_by_old_release: NDArray[np.bool_]


class _Publisher:
    def __init__(self, config: Config, store: KafkaStore, holding: AsyncExitStack, again: bool) -> None:
        self._parser = Parser(config.format, config.fields)
        self._crawl_names = CrawlNames(config)
        self._store = store
        self._holding = holding
        self._again = again
        self._writer: Writer | None = None
        self._sent = Sent(store, FILES)
        self._old = OldProgress({})
        self.published = Published()

    async def recall(self) -> None:
        self._old = await OldProgress.upgraded(self._store)
        await self._sent.catch_up()

    async def publish(self, location: str, whole: bool) -> AsyncIterator[float | None]:
        """Gives the share of the file that is done after each part."""
        feed = await unattended(Feed, location, self._parser.paths, whole)
        async for records in _read_ahead(self._read(feed)):
            sent = await self._send(records, identity(location))
            self.published.sent += sent
            self.published.earlier += len(records.messages) - sent
            self.published.crawls.update(records.crawls)
            yield feed.input.share()
        if feed.unfinished:
            self.published.unfinished.append(feed.unfinished)

    def _read(self, feed: Feed) -> Iterator[_Records]:
        seen = Multiset()
        old_records, parts = self._old.sent_start(feed.parts(lambda: PART_RECORDS, PART_BYTES))
        for part in parts:
            prints = fingerprints(raw for _, raw in part.rows)
            crawls = self._crawls([raw for _, raw in part.rows])
            old = np.arange(part.first, part.first + len(part.rows)) < old_records
            yield _Records(self._messages(feed, part), crawls, prints, seen.number(prints), old)

    def _messages(self, feed: Feed, part: Part) -> list[Message]:
        messages: list[Message] = []
        for line, raw in part.rows:
            source = f"{feed.place} {line}"
            check_size(self._store, raw, source)
            messages.append((None, raw, [(SOURCE_HEADER, source.encode())]))
        return messages

    def _crawls(self, raws: list[bytes]) -> list[str]:
        records = ParsedBatch(raws, self._parser)
        self._crawl_names.fill_batch(records)
        return list(map(_crawl_named, records.column("crawl")))

    async def _send(self, records: _Records, file: str) -> int:
        """Sends those that are new, in one transaction with their receipt, and says how many."""
        deadline, receipt = time.monotonic() + PATIENCE, None
        # A commit that went unanswered was made if its receipt turns up.
        while not (receipt and receipt.id in self._sent.receipts):
            new = records.copies_before >= self._sent.records.counts(records.fingerprints)
            if not (new.any() or self._again):
                return 0
            try:
                if self._writer is None:
                    await self._take_turn()
                    continue
                chosen = ((new & ~records.sent_by_old_release) | self._again).tolist()
                receipt = Receipt(FILES, records.fingerprints[new], Counter(compress(records.crawls, chosen)), file)
                await self._writer.commit(receipt.added_to(spread(list(compress(records.messages, chosen)))))
                self._sent.count(receipt)
            except Unavailable:
                if await self._wait_for_turn():
                    deadline = time.monotonic() + PATIENCE
                elif time.monotonic() > deadline:
                    raise
        return sum(receipt.crawls.values())

    async def _take_turn(self) -> None:
        """All commands share one writer's name, so a commit succeeds only if no other has sent since this call."""
        writer = await self._holding.enter_async_context(self._store.writer("publish"))
        await self._sent.catch_up()
        self._writer = writer

    async def _wait_for_turn(self) -> bool:
        """Waits while another command that took the writer is sending, and says whether one was."""
        self._writer, waited = None, False
        await self._holding.aclose()
        while True:
            await asyncio.sleep(random.uniform(0.5, 1.5))
            if not await self._sent.catch_up():
                return waited
            if not waited:
                logger.warning("another `publish` is sending to this pipeline; this one goes on after it")
            waited = True

    async def declare_whole(self) -> None:
        """A crawl's size is all that `publish` ever sent of it: these files may be its last shards."""

        async def declare(_: object) -> Writes:
            await self._sent.catch_up()
            sizes = self._sent.crawls + self._old.crawls
            return Writes().add_events(
                [expect_event(crawl, sizes[crawl]) for crawl in self.published.crawls if sizes[crawl]]
            )

        await self._store.agree(declare)


def _crawl_named(value: object) -> str:
    try:
        return name_in("crawl", value)
    except BadRecord:
        return DEFAULT


async def _read_ahead(parts: Iterator[_Records]) -> AsyncIterator[_Records]:
    """Reads the next part while the last one is sent."""
    reading = asyncio.ensure_future(unattended(next, parts, None))
    while part := await reading:
        reading = asyncio.ensure_future(unattended(next, parts, None))
        yield part
