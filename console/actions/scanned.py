"""The corpus that a scan was made from: where it is, whether it is still the same, and its records."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import orjson

from assayline.agents.arrivals import Arrivals
from assayline.agents.origin import find_origin, remembered_config
from assayline.console.actions.input_fingerprints import fingerprint
from assayline.ledger.selectors.crawl_names import CrawlNames, crawl_sql
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import check_version
from assayline.schemas.errors import UserError
from assayline.schemas.formats import Data, paths_in
from assayline.schemas.record import Parser
from assayline.schemas.record_columns import ParsedBatch
from assayline.schemas.verdict import ROUTES
from assayline.schemas.waits import Progress
from assayline.streams.batching import batched
from assayline.streams.files.inputs import Input, TaskFolder, can_be_read_again, identity, inputs_for
from assayline.streams.folder.store import CHECKPOINT, Folder
from assayline.streams.store import keyless

CORPUS = "corpus"
"""The key of a folder's state under which a scan keeps its `ScannedCorpus`."""
VERSION = 1
_BATCH_RECORDS = 2000
_BATCH_BYTES = 2**22
_PROGRESS_RECORDS = 256
KeyScheme = Literal["place", "uid"]


class ScannedInput(TypedDict):
    """A file or a task of a scan."""

    location: str
    fingerprint: str | None
    """None for a pipe."""


class ScannedCorpus(TypedDict):
    """What a scan remembers of its inputs."""

    version: int
    inputs: list[ScannedInput]
    """A document's key in the samples depends on its input's place in this list, so the list only ever grows."""
    named: list[str] | None
    """What the user named, if Harbor tasks are among it: their trials are not inputs themselves."""
    folder: str
    """Where the scan was when it noted these locations."""
    keys: KeyScheme
    """What is hashed to give a document its key."""


class ScanPart(NamedTuple):
    raws: list[bytes]
    uids: list[str]


def is_scan(folder: Path) -> bool:
    """Whether `scan` made this folder. Such a folder has a ledger and no records."""
    if not (folder / CHECKPOINT).is_file():
        return False
    stored = Folder(folder)
    if CORPUS in stored.values:
        return True
    return "deciding" not in stored.values and bool(stored.sizes["ledger"]) and not any(map(stored.sizes.get, ROUTES))


def own_config_file(folder: Path) -> Path | None:
    """The configuration file that a scan was made with, if the folder is a scan and the file can be found."""
    return find_origin(Folder(folder)).file if is_scan(folder) else None


def corpus_of(folder: Folder) -> ScannedCorpus | None:
    """None for a scan of release 0.1.0, which kept nothing of its inputs."""
    corpus: ScannedCorpus | None = folder.values.get(CORPUS)
    if corpus:
        check_version(corpus["version"], VERSION, str(folder.path))
    return corpus


def described(locations: Sequence[str]) -> list[ScannedInput]:
    return [{"location": identity(location), "fingerprint": fingerprint(location)} for location in locations]


def remembered_corpus(
    inputs: list[ScannedInput], locations: Sequence[str], named: Sequence[str], folder: Path, keys: KeyScheme
) -> ScannedCorpus:
    has_tasks = any(isinstance(location, TaskFolder) for location in locations)
    return {
        "version": VERSION,
        "inputs": inputs,
        "named": [identity(str(pattern)) for pattern in named] if has_tasks else None,
        "folder": identity(str(folder)),
        "keys": keys,
    }


def scanned_inputs(folder: Path, config: Config, named: Sequence[str] = ()) -> list[str]:
    """The locations of a scan's inputs, in the scan's order. Raises `UserError` unless they hold what it counted.

    `named` are paths, globs or folders that say where the inputs are now.
    """
    stored = Folder(folder)
    corpus = corpus_of(stored)
    locations = inputs_for(config, named) if named else remembered_locations(stored, config)
    if corpus is None:
        return locations
    order = scan_order(stored, corpus, described(locations))
    if len(order) > len(corpus["inputs"]):
        raise UserError(
            f"{locations[order[-1]]} is not part of the scan in {folder}; leave it out, or scan it into that folder"
        )
    return [locations[place] for place in order]


def remembered_locations(folder: Folder, config: Config) -> list[str]:
    """Where the inputs were, or where they are if they have moved together with the scan."""
    corpus = corpus_of(folder)
    if corpus is None:
        raise UserError(f"{folder.path} was made by a release that did not note what it scanned; name those files")
    _refuse_pipes(folder, corpus)

    def found(location: str) -> str:
        if "://" in location:
            return location
        beside = os.path.normpath(folder.path.absolute() / os.path.relpath(location, corpus["folder"]))
        return beside if os.path.exists(beside) else location

    if corpus["named"]:
        return inputs_for(config, map(found, corpus["named"]))
    locations = [found(scanned["location"]) for scanned in corpus["inputs"]]
    for location in locations:
        if "://" not in location and not os.path.exists(location):
            raise UserError(f"{location}, which {folder.path} counted, is no longer there; name the inputs again")
    return locations


