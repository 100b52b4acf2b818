"""Writes selectors that survive a terminal, the clipboard and YAML, whatever the corpus holds."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

from assayline.ledger.selectors.sql import literal

_WILDCARD = re.compile(r"[%_]")


class TextColumn(NamedTuple):
    name: str
    nested: bool = False
    """Whether it may hold a list or an object, which a selector searches as JSON."""
    escapes: Literal["none", "json", "ascii"] = "none"
    """How a passage is written in it. JSON that a table holds as text may escape all that is not ASCII."""

    @property
    def sql(self) -> str:
        return f"{self.name}::VARCHAR" if self.nested else self.name

    def written(self, passage: str) -> str:
        return passage if self.escapes == "none" else json.dumps(passage, ensure_ascii=self.escapes == "ascii")[1:-1]


def constant(text: str) -> str:
    """The text in SQL. A character that would be invisible, or act on a terminal, is given by its number."""
    parts: list[str] = []
    for printable, run in groupby(text, str.isprintable):
        characters = "".join(run)
        parts += [literal(characters)] if printable else [f"chr({ord(character)})" for character in characters]
    return f"({' || '.join(parts)})" if len(parts) > 1 else parts[0] if parts else "''"


def containing(column: str, part: str) -> str:
    if _WILDCARD.search(part):
        return f"strpos({column}, {constant(part)}) > 0"
    return f"{column} LIKE {constant(f'%{part}%')}"


def containing_any(column: str, parts: Iterable[str]) -> str:
    either = "|".join("".join(rf"\x{{{ord(character):x}}}" for character in part) for part in parts)
    return f"regexp_matches({column}, '{either}')"


def under(site: str) -> str:
    """The hosts below a registrable domain."""
    if _WILDCARD.search(site):
        return f"ends_with(domain, {constant(f'.{site}')})"
    return f"domain LIKE {constant(f'%.{site}')}"


def as_yaml(selector: str) -> str:
    """What to put after `selector: `. Selectors are printable, so JSON's quoting is YAML's too."""
    plain = selector[:1].isalpha() and not re.search(r":\s|\s#|:$", selector)
    return selector if plain else json.dumps(selector, ensure_ascii=False)
