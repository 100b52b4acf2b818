"""Reading one run out of many, with and without the index of locations, in a folder and in Kafka.

Name `folder` or `kafka`, and then sizes, to run only those.
"""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from assayline.console.actions.located import located
from assayline.console.actions.results import create_results, open_results
from assayline.infra.stack import Stack
from assayline.schemas.config.pipeline import Config
from assayline.streams.locations import Only, output_marks
from assayline.streams.store import Writes
from benchmarks.measure import timed

RUN, COMMIT, PARTITIONS = 10_000, 2000, 4
ENVELOPE = (
    b'{"verdict":{"version":1,"id":"%d","uid":"u%d","revision":0,"route":"accepted","crawl":"c%d","run_id":"r%d",'
    b'"reasons":[],"gates":{},"findings":[],"judge":null,"source":"bench","config":"0"},"record":{"text":"Short."}}'
)


def envelopes(first):
    """Two runs at a time, whose records alternate."""
    return [ENVELOPE % (n, n, n // 10**6, n // (2 * RUN) * 2 + n % 2) for n in range(first, first + COMMIT)]


@contextmanager
def opened(kind):
    with tempfile.TemporaryDirectory() as folder:
        if kind == "folder":
            with create_results(Config(), Path(folder, "out")) as results:
                yield results
            return
        stack = Stack(Path(folder, "stack"))
        stack.up()
        try:
            os.environ.update(line.split("=") for line in stack.environment().split())
            (config := Path(folder, "assayline.yaml")).write_text(f"kafka: {{partitions: {PARTITIONS}}}")
            with open_results(config, None, create=True) as results:
                yield results
        finally:
            stack.down(erase=True)


def measure(kind, results, size):
    run, store = f"r{size // RUN // 2}", results.store
    with timed() as indexed:
        found = list(located(results, ["accepted"], Only([run])))
    with timed() as whole:
        expected = [output for output in results.latest("accepted") if output.verdict["run_id"] == run]
    assert found == expected and len(found) == RUN
    chunks = results.each(store.read("locations", {}, results.call(store.ends("locations"))))
    blocks = [len(entry.value) for chunk in chunks for entry in chunk.entries]
    with timed() as absent:
        assert not list(located(results, ["accepted"], Only(["absent"])))
    print(
        f"{kind}, {size:,} records: one run in {indexed.cpu:.2f} CPU-s ({indexed.wall:.2f} s), "
        f"and in {whole.cpu:.1f} ({whole.wall:.1f} s) without the index; a run that is not there in {absent.cpu:.3f}; "
        f"{len(blocks):,} blocks, {sum(blocks):,} bytes",
        flush=True,
    )


def main(kinds, sizes):
    for kind in kinds:
        with opened(kind) as results:
            for start, size in zip([0, *sizes], sizes, strict=False):
                with results.using(results.store.writer("bench")) as writer:
                    for first in range(start, size, COMMIT):
                        writes = Writes()
                        writes.logs["accepted", first // COMMIT] = [(None, value, ()) for value in envelopes(first)]
                        results.call(writer.commit(writes))
                measure(kind, results, size)
    batch = envelopes(0)
    with timed() as noting:
        for _ in range(500):
            output_marks(batch)
    print(f"noting a record's run and crawl as it is written: {noting.cpu / (500 * COMMIT) * 1e6:.2f} CPU-µs")


if __name__ == "__main__":
    main(sys.argv[1:2] or ["folder", "kafka"], [*map(int, sys.argv[2:])] or [10**6, 10**7])
