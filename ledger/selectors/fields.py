"""The fields that selectors read, each as one fixed type. What is missing or of another type is NULL."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import orjson
import xxhash

from assayline.ledger.selectors.words import count_json_words, count_words
from assayline.ledger.signals.catalog import SIGNALS, SignalValue
from assayline.ledger.signals.measuring import measure
from assayline.schemas.formats import Data, folded
from assayline.schemas.record_columns import RecordRows, batch_of

if TYPE_CHECKING:
    import pyarrow

Kind = Literal[
    "text", "number", "integer", "bool", "json", "texts", "numbers", "size", "present", "words", "lines"
]  # fmt: skip
Path = tuple[str | int, ...]

HOST = r"^\s*(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//(?:[^/?#]*@)?(?:[wW]{3}\.)?(\[[^\]/]*\]|[^/?#:\s]*[^/?#:\s.])"
"""Reads the same in Python and in DuckDB, as do `NUMBER` and `THOUSANDS`."""
PROSE = ("text", "prompt", "response", "content", "solution", "tests")
"""Fields whose length is in characters even where they spell a JSON list."""
_HOST = re.compile(HOST, re.ASCII)
NUMBER = re.compile(r" *[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)? *", re.ASCII)
THOUSANDS = re.compile(r" *[+-]?[1-9]\d{0,2},\d{3} *", re.ASCII)
"""1,500 may be fifteen hundred or one and a half, so it is neither."""
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


class Field(NamedTuple):
    """One reading of the value at `path`. A number in the path is a position, counted as SQL does."""

    path: Path
    kind: Kind
    signal: str | None = None
    """What is measured of the text at `path`, if that is read in its place."""

    @property
    def name(self) -> str:
        """The column that holds it in a query."""
        return f"{self.signal or self.kind}_{xxhash.xxh3_64_hexdigest(orjson.dumps(self.path))}"

    @property
    def is_prose(self) -> bool:
        return folded(str(self.path[-1])) in PROSE


_KIND_OF_TYPE: dict[type, Kind] = {int: "integer", float: "number", str: "text"}
SIGNAL_FIELDS = {name: Field(("text",), _KIND_OF_TYPE[signal.value_type], name) for name, signal in SIGNALS.items()}


def as_text(value: Any) -> str | None:
    # A CSV file cannot say whether 7 is a number, so each of the two is read as the other wherever it can be.
    if type(value) is str:
        return value
    if type(value) is bool:
        return "true" if value else "false"
    return str(value) if type(value) in (int, float) else None


def as_number(value: Any) -> float | None:
    if type(value) is str and NUMBER.fullmatch(value) and not THOUSANDS.fullmatch(value):
        value = float(value.replace(",", "."))
    return float(value) if type(value) in (int, float) and math.isfinite(value) else None


def _as_integer(value: Any) -> int | None:
    number = as_number(value)
    if number is None or not number.is_integer() or abs(number) >= 2**63:
        return None
    return int(value) if type(value) is int or str(value).lstrip("-").isdecimal() else int(number)


def _as_json(value: Any) -> str | None:
    return value if value is None or type(value) is str else orjson.dumps(value, default=str).decode()


def _unpacked(value: Any) -> Any:
    """Tables hold lists and objects as JSON text."""
    if type(value) is str and value[:1] in ("[", "{") and value[-1] in "]}":
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            pass
    return value


def _as_list(item: Callable[[Any], Any]) -> Callable[[Any], list[Any] | None]:
    return lambda value: list(map(item, items)) if type(items := _unpacked(value)) is list else None


def _size(value: Any) -> int | None:
    if type(value) in (str, list):
        return len(value)
    return None if (text := as_text(value)) is None else len(text)


_CONVERT: dict[Kind, Callable[[Any], Any]] = {
    "text": as_text,
    "number": as_number,
    "integer": _as_integer,
    "bool": lambda value: _TRUTH.get((as_text(value) or "").strip(" ").lower()),
    "json": _as_json,
    "texts": _as_list(_as_json),
    "numbers": _as_list(as_number),
    "size": _size,
    "present": lambda value: value is not None or None,
    "words": as_text,
    "lines": lambda value: None if (text := as_text(value)) is None else text.count("\n") + 1,
}
_AS_THEY_ARE: dict[Kind, set[type]] = {
    "text": {str, type(None)},
    "words": {str, type(None)},
    "number": {float, type(None)},
    "bool": {bool, type(None)},
}


def host_of(data: Data) -> str | None:
    """The record's `domain`, as selectors see it."""
    return FieldReader([data]).hosts()[0]


