"""Looks through every text of an example for kinds of thing that a reason must not repeat."""

from assayline.agents.gates.hygiene.fault import Fault, every_text
from assayline.ledger.signals.linear import finder
from assayline.ledger.signals.personal import PERSONAL
from assayline.ledger.signals.private import KindFinder, PrivateKind
from assayline.schemas.example import Example


class Search:
    def __init__(self, *kinds: PrivateKind) -> None:
        self._has_any = finder("|".join(f"(?:{kind.pattern})" for kind in kinds))
        self._finders = list(map(KindFinder, kinds))

    def __call__(self, example: Example) -> Fault | None:
        for where, text in every_text(example):
            if text and self._has_any(text) and (fault := self._first_in(where, text)):
                return fault
        return None

    def _first_in(self, where: str, text: str) -> Fault | None:
        for kind_finder in self._finders:
            for start in kind_finder.starts(text):
                return Fault(where, f"holds {kind_finder.kind.name}, at character {start + 1:,}")
        return None


pii = Search(*PERSONAL)
