"""Files to the candidates topic, each record once however often the command is run."""

import asyncio
import json
import random
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import xxhash

from assayline.agents.candidate import SOURCE_HEADER
from assayline.agents.results import Results
from assayline.agents.threads import unattended
from assayline.ledger.events import expect_event
from assayline.schemas.config import Config
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.record import DEFAULT, Parser
from assayline.streams.feed import Changed, Feed, Part
from assayline.streams.inputs import expand, identity
from assayline.streams.kafka_store import KafkaStore
from assayline.streams.store import Message, Writes

_PART_RECORDS = 4000
_PART_BYTES = 4 * 2**20
_RUNS = 4


@dataclass
class Published:
    sent: int = 0
    earlier: int = 0
    """Records that an earlier try had sent."""
    crawls: Counter[str] = field(default_factory=Counter)
    """Records of each crawl in these files, whenever they were sent."""


async def publish_files(
    config: Config,
    inputs: Sequence[str],
    again: bool,
    complete: bool,
    show: Callable[[int, float | None], None],
) -> Published:
    locations = expand(inputs)
    async with KafkaStore(config).opened(create=True) as store:
        publisher = _Publisher(config, store, show)
        for done, location in enumerate(locations):
            await publisher.publish(location, again, done, len(locations))
        if complete:
            await publisher.declare_whole()
    return publisher.published


def publish_records(results: Results, records: Iterable[Mapping[str, Any] | bytes]) -> int:
    if not isinstance(store := results.store, KafkaStore):
        raise UserError("a folder takes no candidates; use `assayline run`")
    sent, part, size = 0, list[Message](), 0
    with results.using(store.writer(f"api-{uuid.uuid4().hex}")) as writer:
        for record in chain(records, [None]):
            if record is not None:
                raw = _encoded(record, f"record {sent + len(part) + 1}")
                _check_size(store, raw, f"record {sent + len(part) + 1}")
                part.append((None, raw, ()))
                size += len(raw)
            if part and (record is None or len(part) >= _PART_RECORDS or size >= _PART_BYTES):
                results.call(writer.commit(_spread(part)))
                sent, part, size = sent + len(part), [], 0
    return sent


def _encoded(record: Mapping[str, Any] | bytes, name: str) -> bytes:
    if isinstance(record, bytes):
        return record
    try:
        # The standard encoder, since orjson would write NaN as null and refuse a long integer.
        return json.dumps(dict(record), ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} cannot be written as JSON: {error}") from None


def _check_size(store: KafkaStore, raw: bytes, source: str) -> None:
    if len(raw) > store.topics.max_bytes["candidates"] - 2**10:
        raise UserError(
            f"{source}: {len(raw):,} bytes is more than the topic {store.topics.names['candidates']} takes. "
            "Shorten or remove that record"
        )


def _spread(messages: Sequence[Message]) -> Writes:
    """In a few runs, since a few large batches cost far less than many small ones."""
    writes, first, run = Writes(), random.randrange(2**16), len(messages) // _RUNS + 1
    for start in range(0, len(messages), run):
        writes.logs["candidates", first + start // run] += messages[start : start + run]
    return writes


class _Publisher:
    def __init__(self, config: Config, store: KafkaStore, show: Callable[[int, float | None], None]) -> None:
        self._parser = Parser(config.format, config.fields)
        self._store = store
        self._show = show
        self.published = Published()

    async def publish(self, location: str, again: bool, done: int, files: int) -> None:
        feed = await unattended(Feed, location, self._parser.paths)
        # The same name with another first record is another file.
        name = f"publish-{xxhash.xxh3_64_hexdigest(f'{identity(location)} {feed.opening}'.encode())}"
        async with self._store.writer(name) as writer:
            progress = (await self._store.state()).get(name)
            crawls = Counter[str](progress["crawls"] if progress else {})
            try:
                await unattended(feed.skip, None if again else progress)
            except Changed as error:
                raise UserError(
                    f"{error}, which were published. Publish the new ones as another file, or all with --again"
                ) from None
            self.published.earlier += feed.taken
            parts = (self._writes(feed, part, name, crawls) for part in feed.parts(lambda: _PART_RECORDS, _PART_BYTES))
            async for count, writes in _read_ahead(parts):
                await writer.commit(writes)
                self.published.sent += count
                share = feed.input.share()
                self._show(self.published.sent + self.published.earlier, share and (done + share) / files)
            self.published.crawls += crawls

    def _writes(self, feed: Feed, part: Part, name: str, crawls: Counter[str]) -> tuple[int, Writes]:
        messages: list[Message] = []
        for line, raw in part.rows:
            source = f"{feed.place} {line}"
            _check_size(self._store, raw, source)
            crawls[self._crawl(raw)] += 1
            messages.append((None, raw, [(SOURCE_HEADER, source.encode())]))
        writes = _spread(messages)
        writes.state[name] = {**part.progress, "crawls": dict(crawls)}
        return len(part.rows), writes

    def _crawl(self, raw: bytes) -> str:
        with suppress(BadRecord):
            return self._parser.parse(raw).name("crawl")
        return DEFAULT

    async def declare_whole(self) -> None:
        """A crawl's size is all that `publish` ever sent of it: these files may be its last shards."""
        async with self._store.writer("publish") as writer:
            sizes = _sizes(await self._store.state())
            events = [expect_event(crawl, sizes[crawl]) for crawl in self.published.crawls]
            await writer.commit(Writes().add_events(events))


def _sizes(state: Mapping[str, Any]) -> Counter[str]:
    sizes = Counter[str]()
    for key, progress in state.items():
        if key.startswith("publish-"):
            sizes.update(progress["crawls"])
    return sizes


async def _read_ahead(parts: Iterator[tuple[int, Writes]]) -> AsyncIterator[tuple[int, Writes]]:
    """Reads the next part while the last one is sent."""
    reading = asyncio.ensure_future(unattended(next, parts, None))
    while part := await reading:
        reading = asyncio.ensure_future(unattended(next, parts, None))
        yield part
