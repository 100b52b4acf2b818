"""Reads the pipeline in the background. Requests only look at the last readings, so many cost no more than one."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Generic, NamedTuple, TypeVar

from assayline.console.actions.results import Results
from assayline.console.dashboard.reporter import Reporter
from assayline.console.dashboard.tail import Rejected, Tail
from assayline.ledger.report.build import report
from assayline.ledger.report.shape import (
    LedgerReport,
)
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.verdict import Route
from assayline.schemas.worker_status import WorkerStatus
from assayline.streams.tables import MemoryTable

logger = logging.getLogger(__name__)
Value = TypeVar("Value")
LEDGER, WORKERS, RECORDS, LAG = "the ledger", "the workers' reports", "the rejected records", "the lag"
_PAUSE = 0.25
_RATE_SECONDS = 10
_MOST_BUSY_SECONDS = 20
_SILENT_SECONDS = 15
"""A worker reports once a second, and Kafka gives its partitions away after ten."""


class View(NamedTuple):
    """All that is shown, at one moment."""

    live: bool
    minute: int
    """The start of the last minute that the ledger covers, in Unix time."""
    ledger: LedgerReport
    rate: float | None
    """Records a second, over the last ten. None without a readable ledger and a running worker."""
    rejected: dict[Route, list[Rejected]]
    workers: dict[str, WorkerStatus]
    """Those that are known to be running."""
    lag: dict[str, int]
    blind: dict[str, str]
    """What cannot be read just now, and why."""
    old: Mapping[str, float] = {}
    """When each of those was last read, in Unix time. That reading stands in for it."""

    @property
    def known_lag(self) -> int | None:
        """None where it is old, or where a lag of 0 would say that an old total is complete."""
        lag = sum(self.lag.values())
        return None if LAG in self.blind or (LEDGER in self.blind and not lag) else lag

    def unread(self, what: str) -> bool:
        """Whether it has never been read. An empty value then holds its place, and must not be shown."""
        return what in self.blind and what not in self.old


class Reading(Generic[Value]):
    """A value that is read again and again, each on its own thread, so that one slow server holds up no other."""

    def __init__(self, what: str, read: Callable[[], Value], empty: Value, patience: float) -> None:
        self.what = what
        self.value = empty
        self.read_at: float | None = None
        self._read = read
        self._patience = patience
        self._due = -math.inf
        self._busy_since: float | None = None
        self._error: str | None = None

    def problem(self) -> str | None:
        # A read that is busy working out a burst has had its answer. One that waits for a server takes no CPU.
        since = self._busy_since
        busy = 0 if since is None or self._error else min(_MOST_BUSY_SECONDS, 2 * (time.process_time() - since))
        return (self._error or "no answer") if time.monotonic() > self._due + busy else None

    def refresh(self) -> None:
        began, self._busy_since = time.thread_time(), time.process_time()
        try:
            self.value = self._read()
        except Exception as error:
            self._error = str(error)
            raise
        finally:
            self._busy_since = None
        self.read_at, self._error = time.time(), None
        # A ledger that is slow to work out is not thereby out of reach.
        self._due = time.monotonic() + self._patience + 3 * (time.thread_time() - began)

    def repeat(self, stop: threading.Event) -> None:
        pause, logged = _PAUSE, None
        while not stop.wait(pause):
            began = time.thread_time()
            try:
                self.refresh()
            except Exception as error:
                if self._error != logged and not stop.is_set():
                    expected = isinstance(error, UserError | OSError)
                    logger.warning("cannot read %s: %s", self.what, error, exc_info=not expected)
            logged = self._error
            pause = max(_PAUSE, 2 * (time.thread_time() - began))  # A large ledger must not take a whole core.


class Roll:
    """Which workers are running. A report is timed by our clock from when it last changed, as theirs may differ."""

    def __init__(self, reports: Callable[[], dict[str, WorkerStatus]]) -> None:
        self._reports = reports
        self._heard: dict[str, tuple[float, float]] = {}

    def running(self) -> dict[str, WorkerStatus]:
        reports, now, heard = self._reports(), time.time(), {}
        for worker, status in reports.items():
            at, when = self._heard.get(worker, (status["at"], min(now, status["at"])))
            heard[worker] = status["at"], when if at == status["at"] else now
        self._heard = heard
        # The time of each report is blanked, so that the page is made again only when something else changes.
        return {
            worker: {**status, "at": 0}
            for worker, status in sorted(reports.items())
            if now - heard[worker][1] < _SILENT_SECONDS
        }


class Watch:
    """Keeps the latest readings of the ledger, the workers, the routes and the lag."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._store_id = results.store.id
        self._reported: tuple[tuple[int, int], LedgerReport] | None = None
        self._counts: deque[tuple[float, int]] = deque()
        self._rate = 0.0
        self._reporter = Reporter(results)
        self._ledger = self._reading(LEDGER, self._read_ledger, report(MemoryTable(), results.config, 0), 5)
        self._workers: Reading[dict[str, WorkerStatus]] = self._reading(WORKERS, Roll(results.workers).running, {}, 5)
        self._rejected: Reading[dict[Route, list[Rejected]]] = self._reading(RECORDS, Tail(results).newest, {}, 15)
        # It waits for open transactions, and that of a worker that was killed stays open for ten seconds.
        self._lag: Reading[dict[str, int]] = self._reading(LAG, results.lag, {}, 30)
        self._readings = (self._ledger, self._workers, self._rejected, self._lag)
        with suppress(Unavailable):  # A server that is away may come back. Any other fault stops the start.
            for reading in self._readings:
                reading.refresh()

    def view(self) -> View:
        # Problems are taken first, so that a reading that arrives meanwhile leaves no empty value unmarked.
        blind = {reading.what: problem for reading in self._readings if (problem := reading.problem())}
        old = {reading.what: reading.read_at for reading in self._readings if reading.what in blind and reading.read_at}
        workers = {} if WORKERS in blind else self._workers.value
        return View(
            self._results.live,
            int(old.get(LEDGER, time.time())) // 60 * 60,
            self._ledger.value,
            self._rate if workers and LEDGER not in blind else None,
            self._rejected.value,
            workers,
            self._lag.value,
            blind,
            old,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stop = threading.Event()
        threads = [threading.Thread(target=reading.repeat, args=[stop], daemon=True) for reading in self._readings]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:  # Not for long: one may be waiting for a server that is away.
                await asyncio.to_thread(thread.join, 0.5)

    def _reading(self, what: str, read: Callable[[], Value], empty: Value, patience: float) -> Reading[Value]:
        def connect_and_read() -> Value:
            self._results.connect()
            return read()

        return Reading(what, connect_and_read, empty, patience)

    def _read_ledger(self) -> LedgerReport:
        results, now = self._results, time.time()
        try:
            cells = results.cells(settled=True)
        finally:  # Reading on in another run's log may fail in any way, or not at all.
            if not results.live and results.store.id != self._store_id:
                raise UserError("the folder now holds another run; start `assayline serve` again")
        moment = (results.position, int(now // 60))
        if self._reported is None or self._reported[0] != moment:
            self._reported = moment, self._reporter.report(cells, now)
        self._count(self._reported[1]["totals"]["records"])
        return self._reported[1]

    def _count(self, records: int) -> None:
        now = time.monotonic()
        self._counts.append((now, records))
        while len(self._counts) > 2 and self._counts[0][0] < now - _RATE_SECONDS:
            self._counts.popleft()
        then, earlier = self._counts[0]
        self._rate = (records - earlier) / max(1, now - then)
