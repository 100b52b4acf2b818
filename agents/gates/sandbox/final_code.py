"""Finds the code that a response gives as its answer, among its drafts, examples and sample output."""

import re
from typing import NamedTuple

from assayline.agents.gates.sandbox.code_blocks import FencedCode, code_blocks
from assayline.agents.gates.sandbox.languages import RUNNABLE, language_named, language_of
from assayline.agents.gates.sandbox.python_blocks import DEFINITION, assembled
from assayline.schemas.shapes.tags import split_reasoning

_SESSION = re.compile(r"\s*(>>> |\$ |In \[\d+\]:)")
_INSTALL = re.compile(r"\s*[!%]?(sudo |uv |python3? -m )?(pip3?|conda|apt|apt-get|brew) install [^\n;&]*\s*")
_EXAMPLE = re.compile(
    r"\W*((example|sample|expected) )?(usage|output|input|result|example)s?\W*$"
    r"|.*\b(to (run|use|test|verify|call) (it|this|the script)|(run|use|call) it|(this|it|which) (prints|outputs)"
    r"|you (should|will) see)\b",
    re.IGNORECASE,
)
_REPLACES = re.compile(
    r"\b(correct(ed|ion)|fixed|instead|actually|wait|revised|alternative(ly)?"
    r"|(final|full|complete) (version|script))\b",
    re.IGNORECASE,
)
_MAX_BLOCKS = 100
"""Of more blocks than these, the earlier ones are taken for drafts."""


class Code(NamedTuple):
    language: str
    """`python`, `shell`, or the name of one that cannot be run."""
    text: str


def final_code(
    response: str, runtime: str, tests: str = "", entry_point: str | None = None, cases: bool = False
) -> Code:
    """`runtime` is the language that is expected. The tests tell which of several blocks are needed.

    With `cases`, the tests are inputs and outputs that a program in either language may meet.
    """
    text = split_reasoning(_plain(response))[1]
    blocks = code_blocks(text, runtime)
    if blocks is not None:
        blocks = [block for block in blocks[-_MAX_BLOCKS:] if block.code.strip()]
        blocks = _without_excerpts([block for block in blocks if not _is_aside(block)] or blocks)
        own = [block for block in blocks if language_named(block.tag) == runtime]
        bare = [block for block in blocks if not block.tag]
        if not own and not any(DEFINITION.search(block.code) for block in bare):
            for block in reversed(blocks):
                if (language := language_named(block.tag)) and language not in RUNNABLE:
                    return Code(language, block.code)
        if not own and not bare and cases and any(language_named(block.tag) == "shell" for block in blocks):
            return final_code(response, "shell")
        if own:
            blocks = [block for block in blocks if block in own or (not block.tag and DEFINITION.search(block.code))]
        else:
            blocks = bare or blocks
        if len(blocks) < 2:
            text = blocks[0].code if blocks else ""
        elif runtime == "shell":
            text = _script(blocks)
        else:
            text = assembled([block.code for block in blocks], tests, entry_point)
    return Code(language_of(text) if runtime == "python" else runtime, text if text.strip() else "")


def code_in(text: str, runtime: str) -> str:
    """All the code in the text's fences, or the text itself if it has none. Tests are read so."""
    text = _plain(text)
    if blocks := code_blocks(text, runtime):
        own = [block for block in blocks if language_named(block.tag) == runtime]
        text = "\n".join(block.code for block in own or [block for block in blocks if not block.tag] or blocks)
    return text if text.strip() else ""


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _is_aside(block: FencedCode) -> bool:
    return bool(_SESSION.match(block.code) or _INSTALL.fullmatch(block.code))


def _without_excerpts(blocks: list[FencedCode]) -> list[FencedCode]:
    """An explanation quotes the answer piece by piece, and a piece is no new version of it."""
    kept, latest = list[FencedCode](), ""
    for block in blocks:
        lines = "".join(f"\n{line.strip()}" for line in block.code.split("\n") if line.strip())
        is_new_version = _REPLACES.search(block.lead[-300:]) or re.search(r"\bfinal\b", block.lead[-300:], re.I)
        if block.explains and not is_new_version and lines[1:] in latest:
            continue
        kept.append(block)
        # An earlier draft may come back as the answer, so only the last block of a language is quoted.
        latest = lines if block.tag or not kept[0].tag else latest
    return kept


def _script(blocks: list[FencedCode]) -> str:
    """Shell blocks are steps, unless the prose calls one an example or a correction, or it is a script by itself."""
    steps: list[str] = []
    for block in blocks:
        lead = block.lead[-300:]
        if steps and _EXAMPLE.match(lead):
            continue
        if block.code.startswith("#!") or _REPLACES.search(lead):
            steps = [block.code]
        elif not (steps and steps[0].startswith("#!")):
            steps.append(block.code)
    return "\n".join(steps)
