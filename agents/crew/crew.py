"""Starts further processes where the input is large enough to repay them, and hands them calls."""

import logging
import os
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import Pipe
from typing import Generic, TypeVar

from assayline.agents.crew.mailbox import RECORD_BYTES, Mailbox
from assayline.schemas.errors import UserError
from assayline.streams.processes import cores, python_command, shared_file

logger = logging.getLogger(__name__)
T = TypeVar("T")
_CALLS = 3
"""That a member may have before it. So it has work while the first process is busy with a batch of its own."""
_USUAL_MOST = 4
"""Beyond so many processes, the one that reads and writes is the limit."""
_LARGE_BYTES = 2**28
_LONG_SECONDS = 2.0
"""A process takes over half a CPU-second to start. Input whose size says little gets one after so much work."""


class CrewMember(Generic[T]):
    """One further process. It answers calls in the order in which they were made."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        files = [self._stack.enter_context(shared_file()).fileno() for _ in range(_CALLS)]
        self._free = deque(self._stack.enter_context(closing(Mailbox(file))) for file in files)
        self._line, theirs = Pipe()
        self._stack.enter_context(self._line)
        self._listener = self._stack.enter_context(ThreadPoolExecutor(1, "crew"))
        with theirs:
            self._process = subprocess.Popen(
                python_command("assayline.agents.crew.member", theirs.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *files),
                start_new_session=True,  # Ctrl-C is for the first process, which then ends this one.
            )
        self._ready: Future[None] | None = None

    def brief(self, make: Callable[[], Callable[..., T]]) -> None:
        def introduce() -> None:
            self._line.send(make)
            self._line.recv()

        self._ready = self._listener.submit(introduce)

    @property
    def room(self) -> int:
        """For calls. A process that has not started, or could not, has none."""
        return len(self._free) if self._ready and self._ready.done() and not self._ready.exception() else 0

    def call(self, raws: Sequence[bytes], *arguments: object) -> Future[T]:
        mailbox = self._free.popleft()
        size = mailbox.put((mailbox.put_records(raws), arguments))
        with suppress(ConnectionError):  # Which waiting for the answer reports.
            self._line.send((mailbox.file, size))
        return self._listener.submit(self._answer, mailbox)

    def _answer(self, mailbox: Mailbox) -> T:
        try:
            answer: T | Exception = mailbox.get(self._line.recv())
        except (EOFError, ConnectionError):
            raise UserError(
                f"one of the command's processes ended with status {self._process.wait()}, perhaps for lack of memory. "
                "Nothing is lost: run it again, with --processes 1 if this happens twice"
            ) from None
        self._free.append(mailbox)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._stack.close()


class Crew(Generic[T]):
    """The caller does a batch itself when no member has room, so it never waits for one to start.

    `processes` counts the caller's too. None leaves it to the cores and the size of the input.
    """

    def __init__(self, processes: int | None = 1) -> None:
        self._asked = processes is not None
        self._wanted = (processes or min(cores(), _USUAL_MOST)) - 1
        self._members: list[CrewMember[T]] = []
        self._make: Callable[[], Callable[..., T]] | None = None
        self._own_seconds = 0.0

    @property
    def may_help(self) -> bool:
        return bool(self._wanted or self._members)

    @property
    def ready(self) -> list[CrewMember[T]]:
        """The members that have room for a call."""
        return [member for member in self._members if member.room]

    def expect(self, locations: Sequence[str]) -> None:
        """Call it early, so that members start while the caller does."""
        sizes = (os.path.getsize(location) for location in locations if os.path.isfile(location))
        if self._wanted and (self._asked or sum(sizes) >= _LARGE_BYTES):
            self._start()

    def brief(self, make: Callable[[], Callable[..., T]]) -> None:
        """Each member calls `make`, and then what that made for each call. No call may be under way."""
        self._make = make
        for member in self._members:
            member.brief(make)

    def member_with_room(self, size: int) -> CrewMember[T] | None:
        """For records of so many bytes."""
        if self._make and self._wanted and self._own_seconds > _LONG_SECONDS:
            self._start()
            self.brief(self._make)
        return max(self.ready, key=lambda member: member.room, default=None) if size <= RECORD_BYTES else None

    @contextmanager
    def doing_it_alone(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._own_seconds += time.monotonic() - began

    def close(self) -> None:
        while self._members:
            self._members.pop().close()

    def _start(self) -> None:
        wanted, self._wanted = self._wanted, 0
        try:
            self._members.extend(CrewMember() for _ in range(wanted))
        except OSError as error:
            logger.warning("Going on with fewer processes, since no more can be started: %s", error)
