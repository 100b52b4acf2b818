"""SQL that reads a field from Parquet columns as `fields.py` reads it from a record."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet

from assayline.ledger.selectors.crawl_names import crawl_sql
from assayline.ledger.selectors.fields import NUMBER, THOUSANDS, Field, Path
from assayline.ledger.selectors.rewrite import host_sql
from assayline.ledger.selectors.sql import Node, literal, parse, quoted, unparse, walk
from assayline.schemas.config.pipeline import Config
from assayline.schemas.formats import crawl_expression, folded

_TYPES = {
    "text": "VARCHAR", "json": "VARCHAR", "number": "DOUBLE", "bool": "BOOLEAN", "present": "BOOLEAN",
    "texts": "VARCHAR[]", "numbers": "DOUBLE[]",
}  # fmt: skip
_READINGS = {
    ("text", "text"): "{0}",
    ("text", "json"): "{0}",
    ("text", "size"): "length({0})",
    ("text", "words"): "count_words({0})",
    ("text", "lines"): "length({0}) - length(replace({0}, chr(10), '')) + 1",
    ("text", "bool"): "CASE WHEN lower(trim({0}, ' ')) IN ('true', '1') THEN true "
    "WHEN lower(trim({0}, ' ')) IN ('false', '0') THEN false END",
    ("integer", "text"): "{0}::VARCHAR",
    ("integer", "json"): "{0}::VARCHAR",
    ("integer", "bool"): "CASE {0} WHEN 1 THEN true WHEN 0 THEN false END",
    ("float", "bool"): "NULL::BOOLEAN",
    ("integer", "number"): "{0}::DOUBLE",
    ("integer", "integer"): "TRY_CAST({0} AS BIGINT)",
    ("float", "number"): "CASE WHEN isfinite({0}) THEN {0}::DOUBLE END",
    ("float", "integer"): "CASE WHEN {0} = floor({0}) THEN TRY_CAST({0} AS BIGINT) END",
    ("float", "present"): "nullif(isfinite({0}), false)",
    ("bool", "bool"): "{0}",
    ("bool", "number"): "NULL::DOUBLE",
    ("list", "size"): "len({0})",
    ("texts", "size"): "len({0})",
    ("texts", "texts"): "{0}",
}
_PLAIN = {("text", "text"), ("integer", "number"), ("integer", "integer"), ("float", "number"), ("bool", "bool")}
_FLAT = {"text", "integer", "float", "bool"}
_NEVER_FAIL = {"~~", "!~~", "~~*", "!~~*", "lower", "length", "contains", "starts_with", "ends_with"}
_VIRTUAL = {"file_index", "file_row_number"}
Clause = tuple[str, ...]
"""Tests of which at least one holds."""


class NotColumnar(Exception):
    """These files have to be read record by record."""


def _family(type: pa.DataType) -> str:
    types = pa.types
    if types.is_dictionary(type):
        return _family(type.value_type)
    if types.is_list(type) or types.is_large_list(type):
        return "texts" if _family(type.value_type) == "text" else "list"
    tests = {
        "text": types.is_string(type) or types.is_large_string(type) or types.is_string_view(type),
        "integer": types.is_integer(type),
        "float": types.is_float32(type) or types.is_float64(type),
        "bool": types.is_boolean(type),
        "struct": types.is_struct(type),
        "null": types.is_null(type),
    }
    return next((family for family, holds in tests.items() if holds), "other")


class Columns:
    """The columns of some Parquet files, and the SQL that reads each field from them."""

    def __init__(self, files: Sequence[str], config: Config) -> None:
        try:
            self._schema, *others = map(pyarrow.parquet.read_schema, files)
        except (pa.ArrowException, OSError) as error:
            raise NotColumnar(str(error)) from None
        names = [name.lower() for name in self._schema.names]
        if (
            config.format not in ("native", "messages", "fineweb")
            or any(name != folded(name) for name in names)
            or any(other != self._schema for other in others)
            or len({*names} - _VIRTUAL) < len(names)
            or any(set(file) & set("*?[") for file in files)
        ):
            raise NotColumnar("the format, the files' names or their columns")
        self._mapped: dict[str, Path] = {}
        self._crawl: str | None = None
        for name, path in config.fields.items():
            if name == "crawl" and crawl_expression(config.fields) not in (None, *self._schema.names):
                continue
            if not isinstance(path, str):
                raise NotColumnar("a field joins several columns")
            self._mapped[name] = (path,) if path in self._schema.names else tuple(path.split("."))
        if config.format == "fineweb" and "crawl" not in self._mapped and "dump" in self._schema.names:
            if "crawl" in names:
                raise NotColumnar("either of two columns may give the crawl")
            self._mapped["crawl"] = ("dump",)
        for name in self._schema.names:
            if name != folded(name) and self._mapped.get(folded(name), (name,)) != (name,):
                raise NotColumnar("a column stands in where a mapped field is null")
        if (expression := crawl_sql(config)) and crawl_expression(config.fields) not in self._schema.names:
            sql = {field.name: self.field(field) for field in expression.fields}
            self._crawl = re.sub(r"\w+", lambda word: sql.get(word[0], word[0]), expression.sql)

    def _column(self, path: Path, exact: int) -> tuple[str, str]:
        """The SQL and the family of the value at `path`, whose first `exact` steps must match in letter case."""
        head, names = folded(str(path[0])), set(map(folded, self._schema.names))
        if self._crawl and head == "crawl":
            if len(path) > 1:
                raise NotColumnar("a path leads into a text")
            return self._crawl, "text"
        if len(path) > 1 and (flat := folded(".".join(map(str, path)))) in names:
            if head in names or head in self._mapped:
                raise NotColumnar("a field is both nested and flattened")
            path = (flat,)
        elif mapped := self._mapped.get(head):
            path, exact = (*mapped, *path[1:]), len(mapped)
        type, steps = pa.struct(self._schema), list[str]()
        for depth, step in enumerate(path):
            if _family(type) != "struct" or isinstance(step, int):
                raise NotColumnar("a path leads into a list or a text")
            found = [
                inner for inner in type if (inner.name == step if depth < exact else folded(inner.name) == folded(step))
            ]
            if not found:
                return "NULL", "null"
            if sum(folded(inner.name) == folded(step) for inner in type) > 1:
                raise NotColumnar("a nested field has two spellings")
            type = found[0].type
            if isinstance(type, pa.JsonType):
                raise NotColumnar("a column holds JSON")
            steps.append(f"[{literal(found[0].name)}]" if steps else quoted(found[0].name))
        return "".join(steps), _family(type)

    def field(self, field: Field, exact: int = 0) -> str:
        if field.signal:
            raise NotColumnar("a selector reads a signal")
        sql, family = self._column(field.path, exact)
        if family == "null":
            return f"NULL::{_TYPES.get(field.kind, 'BIGINT')}"
        if (family, field.kind) == ("text", "size") and not field.is_prose:
            return f"coalesce(if({sql} LIKE '[%]', TRY(json_array_length({sql}))::BIGINT, NULL), length({sql}))"
        if (family, field.kind) == ("text", "number"):
            number = f"TRY_CAST(replace({sql}, ',', '.') AS DOUBLE)"
            spelt = (
                f"regexp_full_match({sql}, '{NUMBER.pattern}') AND NOT regexp_full_match({sql}, '{THOUSANDS.pattern}')"
            )
            return f"(CASE WHEN {spelt} AND isfinite({number}) THEN {number} END)"
        if reading := _READINGS.get((family, field.kind)):
            return f"({reading.format(sql)})"
        if field.kind == "present":
            return f"nullif({sql} IS NOT NULL, false)"
        raise NotColumnar(f"a column of {family} is read as {field.kind}")

    def plain(self, field: Field, exact: int = 0) -> str | None:
        """The column at the top level whose values are the field's own, if there is one."""
        sql, family = self._column(field.path, exact)
        for column in self._schema:
            if quoted(column.name) == sql and (family, field.kind) in _PLAIN and column.type != pa.uint64():
                return str(column.name)
        return None

    def flat_sources(self, sql: str) -> list[str] | None:
        """The columns that this SQL may read; None unless Arrow and DuckDB plainly read each the same."""
        read = [column for column in self._schema if quoted(column.name) in sql]
        is_flat = (_family(column.type) in _FLAT and column.type != pa.string_view() for column in read)
        return [column.name for column in read] if all(is_flat) else None

    def name(self, field: str) -> str:
        """The record's `id`, `crawl` or `run_id`."""
        return self.field(Field((field,), "text"), exact=1)


