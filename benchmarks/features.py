"""Each shape, kind of file and gate through each interface, small and large, by CPU and by the clock.

    python -m benchmarks.features [--only ROW ...] [--through INTERFACE ...] [--times 4]

It prints a table. A cell is "small / large", each as CPU-seconds and then, in brackets, seconds by the clock. Small
is ten records, large is the row's count, and `--times` multiplies that count, to show how the cost grows.

- A command is timed from its start to its end, with every process that it starts.
- `worker` is timed from its start, with the records waiting in Kafka, until the ledger has them all. Kafka's and
  Redis's own CPU time is left out.
- `library` is one open `Validator`. Large is its first call, and small a later one with one record, in milliseconds.
- `read` is `Client.read` of the folder that `run` wrote, start included.

The rows for paraphrases download their embedding model the first time.
"""

import argparse
import csv
import gzip
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import orjson
import psutil
import pyarrow as pa
import pyarrow.parquet

from assayline import Validator, read_harbor
from assayline.console.actions.results import open_results
from assayline.ledger.report.build import report
from benchmarks import documents, examples, validity
from benchmarks.live import ASSAYLINE, Pipeline, local_stack
from benchmarks.measure import Timing, timed
from tests import harbor_folders, kafka
from tests.files import write_lines

SMALL, SINGLE_CALLS = 10, 50
LIMITS = {"max_ngram_overlap": 0.35, "min_edit_distance_ratio": 0.4}
STARTER = {"hygiene": {}, "novelty": LIMITS | {"same_answer": True}}
PRICED = {"model": "m", "base_url": "http://127.0.0.1:1/v1", "price": {"input": 1, "output": 4}}
OWN_GATE = """
from assayline import Result, reason

class LongEnough:
    def check(self, record):
        words = len((record.text("response") or "").split())
        return Result([reason("too_short", f"{words} words")] if words < 5 else [], {"words": words})
"""
READ = "import assayline\nwith assayline.Client(from_dir='out') as client: assert sum(1 for _ in client.read())"
COMMANDS = {
    "run": [*ASSAYLINE, "run", "{}", "--out", "out"],
    "read": [sys.executable, "-c", READ],
    "init": [*ASSAYLINE, "init", "{}", "-c", "written.yaml"],
    "estimate": [*ASSAYLINE, "run", "{}", "--estimate", "-c", "judged.yaml"],
    "profile": [*ASSAYLINE, "profile", "{}"],
}
INTERFACES = ("run", "library", "worker", "publish", "read", "init", "estimate", "profile")


def write_json(path, records):
    path.write_bytes(orjson.dumps(records))


def write_gzip(path, records):
    path.write_bytes(gzip.compress(b"\n".join(map(orjson.dumps, records)) + b"\n", 1))


def write_csv(path, records):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(records)


def write_parquet(path, records):
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), path)


def write_arrow(path, records):
    table = pa.Table.from_pylist(records)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, 1000)


def write_harbor(path, records):
    """A task for each record, and a job with two trials of each."""
    for record in records:
        task = harbor_folders.make_task(path / "tasks" / f"task-{record['id']}", record["instruction"])
        for reward in (0, 1):
            steps = harbor_folders.atif("Error: no such file", record["output"])
            harbor_folders.make_trial(path / "jobs" / f"job-{record['id'] // 50}", task, reward, trajectory=steps)


WRITERS = {
    "in.jsonl": write_lines,
    "in.json": write_json,
    "in.jsonl.gz": write_gzip,
    "in.csv": write_csv,
    "in.parquet": write_parquet,
    "in.arrow": write_arrow,
    "harbor": write_harbor,
}


class Row(NamedTuple):
    records: Callable
    count: int
    through: str
    config: dict
    file: str = "in.jsonl"


def gate(records, count, **gates):
    return Row(records, count, "run library worker", {"gates": gates})


def shape(records, through="run library init", **gates):
    return Row(records, 10_000, through, {"gates": STARTER | gates})


def kind_of_file(name, records=examples.chats):
    return Row(records, 20_000, "run", {}, name)


def web_pages():
    return map(orjson.loads, documents.documents(10**6, crawls=1000))


def programs():
    return map(orjson.loads, validity.generated(10**6))


ROWS = {
    "jsonl": Row(examples.chats, 20_000, "run library worker publish read", {}),
    "gzip": kind_of_file("in.jsonl.gz"),
    "json": kind_of_file("in.json"),
    "csv": kind_of_file("in.csv", examples.instructions),
    "parquet": kind_of_file("in.parquet"),
    "arrow": kind_of_file("in.arrow"),
    "harbor": Row(examples.instructions, 500, "run library publish init", {"format": "harbor"}, "harbor"),
    "documents": Row(web_pages, 50_000, "publish init profile", {"format": "fineweb"}),
    "chat": shape(examples.chats, "run library init estimate profile"),
    "preference": shape(examples.pairs),
    "tools": shape(examples.tool_chats),
    "maths": shape(examples.sums, answer={}),
    "hygiene": gate(examples.tool_chats, 10_000, hygiene={}),
    "language-pii": gate(examples.chats, 2000, hygiene={"language": ["en"], "pii": True}),
    "answer": gate(examples.sums, 5000, answer={}),
    "contamination": gate(examples.chats, 5000, contamination={"benchmarks": ["benchmark.jsonl"]}),
    "novelty": gate(examples.chats, 10_000, novelty=LIMITS),
    "same-answer": gate(examples.chats, 10_000, novelty=STARTER["novelty"]),
    "one-template": Row(examples.templated, 10_000, "run", {"gates": STARTER}),
    "paraphrases": gate(examples.chats, 150, novelty={"max_similarity": 0.9}),
    "coverage": gate(examples.tool_chats, 10_000, coverage={"required_behaviours": ["tool_use", "error_recovery"]}),
    "validity": Row(
        programs,
        100,
        "run library worker",
        {"format": "humaneval", "gates": {"validity": {"reference_solution_passes": True}}},
    ),
    "own-gate": gate(examples.chats, 10_000, custom=[{"name": "length", "use": "own_gate:LongEnough"}]),
    "when": gate(examples.chats, 10_000, hygiene={"when": "source = 'a'"}),
}


