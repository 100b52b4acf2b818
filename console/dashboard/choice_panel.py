"""The part of the page where a run, a reason and a crawl are chosen."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

from assayline.console.dashboard.choice import Viewing
from assayline.ledger.report.flow import RouteTotals
from assayline.ledger.report.shape import LedgerReport

_LISTED = 8


class _Picker(NamedTuple):
    kind: str
    chosen: str
    known: bool
    """Whether the ledger has the chosen name. If not, the names that contain it are listed."""
    listed: list[tuple[str, str]]
    """Names, each with its counts in words."""
    more: int


def context(ledger: LedgerReport, choice: Viewing) -> dict[str, object]:
    """What `choice.html` needs."""
    reasons = (ledger["runs"].get(choice.run) or ledger)["reasons"]
    codes = _offered(choice.reason, ledger["reasons"], reasons)
    listed = [(code, f"{reasons[code]:,}") for code in codes[:_LISTED]]
    reason = _Picker("reason", choice.reason, choice.reason in ledger["reasons"], listed, len(codes) - len(listed))
    runs, crawls = _by_rejects("run", choice.run, ledger["runs"]), _by_rejects("crawl", choice.crawl, ledger["crawls"])
    return {"pickers": [runs, reason, crawls]}


def _offered(typed: str, known: Mapping[str, object], names: Mapping[str, object]) -> list[str]:
    if not typed or typed in known:
        return list(names)
    part = typed.strip().casefold()
    return [name for name in names if part in name.casefold()]


def _by_rejects(kind: str, chosen: str, counts: Mapping[str, RouteTotals]) -> _Picker:
    """Those with the most records that were not accepted come first, and among equals the last by name."""

    def rejected(name: str) -> int:
        return counts[name]["records"] - counts[name]["accepted"]

    names = _offered(chosen, counts, counts)
    listed = [
        (name, f"{rejected(name):,} of {counts[name]['records']:,}")
        for name in heapq.nlargest(_LISTED, reversed(names), key=rejected)
    ]
    return _Picker(kind, chosen, chosen in counts, listed, len(names) - len(listed))
