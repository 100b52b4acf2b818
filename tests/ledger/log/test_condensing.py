import random

import pytest

from assayline.ledger.log.condensing import Condenser
from assayline.ledger.log.fold import fold
from assayline.streams.tables import MemoryTable
from tests.ledger.harness import NOW, Ledger


@pytest.mark.parametrize("seed", range(10))
def test_condensed_events_make_the_same_table_of_fewer_bytes(seed):
    chance, ledger = random.Random(seed), Ledger({"even": "x % 2 = 0"})
    for step in range(80):
        if step == 40:
            ledger.load({"even": "x % 2 = 0", "large": "x > 70"})
        ledger.feed([{"x": chance.randrange(99), "crawl": chance.choice("ab"), "text": "a"}], now=NOW + 7 * step)
    condense, condensed, rest = Condenser(), [], list(ledger.log)
    while rest:
        size = chance.randint(1, 8)
        condensed += condense(rest[:size])
        del rest[:size]
    table = MemoryTable()
    table.apply(fold(condensed))
    seen, seen_before = table.rows.opened.pop("seen"), ledger.table.rows.opened.pop("seen")
    assert table.rows == ledger.table.rows
    assert all(0 <= float(seen[crawl]) - float(at) < 60 for crawl, at in seen_before.items())
    assert sum(map(len, condensed)) < 0.9 * sum(map(len, ledger.log))
