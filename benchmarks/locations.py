"""What it costs to read one run or crawl out of many: `python -m benchmarks.locations [folder|kafka] [SIZE...]`.

`run` decides one crawl of short records, in which two runs alternate. Its outputs, counts and sampled texts are then
written again and again under new names. Each command's work is timed in this process, on results that it opens anew.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import orjson

from assayline.console.actions import export, rejects
from assayline.console.actions.backfill import backfill
from assayline.console.actions.results import open_results
from assayline.infra.stack import Stack
from assayline.ledger.log.recount import sampled
from assayline.schemas.envelope import pack
from assayline.streams.kafka.survey import SURVEYED, survey
from assayline.streams.locations import Only, output_marks
from assayline.streams.store import Writes
from benchmarks.live import ASSAYLINE
from benchmarks.measure import timed

RUN, PARTITIONS, TEXTS = 10_000, 4, 700
"""A crawl has two runs, and as many texts as seven findings keep of it."""
CRAWL = 2 * RUN
HELD = {"id": "held", "selector": "n % 20 < 2", "action": "quarantine"}


class Crawl:
    """What `run` made of the first crawl."""

    def __init__(self, folder):
        records = ({"id": n, "n": n, "crawl": "c-0", "run_id": f"r-0-{n % 2}", "text": "Short."} for n in range(CRAWL))
        (folder / "in.jsonl").write_bytes(b"\n".join(map(orjson.dumps, records)))
        subprocess.run([*ASSAYLINE, "run", "in.jsonl", "--out", "out"], cwd=folder, check=True, capture_output=True)
        with open_results(None, folder / "out") as results:
            self.routes = {
                route: b"\n".join(pack(*output[:3]) for output in results.latest(route))
                for route in ("accepted", "quarantine")
            }
            self.events = list(results.events())
            self.texts = results.texts(sorted(sampled(results.cells().rows))[:TEXTS])

    def writes(self, number):
        def renamed(text):
            return text.replace(b'"c-0"', b'"c-%d"' % number).replace(b'"r-0-', b'"r-%d-' % number)

        events = [renamed(event) for event in self.events if not number or b'"type":"counts"' in event[:40]]
        writes = Writes(texts={f"{number or ''}{key}": text for key, text in self.texts.items()}).add_events(events)
        for route, lines in self.routes.items():
            own = renamed(lines).replace(b'"uid":"', b'"uid":"%d-' % number) if number else lines
            envelopes = own.split(b"\n")
            share = -(-len(envelopes) // PARTITIONS)
            for partition in range(PARTITIONS):
                writes.logs[route, partition] = [(None, value, ()) for value in envelopes[partition * share :][:share]]
        return writes


def configure(folder, *findings):
    settings = {"findings": [HELD, *findings], "kafka": {"partitions": PARTITIONS}}
    (folder / "assayline.yaml").write_bytes(orjson.dumps(settings))


@contextmanager
def servers(folder):
    stack = Stack(folder / "stack")
    stack.up()
    try:
        os.environ.update(line.split("=") for line in stack.environment().split())
        yield
    finally:
        stack.down(erase=True)


def grow(results, crawl, numbers):
    store = results.store
    with results.using(store.writer("bench")) as writer:
        for number in numbers:
            results.call(writer.commit(crawl.writes(number)))
    if results.live:
        results.call(survey(store, {log: results.call(store.ends(log)) for log in SURVEYED}))
        results.cells()


def tasks(folder, crawl, step):
    """Each gives how many records it found, and comes with how many there are."""
    run, out, key = f"r-0-{step % 2}", folder / "exported.jsonl", min(crawl.texts)

    def exported(results):
        chosen = export.selection(results.config, "accepted", out, None, False, only=Only([run]))
        return export.export(results, chosen, out, None, lambda *_: None).count

    def replayed(results):
        choice = rejects.RejectFilter([run if step else "r-1-0"])
        return results.revise(rejects.replays(results, None, choice, rejudge=False, again=True))

    def backfilled(results):
        return backfill(results, only=Only(crawls=["c-0"])).counted[f"new{step}"]

    def quarantined(results):
        return rejects.quarantine_report(results, [run], (), 2)["reasons"]["finding.held"]

    def unindexed(results):
        return sum(output.verdict["run_id"] == run for output in results.latest("accepted"))

    return {
        "export": (exported, RUN * 0.9),
        "quarantine": (quarantined, RUN * 0.1),
        "replay": (replayed, RUN * 0.1),
        "backfill": (backfilled, CRAWL),
        "a text": (lambda results: len(results.texts([key])), 1),
        **({} if step > 1 else {"the run without the index": (unindexed, RUN * 0.9)}),
    }


def measure(kind, folder, sizes):
    def opened():
        return open_results(folder / "assayline.yaml", folder / "out" if kind == "folder" else None, create=True)

    configure(folder)
    crawl, written = Crawl(folder), int(kind == "folder")
    # A first round on two crawls pays for the imports.
    for step, size in enumerate([2 * CRAWL, *sizes]):
        with opened() as results:
            grow(results, crawl, range(written, written := size // CRAWL))
            store = results.store
            chunks = results.each(store.read("locations", {}, results.call(store.ends("locations"))))
            blocks = [len(entry.value) for chunk in chunks for entry in chunk.entries]
        figures = []
        for name, (task, expected) in tasks(folder, crawl, step).items():
            configure(folder, *([{"id": f"new{step}", "selector": f"n % 7 = {step}"}] if name == "backfill" else []))
            with timed() as timing, opened() as results:
                found = task(results)
            assert found == expected, (name, found)
            figures.append(f"{name} {timing.cpu:.3f}")
        index = f"{len(blocks):,} blocks in {sum(blocks):,} bytes"
        print(f"{kind}, {size:,} records, {index}. CPU-seconds: {', '.join(figures)}", flush=True)
    return crawl


def main(kinds, sizes):
    for kind in kinds:
        with tempfile.TemporaryDirectory() as name, servers(Path(name)) if kind == "kafka" else nullcontext():
            crawl = measure(kind, Path(name), sizes)
    batch = crawl.routes["accepted"].split(b"\n")
    with timed() as noting:
        for _ in range(50):
            output_marks(batch)
    print(f"noting a record's run and crawl as it is written: {noting.cpu / (50 * len(batch)) * 1e6:.2f} CPU-µs")


if __name__ == "__main__":
    main(sys.argv[1:2] or ["folder", "kafka"], [*map(int, sys.argv[2:])] or [10**6, 10**7])
