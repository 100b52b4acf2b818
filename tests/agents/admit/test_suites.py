"""Suites on their own, with no servers: order, roll-back, and duplicates that are under way at once."""

import random

import pytest

from assayline.agents.admit.stage import Admit
from assayline.agents.intake import Intake
from assayline.schemas.config.pipeline import Config
from assayline.streams.folder.store import Folder
from assayline.streams.lanes import Backpressure, Batch, Lane
from assayline.streams.store import Entry
from tests.agents.test_run import NOVELTY
from tests.files import sentence

CONFIG = Config(gates=NOVELTY)


async def arrive(admit, first, families):
    """A batch of tasks, numbered from `first`. Those of one family are duplicates."""
    records = [f'{{"id": {n}, "prompt": "{sentence(family, n)}"}}' for n, family in enumerate(families, first)]
    entries = [Entry(n, None, record.encode()) for n, record in enumerate(records, first)]
    batch = Lane("test", Backpressure(100, 1), None).take(Batch(entries, "", None, {}))
    candidates = Intake(CONFIG, "").arrivals(batch).candidates()
    await admit.prepare(candidates, 0)
    return candidates


def matches(candidates):
    return [c.verdict["reasons"][0].get("match") if c.verdict["reasons"] else None for c in candidates]


async def no_judge(candidate):
    raise AssertionError("no record needs votes")


@pytest.mark.parametrize("seed", range(5))
async def test_the_suite_is_what_was_committed_whatever_was_lost(tmp_path, seed):
    chance, folder = random.Random(seed), Folder(tmp_path, create=True)
    admit, committed = Admit(CONFIG, folder, 1), {}
    async with folder.writer() as writer:
        await admit.open(0)
        for first in range(0, 200, 5):
            families = chance.choices(range(60), k=5)
            candidates, suite, expected = await arrive(admit, first, families), dict(committed), []
            for number, family in enumerate(families, first):
                expected.append(suite.get(family))
                suite.setdefault(family, str(number))
            writes = await admit.decide(candidates, 0, no_judge)
            assert matches(candidates) == expected
            fate = chance.choice(["committed", "lost", "committed with no answer", "committed, and a new worker"])
            if fate != "lost":
                writes.urgent, committed = True, suite
                if fate == "committed with no answer":
                    writes.afterwards.clear()
                await writer.commit(writes)
            if fate != "committed":
                admit = Admit(CONFIG, folder, 1) if fate.endswith("worker") else admit
                await admit.open(0)


async def test_a_duplicate_waits_for_the_one_with_the_judge_and_is_judged_if_that_fails(tmp_path):
    admit, judged = Admit(CONFIG, Folder(tmp_path, create=True), 1), []
    await admit.open(0)
    first, second = await arrive(admit, 0, [1, 2]), await arrive(admit, 2, [1, 2, 3])
    for batch in (first, second):
        for candidate in batch:
            candidate.unjudged = True
        await admit.hold_back_duplicates(batch, 0)
    assert [candidate.duplicate for candidate in second] == [*first, None]

    async def judge(candidate):
        judged.append(candidate.verdict["id"])
        candidate.unjudged = False
        return True

    for candidate in (*first, second[2]):
        candidate.unjudged = False
    first[1].reject({"code": "judge.noncompliant", "message": ""})
    for batch in (first, second):
        await admit.decide(batch, 0, judge)
    assert (matches(second), judged) == (["0", None, None], ["3"])
