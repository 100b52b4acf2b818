"""The few fields that a profile reads, as a table in DuckDB, and selectors counted over it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import duckdb
import orjson
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType
from publicsuffixlist import PublicSuffixList

from assayline.agents.auditor.profile.repeats import SampledText, Suspect
from assayline.agents.auditor.profile.rises import MOST_CRAWLS
from assayline.agents.auditor.profile.spelling import TextColumn, containing_any
from assayline.ledger.selectors.conditions import Conditions
from assayline.ledger.selectors.fields import Field
from assayline.ledger.selectors.marks import HIT
from assayline.ledger.selectors.rewrite import HOST_COLUMN, host_sql, typed, with_host_column
from assayline.streams.batching import batched

LANGUAGES = ("language", "lang", "metadata.language", "meta.language")
SCORES = ("language_score", "metadata.language_score")
TEXTS = (
    *map(TextColumn, ("text", "content", "prompt", "response", "completion", "solution")),
    *map(TextColumn, ("instruction", "input", "output", "question", "answer", "system")),
    *(TextColumn(name, nested=True) for name in ("messages", "conversations", "conversation", "chosen", "rejected")),
)
_KINDS = {
    **dict.fromkeys(("url", "domain", "crawl", *LANGUAGES), "text"),
    **dict.fromkeys((*SCORES, "n_words"), "number"),
    **dict.fromkeys((column.sql for column in TEXTS), "text"),
}
_SAMPLE = 20_000
_SAMPLE_CHARACTERS = 40_000_000
_ENDS = 5000
"""Boilerplate stands at a document's start and end, so the middle of a long one is not searched."""
_SEARCHED_AT_ONCE = 1500
"""Characters of passages in one pattern. A much larger one outgrows the memory that makes it fast."""
_NOT_SAID = ("role", "from", "type", "id", "tool_call_id")
# Private suffixes are left out: each host under `web.app` has another owner, and together they are one farm.
_SUFFIXES = PublicSuffixList(only_icann=True)


@lru_cache(maxsize=2**16)
def site_of(host: str) -> str:
    """The registrable domain. An IP address, or a host that has none, stands for itself."""
    site = None if host[-1:].isdigit() or host.endswith("]") else _SUFFIXES.privatesuffix(host)
    return site if site and f".{host}".endswith(f".{site}") else host


def _sites(hosts: pa.ChunkedArray) -> pa.Array:
    return pa.array([host and site_of(host) for host in hosts.to_pylist()], pa.string())


def fields_read(columns: Mapping[str, str]) -> list[Field]:
    """What the table has to be given, where `columns` are the user's."""
    read = {field for name, kind in _KINDS.items() for field in typed(name, columns, kind).fields}
    read |= {field for column in TEXTS for field in typed(f"length({column.sql})", columns, "number").fields}
    return sorted(read | host_sql().fields, key=repr)


class GroupCount(NamedTuple):
    by_crawl: dict[str | None, int]
    hosts: int
    first_row: int | None

    @property
    def documents(self) -> int:
        return sum(self.by_crawl.values())


