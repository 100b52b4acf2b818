"""Clears at little cost the arguments that plainly fit a plain schema. jsonschema decides all the others."""

from collections.abc import Container

from pydantic import JsonValue

_TYPE_NAMES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    list: ("array",),
    dict: ("object",),
}
_DEEPEST = 8


class NotPlain(Exception):
    """The arguments do not fit, or it takes jsonschema to tell."""


def steps_of(value: JsonValue, instance: JsonValue, schema: dict[str, JsonValue]) -> int:
    """What one keyword, whose value this is, takes from a record's budget."""
    steps = 1 + len(schema) // 4
    if isinstance(value, (list, dict)):
        steps += len(value) // 2
    return steps + len(instance) // 2 if isinstance(instance, (list, dict)) else steps


def steps_to_clear(instance: JsonValue, schema: object, keywords: Container[str], depth: int = 0) -> int:
    """The steps in which jsonschema, with these keywords, would find that it fits. Raises `NotPlain`."""
    if type(schema) is not dict or depth > _DEEPEST:
        raise NotPlain
    steps = 0
    for name, value in schema.items():
        if name not in keywords:
            continue
        steps += steps_of(value, instance, schema)
        if name == "properties" and type(value) is dict and type(instance) is dict:
            for field, held in instance.items():
                if field in value:
                    steps += steps_to_clear(held, value[field], keywords, depth + 1)
        elif name == "items" and type(instance) is list:
            steps += sum(steps_to_clear(item, value, keywords, depth + 1) for item in instance)
        elif not _holds(name, value, instance, schema):
            raise NotPlain
    return steps


def _holds(name: str, value: JsonValue, instance: JsonValue, schema: dict[str, JsonValue]) -> bool:
    if name == "type":
        return value in _TYPE_NAMES.get(type(instance), ())
    if name == "required" and type(value) is list and type(instance) is dict:
        return all(type(field) is str and field in instance for field in value)
    if name == "enum":
        return type(instance) is str and type(value) is list and instance in value
    if name == "additionalProperties" and type(instance) is dict:
        return type(named := schema.get("properties")) is dict and instance.keys() <= named.keys()
    if isinstance(value, (int, float)) and isinstance(instance, (int, float)):
        return (name == "minimum" and instance >= value) or (name == "maximum" and instance <= value)
    return name == "format"  # It is never asserted.
