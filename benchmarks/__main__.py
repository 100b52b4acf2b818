"""Every benchmark, one after another: `make bench`. Name some to run only those."""

import subprocess
import sys

ALL = [
    "stream",
    "files",
    "library",
    "validity",
    "novelty",
    "judge",
    "scan",
    "builtin",
    "dashboard",
    "scale",
    "commands",
    "features",
    "ledger",
    "history",
    "simulation",
    "simulation_reuse",
    "compare",
    "locations",
]

failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
