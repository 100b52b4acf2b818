"""Running things side by side. Long work stays off the event loop, which also sends the heartbeats."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")
_BRIEF_SECONDS = 0.1


class OneThread:
    """Calls run one at a time, in the order they were made, so what they share needs no lock."""

    def __init__(self, name: str) -> None:
        self._pool = ThreadPoolExecutor(1, name)
        self._last: Future[Any] | None = None
        self._seconds_per_byte = math.inf

    async def call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        self._last = called = self._pool.submit(function, *arguments)
        return await asyncio.wrap_future(called)

    async def call_if_long(self, size: int, function: Callable[[], T]) -> T:
        """Work that the last call shows to be brief stays on the loop, where it costs a sixth less CPU."""

        def timed() -> T:
            began = time.thread_time()
            result = function()
            self._seconds_per_byte = (time.thread_time() - began) / (size + 1)
            return result

        # A call that was cancelled while it waited may have one that still runs before it.
        idle = self._last is not None and self._last.done() and not self._last.cancelled()
        return timed() if idle and size * self._seconds_per_byte < _BRIEF_SECONDS else await self.call(timed)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


async def unattended(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """As `asyncio.to_thread`, but `in_background`."""
    return await asyncio.wrap_future(in_background(function, *arguments))


def in_background(function: Callable[[*Arguments], T], *arguments: *Arguments) -> Future[T]:
    """Calls it in a thread that a command does not wait for when it stops: a pipe may stay silent for ever."""
    called = Future[T]()
    called.set_running_or_notify_cancel()

    def call() -> None:
        try:
            called.set_result(function(*arguments))
        except BaseException as error:
            called.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return called


async def cancel_all(tasks: Collection[asyncio.Future[T]]) -> None:
    """Cancels the tasks and lets them clean up. What they raise is dropped."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def gather_or_cancel(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """The jobs' results, in order. Unlike `asyncio.gather`, it leaves none running when one of them raises."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel_all(tasks)
        raise


async def first_failure(*jobs: Awaitable[object]) -> None:
    """Runs jobs until one ends or raises, or the caller is cancelled. The others get to clean up."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await cancel_all(tasks)
