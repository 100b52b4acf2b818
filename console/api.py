"""The Python API: publish candidates, and read a route from a remembered position."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from assayline.agents.publishing import publish_records
from assayline.agents.results import Results, open_results
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import ROUTES, Route, Verdict
from assayline.streams.outputs import onward

__all__ = ["Client", "Decided", "Reader", "UserError"]


@dataclass(frozen=True, slots=True)
class Decided:
    verdict: Verdict
    record: dict[str, Any] | None
    """None where the producer's bytes are not a JSON object."""
    raw: bytes


class Reader(Iterator[Decided]):
    def __init__(self, results: Results, route: Route, position: str | None, follow: bool) -> None:
        if route not in ROUTES:
            raise UserError(f"no route {route!r}; there are {', '.join(ROUTES)}")
        self._of = {"version": 1, "store": results.store.id, "route": route}
        self._offsets = self._parse(position) if position else {}
        parts = results.each(onward(results.store, route, dict(self._offsets), follow))
        self._outputs = (one for part in parts for one in part)

    @property
    def position(self) -> str:
        """Just after the last record that was handed out. Keep it with your own checkpoint."""
        return json.dumps({**self._of, "offsets": self._offsets})

    def __next__(self) -> Decided:
        output, partition, self._offsets[partition] = next(self._outputs)
        # The standard parser, since it keeps every digit of a long integer.
        record = json.loads(output.raw) if output.parsed else None
        return Decided(Verdict.model_validate(output.verdict), record, output.raw)

    def _parse(self, position: str) -> dict[int, int]:
        try:
            saved = json.loads(position)
            if all(saved[key] == value for key, value in self._of.items()):
                return {int(partition): int(offset) for partition, offset in saved["offsets"].items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise UserError("that is not a position in this route of this pipeline")


class Client:
    """The live pipeline that `config` names, or the folder of a finished `run`. Close it, or use `with`."""

    def __init__(self, config: str | PathLike[str] | None = None, from_dir: str | PathLike[str] | None = None) -> None:
        self._stack = ExitStack()
        paths = [None if path is None else Path(path) for path in (config, from_dir)]
        self._results = self._stack.enter_context(open_results(paths[0], paths[1], create=True))

    def publish(self, records: Iterable[Mapping[str, Any] | bytes]) -> int:
        """Returns the number of records once Kafka has them all. Up to 4,000 records or 4 MB go all or nothing."""
        return publish_records(self._results, records)

    def read(self, route: Route = "accepted", position: str | None = None, follow: bool = False) -> Reader:
        """From the start, or from a reader's `position`, to the present end; with `follow`, for ever."""
        return Reader(self._results, route, position, follow)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
