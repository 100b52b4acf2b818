"""A step of the table in memory is whole, whichever threads take it."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from assayline.schemas.cells import Changes
from assayline.streams.tables import MemoryTable


def five_records():
    changes = Changes()
    changes.add["totals"] = {"accepted": 5}
    return changes


@pytest.mark.parametrize(
    ("other", "answer"),
    [
        (lambda table: table.advance(five_records(), 0, 10), False),
        (lambda table: table.replace({}, 0, 20), False),
        (lambda table: table.read(["totals"]), [{"accepted": "5"}]),
    ],
)
def test_another_thread_waits_for_a_step_that_is_under_way(other, answer):
    table, asked = MemoryTable(), []

    def interrupted(changes):
        del table.apply
        asked.append(pool.submit(other, table))
        wait(asked, 0.1)
        table.apply(changes)

    table.apply = interrupted
    with ThreadPoolExecutor(1) as pool:
        assert table.advance(five_records(), 0, 10)
    assert asked[0].result() == answer
    assert (table.read(["totals"]), table.position()) == ([{"accepted": "5"}], 10)
