"""Input files of every format, read as the bytes of one record after another."""

import codecs
import gzip
import io
import logging
import os
import re
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.formats import ANY_CASE_FIELDS
from assayline.schemas.record import Parser, Record
from assayline.streams.files import decoders, json_tables, other_formats
from assayline.streams.files.harbor.rewards import USUAL_SCORING, Scoring
from assayline.streams.files.listing import FileKind, kind_by_name, listed, suffix_of
from assayline.streams.files.locations import file_system, remote_errors

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from assayline.schemas.config.pipeline import Config
    from assayline.streams.files.harbor.trials import JobTrials

logger = logging.getLogger(__name__)

_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
"""A frame, or a skippable one, with which `pzstd` opens every file."""
_BUFFER = 2**20
_ARROW = (b"ARROW1\0\0", b"\xff\xff\xff\xff")
_NOT_JSON = (b"```", b"//", b"/*", b"#")
_OPENING = re.compile(rb"\{|\[\s*(\{|$)")
_OBJECT_LINE = re.compile(rb'^\{"[^"].*\}\s*$', re.MULTILINE)


class TaskFolder(str):
    """The location of a Harbor task, which is one record."""

    trials: "JobTrials | None" = None
    """Those that were named together with it."""


def inputs_for(config: "Config", patterns: Iterable[str]) -> list[str]:
    """The locations of a pipeline's candidates."""
    harbor = config.gates.validity and config.gates.validity.harbor
    scoring = Scoring(harbor.reward, harbor.full_reward) if harbor else USUAL_SCORING
    return expand(patterns, config.format == "harbor", scoring)


def expand(patterns: Iterable[str], tasks_only: bool = False, scoring: Scoring = USUAL_SCORING) -> list[str]:
    """The files and Harbor tasks that these paths, globs and folders name, each once, in a stable order.

    With `tasks_only`, a folder or glob that holds Harbor's tasks or trials gives no files beside them.
    """
    found: dict[str, str] = {}
    trials: dict[str, str] = {}
    for pattern in patterns:
        if isinstance(pattern, TaskFolder) or str(pattern) == "-":
            found.setdefault(identity(str(pattern)), pattern if isinstance(pattern, str) else "-")
            continue
        files, tasks, tried = listed(str(pattern))
        if not (files or tasks or tried):
            raise UserError(f"no such input file: {pattern}")
        if tasks_only and files and (tasks or tried):
            logger.warning("Left out %s files that are no Harbor tasks, such as %s", len(files), files[0])
            files = []
        for match in (*files, *map(TaskFolder, tasks)):
            found.setdefault(identity(match), match)
        trials |= {identity(trial): trial for trial in tried}
    if trials:
        _give_trials(list(trials.values()), list(found.values()), scoring)
    return list(found.values())


def _give_trials(folders: list[str], locations: list[str], scoring: Scoring) -> None:
    from assayline.streams.files.harbor.tasks import task_name
    from assayline.streams.files.harbor.trials import JobTrials

    if not locations:
        raise UserError(
            f"{folders[0]} is a Harbor trial, which gives a task an attempt; name the tasks too. "
            "To read trajectories as records, name them, as in 'JOB/*/agent/trajectory.json'"
        )
    if not (tasks := [location for location in locations if isinstance(location, TaskFolder)]):
        logger.warning("Left out %s Harbor trials, such as %s, since no task folder is named", len(folders), folders[0])
        return
    trials = JobTrials(folders, scoring)
    trials.warn_of_strays(set(map(task_name, tasks)))
    for task in tasks:
        task.trials = trials


def identity(location: str) -> str:
    """The same text however a file's path is spelt."""
    return printable(location if location == "-" or "://" in location else os.path.abspath(location))


def can_be_read_again(location: str) -> bool:
    """As a pipe cannot."""
    return "://" in location or isinstance(location, TaskFolder) or os.path.isfile(location)


def is_pipe(location: str) -> bool:
    """Whether reading may wait for a writer. Standard input may be a redirected file."""
    if location == "-" and sys.stdin is not None:
        return not os.path.isfile(sys.stdin.fileno())
    return not can_be_read_again(location)


def printable(location: str) -> str:
    """A file's name need not be UTF-8, and JSON must."""
    return os.fsencode(location).decode(errors="backslashreplace")


