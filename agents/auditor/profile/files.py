"""Profiles a corpus at rest. It is read once, and the fields that matter wait on disk."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow.parquet

from assayline.agents.auditor.corpus.documents import batches
from assayline.agents.auditor.profile.groups import profile_of
from assayline.agents.auditor.profile.shape import CorpusProfile
from assayline.agents.auditor.profile.table import ProfileTable, fields_read
from assayline.agents.crawls import check_crawl_is_found, with_crawls
from assayline.ledger.selectors.fields import FieldReader
from assayline.ledger.selectors.sql import BadSql, cause, connect, literal
from assayline.schemas.config.pipeline import Config
from assayline.schemas.detect import detect
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.formats import Data, FieldName, FieldSource
from assayline.schemas.record import Parser, Record
from assayline.schemas.waits import Progress
from assayline.streams.batching import fill
from assayline.streams.files.inputs import Input, can_be_read_again, inputs_for

_GUESSED: tuple[FieldName, ...] = ("url", "crawl", "text")
_FILES_PEEKED = 32
_ROWS_PEEKED = 200
_BYTES_PEEKED = 2**22


class _Reading:
    """The records of the inputs, with `url`, `crawl` and `text` found where the configuration does not give them."""

    def __init__(self, config: Config, inputs: Sequence[str]) -> None:
        self._locations = inputs_for(config, inputs)
        check_crawl_is_found(config, self._locations)
        self._parser = Parser(config.format, config.fields)
        self._begun: dict[int, tuple[Input, Iterator[tuple[int, bytes]]]] = {}
        """Pipes whose first records have been looked at."""
        self.unreadable = 0
        self.first_unreadable: str | None = None
        self.guessed = self._guess(config)
        self._parser = Parser(config.format, config.fields | self.guessed)
        self.done: float | None = None

    def _peek(self, number: int) -> list[Data]:
        rest = iter(source := Input(self._locations[number], self._parser.paths))
        first = fill([], rest, lambda entry: len(entry[1]), _ROWS_PEEKED, _BYTES_PEEKED)
        if not can_be_read_again(self._locations[number]):
            self._begun[number] = source, chain(first, rest)
        rows = []
        for _, raw in first:
            with suppress(BadRecord):
                rows.append(self._parser.parse(raw).data)
        return rows

    def _guess(self, config: Config) -> dict[FieldName, FieldSource]:
        paths: dict[FieldName, dict[str, None]] = {name: {} for name in _GUESSED if name not in config.fields}
        for number in range(0, len(self._locations), len(self._locations) // _FILES_PEEKED + 1):
            rows = self._peek(number)
            found = detect(rows).fields if rows else {}
            for name in paths:
                if any(row.get(name) is not None for row in rows):
                    paths[name][name] = None
                elif path := found.get(
                    name, "dump" if name == "crawl" and any("dump" in row for row in rows) else None
                ):
                    paths[name][path] = None
        # Where files differ, each record has one of the paths, and joining gives that one.
        return {
            name: tuple(found) if len(found) > 1 else next(iter(found))
            for name, found in paths.items()
            if found.keys() - {name}
        }

    def __iter__(self) -> Iterator[Record]:
        for number, location in enumerate(self._locations):
            if number in self._begun:
                source, entries = self._begun[number]
            else:
                entries = iter(source := Input(location, self._parser.paths))
            for count, (line, raw) in enumerate(entries):
                if not count % 1000:
                    share = source.share()
                    self.done = share and (number + share) / len(self._locations)
                try:
                    yield self._parser.parse(raw)
                except BadRecord as error:
                    self.unreadable += 1
                    self.first_unreadable = self.first_unreadable or f"{location}, {source.unit} {line}: {error}"


def profile_files(config: Config, inputs: Sequence[str], top: int, show: Progress = lambda *_: None) -> CorpusProfile:
    try:
        fields = fields_read(config.columns)
    except BadSql as error:
        raise UserError(f"`columns` cannot be used: {error}") from None
    reading, count = _Reading(config, inputs), 0
    with tempfile.TemporaryDirectory(prefix="assayline-profile-") as folder:
        path, schema = str(Path(folder, "fields.parquet")), FieldReader([]).table(fields).schema
        with pyarrow.parquet.ParquetWriter(
            path, schema, compression="lz4", use_dictionary=False, write_statistics=False
        ) as writer:
            for batch in batches(with_crawls(config, reading)):
                writer.write_table(FieldReader([record.data for record in batch]).table(fields))
                show(count := count + len(batch), reading.done)
        if not count:
            raise UserError(f"no record to profile: {reading.first_unreadable or 'the input is empty'}")
        source = (
            "SELECT * EXCLUDE (file_row_number), file_row_number AS row, true AS has_text "
            f"FROM read_parquet({literal(path)}, file_row_number = true, hive_partitioning = false)"
        )
        threads, spill = min(os.cpu_count() or 1, 8), str(Path(folder, "spill"))
        with connect(threads=threads, files=[path], spill=spill, ordered=False) as connection:
            try:
                profile = profile_of(ProfileTable(connection, source, config.columns), top).profile
            except duckdb.Error as error:
                raise UserError(f"the corpus cannot be profiled: {cause(error)}") from None
    return {
        **profile,
        "unreadable": reading.unreadable,
        "first_unreadable": reading.first_unreadable,
        "fields": reading.guessed,
    }
