"""A record: the producer's bytes, and the fields that the stages read from them."""

import codecs
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import orjson
import xxhash

from assayline.schemas.errors import BadRecord
from assayline.schemas.example import Example
from assayline.schemas.formats import (
    COPIES,
    FORMATS,
    Data,
    FieldName,
    FieldSource,
    Format,
    crawl_expression,
    joined_field,
    paths_in,
)
from assayline.schemas.harbor_text import FIELD, code_of, is_harbor
from assayline.schemas.json_values import MAX_DEPTH, NESTING, kind_of, too_deep
from assayline.schemas.oversized import why_oversized
from assayline.schemas.shapes.reading import read_example
from assayline.schemas.unreadable import why_unreadable

MAX_BYTES = 8 * 2**20
MAX_NAME = 256
MAX_ID = 4096
"""An id is repeated in the reasons of every record that resembles its own."""
DEFAULT = "default"
"""The suite, crawl or run of a record that names none."""
Records = Iterable[Mapping[str, Any] | bytes]
"""Records as a Python caller gives them: dicts, or JSON as bytes."""


class Record:
    """`raw` is what the producer wrote. `data` is its fields, with `format` and `fields` applied."""

    __slots__ = ("_example", "data", "mapped", "raw")

    def __init__(self, raw: bytes, data: Data, mapped: Collection[str] = ()) -> None:
        self.raw = raw
        self.data = data
        self.mapped = mapped
        """The fields that the user's `fields` gave it."""
        self._example: Example | None = None

    @property
    def example(self) -> Example:
        """What the record says. It is read once, when first asked for, and raises `BadRecord` if it cannot be."""
        if self._example is None:
            self._example = read_example(self.data, self.mapped)
        return self._example

    @property
    def id(self) -> str:
        id = id_in(self.data.get("id"))
        return hash_of(self.raw) if id is None else id

    def name(self, field: str) -> str:
        """The record's `suite`, `crawl` or `run_id`."""
        return name_in(field, self.data.get(field))

    def text(self, field: str) -> str | None:
        """A text field, or None where it is missing."""
        value = self.data.get(field)
        if value is None or isinstance(value, str):
            return value
        raise BadRecord(f"{field} must be text, not {kind_of(value)}")

    def items(self, field: str) -> list[Any] | None:
        """A list field, or None where it is missing."""
        value = self.data.get(field)
        if value is None or isinstance(value, list):
            return value
        raise BadRecord(f"{field} must be a list, not {kind_of(value)}")


def id_in(value: object) -> str | None:
    if value is not None and type(value) not in (str, int, float):
        raise BadRecord(f"id must be text or a number, not {kind_of(value)}")
    if isinstance(value, str) and len(value) > MAX_ID:
        raise BadRecord(f"id is longer than {MAX_ID:,} characters")
    return None if value is None else str(value)


def name_in(field: str, value: object) -> str:
    if value is None or value == "":
        return DEFAULT
    if type(value) not in (str, int, float):
        raise BadRecord(f"{field} must be text or a number, not {kind_of(value)}")
    if len(name := str(value)) > MAX_NAME:
        raise BadRecord(f"{field} is longer than {MAX_NAME} characters")
    return name


def crawl_field(crawl: str) -> str | None:
    """What SQL gave as the `crawl` of a record whose verdict names this one."""
    return None if crawl == DEFAULT else crawl


