"""Signals of a text's words. A text whose script has no spaces gets none."""

import numpy as np

from assayline.ledger.signals import kernels
from assayline.ledger.signals.catalog import NgramSignals, StopWordSignals, WordSignals
from assayline.ledger.signals.document import MeasuredText
from assayline.ledger.signals.language import SURE, identifier
from assayline.ledger.signals.tokens import fast, hashes_of

_STOP_WORDS = "the be to of and that have with"
_ENOUGH_STOP_WORDS = 2
_ACCENTED = 0.01
"""English has a smaller share of letters beyond ASCII than this."""
_TELLING_TOKENS = 50
_TELLING_CHARACTERS = 500
_LONGEST_NGRAM = 10


def word_signals(document: MeasuredText) -> WordSignals | None:
    if not document.has_words:
        return None
    text, (_, lengths, traits) = document.text, document.tokens
    if not (tokens := len(lengths)):
        return WordSignals(0, None, None, None, None, None)
    words, characters, alphabetic = fast(kernels.count_tokens)(lengths, traits)
    return WordSignals(
        n_plain_words=words,
        mean_word_length=characters / words if words else None,
        alpha_word_share=alphabetic / tokens,
        hash_ratio=text.count("#") / tokens,
        ellipsis_ratio=(text.count("...") + text.count("…")) / tokens,
        newline_ratio=text.count("\n") / tokens,
    )


def stop_word_signals(document: MeasuredText) -> StopWordSignals | None:
    """The stop words are English, so their lack says nothing of a text in another language."""
    if not document.is_mostly_ascii:
        return None
    found = fast(kernels.count_present)(document.tokens.hashes, hashes_of(_STOP_WORDS))
    return None if found < _ENOUGH_STOP_WORDS and _is_foreign(document) else StopWordSignals(found)


def _is_foreign(document: MeasuredText) -> bool:
    """The model takes longer than all other signals together, so it is asked last, and of the text's middle only."""
    if document.scripts.beyond_ascii > _ACCENTED:
        return True
    if len(document.tokens.hashes) < _TELLING_TOKENS:
        return False
    start = max(0, len(document.text) - _TELLING_CHARACTERS) // 2
    language, probability = identifier().classify(document.text[start : start + _TELLING_CHARACTERS])
    return language not in ("en", "zxx") and probability >= SURE


def ngram_signals(document: MeasuredText) -> NgramSignals | None:
    if not document.has_words:
        return None
    hashes, lengths, _ = document.tokens
    table, counts = np.empty(4 << len(hashes).bit_length(), np.int32), np.empty(len(hashes), np.int32)
    found = np.zeros(_LONGEST_NGRAM + 1, np.int64)
    fast(kernels.repeated_characters)(hashes, lengths, hashes.copy(), table, counts, found)
    return NgramSignals(*(found[2:] / (len(document.text) or 1)).tolist())
