"""Finds the rows on which a selector may be other than false, a column at a time and far faster than SQL.

The sieve decides no hit: DuckDB answers on every row that it lets through. It may let through too many, never too few.
"""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assayline.ledger.selectors.sql import Node, arguments_of

RowMask = NDArray[np.bool_]
_AFFIX_BYTES = 3
_FEW = 256
"""Once only one row in so many is left, testing another byte of all rows costs more than it saves."""
_EXACT_NUMBER = re.compile(r"-?[\d.]{1,15}")
"""With no more digits, a constant compares the same as a decimal and as a double."""
_ORDERS = {
    "COMPARE_LESSTHAN": np.less, "COMPARE_LESSTHANOREQUALTO": np.less_equal,
    "COMPARE_GREATERTHAN": np.greater, "COMPARE_GREATERTHANOREQUALTO": np.greater_equal,
}  # fmt: skip


class ColumnBatch:
    """A batch of one column. Tests run on `values`, which is the dictionary if the column has one."""

    def __init__(self, column: pa.Array) -> None:
        self._column = column
        self.values = column.dictionary if pa.types.is_dictionary(column.type) else column
        self.answers: dict[Sieve, RowMask] = {}
        """Selectors often share a test."""

    def rows(self, holds: RowMask) -> RowMask:
        """The rows that have a value for which this holds, or have none."""
        if not len(self.values):
            return np.ones(len(self._column), np.bool_)
        if self.values is not self._column:
            codes = self._column.indices
            codes = (codes.fill_null(0) if codes.null_count else codes).to_numpy()
            chosen = np.flatnonzero(holds)
            holds = codes == int(chosen[0]) if len(chosen) == 1 else holds.take(codes)
        return holds | self._unknown if self._unknown is not None else holds

    @cached_property
    def _unknown(self) -> RowMask | None:
        if pa.types.is_floating(self._column.type):
            return ~np.isfinite(self.numbers)
        return self._column.is_null().to_numpy(False) if self._column.null_count else None

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        values = self.values.cast(pa.int8()) if pa.types.is_boolean(self.values.type) else self.values
        return np.asarray(values.to_numpy(False), np.float64)

    @cached_property
    def _bytes(self) -> tuple[NDArray[np.signedinteger], NDArray[np.uint8]]:
        """Where each text starts and the last one ends, and all their bytes."""
        texts = self.values
        _, offsets, data = texts.buffers()
        width = "i8" if pa.types.is_large_string(texts.type) else "i4"
        starts: NDArray[np.signedinteger] = np.frombuffer(offsets, width)
        return starts[texts.offset : texts.offset + len(texts) + 1], np.frombuffer(data or b"", np.uint8)

    def check_utf8(self) -> None:
        """Arrow reads a text that is not UTF-8 without a word, where DuckDB raises."""
        is_text = pa.types.is_string(self.values.type) or pa.types.is_large_string(self.values.type)
        if is_text and len(self.values) and self._bytes[1].max(initial=0) > 0x7F:
            self.values.validate(full=True)

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        return self._bytes[0].astype(np.intp)

    def may_have(self, affix: bytes, at_end: bool) -> RowMask:
        """Goes by the affix's innermost bytes, since texts are most alike at their very ends."""
        holds = np.ones(len(self.values), np.bool_)
        if len(holds):
            data = self._bytes[1]
            starts = self._starts[1:] - len(affix) if at_end else self._starts[:-1]
            for at in range(len(affix))[:: 1 if at_end else -1][:_AFFIX_BYTES]:
                # Only a text that is shorter than the affix is read outside itself, and any answer will do for it.
                if at < len(data) and np.count_nonzero(holds) > len(holds) // _FEW:
                    holds &= data[at:].take(starts, mode="clip") == affix[at]
        return holds


@dataclass(frozen=True)
class _Affix:
    column: str
    affix: bytes
    at_end: bool

    def rows(self, cells: ColumnBatch) -> RowMask:
        return cells.rows(cells.may_have(self.affix, self.at_end))


@dataclass(frozen=True)
class _Among:
    column: str
    texts: tuple[str, ...]
    negated: bool

    def rows(self, cells: ColumnBatch) -> RowMask:
        found = pc.is_in(cells.values, pa.array(self.texts, cells.values.type)).to_numpy(False)
        return cells.rows(found != self.negated)


@dataclass(frozen=True)
class _Compared:
    column: str
    order: np.ufunc
    number: float
    negated: bool

    def rows(self, cells: ColumnBatch) -> RowMask:
        holds = self.order(cells.numbers, self.number)
        return cells.rows(~holds if self.negated else holds)


@dataclass(frozen=True)
class _Joined:
    join: Callable[[RowMask, RowMask], RowMask]
    parts: tuple["Sieve", ...]


