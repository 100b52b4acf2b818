"""Events that put a new count of the findings in the place of the old one, over the same records.

The sums are differences between two tables. So they hold whatever else is counted meanwhile, and a second
recount adds nothing.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate

import orjson

from assayline.ledger.log.sampling import CONTROL, SIZES, Sampled, pool_row
from assayline.ledger.log.sums import SummedRow, counts_events
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.cells import Row
from assayline.schemas.events import MAX_EVENT_BYTES, CrawlPatterns, SampledRecord, encode, encode_split

WholeTable = Mapping[str, Row]
"""Every row of a table, by name."""
_CONTROL_POOL = pool_row(CONTROL, CONTROL)
_PATTERN_BYTES = MAX_EVENT_BYTES // 2
"""The room for the patterns of one crawl."""
SEALED = "s"
"""After a plan's id, it names a plan of the same series that no worker adds to. No hash has this letter."""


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


def plans_with(rows: WholeTable, series: Collection[str]) -> list[str]:
    return [plan for plan, names in rows.get("plans", {}).items() if {*series} <= {*names.split(",")}]


def within(rows: WholeTable, crawls: Collection[str]) -> WholeTable:
    """The table without the counts and samples of other crawls."""
    control = rows.get(_CONTROL_POOL, {})
    return {name: rows[name] for name in rows if _crawl_of(name) is None or _crawl_of(name) in crawls} | {
        "crawls": {crawl: rows["crawls"][crawl] for crawl in crawls},
        _CONTROL_POOL: {cell: value for cell, value in control.items() if _sampled(cell, value).crawl in crawls},
    }


def _crawl_of(row: str) -> str | None:
    """For a row that is of one crawl."""
    if row.startswith("pool:crawl:"):
        return row.split(":", 3)[3]
    return row.partition(":")[2] if row.startswith(("crawl:", "hosts:")) else None


def _named(rows: WholeTable, kind: str) -> dict[str, Row]:
    return {name[len(kind) + 1 :]: rows[name] for name in rows if name.startswith(f"{kind}:")}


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
        # A few crawls may have no record in it. A pool of one crawl then shows it, if that pool has room for all.
        pools = [(old.get(f"pool:crawl:{name}", {}), pool) for name, pool in _named(new, "pool:crawl").items()]
        return all(pool.keys() & kept.keys() for kept, pool in pools if kept and len(pool) < SIZES["crawl"])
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
    old_plans = {plan: names.split(",") for plan, names in old.get("plans", {}).items()}
    replaced = {*counted, *plans, *old_plans, *([""] if routes else [])}
    parts: list[SummedRow] = []
    for crawl, change in _differences(old, new, "crawl"):
        amounts = Counter({cell: amount for cell, amount in change.items() if cell.partition(":")[2] in replaced})
        # Series that are no longer counted keep their records. They are in no plan, since they have no patterns.
        for cell, value in old.get(f"crawl:{crawl}", {}).items():
            what, _, plan = cell.partition(":")
            amounts.update({f"{what}:{name}": int(value) for name in old_plans.get(plan, ()) if name not in counted})
        parts.append(("crawls", crawl, amounts))
    parts += _hosts(old, new, counted)
    parts += [("patterns", name, change) for name, change in _differences({} if alone else old, new, "patterns")]
    if routes:
        parts += [("runs", run, change) for run, change in _differences(old, new, "run")]
    return [
        *([encode("patterns_cleared")] if alone else []),
        *_recounted(dict.fromkeys(old.get("recounted", {})), {}),
        *_clustering(new),
        *counts_events(_changed(parts), plans, now),
    ]


