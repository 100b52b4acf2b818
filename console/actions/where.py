"""Picks outputs by a SQL condition over the record's fields and `verdict`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from assayline.schemas.envelope import Output
from assayline.schemas.formats import Data
from assayline.schemas.record import Parser, crawl_field
from assayline.schemas.record_columns import ParsedBatch, RowBatch
from assayline.streams.batching import batched
from assayline.streams.locations import EVERY, Only


def in_parts(outputs: Iterable[Output]) -> Iterator[list[Output]]:
    """A few megabytes at a time, since SQL costs much the same for one row as for many."""
    return batched(outputs, lambda output: len(output.raw) + 2**10, None, 2**22)


class OutputPart(NamedTuple):
    """Some outputs, and their fields by column."""

    outputs: Sequence[Output]
    fields: RowBatch
    unreadable: Collection[int]
    """The places of those that have no fields."""


def part_of(outputs: Sequence[Output], parser: Parser) -> OutputPart:
    fields = ParsedBatch([output.raw if output.parsed else b"" for output in outputs], parser)
    if not parser.names_crawl:
        # The verdict names the crawl, which spares asking SQL for it again.
        fields.give("crawl", [crawl_field(output.verdict["crawl"]) for output in outputs])
    return OutputPart(outputs, fields, fields.errors)


def parsed_parts(outputs: Iterable[Output], parser: Parser) -> Iterator[OutputPart]:
    return (part_of(part, parser) for part in in_parts(outputs))


class _WithVerdicts(RowBatch):
    """Each record's fields and its `verdict`, which also gives `crawl` and `run_id` where the record lacks them."""

    def __init__(self, outputs: Sequence[Output], parser: Parser) -> None:
        self._verdicts = [output.verdict for output in outputs]
        self._own = part_of(outputs, parser).fields

    def __len__(self) -> int:
        return len(self._verdicts)

    def data(self, place: int) -> Data:
        verdict = self._verdicts[place]
        return {"crawl": verdict["crawl"], "run_id": verdict["run_id"], **self._own.data(place), "verdict": verdict}

    def names(self) -> set[str]:
        return self._own.names() | {"crawl", "run_id", "verdict"}

    def column(self, name: str) -> list[Any]:
        if name == "verdict":
            return self._verdicts
        values = self._own.column(name)
        if name not in ("crawl", "run_id"):
            return values
        if name not in self._own.names():
            return [verdict.get(name) for verdict in self._verdicts]
        return [self.data(place)[name] if value is None else value for place, value in enumerate(values)]

    def json_strings(self, name: str) -> Sequence[msgspec.Raw] | None:
        return None if name == "verdict" else self._own.json_strings(name)


class Where:
    def __init__(self, condition: str | None, parser: Parser, columns: Mapping[str, str], only: Only = EVERY) -> None:
        self._only = only
        self._parser = parser
        self._conditions = None
        if condition is not None:
            from assayline.ledger.selectors.marking import Conditions

            self._conditions = Conditions([condition], columns)

    def keep(self, outputs: Sequence[Output]) -> Sequence[Output]:
        if any(self._only):
            outputs = [output for output in outputs if self._only.holds(output.verdict)]
        if not (self._conditions and outputs):
            return outputs
        (answers,) = self._conditions.test(_WithVerdicts(outputs, self._parser))
        return [output for output, holds in zip(outputs, answers, strict=True) if holds]

    def filter(self, outputs: Iterable[Output]) -> Iterator[Output]:
        for part in in_parts(outputs):
            yield from self.keep(part)