Sieve = _Affix | _Among | _Compared | _Joined


def sift(sieve: Sieve, batch: Mapping[str, ColumnBatch]) -> RowMask:
    """The rows that it lets through."""
    if isinstance(sieve, _Joined):
        return reduce(sieve.join, (sift(part, batch) for part in sieve.parts))
    cells = batch[sieve.column]
    if sieve not in cells.answers:
        cells.answers[sieve] = sieve.rows(cells)
    return cells.answers[sieve]


def sieve_for(conditions: Sequence[Node], plain: Mapping[str, str]) -> Sieve | None:
    """None if any row may pass. No condition may be able to raise an error.

    `plain` gives the column of each field that is that column's own value.
    """
    return _any_of(_Planner(plain).unless_false(condition, False) for condition in conditions)


def _any_of(parts: Iterable[Sieve | None]) -> Sieve | None:
    given = list(parts)
    known = tuple(part for part in given if part)
    return _Joined(operator.or_, known) if known and len(known) == len(given) else None


def _all_of(parts: Iterable[Sieve | None]) -> Sieve | None:
    known = tuple(part for part in parts if part)
    return _Joined(operator.and_, known) if known else None


def _text(node: Node) -> str | None:
    constant = node.get("literal", {})
    return str(constant["text"]) if constant.get("kind") == "STRING" else None


class _Planner:
    def __init__(self, plain: Mapping[str, str]) -> None:
        self._plain = plain

    def unless_false(self, node: Node, negated: bool) -> Sieve | None:
        """Lets through at least the rows where the node, or if `negated` its opposite, is true or NULL."""
        match kind := node["type"]:
            case "OPERATOR_NOT":
                return self.unless_false(node["children"][0], not negated)
            case "CONJUNCTION_AND" | "CONJUNCTION_OR":
                join = _all_of if (kind == "CONJUNCTION_AND") != negated else _any_of
                return join(self.unless_false(child, negated) for child in node["children"])
            case "COMPARE_IN" | "COMPARE_NOT_IN":
                value, *constants = node["children"]
                return self._among(value, constants, negated != (kind == "COMPARE_NOT_IN"))
            case "COMPARE_EQUAL" | "COMPARE_NOTEQUAL":
                return self._among(node["left"], [node["right"]], negated != (kind == "COMPARE_NOTEQUAL"))
            case "COMPARE_BETWEEN":
                low = self._compared(node["input"], np.greater_equal, node["lower"], negated)
                high = self._compared(node["input"], np.less_equal, node["upper"], negated)
                return (_any_of if negated else _all_of)([low, high])
            case "FUNCTION" if not negated:
                return self._affixes(node["function_name"], arguments_of(node))
            case "COLUMN_REF" if column := self._column(node, "bool"):
                return _Compared(column, np.equal, 1.0, negated)
        return self._compared(node["left"], _ORDERS[kind], node["right"], negated) if kind in _ORDERS else None

    def _column(self, node: Node, *kinds: str) -> str | None:
        """The column that gives this value, on every row where the column has one."""
        if node["type"] == "OPERATOR_COALESCE":
            node = node["children"][0]
        name = ".".join(node.get("column_names", ()))
        return self._plain.get(name) if name.partition("_")[0] in kinds else None

    def _compared(self, value: Node, order: np.ufunc, constant: Node, negated: bool) -> Sieve | None:
        column, literal = self._column(value, "number", "integer"), constant.get("literal", {})
        if column and literal.get("kind") in ("INTEGER", "NUMERIC") and _EXACT_NUMBER.fullmatch(literal["text"]):
            return _Compared(column, order, float(literal["text"]), negated)
        return None

    def _among(self, value: Node, constants: list[Node], negated: bool) -> Sieve | None:
        texts = tuple(text for text in map(_text, constants) if text is not None)
        if (column := self._column(value, "text")) and len(texts) == len(constants):
            return _Among(column, texts, negated)
        # One constant that is not understood may be NULL, which makes the whole NULL and not false.
        tests = [self._compared(value, np.equal, constant, negated) for constant in constants]
        return (_all_of if negated else _any_of)(tests) if all(tests) else None

    def _affixes(self, function: str, arguments: list[Node]) -> Sieve | None:
        if len(arguments) != 2 or not (column := self._column(arguments[0], "text")):
            return None
        text = _text(arguments[1]) or ""
        pieces = re.split("[%_]", text)
        ends = {"~~": (pieces[0], pieces[-1]), "starts_with": (text, ""), "ends_with": ("", text)}.get(function, ())
        return _all_of(_Affix(column, affix.encode(), bool(at_end)) for at_end, affix in enumerate(ends) if affix)
