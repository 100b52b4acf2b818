"""Reduces a record's answer to a few hundred bytes, by which two answers can be compared.

A sketch is a MinHash of a text's token bigrams: two sketches agree in about the share of places that the texts have
bigrams in common. Sketches are stored in the suite log, so nothing here may hash differently in a later release.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from zlib import crc32

import numpy as np
import orjson
from numpy.typing import NDArray

from assayline.agents.gates.novelty.hashing import Prepared
from assayline.agents.gates.novelty.kept import KeptAnswer
from assayline.agents.gates.novelty.words import content_words, hash_of, share_a_word, spelt_out
from assayline.agents.gates.tokens import spaced
from assayline.ledger.signals.linear import finder
from assayline.schemas.example import Example, ToolCall, Turn

PLACES = 48
CLOSE = 0.75
"""Two answers are close if their sketches agree in more than this share of places."""
_MAX_GRAMS = 2048
_SHORT_TOKENS = 12
_VERDICTS = frozenset(content_words("yes no not true false correct incorrect right wrong answer final option boxed"))
_NUMBER = re.compile(r"[-\d](?:(?<=\d)|(?<![\w)]-)(?=\d))\d*(?:[.,]\d+)*")
_has_a_digit = finder(r"\d")
_FACTORS = np.array([hash_of(str(place)) | 1 for place in range(PLACES)], np.uint64)[:, None]
_HALF = np.uint64(32)
_PLACE_NUMBERS = np.arange(PLACES, dtype=np.uint64) << _HALF


def answer_of(example: Example) -> KeptAnswer | None:
    if example.reply is None:
        # A problem that comes with nothing but its right result has that for an answer.
        if example.answer is None:
            return None
        return KeptAnswer(hash_of(str(example.label), *spelt_out(example.answer)), "", "", "", False)
    turns = example.turns
    asked = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0)
    reply, rejected = _said(turns[asked:]), _said(example.rejected or ())
    calls = [_call(call) for turn in (*turns, *(example.rejected or ())) for call in turn.calls]
    exact = [str(example.label), str(example.rejected is None), *calls, *_numbers(reply), "", *_numbers(rejected)]
    tokens = spaced(reply).split()
    sides = _sketch(spaced(_said(turns[:asked])).split()), _sketch(spaced(rejected).split())
    if len(tokens) <= _SHORT_TOKENS and len(set(content_words(reply)) - _VERDICTS) <= 2:
        return KeptAnswer(hash_of(*exact, *(spelt_out(reply) or [reply.strip()])), "", *sides, False)
    on_topic = share_a_word(example.request[-2000:], reply[:300])
    return KeptAnswer(hash_of(*exact), _sketch(tokens), *sides, on_topic)


def agreement(ours: KeptAnswer, theirs: KeptAnswer) -> float:
    """From 0 to 1, for the side on which they agree least."""
    if ours.exact != theirs.exact:
        return 0.0
    sides = (ours.reply, theirs.reply), (ours.history, theirs.history), (ours.rejected, theirs.rejected)
    return min(_share(*side) for side in sides)


def as_tokens(sketch: str, salt: int) -> Prepared:
    """A text for the index, whose edit distance ratio to another of the same salt is the share of unequal places."""
    return Prepared(_stirred((_values(sketch).astype(np.uint64) | _PLACE_NUMBERS) ^ np.uint64(salt)).tobytes())


def _share(ours: str, theirs: str) -> float:
    if ours == theirs or not ours or not theirs:
        return float(ours == theirs)
    return int(np.count_nonzero(_values(ours) == _values(theirs))) / PLACES


def _values(sketch: str) -> NDArray[np.uint32]:
    return np.frombuffer(b64decode(sketch), "<u4")


def _sketch(tokens: Sequence[bytes]) -> str:
    if not tokens:
        return ""
    hashes = np.fromiter(map(crc32, [b"", *tokens, b""]), np.uint64, len(tokens) + 2)
    grams = _stirred(hashes[:-1] << _HALF | hashes[1:])
    if len(grams) > _MAX_GRAMS:
        grams = np.unique(grams)[:_MAX_GRAMS]
    return b64encode(((_FACTORS * grams).min(axis=1) >> 16).astype("<u4").tobytes()).decode()


def _stirred(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    words = (words ^ words >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return words ^ words >> _HALF


def _said(turns: Sequence[Turn]) -> str:
    spoken = [turn for turn in turns if turn.role == "assistant"]
    return "\n".join([part for turn in spoken for part in (turn.reasoning, turn.text, *map(_call, turn.calls)) if part])


def _call(call: ToolCall) -> str:
    try:
        return f"{call.name} {orjson.dumps(orjson.loads(call.arguments), option=orjson.OPT_SORT_KEYS).decode()}"
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return f"{call.name} {call.arguments}"


def _numbers(text: str) -> list[str]:
    """Those that it has, and then the last, which is most often its result."""
    numbers = _NUMBER.findall(text) if _has_a_digit(text) else []
    return [*sorted(set(numbers)), *numbers[-1:]]
