"""Picks outputs by a SQL condition over the record's fields and `verdict`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from assayline.schemas.envelope import Output
from assayline.schemas.errors import BadRecord
from assayline.schemas.formats import Data
from assayline.schemas.record import Parser
from assayline.streams.batching import batched


def in_parts(outputs: Iterable[Output]) -> Iterator[list[Output]]:
    """A few megabytes at a time, since SQL costs much the same for one row as for many."""
    return batched(outputs, lambda output: len(output.raw) + 2**10, None, 2**22)


class Read(NamedTuple):
    """An output with its fields, which are None if it cannot be read."""

    output: Output
    data: Data | None


def parsed_parts(outputs: Iterable[Output], parser: Parser) -> Iterator[list[Read]]:
    return ([Read(output, _data(output, parser)) for output in part] for part in in_parts(outputs))


def _data(output: Output, parser: Parser) -> Data | None:
    with suppress(BadRecord):
        return parser.parse_decided(output.raw, output.verdict["crawl"]).data
    return None


class Where:
    def __init__(self, condition: str | None, parser: Parser, columns: Mapping[str, str]) -> None:
        self._parser = parser
        self._conditions = None
        if condition is not None:
            from assayline.ledger.selectors.marking import Conditions

            self._conditions = Conditions([condition], columns)

    def keep(self, outputs: Sequence[Output]) -> Sequence[Output]:
        if not (self._conditions and outputs):
            return outputs
        (answers,) = self._conditions.test([self._row(output) for output in outputs])
        return [output for output, holds in zip(outputs, answers, strict=True) if holds]

    def filter(self, outputs: Iterable[Output]) -> Iterator[Output]:
        for part in in_parts(outputs):
            yield from self.keep(part)

    def _row(self, output: Output) -> Data:
        verdict, data = output.verdict, _data(output, self._parser) or {}
        return {"crawl": verdict["crawl"], "run_id": verdict["run_id"], **data, "verdict": verdict}
