"""The per-crawl guard: how many hits a crawl may have, given the crawls before it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

State = Literal["open", "warming_up", "ok", "jump", "above_reference", "too_small"]
Floats = NDArray[np.float64]
Places = NDArray[np.intp]

WINDOW = 12
WARM_UP = 4
LEAST_LIMIT = 10
_CLIP = (1e-4, 1 - 1e-4)
_MOST_KNOWN = 1024
_MOST_KNOWN_CRAWLS = 2_500_000
_known: dict[bytes, tuple[Floats, Floats]] = {}
"""Limits by the hash of their history: while a crawl arrives, its hits change and its limit does not."""


class Guarded(NamedTuple):
    """For each crawl. A limit is a number of hits, or NaN where there is none yet."""

    states: list[State]
    limits: Floats
    reference_limits: Floats
    clustering: float
    """Over all crawls, how many hits the host of a hit has in its crawl."""


class _History(NamedTuple):
    """Closed crawls as later ones are held to them: a jump counts only up to its limit."""

    rates: Floats
    sizes: Floats
    hits: Floats
    squares: Floats

    def limits(self, ends: Places, sizes: Floats) -> Floats:
        """The limit for a crawl of each size, from the window of crawls that stops before each end."""
        limits = np.full(len(ends), float(LEAST_LIMIT))
        large = sizes > LEAST_LIMIT
        if large.any():
            limits[large] = np.maximum(LEAST_LIMIT, sizes[large] * self._quantile(ends[large], sizes[large]))
        return limits

    def _quantile(self, ends: Places, n: Floats) -> Floats:
        from scipy.special import betaincinv

        # A row for each place in the window, and a column for each crawl that is being judged.
        places = ends + np.arange(-WINDOW, 0)[:, None]
        there = places >= 0
        rates, sizes, hits, squares = (values.take(places, mode="clip") for values in self)
        m = there.sum(0)
        clustering = np.maximum(1, (squares * there).sum(0) / np.maximum(1, (hits * there).sum(0)))
        mean = ((rates * there).sum(0) / m).clip(*_CLIP)
        weights = there / ((0.3 * mean) ** 2 + clustering * mean / sizes)
        total, squared = weights.sum(0), weights * weights
        p = ((weights * rates).sum(0) / total).clip(*_CLIP)
        binomial = p * (1 - p)
        sampling = clustering * binomial / sizes
        between = (squared * ((rates - p) ** 2 * m / (m - 1) - sampling)).sum(0) / squared.sum(0)
        between = np.maximum(between, (0.15 * binomial) ** 2)
        of_mean = (squared * (between + sampling)).sum(0) / total**2
        strength = np.maximum(binomial / (between + of_mean + clustering * binomial / n) - 1, 1)
        quantile: Floats = betaincinv(p * strength, (1 - p) * strength, 0.999)
        return quantile


def guard(hits: Floats, sizes: Floats, squares: Floats, closed: NDArray[np.bool_], pins: Sequence[int] = ()) -> Guarded:
    """Judges crawls, given in order, each by the closed ones before it.

    The size of an open crawl is the declared one, or 0. `squares` is the sum over hosts of their hits squared.
    A pin is a number of closed crawls that were accepted as they are.
    """
    history = np.stack([hits[closed], sizes[closed], squares[closed]]).astype(float)
    ends: Places = np.cumsum(closed) - closed
    judged = (ends >= WARM_UP) & (sizes > 0)
    limits, references = np.full((2, len(hits)), np.nan)
    if judged.any():
        asked = np.stack([ends[judged], sizes[judged]]).astype(float)
        limits[judged], references[judged] = _remembered(history, asked, sorted(set(pins)))
    quiet = np.where(closed & (limits >= sizes), 5, closed * (1 + judged))
    codes = np.where(hits > limits, 3, np.where(hits > references, 4, quiet))
    clustering = max(1.0, float(squares.sum() / max(1, hits.sum())))
    return Guarded([_STATES[code] for code in codes.tolist()], limits, references, clustering)


_STATES: tuple[State, ...] = ("open", "warming_up", "ok", "jump", "above_reference", "too_small")


def _remembered(history: Floats, asked: Floats, pins: list[int]) -> tuple[Floats, Floats]:
    key = xxhash.xxh3_128_digest(b"%a%b%b" % ((history.shape, pins), history.tobytes(), asked.tobytes()))
    if (limits := _known.get(key)) is None:
        if len(_known) >= _MOST_KNOWN or sum(len(kept) for kept, _ in list(_known.values())) > _MOST_KNOWN_CRAWLS:
            _known.clear()
        limits = _known[key] = _limits(history, asked, pins)
    return limits


def _limits(closed: Floats, asked: Floats, pins: list[int]) -> tuple[Floats, Floats]:
    hits, sizes, squares = closed
    asked_ends, asked_sizes = asked
    ends = asked_ends.astype(np.intp)
    limits, references = np.full((2, len(ends)), np.nan)
    starts = [0, *(pin for pin in pins if pin > 0)]
    for start, stop in zip(starts, [*starts[1:], len(hits) + 1], strict=True):
        history, own = _entered(hits, sizes, squares, start, min(stop, len(hits)))
        here = np.flatnonzero((ends >= start) & (ends < stop))
        # A closed crawl's limit is already known; only open ones of another size need theirs worked out.
        known = (ends[here] < len(hits)) & (sizes.take(ends[here], mode="clip") == asked_sizes[here])
        limits[here[known]] = own[ends[here[known]]]
        limits[here[~known]] = history.limits(ends[here[~known]], asked_sizes[here[~known]])
        pinned = _pinned(history.rates, hits, start if start >= WARM_UP else WINDOW)[ends[here]]
        here, pinned = here[pinned > 0], pinned[pinned > 0]
        references[here] = 2 * history.limits(pinned, asked_sizes[here])
    return limits, references


def _entered(hits: Floats, sizes: Floats, squares: Floats, start: int, stop: int) -> tuple[_History, Floats]:
    """The history, with the jumps from `start` on capped, and those crawls' limits."""
    history = _History(hits / sizes, sizes, hits.copy(), squares.copy())
    limits = np.full(len(hits), np.nan)
    stale = np.arange(max(start, WARM_UP), stop)
    # All limits are worked out at once, as if nothing had jumped. Capping a jump changes the limits of the
    # window after it, so those are done again; each round settles at least the earliest.
    while len(stale):
        limits[stale] = history.limits(stale, sizes[stale])
        jumped = hits[stale] > limits[stale]
        rates = np.where(jumped, limits[stale], hits[stale]) / sizes[stale]
        changed = stale[rates != history.rates[stale]]
        history.rates[stale] = rates
        history.hits[stale], history.squares[stale] = hits[stale] * ~jumped, squares[stale] * ~jumped
        stale = np.unique(changed[:, None] + np.arange(1, WINDOW + 1))
        stale = stale[stale < stop]
    return history, limits


def _pinned(rates: Floats, hits: Floats, first: int) -> Places:
    """For each number of closed crawls, where the reference window ends; 0 while there is none."""
    pinned = np.zeros(len(rates) + 1, np.intp)
    if first > len(rates):
        return pinned
    pinned[first:] = first
    level = rates[max(0, first - WINDOW) : first].mean()
    if len(rates) >= WINDOW:
        # The reference follows a clean-up down, so that a slow relapse is held to the cleaner crawls.
        means = np.convolve(rates, np.ones(WINDOW), "valid") / WINDOW
        present = np.convolve(hits > 0, np.ones(WINDOW), "valid") == WINDOW
        for place in np.flatnonzero(present & (means < level / 2)).tolist():
            if place + WINDOW > first and means[place] < level / 2:
                pinned[place + WINDOW :], level = place + WINDOW, means[place]
    return pinned
