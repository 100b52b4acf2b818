"""The `assayline` command, which on a signal writes the stacks of its threads or its tasks to standard error.

It takes snapshots of the ledger every few seconds, so that every fault meets them.
"""

import asyncio
import faulthandler
import gc
import os
import signal
import sys
from pathlib import Path

from assayline.agents.upkeep import chores, snapshots, tally
from assayline.console.main import main as assayline

THREADS, TASKS = signal.SIGUSR1, signal.SIGUSR2
DIE_IN_SNAPSHOT = "die-in-snapshot"
"""The worker that finds this file removes it, and dies once it has committed a part of a snapshot."""


def _snapshot_often():
    snapshots.MIN_TAIL_BYTES, snapshots.TAIL_PER_SNAPSHOT, chores.CHECK_SECONDS, tally.FAR = 2**14, 0, 5, 20
    take = snapshots.take

    class Mortal:
        def __init__(self, writer):
            self.writer = writer

        async def commit(self, writes):
            await self.writer.commit(writes)
            if not writes.state and Path(DIE_IN_SNAPSHOT).exists():
                os.unlink(DIE_IN_SNAPSHOT)
                os.kill(os.getpid(), signal.SIGKILL)

    snapshots.take = lambda store, writer: take(store, Mortal(writer))


def _print_tasks(*_):
    for task in [found for found in gc.get_objects() if issubclass(type(found), asyncio.Task) and not found.done()]:
        print(f"Task {task.get_name()}:", file=sys.stderr)
        awaited = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            print(f"  {frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}", file=sys.stderr)
            awaited = awaited.cr_await


def main():
    faulthandler.register(THREADS)  # This works even when no Python code can run.
    signal.signal(TASKS, _print_tasks)
    _snapshot_often()
    assayline()


if __name__ == "__main__":
    main()
