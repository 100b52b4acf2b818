import random

from py3langid.langid import LanguageIdentifier

from assayline.ledger.signals import language_model
from assayline.ledger.signals.language import identifier

WORDS = "the weather is mild dnes je pekné počasie сегодня тепло 今天天气很好 hoy hace calor 42 😀"


def test_compiled_scores_are_exactly_py3langids(monkeypatch):
    monkeypatch.setattr(language_model, "PATIENCE_BYTES", -1)
    chance, model = random.Random(0), identifier()
    for size in (0, 1, 2, 5, 50, 700) * 5:
        text = " ".join(chance.choices(WORDS.split(), k=size)).encode()
        assert model._raw_score(text).tolist() == LanguageIdentifier._raw_score(model, text).tolist()
