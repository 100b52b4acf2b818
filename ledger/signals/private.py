"""Finds kinds of thing that have a fixed form, such as keys and phone numbers."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from assayline.ledger.signals.linear import finder

# A match starts only where a word does, or after a line break as JSON spells it, so no run is read again and again.
# The digits after a decimal point start no word.
_AT_A_WORD = r"(?:(?<![A-Za-z0-9_-])(?<![0-9]\.)|(?<=\\[nt]))"


class PrivateKind(NamedTuple):
    name: str
    pattern: str
    """Both engines must read it. A group, if it has one, is the private part."""
    is_real: Callable[[str], bool]
    """Tells the private part from a placeholder."""
    is_harmless: Callable[[str], bool] = lambda match: False
    """Tells from the whole match that it is something else after all."""


class KindFinder:
    def __init__(self, kind: PrivateKind) -> None:
        self.kind = kind
        self._occurs_in, self._pattern = finder(kind.pattern), re.compile(_AT_A_WORD + f"(?:{kind.pattern})")

    def starts(self, text: str) -> Iterator[int]:
        """Where each real one starts."""
        for found in self._pattern.finditer(text) if self._occurs_in(text) else ():
            if self.kind.is_real(found[found.lastindex or 0]) and not self.kind.is_harmless(found[0]):
                yield found.start()
