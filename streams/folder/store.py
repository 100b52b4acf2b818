"""The store of `run` and `scan`: a file of lines for each log, and a checkpoint that says how much counts."""

import asyncio
import os
import sqlite3
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import orjson

from assayline.schemas.dumping import tight_json
from assayline.schemas.envelope import check_version, one_line
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import ROUTES
from assayline.streams.files.atomic import replace_bytes
from assayline.streams.files.result_files import CHECKPOINT, FOLDER_LOGS, RESULT_FILES, RESULT_MARKS
from assayline.streams.locations import Blocks, output_marks
from assayline.streams.store import Chunk, Entry, Log, Positions, StoreState, Writer, Writes, waiting_key
from assayline.streams.threads import unattended

__all__ = ["CHECKPOINT", "VERSION", "Folder", "is_results"]

VERSION = 2
"""Version 1 had no `waiting.jsonl` or `locations.jsonl`, and is otherwise the same."""
_CHECKPOINT_SECONDS = 2.0
"""Work since the last checkpoint is done again after a crash. Votes are kept apart, and are not paid again."""
_FLUSH_BYTES = 2**23


def _flush_ahead(path: Path) -> None:
    """Leaves a checkpoint, which stops all work, little to wait for. Its own handle still hears of errors."""
    with suppress(OSError), open(path, "rb") as file:
        os.fsync(file.fileno())


def is_results(path: Path) -> bool:
    return all((path / name).exists() for name in RESULT_MARKS)