class Input:
    """One file or task. Iterating gives each record's line (in Parquet, Arrow and pandas, its row) and its JSON.

    `known` names columns, beyond our own fields, that a table's header may spell in another letter case.
    `as_first_released` gives the bytes that release 0.1.0 read, by which it knew its place in a file.
    """

    def __init__(self, location: str, known: Collection[str] = (), as_first_released: bool = False) -> None:
        self.location = location
        self._known = {*ANY_CASE_FIELDS, *known}
        self.paths = known
        self._as_first_released = as_first_released
        self.layout: json_tables.TableLayout | None = None
        """Where the records are, once the file is open, if it is one JSON object that holds them all."""
        self._kind: FileKind | None = "json" if isinstance(location, TaskFolder) else None
        self._file: Any = None
        self._size = 0

    @property
    def kind(self) -> FileKind:
        if self._kind is None:
            if self.location == "-":
                return "jsonl"
            with self._open() as (kind, _):
                return kind
        return self._kind

    @property
    def unit(self) -> str:
        """What a record's number counts."""
        if isinstance(self.location, TaskFolder):
            return "task"
        has_rows = self.kind in ("parquet", "arrow") or (self.layout and self.layout.orient != "list")
        return "row" if has_rows else "line"

    def share(self) -> float | None:
        """How much of the file has been read, where that can be known."""
        if isinstance(self.location, TaskFolder):
            return 1.0
        try:
            return min(1.0, int(self._file.tell()) / self._size) if self._size else None
        except (OSError, ValueError):
            return 1.0

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        if isinstance(self.location, TaskFolder):
            from assayline.streams.files.harbor.tasks import task_record

            yield 1, task_record(self.location, self.location.trials)
            return
        with self._open() as (kind, stream):
            in_place = stream.raw is self._file and stream.seekable()
            if self.layout:
                yield from json_tables.table_rows(stream, self.location, self.layout, self.paths)
            elif kind == "jsonl":
                yield from decoders.json_lines(stream, self.location)
            elif kind == "json":
                yield from decoders.json_values(stream, self.location)
            elif kind == "csv":
                yield from decoders.table_rows(stream, self.location, self._known, self._as_first_released)
            elif kind == "arrow":
                from assayline.streams.files.arrow_rows import arrow_rows

                yield from arrow_rows(stream, self.location, in_place)
            else:
                from assayline.streams.files.parquet_rows import parquet_rows

                yield from parquet_rows(stream, self.location, in_place, self._as_first_released)

    @contextmanager
    def _open(self) -> Iterator[tuple[FileKind, io.BufferedReader]]:
        with ExitStack() as stack:
            stack.enter_context(remote_errors(self.location))
            if self.location == "-":
                if sys.stdin is None:
                    raise UserError("the input `-` is standard input, which is closed")
                os.set_blocking(sys.stdin.fileno(), True)  # Or a pause would read as the end.
                # Not sys.stdin itself, which Python cannot close at its exit while a thread waits on it.
                self._file = stack.enter_context(open(sys.stdin.fileno(), "rb", buffering=0, closefd=False))
            elif "://" in self.location:
                files, path = file_system(self.location)
                self._file, self._size = stack.enter_context(files.open(path)), files.size(path)
            else:
                self._file = stack.enter_context(open(self.location, "rb", buffering=0))
                self._size = os.fstat(self._file.fileno()).st_size
            try:
                stream = io.BufferedReader(self._file, _BUFFER)
                stream = _decompressed(stream if stream.seekable() else self._with_head(stream))
                kind = self._kind_of(stream.peek(_BUFFER))
                may_hold_many = kind == "json" or (kind == "jsonl" and kind_by_name(self.location) != "jsonl")
                if may_hold_many and suffix_of(self.location) != ".traj":
                    stream = self._find_layout(stream, kind)
                self._kind = "json" if self.layout else kind
                yield self._kind, stream
            except (EOFError, zlib.error, zstd.ZstdError, OSError) as error:
                if "Allocation error" in str(error):
                    raise UserError(
                        f"{self.location} needs more memory to unpack; compress it without --long"
                    ) from None
                raise UserError(f"{self.location} is damaged or cut off: {error}") from None

    def _with_head(self, pipe: io.BufferedReader) -> io.BufferedReader:
        """The same stream, once `_kind_of` would say the same of it whatever follows."""
        head, first, objects, named = bytearray(), b"", 0, kind_by_name(self.location)
        while line := pipe.readline(_BUFFER - len(head)):
            head += line
            first = first or line.removeprefix(codecs.BOM_UTF8).lstrip()
            objects += bool(_OBJECT_LINE.match(line))
            if first.startswith(b"{") or objects == (2 if named == "json" and first.startswith(_NOT_JSON) else 1):
                break
        return io.BufferedReader(_Rejoined(bytes(head), pipe), _BUFFER)

    def _find_layout(self, stream: io.BufferedReader, kind: FileKind) -> io.BufferedReader:
        """Sets `layout`, and returns the stream from its start."""
        head = stream.peek(_BUFFER)
        opening = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if self._as_first_released or not opening.startswith(b"{"):
            return stream
        start = stream.read(min(len(head) - len(opening), json_tables.LOOK_AHEAD))
        start += stream.readline(json_tables.LOOK_AHEAD - len(start))
        # A pipe's first record must not wait for the next ones.
        goes_on = start.rstrip()[-1:] in b"{[,:"
        if kind == "json" or goes_on or json_tables.layout_of(start, self.paths):
            start += stream.read(json_tables.LOOK_AHEAD - len(start))
            self.layout = json_tables.layout_of(start, self.paths)
        return io.BufferedReader(_Rejoined(start, stream), _BUFFER)

    def _kind_of(self, head: bytes) -> FileKind:
        named = kind_by_name(self.location)
        if other := other_formats.by_content(head):
            raise UserError(other.refusal(self.location))
        if head.startswith(_ARROW):
            return "arrow"
        if head.startswith(b"PAR1"):
            return "parquet"
        if named in ("parquet", "arrow"):
            return named
        if b"\0" in head[:4]:
            raise UserError(f"{self.location} is not UTF-8 text; save it as JSON Lines or CSV in UTF-8")
        start = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if named == "csv":
            return "csv"
        first, _, rest = start.partition(b"\n")
        # A line that a generator logged before its records is one bad record, not a header or an array.
        if named != "json" and not _OPENING.match(first) and _OBJECT_LINE.search(rest[: 2**16]):
            return "jsonl"
        if named == "json" and first.startswith(_NOT_JSON) and len(_OBJECT_LINE.findall(rest)) < 2:
            raise UserError(f"{self.location} opens with a comment or a code fence, which is not JSON; remove it")
        if named is None and start[:1] not in b"[{":
            return "csv"
        if first.strip() == b"{" or (first.startswith(b"[") and not (rest.strip() and _whole(first))):
            return "json"
        return "json" if named == "json" and first.startswith(b"{") and not _whole(first) else "jsonl"


