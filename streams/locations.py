"""Where each run and crawl lies in the routes, and each key in the log `texts`.

The log `locations` holds blocks. Each says that a stretch of a log holds nothing but certain names, which stays true
for ever. A reader passes over only what a block rules out, so a missing block costs time and never a record.
"""

import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import orjson
from xxhash import xxh32_intdigest

from assayline.schemas.envelope import check_version, unpack
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import VerdictDict
from assayline.streams.store import Chunk, Log, Message, Positions, Store

VERSION = 1
BLOCK_RECORDS, BLOCK_BYTES = 4096, 16 * 2**20
"""A block of a route ends once it has either."""
_SKIPPED, _PLAIN = rb'"[^"]*+"', rb'"[^"\\]*+"'
"""The first is far quicker. If it stops at an escaped quote, what follows in valid JSON cannot be the next key."""
_NAMES = re.compile(
    rb'\{"verdict":\{"version":1,"id":%b,"uid":%b,"revision":\d++,"route":%b,"crawl":(%b,"run_id":%b),'
    % (_SKIPPED, _SKIPPED, _SKIPPED, _PLAIN, _PLAIN)
)
"""How nearly every envelope starts. Any other is unpacked."""
NameHashes = frozenset[int]
"""Hashes of names. Two names with one hash only make a reader look in vain."""


def _mark(kind: bytes, name: bytes) -> int:
    return xxh32_intdigest(kind + name)


def key_marks(keys: Iterable[bytes | None]) -> NameHashes:
    return frozenset(_mark(b"key:", key or b"") for key in keys)


def output_marks(envelopes: Sequence[bytes | None]) -> NameHashes | None:
    """None if one of them is not ours, and so must always be read."""
    found = [_NAMES.match(envelope or b"") for envelope in envelopes]
    names = [spelled[1:-1].split(b'","run_id":"') for spelled in {match[1] for match in found if match}]
    if None in found:
        try:
            verdicts = [unpack(raw or b"").verdict for raw, match in zip(envelopes, found, strict=True) if not match]
            names += [[verdict["crawl"].encode(), verdict["run_id"].encode()] for verdict in verdicts]
        except (UserError, ValueError, LookupError, AttributeError):
            return None
    return frozenset(mark for crawl, run in names for mark in (_mark(b"crawl:", crawl), _mark(b"run:", run)))


class Only(NamedTuple):
    """Records of one of these runs and one of these crawls. A part that is empty leaves none out."""

    runs: Collection[str] = ()
    crawls: Collection[str] = ()

    def holds(self, verdict: VerdictDict) -> bool:
        return (not self.runs or verdict["run_id"] in self.runs) and (
            not self.crawls or verdict["crawl"] in self.crawls
        )

    def needs(self) -> list[NameHashes]:
        """A block that may hold such a record has a mark of each of these sets."""
        kinds = ((b"run:", self.runs), (b"crawl:", self.crawls))
        return [
            frozenset(_mark(kind, name.encode(errors="replace")) for name in names) for kind, names in kinds if names
        ]


EVERY = Only()


class LogBlock(NamedTuple):
    start: int
    end: int
    marks: Collection[int] | None
    """None where it may hold anything."""


class Blocks:
    """Makes the blocks of one partition from stretches whose whole content is known."""

    def __init__(self, store: str, log: Log, partition: int) -> None:
        self._place = {"version": VERSION, "store": store, "log": log, "partition": partition}
        self._share = 16 if log == "texts" else 1  # Texts are asked for one by one, so their blocks are smaller.
        self._start = self.end = self._records = self._bytes = 0
        self._marks: set[int] | None = set()
        self._made: list[Message] = []

    def add(self, start: int, end: int, marks: NameHashes | None, records: int, size: int) -> None:
        """A stretch that does not adjoin the last one drops the unfinished block, since anything may lie between."""
        if start != self.end:
            self._begin(start)
        if marks is None:
            self._marks = None
        elif self._marks is not None:
            self._marks |= marks
        self.end, self._records, self._bytes = end, self._records + records, self._bytes + size
        if self._records * self._share >= BLOCK_RECORDS or self._bytes * self._share >= BLOCK_BYTES:
            self.finish()

    def finish(self) -> None:
        if self.end > self._start:
            marks = None if self._marks is None else sorted(self._marks)
            block = self._place | {"start": self._start, "end": self.end, "marks": marks}
            self._made.append((None, orjson.dumps(block), ()))
        self._begin(self.end)

    def take(self) -> list[Message]:
        """The finished blocks, for the log `locations`."""
        made, self._made = self._made, []
        return made

    def _begin(self, start: int) -> None:
        self._start = self.end = start
        self._marks, self._records, self._bytes = set(), 0, 0


class Locations:
    """A store's blocks, as far as they have been read. Those of `texts` take most of the room, so it can do without."""

    def __init__(self, store: Store, texts: bool = True) -> None:
        self._store = store
        self._texts = texts
        self._id = ""
        self._read: Positions = {}
        self._blocks: defaultdict[tuple[Log, int], list[LogBlock]] = defaultdict(list)

    async def catch_up(self) -> "Locations":
        store = self._store
        ends = await store.ends("locations", settled=True)
        if self._id != store.id:  # A folder can be replaced under its reader.
            self._id, self._read, self._blocks = store.id, {}, defaultdict(list)
        if ends:
            starts = {at: max(start, self._read.get(at, 0)) for at, start in (await store.starts("locations")).items()}
            async for chunk in store.read("locations", starts, ends):
                wanted = (entry.value for entry in chunk.entries if self._texts or b'"log":"texts"' not in entry.value)
                for block in map(orjson.loads, wanted):
                    check_version(block["version"], VERSION, "the index of locations")
                    if block["store"] == store.id:  # The topic may have outlived an earlier pipeline.
                        found = LogBlock(block["start"], block["end"], block["marks"])
                        self._blocks[block["log"], block["partition"]].append(found)
                self._read[chunk.partition] = chunk.next
        return self

    def stretches(self, log: Log, partition: int, within: range, needs: Sequence[NameHashes]) -> list[range]:
        """What is left of `within` without the blocks that lack one of the `needs`, in order."""
        blocks = self._blocks[log, partition]
        lacking = (b for b in blocks if b.marks is not None and any(marks.isdisjoint(b.marks) for marks in needs))
        return list(_without(within, lacking))

    def unknown(self, log: Log, partition: int, within: range) -> list[range]:
        """What no block describes."""
        return list(_without(within, self._blocks[log, partition]))

    async def read(
        self, log: Log, starts: Positions, ends: Positions, needs: Sequence[NameHashes]
    ) -> AsyncGenerator[Chunk, None]:
        """As the store reads, but passing over what cannot meet the `needs`."""
        for partition, end in sorted(ends.items()):
            for stretch in self.stretches(log, partition, range(starts.get(partition, 0), end), needs):
                async for chunk in self._store.read(log, {partition: stretch.start}, {partition: stretch.stop}):
                    yield chunk


async def reader_of(store: Store, only: Only) -> Callable[[Log, Positions, Positions], AsyncGenerator[Chunk, None]]:
    """Reads routes, passing over the blocks that hold none of these records. Others that lie among them are given."""
    if not (needs := only.needs()):
        return store.read
    return partial((await Locations(store, texts=False).catch_up()).read, needs=needs)


def _without(within: range, blocks: Iterable[LogBlock]) -> Iterator[range]:
    position = within.start
    for start, end in sorted((block.start, block.end) for block in blocks):
        if position < (stop := min(start, within.stop)):
            yield range(position, stop)
        position = max(position, end)
    if position < within.stop:
        yield range(position, within.stop)
