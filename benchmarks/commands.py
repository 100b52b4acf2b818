"""Every other command, by the clock and with its peak memory, on small, large and awkward generated inputs."""

import json
import os
import shutil
import subprocess
import sys
import time

from benchmarks import documents
from benchmarks.live import ASSAYLINE, Pipeline, local_stack

MANY = [{"id": f"f{n}", "selector": f"language_score < {n / 2000} AND domain LIKE '%{n % 10}.sk'"} for n in range(200)]
INPUTS = {
    "1,000 documents": (1000, {}, documents.FINDINGS),
    "200,000 documents": (200_000, {}, documents.FINDINGS),
    "10,000 crawls of one record": (10_000, {"crawls": 10_000}, documents.FINDINGS),
    "10,000 crawls of 20": (200_000, {"crawls": 10_000, "words": 60}, documents.FINDINGS),
    "200 findings, 50,000 documents": (50_000, {}, MANY),
    "300 records of 1 MB": (300, {"words": 140_000}, documents.FINDINGS),
}


def commands(finding):
    return {
        "init": "init in.jsonl -c written.yaml",
        "run": "run in.jsonl --out out",
        "run again": "run in.jsonl --out out",
        "scan": "scan in.jsonl --out scanned",
        "scan again": "scan in.jsonl --out scanned",
        "profile": "profile in.jsonl",
        "ledger": "ledger --from out",
        "ledger --html": "ledger --from out --html ledger.html",
        "quarantine": "quarantine --from out",
        "labels draw": f"labels draw --from out --finding {finding} -n 100 --out sheet.csv",
        "export": "export --from out --out all.jsonl",
        "export Parquet": "export --from out --out all.parquet --where language_score>0.1",
        "export --without": f"export --from out --out fewer.jsonl --without {finding}",
        "export a scan --without": f"export --from scanned --out fewer.jsonl --without {finding}",
        "replay": "replay --from out",
        "publish": "publish in.jsonl",
    }


def measured(pipeline, command):
    began = time.perf_counter()
    process = subprocess.Popen([*ASSAYLINE, *command.split()], **pipeline.options, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss // 1024} MB"


def main():
    with local_stack() as stack:
        for name, (count, shape, findings) in INPUTS.items():
            if sys.argv[1:] and name not in sys.argv[1:]:
                continue
            pipeline = Pipeline(stack, format="fineweb", findings=findings)
            documents.write(pipeline.folder / "in.jsonl", count, seed=5, **shape)
            times = {
                label: measured(pipeline, line)
                for label, line in commands(findings[-1 if findings is MANY else 0]["id"]).items()
            }
            print(name, json.dumps(times), flush=True)
            shutil.rmtree(pipeline.folder)


if __name__ == "__main__":
    main()
