"""A task's folder as the bytes of its record. No link is followed."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from assayline.schemas.dumping import tight_json
from assayline.schemas.errors import BadRecord
from assayline.schemas.harbor import MAX_DEPTH, MAX_ENTRIES, TaskEntry, task_fields, unread_fields
from assayline.schemas.record import MAX_BYTES
from assayline.streams.files.harbor.places import OUTPUT_FOLDERS
from assayline.streams.files.harbor.trials import JobTrials
from assayline.streams.files.harbor.versions import hashes_of
from assayline.streams.files.result_files import RESULT_MARKS

_TOO_LARGE = (
    f"the task's files are more than the {MAX_BYTES:,} bytes that a record holds, where binary ones count a third "
    "more; have its Dockerfile fetch or make the large ones"
)


def task_name(folder: str) -> str:
    return _printable(Path(folder).resolve().name)


def task_record(folder: str, trials: JobTrials | None) -> bytes:
    """The same bytes wherever the folder is. A task that no record can hold gives one that says why."""
    name = task_name(folder)
    try:
        entries = _entries(Path(folder))
        fields = task_fields(name, entries.values())
        raw = tight_json(fields)
        if len(raw) > MAX_BYTES:
            raise BadRecord(_TOO_LARGE, "input.too_large")
        room = MAX_BYTES - len(raw) - len(',"attempts":[]')
        if trials and (attempts := trials.attempts(name, hashes_of(entries), room)):
            raw = tight_json(fields | {"attempts": attempts})
    except BadRecord as error:
        return tight_json(unread_fields(name, error))
    return raw


def _entries(folder: Path) -> dict[str, TaskEntry]:
    entries, room = dict[str, TaskEntry](), MAX_BYTES
    for path, status in _walk(folder, ""):
        if len(entries) == MAX_ENTRIES:
            raise BadRecord(f"the task holds more than {MAX_ENTRIES:,} files and folders", "input.too_large")
        if path != _printable(path):
            raise BadRecord(f"the name of the task's {_printable(path)[:100]!r} is not UTF-8")
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            # A folder inherits setgid from a shared one above it, which is no part of the task.
            entries[path] = TaskEntry(path, "folder", mode & 0o777)
        elif stat.S_ISLNK(status.st_mode):
            if (target := os.readlink(folder / path)) != _printable(target):
                raise BadRecord(f"the target of the task's link {path[:100]!r} is not UTF-8")
            entries[path] = TaskEntry(path, "link", 0o777, target.encode())
        elif not stat.S_ISREG(status.st_mode):
            raise BadRecord(f"the task's {path[:100]!r} is a pipe, a socket or a device")
        elif (room := room - status.st_size) < 0:
            raise BadRecord(f"at {path[:100]!r}, {_TOO_LARGE}", "input.too_large")
        else:
            entries[path] = TaskEntry(path, "file", mode, (folder / path).read_bytes())
    return entries


def _walk(folder: Path, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    if prefix.count("/") > MAX_DEPTH:
        raise BadRecord(f"the task's path {_printable(prefix)[:100]!r} is too long")
    for name in sorted(os.listdir(folder)):
        if not prefix and _is_beside_task(folder / name):
            continue
        status = (folder / name).lstat()
        yield prefix + name, status
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(folder / name, f"{prefix}{name}/")


def _is_beside_task(path: Path) -> bool:
    """What Git, Harbor and we write in a task's folder when we are run there."""
    if path.name in OUTPUT_FOLDERS:
        return any(path.glob("*/job.log")) or any(path.glob("*/trial.log"))
    return path.name == ".git" or all(os.path.isfile(path / name) for name in RESULT_MARKS)


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
