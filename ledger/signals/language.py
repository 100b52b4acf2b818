"""The language of a text, by py3langid."""

import re
from functools import cache
from typing import Protocol, cast

from assayline.ledger.signals.catalog import LanguageSignals

SURE = 0.6
_READ = 4000
_FEWEST_BYTES = 40
_NOT_PROSE = re.compile(r"`[^`\n]+`|\w\(.*|https?://\S+|^(?:\t|    ).*|^[^\n=;{}<>_\\]*+[=;{}<>_\\].*", re.MULTILINE)
_NOT_LETTERS = re.compile(r"[\W\d]+")


class LanguageModel(Protocol):
    nb_classes: list[str]

    def classify(self, text: str) -> tuple[str, float]: ...

    def rank(self, text: str) -> list[tuple[str, float]]: ...


@cache
def identifier() -> LanguageModel:
    from py3langid.langid import MODEL_FILE

    from assayline.ledger.signals.language_model import CompiledIdentifier

    return cast(LanguageModel, CompiledIdentifier.from_model_file(MODEL_FILE, norm_probs=True))


def _telling(text: str) -> str | None:
    # The start of nearly every text has letters enough.
    for part in (text[: 3 * _FEWEST_BYTES], text):
        if len(_NOT_LETTERS.sub("", part).encode(errors="replace")) >= _FEWEST_BYTES:
            return text
    return None


def prose_in(text: str) -> str | None:
    """Code, formulas and a few words are in no language that can be told."""
    return _telling(_NOT_PROSE.sub("", text[:_READ]).strip())


def language_signals(text: str) -> LanguageSignals | None:
    # A web page is often one line, which a single semicolon would make look like code.
    start = _telling(text[:_READ])
    return LanguageSignals(*identifier().classify(start)) if start else None
