"""Fixes the type of every field that a condition reads, from how the condition uses it.

`score > 1` reads `score` as a number and `score LIKE '1%'` reads it as text. Each use becomes a column of its
own, so neither the data nor another condition can change what a condition means.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from assayline.ledger.selectors.fields import NUMBER, Field, Path
from assayline.ledger.selectors.kinds import BY_KEY, MEASURES, Kinds, kind_of_type
from assayline.ledger.selectors.sql import (
    DERIVED,
    BadSql,
    Node,
    arguments_of,
    check,
    fill,
    parse,
    unparse,
    walk,
)

HOST_COLUMN = "derived_host"
_CASTS = {"number": "DOUBLE", "integer": "BIGINT", "bool": "BOOLEAN", "time": "TIMESTAMPTZ"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?)?")
_LENGTHS = {"len", "length", "array_length", "char_length", "character_length"}


class Typed(NamedTuple):
    """A condition, rewritten so that it reads each field as one fixed type."""

    sql: str
    fields: frozenset[Field]
    columns: dict[str, str]
    """The user's columns that it reads, with their definitions."""
    whole_corpus: bool
    has_subquery: bool


def typed(condition: str, columns: Mapping[str, str], want: str = "bool") -> Typed:
    rewriter = _Rewriter({name.lower(): sql for name, sql in columns.items()})
    try:
        tree = rewriter.expression(condition, want)
        subquery = any(node.get("class") == "SUBQUERY" for node in walk(tree))
        return Typed(unparse(tree), frozenset(rewriter.fields), rewriter.used, rewriter.whole_corpus, subquery)
    except RecursionError:
        raise BadSql("it is nested too deeply") from None


@cache
def host_sql() -> Typed:
    return typed("domain", {}, "text")


def with_host_column(sql: str) -> str:
    """The same, reading `domain` from `HOST_COLUMN`, so that it is worked out once for all conditions."""
    return sql.replace(host_sql().sql, HOST_COLUMN)


def _spelt(texts: list[str]) -> str | None:
    """Whether they all spell a number, or all a time."""
    if texts and all(NUMBER.fullmatch(text) and "," not in text for text in texts):
        return "number"
    try:
        return (
            "time" if texts and all(_DATE.fullmatch(text) and datetime.fromisoformat(text) for text in texts) else None
        )
    except ValueError:
        return None


def _member(value: Node, steps: Iterable[str | int], want: str | None) -> Node:
    """Reads inside an item of a list, which is JSON text."""
    for step in steps:
        key = {**parse("'x'"), "literal": {"kind": "STRING", "text": step}}
        value = fill(f"(_0 ->> {step - (step > 0)})" if isinstance(step, int) else "(_0 ->> _1)", value, key)
    return fill(f"TRY_CAST(_0 AS {_CASTS[want]})", value) if want in _CASTS else value


