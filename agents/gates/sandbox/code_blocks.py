"""The code in a response's fenced blocks, outside its reasoning."""

import re
import textwrap
from typing import NamedTuple

from assayline.agents.gates.fences import FencedBlock, blocks_in, has_fence
from assayline.agents.gates.sandbox.languages import parsed
from assayline.schemas.shapes.tags import CLOSES_REASONING, OPENS_REASONING, split_reasoning

_TAG = re.compile(r"^[\w+#.-]+")
_INDENT = re.compile(r"[ \t]+|[ \t]*([-*]|\d+[.)]) +")
_NO_FENCES = str.maketrans("`~", "??")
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


def code_blocks(text: str, runtime: str) -> list[FencedCode] | None:
    """None if the text has no fence. A fence in a comment, a docstring or a here-document is part of the code."""
    if not has_fence(text) or (runtime == "python" and parsed(text)):
        return None
    unquoted = _unquoted(text, runtime)
    found = [block for block in blocks_in(unquoted, bare_tildes=True) if _stands_apart(block, text)]
    if not found:
        return None
    blocks: list[FencedCode] = []
    before_reasoning: int | None = None
    at, explains = 0, False
    for block in [*found, None]:
        prose, lead = slice(at, block.start if block else None), ""
        for line, seen in zip(text[prose].split("\n"), unquoted[prose].split("\n"), strict=True):
            if before_reasoning is None and _OPENS_REASONING.match(seen):
                before_reasoning = len(blocks)
            # Many chat templates write the opening tag themselves, so the reply holds only the closing one.
            if closing := _CLOSES_REASONING.search(seen):
                del blocks[before_reasoning or 0 :]
                before_reasoning, line, lead, explains = None, line[closing.end() :], "", False
            if line.strip():
                lead, explains = line, explains or bool(blocks and _EXPLAINING.search(line))
        if block:
            blocks.append(FencedCode(*_tag_and_code(block, text), lead, explains))
            at = block.end
    return blocks[:before_reasoning]


def after_reasoning(reply: str, runtime: str) -> str:
    """A model's bare code may follow a closing tag anywhere. Among fences, `code_blocks` finds the reasoning."""
    rest = split_reasoning(reply)[1]
    return rest if code_blocks(rest, runtime) or parsed(rest) else _CLOSES_REASONING.split(rest)[-1]


def _unquoted(text: str, runtime: str) -> str:
    """Of the same length, with the lines within a quote blotted out, and the fences in a line of comment."""
    lines, quote = [], None
    for line in text.split("\n"):
        lines.append("?" * len(line) if quote else line.translate(_NO_FENCES) if line.lstrip()[:1] == "#" else line)
        quote = _shell_quote(line, quote) if runtime == "shell" else _python_quote(line, quote)
    return "\n".join(lines)


def _stands_apart(block: FencedBlock, text: str) -> bool:
    """False of code within a sentence, and where a line of bare code happens to end in a fence."""
    if block.closed:
        return "\n" in text[block.start : block.end].rstrip()
    before = _line_before(block, text)
    return not before.strip() or before.rstrip().endswith(":") or bool(_CLOSES_REASONING.search(before))


def _line_before(block: FencedBlock, text: str) -> str:
    return text[max(0, block.start - 100) : block.start].rpartition("\n")[2]


def _tag_and_code(block: FencedBlock, text: str) -> tuple[str, str]:
    opening, _, code = text[block.start : block.end].partition("\n")
    if block.closed:
        code = code[: code.rindex(opening[0] * 3)].rstrip(opening[0]).rstrip(" \t").removesuffix("\n")
    if _INDENT.fullmatch(_line_before(block, text)):
        code = textwrap.dedent(code)
    tag = _TAG.search(opening.lstrip("`~ ")[:100])
    return tag[0].lower() if tag else "", code + "\n"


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