class Folder:
    def __init__(self, path: Path, create: bool = False, draft: bool = False) -> None:
        """A `draft` has its texts only while its writer is open, in a file with no name, which no crash leaves."""
        self.path = path
        self._texts_file = "" if draft else path / "texts.sqlite"
        self._writer: _Writer | None = None
        if create and not (path / CHECKPOINT).exists():
            self._create()
        self.reload()

    def reload(self) -> None:
        try:
            saved = orjson.loads((self.path / CHECKPOINT).read_bytes())
            version = saved["version"]
        except (FileNotFoundError, NotADirectoryError, orjson.JSONDecodeError, KeyError, TypeError):
            raise UserError(f"{self.path} is not the output of `assayline run` or `assayline scan`") from None
        check_version(version, VERSION, str(self.path), oldest=1)
        self.id: str = saved["id"]
        self.sizes: dict[str, int] = {"waiting": 0, "locations": 0} | saved["sizes"]
        self._lost_index = bool(self.sizes["locations"]) and not (self.path / "locations.jsonl").exists()
        if self._lost_index:
            self.sizes["locations"] = 0  # Then all is read.
        self.values: dict[str, Any] = saved["state"]

    def file(self, log: Log) -> Path:
        """The log's file, which must still hold all that was committed to it."""
        path = self.path / f"{log}.jsonl"
        if (path.stat().st_size if path.exists() else 0) < self.sizes[log]:
            raise UserError(f"{path} was shortened or removed; restore it, or run again into a new folder")
        return path

    def holds(self, location: str) -> bool:
        path = Path(location).resolve()
        return path.parent == self.path.resolve() and path.name in RESULT_FILES

    def _create(self) -> None:
        for log in FOLDER_LOGS:
            if (path := self.path / f"{log}.jsonl").exists():
                raise UserError(f"{path} is already there and would be overwritten; choose another --out")
        self.path.mkdir(parents=True, exist_ok=True)
        self.id, self.sizes, self.values = uuid.uuid4().hex[:12], dict.fromkeys(FOLDER_LOGS, 0), {}
        self.save()

    def save(self) -> None:
        saved = {"version": VERSION, "id": self.id, "sizes": self.sizes, "state": self.values}
        replace_bytes(self.path / CHECKPOINT, orjson.dumps(saved))

    @asynccontextmanager
    async def writer(self, name: str = "") -> AsyncIterator[Writer]:
        if self._writer:
            yield self._writer
            await self.checkpoint()
            return
        with ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.path / "lock", timeout=0))
            except filelock.Timeout:
                raise UserError(f"another command is writing to {self.path}") from None
            self.reload()
            if self._lost_index:
                self.save()
            files = {log: stack.enter_context(open(self.file(log), "ab", buffering=0)) for log in FOLDER_LOGS}
            for log, file in files.items():
                file.truncate(self.sizes[log])
            self._writer = _Writer(self, files, stack.enter_context(self._texts()))
            try:
                yield self._writer
            finally:
                writer, self._writer = self._writer, None
                writer.finish_blocks()
                await writer.checkpoint()
                writer.empty_waiting_log()

    async def checkpoint(self) -> None:
        if self._writer:
            await self._writer.checkpoint()

    async def keep_checkpoints(self) -> None:
        """Until cancelled. While a slow record or a silent pipe brings no commit, readers still get the last ones."""
        flushed = dict(self.sizes)
        while True:
            await asyncio.sleep(_CHECKPOINT_SECONDS / 20)
            for route in ROUTES:
                if self.sizes[route] > flushed[route] + _FLUSH_BYTES:
                    flushed[route] = self.sizes[route]
                    await unattended(_flush_ahead, self.file(route))
            if self._writer and self._writer.is_due:
                await self._writer.checkpoint()

    async def state(self) -> StoreState:
        return self.values

    async def starts(self, log: Log) -> Positions:
        return {0: 0}

    async def ends(self, log: Log, settled: bool = False) -> Positions:
        if not self._writer:
            self.reload()
        return {0: self.sizes[log]}

    async def read(self, log: Log, starts: Positions, ends: Positions) -> AsyncGenerator[Chunk, None]:
        position, end = starts.get(0, 0), ends[0]
        if end > self.sizes[log]:
            raise UserError(f"{self.file(log)} ends before position {end}")
        if position >= end:
            return
        with open(self.file(log), "rb", buffering=2**20) as file:
            file.seek(position)
            while position < end:
                entries = []
                for line in file.readlines(min(2**21, end - position)):
                    if position < end:
                        entries.append(_keyed(position, line) if log == "waiting" else Entry(position, None, line[:-1]))
                        position += len(line)
                yield Chunk(0, entries, position)

    async def texts(self, keys: Collection[str]) -> dict[str, bytes]:
        with self._texts() as texts:
            found = (texts.execute("SELECT key, text FROM texts WHERE key = ?", (key,)).fetchone() for key in keys)
            return dict(filter(None, found))

    @contextmanager
    def _texts(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._writer:
                yield self._writer.texts
                return
            with closing(sqlite3.connect(self._texts_file, 30, check_same_thread=False)) as texts:
                texts.execute("PRAGMA secure_delete = ON")
                texts.execute("CREATE TABLE IF NOT EXISTS texts (key TEXT PRIMARY KEY, text BLOB)")
                yield texts
        except sqlite3.OperationalError as error:
            raise UserError(f"cannot use {self._texts_file or 'a temporary file'}: {error}") from None


def _with_key(key: bytes | None, value: bytes | None) -> bytes:
    return tight_json({"key": (key or b"").decode(), "value": value and orjson.Fragment(value)})


def _keyed(position: int, line: bytes) -> Entry:
    stored = orjson.loads(line)
    return Entry(position, stored["key"].encode(), tight_json(stored["value"]) if stored["value"] else b"")


class _Writer:
    def __init__(self, folder: Folder, files: Mapping[Log, BinaryIO], texts: sqlite3.Connection) -> None:
        self._folder = folder
        self._files = files
        self.texts = texts
        self._unsaved: list[Writes] = []
        self._due = time.monotonic() + _CHECKPOINT_SECONDS
        self._broken = False
        self._blocks: dict[Log, Blocks] = {route: Blocks(folder.id, route, 0) for route in ROUTES}

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._due

    async def commit(self, writes: Writes) -> None:
        sizes = dict(self._folder.sizes)
        with self._disk():
            for (log, _), messages in writes.logs.items():
                if log == "waiting":
                    messages = [(None, _with_key(key, value), ()) for key, value, _ in messages]
                # A few at a time, which stay in the processor's cache.
                for start in range(0, len(messages), 64):
                    values = [one_line(value or b"") for _, value, _ in messages[start : start + 64]]
                    size = self._append(log, values)
                    if blocks := self._blocks.get(log):
                        blocks.add(sizes[log], sizes[log] + size, output_marks(values), len(values), size)
                    sizes[log] += size
            sizes["locations"] += self._append_blocks()
            self.texts.executemany("REPLACE INTO texts VALUES (?, ?)", writes.texts.items())
            erased = [(key,) for key, text in writes.texts.items() if text is None]
            self.texts.executemany("DELETE FROM texts WHERE key = ?", erased)
        self._folder.sizes = sizes
        self._folder.values |= writes.state
        self._unsaved.append(Writes(afterwards=writes.afterwards))
        if writes.urgent or self.is_due:
            await self.checkpoint()

    def _append(self, log: Log, values: list[bytes]) -> int:
        lines = memoryview(b"\n".join([*values, b""]))
        size = len(lines)
        while lines:
            lines = lines[self._files[log].write(lines) :]
        return size

    def _append_blocks(self) -> int:
        made = [block or b"" for blocks in self._blocks.values() for _, block, _ in blocks.take()]
        return self._append("locations", made)

    def finish_blocks(self) -> None:
        """Before the last checkpoint. A commit that failed half way has left blocks of lines that do not count."""
        sizes = self._folder.sizes
        if self._broken or any(os.fstat(file.fileno()).st_size != sizes[log] for log, file in self._files.items()):
            return
        for blocks in self._blocks.values():
            blocks.finish()
        with self._disk():
            if size := self._append_blocks():
                sizes["locations"] += size
                self._unsaved.append(Writes())

    async def checkpoint(self) -> None:
        if self._broken or not self._unsaved:
            return
        with self._disk():
            self.texts.commit()
            for file in self._files.values():
                os.fsync(file.fileno())
            self._folder.save()
        saved, self._unsaved = self._unsaved, []
        self._due = time.monotonic() + _CHECKPOINT_SECONDS
        ends = {(log, 0): self._folder.sizes[log] for log in FOLDER_LOGS}
        await asyncio.gather(*(call(ends) for writes in saved for call in writes.afterwards))

    def empty_waiting_log(self) -> None:
        """When nothing waits any more, the log holds only second copies of records."""
        folder = self._folder
        if self._broken or any(
            value["count"] for key, value in folder.values.items() if key.startswith(waiting_key(""))
        ):
            return
        with self._disk():
            if folder.sizes["waiting"]:
                folder.sizes["waiting"] = 0
                folder.save()
            folder.file("waiting").unlink(missing_ok=True)

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            self._broken = True
            cause = getattr(error, "strerror", None) or error
            raise UserError(
                f"cannot write to {self._folder.path}: {cause}. Nothing is lost: the same command goes on from here"
            ) from None
