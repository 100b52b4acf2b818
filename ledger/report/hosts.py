"""The hosts that most of a finding's hits come from, going by its sample."""

from collections import Counter
from typing import TypedDict

import orjson

from assayline.ledger.log.sampling import Sampled, pool_row
from assayline.ledger.stats import Share, wilson
from assayline.schemas.cells import Cells

_SHOWN = 10
_WITHOUT_HOST = 4
"""The values of a sample that an older release stored. Its host is unknown, not absent, so it is left out."""


class HostShare(TypedDict):
    """One host's part of a finding's hits."""

    host: str
    sampled: int
    share: Share
    """Of the hits. Its ends are the estimate itself where the sample holds every hit."""


class TopHosts(TypedDict):
    """The commonest hosts among a finding's sampled hits."""

    sampled: int
    exact: bool
    """Whether the sample holds every hit."""
    distinct: int
    hosts: list[HostShare]


def top_hosts(cells: Cells, series: str, hits: int) -> TopHosts | None:
    """None where no sampled hit has a host. It reads the whole sample, so ask for one finding and not for all."""
    (pool,) = cells.read([pool_row("documents", series)])
    stored = [values for text in pool.values() if text and len(values := orjson.loads(text)) > _WITHOUT_HOST]
    hosts = Counter(host for values in stored if (host := Sampled("", "", *values).host))
    if not hosts:
        return None
    size, exact = len(stored), len(stored) >= hits

    def share(count: int) -> Share:
        low, high = (count / size, count / size) if exact else wilson(count, size)
        return {"estimate": count / size, "low": low, "high": high}

    top = sorted(hosts.items(), key=lambda pair: (-pair[1], pair[0]))[:_SHOWN]
    return {
        "sampled": size,
        "exact": exact,
        "distinct": len(hosts),
        "hosts": [{"host": host, "sampled": count, "share": share(count)} for host, count in top],
    }
