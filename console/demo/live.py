"""`assayline demo`: the sample through real servers and a real worker, with the dashboard beside them."""

import asyncio
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from assayline.agents.gates.validity import Validity
from assayline.console import listening
from assayline.console.actions import labelling
from assayline.console.actions.publish_calls import publish_records
from assayline.console.actions.results import Results, open_results
from assayline.console.dashboard import server
from assayline.console.dashboard.health import health
from assayline.console.dashboard.watch import Watch
from assayline.console.demo import sample
from assayline.console.views import ledger_text
from assayline.console.views.terminal import note, progress, say
from assayline.infra.stack import Stack
from assayline.ledger.log.events import expect_event
from assayline.ledger.report.build import report
from assayline.schemas import label_sheet
from assayline.schemas.config.gates import ValidityConfig
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Waits
from assayline.streams.files.csv import read_sheet, write_sheet
from assayline.streams.kafka.brokers import PATIENCE
from assayline.streams.kafka.store import KafkaStore
from assayline.streams.redis.table import RedisTable

_CRAWL_SECONDS = 0.7
_EARLY_LABELS = 24
"""After so many crawls, so that there is defect mass to watch while the rest arrive."""
_LABELS = 40
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def write_sample(folder: Path, crawls: int) -> None:
    count = sample.write(folder, crawls, _has_sandbox())
    say(f"Wrote {count:,} generated records and their assayline.yaml. Next:")
    say(f"  cd {shlex.quote(str(folder))}")
    say(f"  assayline run {sample.RECORDS_FILE} --out out")
    say("  assayline serve --from out")


def run(crawls: int, ports: Sequence[int], then_exit: bool) -> None:
    for stop in _STOPS:
        signal.signal(stop, _stop)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(ports))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="assayline-demo-")))
        config_file = folder / "assayline.yaml"
        # A name of its own, so that it meets neither the user's pipelines nor another demo.
        name = f"demo-{uuid.uuid4().hex[:8]}"
        config_file.write_text(sample.configuration(name, _has_sandbox(), "Generated records and labels."))
        stack.enter_context(_servers())
        results = stack.enter_context(open_results(config_file, None, create=True))
        stack.callback(_erase, results)
        check_worker = stack.enter_context(_worker(config_file))
        watch = stack.enter_context(
            results.using(server.serving(results, listener, flags=ledger_text.flags(config_file, None)))
        )
        say(f"The dashboard is at {listening.url_of(listener)}", style="bold")

        _Stream(results, watch, check_worker, folder / "sheet.csv").run(list(sample.generate(crawls)), not then_exit)

        flags = " --from out" if then_exit else ledger_text.flags(config_file, None)
        ledger_text.show(["", *ledger_text.overview(report(results.cells(), results.config, time.time()), flags)])
        say("\nThe records and their labels are generated.")
        if then_exit:
            say("The demo keeps nothing. To try the commands above on the same records, with no server:")
            say(f"  assayline demo --crawls {crawls} --write sample && cd sample")
            say(f"  assayline run {sample.RECORDS_FILE} --out out")
            return
        say(f"The dashboard is at {listening.url_of(listener)} until you press Ctrl-C.", style="bold")
        with suppress(SystemExit):
            while True:
                check_worker()
                time.sleep(0.5)


