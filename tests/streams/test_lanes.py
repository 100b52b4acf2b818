"""A lane on its own, with no servers."""

import asyncio
import random

import pytest

from assayline.schemas.errors import UserError
from assayline.streams.folder.store import Folder
from assayline.streams.lanes import Backpressure, Batch, Lane
from assayline.streams.store import Entry, Writes
from assayline.streams.waiting import Delivery


def lane_with(batches, commit):
    lane = Lane("test", Backpressure(100, 1), commit)
    return lane, [lane.take(Batch([Entry(n, None, b"%d" % n)], "", None, {"at": n + 1})) for n in range(batches)]


def output_of(batch):
    writes = Writes()
    writes.logs["accepted", 0] = [(None, entry.value, ()) for entry in batch.entries]
    return writes


class Commits(list):
    async def __call__(self, writes):
        await asyncio.sleep(0)
        self.append(([int(value) for _, value, _ in writes.logs["accepted", 0]], writes.state["at"]))


@pytest.mark.parametrize("seed", range(20))
async def test_batches_that_finish_in_any_order_pass_a_step_and_commit_in_input_order(seed):
    chance, commits, passed = random.Random(seed), Commits(), []
    lane, batches = lane_with(30, commits)

    async def work(arrived):
        for _ in range(chance.randrange(30)):
            await asyncio.sleep(0)
        for batch in lane.in_order("step", arrived, arrived):
            passed.append(batch.number)
            await asyncio.sleep(0)
            assert passed[-1] == batch.number
            lane.finish(batch, output_of(batch))

    for batch in batches:
        lane.start(work(batch))
    lane.end()
    await lane.run()
    assert passed == [number for numbers, _ in commits for number in numbers] == list(range(30))
    assert all(position == numbers[-1] + 1 for numbers, position in commits)
    assert (lane.committed, lane.backpressure.free_records) == (30, 100)


async def test_a_failure_commits_what_came_before_it_and_cuts_the_rest_short():
    commits = Commits()
    lane, (first, second, third) = lane_with(3, commits)

    async def endless():
        async with lane.working():
            await asyncio.Event().wait()
        return "free again"

    actor = asyncio.create_task(endless())
    lane.finish(first, output_of(first))
    lane.finish(third, output_of(third))
    async with lane.working():
        raise UserError(f"batch {second.number} cannot be done")
    with pytest.raises(UserError, match="batch 1"):
        await lane.run()
    assert (commits, await actor, lane.backpressure.free_records) == ([([0], 1)], "free again", 100)


async def test_a_bug_is_raised_to_the_agent():
    lane, _ = lane_with(1, Commits())
    with pytest.raises(TimeoutError, match="a bug"):
        async with lane.working():
            raise TimeoutError("a bug")


async def test_a_slow_record_is_recovered_whole_until_it_has_come_back(tmp_path):
    folder = Folder(tmp_path, create=True)
    slow = Delivery(Entry(7, b"\xff key", b'{"a":\n1}', [("trace", b"\x00"), ("trace", None)]), "input-0-", "line 8")
    for expected in ([], [slow], []):
        async with folder.writer() as writer:
            lane = Lane("test", Backpressure(100, 1), writer.commit)
            left = await lane.recover(folder)
            assert [delivery for batch in left for delivery in batch.waited] == expected
            if left:
                lane.finish(lane.take(left[0]), Writes(), came_back=[slow])
            elif "at" not in folder.values:
                lane.finish(lane.take(Batch([slow.entry], "input-0-", None, {"at": 8})), Writes(), set_aside=[slow])
            lane.end()
            await lane.run()


@pytest.mark.parametrize("reason", ["released", "many records", "little room"])
async def test_a_paced_lane_gathers_a_few_records_and_commits_at_once_when_it_must(reason):
    commits = Commits()
    lane, batches = lane_with(4, commits)
    lane.pace = 3600
    running = asyncio.create_task(lane.run())
    for batch in batches:
        lane.finish(batch, output_of(batch))
        for _ in range(10):
            await asyncio.sleep(0)
    assert commits == [([0], 1)]
    if reason == "released":
        lane.release()
    else:
        if reason == "little room":
            lane.backpressure.change(-95, 0, 0)
        batch = lane.take(Batch([Entry(4, None, b"4")] * (40 if reason == "many records" else 1), "", None, {"at": 5}))
        lane.finish(batch, output_of(batch))
    while len(commits) < 2:
        await asyncio.sleep(0)
    assert commits[1][0][:3] == [1, 2, 3]
    lane.release()
    await running
