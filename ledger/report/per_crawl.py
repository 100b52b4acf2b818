"""How one series' hits lie across crawls."""

from collections.abc import Sequence
from itertools import islice
from typing import TypedDict

from assayline.ledger.crawls.counts import Series
from assayline.ledger.crawls.guard import Guarded, State
from assayline.ledger.crawls.incidents import ALARMS
from assayline.ledger.labels.mass import Labelled
from assayline.ledger.report.extent import Extent
from assayline.ledger.selectors.assertions import compiled, holds
from assayline.ledger.stats import Bounded, share

OWN_LABELS = 10
"""A crawl with fewer labels borrows the pooled precision."""
_UNKNOWN: Bounded = {"estimate": None, "low": 0.0, "high": 1.0}


class AssertionReport(TypedDict):
    """Whether a finding's assertion holds. One that is prose is not checked."""

    text: str
    holds: bool | None
    """None where it is prose, was never measured, or a sample cannot decide it."""
    checked: bool
    crawls: int
    crawls_failing: int | None


class AlarmCounts(TypedDict):
    """How many crawls the guard has judged, and how many of them raised an alarm."""

    crawls: int
    alarms: int
    too_small: int
    """Crawls that it could not judge, since their limit is at least their size."""


class CrawlFigures(TypedDict):
    """One series in one crawl. Limits are numbers of hits."""

    records: int
    hits: int
    nulls: int
    prevalence: float | None
    mass: Bounded | None
    labelled: float
    borrowed: bool | None
    """Whether the mass uses the precision of all crawls together."""
    guard: State | None
    limit: float | None
    reference_limit: float | None


def assertion(text: str | None, hits: Sequence[int], records: Sequence[int], extent: Extent) -> AssertionReport | None:
    """Whether it holds of the corpus, and how many single crawls would fail it as they were counted."""
    if not text:
        return None
    checked = compiled(text) is not None
    failing = sum(holds(text, *crawl) is False for crawl in zip(hits, records, strict=True))
    return {
        "text": text,
        "holds": extent.holds(text, sum(hits), sum(records)),
        "checked": checked,
        "crawls": len(hits),
        "crawls_failing": failing if checked else None,
    }


def alarms(guarded: Guarded) -> AlarmCounts:
    states = guarded.states
    tripped = sum(state in ALARMS for state in states)
    return {"crawls": tripped + states.count("ok"), "alarms": tripped, "too_small": states.count("too_small")}


def by_crawl(
    series: Series, guarded: Guarded, labelled: Labelled, newest: int | None, extent: Extent
) -> dict[str, CrawlFigures]:
    pooled = labelled.precision.where_labelled() if labelled.precision else None
    start = 0 if newest is None else max(0, len(series.crawls) - newest)
    judged = zip(guarded.states, guarded.limits.tolist(), guarded.reference_limits.tolist(), strict=True)
    shown = islice(judged, int(series.measured[:start].sum()), None)
    counts = (values[start:].tolist() for values in (series.records, series.hits, series.nulls))
    crawls: dict[str, CrawlFigures] = {}
    for crawl, records, hits, nulls in zip(series.crawls[start:], *counts, strict=True):
        prevalence = hits / records if nulls < records else None
        state, limit, reference = (None, None, None) if prevalence is None else next(shown)
        labels = labelled.by_crawl.get(crawl)
        own = share(labels.defects, labels.labelled) if labels and labels.labelled >= OWN_LABELS else None
        unlabelled = crawl in labelled.unlabelled_crawls
        precision = None if prevalence is None else own or (_UNKNOWN if unlabelled and pooled else pooled)
        crawls[crawl] = {
            "records": records,
            "hits": hits,
            "nulls": nulls,
            "prevalence": prevalence,
            "mass": precision and extent.mass(precision, hits, records),
            "labelled": labels.labelled if labels else 0,
            "borrowed": own is None and not unlabelled if precision else None,
            "guard": state,
            # NaN, which is unequal to itself, stands for no limit.
            "limit": limit if limit == limit else None,
            "reference_limit": reference if reference == reference else None,
        }
    return crawls
