"""What the parts of a condition give, and what functions want of their arguments, as far as the SQL alone says."""

from collections.abc import Iterable
from typing import Self

from assayline.ledger.selectors.fields import SIGNAL_FIELDS, Field, Kind, Path
from assayline.ledger.selectors.sql import CORPUS_TABLES, DERIVED, Node, arguments_of, functions, parse

MEASURES: dict[str, Kind] = {"n_words": "words", "n_chars": "size", "n_lines": "lines"}
_SAME_AS_ARGUMENTS = {"ifnull", "nullif", "greatest", "least", "min", "max", "if"}
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "^", "abs", "round", "sum", "avg", "mean", "median"}
_WHOLE = {"+", "-", "*", "//", "%", "abs"}
"""Arithmetic that gives an integer for integers."""
BY_KEY = {"arg_max", "arg_min", "argmax", "argmin", "max_by", "min_by"}
_OVER_NUMBERS = {"sum", "avg", "min", "max", "median", "product", "stddev_samp", "stddev_pop"}
_PICKS = {"sort", "reverse_sort", "reverse", "distinct", "slice", "first", "last", "extract", "element", "concat"}
"""Functions of a list whose result is made of its items."""
_LITERALS = {"STRING": "text", "BOOLEAN": "bool", "NUMERIC": "number", "INTEGER": "number"}
_PREFERRED = ("text", "json", "number", "integer", "bool", "texts", "time")


def kind_of_type(name: str | None) -> str | None:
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


class Kinds:
    """Knows the names in scope: the user's columns, a subquery's tables and aliases, and items of lists."""

    def __init__(self, columns: dict[str, str]) -> None:
        self._columns = columns
        self._tables: set[str] = set(CORPUS_TABLES)
        self._aliases: set[str] = set()
        self._variables: set[str] = set()
        self._in_subquery = False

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
        worked_out = {*self._columns, *DERIVED, *self._variables}
        return reference is not None and self._head(reference) not in worked_out and not self._signal(reference)

    def _signal(self, reference: tuple[list[str], Path]) -> Field | None:
        return SIGNAL_FIELDS.get(self._head(reference)) if len(reference[1]) == 1 else None

    def _is_open(self, node: Node) -> bool:
        """Whether the node is one of some fields' values, and so of whatever type they are read as."""
        if node["class"] == "FUNCTION" and (name := node["function_name"].lower()) in _SAME_AS_ARGUMENTS:
            return all(map(self._is_open, arguments_of(node)[name == "if" :]))
        if node["type"] == "OPERATOR_COALESCE":
            return all(map(self._is_open, node["children"]))
        if node.get("subquery_type") == "SCALAR":
            query = node["subquery"]["node"]
            return query.get("from_table", {}).get("type") == "BASE_TABLE" and self._is_open(query["select_list"][0])
        return self._is_field(node)

    def _without(self, column: str) -> Self:
        """Inside its own definition, a column's name means the record's field."""
        return type(self)({name: sql for name, sql in self._columns.items() if name != column})

    def _kind(self, node: Node) -> str | None:
        """What the node gives, where that does not depend on a field."""
        if reference := self._reference(node):
            head = self._head(reference)
            if head in self._columns and head not in self._variables:
                return self._without(head)._kind(parse(self._columns[head]))
            if head not in self._variables and (signal := self._signal(reference)):
                return "text" if signal.kind == "text" else "number"
            return "number" if head in MEASURES else "text" if head in DERIVED else None
        match node["class"]:
            case "CONSTANT":
                kind, text = node["literal"]["kind"], node["literal"]["text"]
                return "integer" if kind == "INTEGER" and abs(int(text)) >= 2**53 else _LITERALS.get(kind)
            case "CAST":
                kind = kind_of_type(node["type_expr"].get("type_name"))
                return "number" if kind == "integer" else kind
            case "CASE":
                return self._common([*(case["then_expr"] for case in node["case_checks"]), node["else_expr"]])
            case "OPERATOR" if node["type"] == "OPERATOR_COALESCE":
                return self._common(node["children"])
            case "FUNCTION":
                return self._returned(node["function_name"].lower(), arguments_of(node))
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
        if name == "unnest" and self._common(arguments) == "numbers":
            return "number"
        if name == "list_value":
            return "numbers" if self._common(arguments) == "number" else "texts"
        if name.removeprefix("list_") in _OVER_NUMBERS:
            return "number"
        kinds = {kind_of_type(signature.returns) for signature in functions().get(name, ())}
        kinds = {"number" if kind == "integer" else kind for kind in kinds}
        return next((kind for kind in _PREFERRED if kind in kinds), None)

    def _is_item(self, node: Node) -> bool:
        """Whether the node picks from a list, or from inside what was picked."""
        if node["type"] == "STRUCT_EXTRACT":
            return self._is_item(node["children"][0])
        name = str(node.get("function_name", node["type"])).lower()
        return name.startswith(("list_", "array_"))

    def _wants(self, name: str, arguments: list[Node], want: str | None) -> list[str | None]:
        count = len(arguments)
        if name in _SAME_AS_ARGUMENTS:
            shared = self._returned(name, arguments) or want
            return ["bool" if name == "if" and place == 0 else shared for place in range(count)]
        if name in _ARITHMETIC:
            shared = self._returned(name, arguments)
            return ["integer" if (shared, want) == ("number", "integer") and name in _WHOLE else shared] * count
        if name == "strftime":
            return ["time"] * count
        if name in BY_KEY:
            return [want, *[None] * (count - 1)][:count]
        if name in ("unnest", "list_value"):
            numbers = want in ("number", "numbers")
            return [("numbers" if numbers else "texts") if name == "unnest" else "number" if numbers else None] * count
        if name.endswith(("_aggregate", "_aggr")) and count == 2:
            over_numbers = want == "number" and arguments[1].get("literal", {}).get("text") in _OVER_NUMBERS
            return ["numbers" if over_numbers else "texts", None]
        signatures = [found.parameters for found in functions().get(name, ()) if len(found.parameters) == count]
        listing = name.startswith(("list_", "array_"))
        numeric = listing and (
            name.partition("_")[2] in _OVER_NUMBERS
            or (want in ("number", "numbers") and name.partition("_")[2] in _PICKS)
            or (
                name.endswith(("contains", "has", "has_any", "has_all", "position", "intersect"))
                and self._common(arguments) in ("number", "numbers")
            )
        )
        wants: list[str | None] = []
        for place in range(count):
            types = {parameters[place] for parameters in signatures}
            kinds = set(map(kind_of_type, types))
            kind = "lambda" if "LAMBDA" in types else next((k for k in _PREFERRED if k in kinds), None)
            if place == 0 and (name.startswith("json") or name == "->>"):
                kind = "json"
            elif listing and (place == 0 or kind == "texts"):
                kind = "numbers" if numeric else "texts"
            wants.append(kind)
        return wants
