"""The Python API: publish candidates, and read a route from a remembered position."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

from assayline.console.actions.publish_calls import Call, publish_records
from assayline.console.actions.results import Results, open_results
from assayline.console.actions.scan_reader import ScanReader, holds_scan, refuse_scan
from assayline.schemas.config.pipeline import config_path, load_config
from assayline.schemas.envelope import Output
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import ROUTES, Route, Verdict
from assayline.streams.routes import onward

__all__ = ["Client", "Decided", "Reader", "UserError"]


@dataclass(frozen=True, slots=True)
class Decided:
    """A record and what the pipeline decided about it."""

    verdict: Verdict
    """Its route, the reasons for that route, and what each gate measured."""
    record: dict[str, Any] | None
    """The producer's record. None where the producer's bytes are not a JSON object."""
    raw: bytes
    """The record's bytes, as the pipeline stored them."""


class Reader(Iterator[Decided]):
    """The records of one route, as `Client.read` returns them. It works until its client is closed."""

    def __init__(self, results: Results, route: Route, position: str | None, follow: bool) -> None:
        """Reads `results`, which the client holds open. The other arguments are those of `Client.read`."""
        if route not in ROUTES:
            raise UserError(f"no route {route!r}; there are {', '.join(ROUTES)}")
        self._of = {"version": 1, "store": results.store.id, "route": route}
        self._offsets = self._parse(position) if position else {}
        self._outputs: Iterator[tuple[Output, int, int]]
        if holds_scan(results):
            if follow:
                refuse_scan(results, "follow", "Read it without follow=True")
            # A position counts the records of all routes, so it stays true when the findings change.
            records = ScanReader(results, every_finding=True).on(ROUTES)
            rest = islice(enumerate(records, 1), self._offsets.get(0, 0), None)
            self._outputs = ((output, 0, after) for after, output in rest if output.verdict["route"] == route)
        else:
            parts = results.each(onward(results.store, route, dict(self._offsets), follow))
            self._outputs = (output for part in parts for output in part)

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
    """The live pipeline that `config` names, or the folder of a `run` or `scan`. Close it, or use `with`."""

    def __init__(self, config: str | PathLike[str] | None = None, from_dir: str | PathLike[str] | None = None) -> None:
        """Raises `UserError` if the configuration or the folder cannot be used.

        Args:
            config: The pipeline's configuration file. Without it, a folder uses the configuration that it
                remembers, and a live pipeline uses the one that the command line would find.
            from_dir: The `--out` folder of a `run` or `scan`, to read in place of the live pipeline.
        """
        self._stack = ExitStack()
        self._config_file = None if config is None else Path(config).absolute()
        self._folder = None if from_dir is None else Path(from_dir)
        self._opened: dict[bool, Results] = {}
        self._opening = threading.Lock()
        self._closed = False
        self._failed: dict[str, Call] = {}
        if self._folder:
            self._results(create=False)
        else:
            # Kafka is first used by `publish` or `read`, since only one of them may create the topics.
            self._config_file = (found := config_path(self._config_file)) and found.absolute()
            load_config(self._config_file)

    def publish(self, records: Iterable[Mapping[str, Any] | bytes]) -> int:
        """Returns the number of records once Kafka has them all. Up to 4,000 records or 4 MB go all or nothing.

        An error says how many were published. The same records again, with the bad one mended, send only the rest.

        Args:
            records: Each is a mapping that can be written as JSON, or bytes, which are sent unchanged.
        """
        return publish_records(self._results(create=not self._folder), records, self._failed)

    def read(self, route: Route = "accepted", position: str | None = None, follow: bool = False) -> Reader:
        """The records that were sent to one route, each with its verdict.

        Args:
            route: `accepted`, `quarantine` or `nonunanimous`.
            position: An earlier reader's `position` in the same route, to go on from. Without it, from the start.
            follow: Whether to wait for new records for ever. Otherwise the reader stops at the present end.
        """
        return Reader(self._results(create=False), route, position, follow)

    def close(self) -> None:
        """Ends this client's connections and readers. Closing it again does nothing."""
        self._closed = True
        self._stack.close()

    def _results(self, create: bool) -> Results:
        with self._opening:
            if self._closed:
                raise UserError("this client is closed")
            if not (True in self._opened or create in self._opened):
                opening = open_results(self._config_file, self._folder, create=create)
                self._opened[create] = self._stack.enter_context(opening)
            return self._opened[max(self._opened)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
