"""How soon the dashboard answers, and how soon it shows a verdict.

Real Kafka and Redis, one worker and `assayline serve`, each in its own process, with 100 findings over 100 closed
crawls of 100 records. Headless Chromium, from PATH, keeps the page open throughout.

- `/api/ledger`: the whole response, uncompressed, on a new connection. Each request follows a new verdict, so that
  none is answered from the bytes made for an earlier one. Then 20 clients ask for it and for the page at once.
- A verdict: from just before one record is published until the page's counter has risen, and until the record is
  in the page's quarantine list. This includes publishing and deciding it.

`--runs 30000` makes that many records, each of its own run. The first request is timed on a second `serve`, as soon as
it gives its address. The last figures are taken while records arrive without a pause.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from random import Random

from assayline.console.actions.publish_calls import publish_records
from assayline.console.actions.results import open_results
from assayline.infra.stack import Stack
from assayline.ledger.log.events import expect_event
from tests.console.dashboard.serving import address, chromium, eventually, get, get_json

FINDINGS = CRAWLS = SIZE = 100
ROUNDS = 20


def start(stack, folder, *arguments):
    log = folder / f"{arguments[0]}.log"
    with log.open("wb") as file:
        command = [sys.executable, "-m", "assayline.console.main", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=file, stderr=file)
    process.log = log
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process


def seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def show(what, times):
    print(f"{what}: median {1000 * statistics.median(times):,.0f} ms, worst {1000 * max(times):,.0f} ms", flush=True)


def records_at(url):
    """None while the server says that it cannot read the ledger, which is printed."""
    time.sleep(1)
    ledger = get_json(url + "api/ledger")
    if "error" in ledger:
        print(f"While the records are decided: {ledger['error']}", flush=True)
        return None
    return ledger["totals"]["records"]


def while_changing(results, url):
    stop = threading.Event()

    def publish():
        while not stop.wait(0.1):
            publish_records(results, [{"text": "t", "crawl": "late", "run_id": "late", "score": 0}])

    with ThreadPoolExecutor(1) as publisher:
        publishing = publisher.submit(publish)
        try:
            for path in ("/api/ledger", "/", "/?run=run-0"):
                times = []
                for _ in range(2 * ROUNDS):
                    time.sleep(0.2)
                    times.append(seconds(get, url + path[1:]))
                show(f"{path}, while the ledger changes", times)
        finally:
            stop.set()
        publishing.result()


def main(runs):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = Stack(folder / "stack")
        stack.callback(servers.down, erase=True)
        servers.up()
        os.environ |= {"ASSAYLINE_KAFKA": servers.kafka, "ASSAYLINE_REDIS": servers.redis}
        findings = [{"id": f"f{n}", "selector": f"(score + {n}) % 25 = 0"} for n in range(FINDINGS)]
        findings[0]["action"] = "quarantine"
        (folder / "assayline.yaml").write_text(json.dumps({"findings": findings}))
        results = stack.enter_context(open_results(folder / "assayline.yaml", None, create=True))
        start(stack, folder, "worker")
        url = address(start(stack, folder, "serve", "--port", "0"))
        random, size = Random(0), max(SIZE, runs // CRAWLS)
        total = CRAWLS * size
        results.append([expect_event(f"c{crawl}", size) for crawl in range(CRAWLS)])
        publish_records(
            results,
            (
                {"text": "t", "crawl": f"c{n // size}", "run_id": f"run-{n % runs}", "score": random.randrange(1000)}
                for n in range(total)
            ),
        )
        eventually(lambda: records_at(url) == total, 300)
        with ExitStack() as second:
            (folder / "serve.log").unlink()
            fresh = address(start(second, folder, "serve", "--port", "0"))
            print(f"/api/ledger, the first request: {1000 * seconds(get, fresh + 'api/ledger'):,.0f} ms", flush=True)
        page = stack.enter_context(chromium()).new_page()
        page.goto(url)

        counted, listed, answers = [], [], []
        for number in range(1, ROUNDS + 1):
            time.sleep(random.random())
            began = time.perf_counter()
            publish_records(results, [{"id": f"new-{number}-", "text": "t", "crawl": "late", "score": 0}])
            for times, (part, text) in (
                (counted, ("records", f"{total + number:,}")),
                (listed, ("newest-quarantine", f"new-{number}-")),
            ):
                page.wait_for_function(
                    "([id, text]) => document.getElementById(id).textContent.includes(text)", arg=[part, text]
                )
                times.append(time.perf_counter() - began)
            answers.append(seconds(get, url + "api/ledger"))
        size = len(get(url + "api/ledger").body)
        show(f"/api/ledger, {size / 1e6:.1f} MB", answers)
        with ThreadPoolExecutor(20) as clients:
            for path in ("/api/ledger", "/"):
                show(f"{path}, 20 clients", list(clients.map(seconds, [get] * 200, [url + path[1:]] * 200)))
        show("From publishing to the counter", counted)
        show("From publishing to the quarantine list", listed)
        while_changing(results, url)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1)
    main(parser.parse_args().runs)
