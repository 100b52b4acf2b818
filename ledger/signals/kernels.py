"""The inner loops over a text's characters and tokens, in the subset of Python that numba compiles.

They allocate nothing. numba renews its cache only when this file changes, so their constants stand here too.
"""

import numpy as np
from numpy.typing import NDArray

CodePoints = NDArray[np.uint32]
TraitBits = NDArray[np.uint16]
TokenHashes = NDArray[np.uint64]
Int32s = NDArray[np.int32]

# The traits of a character. A token has those of all its characters.
SPACE, LETTER, UPPER, DIGIT, WORDLY, EDGE, QUOTE, ICON, CURRENCY, DASH, TERMINAL, UNSPACED = (1 << n for n in range(12))
STARTS_LINE = 1 << 12
"""A trait of tokens only."""

_DOT, _COMMA, _HYPHEN, _PLUS, _PERCENT, _EQUALS, _SLASH, _COLON, _ELLIPSIS = map(ord, ".,-+%=/:…")
_APOSTROPHE, _CURLY_APOSTROPHE, _NEWLINE, _STAR, _CARET, _LESS, _MORE = map(ord, "'’\n*^<>")
_LOWER_CASE, _D, _M, _N, _S, _T, _E, _L, _R, _V = map(ord, " dmnstelrv")
_SEED, _PRIME, _HALF = np.uint64(0xCBF29CE484222325), np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def _mixed(hash: np.uint64, more: np.uint64) -> np.uint64:
    product = (hash ^ more) * _PRIME
    return product ^ (product >> _HALF)


def _is_among(text: CodePoints, start: int, end: int, known: TokenHashes) -> bool:
    hash = _SEED
    for at in range(start, end):
        hash = _mixed(hash, np.uint64(text[at]))
    for other in known:  # noqa: SIM110 - numba compiles no generator.
        if other == hash:
            return True
    return False


def _opening(text: CodePoints, traits: TraitBits, start: int, end: int) -> int:
    """The length of the mark that `text[start:end]` opens with, or 0. It has two characters at least."""
    first = text[start]
    if first == _DOT:
        at = start
        while at < end and text[at] == _DOT:
            at += 1
        return at - start if at - start > 1 else 0
    if first == _PLUS:
        return 0 if traits[text[start + 1]] & DIGIT else 1
    return 1 if traits[first] & (EDGE | ICON | CURRENCY) or first in (_PERCENT, _EQUALS) else 0


def _closing(text: CodePoints, traits: TraitBits, start: int, end: int, abbreviations: TokenHashes) -> int:
    """The length of the mark or clitic that `text[start:end]` closes with, or 0. It has two characters at least."""
    last, before = text[end - 1], text[end - 2]
    if last == _DOT:
        at = end
        while at > start and text[at - 1] == _DOT:
            at -= 1
        if end - at > 1:
            return end - at
        if traits[before] & UPPER:
            return 1 if end - start > 2 and traits[text[end - 3]] & UPPER else 0
        if traits[before] & LETTER and end - start < 8:
            return 0 if end - start == 2 or _is_among(text, start, end - 1, abbreviations) else 1
        return 1
    if traits[last] & (EDGE | ICON):
        return 1
    if traits[before] & DIGIT:
        return 1 if traits[last] & CURRENCY or last in (_PERCENT, _PLUS) else 0
    if before in (_APOSTROPHE, _CURLY_APOSTROPHE) and end - start > 2:
        if last | _LOWER_CASE in (_S, _D, _M):
            return 2
        return 3 if last == _T and text[end - 3] == _N else 0
    if end - start > 3 and text[end - 3] in (_APOSTROPHE, _CURLY_APOSTROPHE):
        return 3 if (last == _E and before in (_R, _V)) or (last == _L and before == _L) else 0
    return 0


def _is_address(text: CodePoints, traits: TraitBits, start: int, end: int) -> bool:
    """Whether it starts like a URL: a scheme, or a name, a dot and a few small letters."""
    letters = -1
    for at in range(start, end):
        if text[at] in (_SLASH, _COLON):
            return letters > 1 or (text[at] == _COLON and at + 2 < end and text[at + 1] == text[at + 2] == _SLASH)
        if text[at] == _DOT:
            letters = 0 if at > start and text[at - 1] != _DOT else -1
        else:
            letters = letters + 1 if letters >= 0 and traits[text[at]] & (LETTER | UPPER) == LETTER else -1
    return letters > 1


def _cut_inside(text: CodePoints, traits: TraitBits, start: int, end: int, cuts: TraitBits) -> None:
    for at in range(start + 1, end - 1):
        sign, before, after = text[at], traits[text[at - 1]], traits[text[at + 1]]
        if sign == _DOT and _DOT in (text[at - 1], text[at + 1]):
            cuts[at] |= text[at - 1] != _DOT
            cuts[at + 1] |= text[at + 1] != _DOT
            continue
        if sign == _DOT:
            splits = (before & (LETTER | UPPER) == LETTER or before & QUOTE != 0) and after & (UPPER | QUOTE) != 0
        elif after & LETTER and (traits[sign] & DASH or sign in (_SLASH, _COLON, _EQUALS, _LESS, _MORE)):
            splits = before & (LETTER | DIGIT) != 0
        elif sign in (_HYPHEN, _PLUS, _STAR, _CARET):
            splits = before & after & DIGIT != 0
            if sign == _HYPHEN == text[at + 1] and at + 2 < end and before & traits[text[at + 2]] & LETTER:
                cuts[at] = cuts[at + 2] = 1
        elif sign == _COMMA:
            splits = before & after & LETTER != 0
        else:
            splits = sign == _ELLIPSIS or traits[sign] & ICON != 0
        if splits:
            cuts[at] = cuts[at + 1] = 1


