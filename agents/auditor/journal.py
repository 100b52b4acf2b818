"""A run's folder. The trace is the record of the run; `run.json` and the finding files follow from it."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self, Unpack

import orjson
import yaml
from filelock import FileLock, Timeout

from assayline.agents.auditor.entries import (
    DatedFinding,
    EntryFields,
    EntryType,
    JournalEntry,
    SavedFinding,
)
from assayline.schemas.config.audit import VERSION, RunSetup, RunSummary
from assayline.schemas.envelope import check_version
from assayline.schemas.errors import UserError
from assayline.schemas.names import name_key
from assayline.streams.files.atomic import replace_bytes

TRACE = "trace.jsonl"
SUMMARY = "run.json"
FINDINGS = "findings"
_FIRST_SENTENCE = re.compile(r"([^?%\n]{3,200}?)(?:(?<!\b\w)(?<!\betc)(?<!\bvs)[.!]\s|[.!]?(?:\n|\Z))")


def with_question(finding: SavedFinding) -> SavedFinding:
    """Asks about the description's first sentence, unless that is long, a question or a figure for the corpus.

    The rest tells what the auditor saw, which a blind label must not lean on.
    """
    if "question" in finding or not (sentence := _FIRST_SENTENCE.match(finding.get("description", ""))):
        return finding
    return {**finding, "question": f"Is this document bad training data for this reason: {sentence[1]}?"}


def finding_text(finding: Mapping[str, object] | Sequence[Mapping[str, object]]) -> bytes:
    return yaml.safe_dump(finding, sort_keys=False, allow_unicode=True, width=110).encode()


class History:
    """What a trace adds up to."""

    def __init__(self, setup: RunSetup) -> None:
        self.summary = RunSummary(setup=setup)
        self.read: dict[int, str] = {}
        """The id of each document that was shown, by row."""
        self.findings: dict[str, DatedFinding] = {}
        """The last `finding` saved under each id."""
        self._first_saved: dict[str, float] = {}

    def add(self, entry: JournalEntry) -> None:
        summary = self.summary
        summary.status, summary.reason = entry.get("status", "running"), entry.get("reason")
        self.read.update((shown["row"], shown["id"]) for shown in entry.get("documents", ()))
        summary.inspections = len(self.read)
        summary.calls += entry["type"] == "call"
        if entry["type"] == "turn":
            summary.turns += 1
        if entry["type"] in ("turn", "spent"):
            summary.input_tokens += entry["input_tokens"]
            summary.output_tokens += entry["output_tokens"]
            if entry["cost"] is not None:
                summary.cost = (summary.cost or 0) + entry["cost"]
        if finding := entry.get("finding"):
            saved_at = self._first_saved.setdefault(finding["selector"], entry["at"])
            self.findings[finding["id"]] = {**finding, "saved_at": saved_at}
            summary.findings = list(self.findings)


def read_trace(folder: Path) -> Iterator[JournalEntry]:
    path = folder / TRACE
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.endswith(b"\n"):
                return  # The run died while writing it, so the model never saw this answer.
            try:
                entry = orjson.loads(line)
                version = entry["version"] if number == 1 else VERSION
            except (orjson.JSONDecodeError, KeyError, TypeError):
                raise UserError(f"{path}, line {number}: not an entry of an audit's trace") from None
            check_version(version, VERSION, str(path))
            yield entry


def read_history(folder: Path) -> History | None:
    entries = read_trace(folder) if (folder / TRACE).exists() else iter(())
    start = next(entries, None)
    if start is None:
        return None
    history = History(RunSetup.model_validate(start["setup"]))
    for entry in entries:
        history.add(entry)
    return history


class Journal:
    """Opens a run's folder, for a new run or to continue the one in it."""

    def __init__(self, folder: Path, setup: RunSetup) -> None:
        self.folder = folder
        self._setup = setup
        self._lock = FileLock(folder / ".lock", timeout=0, thread_local=False)

    def __enter__(self) -> Self:
        (self.folder / FINDINGS).mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(f"another audit is writing to {self.folder}") from None
        try:
            self._begin()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            if kind is not None:
                self.write("end", status="failed", reason=str(error) or kind.__name__)
        finally:
            self._lock.release()

    def _begin(self) -> None:
        earlier = read_history(self.folder)
        self.history = earlier or History(self._setup)
        for name, before in self.history.summary.setup:
            now = getattr(self._setup, name)
            if name_key(before) != name_key(now) if name == "model" else before != now:
                before, now = (getattr(value, "name", value) for value in (before, now))
                raise UserError(
                    f"{self.folder} holds an audit with another {name} ({before}, not {now}); use a new --out"
                )
        with (self.folder / TRACE).open("a+b") as trace:
            trace.seek(0)
            trace.truncate(trace.read().rfind(b"\n") + 1)
        if earlier:
            self._list_read_documents()
        else:
            self.write("start", version=VERSION, setup=self._setup.model_dump())

    def write(self, type: EntryType, **fields: Unpack[EntryFields]) -> JournalEntry:
        """On disk before the model sees an answer, so no document is ever read and not listed."""
        entry: JournalEntry = {"type": type, "at": time.time(), **fields}
        if finding := entry.get("finding"):
            self._save(finding["id"], with_question(finding))
        with (self.folder / TRACE).open("ab") as trace:
            trace.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
            trace.flush()
            os.fsync(trace.fileno())
        read = len(self.history.read)
        self.history.add(entry)
        if len(self.history.read) > read:
            self._list_read_documents()
        replace_bytes(self.folder / SUMMARY, self.history.summary.model_dump_json(indent=2).encode() + b"\n")
        return entry

    def finding_path(self, id: str) -> Path:
        return self.folder / FINDINGS / f"{id}.yaml"

    def _read_ids(self) -> list[str]:
        return list(dict.fromkeys(self.history.read.values()))

    def _save(self, id: str, finding: SavedFinding) -> None:
        evidence = {**finding.get("evidence", {}), "inspected_ids": self._read_ids()}
        # A worker may be watching the folder, and must never load half a file.
        replace_bytes(self.finding_path(id), finding_text({**finding, "evidence": evidence}))

    def _list_read_documents(self) -> None:
        """Starts from each file as it is now, since a person may have edited or removed it."""
        for id in self.history.findings:
            path = self.finding_path(id)
            if path.exists():
                try:
                    finding = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
                    listed = finding.get("evidence", {}).get("inspected_ids")
                except (yaml.YAMLError, AttributeError):
                    raise UserError(f"{path} is no longer a finding; mend or remove it") from None
                if listed != self._read_ids():
                    self._save(id, finding)