def host(columns: Columns) -> str:
    """`domain`, from the fields' columns. A plain URL is cut up without the costly expression."""
    own, url = (Field((name,), "text") for name in ("domain", "url"))
    if columns.field(url).startswith("NULL"):
        return own.name
    plain = f"regexp_matches({url.name}, '^https?://[a-z0-9.-]*[a-z0-9]/')"
    www, part = f"{url.name} LIKE 'https://www.%' OR {url.name} LIKE 'http://www.%'", f"split_part({url.name}, '/', 3)"
    return f"CASE WHEN {own.name} IS NULL AND {plain} THEN if({www}, {part}[5:], {part}) ELSE {host_sql().sql} END"


def falsity(condition: str) -> list[Clause] | None:
    """Clauses that all hold just where the condition is false; None if it could raise an error outside TRY.

    With NOT moved inside, DuckDB runs each test only on the rows that the others have left open.
    """
    tree = parse(condition)
    for node in walk(tree):
        if node.get("class") in ("CAST", "SUBQUERY") or node.get("function_name", "lower") not in _NEVER_FAIL:
            return None
    return _falsity(tree)


def _falsity(node: Node) -> list[Clause]:
    if node["type"] == "CONJUNCTION_OR":
        return [clause for child in node["children"] for clause in _falsity(child)]
    if node["type"] == "CONJUNCTION_AND":
        parts = [_falsity(child) for child in node["children"]]
        return [tuple(test for part in parts for test in (part[0] if len(part) == 1 else [all_of(part)]))]
    return [(f"({unparse(node['children'][0])})" if node["type"] == "OPERATOR_NOT" else f"NOT ({unparse(node)})",)]


def all_of(clauses: Sequence[Clause]) -> str:
    """Findings nest, so many clauses follow from a shorter one. Those are left out."""
    kept: list[Clause] = []
    for clause in sorted(clauses, key=len):
        if not any({*shorter} <= {*clause} for shorter in kept):
            kept.append(clause)
    return "(" + (" AND ".join(f"({' OR '.join(clause)})" for clause in kept) or "true") + ")"
