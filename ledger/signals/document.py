"""One text, with the work that several signals share. Each piece is done when it is first asked for."""

from functools import cached_property
from typing import NamedTuple

from assayline.ledger.signals import kernels
from assayline.ledger.signals.tokens import TextTokens, character_traits, code_points, fast, tokens_of

_MOSTLY = 0.3
"""A Han character says as much as three Latin letters, so this share of the letters is most of the text."""


class ScriptShares(NamedTuple):
    """Shares of a text's letters."""

    beyond_ascii: float
    unspaced: float


class MeasuredText:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _code_points(self) -> kernels.CodePoints:
        return code_points(self.text)

    @cached_property
    def tokens(self) -> TextTokens:
        return tokens_of(self._code_points)

    @cached_property
    def lines(self) -> list[str]:
        """Every line, blank ones too, without the space around it."""
        return list(map(str.strip, self.text.splitlines()))

    @cached_property
    def scripts(self) -> ScriptShares:
        if self.text.isascii():
            return ScriptShares(0, 0)
        letters, foreign, unspaced = fast(kernels.count_letters)(self._code_points, character_traits())
        return ScriptShares(foreign / (letters or 1), unspaced / (letters or 1))

    @property
    def has_words(self) -> bool:
        """False for Chinese, Japanese, Thai and the like, whose words only a dictionary could tell apart."""
        return self.scripts.unspaced < _MOSTLY

    @property
    def is_mostly_ascii(self) -> bool:
        return self.scripts.beyond_ascii < _MOSTLY