class _Rewriter(Kinds):
    def __init__(self, columns: dict[str, str]) -> None:
        super().__init__(columns)
        self.fields: set[Field] = set()
        self.used: dict[str, str] = {}
        self.whole_corpus = False

    def expression(self, sql: str, want: str | None) -> Node:
        tree = parse(sql)
        self.whole_corpus |= check(tree)
        return self._visit(tree, want)

    def _visit(self, node: Node, want: str | None) -> Node:
        reference = self._reference(node)
        made = self._read(*reference, want or "text") if reference else self._inside(node, want)
        return {**made, "alias": node.get("alias", "")}

    def _field(self, table: list[str], path: Path, kind: Any, signal: str | None = None) -> Node:
        field = Field(path, kind, signal)
        self.fields.add(field)
        return {**parse("x"), "column_names": [*table, field.name]}

    def _read(self, table: list[str], path: Path, want: str) -> Node:
        head = self._head((table, path))
        if head in self._variables:
            return _member({**parse("x"), "column_names": [head]}, path[1:], want)
        if head in self._columns and len(path) == 1:
            self.used[head] = self._columns[head]
            inner = self._without(head)
            inner.fields, inner.used = self.fields, self.used
            try:
                tree = inner.expression(self._columns[head], None if want in ("size", "present") else want)
            except BadSql as error:
                raise BadSql(f"in the column {head}, {error}") from None
            self.whole_corpus |= inner.whole_corpus
            return tree
        if head in MEASURES and len(path) == 1:
            own, measured = self._field(table, path, "integer"), self._field(table, ("text",), MEASURES[head])
            return fill("coalesce(_0, _1)", own, measured)
        if signal := self._signal((table, path)):
            return fill("coalesce(_0, _1)", self._field(table, path, signal.kind), self._field(table, *signal))
        if head == "domain" and len(path) == 1:
            own, url = self._field(table, path, "text"), self._field(table, ("url",), "text")
            return fill(f"coalesce(_0, {DERIVED['domain'].replace('url', '_1')})", own, url)
        if want == "time":
            return fill("TRY_CAST(_0 AS TIMESTAMPTZ)", self._field(table, path, "text"))
        return self._field(table, path, want)

    def _each(self, value: Any, want: str | None) -> Any:
        if isinstance(value, list):
            return [self._each(inner, want) for inner in value]
        if not isinstance(value, dict):
            return value
        if "class" in value:
            return self._visit(value, want)
        if "null_order" in value:
            return {**value, "expression": self._sort_key(value["expression"], want)}
        tests = ("where_clause", "having", "qualify", "condition", "filter", "when_expr")
        return {key: self._each(inner, "bool" if key in tests else want) for key, inner in value.items()}

    def _sort_key(self, node: Node, want: str | None = None) -> Node:
        """Numbers sort as numbers, and the rest as text."""
        made = self._visit(node, want)
        if not self._is_open(node):
            return made
        if self._is_field(node):
            # It may have been grouped by, and then only that reading of it is at hand.
            return fill("CASE WHEN _0 IS NOT NULL THEN row(TRY_CAST(_0 AS DOUBLE), _0) END", made)
        template = "CASE WHEN _0 IS NOT NULL THEN row(_1, if(_1 IS NULL, _0, NULL)) END"
        return fill(template, made, self._visit(node, "number"))

    def _number_or_flag(self, field: Node) -> Node:
        template = "coalesce(_0, CASE WHEN _1 THEN 1 WHEN NOT _1 THEN 0 END)"
        return fill(template, self._visit(field, "number"), self._visit(field, "bool"))

    def _with(self, node: Node, want: str | None) -> Node:
        return {key: self._each(value, "bool" if key == "filter" else want) for key, value in node.items()}

    def _inside(self, node: Node, want: str | None) -> Node:
        match node["class"], node["type"]:
            case ("CONJUNCTION", _) | (_, "OPERATOR_NOT"):
                return self._with(node, "bool")
            case "COMPARISON", _:
                return self._compared(node, [node["left"], node["right"]])
            case "BETWEEN", _:
                return self._compared(node, [node["input"], node["lower"], node["upper"]])
            case _, "COMPARE_IN" | "COMPARE_NOT_IN":
                return self._with(node, self._common(node["children"]))
            case _, "OPERATOR_IS_NULL" | "OPERATOR_IS_NOT_NULL":
                return self._with(node, "present" if self._is_field(node["children"][0]) else None)
            case ("CASE", _) | (_, "OPERATOR_COALESCE" | "OPERATOR_TRY"):
                return self._with(node, self._kind(node) or want)
            case "CAST", _:
                kind = kind_of_type(node["type_expr"].get("type_name"))
                inner = "number" if kind == "integer" else "text" if kind == "time" else kind
                if inner == "number" and self._is_field(node["child"]):
                    return {**node, "child": self._number_or_flag(node["child"])}
                # Lists and objects can be searched as text too.
                whole = kind == "text" and self._is_field(node["child"])
                return {**node, "child": self._visit(node["child"], "json" if whole else inner)}
            case _, "STRUCT_EXTRACT" if self._is_item(node["children"][0]):
                item, key = node["children"]
                return _member(self._visit(item, None), [key["literal"]["text"]], want)
            case _, "ARRAY_SLICE" | "ARRAY_EXTRACT":
                whole, *places = node["children"]
                kind = want if want in ("texts", "numbers") else None
                if node["type"] == "ARRAY_EXTRACT":
                    kind = "numbers" if want == "number" else "texts"
                return {**node, "children": [self._visit(whole, kind), *self._each(places, "integer")]}
            case "FUNCTION", _:
                return self._call(node, want)
            case "LAMBDA", _:
                return self._with(node, "json")
            case "SUBQUERY", _:
                return self._subquery(node, want)
            case "STAR", _ if node.get("columns") or not self._in_subquery:
                raise BadSql("it must name the fields that it reads")
        return self._with(node, None)

    def _compared(self, node: Node, sides: list[Node]) -> Node:
        equality = node["type"] in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL")
        constant = sides[1].get("literal", {})
        if (
            equality
            and self._is_field(sides[0])
            and constant.get("kind") == "INTEGER"
            and constant["text"] in ("0", "1")
        ):
            return {**node, "left": self._number_or_flag(sides[0])}
        quoted = [side["literal"]["text"] for side in sides if side.get("literal", {}).get("kind") == "STRING"]
        if 0 < sum(map(self._is_open, sides)) == len(sides) - len(quoted):
            # As in SQL, a quoted constant takes the type of what it is compared with. But '007' is not '7'.
            spelt = _spelt(quoted)
            if spelt == "time" or (spelt and not equality):
                return fill("coalesce(_0, _1)", self._with(node, spelt), self._with(node, "text"))
        if kind := self._common(sides):
            return self._with(node, kind)
        joins = equality and self._in_subquery and all(map(self._is_field, sides))
        if joins or not all(map(self._is_open, sides)):
            return self._with(node, "text" if equality else "number")
        # Nothing says what two fields are: numbers compare as numbers, and the rest as text.
        numbers = [self._visit(side, "number") for side in sides[:2]]
        template = "CASE WHEN _0 IS NULL AND _1 IS NULL THEN _2 ELSE _3 END"
        return fill(template, *numbers, self._with(node, "text"), self._with(node, "number"))

    def _call(self, node: Node, want: str | None) -> Node:
        name, arguments = node["function_name"].lower(), arguments_of(node)
        *receiver, _ = node["qualified_name"]["path"]
        if receiver and receiver != ["main"]:
            # `text.lower()` is `lower(text)`.
            first = {"name": "", "expression": {**parse("x"), "column_names": receiver}}
            plain = {"schema": "", "catalog": "", "qualified_name": {"path": [name]}}
            return self._call({**node, **plain, "arguments": [first, *node["arguments"]]}, want)
        if name in _LENGTHS and len(arguments) == 1:
            if self._is_field(arguments[0]):
                return self._visit(arguments[0], "size")
            if arguments[0]["type"] == "ARRAY_SLICE" and self._is_field(arguments[0]["children"][0]):
                return fill("coalesce(_0, _1)", self._called(node, ["texts"]), self._called(node, ["text"]))
        if name == "//" and want != "integer":
            # Only integers are divided without a remainder.
            return fill("coalesce(_0, _1)", self._called(node, ["integer"] * 2), self._called(node, ["number"] * 2))
        if name == "to_json" and len(arguments) == 1 and self._is_field(arguments[0]):
            return self._visit(arguments[0], "json")
        if name == "struct_extract" and len(arguments) == 2:
            return self._visit({**parse("(x).y"), "children": arguments}, want)
        if name == "contains" and arguments and self._kind(arguments[0]) == "numbers":
            return self._called(node, ["numbers", "number"][: len(arguments)])
        wants = self._wants(name, arguments, want)
        if name == "contains" and len(arguments) == 2 and self._is_field(arguments[0]):
            if self._kind(arguments[1]) == "number":
                return self._called(node, ["numbers", "number"])
            as_list, as_text = self._called(node, ["texts", "text"]), self._called(node, ["text", "text"])
            return fill("coalesce(_0, _1)", as_list, as_text)
        return self._called(node, wants, "number" if want in ("number", "numbers") else None)

    def _called(self, node: Node, wants: Sequence[str | None], gives: str | None = None) -> Node:
        name = node["function_name"].lower()
        arguments: list[Node] = []
        for argument, want in zip(node["arguments"], wants, strict=True):
            inner = argument["expression"]
            if inner["class"] == "LAMBDA" and (want == "lambda" or inner["syntax_type"] != "SINGLE_ARROW"):
                outer = self._variables
                names = {part["column_names"][0].lower() for part in walk(inner["lhs"]) if "column_names" in part}
                self._variables = outer | names
                inner = {**inner, "expr": self._visit(inner["expr"], "bool" if "filter" in name else gives)}
                self._variables = outer
            elif name in BY_KEY and len(arguments) == 1:
                inner = self._sort_key(inner)
            else:
                inner = self._visit(inner, want)
            arguments.append({**argument, "expression": inner})
        return {**self._with({**node, "arguments": []}, None), "arguments": arguments}

    def _subquery(self, node: Node, want: str | None) -> Node:
        query = node["subquery"]
        selected = [node["child"]] if node.get("child") else []
        kind = self._common([*selected, *query["node"].get("select_list", ())])
        kind = kind or (want if node["subquery_type"] == "SCALAR" else None)
        child = self._each(node.get("child"), kind)
        items: set[str] = set()
        for part in walk(query):
            (self._aliases if "class" in part else self._tables).add(part.get("alias", "").lower())
            self._tables.add(part.get("table_name", "").lower())
            unnests = part.get("function", {}).get("function_name") == "unnest"
            (items if unnests else self._aliases).update(name.lower() for name in part.get("column_name_alias", ()))
        outer = self._in_subquery, self._variables
        self._in_subquery, self._variables = True, self._variables | items
        query = self._grouped(query, kind)
        self._in_subquery, self._variables = outer
        return {**node, "child": child, "subquery": query}

    def _grouped(self, query: Node, kind: str | None) -> Node:
        """Only what is selected takes the type that the outer query wants, and its grouping with it."""
        select = query["node"]
        if select["type"] != "SELECT_NODE":
            return {**query, "node": self._each(select, kind)}
        made = self._each({**select, "select_list": [], "group_expressions": []}, None)
        made["select_list"] = self._each(select["select_list"], kind)
        chosen = list(map(self._reference, select["select_list"]))
        made["group_expressions"] = [
            self._visit(key, kind if self._reference(key) in chosen else None) for key in select["group_expressions"]
        ]
        return {**query, "node": made}
