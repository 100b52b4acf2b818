"""The file that an export writes: never one that the pipeline depends on, and by one export at a time."""

import asyncio
import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from assayline.console.actions.results import Results
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.formats import paths_in
from assayline.schemas.record import Parser
from assayline.streams.files.feed import Feed
from assayline.streams.files.inputs import expand
from assayline.streams.folder.store import Folder, is_results

_SETTINGS = (".yaml", ".yml", ".py")
"""Configurations, findings, and users' own gates and judges."""


def manifest_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.manifest.json")


def is_stream(out: Path) -> bool:
    """Standard output, a pipe or a device, beside which no manifest can stand."""
    return str(out) in ("-", "/dev/stdout") or (out.exists() and not (out.is_file() or out.is_dir()))


@contextmanager
def claimed(results: Results, out: Path, given: Sequence[Path | None], scanned: Sequence[str] = ()) -> Iterator[None]:
    """Holds `out` and its manifest for this export.

    `given` are the other files on the command line, and `scanned` the inputs that the export will read.
    """
    if is_stream(out):
        yield
        return
    if role := _scanned_role(out, scanned) or _role(results, out, given):
        raise UserError(f"{out} is {role}; choose another --out")
    real = out.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    lock = real.with_name(f".{real.name}.lock")
    with open(lock, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed this file just after it was opened here.
            held = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        except (BlockingIOError, FileNotFoundError):
            held = False
        if not held:
            raise UserError(f"another export is writing {out}; wait for it, or choose another --out")
        try:
            yield
        finally:
            lock.unlink()


def _scanned_role(out: Path, scanned: Sequence[str]) -> str | None:
    real = out.resolve()
    for location in (location for location in scanned if "://" not in location):
        if Path(location).resolve().is_relative_to(real) or (out.exists() and _same(location, out)):
            return "an input of this scan"
        if real.is_relative_to(Path(location).resolve()):
            return "inside an input of this scan"
    return None


def _role(results: Results, out: Path, given: Sequence[Path | None]) -> str | None:
    """Why this file must not be written, if so."""
    store, real = results.store, out.resolve()
    if is_results(real.parent) and Folder(real.parent).holds(str(real)):
        return f"part of the results in {real.parent}"
    if not out.exists():
        return None
    if out.is_dir():
        return _folder_role(results, real)
    if real.suffix.lower() in _SETTINGS or any(path and _same(path, out) for path in given):
        return "a file of settings or code"
    for setting, locations in _named_files(results.config).items():
        if any(_names(location, out) for location in locations):
            return f"named by `{setting}` in the configuration"
    if real.name.startswith(f"{store.id}-") and results.config.quarantine_dir:
        return "part of the quarantine_dir"
    if isinstance(store, Folder):
        return "an input of this run" if _is_input(store, results.config, out) else None
    return "a file that was published to this pipeline" if results.call(_was_published(results, out)) else None


def _folder_role(results: Results, folder: Path) -> str | None:
    """An earlier export may since have become an input, whose rejected tasks a new one would take away."""

    def holds(location: str) -> bool:
        return Path(location).resolve().is_relative_to(folder)

    if holds("."):
        return "the folder that you are in, and an export replaces its folder"
    for setting, locations in _named_files(results.config).items():
        if any(location and holds(location) for location in locations):
            return f"named by `{setting}` in the configuration"
    keys = results.store.values if isinstance(results.store, Folder) else ()
    is_input = any(holds(key.removeprefix("input:")) for key in keys if key.startswith("input:"))
    return "an input of this run" if is_input else None


def _named_files(config: Config) -> dict[str, Sequence[str | None]]:
    gates, tls = config.gates, config.kafka.tls
    return {
        "suite": config.suite,
        "findings": [finding for finding in config.findings if isinstance(finding, str)],
        "benchmarks": gates.contamination.benchmarks if gates.contamination else (),
        "readable": [path for path in gates.validity.readable if os.path.isfile(path)] if gates.validity else (),
        "kafka.tls": (tls.ca_file, tls.cert_file, tls.key_file) if tls else (),
    }


def _names(location: str | None, out: Path) -> bool:
    if location and "://" not in location:
        with suppress(UserError):
            return any(_same(file, out) for file in expand([location]))
    return False


def _same(path: str | Path, out: Path) -> bool:
    return os.path.exists(path) and out.samefile(path)


def _is_input(folder: Folder, config: Config, out: Path) -> bool:
    """By path, or by content where the project has moved. An export of every record has the same content."""
    inputs = {key.removeprefix("input:"): value for key, value in folder.values.items() if key.startswith("input:")}
    if any(_same(path, out) for path in inputs):
        return True
    if manifest_path(out).exists():
        return False
    for path, progress in inputs.items():
        if Path(path).name == out.resolve().name or not (path == "-" or os.path.exists(path)):
            with suppress(UserError):
                Feed(str(out), paths_in(config.fields)).skip(progress)
                return True
    return False


async def _was_published(results: Results, out: Path) -> bool:
    """An earlier export is not looked for, since the search reads every receipt."""
    from assayline.console.actions.publish_upgrade import published_from
    from assayline.streams.kafka.receipts import FILES, read_receipts
    from assayline.streams.kafka.store import KafkaStore

    store = results.store
    if not isinstance(store, KafkaStore) or manifest_path(out).exists():
        return False
    if published_from(await store.state(), str(out), paths_in(results.config.fields)):
        return True
    end = (await store.ends("published"))[0] if "published" in store.topics.partitions else 0
    start, files = await asyncio.to_thread(_first_part, out, results.config), set[str | None]()
    async for receipt in read_receipts(store, FILES, 0, end):
        # A file that was moved or copied opens with the records of one receipt. Under its old name it may have grown.
        sent, is_namesake = receipt.records.tobytes(), Path(receipt.file or "").name == out.resolve().name
        if sent and (start == sent or (is_namesake and start.startswith(sent))):
            return True
        files.add(receipt.file)
    return any(file and _same(file, out) for file in files)


def _first_part(file: Path, config: Config) -> bytes:
    """The fingerprints of the records that `publish` would send of this file in its first transaction."""
    from assayline.console.actions.sending import PART_BYTES, PART_RECORDS
    from assayline.streams.kafka.fingerprints import fingerprints

    with suppress(UserError):
        feed = Feed(str(file), Parser(config.format, config.fields).paths, whole=True)
        for part in feed.parts(lambda: PART_RECORDS, PART_BYTES):
            return fingerprints(raw for _, raw in part.rows).tobytes()
    return b""
