"""Input files of every format, read as the bytes of one record after another."""

import codecs
import glob
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Literal, get_args

from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.formats import SOURCE_FIELDS, FieldName
from assayline.schemas.record import Parser, Record
from assayline.streams import decoders
from assayline.streams.folder import is_results
from assayline.streams.locations import file_system, remote_errors

Kind = Literal["jsonl", "json", "csv", "parquet"]
_KINDS: dict[str, Kind] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}
_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd")
_BUFFER = 2**20
_ARCHIVES = (b"PK\x03\x04", b"\xfd7zXZ", b"BZh91AY")
_OPENING = re.compile(rb"\{|\[\s*(\{|$)")
_OBJECT_LINE = re.compile(rb'^\{"[^"].*\}\s*$', re.MULTILINE)


def expand(patterns: Iterable[str]) -> list[str]:
    """The files that these paths, globs and folders name, each once, in a stable order."""
    found: dict[str, str] = {}
    for pattern in map(str, patterns):
        matches = [pattern] if pattern == "-" else _remote(pattern) if "://" in pattern else _local(pattern)
        if not matches:
            raise UserError(f"no such input file: {pattern}")
        for match in matches:
            found.setdefault(identity(match), match)
    return list(found.values())


def identity(location: str) -> str:
    """The same text however a file's path is spelt."""
    return printable(location if location == "-" or "://" in location else os.path.abspath(location))


def printable(location: str) -> str:
    """A file's name need not be UTF-8, and JSON must."""
    return os.fsencode(location).decode(errors="backslashreplace")


def _local(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        return sorted(_inside(Path(pattern)))
    if os.path.exists(pattern):
        return [pattern]
    return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))


def _inside(folder: Path) -> Iterator[str]:
    """Not what is hidden, where editors keep their copies, nor the results of other runs."""
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_file() and _kind_by_name(path.name):
            yield str(path)
        elif path.is_dir() and not path.is_symlink() and not is_results(path):
            yield from _inside(path)


def _remote(pattern: str) -> list[str]:
    with remote_errors(pattern):
        files, path = file_system(pattern)
        paths = filter(_kind_by_name, files.find(path)) if files.isdir(path) else files.glob(path)
        return sorted(map(files.unstrip_protocol, paths))


def _kind_by_name(location: str) -> Kind | None:
    path = PurePath(location.lower())
    return _KINDS.get((path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix)


class Input:
    """One file. Iterating gives each record's line (in Parquet, its row) and its bytes as JSON.

    `known` names columns, beyond our own fields, that a table's header may spell in another letter case.
    """

    def __init__(self, location: str, known: Collection[str] = ()) -> None:
        self.location = location
        self._known = {*get_args(FieldName), *SOURCE_FIELDS, *known}
        self._kind: Kind | None = None
        self._file: Any = None
        self._size = 0

    @property
    def kind(self) -> Kind:
        if self._kind is None:
            if self.location == "-":
                return "jsonl"
            with self._open() as (kind, _):
                return kind
        return self._kind

    def share(self) -> float | None:
        """How much of the file has been read, where that can be known."""
        try:
            return min(1.0, int(self._file.tell()) / self._size) if self._size else None
        except (OSError, ValueError):
            return 1.0

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        with self._open() as (kind, stream):
            if kind == "jsonl":
                yield from decoders.json_lines(stream, self.location)
            elif kind == "json":
                yield from decoders.json_values(stream, self.location)
            elif kind == "csv":
                yield from decoders.table_rows(stream, self.location, self._known)
            else:
                yield from decoders.parquet_rows(stream, self.location)

    @contextmanager
    def _open(self) -> Iterator[tuple[Kind, io.BufferedReader]]:
        with ExitStack() as stack:
            stack.enter_context(remote_errors(self.location))
            if self.location == "-":
                # Not sys.stdin itself, which Python cannot close at its exit while a thread waits on it.
                self._file = stack.enter_context(open(sys.stdin.fileno(), "rb", closefd=False))
            elif "://" in self.location:
                files, path = file_system(self.location)
                self._file, self._size = stack.enter_context(files.open(path)), files.size(path)
            else:
                self._file = stack.enter_context(open(self.location, "rb", buffering=0))
                self._size = os.fstat(self._file.fileno()).st_size
            try:
                stream = _decompressed(io.BufferedReader(self._file, _BUFFER))
                self._kind = self._kind_of(stream.peek(_BUFFER))
                yield self._kind, stream
            except (EOFError, zlib.error, OSError) as error:
                raise UserError(f"{self.location} is damaged or cut off: {error}") from None

    def _kind_of(self, head: bytes) -> Kind:
        named = _kind_by_name(self.location)
        if head.startswith(b"PAR1") or named == "parquet":
            return "parquet"
        if head.startswith(_ARCHIVES) or b"\0" in head[:4]:
            raise UserError(f"{self.location} is not UTF-8 text; save it as JSON Lines or CSV in UTF-8")
        start = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if named == "csv":
            return "csv"
        first, _, rest = start.partition(b"\n")
        # A line that a generator logged before its records is one bad record, not a header or an array.
        if named != "json" and not _OPENING.match(first) and _OBJECT_LINE.search(rest[: 2**16]):
            return "jsonl"
        if named is None and start[:1] not in b"[{":
            return "csv"
        if first.strip() == b"{" or (first.startswith(b"[") and not (rest.strip() and _whole(first))):
            return "json"
        return "json" if named == "json" and first.startswith(b"{") and not _whole(first) else "jsonl"


def _whole(line: bytes) -> bool:
    return line.rstrip().endswith(b"]" if line.startswith(b"[") else b"}")


def _decompressed(stream: io.BufferedReader) -> io.BufferedReader:
    magic = stream.peek(4)[:4]
    unpack: Any
    if magic[:2] == b"\x1f\x8b":
        unpack = gzip.open
    elif magic == b"\x28\xb5\x2f\xfd":
        import pyarrow

        unpack = partial(pyarrow.CompressedInputStream, compression="zstd")
    else:
        return stream
    return io.BufferedReader(unpack(stream), _BUFFER)


def read_records(patterns: Iterable[str], parser: Parser) -> Iterator[Record]:
    """Every record of files that must be sound, such as a suite or a benchmark."""
    for location in expand(patterns):
        for line, raw in Input(location, parser.paths):
            try:
                yield parser.parse(raw)
            except BadRecord as error:
                raise UserError(f"{location}, line {line}: {error}") from None
