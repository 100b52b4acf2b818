"""What a pipeline has decided, live or in a folder, for callers that are not asynchronous."""

import asyncio
import logging
import threading
import uuid
from collections.abc import AsyncGenerator, Awaitable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import uvloop

from assayline.agents.origin import find_origin, remembered, remembered_config
from assayline.agents.upkeep.snapshots import Snapshots
from assayline.agents.upkeep.tally import catch_up
from assayline.ledger.log.snapshots import is_part
from assayline.schemas.cells import Cells
from assayline.schemas.config.pipeline import Config, config_path, load_config
from assayline.schemas.envelope import Output
from assayline.schemas.errors import UserError
from assayline.schemas.record import Parser, Record
from assayline.schemas.revision import Revision
from assayline.schemas.verdict import ROUTES, Route
from assayline.schemas.worker_status import WorkerStatus
from assayline.streams import routes as outputs
from assayline.streams.folder.store import CHECKPOINT, Folder
from assayline.streams.store import Store, Writes
from assayline.streams.tables import MemoryTable, Table

if TYPE_CHECKING:
    from assayline.streams.kafka.store import KafkaStore
    from assayline.streams.redis.table import RedisTable

logger = logging.getLogger(__name__)
T = TypeVar("T")


class Results:
    """Its event loop runs on a thread of its own, so it can be called from any thread, and from a notebook."""

    store: Store
    other_config: Path | None = None
    """A configuration file that the user may have meant, but that is not known to be this folder's."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.position = 0
        """How much of the ledger log the last `cells()` held. While it stays the same, so do the cells."""
        self._parser = Parser(config.format, config.fields)
        self._table: Table | None = None
        self._stack = AsyncExitStack()
        self._calls: set[asyncio.Task[object]] = set()
        self._closed = False
        self._connecting = threading.Lock()
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="results", daemon=True)
        self._thread.start()

    @property
    def live(self) -> bool:
        return not isinstance(self.store, Folder)

    @property
    def kafka(self) -> "KafkaStore":
        """The store of a pipeline that is `live`."""
        from assayline.streams.kafka.store import KafkaStore

        assert isinstance(self.store, KafkaStore)
        return self.store

    def connect(self, create: bool = False) -> None:
        """Opens a live pipeline's topics, unless they are open. After a failure it may be called again."""
        with self._connecting:
            if self.live and not self.store.id:
                self.enter(self.kafka.opened(create))

    def cells(self, settled: bool = False) -> Cells:
        """With `settled`, it does not wait for open transactions, and may lack what was committed after one."""
        if self._table is None:
            self._table = self._redis() if self.live else MemoryTable()
        self.position = self.call(catch_up(self.store, self._table, settled))
        return self._table

    def events(self) -> Iterator[bytes]:
        """The whole log, without its snapshots."""
        for chunk in self.each(self.store.read("ledger", {}, self.call(self.store.ends("ledger")))):
            yield from (entry.value for entry in chunk.entries if not is_part(entry.value))

    def append(self, events: Sequence[bytes], texts: Mapping[str, bytes | None] = {}) -> None:
        """All or nothing. A text of None is erased."""
        self.commit(Writes(texts=dict(texts)).add_events(events))

    def commit(self, writes: Writes) -> None:
        with self.using(self.store.writer(f"command-{uuid.uuid4().hex}")) as writer:
            self.call(writer.commit(writes))
            if not self.live:
                self.call(Snapshots(self.store).take_if_due(writer))

    def texts(self, keys: Collection[str]) -> dict[str, bytes]:
        return self.call(self.store.texts(keys))

    def latest(self, *routes: Route, at: outputs.Cut | None = None) -> Iterator[Output]:
        """The outputs that stand, on these routes or on all."""
        routes = routes or ROUTES
        for part in self.each(outputs.latest(self.store, routes, at or self.call(outputs.cut(self.store, routes)))):
            yield from part

    def record(self, output: Output) -> Record:
        return self._parser.parse_decided(output.raw, output.verdict["crawl"])

    def revise(self, revisions: Iterable[tuple[Output, Revision]]) -> int:
        """Has these records decided again, and says how many. Asking twice for one revision asks once."""
        from assayline.console.actions.revise import revise

        return self.call(revise(self.config, self.store, iter(revisions)))

    def workers(self) -> dict[str, WorkerStatus]:
        """Each worker's latest word on itself."""
        return self._redis().workers() if self.live else {}

    def lag(self) -> dict[str, int]:
        return self.call(self.kafka.lag()) if self.live else {}

    def call(self, work: Awaitable[T]) -> T:
        if self._closed:  # A reader on another thread can outlive an interrupted command.
            raise UserError("these results are closed")

        async def awaited() -> T:
            task = asyncio.current_task()
            assert task
            self._calls.add(task)
            try:
                return await work
            finally:
                self._calls.discard(task)

        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def each(self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        """One that is left unfinished is closed by the loop."""
        while (item := self.call(anext(items, None))) is not None:
            yield item

    def enter(self, resource: AbstractAsyncContextManager[T]) -> T:
        return self.call(self._stack.enter_async_context(resource))

    @contextmanager
    def using(self, resource: AbstractAsyncContextManager[T]) -> Iterator[T]:
        stack = AsyncExitStack()
        try:
            yield self.call(stack.enter_async_context(resource))
        finally:
            self.call(stack.aclose())

    def close(self) -> None:
        async def close() -> None:
            # A call that Ctrl-C cut short is still cleaning up, and has a checkpoint to write.
            interrupted = [call for call in self._calls if call.cancelling()]
            await asyncio.gather(*interrupted, return_exceptions=True)
            self._closed = True
            await self._loop.shutdown_asyncgens()
            await self._stack.aclose()

        self.call(close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _redis(self) -> "RedisTable":
        from assayline.streams.redis.table import RedisTable

        if not isinstance(self._table, RedisTable):
            self._table = self._stack.enter_context(closing(RedisTable(self.config.name, self.store.id)))
        return self._table


@contextmanager
def open_results(
    config_file: Path | None, from_dir: Path | None, *, create: bool = False, reread: bool = False, connect: bool = True
) -> Iterator[Results]:
    """The live pipeline, whose topics are made if `create`; or a folder. Without `connect`, the caller connects.

    A folder remembers its configuration. With `reread`, the file that it came from is read again if it can be
    found. The working folder's is never taken in its place.
    """
    folder = Folder(from_dir) if from_dir else None
    config, other_config = _settings(config_file, folder, reread)
    with closing(Results(config)) as results:
        results.other_config = other_config
        if folder:
            results.store = folder
        else:
            from assayline.streams.kafka.store import KafkaStore

            results.store = KafkaStore(results.config)
        if connect:
            results.connect(create)
        yield results


@contextmanager
def create_results(config: Config, out_dir: Path, draft: bool = False) -> Iterator[Results]:
    """A new folder, held for writing."""
    if (out_dir / CHECKPOINT).exists() and any(Folder(out_dir).sizes.values()):
        raise UserError(f"{out_dir} already holds results; choose another --out")
    with closing(Results(config)) as results:
        results.store = Folder(out_dir, create=True, draft=draft)
        results.enter(results.store.writer())
        results.commit(Writes(state=remembered(config, None, out_dir)))
        yield results


def _settings(config_file: Path | None, folder: Folder | None, reread: bool) -> tuple[Config, Path | None]:
    """The configuration, and a file that the user may have meant instead."""
    if config_file or not folder or "settings" not in folder.values:
        return load_config(config_file), None
    file, doubted = find_origin(folder)
    if not reread:
        return remembered_config(folder, file), None
    config = load_config(file) if file else remembered_config(folder, None)
    if doubted:
        logger.warning(
            "%s is not known to be the configuration of %s; to use it, name it with -c", doubted, folder.path
        )
    return config, doubted or (None if file else config_path(None))
