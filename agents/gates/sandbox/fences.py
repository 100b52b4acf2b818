"""The fenced blocks of a Markdown text, outside its reasoning."""

import re
import textwrap
from typing import NamedTuple

from assayline.schemas.shapes.tags import CLOSES_REASONING, OPENS_REASONING

_FENCE = re.compile(r"( *)(`{3,}|~{3,}) *([\w+#.-]*)[^`]*")
_EXPLAINING = re.compile(r"\b(explanation|explained|how (it|this|the \w+) works|break ?down|walk ?through)\b", re.I)
_HERE_DOCUMENT = re.compile(r"<<-? *\\?['\"]?([A-Za-z_]\w*)")
_OPENS_REASONING = re.compile(rf"\s*({OPENS_REASONING})")
_CLOSES_REASONING = re.compile(rf"(?<![`'\"])({CLOSES_REASONING})(?![`'\"](?!`))")


class FencedCode(NamedTuple):
    tag: str
    """The language on its fence, in lower case."""
    code: str
    lead: str
    """The last line of prose before it."""
    explains: bool
    """Whether the prose has begun to explain the code of an earlier block."""


def blocks_in(text: str, runtime: str) -> list[FencedCode] | None:
    """None if the text has no fence. A fence in a docstring or a here-document is part of the code."""
    if "```" not in text and "~~~" not in text:
        return None
    blocks: list[tuple[re.Match[str], list[str], str, bool]] = []
    inside, fenced, quote, lead = False, False, None, ""
    before_reasoning: int | None = None
    explains = False
    for line in text.split("\n"):
        if not inside and not quote:
            if before_reasoning is None and _OPENS_REASONING.match(line):
                before_reasoning = len(blocks)
            # Many chat templates write the opening tag themselves, so the reply holds only the closing one.
            if closing := _CLOSES_REASONING.search(line):
                del blocks[before_reasoning or 0 :]
                before_reasoning, line, lead, explains = None, line[closing.end() :], "", False
        fence = None if quote else _FENCE.fullmatch(line.rstrip())
        if fence and not inside:
            blocks.append((fence, [], lead, explains))
            inside, fenced, lead = True, True, ""
        elif fence and not fence[3] and fence[2].startswith(blocks[-1][0][2]):
            inside = False
        else:
            if inside:
                blocks[-1][1].append(line)
            elif line.strip():
                lead, explains = line, explains or bool(blocks and _EXPLAINING.search(line))
            quote = _shell_quote(line, quote) if runtime == "shell" else _python_quote(line, quote)
    if not fenced:
        return None
    return [
        FencedCode(fence[3].lower(), (textwrap.dedent if fence[1] else str)("\n".join(lines) + "\n"), lead, explains)
        for fence, lines, lead, explains in blocks[:before_reasoning]
    ]


_PYTHON_QUOTES = re.compile(r"""\\.|'{3}|"{3}|['"#]""")


def _python_quote(line: str, quote: str | None) -> str | None:
    """The triple quote that is open after this line."""
    for mark in _PYTHON_QUOTES.findall(line):
        if quote is None and mark == "#":
            break
        if quote is None:
            quote = None if mark[0] == "\\" else mark
        elif mark.startswith(quote):
            quote = None
    return quote if quote and len(quote) == 3 else None


def _shell_quote(line: str, quote: str | None) -> str | None:
    """The word that will end the here-document which is open after this line."""
    if quote:
        return None if line.strip() == quote else quote
    opening = None if "<<<" in line or "((" in line else _HERE_DOCUMENT.search(line)
    return opening[1] if opening else None
