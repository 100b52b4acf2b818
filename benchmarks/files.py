"""`assayline run` against datatrove on one file of 3.7 KB documents, and the cost of starting.

Both are timed as whole commands, start-up included, and write kept and rejected documents uncompressed. The best
of three runs counts, by CPU and by the clock. Both must keep the same number of documents. On the last size, `run`
and `scan` are also timed when they may use only one core.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import documents
from benchmarks.live import ASSAYLINE
from benchmarks.measure import compare, least, timed


def best(command, folder):
    timings = []
    for _ in range(3):
        shutil.rmtree(folder / "out", ignore_errors=True)
        with timed() as timing:
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        timings.append(timing)
    return least(timings)


def lines(path):
    with path.open("rb") as file:
        return sum(1 for _ in file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, nargs="+", default=[20_000, 400_000])
    sizes = parser.parse_args().documents
    with tempfile.TemporaryDirectory() as name:
        folder, run = Path(name), [*ASSAYLINE, "run", "in/documents.jsonl", "--out", "out"]
        (folder / "in").mkdir()
        (folder / "assayline.yaml").write_text(json.dumps({"format": "fineweb", "findings": documents.FINDINGS}))
        documents.write(folder / "in/documents.jsonl", 10)
        print(f"--help: {best([*ASSAYLINE, '--help'], folder).wall:.2f} s")
        print(f"run on ten records: {best(run, folder).wall:.2f} s", flush=True)
        for count in sizes:
            documents.write(folder / "in/documents.jsonl", count)
            ours, kept = best(run, folder), lines(folder / "out/accepted.jsonl")
            theirs = best([sys.executable, Path(__file__).parent / "peers/with_datatrove.py", "in", "out"], folder)
            assert kept == lines(folder / "out/kept/00000.jsonl")
            compare(f"run on {count:,} documents", count, ours, "datatrove", theirs)
        one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
        compare("run", count, ours, "itself on one core", alone := best([*one_core, *run], folder))
        compare("run on one core", count, alone, "datatrove", theirs)
        scan = [*ASSAYLINE, "scan", *run[-3:]]
        compare("scan", count, best(scan, folder), "itself on one core", best([*one_core, *scan], folder))


if __name__ == "__main__":
    main()
