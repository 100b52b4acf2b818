"""Intervals and agreement scores. Nothing here rounds, and nothing imports scipy."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypedDict

Z = 1.959963984540054
"""The normal quantile of a two-sided 95% interval."""


class Share(TypedDict):
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float


class Bounded(TypedDict):
    """A 95% interval. It has no estimate where some of what it speaks of was not measured."""

    estimate: float | None
    low: float
    high: float


class Agreement(TypedDict):
    """The share of items on which two raters agree, and Cohen's kappa."""

    agreement: Share | None
    kappa: float | None


def wilson(k: float, n: float) -> tuple[float, float]:
    """The 95% Wilson interval for `k` of `n`, which may be fractional. With no trials it is (0, 1)."""
    if n <= 0:
        return 0.0, 1.0
    centre = k + Z * Z / 2
    spread = Z * math.sqrt(max(0.0, k * (n - k) / n) + Z * Z / 4)
    low, high = (centre - spread) / (n + Z * Z), (centre + spread) / (n + Z * Z)
    return (low if k > 0 else 0.0), (high if k < n else 1.0)


def share(k: float, n: float) -> Share | None:
    """`k / n` with its Wilson interval, or None where `n` is 0."""
    if n <= 0:
        return None
    low, high = wilson(k, n)
    return {"estimate": k / n, "low": low, "high": high}


def finite_share(k: int, n: int, unseen: float) -> Share:
    """`k / n` in a uniform sample without replacement that left out the share `unseen` of its population."""
    low, high = wilson(k / unseen, n / unseen) if unseen else (k / n, k / n)
    # What the sample holds is known to be there.
    least = k / n * (1 - unseen)
    return {"estimate": k / n, "low": max(low, least), "high": min(high, least + unseen)}


def product(first: Share | Bounded, second: Share) -> Bounded:
    """Of two independent figures. Each end's distances from the estimates add in squares, on a log scale."""
    low, high = first["low"] * second["low"], first["high"] * second["high"]
    if first["estimate"] is None:
        return {"estimate": None, "low": low, "high": high}
    left, right = first["estimate"], second["estimate"]
    if left and right:
        high = left * right * math.exp(math.hypot(math.log(first["high"] / left), math.log(second["high"] / right)))
        if low:
            low = left * right / math.exp(math.hypot(math.log(first["low"] / left), math.log(second["low"] / right)))
    return {"estimate": left * right, "low": low, "high": high}


def cohen_kappa(table: Sequence[Sequence[float]]) -> float | None:
    """Kappa of a square table of counts, one rater a side. None where chance alone gives full agreement."""
    total = sum(map(sum, table))
    agreed = sum(row[index] for index, row in enumerate(table))
    by_chance = sum(sum(row) * sum(other[index] for other in table) for index, row in enumerate(table))
    if by_chance == total * total:
        return None
    return (agreed * total - by_chance) / (total * total - by_chance)


def agreement(pairs: Counter[tuple[bool, bool]]) -> Agreement:
    """Of two raters, from how many items got each pair of answers."""
    table = [[pairs[first, second] for second in (False, True)] for first in (False, True)]
    return {"agreement": share(table[0][0] + table[1][1], pairs.total()), "kappa": cohen_kappa(table)}


def span(low: float, high: float) -> float | None:
    """How many times the high end is the low end."""
    return high / low if low > 0 else None


def confidence_sequence(k: float, n: float) -> tuple[float, float]:
    """A 95% interval that stays valid however often it is looked at: the uniform-prior mixture's."""
    if n <= 0:
        return 0.0, 1.0
    floor = math.log(0.05) - math.lgamma(n + 2) + math.lgamma(k + 1) + math.lgamma(n - k + 1)

    def edge(inside: float, outside: float) -> float:
        for _ in range(50):
            p = (inside + outside) / 2
            if k * math.log(p) + (n - k) * math.log1p(-p) > floor:
                inside = p
            else:
                outside = p
        return inside

    return (edge(k / n, 0.0) if k > 1e-9 else 0.0), (edge(k / n, 1.0) if k < n - 1e-9 else 1.0)


def smallest_sample(enough: Callable[[int], bool], most: int = 10**7) -> int | None:
    """The least size that is enough, where any larger one is too."""
    size = bisect.bisect_left(range(1, most + 1), True, key=enough) + 1
    return size if size <= most else None


def sample_size(precision: float, target: float) -> int | None:
    """How many labels bring Wilson's span down to `target` at this precision."""
    return smallest_sample(lambda n: (span(*wilson(precision * n, n)) or math.inf) <= target)
