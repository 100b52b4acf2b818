"""A record as a person reads it: turns, code and text. `assets/reading.html` shows the blocks."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

import orjson

from assayline.schemas.errors import BadRecord
from assayline.schemas.example import Example, Turn
from assayline.schemas.shapes.reading import read_example

_CODE = ("solution", "tests")


class Block(NamedTuple):
    kind: Literal["turn", "code", "text"]
    title: str
    """Who speaks, or the name of the field."""
    text: str


def blocks(fields: Mapping[str, object], mapped: Collection[str] = ()) -> list[Block]:
    """What the record says, uncut, without fields such as its id. One of no known shape is given field by field."""
    found: list[Block] = []
    with suppress(BadRecord):
        found += _said(read_example(dict(fields), mapped))
    if not found:
        return [_field(name, value) for name, value in fields.items()]
    code = [_field(name, fields[name]) for name in _CODE if fields.get(name)]
    if isinstance(files := fields.get("files"), dict):
        code += [_field(path, content)._replace(kind="code") for path, content in files.items()]
    # A task's solution is also its response.
    solutions = {block.text for block in code if block.title == "solution"}
    return [block for block in found if block.title != "assistant" or block.text not in solutions] + code


def _field(name: str, value: object) -> Block:
    if isinstance(value, str):
        return Block("code" if name in _CODE else "text", name, value)
    return Block("code", name, orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


def _said(example: Example) -> Iterator[Block]:
    for title, text in (("context", example.context), ("text", example.document)):
        if text:
            yield Block("text", title, text)
    for tool in example.tools:
        yield Block("text", f"tool offered: {tool.name}", tool.description)
    for place, turn in enumerate(example.turns):
        yield from _turn(turn, " (chosen)" if example.rejected is not None and place >= example.branch else "")
    for turn in example.rejected or ():
        yield from _turn(turn, " (rejected)")
    for media in example.attached:
        yield Block("text", media.kind, media.source)
    if example.answer and example.answer != example.response:
        yield Block("text", "answer", example.answer)


def _turn(turn: Turn, side: str) -> Iterator[Block]:
    who = turn.role + side
    if turn.reasoning:
        yield Block("text", f"{who}: reasoning", turn.reasoning)
    if turn.text or not (turn.calls or turn.media):
        yield Block("code" if turn.role == "tool" else "turn", who, turn.text)
    for call in turn.calls:
        yield Block("code", f"{who} calls {call.name}", call.arguments)
    for media in turn.media:
        yield Block("text", f"{who}: {media.kind}", media.source)
