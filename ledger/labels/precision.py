"""Precision from labels in strata, and the status that it earns."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from assayline.ledger.stats import Bounded, Share, confidence_sequence, wilson

Status = Literal["unmeasured", "unusable", "unlabelled", "unsure", "accepted", "rejected", "holds", "violated"]
ESTABLISHED_SPAN = 2
MOST_MISSED = 0.05
"""Draws miss small strata by chance. Up to this share of the hits, those widen the interval and leave the estimate."""
_FLATTERY = 2.576 / 1.96 - 1
"""Labels that a selector may have been chosen by get the low end of a 99% interval, which is this much further out."""


class DecidingInterval(TypedDict):
    """The range of precision that was compared with a half, and how many sheets it rests on."""

    method: Literal["wilson", "sequence", "blanks"]
    low: float
    high: float
    sheets: int


@dataclass(slots=True)
class Stratum:
    """A set of hits, and the labels drawn uniformly from it."""

    hits: float
    defects: float = 0
    labelled: float = 0
    drawn: float = 0

    def add(self, defect: bool | None, times: int = 1) -> None:
        """One more drawn hit; None if it came back without a label."""
        self.drawn += times
        self.labelled += times * (defect is not None)
        self.defects += times * bool(defect)


@dataclass(slots=True)
class Precision:
    """`estimate` and `size` speak of the labelled strata, which hold the share `covered` of the hits."""

    estimate: float
    size: float
    covered: float
    strata: list[tuple[float, Stratum]]
    complete: bool
    """Whether `estimate` may stand for all the hits."""
    flattering: float = 0
    """The share of the labels that the selector may have been chosen by."""

    def _ends(self, interval: Callable[[float, float], tuple[float, float]] = wilson) -> tuple[float, float]:
        # In standard errors, the bias that such labels leave goes with the root of their share.
        fewer = self.size / (1 + _FLATTERY * math.sqrt(self.flattering)) ** 2
        return interval(self.estimate * fewer, fewer)[0], interval(self.estimate * self.size, self.size)[1]

    def _over_all(self, low: float, high: float) -> tuple[float, float]:
        return self.covered * low, self.covered * high + (1 - self.covered)

    def where_labelled(self) -> Share:
        low, high = self._ends()
        return {"estimate": self.estimate, "low": low, "high": high}

    def share(self) -> Bounded:
        """Over all hits: an unlabelled stratum could be all clean or all defects, so it leaves only bounds."""
        low, high = self._over_all(*self._ends())
        return {"estimate": self.estimate if self.complete else None, "low": low, "high": high}

    def extremes(self) -> tuple[float, float]:
        """The precision if every item left blank was clean, and if every one was a defect."""
        return self._over_all(*self._extremes())

    def _extremes(self) -> tuple[float, float]:
        return (
            sum(w * stratum.defects / stratum.drawn for w, stratum in self.strata),
            sum(w * (stratum.defects + stratum.drawn - stratum.labelled) / stratum.drawn for w, stratum in self.strata),
        )

    def extremes_interval(self) -> tuple[float, float]:
        least, most = self._extremes()
        size = 1 / sum(w * w / stratum.drawn for w, stratum in self.strata)
        return self._over_all(wilson(least * size, size)[0], wilson(most * size, size)[1])

    def look(self, sheets: int) -> DecidingInterval:
        """What these labels decide by themselves, if they came on so many sheets."""
        # Wilson's interval is right for one look. Whoever labels until it clears 0.5 needs the sequence.
        low, high = self._over_all(*self._ends(confidence_sequence if sheets > 1 else wilson))
        least, most = self.extremes()
        if least < 0.5 < most and _side(low, high) != "unsure":
            return {"method": "blanks", "low": least, "high": most, "sheets": sheets}
        return {"method": "sequence" if sheets > 1 else "wilson", "low": low, "high": high, "sheets": sheets}

    def decide(self, sheets: int, earlier: "Iterable[tuple[int, Precision | None]]") -> DecidingInterval:
        """`earlier` gives the precision after each smaller number of sheets, latest first.

        A status that was earned stands while later labels agree. That accepts nothing which was not accepted
        already, so it adds no false acceptance.
        """
        now = self.look(sheets)
        if status_of(now) != "unsure":
            return now
        for count, before in earlier:
            if before and (earned := status_of(then := before.look(count))) != "unsure":
                share, moved = self.share(), self.estimate - before.estimate
                no_nearer = moved >= 0 if earned == "accepted" else moved <= 0
                return then if no_nearer or _side(share["low"], share["high"]) == earned else now
        return now

    def status(self, batches: int) -> Status:
        """Of these labels by themselves, whatever earlier sheets earned."""
        return status_of(self.look(batches))

    def bootstrap(self) -> tuple[float, float]:
        """The percentile bootstrap, for comparison: with few labels it is too narrow."""
        import numpy as np

        random = np.random.default_rng(0)
        resampled = np.zeros(10_000)
        for w, stratum in self.strata:
            resampled += (
                w
                * random.binomial(int(stratum.labelled), stratum.defects / stratum.labelled, 10_000)
                / stratum.labelled
            )
        return self._over_all(*np.quantile(resampled, [0.025, 0.975]).tolist())


def _side(low: float, high: float) -> Status:
    return "accepted" if low > 0.5 else "rejected" if high < 0.5 else "unsure"


def status_of(interval: DecidingInterval) -> Status:
    return _side(interval["low"], interval["high"])


def stratified(strata: Sequence[Stratum]) -> Precision | None:
    """Strata weighted by their hits, with Kish's effective size. None without a label."""
    labelled = [stratum for stratum in strata if stratum.labelled and stratum.hits > 0]
    if not labelled:
        return None
    hits = sum(stratum.hits for stratum in labelled)
    weighted = [(stratum.hits / hits, stratum) for stratum in labelled]
    estimate = min(1.0, sum(w * stratum.defects / stratum.labelled for w, stratum in weighted))
    size = 1 / sum(w * w / stratum.labelled for w, stratum in weighted)
    complete = all(stratum.labelled for stratum in strata if stratum.hits > 0)
    return Precision(estimate, size, hits / sum(stratum.hits for stratum in strata), weighted, complete)


def judge_assisted(strata: Sequence[Stratum]) -> Precision | None:
    """Each stratum is the sampled hits that the judge gave one verdict, so its weight is itself an estimate."""
    found = stratified(strata)
    if found is None:
        return None
    judged = sum(stratum.hits for _, stratum in found.strata)
    centre = variance = 0.0
    for w, stratum in found.strata:
        # Half a label either way keeps a stratum whose labels all agree from claiming no variance.
        smoothed = (stratum.defects + 0.5) / (stratum.labelled + 1)
        centre += w * smoothed
        variance += w * w * smoothed * (1 - smoothed) / stratum.labelled
        variance += w * (stratum.defects / stratum.labelled - found.estimate) ** 2 / judged
    found.size = centre * (1 - centre) / variance
    return found


def scaled(share: Share | Bounded, factor: float) -> Bounded:
    estimate = None if share["estimate"] is None else share["estimate"] * factor
    return {"estimate": estimate, "low": share["low"] * factor, "high": share["high"] * factor}
