"""How numbers are written. What cannot be computed is a dash, and what is above zero never shows as zero.

A terminal shows an estimate as `2.47% [1.97, 2.75]`. The page shows `2.5%`, with `2.0% to 2.8%` under it.
Bounds with no estimate are `1.97% to 41.0%`.
"""

import math
import time
from collections.abc import Sequence

from assayline.ledger.stats import Bounded, Share

DASH = "–"
_BOUNDLESS = 1000


def count(value: float | None) -> str:
    return DASH if value is None else f"{value:,.0f}"


def significant(value: float, digits: int = 3) -> str:
    """At least so many significant digits, and never an exponent."""
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}" if value else "0"


def number(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else significant(value, digits)


def percent(share: float | None, digits: int = 3) -> str:
    return "-" if share is None else f"{significant(100 * share, digits)}%"


def interval(share: Share | Bounded | None, digits: int = 3) -> str:
    if share is None:
        return "-"
    low, high = significant(100 * share["low"], digits), significant(100 * share["high"], digits)
    if share["estimate"] is None:
        return f"{low}% to {high}%"
    return f"{percent(share['estimate'], digits)} [{low}, {high}]"


def ranged(value: float | None, ends: Sequence[float] | None, digits: int = 3, unit: str = "") -> str:
    """A figure and its interval, if it has one. With the unit `%` they are shares."""
    if value is None:
        return "-"
    middle, *rest = (significant(figure * (100 if unit == "%" else 1), digits) for figure in (value, *(ends or ())))
    return middle + unit + (f" [{', '.join(rest)}]" if rest else "")


def ratio(value: float | None, ends: Sequence[float] | None, digits: int = 3, unit: str = "") -> str:
    """A ratio and its interval. An end that is orders of magnitude away bounds nothing, and is not spelt out."""
    if value is None:
        return "-"
    low, high = ends or (0, math.inf)
    least = significant(low if low * _BOUNDLESS > value else 0, digits)
    most = significant(high, digits) if high < _BOUNDLESS * max(1, value) else "unbounded"
    return f"{significant(value, digits)}{unit} [{least}, {most}]"


def page_percent(share: float | None) -> str:
    if share is None:
        return DASH
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{100 * share:.1f}%" if 0.01 <= share < 1 else f"{significant(100 * share, 2)}%"


def page_interval(figure: Share | Bounded) -> str:
    return f"{page_percent(figure['low'])} to {page_percent(figure['high'])}"


def money(cost: float | None) -> str:
    """In the currency of the configured prices, which have no name for it."""
    return DASH if cost is None else f"{cost:,.2f}" if cost >= 1 else significant(cost)


def clock(moment: float, form: str = "%H:%M") -> str:
    return time.strftime(form, time.gmtime(moment))


def words(name: str) -> str:
    return name.replace("_", " ")
