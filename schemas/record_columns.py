"""A batch of records, read by column. What nobody reads of a record is checked, and never built."""

import threading
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import msgspec
import orjson
import simdjson

from assayline.schemas.errors import BadRecord
from assayline.schemas.formats import Data
from assayline.schemas.json_values import MAX_DEPTH
from assayline.schemas.record import Parser, Record

Spans = dict[str, msgspec.Raw]
"""Each value of a record as JSON text, which points into the record's own bytes."""
_spans_of = msgspec.json.Decoder(Spans).decode
_PART_BYTES = 2**18
"""So much is checked at once, and stays in the processor's cache."""
_MOST_PART_BYTES = 2**21
_CHECKER_DEPTH = 1024
_PADDING = _CHECKER_DEPTH - MAX_DEPTH // 2
"""simdjson's limit on nesting is fixed. Inside so many lists, it refuses a record that is anywhere near ours."""
_local = threading.local()


class RowBatch:
    """Records whose fields are already built."""

    def __init__(self, rows: Sequence[Data]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def data(self, place: int) -> Data:
        return self._rows[place]

    def names(self) -> set[str]:
        """Holds the name of every field of every record."""
        return set().union(*self._rows)

    def column(self, name: str) -> list[Any]:
        """Each record's value under exactly this name. The caller must not change the list."""
        return [row.get(name) for row in self._rows]

    def json_strings(self, name: str) -> Sequence[msgspec.Raw] | None:
        """The column as it was written, quotes and escapes too. None unless it is text throughout, and undecoded."""
        return None


RecordRows = Sequence[Data] | RowBatch
"""The fields of some records, in either form."""


def batch_of(rows: RecordRows) -> RowBatch:
    return rows if isinstance(rows, RowBatch) else RowBatch(rows)


class ParsedBatch(RowBatch):
    """Gives just what `parser` would of each record. One that cannot be read has no fields, and is in `errors`.

    The parser alone refuses records: any that the quick check has a doubt of go to it. With `whole`, all do.
    """

    def __init__(self, raws: Sequence[bytes], parser: Parser, whole: bool = False) -> None:
        self.parser = parser
        self.raws = list(raws)
        self.errors: dict[int, BadRecord] = {}
        self.trimmed: list[int] = []
        """The places of those whose bytes the parser has shortened."""
        self._records: dict[int, Record] = {}
        self._columns: dict[str, list[Any]] = {}
        self._strings: dict[str, Sequence[msgspec.Raw] | None] = {}
        self._given: dict[str, list[Any]] = {}
        self._spans: list[Spans] = []
        doubtful = self._split() if parser.maps_by_column and not whole and _checks_depth() else range(len(raws))
        if self._spans and not parser.maps_these_by_column(self._own_names):
            self._spans, doubtful = [], range(len(raws))
        self._parsed: list[int] = []
        self._parse(doubtful)
        if self._spans and float in set(map(type, ids := self.column("id"))):
            self._parse([place for place, id in enumerate(ids) if type(id) is float])
        super().__init__([] if self._spans else list(map(self.data, range(len(raws)))))

    def __len__(self) -> int:
        return len(self.raws)

    def record(self, place: int) -> Record | None:
        """Built when it is first asked for."""
        record = self._records.get(place)
        if record is None and place not in self.errors:
            record = self._records[place] = self.parser.parse(self.raws[place])
            for name, values in self._given.items():
                record.data[name] = values[place]
        return record

    def data(self, place: int) -> Data:
        return record.data if (record := self.record(place)) else {}

    def names(self) -> set[str]:
        if not self._spans:
            return super().names()
        return self._own_names.union(self.parser.added, self._given, *map(self.data, self._parsed))

    def column(self, name: str) -> list[Any]:
        if not self._spans:
            return super().column(name)
        if name not in self._columns:
            values = self._columns[name] = self.parser.mapped_column(name, self._own_column)
            for place in self._parsed:
                values[place] = self.data(place).get(name)
        return self._columns[name]

    def json_strings(self, name: str) -> Sequence[msgspec.Raw] | None:
        if name not in self._strings:
            own = self.parser.own_name(name)
            spans = [span for spans in self._spans if (span := spans.get(own)) is not None] if own else []
            is_text = len(spans) == len(self) and {memoryview(span)[0] for span in spans} == {ord('"')}
            self._strings[name] = spans if is_text and name not in self._given else None
        return self._strings[name]

    def give(self, name: str, values: list[Any]) -> None:
        """Sets a field of every record that can be read."""
        values = [None if place in self.errors else value for place, value in enumerate(values)]
        self._given[name] = self._columns[name] = values
        self._strings.pop(name, None)
        for place, record in self._records.items():
            record.data[name] = values[place]

    def _split(self) -> list[int]:
        """Returns the places of the records that it could not split."""
        raws, doubtful = self.raws, list[int]()
        step = max(1, _PART_BYTES * len(raws) // (1 + sum(map(len, raws))))
        for start in range(0, len(raws), step):
            part = raws[start : start + step]
            spans = _checked_spans(part)
            if spans is None:
                doubtful += range(start, start + len(part))
            self._spans += spans or [{}] * len(part)
        return doubtful

    def _parse(self, places: Sequence[int]) -> None:
        self._columns.clear()
        self._parsed += places
        for place in places:
            try:
                record = self._records[place] = self.parser.parse(self.raws[place])
            except BadRecord as error:
                self.errors[place] = error
            else:
                if record.raw is not self.raws[place]:
                    self.raws[place] = record.raw
                    self.trimmed.append(place)

    @cached_property
    def _own_names(self) -> set[str]:
        return set().union(*self._spans)

    def _own_column(self, name: str) -> list[Any]:
        if name not in self._own_names:
            return [None] * len(self)
        values: list[Any] = orjson.loads(b"[%b]" % b",".join([spans.get(name, b"null") for spans in self._spans]))
        return values


def _checked_spans(raws: Sequence[bytes]) -> list[Spans] | None:
    """None unless each is surely one sound JSON object. msgspec does not check the UTF-8 and numbers that it skips."""
    if sum(map(len, raws)) > _MOST_PART_BYTES:
        return None
    if not hasattr(_local, "checker"):
        _local.checker = simdjson.Parser()
    padded = list(raws)
    padded[0] = b"[" * _PADDING + padded[0]
    padded[-1] += b"]" * _PADDING
    try:
        _local.checker.parse(b",".join(padded))
        return list(map(_spans_of, raws))
    except (ValueError, RuntimeError, msgspec.DecodeError):
        return None


@cache
def _checks_depth() -> bool:
    """Whether this build of simdjson has the limit that `_PADDING` relies on."""
    return _checked_spans([b'{"a":%b}' % (b"[" * (MAX_DEPTH - 1) + b"]" * (MAX_DEPTH - 1))]) is None
