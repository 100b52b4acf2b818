"""How the text gates cut a text into tokens."""

import re
import unicodedata
from functools import cache

import regex

_ASCII = bytes(ord(char.lower()) if char.isalnum() else 32 for char in map(chr, range(128)))
_BYTES = _ASCII + bytes(range(128, 256))
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f][^a-z]*")
_MOST_CHARACTERS = 50_000
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


@cache
def token_pattern() -> regex.Pattern[str]:
    """A run of letters, marks and digits, or one character of a script that is written without spaces."""
    return regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+|[{_UNSPACED}]", regex.VERSION1)


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class _Spacing(dict[int, str]):
    """For `str.translate`: a character with the spaces that the token pattern would put around it, or in its place."""

    def __missing__(self, code: int) -> str:
        if len(self) > _MOST_CHARACTERS:
            self.clear()
        character = chr(code)
        self[code] = written = (" ", character, f" {character} ")[len(token_pattern().findall(2 * character))]
        return written


_SPACING = _Spacing()


def spaced(text: str) -> bytes:
    """What `token_pattern` finds in the folded text, in UTF-8 with spaces between. This is several times faster."""
    if not text.isascii():
        text = _BEYOND_ASCII.sub(lambda run: run[0].translate(_SPACING), fold(text))
    return text.encode().translate(_BYTES)


def tokens_of(text: str) -> list[str]:
    return spaced(text).decode().split()
