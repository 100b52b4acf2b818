"""What starting another Python process needs."""

import math
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """Those that this process may use. A container can see many more than its quota pays for."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, _QUOTA.read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


def python_command(module: str, *numbers: int) -> list[str]:
    """Calls the module's `main` with these numbers. It finds the modules that we find, and runs no user's script."""
    end = len(numbers) + 1
    boot = (
        f"import sys; numbers, sys.path[:], sys.argv[:] = sys.argv[1:{end}], sys.argv[{end}:], ['assayline']; "
        f"from {module} import main; main(*map(int, numbers))"
    )
    return [sys.executable, "-u", "-c", boot, *map(str, (*numbers, *sys.path))]


def shared_file() -> BinaryIO:
    """In memory where that can be had, so that a full or read-only disk stops nothing."""
    return open(os.memfd_create("assayline"), "r+b") if sys.platform == "linux" else tempfile.TemporaryFile()
