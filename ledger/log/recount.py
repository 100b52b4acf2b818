"""Events that put a new count of the findings in the place of the old one, over the same records.

The sums are differences between two tables. So they hold whatever else is counted meanwhile, and a second
recount adds nothing.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import orjson

from assayline.ledger.log.sampling import CONTROL, Sampled, pool_row
from assayline.ledger.log.sums import SummedRow, counts_events
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.cells import Row
from assayline.schemas.events import SampledRecord, encode, encode_split

WholeTable = Mapping[str, Row]
"""Every row of a table, by name."""
_CONTROL_POOL = pool_row(CONTROL, CONTROL)


def crawl_sizes(rows: WholeTable) -> dict[str, int]:
    return {crawl: int(count) for crawl, count in rows.get("crawls", {}).items() if int(count)}


def by_crawl(rows: WholeTable, what: str, series: str) -> dict[str, int]:
    """How many records of each crawl a series has `seen`, or has as a `hit`."""
    keys = [series, *(plan for plan, names in rows.get("plans", {}).items() if series in names.split(","))]
    counts = {
        crawl: sum(int(rows.get(f"crawl:{crawl}", {}).get(f"{what}:{key}", 0)) for key in keys)
        for crawl in crawl_sizes(rows)
    }
    return {crawl: count for crawl, count in counts.items() if count}


def _named(rows: WholeTable, kind: str) -> dict[str, Row]:
    return {name.partition(":")[2]: row for name, row in rows.items() if name.startswith(f"{kind}:")}


def _sampled(cell: str, value: str) -> Sampled:
    return Sampled(cell[:17], cell[18:], *orjson.loads(value))


def sampled(rows: WholeTable) -> dict[str, Sampled]:
    """Every record that is in a pool, by key."""
    cells = {cell: value for pool in _named(rows, "pool").values() for cell, value in pool.items() if value}
    return {cell[18:]: _sampled(cell, value) for cell, value in cells.items()}


def has_samples(rows: WholeTable) -> bool:
    return bool(rows.get(_CONTROL_POOL))


def has_same_keys(old: WholeTable, new: WholeTable) -> bool:
    """Whether the control sample came out again, but for records that others have pushed out of it."""
    before, now = ({cell[18:] for cell in rows.get(_CONTROL_POOL, {})} for rows in (old, new))
    if not before or not now:
        return True
    # Whether a record has text, which starts its rank, was judged a little differently by earlier releases.
    last = max(cell[1:17] for cell in new[_CONTROL_POOL])
    due = {doc for doc in before if doc <= last}
    return 2 * len(due & now) >= len(due) and (bool(due) or crawl_sizes(old) != crawl_sizes(new))


def count_events(
    old: WholeTable, new: WholeTable, series: Collection[str], now: float, *, routes: bool, alone: bool
) -> list[bytes]:
    """`new` has counted `series`, in one plan. With `routes`, its routes and reasons replace the old ones too.

    A writer that is `alone` clears the old patterns. Others take them back, which leaves their cells in the table.
    """
    plans, counted = dict(new.get("plans", {})), set(series)
    heirs: dict[str, str | None] = {}
    for plan, names in old.get("plans", {}).items():
        # Series that are no longer counted keep their records, under a plan of their own.
        rest = ",".join(name for name in names.split(",") if name not in counted)
        heirs[plan] = heir = Marks(rest, "", (), ()).plan_id if rest else None
        if heir:
            plans[heir] = rest

    def is_replaced(cell: str) -> bool:
        key = cell.partition(":")[2]
        return not cell.startswith("squares:") and (
            key in counted or key in heirs or key in plans or (routes and not key)
        )

    parts: list[SummedRow] = []
    for crawl, change in _differences(old, new, "crawl"):
        amounts = Counter({cell: amount for cell, amount in change.items() if is_replaced(cell)})
        for cell, value in old.get(f"crawl:{crawl}", {}).items():
            what, _, plan = cell.partition(":")
            if heir := heirs.get(plan):
                amounts[f"{what}:{heir}"] += int(value)
        parts.append(("crawls", crawl, amounts))
    for crawl, change in _differences(old, new, "hosts"):
        parts.append(("hosts", crawl, {cell: change[cell] for cell in change if cell.rpartition(":")[0] in counted}))
    parts += [("patterns", name, change) for name, change in _differences({} if alone else old, new, "patterns")]
    if routes:
        parts += [("runs", run, change) for run, change in _differences(old, new, "run")]
    changed = [(section, name, {cell: by for cell, by in cells.items() if by}) for section, name, cells in parts]
    return [
        *([encode("patterns_cleared")] if alone else []),
        *_clustering(new),
        *counts_events([part for part in changed if part[2]], plans, now),
    ]


def _differences(old: WholeTable, new: WholeTable, kind: str) -> Iterator[tuple[str, Counter[str]]]:
    before, after = _named(old, kind), _named(new, kind)
    for name in sorted(before.keys() | after.keys()):
        change = Counter[str]()
        for row, sign in ((before.get(name, {}), -1), (after.get(name, {}), 1)):
            change.update({cell: sign * int(value) for cell, value in row.items() if not cell.startswith("squares:")})
        yield name, change


def _clustering(new: WholeTable) -> list[bytes]:
    """A count inside DuckDB keeps no buckets of hosts, only what they add up to."""
    sums = [
        (crawl, cell.removeprefix("squares:"), int(value.partition(":")[0]), float(value.partition(":")[2]))
        for crawl, row in _named(new, "crawl").items()
        for cell, value in row.items()
        if cell.startswith("squares:")
    ]
    return list(encode_split(sums, lambda part: encode("clustering", sums=part))) if sums else []


def sample_events(old: WholeTable, new: WholeTable) -> list[bytes]:
    """The records that enter a pool, and those in one whose pattern has changed."""
    records: dict[str, SampledRecord] = {}
    for name, pool in _named(new, "pool").items():
        kind, series, _ = name.split(":", 2)
        before = old.get(f"pool:{name}", {})
        for cell, value in pool.items():
            if before.get(cell) != value:
                rank, doc, crawl, id, pattern, words, host = _sampled(cell, value)
                record = records.setdefault(doc, (doc, crawl, id, pattern, words, True, [], host))
                record[6].append((kind, series, rank))
    ordered = [records[doc] for doc in sorted(records)]
    return list(encode_split(ordered, lambda part: encode("samples", records=part))) if ordered else []


def drawn_events(draws: Row, drawn: Row, series: Collection[str], patterns: Mapping[str, str | None]) -> list[bytes]:
    """Gives the items of label sheets their records' new patterns, so that their labels count in every union."""
    counted = {id for id, draw in draws.items() if orjson.loads(draw)["series"] in series}
    items = []
    for name, stored in drawn.items():
        draw, doc, crawl, id, before, extra = orjson.loads(stored)
        if draw in counted and (pattern := patterns.get(doc)) and pattern != before:
            items.append((name, (draw, doc, crawl, id, pattern, extra)))
    return list(encode_split(items, lambda part: encode("drawn", items=dict(part)))) if items else []