class Parser:
    """Turns bytes into a record, or raises `BadRecord`."""

    def __init__(self, format: Format = "native", fields: Mapping[FieldName, FieldSource] | None = None) -> None:
        self.format = format
        self._format = FORMATS[format]
        self._fields = dict(fields or {})
        self._mapped = frozenset(self._fields)
        self.paths = paths_in(self._fields)
        self.names_crawl = crawl_expression(self._fields) is None
        """False where SQL names the crawl, which is done for a batch at once."""
        if not self.names_crawl:
            del self._fields["crawl"]
        self._copies = COPIES.get(format, {})
        self._plain_paths: dict[str, str] = {name: path for name, path in self._fields.items() if isinstance(path, str)}
        self.added = frozenset((*self._copies, *self._fields))
        self.maps_by_column = (
            format in COPIES
            and len(self._plain_paths) == len(self._fields)
            and not any(path.partition(".")[0] in self._copies for path in self._plain_paths.values())
        )
        """Whether each field is a copy of one of the record's own values, which it then `added`."""

    def parse(self, raw: bytes) -> Record:
        if len(raw) > MAX_BYTES:
            cause = why_oversized(raw, MAX_BYTES) or f"{len(raw):,} bytes is over the limit of {MAX_BYTES:,}"
            raise BadRecord(cause, "input.too_large")
        try:
            data = orjson.loads(raw)
        except orjson.JSONDecodeError as error:
            if raw.startswith(codecs.BOM_UTF8):
                return self.parse(raw[len(codecs.BOM_UTF8) :].lstrip(codecs.BOM_UTF8))
            raise _why_not_json(raw, error) from None
        if type(data) is not dict:
            raise BadRecord(f"a record must be a JSON object, not {kind_of(data)}", "input.not_an_object")
        if not NESTING.isdisjoint(map(type, data.values())) and too_deep(data):
            raise BadRecord(_TOO_DEEP, "input.too_large")
        self._map(data)
        if type(data.get("id")) is float:
            # Read as a float, a long number loses digits.
            data["id"] = self._map(json.loads(raw, parse_int=str, parse_float=str))["id"]
        return Record(raw, data, self._mapped)

    def parse_decided(self, raw: bytes, crawl: str) -> Record:
        """A record whose verdict names this crawl. That spares asking SQL for it again."""
        record = self.parse(raw)
        if not self.names_crawl:
            record.data["crawl"] = crawl_field(crawl)
        return record

    def maps_these_by_column(self, names: Collection[str]) -> bool:
        """Whether that also holds of records with these fields."""
        return FIELD not in names and not any("." in path and path in names for path in self._plain_paths.values())

    def own_name(self, name: str) -> str | None:
        """The one field of the producer's that `name` stands for, if there is such a field."""
        path = self._plain_paths.get(name, name)
        return None if "." in path or path in self._copies else path

    def mapped_column(self, name: str, own: Callable[[str], list[Any]]) -> list[Any]:
        """What `parse` would put under `name` in each record. `own` gives a column as the producers wrote it."""
        if (path := self._plain_paths.get(name)) is not None:
            head = path.partition(".")[0]
            return own(head) if head == path else [at_path({head: value}, path) for value in own(head)]
        if name in self._copies:
            copied = own(self._copies[name])
            return [kept if value is None else value for kept, value in zip(own(name), copied, strict=True)]
        return own(name)

    def _map(self, data: Data) -> Data:
        own = data.copy() if self._format and self._fields else data
        if self._format:
            for name, value in self._format(data).items():
                # An empty `solution` is a generation that failed, which the data set's own must not stand in for.
                if value is not None and not (name == "solution" and name in data):
                    data[name] = value
        if FIELD in data and is_harbor(data):
            data.update(code_of(data))
        if self._fields:
            data.update({name: _value(name, source, own, data) for name, source in self._fields.items()})
        return data


def _value(name: FieldName, source: FieldSource, own: Data, formatted: Data) -> Any:
    """A path leads into the record as it came, or else to what its format has added."""
    if not isinstance(source, str):
        return joined_field(name, [_value(name, path, own, formatted) for path in source])
    value = at_path(own, source)
    return at_path(formatted, source) if value is None and own is not formatted else value


def at_path(data: Any, path: str) -> Any:
    """The value at a dotted path such as `metadata.dump` or `instances.0.output`, or None."""
    if isinstance(data, dict) and path in data:
        return data[path]
    for step in path.split("."):
        if isinstance(data, dict):
            data = data.get(step)
        elif isinstance(data, list) and step.isdecimal() and int(step) < len(data):
            data = data[int(step)]
        else:
            return None
    return data


def hash_of(raw: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(raw)


_UTF_32 = (codecs.BOM_UTF32_BE, b"\0\0\0{\0\0\0")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


def _schema_id(raw: bytes) -> int:
    """A Schema Registry frame is a zero byte and an id of four bytes. 0 for anything else, such as UTF-16 or UTF-32."""
    if len(raw) < 5 or not raw.startswith(b"\0\0") or raw.startswith(_UTF_32):
        return 0
    return int.from_bytes(raw[1:5])


def _why_not_json(raw: bytes, error: orjson.JSONDecodeError) -> BadRecord:
    if cause := why_unreadable(raw):
        return BadRecord(cause)
    if cause := why_oversized(raw, MAX_BYTES):
        return BadRecord(cause, "input.too_large")
    if schema := _schema_id(raw):
        return BadRecord(
            f"not valid JSON: this is a Schema Registry frame (magic byte 0, schema id {schema}); "
            "have the producer send plain JSON, with no Avro, Protobuf or JSON Schema serializer",
            "input.invalid_json",
        )
    try:
        text = raw.decode()
    except UnicodeDecodeError as bad:
        cause = f"byte 0x{raw[bad.start]:02x} at position {bad.start + 1} is not UTF-8; save the data as UTF-8"
    else:
        if "depth" in error.msg or "recursion" in error.msg:
            return BadRecord(_TOO_DEEP, "input.too_large")
        if not text.strip():
            cause = "the message is empty"
        elif word := re.compile(r"NaN|-?Infinity").match(text, error.pos):
            cause = f"{word[0]} at column {error.colno} is not a JSON number; write null"
        elif "surrogate" in error.msg:
            cause = f"half of a surrogate pair at column {error.colno}; the text was cut inside a character"
        elif "end of data" in error.msg:
            cause = "unexpected end of data; the record is cut off"
        else:
            cause = f"{error.msg} at column {error.colno}"
    return BadRecord(f"not valid JSON: {cause}", "input.invalid_json")
