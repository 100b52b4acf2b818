"""Counts local Parquet files inside DuckDB, without making a Python object of each row.

The selectors' SQL is the stream's own. Only how a field is read is said again here, for the column types where
that is plain; for any other, `NotColumnar` sends the caller to the path that reads record by record.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache

import duckdb
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb.func import PythonUDFType
from numpy.typing import NDArray

from assayline.ledger.crawls.counts import host_squares
from assayline.ledger.log.counting import MAX_WORDS
from assayline.ledger.log.sampling import CONTROL, READABLE, SIZES, Hit
from assayline.ledger.log.sums import HOST_BUCKETS, Outcome, Tally, bucket_of
from assayline.ledger.parquet.columns import Clause, Columns, NotColumnar, all_of, falsity, host
from assayline.ledger.parquet.shortlist import Shortlist
from assayline.ledger.parquet.sieve import sieve_for
from assayline.ledger.parquet.sifting import WEIGHT, Sifter, Stretch, stretches
from assayline.ledger.selectors.fields import Field
from assayline.ledger.selectors.marking import Selectors
from assayline.ledger.selectors.marks import HIT, MISS, Marks
from assayline.ledger.selectors.rewrite import HOST_COLUMN, host_sql, typed, with_host_column
from assayline.ledger.selectors.sql import connect, literal, parse, quoted, with_corpus
from assayline.ledger.selectors.words import count_words
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import BadRecord
from assayline.schemas.events import encode, encode_split
from assayline.schemas.record import DEFAULT, MAX_ID, MAX_NAME, Parser

_BATCH = 2**16
_THREADS = min(os.cpu_count() or 1, 8)
_LONG_ROW = 2**16
_PLACE = "(file_index::BIGINT << 40) + file_row_number"
_PER_NUMBER = 31
"""States of two bits each that one integer holds."""
GroupKey = tuple[str, str, bool]
"""A crawl, a run, and whether the records are bare."""


class ParquetCount:
    """Most rows have the same states. One query counts all rows, and one more returns only the unusual ones.

    Where the selectors allow a sieve, Arrow reads the files and that query sees only the rows that pass it.
    """

    def __init__(self, files: Sequence[str], config: Config, selectors: Selectors, sample: bool, spill: str) -> None:
        self._files, self._config, self._selectors, self._sample = files, config, selectors, sample
        columns = Columns(files, config)
        if any(map(_has_long_rows, files)):
            raise NotColumnar("the rows are too long to hold thousands at a time")
        self._source = f"read_parquet([{', '.join(map(literal, files))}], hive_partitioning = false)"
        self._connection = connect(threads=_THREADS, files=files, spill=spill, ordered=False)
        self._connection.create_function("count_words", _count_words, ["VARCHAR"], "BIGINT", type=PythonUDFType.ARROW)
        self._keys = {"crawl": columns.name("crawl"), "run": columns.name("run_id"), "bare": "false"}
        if sample:
            present = (columns.field(Field((name,), "present")) for name in READABLE)
            self._keys["bare"] = " AND ".join(f"{sql} IS NULL" for sql in present)
        self._id = columns.name("id")
        words = typed("n_words", {}, "integer")
        counts_words = sample and config.ledger.words and bool(selectors.findings)
        fields = {*selectors.conditions.fields, *host_sql().fields, *(words.fields if counts_words else ())}
        select = [
            *(f"{columns.field(field)} AS {field.name}" for field in sorted(fields, key=repr)),
            *(f"{sql} AS {name}" for name, sql in self._keys.items()),
        ]
        rows = f"SELECT *, {host(columns)} AS {HOST_COLUMN} FROM (SELECT {', '.join(select)}"
        self._with = with_corpus(f"{rows}, {_PLACE} AS place, 1 AS weight FROM {self._source})")
        self._with_sifted = with_corpus(f"{rows}, {WEIGHT} AS weight FROM sifted)")
        self._words = f"greatest(0, {words.sql})" if counts_words else None
        self._states = [
            sql if condition.has_subquery else with_host_column(sql)
            for condition, sql in zip(selectors.conditions.typed, selectors.conditions.states_sql, strict=True)
        ]
        self._rest: defaultdict[GroupKey, list[int]] = defaultdict(lambda: [0, 0])
        self._buckets: dict[tuple[str, str], NDArray[np.int64]] = {}
        self._shortlist = Shortlist()
        self._chosen: dict[int, Hit] = {}
        self._marks: dict[tuple[int, ...], Marks] = {}
        self._tally = Tally()
        self._lock = threading.Lock()
        self._sifter = None if sample else self._sifter_for(columns, ", ".join(select))
        self.records = 0

    def _sifter_for(self, columns: Columns, select: str) -> Sifter | None:
        conditions, sources = self._selectors.conditions, columns.flat_sources(select)
        if not sources or any(self._falsity(place) is None for place in range(len(conditions.typed))):
            return None
        plain = {field.name: column for field in conditions.fields if (column := columns.plain(field))}
        sieve = sieve_for([parse(condition.sql) for condition in conditions.typed], plain)
        crawl = columns.plain(Field(("crawl",), "text"), exact=1) if self._keys["run"].startswith("NULL") else None
        return Sifter(sieve, sources, crawl) if sieve else None

    def _falsity(self, place: int) -> list[Clause] | None:
        """None for a selector that has a scope, or could raise an error."""
        condition = self._selectors.conditions.typed[place]
        return None if self._states[place].startswith("CASE") else falsity(with_host_column(condition.sql))

    def count(self, now: float, show: Callable[[int, float | None], None]) -> list[bytes]:
        try:
            show(0, None)
            if self._sample and self._has_long_id():
                raise NotColumnar("an id is too long")
            usual = self._usual()
            if self._sifter and set(usual) == {MISS}:
                self._count_sifted(self._sifter, self._unusual_rows(usual), show)
            else:
                self._count_all()
                for batch in self._connection.sql(f"{self._with} {self._unusual_rows(usual)}").to_arrow_reader(_BATCH):
                    self._take(batch)
                    done = max(0.0, self._connection.query_progress() / 100)
                    show(int(done * self.records), done or None)
                self._keep_sample()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise NotColumnar(str(error)) from None
        marks = self._selectors.marks_for("".join(map(str, usual)))
        for group, (count, words) in self._rest.items():
            if count:
                self._add(group, marks, count, words)
        sums = [
            (crawl, series, int(counts.sum()), host_squares(int(counts.sum()), counts[:-1].tolist()))
            for (crawl, series), counts in self._buckets.items()
        ]
        return [*encode_split(sums, lambda part: encode("clustering", sums=part)), *self._tally.events(now)]

    def _has_long_id(self) -> bool:
        query = f"SELECT 1 FROM {self._source} WHERE strlen({self._id}) > {MAX_ID} LIMIT 1"
        return bool(self._connection.execute(query).fetchall())

    def _count_sifted(self, sifter: Sifter, query: str, show: Callable[[int, float | None], None]) -> None:
        def count(stretch: Stretch) -> int:
            for rows, crawls in sifter.sifted(stretch):
                with self._lock:
                    for crawl, size in crawls.items():
                        self._note(crawl, None, False, size)
                    self._connection.register("sifted", rows)
                    for batch in self._connection.sql(f"{self._with_sifted} {query}").to_arrow_reader(_BATCH):
                        self._take(batch)
            return stretch.rows

        if not sifter.crawl:
            self._count_all()
        parts, done = [stretch for file in self._files for stretch in stretches(file)], 0
        total = sum(stretch.rows for stretch in parts)
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for rows in pool.map(count, parts):
                done += rows
                show(done, done / total)
        finally:
            pool.shutdown(cancel_futures=True)

    def _count_all(self) -> None:
        # A key that is the same in every row would still be hashed for every row.
        keys = ", ".join(name for name, sql in self._keys.items() if not sql.startswith(("NULL::VARCHAR", "false")))
        shown = ", ".join(name if name in keys else sql for name, sql in self._keys.items())
        sums = "count(*), sum(words), max(words)" if self._words else "count(*), 0, 0"
        rows = f"(SELECT *, {self._words or 0} AS words FROM meta)"
        query = f"{self._with} SELECT {shown}, {sums} FROM {rows} GROUP BY {keys or '()'}"
        for crawl, run, bare, count, total, most in self._connection.execute(query).fetchall():
            if (most or 0) > MAX_WORDS:
                raise NotColumnar("a count of words is out of range")
            self._note(crawl, run, bare, count, total or 0)

    def _note(self, crawl: str | None, run: str | None, bare: bool, count: int, words: int = 0) -> None:
        """Counts rows as usual ones, until `_take` says otherwise."""
        if max(len(crawl or ""), len(run or "")) > MAX_NAME:
            raise NotColumnar("a name is too long")
        rest = self._rest[crawl or DEFAULT, run or DEFAULT, bare]
        rest[0] += count
        rest[1] += words
        self.records += count

    def _usual(self) -> list[int]:
        """Each selector's commonest state other than a hit, going by the first rows. It bears only on speed."""
        conditions, usual = self._selectors.conditions, [MISS] * len(self._selectors.findings)
        places = [place for place, condition in enumerate(conditions.typed) if not condition.whole_corpus]
        if places:
            select = ", ".join(self._states[place] for place in places)
            rows = self._connection.execute(f"{self._with} SELECT {select} FROM meta LIMIT 256").fetchall()
            for place, states in zip(places, zip(*rows, strict=True), strict=False):
                usual[place] = max((state for state in range(4) if state != HIT), key=states.count)
        return usual

    def _unusual_rows(self, usual: list[int]) -> str:
        tests: list[Clause] = []
        for place, (state_sql, state) in enumerate(zip(self._states, usual, strict=True)):
            plain = self._falsity(place) if state == MISS else None
            tests += plain or [(f"{state_sql} = {state}",)]
        select = ["crawl, run, bare", f"{HOST_COLUMN} AS host", f"{self._words or 0}::BIGINT AS words"]
        for start in range(0, len(usual), _PER_NUMBER):
            states = self._states[start : start + _PER_NUMBER]
            select.append(" | ".join(f"(({sql})::BIGINT << {2 * at})" for at, sql in enumerate(states)))
        select.append("weight")
        if self._sample:
            hash = _hash_sql(self._config.ledger.salt)
            readable = sum(count for (_, _, bare), (count, _) in self._rest.items() if not bare)
            threshold = min(2**64 - 1, 2**64 * 2 * SIZES[CONTROL] // max(1, readable or self.records))
            control = f"({hash} <= {threshold}{' AND NOT bare' if readable else ''})"
            tests.append((f"NOT {control}",))
            select.append(f"place, {hash} AS hash, {control} AS control")
        # Inside CASE, DuckDB stops at a row's first failing test and leaves the filter out of the file scan.
        where = f"CASE WHEN {all_of(tests)} THEN 0 ELSE 1 END = 1"
        return f"SELECT {', '.join(select)} FROM meta WHERE {where}"

    def _take(self, batch: pa.RecordBatch) -> None:
        numbers = batch.columns[5 : 5 + -(-len(self._selectors.findings) // _PER_NUMBER)]
        keys = [batch["crawl"], batch["run"], batch["bare"], *numbers]
        groups = np.zeros(len(batch), np.int64)
        for key in keys:
            coded = pc.dictionary_encode(key, "encode")
            if len(coded.dictionary) > 1:
                groups = pc.dictionary_encode(groups * len(coded.dictionary) + coded.indices.to_numpy()).indices
                groups = groups.to_numpy().astype(np.int64)
        size = int(groups.max(initial=-1)) + 1
        examples = np.empty(size, np.int64)
        examples[groups] = np.arange(len(batch))
        hosts = pc.dictionary_encode(batch["host"], "encode")
        buckets = np.array([HOST_BUCKETS if name is None else bucket_of(name) for name in hosts.dictionary.to_pylist()])
        cells = groups * (HOST_BUCKETS + 1) + buckets[hosts.indices.to_numpy()]
        weights = np.bincount(cells, batch["weight"].to_numpy(), size * (HOST_BUCKETS + 1))
        counts = weights.astype(np.int64).reshape(size, -1)
        words = np.bincount(groups, batch["words"].to_numpy(), size).astype(np.int64).tolist()
        described = []
        for number, (crawl, run, bare, *states) in enumerate(
            zip(*(key.take(examples).to_pylist() for key in keys), strict=True)
        ):
            group, marks, count = (
                (crawl or DEFAULT, run or DEFAULT, bare),
                self._marks_of(states),
                int(counts[number].sum()),
            )
            self._add(group, marks, count, words[number])
            self._rest[group][0] -= count
            self._rest[group][1] -= words[number]
            for series in marks.matched:
                self._buckets[group[0], series] = counts[number] + self._buckets.get((group[0], series), 0)
            described.append((group[0], bare, marks))
        if self._sample:
            self._shortlist.add(
                described,
                groups,
                **{name: batch[name].to_numpy(False) for name in ("place", "hash", "words", "control")},
            )

    def _marks_of(self, numbers: list[int]) -> Marks:
        if (marks := self._marks.get(tuple(numbers))) is None:
            places = range(len(self._selectors.findings))
            states = "".join(str(numbers[at // _PER_NUMBER] >> 2 * (at % _PER_NUMBER) & 3) for at in places)
            marks = self._marks[tuple(numbers)] = self._selectors.marks_for(states)
        return marks

    def _add(self, group: GroupKey, marks: Marks, count: int, words: int) -> None:
        crawl, run, bare = group
        outcome = Outcome(tuple(f"reason:finding.{id}" for id in marks.quarantining))
        self._tally.add(
            crawl, run, "quarantine" if marks.quarantining else "accepted", marks, outcome, bare, count, words
        )

    def _keep_sample(self) -> None:
        """Done before any count is given out, so that a cell which DuckDB cannot read leaves nothing half written."""
        self._chosen = self._shortlist.chosen()
        if not self._chosen:
            return
        self._connection.register("chosen", pa.table({"place": pa.array(list(self._chosen), pa.int64())}))
        # Python's datetime has no nanoseconds.
        types = self._connection.execute(f"DESCRIBE FROM {self._source}").fetchall()
        select = (quoted(name) + f"::VARCHAR AS {quoted(name)}" * ("_NS" in type) for name, type, *_ in types)
        query = f"SELECT {_PLACE}, {', '.join(select)} FROM {self._source} WHERE {_PLACE} IN (FROM chosen)"
        self._connection.execute(f"CREATE TEMPORARY TABLE sampled AS {query}")
        for batch in self._sampled_batches():
            try:
                batch.select([field.name for field in batch.schema if field.type != pa.string()]).to_pylist()
            except (ValueError, OverflowError) as error:
                raise NotColumnar(str(error)) from None

    def _sampled_batches(self) -> Iterator[pa.RecordBatch]:
        yield from self._connection.sql("FROM sampled").to_arrow_reader(2048)

    def sampled(self) -> Iterator[list[Hit]]:
        """The rows that belong in a sample, read whole."""
        parser = Parser(self._config.format, self._config.fields)
        for batch in self._sampled_batches() if self._chosen else ():
            hits = []
            for at, row in zip(batch[0].to_pylist(), batch.remove_column(0).to_pylist(), strict=True):
                try:
                    record = parser.parse(orjson.dumps(row, default=str))
                except BadRecord:
                    continue
                hits.append(self._chosen[at]._replace(data=record.data, id=record.id, mapped=record.mapped))
            yield hits

    def close(self) -> None:
        self._connection.close()


def _hash_sql(salt: int) -> str:
    return f"hash(place, {salt})"


def place_hashes(places: Iterable[tuple[int, int]], salt: int) -> list[int]:
    """The hashes that `ParquetCount` gives these rows, each a file's number and a row's."""
    numbers = pa.array([(file << 40) + row for file, row in places], pa.int64())
    with closing(_hasher().cursor()) as cursor:
        cursor.register("places", pa.table({"place": numbers}))
        return [hash for (hash,) in cursor.execute(f"SELECT {_hash_sql(salt)} FROM places").fetchall()]


@cache
def _hasher() -> duckdb.DuckDBPyConnection:
    return connect(small=True)


def _has_long_rows(file: str) -> bool:
    """Whether it may have. A dictionary that packs very well can hold one long value for any number of rows."""
    metadata = pq.read_metadata(file)
    for number, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
        if group.total_byte_size > _LONG_ROW * max(group.num_rows, 256):
            return True
        for column in map(group.column, range(group.num_columns)):
            size = column.total_uncompressed_size
            if not column.has_dictionary_page or size <= _LONG_ROW or column.physical_type != "BYTE_ARRAY":
                continue
            is_packed = size > 15 * column.total_compressed_size
            if is_packed and size > 2**20:
                return True
            # Opening every dictionary would cost as much as the count.
            if (is_packed or not number) and _repeats_long_values(file, metadata, number, column.path_in_schema):
                return True
    return False


def _repeats_long_values(file: str, metadata: pq.FileMetaData, group: int, column: str) -> bool:
    """Whether the first rows of a column are long on average, once they are taken out of its dictionary."""
    with pq.ParquetFile(file, metadata=metadata, read_dictionary=[column], buffer_size=2**20, pre_buffer=False) as rows:
        batch = next(rows.iter_batches(256, [group], [column], use_threads=False), None)
    if batch is None or not batch.num_columns or not pa.types.is_dictionary(batch[0].type):
        return False
    return bool((pc.mean(pc.binary_length(batch[0].dictionary).take(batch[0].indices)).as_py() or 0) > _LONG_ROW)


def _count_words(texts: pa.ChunkedArray) -> pa.Array:
    return pa.array(count_words(texts.to_pylist()), pa.int64())
