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

    Bits = NDArray[np.uint64]

_WORD_CHUNK = 128
WIDE_SPACES = (0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
"""Unicode's white space beyond Latin-1, in order."""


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
    # Each mask has a bit for each of `units` and fills whole integers. A look past any of them stays inside.
    padded = np.frombuffer(b"".join([*strings, b" " * (130 - int(ends[-1]) % 64)]), np.uint8)
    units, following = padded[:-2], padded[1:-1]
    escapes = _bits(units == ord("\\"))
    if (escapes & _moved_on(escapes)).any():
        escapes = _bits(_begins_escape(units))
    numbered = escapes & _bits(following == ord("u"))
    coded = np.flatnonzero(_count_up_to(numbered, ends)).tolist() if numbered.any() else []
    if len(coded) == len(strings):
        return [0] * len(strings), coded
    gaps = units <= 0x20
    gaps[ends - sizes] = gaps[ends - 1] = True
    if len(near := ((units == 0xC2) | (units - 0xE1 <= 2)).nonzero()[0]):
        code = np.ndarray(len(units) - 1, ">u4", padded, strides=(1,))[near] >> 8
        _mark(gaps, near[(code >> 8 == 0xC285) | (code >> 8 == 0xC2A0)], 2)
        _mark(gaps, near[_wide_in_utf_8().take(_wide_in_utf_8().searchsorted(code), mode="clip") == code], 3)
    # Of the escapes that are left, b, f, n, r and t are gaps, and the quote, slash and backslash are not.
    escapes &= _bits(following >= ord("b"))
    between = _bits(gaps) | escapes | _moved_on(escapes)
    return _count_up_to(_moved_on(between) & ~between, ends).tolist(), coded


def _bits(mask: "NDArray[np.bool_]") -> "Bits":
    import numpy as np

    return np.packbits(mask, bitorder="little").view("<u8")


def _moved_on(bits: "Bits") -> "Bits":
    """Each bit says what the one before it said."""
    import numpy as np

    moved = bits << np.uint64(1)
    moved[1:] |= bits[:-1] >> np.uint64(63)
    return moved


def _count_up_to(bits: "Bits", ends: "NDArray[np.int64]") -> "NDArray[np.int64]":
    """How many bits are set from each end to the next."""
    import numpy as np

    block, inside = ends >> 6, (ends & 63).astype(np.uint64)
    counts: NDArray[np.int64] = np.bitwise_count(bits).cumsum(dtype=np.int64)[block]
    counts -= np.bitwise_count(bits[block] >> inside)
    counts[1:] -= counts[:-1].copy()
    return counts


def _begins_escape(units: "NDArray[np.uint8]") -> "NDArray[np.bool_]":
    """The backslashes that begin an escape: the first of a run, the third and so on."""
    import numpy as np

    begins: NDArray[np.bool_] = units == ord("\\")
    found = begins.nonzero()[0]
    begins[found] = (found - np.maximum.accumulate(np.where(begins[found - 1], 0, found))) & 1 == 0
    return begins


def _mark(gaps: "NDArray[np.bool_]", starts: "NDArray[np.intp]", length: int) -> None:
    for ahead in range(length if len(starts) else 0):
        gaps[starts + ahead] = True


@cache
def _wide_in_utf_8() -> "NDArray[np.uint32]":
    import numpy as np

    return np.array([int.from_bytes(chr(space).encode()) for space in WIDE_SPACES], np.uint32)
