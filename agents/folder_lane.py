"""The agents on one lane that writes to a folder."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from itertools import chain
from pathlib import Path

from assayline.agents.deciding import deciding_hash
from assayline.agents.one_step import screen_alone
from assayline.agents.origin import CALLS, RULES_VERSION, begun_inputs, has_same_rules, remembered
from assayline.agents.pipeline import Pipeline
from assayline.agents.upkeep.snapshots import Snapshots
from assayline.ledger.log.events import config_event, findings_event
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Waits
from assayline.streams.folder.store import Folder
from assayline.streams.lanes import Backpressure, Batch, Lane
from assayline.streams.store import Writer, Writes
from assayline.streams.threads import first_failure, unattended

BatchSource = Callable[[Backpressure], Iterator[Batch]]


@asynccontextmanager
async def opened(config: Config, folder: Folder) -> AsyncIterator[tuple[Pipeline, Writer]]:
    pipeline, votes = Pipeline(config, folder, 1, Waits()), None
    if config.judge or config.target_model:
        from assayline.streams.redis.votes import FileVotes

        votes = FileVotes(folder.path)
    async with folder.writer() as writer, pipeline.started(votes):
        try:
            yield pipeline, writer
        finally:
            await folder.checkpoint()  # While the judge is still there to forget the votes that this commits.


def begin(folder: Folder, config: Config, config_file: Path | None, pipeline: Pipeline) -> Writes:
    """What a folder must remember of the rules. Refuses one that was begun under others."""
    selectors, state, out = pipeline.screening.selectors, folder.values, folder.path
    findings = {series: finding.action for series, finding in zip(selectors.series, selectors.findings, strict=True)}
    deciding = {"version": RULES_VERSION, "config": deciding_hash(config), "findings": findings}
    begun = begun_inputs(folder) or CALLS in state
    if "settings" in state and "deciding" not in state:
        raise UserError(f"{out} holds a scan; choose another --out")
    if begun and not (has_same_rules(folder, config) and state["deciding"]["findings"] == findings):
        raise UserError(
            f"{out} was made with other gates, fields, judges or findings, or with other contents in its "
            "suite or benchmark files. Choose another --out, or send its rejected records through the new ones "
            f"with `assayline replay --from {out}`"
        )
    writes = Writes(state={"deciding": deciding, **remembered(config, config_file, out)})
    if not begun or state["deciding"]["config"] != deciding["config"]:
        writes.add_events([config_event(deciding_hash(config))])
    return writes.add_events([findings_event(selectors)])


async def decide(
    pipeline: Pipeline,
    writer: Writer,
    source: BatchSource,
    tally: Callable[[int], Awaitable[None]],
    rereads: bool = False,
) -> int:
    """Takes every batch of `source` through the agents, on one lane that owns every suite.

    `tally` is called now and then with the number of records decided, which is also returned. With `rereads`,
    the source brings again whatever a crash left undecided.
    """
    folder, backpressure = pipeline.store, pipeline.backpressure()
    assert isinstance(folder, Folder)
    lane = Lane("files", backpressure, writer.commit, shard=0, rereads=rereads)
    await pipeline.open(lane)
    snapshots = Snapshots(folder)
    stopped: list[UserError] = []
    slow = await lane.recover(folder)

    async def read(take: Callable[[Batch], object]) -> None:
        batches = chain(slow, source(backpressure))
        try:
            while batch := await unattended(next, batches, None):
                take(lane.take(batch))
                await backpressure.room()
        except UserError as error:
            stopped.append(error)  # What was read before it is still decided.
        lane.end()

    start = screen_alone
    if slow or not pipeline.has_one_step:
        from assayline.agents.app import agents as start
    async with start(pipeline, lambda: tally(lane.committed)) as running:
        lane.start(read(running.take))
        await first_failure(lane.run(), running.crashed(), folder.keep_checkpoints(), snapshots.keep_taking(writer))
    await snapshots.take_if_due(writer)
    if stopped:
        raise stopped[0]
    return lane.committed
