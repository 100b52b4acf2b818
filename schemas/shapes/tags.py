"""What chat templates write between tags inside a turn's text: reasoning, and Hermes' tools, calls and results."""

import ast
import re
from contextlib import suppress

import orjson

from assayline.schemas.errors import BadRecord
from assayline.schemas.example import Tool, ToolCall, Turn
from assayline.schemas.shapes.tools import calls_of, tools_of
from assayline.schemas.shapes.values import decoded

REASONING_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning")},
    "[THINK]": "[/THINK]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
"""Each tag that opens reasoning, and the one that closes it."""
OPENS_REASONING = "|".join(map(re.escape, REASONING_TAGS))
CLOSES_REASONING = "|".join(map(re.escape, REASONING_TAGS.values()))
_OPENING = re.compile(rf"\s*({OPENS_REASONING})")
_LONE_CLOSING = re.compile(r"^</think>[ \t]*$", re.MULTILINE)
_FENCE_OR_CALL = re.compile(r"^ {0,3}```|(?<!`)<tool_call>\s*(\{.*?)(?:</tool_call>|\Z)", re.MULTILINE | re.DOTALL)
_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)
_TOOLS = re.compile(r"<tools>\s*([\[{].*?)(?:</tools>|\Z)", re.DOTALL)
_LONGEST_LITERAL = 100_000


def split_reasoning(text: str) -> tuple[str, str, bool]:
    """The reasoning that a reply opens with, the rest, and whether the reasoning was never closed."""
    if opening := _OPENING.match(text):
        reasoning, closed, rest = text[opening.end() :].partition(REASONING_TAGS[opening[1]])
        if rest.lstrip().startswith("<|begin_of_solution|>"):
            rest = rest.strip().removeprefix("<|begin_of_solution|>").removesuffix("<|end_of_solution|>")
        return reasoning.strip(), rest.lstrip("\r\n"), not closed
    # Many chat templates write the opening tag themselves, so the reply holds only the closing one.
    if "</think>" in text and "<think>" not in text and (closing := _LONE_CLOSING.search(text)):
        return text[: closing.start()].strip(), text[closing.end() :].lstrip("\r\n"), False
    return "", text, False


def said(role: str, text: str) -> Turn:
    if role != "assistant" or not ("<" in text or _OPENING.match(text)):
        return Turn(role, text)
    reasoning, text, cut_off = split_reasoning(text)
    text, calls = _split_calls(text) if "<tool_call>" in text else (text, ())
    return Turn(role, text, calls, reasoning=reasoning, cut_off=cut_off)


def _split_calls(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """A call that is quoted as code is text."""
    kept, calls, start, fenced = list[str](), list[ToolCall](), 0, False
    for match in _FENCE_OR_CALL.finditer(text):
        if match[1] is None:
            fenced = not fenced
        elif not fenced:
            kept.append(text[start : match.start()].strip())
            calls += calls_of(_as_json(match[1].strip()))
            start = match.end()
    return ("\n".join(filter(None, [*kept, text[start:].strip()])), tuple(calls)) if calls else (text, ())


def _as_json(text: str) -> str:
    """Hermes' own data sets write calls and tools as Python prints them."""
    if text.startswith(("{'", "[{'")) and len(text) <= _LONGEST_LITERAL:
        with suppress(SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
            return orjson.dumps(ast.literal_eval(text)).decode()
    return text


def results_in(text: str) -> list[Turn]:
    """The results of tools, if the text holds nothing else."""
    if not text.startswith("<tool_response>"):
        return []
    pieces = _RESULT.split(text)
    return [] if "".join(pieces[::2]).strip() else [Turn("tool", result.strip()) for result in pieces[1::2]]


def tools_in(system: str) -> tuple[Tool, ...]:
    """The tools that a system text lists. A listing that cannot be read is only text."""
    if not (match := _TOOLS.search(system)):
        return ()
    listed = decoded(_as_json(match[1].strip()))
    if type(listed) is str:
        listed = [decoded(line) for line in match[1].split("\n") if line.strip()]
    if type(listed) is list and any(type(tool) is not dict for tool in listed):
        return ()
    try:
        return tools_of(listed, "tools")
    except BadRecord:
        return ()
