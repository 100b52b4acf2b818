"""The SQL that a model writes. It runs in a process of its own (see `engine`), a new database each time."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import duckdb
import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from assayline.agents.auditor.arguments import MAX_ROWS
from assayline.agents.auditor.corpus.spool import read_table, write_table
from assayline.ledger.selectors.conditions import Conditions
from assayline.ledger.selectors.marks import HIT, OUTSIDE
from assayline.ledger.selectors.rewrite import Typed
from assayline.ledger.selectors.sql import CORPUS_TABLES, BadSql, cause, connect, quoted, reach, walk, with_corpus
from assayline.schemas.errors import UserError

States = NDArray[np.uint8]
ROW = "row"
_BATCH = 100_000
_NUMBER_TYPE = re.compile(r"BOOLEAN|DOUBLE|FLOAT|INTEGER|BIGINT|(TINY|SMALL)INT|DECIMAL\([\d,]+\)")
_MAX_ANSWER = 30_000


def _connect() -> duckdb.DuckDBPyConnection:
    return connect(threads=pa.cpu_count(), memory="2GB")


def check_selector(selector: str, columns: Mapping[str, str]) -> tuple[Typed, str]:
    """Runs on no document, so its errors can hold no text."""
    conditions = Conditions([selector], columns, names=["the selector"], whole_corpus=True)
    return conditions.typed[0], conditions.states_sql[0]


def _over(
    connection: duckdb.DuckDBPyConnection, select: str, files: Sequence[Path], size: int, whole_corpus: bool
) -> Any:
    # Only a query that is known to need other documents is given a name by which to reach them.
    hidden = f"t{secrets.token_hex(16)}"
    fields = {table.column_names[0]: table[0] for table in map(read_table, files)}
    connection.register(hidden, pa.table({ROW: np.arange(size), **fields}))
    tables = with_corpus(f"FROM {hidden}")
    query = f"SELECT {quoted(ROW)}, {select} FROM {hidden} AS meta"
    return connection.sql(f"{tables} {query}" if whole_corpus else query)


def select(state_sql: str, files: Sequence[Path], size: int, whole_corpus: bool) -> States:
    """A state for each document is all that leaves a database that holds text."""
    states = np.empty(size, np.uint8)
    with _connect() as connection:
        try:
            for part in _over(connection, state_sql, files, size, whole_corpus).to_arrow_reader(_BATCH):
                states[part[0].to_numpy()] = part[1].to_numpy()
        except Exception:
            # DuckDB's message would quote the value that it failed on.
            raise UserError(
                "the selector failed on some document's value, or ran out of memory. "
                "Use TRY_CAST for conversions, constant patterns, and subqueries that give one row"
            ) from None
    return states


def make_meta(
    path: Path, columns: Mapping[str, Typed], from_text: Sequence[str], files: Sequence[Path], size: int
) -> dict[str, str]:
    """Writes the table of metadata, and gives its columns' types. Of those `from_text`, only numbers stay."""
    select = ", ".join(
        f"{'' if column.has_subquery else 'TRY'}({column.sql}) AS {quoted(name)}" for name, column in columns.items()
    )
    with _connect() as connection:
        try:
            table = _over(connection, select, files, size, whole_corpus=True)
            if any(column.has_subquery for column in columns.values()):
                table = table.order(quoted(ROW))
            types = {
                name: str(kind)
                for name, kind in zip(table.columns, table.types, strict=True)
                if name not in from_text or _NUMBER_TYPE.fullmatch(str(kind))
            }
            write_table(path, table.select(", ".join(map(quoted, types))).to_arrow_reader(_BATCH))
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise UserError(f"the table of metadata cannot be made ({type(error).__name__}); check `columns`") from None
    return types


class QueryResult(TypedDict):
    columns: list[str]
    rows: list[list[object]]
    more: bool
    """Whether rows were left out."""
    note: NotRequired[str]


def aggregate(meta: Path, sql: str, within: States | None, flags: Mapping[str, States]) -> QueryResult:
    """This database holds no text, so neither a result nor an error can."""
    table = read_table(meta)
    for name, states in flags.items():
        table = table.append_column(name, pa.array(states == HIT, mask=states == OUTSIDE))
    if within is not None:
        table = table.filter(within == HIT)
    with _connect() as connection:
        _check_query(connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])
        for name in CORPUS_TABLES:
            connection.register(name, table)
        try:
            first = connection.sql(sql).limit(MAX_ROWS + 1).to_arrow_table()
            rows = list(zip(*(column.to_pylist() for column in first.columns), strict=True))
            answer = [orjson.dumps(row, default=_plain, option=orjson.OPT_NON_STR_KEYS) for row in rows]
        except (duckdb.Error, pa.ArrowException, ValueError, OverflowError, TypeError) as error:
            raise UserError(cause(error)[:500]) from None
    fit = int(np.searchsorted(np.cumsum([len(row) for row in answer[:MAX_ROWS]]), _MAX_ANSWER))
    return {"columns": first.column_names, "rows": list(map(orjson.loads, answer[:fit])), "more": fit < len(rows)}


def _plain(value: object) -> int | float | str:
    if isinstance(value, Decimal):
        return int(value) if value == int(value) and abs(value) < 2**63 else float(value)
    return str(value)


def _check_query(serialized: str) -> None:
    tree = json.loads(serialized)
    if tree["error"] and tree["error_type"] == "parser":
        raise UserError(f"the query cannot be parsed: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise UserError("give one SELECT; nothing else is run")
    with suppress(BadSql):
        reach(tree)
        # A WITH clause can hold an INSERT, UPDATE or DELETE.
        if not any(str(node.get("type")).endswith("QUERY_NODE") for node in walk(tree)):
            return
    raise UserError("a query reads only the table `meta`; `schema` lists its columns")


def match_starts(texts: Sequence[str], pattern: str) -> list[int | None]:
    """Where the pattern first matches in each text, by the engine that selectors use."""
    mark = secrets.token_hex(16)
    with _connect() as connection:
        query = "SELECT strpos(regexp_replace(unnest(?::VARCHAR[]), ?, ?), ?)"
        try:
            connection.execute("SELECT regexp_matches('', ?)", [pattern]).fetchall()
            places = connection.execute(query, [list(texts), pattern, mark, mark]).fetchall()
            return [place - 1 if place else None for (place,) in places]
        except duckdb.InvalidInputException as error:
            raise UserError(f"the pattern is not an RE2 expression: {cause(error)}") from None