def _cut(
    text: CodePoints, traits: TraitBits, start: int, end: int, abbreviations: TokenHashes, cuts: TraitBits
) -> None:
    """Marks where tokens start in a run of characters that has no space."""
    while end - start > 1:
        size = _opening(text, traits, start, end)
        if not size:
            break
        start += size
        cuts[start] = 1
    while end - start > 1:
        size = _closing(text, traits, start, end, abbreviations)
        if not size:
            break
        end -= size
        cuts[end] = 1
    if not _is_address(text, traits, start, end):
        _cut_inside(text, traits, start, end, cuts)


def tokenize(
    text: CodePoints,
    traits: TraitBits,
    abbreviations: TokenHashes,
    cuts: TraitBits,
    hashes: TokenHashes,
    lengths: Int32s,
    token_traits: TraitBits,
) -> int:
    """Fills the last three with a place for each token, and gives their number. `cuts` starts as zeros."""
    count = at = 0
    line = STARTS_LINE
    while at < len(text):
        if traits[text[at]] & SPACE:
            line |= STARTS_LINE if text[at] == _NEWLINE else 0
            at += 1
            continue
        end, common = at, LETTER
        while end < len(text) and not traits[text[end]] & SPACE:
            common &= traits[text[end]]
            end += 1
        if not common:
            _cut(text, traits, at, end, abbreviations, cuts)
        while at < end:
            start, hash, seen = at, _SEED, line
            while at < end and (at == start or not cuts[at]):
                hash = _mixed(hash, np.uint64(text[at]))
                seen |= traits[text[at]]
                at += 1
            hashes[count], lengths[count], token_traits[count] = hash, at - start, seen
            count, line = count + 1, 0
    return count


def count_letters(text: CodePoints, traits: TraitBits) -> tuple[int, int, int]:
    """All letters, those beyond ASCII, and those of scripts that put no space between words."""
    letters = foreign = unspaced = 0
    for sign in text:
        is_letter = traits[sign] & LETTER != 0
        letters += is_letter
        foreign += is_letter & (sign > 127)
        unspaced += traits[sign] & UNSPACED != 0
    return letters, foreign, unspaced


def count_tokens(lengths: Int32s, token_traits: TraitBits) -> tuple[int, int, int]:
    """The tokens that are more than punctuation, their characters, and the tokens that hold a letter."""
    words = characters = alphabetic = 0
    for at in range(len(lengths)):
        if token_traits[at] & WORDLY:
            words += 1
            characters += lengths[at]
        alphabetic += token_traits[at] & LETTER != 0
    return words, characters, alphabetic


def count_present(hashes: TokenHashes, wanted: TokenHashes) -> int:
    present = 0
    for word in wanted:
        for hash in hashes:
            if hash == word:
                present += 1
                break
    return present


def count_sentences(lengths: Int32s, token_traits: TraitBits) -> int:
    """A sentence starts with each line, and at the first word after a mark that ends one."""
    sentences, ended = 0, False
    for at in range(len(lengths)):
        if token_traits[at] & STARTS_LINE or (ended and token_traits[at] & (WORDLY | CURRENCY)):
            sentences, ended = sentences + 1, False
        if lengths[at] == 1 and token_traits[at] & TERMINAL:
            ended = True
    return sentences


def _first_place(grams: TokenHashes, at: int, table: Int32s) -> int:
    """Where the n-gram at `at` was first seen. It is entered in the table if it is new."""
    slot = int(grams[at] >> _HALF) & (len(table) - 1)
    while table[slot] >= 0 and grams[table[slot]] != grams[at]:
        slot = (slot + 1) & (len(table) - 1)
    if table[slot] < 0:
        table[slot] = at
    return int(table[slot])


def _characters(lengths: Int32s, start: int, count: int) -> int:
    total = 0
    for at in range(start, start + count):
        total += lengths[at]
    return total


def repeated_characters(
    hashes: TokenHashes, lengths: Int32s, grams: TokenHashes, table: Int32s, counts: Int32s, found: NDArray[np.int64]
) -> None:
    """Sets `found[n]` to the characters in the commonest n-gram for n of 2 to 4, and in repeated ones from 5 on.

    `grams` starts as a copy of `hashes`. The size of `table` is a power of two, and more than theirs.
    """
    for size in range(2, min(len(found), len(hashes) + 1)):
        places = len(hashes) - size + 1
        for at in range(places):
            grams[at] = _mixed(grams[at] * _PRIME, hashes[at + size - 1])
        table.fill(-1)
        if size < 5:
            counts.fill(0)
            for at in range(places):
                counts[_first_place(grams, at, table)] += 1
            top = 0
            for at in range(places):
                top = at if counts[at] > counts[top] else top
            found[size] = counts[top] * (_characters(lengths, top, size) + size - 1)
            continue
        at = 0
        while at < places:
            if _first_place(grams, at, table) == at:
                at += 1
            else:
                found[size] += _characters(lengths, at, size)
                at += size


HELPERS = (_mixed, _is_among, _opening, _closing, _is_address, _cut_inside, _cut, _first_place, _characters)
ENTRIES = (tokenize, count_letters, count_tokens, count_present, count_sentences, repeated_characters)
