"""Finds Markdown's code blocks as models write them, which is less strictly than CommonMark."""

import re
from typing import NamedTuple

_FENCE = re.compile(r"(```+|~~~+)([\w+#.-]*)([ \t\r]*\n)?")
_LINE_OPENING = re.compile(r"\n[ \t>]*\Z")


class FencedBlock(NamedTuple):
    start: int
    end: int
    closed: bool


def blocks_in(text: str) -> list[FencedBlock]:
    if "```" not in text and "~~~" not in text:
        return []
    text = f"\n{text}\n"
    blocks, opening, start, nested = list[FencedBlock](), "", 0, 0
    for found in _FENCE.finditer(text):
        fence, language, ends_line = found.groups()
        at = found.start()
        starts_line = _LINE_OPENING.search(text, max(0, at - 24), at) is not None
        if not opening:
            if nested and not language:
                # The fence before this one closed a block within the block, and this closes the outer one.
                blocks[-1], nested = blocks[-1]._replace(end=found.end() - 1), nested - 1
            elif fence[0] == "~":
                # A bare row of tildes is more often an ornament, or a compiler's underlining.
                opening, start = (fence, at - 1) if starts_line and language and ends_line else ("", 0)
            elif starts_line or (ends_line and (language or text[max(0, at - 2) : at].strip() == ":")):
                opening, start, nested = fence, at - 1, 0
        elif fence.startswith(opening):
            if language.isalpha() and starts_line and ends_line:
                nested += 1
            elif starts_line or ends_line or text[at - 1] not in "\"'":
                blocks.append(FencedBlock(start, found.end() - 1, closed=True))
                opening = ""
    return [*blocks, FencedBlock(start, len(text) - 2, closed=False)] if opening else blocks


def without_code(text: str) -> str:
    pieces, at = [], 0
    for block in blocks_in(text):
        pieces.append(text[at : block.start])
        at = block.end
    return "\n".join([*pieces, text[at:]])
