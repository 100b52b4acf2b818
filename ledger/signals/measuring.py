"""Works out the signals that are asked for, and loads what they need only when there is a text to measure."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from assayline.ledger.signals import catalog
from assayline.ledger.signals.catalog import SIGNALS, SignalGroup, SignalValue

if TYPE_CHECKING:
    from assayline.ledger.signals.document import MeasuredText


@cache
def _measurers() -> dict[SignalGroup, Callable[["MeasuredText"], Sequence[SignalValue] | None]]:
    from assayline.ledger.signals import language, lines, personal, words

    return {
        catalog.WordSignals: words.word_signals,
        catalog.StopWordSignals: words.stop_word_signals,
        catalog.NgramSignals: words.ngram_signals,
        catalog.MarkedLineSignals: lines.marked_line_signals,
        catalog.FilledLineSignals: lines.filled_line_signals,
        catalog.DuplicateSignals: lines.duplicate_signals,
        catalog.C4Signals: lines.c4_signals,
        catalog.LanguageSignals: lambda document: language.language_signals(document.text),
        catalog.PersonalSignals: lambda document: personal.personal_signals(document.text),
    }


def measure(texts: Sequence[str | None], names: Sequence[str]) -> list[list[SignalValue]]:
    """For each signal, its value on each text. It is None where there is no text, or it does not apply."""
    if all(text is None for text in texts):
        return [[None] * len(texts) for _ in names]
    from assayline.ledger.signals.document import MeasuredText

    signals, measurers = [SIGNALS[name] for name in names], _measurers()
    found: dict[SignalGroup, list[Sequence[SignalValue] | None]] = {signal.group: [] for signal in signals}
    for text in texts:
        document = None if text is None else MeasuredText(text)
        for group, values in found.items():
            values.append(measurers[group](document) if document else None)
    return [[values[signal.place] if values else None for values in found[signal.group]] for signal in signals]
