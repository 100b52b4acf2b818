"""Bar charts as SVG paths, one slot wide for each bar and 100 high. The page stretches them to fit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from assayline.console.views.numbers import clock, page_interval, page_percent, words
from assayline.console.views.terminal import counted
from assayline.ledger.crawls.incidents import IncidentReport
from assayline.ledger.report.flow import MinuteCounts
from assayline.ledger.report.per_crawl import CrawlFigures
from assayline.ledger.report.shape import CrawlReport
from assayline.schemas.verdict import ROUTES

MOST_CRAWLS = 240
"""More would be thinner than the eye can tell apart."""
_LEAST_SLOTS = 12
_KEPT = 2**15
"""How many heights are remembered. Few bars change from one page to the next."""
_CRAWL_STYLES = ("worst", "rate", "open", "alarm", "acknowledged", "mass", "alarm mass", "acknowledged mass", "none")
"""In the order of drawing."""


class Chart(NamedTuple):
    """A bar chart, ready for the page's template."""

    id: str
    slots: int
    paths: dict[str, str]
    """By style."""
    scale: list[str]
    """The top, the middle and the bottom of the upright axis."""
    ends: tuple[str, str]
    """The names of the first and the last bar."""
    tips: str
    """A line for each bar."""
    summary: str
    """What it shows, for those who cannot see it."""


def by_minute(minutes: Sequence[MinuteCounts], last: int, span: int) -> Chart:
    known = {minute["minute"]: minute for minute in minutes}
    starts = range(last - 60 * (span - 1), last + 1, 60)
    counts = [[known[start][route] if start in known else 0 for route in ROUTES] for start in starts]
    top = _round_up(max(2, *map(sum, counts)))
    paths: dict[str, str] = {
        route: _bars(
            ((at, sum(by_route[:layer]), sum(by_route[: layer + 1])) for at, by_route in enumerate(counts)), top
        )
        for layer, route in enumerate(ROUTES)
    }
    tips = (
        f"{clock(start)} UTC: " + ", ".join(f"{count:,} {route}" for count, route in zip(by_route, ROUTES, strict=True))
        for start, by_route in zip(starts, counts, strict=True)
    )
    scale = [f"{top:,.0f}", f"{top / 2:,.0f}", "0"]
    ends = clock(starts[0]), f"{clock(last)} UTC"
    totals = ", ".join(f"{sum(by_route[layer] for by_route in counts):,} {route}" for layer, route in enumerate(ROUTES))
    return Chart(f"minutes-{span}", span, paths, scale, ends, "\n".join(tips), f"{ends[0]} to {ends[1]}: {totals}.")


def by_crawl(
    chart_id: str,
    crawls: Sequence[tuple[str, CrawlFigures]],
    sizes: Mapping[str, CrawlReport],
    incidents: Mapping[str, IncidentReport],
    worst: str | None,
) -> Chart:
    """Prevalence in each of these crawls, under the guard's limit. `incidents` are by crawl."""
    rates = [crawl["prevalence"] or 0 for _, crawl in crawls]
    limits = [_limit_share(crawl, sizes.get(id)) for id, crawl in crawls]
    # A rare finding's limit is far above its rates, and must not flatten them.
    top = _round_up(min(1, max(max(rates), min(max(filter(None, limits), default=0), 8 * max(rates))) or 0.01))
    bars: dict[str, list[tuple[int, float, float]]] = {style: [] for style in _CRAWL_STYLES}
    for at, (id, crawl) in enumerate(crawls):
        alarm = ("alarm" if incidents[id]["open"] else "acknowledged") if id in incidents else ""
        if id == worst:
            bars["worst"].append((at, 0, top))
        if crawl["prevalence"] is None:
            bars["none"].append((at, 0, top))
        else:
            bars[alarm or ("open" if crawl["guard"] == "open" else "rate")].append((at, 0, rates[at]))
        if crawl["mass"] and crawl["mass"]["estimate"] is not None:
            bars[f"{alarm} mass".strip()].append((at, 0, crawl["mass"]["estimate"]))
    paths = {style: _bars(these, top) for style, these in bars.items()} | {"limit": _steps(limits, top)}
    scale = [f"{100 * top:g}%", f"{50 * top:g}%", "0"]
    tips = "\n".join(_crawl_tip(id, crawl) + _incident_tip(incidents.get(id)) for id, crawl in crawls)
    ends = crawls[0][0], crawls[-1][0]
    summary = f"{counted(len(crawls), 'crawl')}, {ends[0]} to {ends[1]}."
    if highest := max(rates):
        summary += f" Highest: {crawls[rates.index(highest)][0]}, {page_percent(highest)}."
    if states := [incidents[id]["open"] for id, _ in crawls if id in incidents]:
        summary += f" Incidents: {sum(states):,} open, {states.count(False):,} acknowledged."
    return Chart(chart_id, max(_LEAST_SLOTS, len(crawls)), paths, scale, ends, tips, summary)


def _limit(crawl: CrawlFigures) -> float | None:
    """The guard has two limits, and going over the lower is an incident."""
    own, reference = crawl["limit"], crawl["reference_limit"]
    return reference if own is None else own if reference is None else min(own, reference)


def _limit_share(crawl: CrawlFigures, size: CrawlReport | None) -> float | None:
    """The limit is a count of hits. While a crawl arrives, it is the limit for the declared size."""
    if (limit := _limit(crawl)) is None:
        return None
    declared = size["expected"] if size and not size["closed"] else None
    return float(limit / max(crawl["records"], declared or 0))


def _crawl_tip(id: str, crawl: CrawlFigures) -> str:
    name = " ".join(id.split())
    if crawl["prevalence"] is None or crawl["guard"] is None:
        return f"{name}: unmeasured"
    tip = f"{name}: {crawl['hits']:,} hits in {crawl['records']:,} records ({page_percent(crawl['prevalence'])})"
    if crawl["mass"]:
        tip += f", mass {page_interval(crawl['mass'])}{' (borrowed precision)' if crawl['borrowed'] else ''}"
        tip += " (no labels)" if crawl["mass"]["estimate"] is None else ""
    if (limit := _limit(crawl)) is not None:
        tip += f", limit {math.floor(limit):,} hits"
    return f"{tip}, guard {words(crawl['guard'])}"


def _incident_tip(incident: IncidentReport | None) -> str:
    if incident is None:
        return ""
    if (at := incident["acknowledged"]) is None:
        return f"; {incident['id']} is open"
    note = " ".join((incident["note"] or "").split())
    return f"; {incident['id']} was acknowledged {clock(at, '%Y-%m-%d %H:%M')} UTC" + (note and f": {note}")


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    steps = (1, 2, 4, 6, 8, 10) if unit == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
    return next(step * unit for step in steps if step * unit >= value * (1 - 1e-9))


def _bars(bars: Iterable[tuple[int, float, float]], top: float) -> str:
    """Each is a slot, and the values at its foot and its head."""
    return "".join(
        [
            f"M{at}.1 {(base := _height(foot, top))}V{_height(head, top)}h.8V{base}z"
            for at, foot, head in bars
            if head > foot
        ]
    )


def _steps(levels: Sequence[float | None], top: float) -> str:
    """A line with gaps where there is no level. A level above the top runs outside the picture."""
    return "".join(
        f"{'L' if at and levels[at - 1] is not None else 'M'}{at} {_height(level, top)}h1"
        for at, level in enumerate(levels)
        if level is not None
    )


@lru_cache(_KEPT)
def _height(value: float, top: float) -> str:
    return f"{max(-9, 100 - 100 * value / top):.1f}"
