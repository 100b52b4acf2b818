"""A file that two processes take turns to write. Unlike a pipe, it keeps neither waiting for the other."""

import mmap
import os
import pickle
from collections.abc import Sequence
from typing import Any

RECORD_BYTES = 2**24
"""The room for a batch's records. Only what is used takes memory."""


class Mailbox:
    """Records lie at the start, where they are copied only once each way. Any other value lies behind them."""

    def __init__(self, file: int) -> None:
        self.file = file
        if not os.fstat(file).st_size:
            os.ftruncate(file, RECORD_BYTES)
        self._records = mmap.mmap(file, RECORD_BYTES)

    def put_records(self, raws: Sequence[bytes]) -> list[int]:
        """Returns the sizes that `records` needs."""
        self._records.seek(0)
        return list(map(self._records.write, raws))

    def records(self, sizes: Sequence[int]) -> list[bytes]:
        self._records.seek(0)
        return list(map(self._records.read, sizes))

    def put(self, value: object) -> int:
        """Returns the size that `get` needs."""
        written, done = memoryview(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)), 0
        while done < len(written):
            done += os.pwrite(self.file, written[done:], RECORD_BYTES + done)
        return done

    def get(self, size: int) -> Any:
        return pickle.loads(os.pread(self.file, size, RECORD_BYTES))

    def close(self) -> None:
        self._records.close()
