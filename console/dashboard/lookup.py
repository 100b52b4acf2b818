"""Looks up the records that viewers have chosen. Those who ask the same share one search, and one runs at a time."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache, partial
from typing import Generic, NamedTuple, TypeVar

from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import holds_scan
from assayline.console.dashboard.choice import Viewing
from assayline.console.dashboard.tail import REJECTING, RecordPage, Tail, Wanted
from assayline.console.dashboard.whole import Whole, whole
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import ROUTES, Route

logger = logging.getLogger(__name__)
Value = TypeVar("Value")
_PAGES, _RECORDS = 128, 8
"""How many answers are remembered."""
_RECHECK = 0.25
_PATIENCE = 1
"""A search that takes more seconds than this goes on, and the page shows its result on a later update."""


class SearchResult(NamedTuple, Generic[Value]):
    """Neither is there while the first search runs."""

    value: Value | None = None
    problem: str = ""


class Found(NamedTuple):
    """What a choice asks for beyond the readings that everyone shares."""

    pages: dict[Route, SearchResult[RecordPage]]
    record: SearchResult[Whole] | None = None
    scan: bool = False


class _Search(Generic[Value]):
    """Runs on a thread that nothing waits for, since Kafka may be away."""

    def __init__(self, find: Callable[[Value | None], Value]) -> None:
        self._find = find
        self._answer = SearchResult[Value]()
        self._done: asyncio.Future[None] | None = None
        self._began = 0.0

    async def answer(self) -> SearchResult[Value]:
        if self._done is None or (self._done.done() and time.monotonic() > self._began + _RECHECK):
            done = Future[None]()
            self._done, self._began = asyncio.wrap_future(done), time.monotonic()
            threading.Thread(target=self._run, args=[done], daemon=True).start()
        await asyncio.wait([self._done], timeout=max(0, self._began + _PATIENCE - time.monotonic()))
        return self._answer

    def _run(self, done: Future[None]) -> None:
        try:
            self._answer = SearchResult(self._find(self._answer.value))
        except Exception as error:
            if str(error) != self._answer.problem and not isinstance(error, UserError | OSError):
                logger.warning("cannot read the records: %s", error, exc_info=True)
            self._answer = self._answer._replace(problem=str(error))
        done.set_result(None)


class Lookup:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._folder_id = None if results.live else results.store.id
        self._scan = holds_scan(results)
        self._tail = Tail(results, _RECHECK)
        self._turn = threading.Lock()
        self._page = lru_cache(_PAGES)(lambda wanted: self._search(partial(self._tail.page, wanted)))
        self._record = lru_cache(_RECORDS)(lambda *address: self._search(partial(whole, results, self._tail, *address)))

    async def found(self, choice: Viewing) -> Found:
        if self._scan:
            return Found({}, scan=True)
        routes = [route for route in ROUTES if route == choice.route] or (REJECTING if choice.narrowed else ())
        wanted = [Wanted(route, choice.run, choice.reason, choice.crawl, choice.after) for route in routes]
        pages = asyncio.gather(*(self._page(each).answer() for each in wanted))
        record = await self._record(choice.record, choice.seek).answer() if choice.record else None
        return Found(dict(zip(routes, await pages, strict=True)), record)

    def _search(self, find: Callable[[Value | None], Value]) -> _Search[Value]:
        def in_turn(before: Value | None) -> Value:
            with self._turn:
                self._results.connect()
                self._tail.catch_up()
                if self._folder_id and self._results.store.id != self._folder_id:
                    raise UserError("the folder now holds another run")
                return find(before)

        return _Search(in_turn)