def _step(values: list[Any], step: str | int) -> list[Any]:
    """What is at a position, or under a name, in each value."""
    values = list(map(_unpacked, values))
    if isinstance(step, str):
        return FieldReader([value if type(value) is dict else {} for value in values]).named(step)
    place = step - (step > 0)
    return [value[place] if type(value) in (list, str) and 0 < abs(step) <= len(value) else None for value in values]


class FieldReader:
    """Reads fields from one batch. A name matches in any letter case, and `Language Score` is `language_score`."""

    def __init__(self, rows: RecordRows) -> None:
        self._rows = batch_of(rows)
        self._spellings: dict[str, list[str]] | None = None
        self._signals: dict[Field, list[SignalValue]] = {}

    def named(self, name: str) -> list[Any]:
        """Each record's value under `name`. Every reading of a field in the ledger goes through here."""
        values = self._rows.column(name)
        if None not in values:
            return values
        if self._spellings is None:
            self._spellings = {}
            for key in sorted(self._rows.names()):
                self._spellings.setdefault(folded(key), []).append(key)
        for key in self._spellings.get(folded(name), ()):
            if key != name:
                values = [other if v is None else v for other, v in zip(self._rows.column(key), values, strict=True)]
        return values

    def _at(self, path: Path) -> list[Any]:
        values = self.named(str(path[0]))
        for step in path[1:]:
            values = _step(values, step)
        if len(path) > 1 and None in values:
            # A flattened table names the column `metadata.language`.
            flat = self.named(".".join(map(str, path)))
            values = [other if value is None else value for value, other in zip(values, flat, strict=True)]
        return values

    def _measure(self, fields: Sequence[Field]) -> None:
        """Works out the signals among these together, so that each text is split once."""
        if wanted := {field.signal: field for field in fields if field.signal and field not in self._signals}:
            texts = self.values(Field(("text",), "text"))
            self._signals |= zip(wanted.values(), measure(texts, list(wanted)), strict=True)

    def values(self, field: Field) -> list[Any]:
        if field.signal:
            self._measure([field])
            return self._signals[field]
        needs_no_decoding = field.kind in ("words", "present") and len(field.path) == 1
        if needs_no_decoding and (strings := self._rows.json_strings(str(field.path[0]))):
            return count_json_words(strings) if field.kind == "words" else [True] * len(strings)
        values = self._at(field.path)
        if field.kind == "size" and not field.is_prose:
            values = [items if type(items := _unpacked(value)) is list else value for value in values]
        types = set(map(type, values))
        if field.kind == "number" and types <= {int, float}:
            return list(map(float, values))
        if not types <= _AS_THEY_ARE.get(field.kind, {type(None)}):
            values = list(map(_CONVERT[field.kind], values))
        if field.kind == "words":
            counts = iter(count_words([text for text in values if text is not None]))
            return [None if text is None else next(counts) for text in values]
        return values

    def hosts(self) -> list[str | None]:
        """Each record's `domain`."""
        own = self.values(Field(("domain",), "text"))
        if None not in own:
            return own
        match = _HOST.match
        return [
            found[1].lower() if host is None and type(url) is str and (found := match(url)) else host
            for host, url in zip(own, self.named("url"), strict=True)
        ]

    def table(self, fields: Sequence[Field]) -> "pyarrow.Table":
        import pyarrow as pa

        self._measure(fields)
        text, number = pa.large_string(), pa.float64()
        types = {"text": text, "json": text, "number": number, "bool": pa.bool_(), "present": pa.bool_()}
        types |= {"texts": pa.large_list(text), "numbers": pa.large_list(number)}
        columns = {field.name: pa.array(self.values(field), types.get(field.kind, pa.int64())) for field in fields}
        return pa.table(columns or {"nothing": pa.nulls(len(self._rows), pa.bool_())})
