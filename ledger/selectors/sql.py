"""DuckDB for SQL that users and models write: a connection that reaches nothing, and what a selector may be."""

import json
import threading
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from assayline.ledger.selectors.fields import HOST
from assayline.ledger.selectors.words import WIDE_SPACES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]
"""A piece of DuckDB's parse tree."""

CORPUS_TABLES = ("meta", "docs", "corpus")
"""Names by which a subquery reaches the whole corpus."""
_GAPS = r"\x00-\x20\x85\xa0" + "".join(rf"\x{{{space:x}}}" for space in WIDE_SPACES)
DERIVED = {
    "domain": f"nullif(lower(regexp_extract(url, '{HOST}', 1)), '')",
    "n_words": f"len(regexp_extract_all(text, '[^{_GAPS}]+'))",
    "n_chars": "length(text)",
    "n_lines": "length(text) - length(replace(text, chr(10), '')) + 1",
}
"""The columns that a record gets unless it has its own, in plain SQL over `url` and `text`."""

_ROW_SOURCES = {"unnest", "range", "generate_series", "json_each"}
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_UNSTEADY = {
    "now", "today", "ago", "transaction_timestamp", "get_current_time", "get_current_timestamp", "txid_current",
    "getvariable", "getenv", "version", "any_value", "arbitrary", "first", "last", "reservoir_quantile",
}  # fmt: skip
_lock = threading.Lock()


class BadSql(Exception):
    """Why an expression is refused."""


class Signature(NamedTuple):
    """The kinds of value that one form of a DuckDB function takes and returns."""

    parameters: list[str | None]
    returns: str | None
    volatile: bool


def connect(
    *,
    threads: int = 1,
    files: Sequence[str] = (),
    spill: str | None = None,
    memory: str = "1GB",
    small: bool = False,
    ordered: bool = True,
) -> "DuckDBPyConnection":
    """A connection that reads only `files`, writes only under `spill`, and loads no extension.

    `small` is for many queries of a batch each, where planning costs more than running.
    """
    import duckdb

    connection = duckdb.connect(
        config={
            "threads": threads,
            "memory_limit": memory,
            "preserve_insertion_order": ordered,
            "temp_directory": spill or "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
        }
    )
    skipped = connection.execute("FROM duckdb_optimizers()").fetchall() if small else []
    for setting in (
        f"disabled_optimizers = '{','.join(name for (name,) in skipped if name != 'expression_rewriter')}'",
        f"allowed_paths = [{', '.join(map(literal, files))}]",
        "python_enable_replacements = false",
        "enable_progress_bar = false",
        "TimeZone = 'UTC'",
        "enable_external_access = false",
        "lock_configuration = true",
    ):
        connection.execute(f"SET {setting}").fetchall()
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def with_corpus(rows: str) -> str:
    """A WITH clause under which subqueries see the query `rows` as the corpus."""
    return "WITH " + ", ".join(f"{name} AS NOT MATERIALIZED ({rows})" for name in CORPUS_TABLES)


def cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


@cache
def _parser() -> "DuckDBPyConnection":
    return connect()


def _ask(query: str, *parameters: str) -> list[Any]:
    with _lock:
        return _parser().execute(query, parameters).fetchall()


@cache
def functions() -> dict[str, list[Signature]]:
    found: dict[str, list[Signature]] = {}
    for name, parameters, returns, stability in _ask(
        "SELECT function_name, parameter_types, return_type, stability FROM duckdb_functions() "
        "WHERE function_type IN ('scalar', 'aggregate', 'macro')"
    ):
        found.setdefault(name, []).append(Signature(parameters, returns, stability == "VOLATILE"))
    return found


@lru_cache(maxsize=256)
def _serialized(expression: str) -> str:
    return str(_ask("SELECT json_serialize_sql(?)", f"SELECT 1 WHERE {expression}\n")[0][0])


def _bare(tree: Node) -> Node:
    return {**tree["statements"][0]["node"], "where_clause": None}


