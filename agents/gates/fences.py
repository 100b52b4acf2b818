"""Finds Markdown's code blocks as models write them, which is less strictly than CommonMark."""

import re
from typing import NamedTuple

from assayline.schemas.shapes.tags import REASONING_TAGS

_FENCE = re.compile(r"(```+|~~~+)([\w+#.-]*)([ \t\r]*\n)?")
_LINE_OPENING = re.compile(r"\n[ \t>]*\Z")
_OPEN_STRING = re.compile(r"""(?:\\.|[^'"]|'(?:\\.|[^'])*+'|"(?:\\.|[^"])*+")*+(['"])""")
_NEAR = 200
_AFTER_REASONING = tuple(REASONING_TAGS.values())


class FencedBlock(NamedTuple):
    start: int
    end: int
    closed: bool


class _Fence(NamedTuple):
    start: int
    end: int
    line: int
    marks: str
    language: str
    starts_line: bool
    ends_line: bool


def has_fence(text: str) -> bool:
    return "```" in text or "~~~" in text


def blocks_in(text: str, bare_tildes: bool = False) -> list[FencedBlock]:
    """A bare row of tildes is more often an ornament, or a compiler's underlining, than a fence."""
    if not has_fence(text):
        return []
    fences = _fences(text)
    blocks, nested = list[FencedBlock](), 0
    opening: _Fence | None = None
    for fence, unpaired in zip(fences, _unpaired_after(fences), strict=True):
        if not opening:
            if nested and not (fence.language or unpaired):
                # The fence before this one closed a block within the block, and this closes the outer one.
                blocks[-1], nested = blocks[-1]._replace(end=fence.end), nested - 1
            elif _opens(fence, text, bare_tildes):
                opening, nested = fence, 0
        elif fence.marks.startswith(opening.marks):
            if fence.language.isalpha() and fence.starts_line and fence.ends_line:
                if unpaired and not opening.starts_line:
                    opening = fence  # Nothing is left to close the other, so its sentence only spoke of a fence.
                else:
                    nested += 1
            elif fence.starts_line or _closes_within_a_line(fence, text, unpaired and fence.line > opening.line):
                blocks.append(FencedBlock(opening.start, fence.end, closed=True))
                opening = None
    return [*blocks, FencedBlock(opening.start, len(text), closed=False)] if opening else blocks


def _fences(text: str) -> list[_Fence]:
    lines, fences, line, at = f"\n{text}\n", [], 0, 0
    for found in _FENCE.finditer(lines):
        line, at = line + lines.count("\n", at, found.start()), found.start()
        starts_line = bool(_LINE_OPENING.search(lines, max(0, at - 24), at)) or lines.endswith(_AFTER_REASONING, 0, at)
        fences.append(_Fence(at - 1, found.end() - 1, line, found[1], found[2], starts_line, bool(found[3])))
    return fences


def _unpaired_after(fences: list[_Fence]) -> list[bool]:
    """For each, whether an odd number of fences that start a line follow it, before one that names a language."""
    odd, after, line = False, [], 0
    for fence in reversed(fences):
        after.append(odd)
        if fence.starts_line and fence.line != line and fence.marks[0] == "`":
            odd = not (odd or (fence.ends_line and fence.language))
        line = fence.line
    return after[::-1]


def _opens(fence: _Fence, text: str, bare_tildes: bool) -> bool:
    if fence.marks[0] == "~":
        return fence.starts_line and (bare_tildes or (fence.ends_line and bool(fence.language)))
    announced = text[max(0, fence.start - 2) : fence.start].strip() == ":"
    return fence.starts_line or (fence.ends_line and (announced or bool(fence.language)))


def _closes_within_a_line(fence: _Fence, text: str, closed_later: bool) -> bool:
    """Otherwise it is part of the code, as in a comment or a pattern."""
    return not closed_later and (fence.ends_line or not _is_in_a_string(fence, text))


def _is_in_a_string(fence: _Fence, text: str) -> bool:
    before = text[max(0, fence.start - _NEAR) : fence.start].rpartition("\n")[2]
    after = text[fence.end : fence.end + _NEAR].partition("\n")[0]
    quote = _OPEN_STRING.match(before)
    return bool(quote and (before.endswith(quote[1]) or quote[1] in after))


def without_code(text: str) -> str:
    pieces, at = [], 0
    for block in blocks_in(text):
        pieces.append(text[at : block.start])
        at = block.end
    return "\n".join([*pieces, text[at:]])
