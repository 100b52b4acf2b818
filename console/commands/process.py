"""Runs a command's long work so that Ctrl-C and SIGTERM let it clean up."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Awaitable
from typing import TypeVar

import typer
import uvloop

from assayline.streams import allocator

T = TypeVar("T")
_STOP_SECONDS = 15


def until_stopped(work: Awaitable[T], stopped_status: int = 130) -> T:
    async def main() -> T:
        task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
        for stop in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(stop, _stop, task, stopped_status)
        try:
            return await task
        except asyncio.CancelledError:
            raise typer.Exit(stopped_status) from None

    # What the start made stays to the end, so the collector need not visit it again.
    gc.freeze()
    allocator.share_between_threads()
    # Not `asyncio.run`, which would then wait for the tasks of Kafka clients that were given up.
    return uvloop.new_event_loop().run_until_complete(main())


def _stop(task: "asyncio.Future[T]", status: int) -> None:
    """Cancels the work. If it has not ended by the deadline, the process exits at once, which loses nothing."""
    task.cancel()
    deadline = threading.Timer(_STOP_SECONDS, os._exit, [status])
    deadline.daemon = True
    deadline.start()
