"""What a further process runs. It writes nothing but its answers, and ends when the first process does."""

import os
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection

from assayline.agents.crew.mailbox import Mailbox
from assayline.schemas import field_help
from assayline.streams import allocator

_SURELY_NEEDED = ("assayline.agents.decided", "duckdb", "numpy", "pyarrow")


def main(line: int) -> None:
    field_help.is_read = False
    allocator.tune()
    for module in _SURELY_NEEDED:  # While the first process is still starting too.
        import_module(module)
    with suppress(EOFError, ConnectionError), Connection(line) as first:
        mailbox_of = cache(Mailbox)
        while True:
            if callable(order := first.recv()):
                job = order()
                first.send(None)
                continue
            file, size = order
            mailbox = mailbox_of(file)
            sizes, arguments = mailbox.get(size)
            try:
                answer = job(mailbox.records(sizes), *arguments)
            except Exception as error:
                answer = error
            first.send(mailbox.put(answer))
    os._exit(0)
