"""Intervals and agreement scores. Nothing here rounds, and nothing imports scipy."""

import math
from collections.abc import Sequence
from typing import TypedDict

Z = 1.959963984540054
"""The normal quantile of a two-sided 95% interval."""


class Share(TypedDict):
    estimate: float
    low: float
    high: float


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


def cohen_kappa(table: Sequence[Sequence[float]]) -> float | None:
    """Kappa of a square table of counts, one rater a side. None where chance alone gives full agreement."""
    total = sum(map(sum, table))
    agreed = sum(row[index] for index, row in enumerate(table))
    by_chance = sum(sum(row) * sum(other[index] for other in table) for index, row in enumerate(table))
    if by_chance == total * total:
        return None
    return (agreed * total - by_chance) / (total * total - by_chance)
