"""Splits a text into tokens as treebanks do: punctuation and clitics stand alone, and URLs and `U.S.` stay whole."""

import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np
import regex

from assayline.ledger.signals import kernels
from assayline.ledger.signals.kernels import CodePoints, Int32s, TokenHashes, TraitBits
from assayline.schemas.compiling import compiled

_Arguments = ParamSpec("_Arguments")
Returned = TypeVar("Returned")

_QUOTES = r"\p{Quotation_Mark}`´"
_TRAITS = {
    kernels.SPACE: r"\s\x1c-\x1f",
    kernels.LETTER: r"\p{L}",
    kernels.UPPER: r"\p{Lu}",
    kernels.DIGIT: "0-9",
    kernels.WORDLY: r"^\p{P}\p{Cc}$+<=>^`|~´",
    kernels.EDGE: _QUOTES + r"\p{Ps}\p{Pe}[\p{Terminal_Punctuation}--.]¿¡…<>_#*&·–—",
    kernels.QUOTE: _QUOTES,
    kernels.ICON: r"\p{So}",
    kernels.CURRENCY: r"\p{Sc}",
    kernels.DASH: r"\-–—~",
    kernels.TERMINAL: r"\p{Sentence_Terminal}",
    kernels.UNSPACED: r"\p{L}&&[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Line_Break=Complex_Context}]",
}
_LAST_PLANES = 0x20000
"""From here on, what is assigned is nearly all Han."""
_ABBREVIATIONS = (
    "Mr Mrs Ms Dr Prof Rev Gen Gov Sen Rep Adm St Mt Jr Messrs Inc Ltd Co co Corp Bros vs e.g i.e a.m p.m "
    "Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec Calif Fla Mass Mich Minn Wash"
)


class TextTokens(NamedTuple):
    hashes: TokenHashes
    lengths: Int32s
    traits: TraitBits


def fast(kernel: Callable[_Arguments, Returned]) -> Callable[_Arguments, Returned]:
    return compiled(kernels.ENTRIES, kernels.HELPERS)[kernel]  # type: ignore[return-value]


@cache
def character_traits() -> TraitBits:
    """The traits of each code point."""
    traits = np.zeros(sys.maxunicode + 1, np.uint16)
    traits[_LAST_PLANES:] = kernels.WORDLY
    traits[_LAST_PLANES : 2 * _LAST_PLANES] |= kernels.LETTER | kernels.UNSPACED
    characters = "".join(map(chr, range(_LAST_PLANES)))
    for trait, members in _TRAITS.items():
        for run in regex.finditer(f"[{members}]+", characters, regex.V1):
            traits[run.start() : run.end()] |= trait
    return traits


def code_points(text: str) -> CodePoints:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def _split(text: CodePoints, abbreviations: TokenHashes) -> TextTokens:
    size = len(text)
    hashes, lengths, traits = np.empty(size, np.uint64), np.empty(size, np.int32), np.empty(size, np.uint16)
    cuts = np.zeros(size + 1, np.uint16)
    count = fast(kernels.tokenize)(text, character_traits(), abbreviations, cuts, hashes, lengths, traits)
    return TextTokens(hashes[:count], lengths[:count], traits[:count])


@cache
def hashes_of(words: str) -> TokenHashes:
    return _split(code_points(words), np.empty(0, np.uint64)).hashes


def tokens_of(text: CodePoints) -> TextTokens:
    return _split(text, hashes_of(_ABBREVIATIONS))