class ProfileTable:
    """`source` is a query that gives `fields_read`, a number `row`, and `has_text`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, source: str, columns: Mapping[str, str]) -> None:
        self._connection, self._columns = connection, columns
        self._counted: list[str] = []
        connection.create_function(
            "site_of",
            _sites,
            ["VARCHAR"],
            "VARCHAR",
            type=PythonUDFType.ARROW,
            null_handling=FunctionNullHandling.SPECIAL,
        )
        connection.execute(f"CREATE TEMPORARY VIEW meta AS SELECT *, {host_sql().sql} AS {HOST_COLUMN} FROM ({source})")
        self.crawl = f"nullif({self.sql('crawl')}, '')"
        filled = ", ".join(f"count(nullif({self.sql(name)}::VARCHAR, ''))" for name in _KINDS)
        self.size, self.with_text, *counts = self.ask(
            f"SELECT count(*), count(*) FILTER (has_text), {filled} FROM meta"
        )[0]
        self.filled: dict[str, int] = dict(zip(_KINDS, counts, strict=True))
        """How many documents have each column."""
        self.crawls: int = self.ask(f"SELECT count(DISTINCT {self.crawl}) FROM meta")[0][0]
        if self.crawls > MOST_CRAWLS:
            self.crawl = "NULL::VARCHAR"

    def ask(self, query: str) -> list[Any]:
        return self._connection.execute(query).fetchall()

    def sql(self, name: str) -> str:
        """A column as a selector reads it."""
        return f"({with_host_column(typed(name, self._columns, _KINDS[name]).sql)})"

    def sampled(self, select: str, size: int, among: int, where: str = "true") -> list[Any]:
        """The same rows each time, and about `size` of them."""
        chosen = f"hash(row) % {max(among, 1)} < {size}"
        return self.ask(f"SELECT row, {select} FROM meta WHERE {where} AND {chosen} ORDER BY row")

    def sampled_pages(self) -> list[tuple[int, str | None, str | None]]:
        return self.sampled(f"{self.sql('url')}, {self.sql('domain')}", _SAMPLE, self.size)

    def sampled_texts(self, columns: Sequence[TextColumn]) -> list[SampledText]:
        reads = [f"coalesce({self.sql(column.sql)}, '')" for column in columns]
        # JSON has to stay whole to be read.
        parts = [
            sql
            if column.nested
            else f"if(length({sql}) > {2 * _ENDS}, {sql}[:{_ENDS}] || chr(10) || {sql}[-{_ENDS}:], {sql})"
            for column, sql in zip(columns, reads, strict=True)
        ]
        lengths = " + ".join(f"length({part})" for part in parts)
        first = self.sampled(lengths, 1000, self.with_text, "has_text")
        size = min(_SAMPLE, _SAMPLE_CHARACTERS * len(first) // max(1, sum(length for _, length in first)))
        return [
            sampled
            for row, *values in self.sampled(", ".join(parts), max(size, 1), self.with_text, "has_text")
            for column, value in zip(columns, values, strict=True)
            for sampled in _said_in(row, column, value)
            if sampled.text
        ]

    def count(self, suspects: Sequence[Suspect]) -> list[GroupCount]:
        """By the SQL that `scan` runs, in one pass over the texts."""
        if not suspects:
            return []
        self.ask(f"CREATE OR REPLACE TEMPORARY TABLE hits AS {self._hits_query(suspects)}")
        counts = []
        for place in range(len(suspects)):
            hits = f"FROM hits WHERE hit{place}"
            ((hosts, first),) = self.ask(f"SELECT count(DISTINCT host) FILTER (NOT hostless), min(row) {hits}")
            counts.append(GroupCount(dict(self.ask(f"SELECT crawl, count(*) {hits} GROUP BY crawl")), hosts, first))
        self._counted = [suspect.selector for suspect in suspects]
        return counts

    def _hits_query(self, suspects: Sequence[Suspect]) -> str:
        """Few texts hold any of the passages, so one search for several at once spares most of them the others."""
        quoting = sorted((suspect.quotes, place) for place, suspect in enumerate(suspects) if suspect.quotes)
        searches, search_of = list[str](), dict[int, int]()
        for column, run in groupby(quoting, lambda quoted: quoted[0][0]):
            for together in batched(run, lambda quoted: len(quoted[0][1]), None, _SEARCHED_AT_ONCE):
                search_of |= {place: len(searches) for _, place in together}
                searches.append(containing_any(column, [passage for (_, passage), _ in together]))
        conditions = Conditions(
            [*(suspect.selector for suspect in suspects), *searches], self._columns, whole_corpus=True
        )
        states = [f"{with_host_column(sql)} = {HIT}" for sql in conditions.states_sql]
        searched = ["*", *(f"{state} AS found{number}" for number, state in enumerate(states[len(suspects) :]))]
        host = self.sql("domain")
        read = ["row", f"{self.crawl} AS crawl", f"hash({host}) AS host", f"{host} IS NULL AS hostless"]
        flags = ["row", "crawl", "host", "hostless"]
        for place, (suspect, state) in enumerate(zip(suspects, states, strict=False)):
            flag = value = f"value{place}"
            if suspect.copies_of:
                state = f"md5_number({self.sql(suspect.copies_of)})"
                flag = f"{value} IS NOT NULL AND count(*) OVER (PARTITION BY {value}) > 1"
            elif suspect.quotes:
                state = f"CASE WHEN found{search_of[place]} THEN {state} ELSE false END"
            read.append(f"{state} AS {value}")
            flags.append(f"{flag} AS hit{place}")
        return (
            f"SELECT {', '.join(flags)} FROM (SELECT {', '.join(read)} FROM (SELECT {', '.join(searched)} FROM meta))"
        )

    def beyond(self, selector: str, others: Sequence[str], crawl: str) -> int:
        """How many documents of the crawl it matches that none of the others do. All were in the last `count`."""
        hit, *rest = (f"hit{self._counted.index(counted)}" for counted in (selector, *others))
        query = f"SELECT count(*) FROM hits WHERE crawl = ? AND {' AND NOT '.join([hit, *rest])}"
        return int(self._connection.execute(query, [crawl]).fetchall()[0][0])


def _said_in(row: int, column: TextColumn, value: str) -> Iterator[SampledText]:
    """A document's text, or each of a conversation's messages."""
    if column.nested:
        with suppress(orjson.JSONDecodeError):
            for text in _strings(orjson.loads(value)):
                escaped = value.isascii() and not text.isascii()
                yield SampledText(row, column._replace(escapes="ascii" if escaped else "json"), text)
            return
    yield SampledText(row, column, value)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [inner for key, inner in value.items() if key not in _NOT_SAID]
    if isinstance(value, list):
        for inner in value:
            yield from _strings(inner)
    elif isinstance(value, str):
        yield value
