"""The name and type of every signal. Those in one class are worked out together. This file imports nothing heavy."""

from typing import NamedTuple, get_args

VERSION = 1
"""Raise it when any signal changes its value on any text: findings that read a signal then start a new series."""


class WordSignals(NamedTuple):
    n_plain_words: int
    mean_word_length: float | None
    alpha_word_share: float | None
    hash_ratio: float | None
    ellipsis_ratio: float | None
    newline_ratio: float | None


class StopWordSignals(NamedTuple):
    n_stop_words: int


class MarkedLineSignals(NamedTuple):
    bullet_line_share: float
    ellipsis_line_share: float


class FilledLineSignals(NamedTuple):
    punctuated_line_share: float | None
    short_line_share: float | None
    dup_filled_line_char_share: float


class DuplicateSignals(NamedTuple):
    dup_line_share: float
    dup_line_char_share: float
    dup_paragraph_share: float
    dup_paragraph_char_share: float


class NgramSignals(NamedTuple):
    top_2gram_char_share: float
    top_3gram_char_share: float
    top_4gram_char_share: float
    dup_5gram_char_share: float
    dup_6gram_char_share: float
    dup_7gram_char_share: float
    dup_8gram_char_share: float
    dup_9gram_char_share: float
    dup_10gram_char_share: float


class C4Signals(NamedTuple):
    n_c4_sentences: int
    n_c4_lorem_lines: int
    n_c4_brace_lines: int


class LanguageSignals(NamedTuple):
    detected_language: str
    detected_language_score: float


class PersonalSignals(NamedTuple):
    n_emails: int
    n_phones: int
    n_cards: int
    n_ibans: int
    n_ssns: int
    n_ips: int


SignalValue = int | float | str | None
SignalGroup = type[tuple[SignalValue, ...]]


class Signal(NamedTuple):
    group: SignalGroup
    place: int
    value_type: type


SIGNALS = {
    name: Signal(group, place, (get_args(hint) or [hint])[0])
    for group in (
        WordSignals,
        StopWordSignals,
        MarkedLineSignals,
        FilledLineSignals,
        DuplicateSignals,
        NgramSignals,
        C4Signals,
        LanguageSignals,
        PersonalSignals,
    )
    for place, (name, hint) in enumerate(group.__annotations__.items())
}