def parse(expression: str) -> Node:
    """The tree of exactly one expression."""
    tree = json.loads(_serialized(expression))
    if tree["error"]:
        raise BadSql(tree["error_message"] if tree["error_type"] == "parser" else "it is not one expression")
    if len(tree["statements"]) != 1 or _bare(tree) != _bare(json.loads(_serialized("true"))):
        raise BadSql("it is not one expression")
    node: Node = tree["statements"][0]["node"]["where_clause"]
    return node


def unparse(node: Node) -> str:
    tree = json.loads(_serialized("true"))
    tree["statements"][0]["node"]["where_clause"] = node
    return str(_ask("SELECT json_deserialize_sql(?)", json.dumps(tree))[0][0]).removeprefix("SELECT 1 WHERE ")


def walk(value: Any) -> Iterator[Node]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from walk(inner)


def fill(template: str, *parts: Node) -> Node:
    """The tree of `template`, with `parts` in the places of `_0`, `_1` and so on."""
    tree = parse(template)
    for node in [node for node in walk(tree) if node.get("column_names", [""])[0].startswith("_")]:
        part = parts[int(node["column_names"][0][1:])]
        node.clear()
        node.update(part)
    return tree


def arguments_of(node: Node) -> list[Node]:
    return [argument["expression"] for argument in node["arguments"]]


def _scoped(value: Any, local: frozenset[str]) -> Iterator[tuple[Node, frozenset[str]]]:
    """Each node, with the names that WITH clauses around it have defined by then."""
    if isinstance(value, dict):
        for entry in value.get("cte_map", {}).get("map", ()):
            yield from _scoped(entry["value"], local)
            local |= {entry["key"].lower()}
        yield value, local
        value = [inner for key, inner in value.items() if key != "cte_map"]
    if isinstance(value, list):
        for inner in value:
            yield from _scoped(inner, local)


def reach(tree: Node) -> bool:
    """Refuses what reads anything but the corpus. True if it reads the corpus as a table."""
    whole = False
    for node, local in _scoped(tree, frozenset()):
        if node.get("type") == "BASE_TABLE":
            name = ".".join(node["qualified_name"]["path"])
            whole = whole or name.lower() in CORPUS_TABLES
            if name.lower() not in (*CORPUS_TABLES, *local):
                raise BadSql(f"it reads {name!r}; a selector sees only the corpus, as the table `meta`")
        elif node.get("type") == "TABLE_FUNCTION":
            if (name := node["function"].get("function_name")) not in _ROW_SOURCES:
                raise BadSql(f"it calls {name}(); a selector cannot read files, the network or settings")
        elif node.get("type") == "SHOW_REF":
            raise BadSql("a selector cannot hold SHOW")
    return whole


def check(tree: Node) -> bool:
    """Like `reach`, and also refuses what can differ between runs."""
    whole = reach(tree)
    for node in walk(tree):
        if node.get("type") == "RECURSIVE_CTE_NODE" or node.get("class") == "PARAMETER":
            raise BadSql("a selector cannot hold a parameter or a recursive query")
        if unsteady := _unsteady(node):
            raise BadSql(f"{unsteady} can give another answer each time, so its counts would not be exact")
    return whole


def _unsteady(node: Node) -> str | None:
    if node.get("class") == "COLUMN_REF":
        name = ".".join(node["column_names"]).lower()
        return name if name in _CLOCKS else None
    if node.get("class") == "FUNCTION":
        name = node["function_name"].lower()
        unsteady = (
            name in _UNSTEADY
            or name.startswith(("current_", "pg_"))
            or (name == "age" and len(node["arguments"]) < 2)
            or any(signature.volatile for signature in functions().get(name, ()))
        )
        return f"{name}()" if unsteady else None
    modifiers = {modifier["type"] for modifier in node.get("modifiers", ())}
    if "ORDER_MODIFIER" not in modifiers and any(kind.startswith("LIMIT") for kind in modifiers):
        return "LIMIT without ORDER BY"
    return "a sample" if node.get("sample") else None
