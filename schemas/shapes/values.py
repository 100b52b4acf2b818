"""Reads one value of a record, or says what is wrong with it."""

from typing import Any

import orjson

from assayline.schemas.errors import BadRecord
from assayline.schemas.formats import Data
from assayline.schemas.json_values import MAX_DEPTH, kind_of, too_deep


def first_of(data: Data, *names: str) -> str | None:
    """The first of these fields that has a value. Null counts as missing, since tables pad their rows with it."""
    for name in names:
        if data.get(name) is not None:
            return name
    return None


def text_of(value: Any, where: str) -> str:
    if value is None or type(value) is str:
        return value or ""
    if type(value) in (int, float):
        return str(value)
    raise BadRecord(f"{where} must be text, not {kind_of(value)}")


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value or "" if value is None or type(value) is str else orjson.dumps(value).decode()


def decoded(value: Any) -> Any:
    """The list or object that a text holds as JSON, as tables store them. Any other value is left as it is."""
    if type(value) is str and value.lstrip()[:1] in ("[", "{"):
        try:
            inner = orjson.loads(value)
        except orjson.JSONDecodeError:
            return value
        return value if value.count("[") + value.count("{") >= MAX_DEPTH and too_deep(inner) else inner
    return value


def unpadded(value: Any) -> Any:
    """Without the nulls that a table gives an object for the fields of other rows."""
    if type(value) is list:
        return [unpadded(item) for item in value]
    if type(value) is dict:
        return {name: held if type(held) is str else unpadded(held) for name, held in value.items() if held is not None}
    return value


def list_of(value: Any, where: str) -> list[Any]:
    value = decoded(value)
    if type(value) is list:
        return value
    if type(value) is str and value.lstrip().startswith("["):
        cause = "is written as Python prints it" if "{'" in value[:10] or "['" in value[:10] else "is broken"
        raise BadRecord(f"{where} is a list held as text that {cause}; write it as JSON")
    raise BadRecord(f"{where} must be a list, not {kind_of(value)}")
