"""Counts the words of many texts at once."""

import codecs
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import orjson

if TYPE_CHECKING:
    import numpy as np
    from msgspec import Raw
    from numpy.typing import NDArray

_WORD_CHUNK = 64
WIDE_SPACES = (0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
"""Unicode's white space beyond Latin-1, in order."""
_WIDE_IN_UTF_8 = [int.from_bytes(chr(space).encode()) for space in WIDE_SPACES]
_GAP_ESCAPES = b"bfnrt"


def count_words(texts: Sequence[str]) -> list[int]:
    """Words are runs of characters other than Unicode's white space and the control characters below the space."""
    import numpy as np

    counts: list[int] = []
    wide = np.zeros(WIDE_SPACES[-1] + 1, bool)
    wide[list(WIDE_SPACES)] = True
    # UTF-16 is nearly a copy of how Python holds text. Chunks stay in the processor's cache.
    for start in range(0, len(texts), _WORD_CHUNK):
        parts = [codecs.utf_16_le_encode(text, "replace")[0] for text in texts[start : start + _WORD_CHUNK]]
        # Each text is led by spaces and fills whole blocks of 64 characters: one integer of the bit mask.
        sizes = [len(part) // 128 + 1 for part in parts]
        pieces = [piece for part in parts for piece in (_SPACES[len(part) % 128], part)]
        units = np.frombuffer(b"".join([*pieces, b" \0"]), "<u2")
        gaps = (units <= 0x20) | (units == 0x85) | (units == 0xA0)
        # Most scripts lie outside the range of the other spaces, so few characters have to be looked up.
        near = np.flatnonzero(units - WIDE_SPACES[0] <= WIDE_SPACES[-1] - WIDE_SPACES[0])
        gaps[near] = wide[units[near]]
        starts = np.bitwise_count(np.packbits(gaps[:-1] > gaps[1:]).view(np.uint64))
        counts += np.add.reduceat(starts, np.cumsum([0, *sizes[:-1]]), dtype=np.int64).tolist()
    return counts


_SPACES = [b" \0" * (64 - used // 2) for used in range(128)]


def count_json_words(strings: Sequence["Raw"]) -> list[int]:
    """The same for sound JSON strings, with their quotes. Decoding one costs more than counting its words."""
    counts: list[int] = []
    for start in range(0, len(strings), _WORD_CHUNK):
        part = strings[start : start + _WORD_CHUNK]
        found, coded = _count_in_json(part)
        if coded:
            texts = orjson.loads(b"[%b]" % b",".join([part[place] for place in coded]))
            for place, count in zip(coded, count_words(texts), strict=True):
                found[place] = count
        counts += found
    return counts


def _count_in_json(strings: Sequence["Raw"]) -> tuple[list[int], list[int]]:
    """Also gives the places of those that spell a character by its number, whose counts may be wrong."""
    import numpy as np

    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    ends = sizes.cumsum()
    # The bit mask of the words' starts fills whole integers, and a look past any byte stays inside.
    units = np.frombuffer(b"".join([*strings, b" " * (129 - int(ends[-1]) % 64)]), np.uint8)
    escapes = _escapes(units)
    escaped = units[escapes + 1]
    coded = np.flatnonzero(np.diff(escapes[escaped == ord("u")].searchsorted(ends), prepend=0)).tolist()
    if len(coded) == len(strings):
        return [0] * len(strings), coded
    gaps = units <= 0x20
    gaps[ends - sizes] = gaps[ends - 1] = True
    _mark(gaps, escapes[_table(_GAP_ESCAPES)[escaped]], 2)
    if len(near := np.flatnonzero((units == 0xC2) | (units - 0xE1 <= 2))):
        first, second, third = (units[near + ahead].astype(np.int32) for ahead in range(3))
        _mark(gaps, near[(first == 0xC2) & ((second == 0x85) | (second == 0xA0))], 2)
        code = first << 16 | second << 8 | third
        _mark(gaps, near[np.take(_WIDE_IN_UTF_8, np.searchsorted(_WIDE_IN_UTF_8, code), mode="clip") == code], 3)
    starts = np.packbits(gaps[:-1] > gaps[1:], bitorder="little").view("<u8")
    block, inside = ends >> 6, (ends & 63).astype(np.uint64)
    before = np.bitwise_count(starts).cumsum(dtype=np.int64)[block] - np.bitwise_count(starts[block] >> inside)
    return np.diff(before, prepend=0).tolist(), coded


def _escapes(units: "NDArray[np.uint8]") -> "NDArray[np.intp]":
    """The backslashes that begin an escape: the first of a run, the third and so on."""
    import numpy as np

    found = np.flatnonzero(units == ord("\\"))
    run_starts = np.maximum.accumulate(np.where(units[found - 1] == ord("\\"), 0, found))
    return found.compress((found - run_starts) & 1 == 0)


def _mark(gaps: "NDArray[np.bool_]", starts: "NDArray[np.intp]", length: int) -> None:
    for ahead in range(length if len(starts) else 0):
        gaps[starts + ahead] = True


@cache
def _table(members: bytes) -> "NDArray[np.bool_]":
    import numpy as np

    return np.isin(np.arange(256), list(members))
