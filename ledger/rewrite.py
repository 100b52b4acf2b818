"""Fixes the type of every field that a condition reads, from how the condition uses it.

`score > 1` reads `score` as a number and `score LIKE '1%'` reads it as text. Each use becomes a column of its
own, so neither the data nor another condition can change what a condition means.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from assayline.ledger.fields import Field, Kind, Path
from assayline.ledger.sql import CORPUS_TABLES, DERIVED, BadSql, Node, check, functions, parse, unparse, walk

HOST_COLUMN = "derived_host"
_MEASURES: dict[str, Kind] = {"n_words": "words", "n_chars": "size", "n_lines": "lines"}
_CASTS = {"number": "DOUBLE", "integer": "BIGINT", "bool": "BOOLEAN", "time": "TIMESTAMPTZ"}
_SAME_AS_ARGUMENTS = {"ifnull", "nullif", "greatest", "least", "min", "max", "if"}
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "^", "abs", "round", "sum", "avg", "mean", "median"}
_LENGTHS = {"len", "length", "array_length", "char_length", "character_length"}
_OVER_NUMBERS = {"sum", "avg", "min", "max", "median", "product", "stddev_samp", "stddev_pop"}
_LITERALS = {"STRING": "text", "BOOLEAN": "bool", "NUMERIC": "number", "INTEGER": "number"}
_PREFERRED = ("text", "json", "number", "integer", "bool", "texts", "time")


class Typed(NamedTuple):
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


def _kind_of_type(name: str | None) -> str | None:
    name = (name or "").upper()
    if name.endswith("[]") or name == "LIST":
        return "numbers" if name.startswith(("DOUBLE", "FLOAT")) else "texts"
    if name.startswith(("DATE", "TIME", "INTERVAL")):
        return "time"
    if name.startswith(("DOUBLE", "FLOAT", "DECIMAL", "REAL", "NUMERIC")):
        return "number"
    if "INT" in name:
        return "integer"
    return {"VARCHAR": "text", "TEXT": "text", "JSON": "json", "BOOLEAN": "bool"}.get(name)


def _fill(template: str, *parts: Node) -> Node:
    """The tree of `template`, with `parts` in the places of `_0`, `_1` and so on."""
    tree = parse(template)
    for node in [node for node in walk(tree) if node.get("column_names", [""])[0].startswith("_")]:
        part = parts[int(node["column_names"][0][1:])]
        node.clear()
        node.update(part)
    return tree


def _arguments(node: Node) -> list[Node]:
    return [argument["expression"] for argument in node["arguments"]]


class _Rewriter:
    def __init__(self, columns: dict[str, str]) -> None:
        self.fields: set[Field] = set()
        self.used: dict[str, str] = {}
        self.whole_corpus = False
        self._columns = columns
        self._tables: set[str] = set(CORPUS_TABLES)
        self._aliases: set[str] = set()
        self._variables: set[str] = set()
        self._in_subquery = False

    def expression(self, sql: str, want: str | None) -> Node:
        tree = parse(sql)
        self.whole_corpus |= check(tree)
        return self._visit(tree, want)

    def _reference(self, node: Node) -> tuple[list[str], Path] | None:
        """The table, if one is named, and the path of a node that only points into the record."""
        if node.get("class") == "COLUMN_REF":
            names = node["column_names"]
            qualified = int(self._in_subquery and len(names) > 1 and names[0].lower() in self._tables)
            own = self._in_subquery and names[qualified].lower() in self._aliases
            return None if own else (names[:qualified], tuple(names[qualified:]))
        if node.get("type") in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
            outer, step = self._reference(node["children"][0]), node["children"][1].get("literal", {})
            if outer and step.get("kind") in ("STRING", "INTEGER") and self._head(outer) not in self._columns:
                return outer[0], (*outer[1], int(step["text"]) if step["kind"] == "INTEGER" else step["text"])
        return None

    @staticmethod
    def _head(reference: tuple[list[str], Path]) -> str:
        return str(reference[1][0]).lower()

    def _is_field(self, node: Node) -> bool:
        reference = self._reference(node)
        return reference is not None and self._head(reference) not in {*self._columns, *DERIVED, *self._variables}

    def _without(self, column: str) -> "_Rewriter":
        """Inside its own definition, a column's name means the record's field."""
        inner = _Rewriter({name: sql for name, sql in self._columns.items() if name != column})
        inner.fields, inner.used = self.fields, self.used
        return inner

    def _kind(self, node: Node) -> str | None:
        """What the node gives, where that does not depend on a field."""
        if reference := self._reference(node):
            head = self._head(reference)
            if head in self._columns and head not in self._variables:
                return self._without(head)._kind(parse(self._columns[head]))
            return "number" if head in _MEASURES else "text" if head in DERIVED else None
        match node["class"]:
            case "CONSTANT":
                kind, text = node["literal"]["kind"], node["literal"]["text"]
                return "integer" if kind == "INTEGER" and abs(int(text)) >= 2**53 else _LITERALS.get(kind)
            case "CAST":
                kind = _kind_of_type(node["type_expr"].get("type_name"))
                return "number" if kind == "integer" else kind
            case "CASE":
                return self._common([*(case["then_expr"] for case in node["case_checks"]), node["else_expr"]])
            case "OPERATOR" if node["type"] == "OPERATOR_COALESCE":
                return self._common(node["children"])
            case "FUNCTION":
                return self._returned(node["function_name"].lower(), _arguments(node))
            case "SUBQUERY" if node["subquery_type"] == "SCALAR":
                return self._common(node["subquery"]["node"].get("select_list", ()))
            case "COMPARISON" | "CONJUNCTION" | "BETWEEN":
                return "bool"
        return None

    def _common(self, nodes: Iterable[Node]) -> str | None:
        kinds = set(map(self._kind, nodes))
        order = ("time", "integer", "number", "bool", "numbers", "texts", "text", "json")
        return next((kind for kind in order if kind in kinds), None)

    def _returned(self, name: str, arguments: list[Node]) -> str | None:
        if name in _SAME_AS_ARGUMENTS:
            return self._common(arguments[name == "if" :])
        if name in _ARITHMETIC:
            return "time" if self._common(arguments) == "time" else "number"
        if name == "list_value":
            return "numbers" if self._common(arguments) == "number" else "texts"
        if name.removeprefix("list_") in _OVER_NUMBERS:
            return "number"
        kinds = {_kind_of_type(signature.returns) for signature in functions().get(name, ())}
        kinds = {"number" if kind == "integer" else kind for kind in kinds}
        return next((kind for kind in _PREFERRED if kind in kinds), None)

    def _visit(self, node: Node, want: str | None) -> Node:
        reference = self._reference(node)
        made = self._read(*reference, want or "text") if reference else self._inside(node, want)
        return {**made, "alias": node.get("alias", "")}

    def _field(self, table: list[str], path: Path, kind: Any) -> Node:
        field = Field(path, kind)
        self.fields.add(field)
        return {**parse("x"), "column_names": [*table, field.name]}

    def _read(self, table: list[str], path: Path, want: str) -> Node:
        head = self._head((table, path))
        if head in self._variables:
            value = {**parse("x"), "column_names": [head]}
            for step in path[1:]:
                key = {**parse("'x'"), "literal": {"kind": "STRING", "text": step}}
                value = _fill(f"(_0 ->> {step - (step > 0)})" if isinstance(step, int) else "(_0 ->> _1)", value, key)
            return _fill(f"TRY_CAST(_0 AS {_CASTS[want]})", value) if want in _CASTS else value
        if head in self._columns and len(path) == 1:
            self.used[head] = self._columns[head]
            inner = self._without(head)
            try:
                tree = inner.expression(self._columns[head], None if want in ("size", "present") else want)
            except BadSql as error:
                raise BadSql(f"in the column {head}, {error}") from None
            self.whole_corpus |= inner.whole_corpus
            return tree
        if head in _MEASURES and len(path) == 1:
            own, measured = self._field(table, path, "integer"), self._field(table, ("text",), _MEASURES[head])
            return _fill("coalesce(_0, _1)", own, measured)
        if head == "domain" and len(path) == 1:
            own, url = self._field(table, path, "text"), self._field(table, ("url",), "text")
            return _fill(f"coalesce(_0, {DERIVED['domain'].replace('url', '_1')})", own, url)
        if want == "time":
            return _fill("TRY_CAST(_0 AS TIMESTAMPTZ)", self._field(table, path, "text"))
        return self._field(table, path, want)

    def _each(self, value: Any, want: str | None) -> Any:
        if isinstance(value, list):
            return [self._each(inner, want) for inner in value]
        if not isinstance(value, dict):
            return value
        if "class" in value:
            return self._visit(value, want)
        tests = ("where_clause", "having", "qualify", "condition", "filter", "when_expr")
        return {key: self._each(inner, "bool" if key in tests else want) for key, inner in value.items()}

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
                kind = _kind_of_type(node["type_expr"].get("type_name"))
                inner = "number" if kind == "integer" else "text" if kind == "time" else kind
                return {**node, "child": self._visit(node["child"], inner)}
            case _, "ARRAY_SLICE" | "ARRAY_EXTRACT":
                whole, *places = node["children"]
                kind = "texts" if node["type"] == "ARRAY_EXTRACT" else want if want in ("texts", "numbers") else None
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
        if kind := self._common(sides):
            return self._with(node, kind)
        if not all(map(self._is_field, sides)) or self._in_subquery:
            ordered = node["type"] not in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL")
            return self._with(node, "number" if ordered else "text")
        # Nothing says what two fields are: numbers compare as numbers, and the rest as text.
        numbers = [self._visit(side, "number") for side in sides[:2]]
        template = "CASE WHEN _0 IS NULL AND _1 IS NULL THEN _2 ELSE _3 END"
        return _fill(template, *numbers, self._with(node, "text"), self._with(node, "number"))

    def _call(self, node: Node, want: str | None) -> Node:
        name, arguments = node["function_name"].lower(), _arguments(node)
        *receiver, _ = node["qualified_name"]["path"]
        if receiver and receiver != ["main"]:
            # `text.lower()` is `lower(text)`.
            first = {"name": "", "expression": {**parse("x"), "column_names": receiver}}
            plain = {"schema": "", "catalog": "", "qualified_name": {"path": [name]}}
            return self._call({**node, **plain, "arguments": [first, *node["arguments"]]}, want)
        if name in _LENGTHS and len(arguments) == 1 and self._is_field(arguments[0]):
            return self._visit(arguments[0], "size")
        wants = self._wants(name, arguments, want)
        if name == "contains" and len(arguments) == 2 and self._is_field(arguments[0]):
            if self._kind(arguments[1]) == "number":
                return self._called(node, ["numbers", "number"])
            as_list, as_text = self._called(node, ["texts", "text"]), self._called(node, ["text", "text"])
            return _fill("coalesce(_0, _1)", as_list, as_text)
        return self._called(node, wants)

    def _called(self, node: Node, wants: list[str | None]) -> Node:
        name = node["function_name"].lower()
        arguments = []
        for argument, want in zip(node["arguments"], wants, strict=True):
            inner = argument["expression"]
            if inner["class"] == "LAMBDA" and (want == "lambda" or inner["syntax_type"] != "SINGLE_ARROW"):
                outer = self._variables
                names = {part["column_names"][0].lower() for part in walk(inner["lhs"]) if "column_names" in part}
                self._variables = outer | names
                inner = {**inner, "expr": self._visit(inner["expr"], "bool" if "filter" in name else None)}
                self._variables = outer
            else:
                inner = self._visit(inner, want)
            arguments.append({**argument, "expression": inner})
        return {**self._with({**node, "arguments": []}, None), "arguments": arguments}

    def _wants(self, name: str, arguments: list[Node], want: str | None) -> list[str | None]:
        count = len(arguments)
        if name in _SAME_AS_ARGUMENTS:
            shared = self._returned(name, arguments) or want
            return ["bool" if name == "if" and place == 0 else shared for place in range(count)]
        if name in _ARITHMETIC:
            return [self._returned(name, arguments)] * count
        if name in ("unnest", "list_value"):
            numbers = want in ("number", "numbers")
            return [("numbers" if numbers else "texts") if name == "unnest" else "number" if numbers else None] * count
        signatures = [found.parameters for found in functions().get(name, ()) if len(found.parameters) == count]
        listing = name.startswith(("list_", "array_"))
        numeric = listing and (
            name.partition("_")[2] in _OVER_NUMBERS
            or (
                name.endswith(("contains", "has", "has_any", "has_all", "position", "intersect"))
                and self._common(arguments) in ("number", "numbers")
            )
        )
        wants: list[str | None] = []
        for place in range(count):
            types = {parameters[place] for parameters in signatures}
            kinds = set(map(_kind_of_type, types))
            kind = "lambda" if "LAMBDA" in types else next((k for k in _PREFERRED if k in kinds), None)
            if place == 0 and (name.startswith("json") or name == "->>"):
                kind = "json"
            elif listing and (place == 0 or kind == "texts"):
                kind = "numbers" if numeric else "texts"
            wants.append(kind)
        return wants

    def _subquery(self, node: Node, want: str | None) -> Node:
        query = node["subquery"]
        selected = [node["child"]] if node.get("child") else []
        kind = self._common([*selected, *query["node"].get("select_list", ())])
        kind = kind or (want if node["subquery_type"] == "SCALAR" else None)
        child = self._each(node.get("child"), kind)
        for part in walk(query):
            (self._aliases if "class" in part else self._tables).add(part.get("alias", "").lower())
            self._tables.add(part.get("table_name", "").lower())
            self._aliases.update(name.lower() for name in part.get("column_name_alias", ()))
        outer, self._in_subquery = self._in_subquery, True
        query = self._grouped(query, kind)
        self._in_subquery = outer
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