def crawl_events(
    old: WholeTable, new: WholeTable, series: Sequence[str], patterns: Mapping[str, Counter[str]], now: float
) -> list[bytes]:
    """`new` has counted `series` on some crawls, with these patterns in each, and `old` is the table `within` them.

    The table's patterns are not kept by crawl, so these crawls' share cannot be taken out. The old plans therefore
    keep their patterns and their records. Each series gains what it lacked, and the new patterns are kept apart.
    These events go with the `sealing_events` of the same count.
    """
    marks, counted = Marks(",".join(series), "", (), ()), set(series)
    plans = {**old.get("plans", {}), marks.plan_id: marks.plan}
    members = {name: [name] for name in counted}
    members |= {plan: [name for name in names.split(",") if name in counted] for plan, names in plans.items()}
    parts: list[SummedRow] = []
    for crawl, change in _differences(old, new, "crawl"):
        amounts = Counter[str]()
        for cell, amount in change.items():
            what, _, key = cell.partition(":")
            amounts.update({f"{what}:{name}": amount for name in members.get(key, ())})
        parts.append(("crawls", crawl, amounts))
    sealed = _to_seal(old, new, series)
    kept: dict[str, CrawlPatterns | None] = {
        crawl: {
            "plan": marks.plan_id,
            "records": int(new[f"crawl:{crawl}"].get(f"seen:{marks.plan_id}", 0)),
            "hits": patterns[crawl].total(),
            "patterns": _first_patterns(patterns[crawl]),
            "over": sorted({sealed.get(other, other) for other in plans if _seen(old, crawl, other)}),
        }
        for crawl in crawl_sizes(new)
    }
    parts += _hosts(old, new, counted)
    return [*_recounted(kept, {marks.plan_id: marks.plan}), *counts_events(_changed(parts), {}, now)]


def sealing_events(rows: WholeTable, new: WholeTable, series: Sequence[str], now: float) -> list[bytes]:
    """Empties each plan of these series that holds only part of a crawl of `new`, in every crawl, into its sealed twin.

    A union cannot take both a backfilled crawl and a plan that it lies over. Workers go on adding to the plan, so
    without this it would have to leave out all that they decide from now on, or else the crawl.
    """
    sealed = _to_seal(rows, new, series)
    if not sealed:
        return []

    def moved(row: str, place: int) -> dict[str, int]:
        """The plan is at this place of a cell's name."""
        amounts: dict[str, int] = {}
        for cell, value in rows.get(row, {}).items():
            words = cell.split(":")
            if len(words) > place and words[place] in sealed:
                words[place] = sealed[words[place]]
                amounts |= {cell: -int(value), ":".join(words): int(value)}
        return amounts

    parts: list[SummedRow] = [("crawls", crawl, moved(f"crawl:{crawl}", 1)) for crawl in crawl_sizes(rows)]
    parts += [("patterns", "each", moved("patterns:each", 1)), ("patterns", "any", moved("patterns:any", 0))]
    others: dict[str, CrawlPatterns | None] = {}
    for crawl, text in rows.get("recounted", {}).items():
        kept: CrawlPatterns = orjson.loads(text)
        if crawl not in new["crawls"] and not sealed.keys().isdisjoint(kept["over"]):
            kept["over"] = sorted({sealed.get(plan, plan) for plan in kept["over"]})
            others[crawl] = kept
    twins = {twin: rows["plans"][plan] for plan, twin in sealed.items()}
    return [*_recounted(others, {}), *counts_events(_changed(parts), twins, now)]


def _to_seal(rows: WholeTable, new: WholeTable, series: Sequence[str]) -> dict[str, str]:
    """The id of each such plan's twin."""
    plans = [plan for plan in plans_with(rows, series) if not plan.endswith(SEALED)]
    readable = by_crawl(new, "seen", series[0])
    parted = [crawl for crawl, size in readable.items() if sum(_seen(rows, crawl, plan) for plan in plans) < size]
    return {plan: plan + SEALED for plan in plans if any(_seen(rows, crawl, plan) for crawl in parted)}


def _seen(rows: WholeTable, crawl: str, plan: str) -> int:
    return int(rows[f"crawl:{crawl}"].get(f"seen:{plan}", 0))


def _first_patterns(patterns: Mapping[str, int]) -> dict[str, int]:
    names = sorted(patterns)
    sizes = accumulate(len(f'"{name}":{patterns[name]},') for name in names)
    return {name: patterns[name] for name, size in zip(names, sizes, strict=True) if size <= _PATTERN_BYTES}


def _recounted(crawls: Mapping[str, CrawlPatterns | None], plans: dict[str, str]) -> list[bytes]:
    items = list(crawls.items())
    return list(encode_split(items, lambda part: encode("recounted", crawls=dict(part), plans=plans))) if items else []


def _hosts(old: WholeTable, new: WholeTable, counted: Collection[str]) -> Iterator[SummedRow]:
    for crawl, change in _differences(old, new, "hosts"):
        yield "hosts", crawl, {cell: change[cell] for cell in change if cell.rpartition(":")[0] in counted}


def _changed(parts: list[SummedRow]) -> list[SummedRow]:
    changed = [(section, name, {cell: by for cell, by in cells.items() if by}) for section, name, cells in parts]
    return [part for part in changed if part[2]]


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
