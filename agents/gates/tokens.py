"""How the text gates cut a text into tokens."""

import unicodedata
from functools import cache

import regex

_ASCII = bytes(ord(char.lower()) if char.isalnum() else 32 for char in map(chr, range(128))).ljust(256)
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


@cache
def token_pattern() -> regex.Pattern[str]:
    """A run of letters, marks and digits, or one character of a script that is written without spaces."""
    return regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+|[{_UNSPACED}]", regex.VERSION1)


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def tokens_of(text: str) -> list[str]:
    if text.isascii():
        # The same tokens as below, several times faster.
        return text.encode().translate(_ASCII).decode().split()
    return token_pattern().findall(fold(text))
