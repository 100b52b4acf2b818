"""How evenly one series' hits lie across crawls.

The counts are exact, but a crawl is one draw from its source, and hits come a host at a time. The intervals say how
far a figure could move if the crawls were gathered again.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import TypedDict

import numpy as np

from assayline.ledger.crawls.guard import LEAST_LIMIT, Floats
from assayline.ledger.stats import Z, wilson

RECENT = 8
_TAIL = 0.025


class Spread(TypedDict):
    """How evenly a series' hits lie across its measured crawls. An interval is its low and its high end."""

    presence: float | None
    """The share of crawls that have a hit."""
    presence_interval: list[float] | None
    peak: float | None
    """The prevalence in the worst crawl: the one whose prevalence has the highest lower bound."""
    peak_interval: list[float] | None
    peak_crawl: str | None
    peak_records: int | None
    peak_hits: int | None
    masking: float | None
    """The peak over the prevalence in all crawls."""
    masking_interval: list[float] | None
    drift: float | None
    """The prevalence in the newest crawls over that in the earlier ones."""
    drift_interval: list[float] | None


def spread(
    crawls: Sequence[str], hits: Sequence[int], records: Sequence[int], clustering: float = 1, sampled: bool = False
) -> Spread:
    """Of measured crawls, given in order. `clustering` hits count as one independent hit."""
    total, size, present = sum(hits), sum(records), sum(map(bool, hits))
    low, high = wilson(present, len(hits))
    found: Spread = {
        "presence": present / len(hits) if hits else None,
        # A crawl with no hit in a sample may have some outside it.
        "presence_interval": [low, 1.0 if sampled else high] if hits else None,
        "peak": 0.0 if hits else None,
        "peak_interval": None,
        "peak_crawl": None,
        "peak_records": None,
        "peak_hits": None,
        "masking": None,
        "masking_interval": None,
        "drift": None,
        "drift_interval": None,
    }
    if not total:
        return found
    counts, sizes = np.array([hits, records], float)
    worst = _worst(counts, sizes)
    found["peak_crawl"], found["peak_records"], found["peak_hits"] = crawls[worst], records[worst], hits[worst]
    found["peak"] = peak = hits[worst] / records[worst]
    found["masking"] = peak / (total / size)
    if len(hits) == 1:
        found["peak_interval"] = list(wilson(total / clustering, size / clustering))
        found["masking_interval"] = [1.0, 1.0]
        return found
    found["peak_interval"] = _exact(hits[worst] / clustering, records[worst] / clustering, len(hits))
    # Masking is also the crawl's share of the hits over its share of the records.
    of_hits = _exact(hits[worst] / clustering, total / clustering, len(hits))
    found["masking_interval"] = [end * size / records[worst] for end in of_hits]
    if earlier := sum(hits[:-RECENT]):
        exposure = sum(records[:-RECENT]) / sum(records[-RECENT:])
        found["drift"] = (total - earlier) / earlier * exposure
        together = clustering + _between_crawls(counts, sizes, clustering)
        of_hits = _exact((total - earlier) / together, total / together)
        if of_hits[1] < 1:
            found["drift_interval"] = [end / (1 - end) * exposure for end in of_hits]
    return found


def _worst(hits: Floats, sizes: Floats) -> int:
    """By Byar's lower bound on a count, made to hold for all crawls at once."""
    places = np.flatnonzero(hits)
    # A crawl too small for any guard is the worst only where no other has a hit.
    if (large := sizes[places] > LEAST_LIMIT).any():
        places = places[large]
    counts, z = hits[places], NormalDist().inv_cdf(1 - _TAIL / len(hits))
    bounds = counts * np.maximum(0, 1 - 1 / (9 * counts) - z / (3 * np.sqrt(counts))) ** 3 / sizes[places]
    return int(places[np.where(bounds == bounds.max(), counts / sizes[places], 0).argmax()])


def _exact(k: float, n: float, chosen_from: int = 1) -> list[float]:
    """Clopper and Pearson's interval. Its low end allows for `k` being the most striking of several."""
    from scipy.special import betaincinv

    return [
        float(betaincinv(k, n - k + 1, _TAIL / chosen_from)) if k else 0.0,
        float(betaincinv(k + 1, n - k, 1 - _TAIL)) if k < n else 1.0,
    ]


def _between_crawls(hits: Floats, sizes: Floats, clustering: float) -> float:
    """What the scatter of crawls within each period adds to the variance of drift, in units of `clustering`."""
    from scipy.special import stdtrit

    scatter = concentration = 0.0
    freedom = 0
    for period in (slice(-RECENT), slice(-RECENT, None)):
        weights, total = sizes[period] / sizes[period].sum(), hits[period].sum()
        squares = float(weights @ weights)
        concentration += squares
        if total and len(weights) > 1:
            residual = float(((hits[period] / total - weights) ** 2).sum()) - clustering * (1 - squares) / total
            # The divisor is what the squared residuals come to where rates have a relative variance of one.
            scatter += (len(weights) - 1) * residual / (squares - 2 * float((weights**3).sum()) + squares**2)
            freedom += len(weights) - 1
    if scatter <= 0:
        return 0.0
    harmonic = hits[:-RECENT].sum() * hits[-RECENT:].sum() / hits.sum()
    return float(scatter / freedom * concentration * harmonic * (stdtrit(freedom, 1 - _TAIL) / Z) ** 2)
