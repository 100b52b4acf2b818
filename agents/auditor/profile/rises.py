"""Whether a group rose in some crawl."""

from collections.abc import Sequence
from typing import NamedTuple

from assayline.ledger.stats import wilson

FEWEST_IN_CRAWL = 5
SMALLEST_SHARE = 0.001
FACTOR = 2
MOST_CRAWLS = 10_000
_FALSE_ALARMS = 0.01
"""The chance of any row where nothing rose, over all groups and crawls."""


class CrawlRise(NamedTuple):
    place: int
    """Of the crawl, in order."""
    before: int
    before_size: int
    p: float
    gain: float
    """The least by which the share grew, going by both intervals."""


def steepest_rise(hits: Sequence[int], sizes: Sequence[int], groups: int) -> CrawlRise | None:
    """The crawl in which a group most surely exceeds its share of all the earlier crawls.

    `groups` is how many could have been shown. In a large corpus any wobble is significant, so the share must also
    have doubled.
    """
    rises = []
    before = before_size = 0
    for place, (count, size) in enumerate(zip(hits, sizes, strict=True)):
        large = count >= max(FEWEST_IN_CRAWL, SMALLEST_SHARE * size)
        if before_size and large and count * before_size >= FACTOR * before * size:
            # It takes most of a second to load, and in many corpora nothing comes this far.
            from scipy.stats import hypergeom

            p = float(hypergeom.sf(count - 1, before_size + size, before + count, size)) * groups * (len(sizes) - 1)
            if p <= _FALSE_ALARMS:
                gain = wilson(count, size)[0] - wilson(before, before_size)[1]
                rises.append(CrawlRise(place, before, before_size, p, gain))
        before, before_size = before + count, before_size + size
    # A group that stays high is above the earlier crawls in each later one too. The step is where p is least.
    return min(rises, key=lambda rise: rise.p, default=None)
