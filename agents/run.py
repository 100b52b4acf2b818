"""The agents between files and a folder."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from assayline.agents.crawls import check_crawl_is_found
from assayline.agents.crew.crew import Crew
from assayline.agents.origin import CALLS, begun_inputs, input_keys
from assayline.agents.upkeep.archive import archive
from assayline.agents.upkeep.tally import catch_up
from assayline.ledger.crawls import incidents as duties
from assayline.ledger.report.build import summary
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.formats import paths_in
from assayline.schemas.verdict import Json
from assayline.schemas.waits import Progress
from assayline.streams.files.feed import Changed, Feed
from assayline.streams.files.inputs import inputs_for, is_pipe
from assayline.streams.folder.store import Folder
from assayline.streams.lanes import Backpressure, Batch
from assayline.streams.store import Writes, keyless
from assayline.streams.tables import MemoryTable
from assayline.streams.threads import unattended


class Run:
    """One `assayline run`. The folder remembers how far each input came, so the same command goes on."""

    def __init__(
        self,
        config: Config,
        config_file: Path | None,
        inputs: Sequence[str],
        out: Path,
        limit: int | None,
        processes: int | None = None,
    ) -> None:
        self._processes = processes
        self._config = config
        self._config_file = config_file
        self._locations = inputs_for(config, inputs)
        self._keys: dict[str, str] = {}
        self._limit = limit
        self._out = out
        self.table = MemoryTable()
        self.decided = 0
        """By this try."""
        self.complete = False
        self.unfinished: list[str] = []
        """The files whose last line is still being written."""
        self._earlier = self._read = 0
        self._share: float | None = None

    @property
    def reads_pipe(self) -> bool:
        return any(map(is_pipe, self._locations))

    async def run(self, show: Progress) -> None:
        with closing(Crew[Any](self._processes)) as crew:
            crew.expect(() if self._limit else self._locations)
            await self._run(show, crew)

    async def _run(self, show: Progress, crew: Crew[Any]) -> None:
        from assayline.agents.folder_lane import begin, decide, opened  # While the crew starts.

        folder = Folder(self._out, create=True)
        # A folder or glob of inputs may come to cover the output, which is not input.
        self._locations = [location for location in self._locations if not folder.holds(location)]
        if not self._locations:
            raise UserError(f"the input is part of {self._out}; choose another --out")
        await unattended(check_crawl_is_found, self._config, self._locations)

        async def tally(decided: int) -> None:
            show(self._earlier + decided, self._share and self._share * decided / max(1, self._read))
            await catch_up(folder, self.table)

        async with opened(self._config, folder) as (pipeline, writer):
            if CALLS in folder.values:
                raise UserError(f"{self._out} holds the results of a Validator; choose another --out")
            pipeline.share_with(crew)
            writes = begin(folder, self._config, self._config_file, pipeline)
            self._keys = await unattended(input_keys, folder, self._locations, self._config)
            await writer.commit(writes)
            self.decided = await decide(
                pipeline, writer, lambda backpressure: self._batches(folder, backpressure), tally
            )
            await catch_up(folder, self.table)
            if self.complete and not folder.values.get("closed"):
                await writer.commit(Writes(state={"closed": True}).add_events(duties.finish(self.table)))
                await catch_up(folder, self.table)
                await writer.commit(Writes().add_events(duties.due(self.table, self._config, time.time())))
                await catch_up(folder, self.table)
            if self._config.quarantine_dir:
                await archive(folder, self._config.quarantine_dir)

    def summary(self) -> Json:
        counts = summary(self.table)
        checked = any(gate["ran"] for gate in counts["gates"].values())
        complete = self.complete and not self.unfinished
        return {**counts, "checked": checked, "complete": complete, "unfinished": self.unfinished}

    def _batches(self, folder: Folder, backpressure: Backpressure) -> Iterator[Batch]:
        known = paths_in(self._config.fields)
        progress = {key: folder.values[key] for key in begun_inputs(folder)}
        self._earlier = sum(begun["rows"] for begun in progress.values())

        def room() -> int:
            left = backpressure.batch_records if self._limit is None else self._limit - self._earlier - self._read
            return max(0, min(backpressure.batch_records, left))

        def stops_at(location: str) -> bool:
            """At the limit a pipe is read no further: whether it has more may not be known for hours."""
            return not room() and is_pipe(location)

        for done, location in enumerate(self._locations):
            if stops_at(location):
                return
            key, feed = self._keys[location], Feed(location, known)
            try:
                feed.skip(progress.get(key))
            except Changed as error:
                raise UserError(f"{error}, which {self._out} already holds; choose another --out") from None
            for part in feed.parts(room, backpressure.batch_bytes):
                number = progress.setdefault(key, {"number": len(progress)})["number"]
                entries = keyless(count(part.first), [raw for _, raw in part.rows])
                sources = [f"{feed.place} {line}" for line, _ in part.rows]
                self._read += len(entries)
                share = feed.input.share()
                self._share = share and (done + share) / len(self._locations)
                yield Batch(
                    entries,
                    f"input-{number}-",
                    sources,
                    {key: {"number": number, **part.progress}, "closed": False},
                )
            if feed.unfinished:
                self.unfinished.append(feed.unfinished)
            if stops_at(location) or not feed.exhausted():
                return
        self.complete = True