def scan_order(folder: Folder, corpus: ScannedCorpus, given: Sequence[ScannedInput]) -> list[int]:
    """The places in `given` of the scan's inputs, whatever they are called now, and then those of new ones."""
    _refuse_pipes(folder, corpus)
    by_content: defaultdict[str | None, list[int]] = defaultdict(list)
    for place, now in enumerate(given):
        if now["fingerprint"] is None:
            raise UserError(f"a pipe cannot be shown to hold what {folder.path} counted; name the files")
        by_content[now["fingerprint"]].append(place)
    order = []
    for scanned in corpus["inputs"]:
        location, alike = scanned["location"], by_content[scanned["fingerprint"]]
        if not alike:
            if any(os.path.basename(now["location"]) == os.path.basename(location) for now in given):
                raise UserError(f"{location} has changed since {folder.path} counted it; scan it into a new folder")
            raise UserError(f"{folder.path} also counted {location}; name that too, or scan into a new folder")
        order.append(next((place for place in alike if given[place]["location"] == location), alike[0]))
        alike.remove(order[-1])
    return order + sorted(place for places in by_content.values() for place in places)


def refuse_other_reading(folder: Folder, config: Config) -> None:
    """Counts and labels stand for the records, crawls and samples that the folder's own settings gave."""
    before = remembered_config(folder, None)
    for name, old, new in (
        ("format", before.format, config.format),
        ("fields", before.fields, config.fields),
        ("columns", _crawl_columns(before), _crawl_columns(config)),
        ("ledger.salt", before.ledger.salt, config.ledger.salt),
    ):
        if old != new:
            raise UserError(
                f"{folder.path} was counted with `{name}: {orjson.dumps(old, default=str).decode()}`. "
                "Set that back, or start a new folder"
            )


def _crawl_columns(config: Config) -> dict[str, str]:
    """The columns that the crawl's expression reads."""
    return dict(expression.columns) if (expression := crawl_sql(config)) else {}


def _refuse_pipes(folder: Folder, corpus: ScannedCorpus) -> None:
    if any(scanned["fingerprint"] is None for scanned in corpus["inputs"]):
        raise UserError(f"{folder.path} was scanned from a pipe, which cannot be read again; scan files instead")


def parts(locations: Sequence[str], config: Config, show: Progress = lambda *_: None) -> Iterator[ScanPart]:
    """The bytes of every record, as a scan reads them."""
    count = 0
    share: float | None = None

    def named() -> Iterator[tuple[bytes, str]]:
        nonlocal share
        for number, location in enumerate(locations):
            source, prefix = Input(location, paths_in(config.fields)), f"input-{number}-"
            for row, (_, raw) in enumerate(source):
                if not row % _PROGRESS_RECORDS:
                    share = (done := source.share()) and (number + done) / len(locations)
                yield raw, f"{prefix}{row}"

    for part in batched(named(), lambda pair: len(pair[0]), _BATCH_RECORDS, _BATCH_BYTES):
        yield ScanPart([raw for raw, _ in part], [uid for _, uid in part])
        count += len(part)
        show(count, share)


class PartReader:
    """`whole` says that every record's fields will be asked for."""

    def __init__(self, config: Config, whole: bool) -> None:
        self._parser, self._crawls, self._whole = Parser(config.format, config.fields), CrawlNames(config), whole

    def __call__(self, part: ScanPart) -> Arrivals:
        records = ParsedBatch(part.raws, self._parser, self._whole)
        self._crawls.fill_batch(records)
        # No verdict of a scan is stored, so it needs no hash of the configuration.
        return Arrivals(keyless(repeat(0), part.raws), part.uids, part.uids, records, "")


def marked_batches(
    locations: Sequence[str], config: Config, selectors: Selectors, show: Progress = lambda *_: None, whole: bool = True
) -> Iterator[Arrivals]:
    """The same, with marks on each record that can be read, and the route that the findings give it."""
    conditions, read = selectors.conditions, 0
    of_corpus = [place for place, condition in enumerate(conditions.typed) if condition.whole_corpus]
    if of_corpus:
        if not all(map(can_be_read_again, locations)):
            name = selectors.findings[of_corpus[0]].id
            raise UserError(f"{name} needs the whole corpus, which is read twice; give files, and not a pipe")
        records = map(PartReader(config, whole=True), parts(locations, config, show))
        answers = conditions.over_corpus(map(_rows, records), of_corpus)
    for batch in map(PartReader(config, whole), parts(locations, config, show)):
        if selectors.findings:
            states = conditions.states(batch.records)
            if of_corpus:
                readable = _readable(batch)
                for column, place in enumerate(of_corpus):
                    states[readable, place] = answers[read : read + len(readable), column]
                read += len(readable)
            batch.mark(selectors.marks_of(states))
        yield batch


def _readable(batch: Arrivals) -> list[int]:
    return [place for place in range(len(batch.records)) if place not in batch.records.errors]


def _rows(batch: Arrivals) -> list[Data]:
    return list(map(batch.records.data, _readable(batch)))