class _Stream:
    """Publishes the sample, and labels it as a curator would: with a drawn sheet."""

    def __init__(self, results: Results, watch: Watch, check_worker: Callable[[], None], sheet: Path) -> None:
        self._results = results
        self._watch = watch
        self._check_worker = check_worker
        self._sheet = sheet
        self._sent = 0
        self._seen = time.monotonic()
        self._waits = Waits()

    def run(self, crawls: Sequence[sample.Crawl], paced: bool) -> None:
        total = sum(len(crawl.records) for crawl in crawls)
        note(f"Streaming {total:,} generated records in {len(crawls)} crawls.")
        self._results.append([expect_event(crawl.id, len(crawl.records)) for crawl in crawls])
        with progress("Deciding") as show:
            for number, part in enumerate([[crawl] for crawl in crawls] if paced else [crawls], 1):
                due = time.monotonic() + _CRAWL_SECONDS
                self._sent += publish_records(self._results, (record for crawl in part for record in crawl.records))
                labelling_now = self._sent == total or (number == _EARLY_LABELS and len(crawls) >= 2 * number)
                # The first crawl waits for the worker to start, so that the others do not pile up behind it.
                awaited = self._sent if labelling_now or number == 1 else 0
                while (decided := self._decided()) < awaited or time.monotonic() < due:
                    show(decided, decided / total)
                    time.sleep(0.05)
                if labelling_now:
                    self._label()

    def _decided(self) -> int:
        self._check_worker()
        view = self._watch.view()
        reasons = health(view).reasons if view.blind or view.workers else []
        if reasons:
            self._waits.begin("the pipeline", reasons[0])
        if not view.blind:
            self._seen = time.monotonic()
        elif time.monotonic() > self._seen + PATIENCE:
            raise UserError(reasons[0])
        return int(view.ledger["totals"]["records"])

    def _label(self) -> None:
        findings = self._watch.view().ledger["findings"]
        selectors = [id for id, finding in findings.items() if finding["kind"] == "selector" and finding["hits"]]
        labelling.draw(self._results, labelling.SheetRequest(selectors, _LABELS), self._sheet)
        rows = [row for _, row in read_sheet(self._sheet, label_sheet.COLUMNS)]
        labelled = [(row["item"], row["text"], sample.label(row["text"]), "generated") for row in rows]
        write_sheet(self._sheet, label_sheet.COLUMNS, labelled)
        labelling.import_sheet(self._results, self._sheet, None, None)


def _stop(number: int, frame: object) -> None:
    """A second Ctrl-C must not cut the cleaning up short."""
    for stop in _STOPS:
        signal.signal(stop, signal.SIG_IGN)
    sys.exit(128 + number)


def _has_sandbox() -> bool:
    async def trial() -> None:
        async with Validity(ValidityConfig(executable=True), Waits()):
            pass

    try:
        asyncio.run(trial())
    except UserError as error:
        note(f"The validity gate is left out, since {error}.")
        return False
    return True


def _listen(ports: Sequence[int]) -> socket.socket:
    for port in ports[:-1]:
        with suppress(UserError):
            return listening.listen("127.0.0.1", port)
    return listening.listen("127.0.0.1", ports[-1])


@contextmanager
def _servers() -> Iterator[None]:
    """The user's own, or the local stack. What was running before is left running."""
    stack = Stack()
    if all(os.environ.get(name, "").strip() for name in ("ASSAYLINE_KAFKA", "ASSAYLINE_REDIS")) or stack.is_up():
        yield
        return
    servers = [stack.redis_server, *stack.brokers]
    ours = [service for service in servers if not service.process()]
    note("Starting Kafka and Redis.")
    try:
        stack.up()
        yield
    finally:
        if ours == servers:
            stack.down()
        for service in ours:
            service.stop()


@contextmanager
def _worker(config_file: Path) -> Iterator[Callable[[], None]]:
    """Yields a check that raises if the worker has stopped."""
    log = config_file.with_name("worker.log")
    with log.open("wb") as file:
        command = [sys.executable, "-P", "-m", "assayline.console.main", "worker", "-c", str(config_file)]
        worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def check() -> None:
        if worker.poll() is not None:
            said = log.read_text(errors="replace")[-1000:].strip().rpartition("\n")[2].removeprefix("assayline: ")
            raise UserError(f"the demo's worker stopped with status {worker.returncode}: {said}")

    try:
        yield check
    finally:
        worker.terminate()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(15)
        worker.kill()
        worker.wait()


def _erase(results: Results) -> None:
    """Deletes the demo's own topics and keys."""
    store, name = results.store, results.config.name
    assert isinstance(store, KafkaStore)

    async def erase() -> None:
        await store.topics.delete()
        with closing(RedisTable(name, store.id)) as table:
            table.erase()

    try:
        results.call(erase())
    except UserError as error:
        note(f"The topics and keys of {name} may be left: {error}")
