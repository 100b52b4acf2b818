"""The worker's handle on one process that runs a user's gate or judge."""

import asyncio
import mmap
import os
import pickle
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from assayline.agents.user_code.messages import (
    GAUGE_BYTES,
    IN_THREAD,
    LENGTH,
    RUNNING,
    STEPS,
    Order,
    Report,
    Setup,
    framed,
)
from assayline.streams.processes import python_command, shared_file

_EXIT_SECONDS = 1.0


class UserProcess:
    """One process that runs a user's code."""

    def __init__(self) -> None:
        self.blocked_seconds = 0.0
        """For how long it has not moved on."""
        self._steps = 0
        self._gauge = memoryview(bytes(GAUGE_BYTES)).cast("q")
        self._process: asyncio.subprocess.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._unsent: list[bytes] = []

    async def reports(self, setup: Setup) -> AsyncIterator[Report]:
        """Starts it, and gives what it says until it ends."""
        ours, theirs = socket.socketpair()
        reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        with theirs, shared_file() as shared:
            os.ftruncate(shared.fileno(), GAUGE_BYTES)
            self._gauge = memoryview(mmap.mmap(shared.fileno(), GAUGE_BYTES)).cast("q")
            files = theirs.fileno(), shared.fileno()
            self._process = await asyncio.create_subprocess_exec(
                *python_command("assayline.agents.user_code.child", *files, os.getpid()),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=files,
                # Ctrl-C is for the worker, which then closes the gate in good order.
                start_new_session=True,
            )
        self._writer.write(framed(setup))
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                size = LENGTH.unpack(await reader.readexactly(LENGTH.size))[0]
                yield Report(*pickle.loads(await reader.readexactly(size)))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)

    def send(self, order: Order) -> None:
        """The orders of one turn of the event loop are written together."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(framed(order))

    def _flush(self) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(b"".join(self._unsent))
        self._unsent.clear()

    @property
    def running(self) -> int:
        """The number of the call whose code is running, or was when the process died. 0 if there is none."""
        return self._gauge[RUNNING]

    @property
    def blocker(self) -> int:
        """The same for a process that is blocked, which a call's thread can do too."""
        return self.running or self._gauge[IN_THREAD]

    def look(self, elapsed: float, has_work: bool) -> None:
        steps, self._steps = self._steps, self._gauge[STEPS]
        self.blocked_seconds = self.blocked_seconds + elapsed if has_work and steps == self._steps else 0.0

    @property
    def exit_status(self) -> int | None:
        return self._process.returncode if self._process else None

    @property
    def exited(self) -> bool:
        return self.exit_status is not None

    @property
    def how_it_ended(self) -> str:
        status = self.exit_status
        if status and status < 0:
            return f"its process was ended by a signal ({signal.strsignal(-status)})"
        return "its process ended" + ("" if status is None else f" with status {status}")

    def kill(self) -> None:
        """Also ends the programs that it started."""
        if self._writer:
            self._writer.transport.abort()
            self._writer = None
            if self._process:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)

    async def wait(self) -> None:
        if self._process:
            await self._process.wait()
