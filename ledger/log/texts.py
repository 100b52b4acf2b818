"""What is kept of a sampled record, and how a sheet shows it."""

from collections.abc import Collection
from contextlib import suppress

import orjson

from assayline.ledger.selectors.fields import FieldReader
from assayline.schemas.dumping import tight_json
from assayline.schemas.errors import BadRecord
from assayline.schemas.events import VERSION, decode
from assayline.schemas.example import Example
from assayline.schemas.formats import Data, folded
from assayline.schemas.passages import passages_of, written
from assayline.schemas.shapes.reading import read_example

STORED = ("text", "prompt", "response", "messages", "solution", "tests")
_MAX_FIELD = 8000
_MAX_URL = 2000
_MAX_CELL = 30_000
"""Within what a spreadsheet's cell can hold."""
_END_TURNS = 30
_GAP = {"role": "system", "content": "[...]"}


def _clipped(text: str, most: int = _MAX_FIELD) -> str:
    return text if len(text) <= most else f"{text[: most * 3 // 4]}\n[...]\n{text[-most // 4 :]}"


def _shortened(value: object) -> object:
    """A long conversation stays a conversation, so that the judge can still read it."""
    if type(value) is str:
        return _clipped(value)
    if len(orjson.dumps(value, default=str)) <= _MAX_CELL:
        return value
    if not isinstance(value, list) or not all(isinstance(turn, dict) for turn in value):
        return _clipped(_shown(value))
    turns = value if len(value) <= 2 * _END_TURNS else [*value[:_END_TURNS], _GAP, *value[-_END_TURNS:]]
    return [
        {"role": _clipped(str(role), 40), "content": _clipped(content, _MAX_CELL // len(turns) - 20)}
        for role, content in map(_turn, turns)
    ]


def stored_text(data: Data, mapped: Collection[str] = ()) -> bytes:
    """What a person, or the judge, needs of a record to label it."""
    reader = FieldReader([data])
    present = set(map(folded, data))
    fields = {field: value for field in STORED if field in present and (value := reader.named(field)[0]) is not None}
    with suppress(BadRecord):
        fields = _with_example(fields, read_example(data, mapped))
    fields = {field: _shortened(value) for field, value in fields.items()}
    fields = fields or {"text": _clipped(orjson.dumps(data, default=str).decode())}
    url = reader.named("url")[0]
    source = {"url": url[:_MAX_URL]} if isinstance(url, str) else {}
    return tight_json({"version": VERSION, "fields": fields, **source}, default=str)


def _with_example(fields: Data, example: Example) -> Data:
    """Whatever is more than these fields say is kept as the conversation that the judge would be shown."""
    passages = passages_of(example)
    plain = [("user", fields.get("prompt")), ("assistant", fields.get("response") or fields.get("solution"))]
    if example.turns and passages != plain[: len(passages)]:
        fields = {name: value for name, value in fields.items() if name not in ("prompt", "response")}
        fields["messages"] = [{"role": name, "content": text} for name, text in passages]
    if example.rejected is not None:
        fields["rejected"] = "\n\n".join(map(written, example.rejected))
    return fields | {"label": False} if example.turns and example.label is False else fields


def read_text(stored: bytes) -> Data:
    fields: Data = decode(stored)["fields"]
    return fields


def read_url(stored: bytes) -> str | None:
    url: str | None = decode(stored).get("url")
    return url


def _turn(message: Data) -> tuple[object, str]:
    parts = (message.get("content", message.get("value")), message.get("tool_calls"))
    return message.get("role", message.get("from")), "\n".join(_shown(part) for part in parts if part)


def _shown(value: object) -> str:
    if isinstance(value, list):
        return "\n\n".join(map(_shown, value))
    if isinstance(value, dict) and ("role" in value or "from" in value):
        return "{}: {}".format(*_turn(value))
    return value if isinstance(value, str) else orjson.dumps(value, default=str).decode()


def sheet_text(fields: Data) -> str:
    """The cell that an annotator reads."""
    parts = [f"[{name}]\n{_shown(value)}" if len(fields) > 1 else _shown(value) for name, value in fields.items()]
    return _clipped("\n\n".join(parts).replace("\0", "\ufffd"), _MAX_CELL)