def prepare(folder, row, size):
    folder.mkdir()
    WRITERS[row.file](folder / row.file, list(islice(row.records(), size)))
    (folder / "assayline.yaml").write_text(json.dumps(row.config))
    (folder / "judged.yaml").write_text(json.dumps(row.config | {"judge": PRICED}))
    (folder / "own_gate.py").write_text(OWN_GATE)
    if "contamination" in row.config.get("gates", ()):
        items = ({"question": chat["messages"][0]["content"]} for chat in examples.chats(seed=1))
        write_lines(folder / "benchmark.jsonl", islice(items, 10_000))
    return folder


def cpu_under(pid):
    """The CPU time of a process and of all that it started, whether they still run or not."""
    seconds = 0
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def command(name, folder, row):
    line = [row.file if word == "{}" else word for word in COMMANDS[name]]
    with timed() as timing:
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return timing


def in_library(folder, row):
    os.chdir(folder)
    sys.path.insert(0, "")
    if row.file == "harbor":
        records = list(read_harbor(row.file))
    else:
        records = list(map(orjson.loads, Path(row.file).read_bytes().splitlines()))

    def checking(calls, each):
        cpu, began = cpu_under(os.getpid()), time.perf_counter()
        for call in calls:
            assert len(validator.check(call)) == len(call)
        return Timing((cpu_under(os.getpid()) - cpu) * each, (time.perf_counter() - began) * each)

    with Validator("assayline.yaml") as validator:
        most = records[:-SINGLE_CALLS]
        large = checking([most], len(records) / len(most))
        return checking([[record] for record in records[len(most) :]], 1000 / SINGLE_CALLS), large


def library(folder, row):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(in_library, folder, row).result()


def live(name, stack, folder, row, size):
    pipeline = Pipeline(stack, **row.config)
    for file in ("own_gate.py", "benchmark.jsonl"):
        (pipeline.folder / file).symlink_to(folder / file)
    with timed() as timing:
        pipeline.command("publish", folder / row.file)
    if name == "publish":
        return timing
    os.environ |= pipeline.options["env"]
    with open_results(pipeline.folder / "assayline.yaml", None) as results, pipeline.running() as worker:

        def decided():
            assert worker.poll() is None, (pipeline.folder / "log").read_text()
            return report(results.cells(), results.config, 0)["totals"]["records"] == size

        began = time.perf_counter()
        kafka.wait_for(decided, 600, every=0.1)
        return Timing(cpu_under(worker.pid), time.perf_counter() - began)


def compile_kernels():
    """numba does so once after an install, which no row should pay for."""
    with Validator({"gates": STARTER | {"hygiene": {"language": ["en"]}}}) as validator:
        validator.check(islice(examples.chats(), 1000))


def cell(name, row, folders, stack):
    if name == "library":
        small, large = library(folders[max(folders)], row)
    elif name in ("worker", "publish"):
        small, large = (live(name, stack(), folder, row, size) for size, folder in folders.items())
    else:
        small, large = (command(name, folder, row) for folder in folders.values())
    unit = " ms" if name == "library" else ""
    return f"{small.cpu:.1f} ({small.wall:.1f}){unit} / {large.cpu:.1f} ({large.wall:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--times", type=int, default=1)
    asked = parser.parse_args()
    wanted = {*asked.through, *(["run"] if "read" in asked.through else [])}
    columns = [name for name in INTERFACES if name in wanted]
    print(f"| Row | Large | {' | '.join(columns)} |\n| --- |{' ---: |' * (1 + len(columns))}", flush=True)
    compile_kernels()
    with ExitStack() as holding:
        root = Path(holding.enter_context(TemporaryDirectory()))
        stack = cache(lambda: holding.enter_context(local_stack()))
        for title in asked.only:
            row = ROWS[title]
            if wanted.isdisjoint(through := row.through.split()):
                continue
            large = row.count * asked.times
            folders = {size: prepare(root / str(size), row, size) for size in (SMALL, large)}
            cells = [cell(name, row, folders, stack) if name in through else "" for name in columns]
            print(f"| {title} | {large:,} | {' | '.join(cells)} |", flush=True)
            for folder in folders.values():
                shutil.rmtree(folder)


if __name__ == "__main__":
    main()
