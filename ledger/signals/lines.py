"""Signals of a text's lines. The papers each mean something else by a line, and each signal follows its paper."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from assayline.ledger.signals import kernels
from assayline.ledger.signals.catalog import C4Signals, DuplicateSignals, FilledLineSignals, MarkedLineSignals
from assayline.ledger.signals.document import MeasuredText
from assayline.ledger.signals.tokens import character_traits, code_points, fast, tokens_of

_SHORT_LINE = 30
_LINE_BREAKS, _PARAGRAPH_BREAKS = re.compile("\n\n*"), re.compile("\n\n\n*")
_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
_FEWEST_WORDS, _LONGEST_WORD = 3, 1000
_NOTICES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")


@cache
def _terminals() -> frozenset[str]:
    """The marks that end a sentence in any script."""
    return frozenset(map(chr, np.flatnonzero(character_traits() & kernels.TERMINAL).tolist()))


def _repeats(parts: Sequence[str]) -> tuple[int, int]:
    """How many parts are copies of an earlier one, and their characters."""
    distinct = set(parts)
    if len(distinct) == len(parts):
        return 0, 0
    return len(parts) - len(distinct), sum(map(len, parts)) - sum(map(len, distinct))


def _with_plain_breaks(text: str) -> str:
    """A file saved on Windows measures as any other."""
    return text.replace("\r\n", "\n") if "\r" in text else text


def marked_line_signals(document: MeasuredText) -> MarkedLineSignals:
    lines = document.lines or [""]
    bullets = sum([line.startswith(("•", "-")) for line in lines])
    ellipses = sum([line.endswith(("...", "…")) for line in lines])
    return MarkedLineSignals(bullets / len(lines), ellipses / len(lines))


def filled_line_signals(document: MeasuredText) -> FilledLineSignals:
    text, terminals = _with_plain_breaks(document.text), _terminals()
    lines = [line for line in text.split("\n") if line and not line.isspace()]
    if not lines:
        return FilledLineSignals(0, None, 0)
    repeated = _repeats(lines)[1] / (len(text) - text.count("\n"))
    # Thirty Han characters are no short line, and Thai ends a sentence with no mark.
    if not document.has_words:
        return FilledLineSignals(None, None, repeated)
    punctuated = sum([line[-1] in terminals for line in lines])
    short = sum([len(line) <= _SHORT_LINE for line in lines])
    return FilledLineSignals(punctuated / len(lines), short / len(lines), repeated)


def duplicate_signals(document: MeasuredText) -> DuplicateSignals:
    text, shares = _with_plain_breaks(document.text), list[float]()
    for parts in (_LINE_BREAKS.split(text), _PARAGRAPH_BREAKS.split(text.strip())):
        copies, characters = _repeats(parts)
        shares += [copies / len(parts), characters / (len(text) or 1)]
    return DuplicateSignals(*shares)


def _as_prose(line: str) -> str | None:
    """The line less its citation marks, if C4 takes it for prose."""
    prose = _CITATION.sub("", line) if "[" in line else line
    if not prose or not (prose[-1] in "\"'" or prose[-1] in _terminals()) or prose.endswith("..."):
        return None
    if len(line.split(maxsplit=_FEWEST_WORDS - 1)) < _FEWEST_WORDS:
        return None
    return None if len(line) > _LONGEST_WORD and max(map(len, line.split())) > _LONGEST_WORD else prose


def c4_signals(document: MeasuredText) -> C4Signals | None:
    if not document.has_words:
        return None
    kept, lorem, braces = [], 0, 0
    for line in filter(None, map(_as_prose, document.lines)):
        lowered = line.lower()
        lorem += "lorem ipsum" in lowered
        if "javascript" not in lowered:
            braces += "{" in line
            if not any(map(lowered.__contains__, _NOTICES)):
                kept.append(line)
    _, lengths, traits = tokens_of(code_points("\n".join(kept)))
    return C4Signals(fast(kernels.count_sentences)(lengths, traits), lorem, braces)
