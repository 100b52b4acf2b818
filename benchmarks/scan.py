"""`scan` beside one DuckDB query per selector: `python -m benchmarks.scan [TABLE.parquet]`.

The table is generated, in the shape of the Slovak audit's metadata (Šuppa, Vykopal and Kopčan,
arXiv:2610.31636): 26,470,482 rows, 96 crawls, 351,844 hosts, and about its seven selectors' rates. It is
written by DuckDB with zstd. The peer gives seven pooled counts. `scan` gives each selector's hits and NULLs in
each crawl, every combination of selectors and the guards, and writes the ledger's folder.

Both use every core and read the file from the page cache. Each is timed three times, in turn, and the best is kept:
first as a new process, start-up included, and then in a process that has done its imports. The command is timed once
more with samples and word counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from assayline.console.actions.scan import scan
from assayline.schemas.config.pipeline import Config
from benchmarks import scan_peer
from benchmarks.measure import compare, least, timed

ROWS = 26_470_482
_FARM = "domain LIKE '%.firebaseapp.com' OR domain LIKE '%.web.app'"
_CZECH = "fasttext='cs' AND langdetect='cs' AND lingua_top='cs'"
SELECTORS = {
    "firebase_content_farm_spam": _FARM,
    "adult_spam_farm_wordsalad": "n_bad_words >= 3",
    "porn_spam_keyword_farm": "n_bad_words >= 3 AND domain NOT LIKE '%.sk' AND domain NOT LIKE '%.cz'",
    "slo_prefix_machine_translated_farm": "domain LIKE 'slo.%'",
    "porn_doorway_spam_network": "n_bad_words > 5",
    "czech_slovak_code_switched_docs": _CZECH,
    "czech_text_mislabeled_as_slovak": f"{_CZECH} AND NOT ({_FARM})",
}
_TABLE = """
WITH drawn AS (
    SELECT i, i * 96 // {rows} AS crawl, hash(i) % 1000 AS h, hash(i + {rows}) % 1000000 / 1e6 AS u,
        hash(i + 2::BIGINT * {rows}) % 1000000 / 1e6 AS v, hash(i + 3::BIGINT * {rows}) % 1000000 / 1e6 AS w,
        floor(pow(hash(i + 4::BIGINT * {rows}) % 1000000 / 1e6, 3) * 351844)::INT AS host
    FROM range({rows}) AS rows(i)
)
SELECT i AS id, 'CC-MAIN-' || (2013 + crawl // 8) || '-' || (10 + crawl % 8 * 5) AS dump,
    CASE WHEN u < 0.0028 THEN 'slo.site' || host % 900 || '.com'
        WHEN crawl >= 73 AND u < 0.0028 + 0.0185 * (crawl - 72)
            THEN 'farm' || host % 6000 || if(host % 2 = 0, '.web.app', '.firebaseapp.com')
        ELSE 'stranka-' || host || CASE WHEN v < 0.0036 OR host % 10 = 9 THEN '.com' ELSE '.sk' END END AS "domain",
    (CASE WHEN v < 0.002 THEN 6 + h % 20 WHEN v < 0.0039 THEN 3 + h % 3 ELSE (v < 0.05)::INT END)::INT AS n_bad_words,
    if(w < 0.004, 'cs', 'sk') AS fasttext,
    CASE WHEN w < 0.003 THEN 'cs' WHEN w > 0.99 THEN 'en' ELSE 'sk' END AS langdetect,
    if(w < 0.0017 OR w > 0.995, 'cs', 'sk') AS lingua_top, (20 + h)::INT AS n_words
FROM drawn
"""


def process(title, *arguments):
    """Runs Python with these arguments, and gives its seconds by the clock and of CPU."""
    began = time.perf_counter()
    line = [sys.executable, *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"{title}: {wall:.2f} s, {cpu:.2f} CPU-seconds, {usage.ru_maxrss / 1024:,.0f} MB at most", flush=True)
    return wall, cpu


def main():
    settings = {"format": "fineweb", "findings": [{"id": id, "selector": sql} for id, sql in SELECTORS.items()]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = Path(sys.argv[1]) if len(sys.argv) > 1 else folder / "meta.parquet"
        if len(sys.argv) == 1:
            write = "import duckdb, sys; duckdb.sql(sys.argv[1]).write_parquet(sys.argv[2], compression='zstd')"
            subprocess.run(
                [sys.executable, "-c", write, _TABLE.format(rows=ROWS), table], check=True, capture_output=True
            )
        # First, because a child's peak memory starts at its parent's.
        (folder / "assayline.yaml").write_text(yaml.safe_dump(settings))
        command = ("-m", "assayline.console.main", "scan", table, "-c", folder / "assayline.yaml", "--out")
        ours, theirs = [], []
        for attempt in range(3):
            ours.append(process("scan --counts-only", *command, folder / f"counts{attempt}", "--counts-only"))
            theirs.append(process("DuckDB", "-P", scan_peer.__file__, table, json.dumps(SELECTORS)))
        by_clock, by_cpu = (min(run[at] for run in theirs) / min(run[at] for run in ours) for at in (0, 1))
        print(f"as commands: {by_cpu:.2f} times as fast by CPU, {by_clock:.2f} by the clock", flush=True)
        process("scan with samples and word counts", *command, folder / "whole")
        ours, theirs = [], []
        for attempt in range(3):
            with timed() as timing:
                books = scan(Config(**settings), [str(table)], folder / str(attempt), counts_only=True)
            ours.append(timing)
            with timed() as timing:
                counts = scan_peer.count(str(table), SELECTORS)
            theirs.append(timing)
            assert {id: finding["hits"] for id, finding in books["findings"].items()} == counts
        compare("rows counted by crawl", books["totals"]["records"], least(ours), "DuckDB, pooled", least(theirs))


if __name__ == "__main__":
    main()