class _Rejoined(io.RawIOBase):
    """A stream with what was already read of it."""

    def __init__(self, start: bytes, rest: io.BufferedReader) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._start.readinto(buffer):
            return size
        # Not `readinto1`, which waits on a pipe although it has bytes to give.
        chunk = self._rest.read1(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _whole(line: bytes) -> bool:
    return line.rstrip().endswith(b"]" if line.startswith(b"[") else b"}")


def _decompressed(stream: io.BufferedReader) -> io.BufferedReader:
    magic = stream.peek(4)[:4]
    unpacked: Any
    if magic[:2] == b"\x1f\x8b":
        unpacked = gzip.GzipFile(fileobj=stream)
    elif _ZSTD.match(magic):
        window = zstd.DecompressionParameter.window_log_max
        unpacked = zstd.ZstdFile(stream, options={window: window.bounds()[1]})
    else:
        return stream
    return io.BufferedReader(unpacked, _BUFFER)


def read_records(patterns: Iterable[str], parser: Parser) -> Iterator[Record]:
    """Every record of files that must be sound, such as a suite or a benchmark."""
    for location in expand(patterns):
        for line, raw in (source := Input(location, parser.paths)):
            try:
                yield parser.parse(raw)
            except BadRecord as error:
                raise UserError(f"{location}, {source.unit} {line}: {error}") from None


def read_harbor(*paths: str | os.PathLike[str], reward: str = "reward", full_reward: float = 1) -> Iterator[bytes]:
    """The record of each Harbor task in these folders or globs, as JSON, with its attempts from the jobs among them.

    An attempt has passed if its verifier's reward of the name `reward` is `full_reward`.
    """
    patterns = [os.fspath(path) for path in paths]
    locations = expand(patterns, tasks_only=True, scoring=Scoring(reward, full_reward))
    tasks = [location for location in locations if isinstance(location, TaskFolder)]
    if not tasks:
        raise UserError(f"no Harbor task is in {', '.join(patterns) or 'an empty list of paths'}")
    return (raw for task in tasks for _, raw in Input(task))
