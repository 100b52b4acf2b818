"""Validates arguments against a schema that came with the record, and so may be broken or costly.

Each of jsonschema's keywords is wrapped. One whose value is malformed is passed over, and all of them draw on a
budget. Those that would backtrack, or compare every two items, are replaced.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import orjson
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator
from pydantic import JsonValue
from pydantic_core import SchemaError
from referencing import Registry

from assayline.agents.gates.hygiene.fault import head, tail
from assayline.agents.gates.hygiene.plain_schemas import NotPlain, steps_of, steps_to_clear
from assayline.ledger.signals.linear import finder
from assayline.schemas.errors import BadRecord

MAX_STEPS = 500_000
_CHARACTERS_IN_A_STEP = 200
_STEPS_TO_COMPILE = 2000
_LARGEST_KEPT = 20_000
# jsonschema gives a keyword the validator, the keyword's value, the instance and the schema, and types none of them.
_Keyword = Callable[[Any, Any, Any, Any], Iterable[ValidationError] | None]
_STANDARD: dict[str, _Keyword] = dict(Draft202012Validator.VALIDATORS)
_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}
_META = ("$schema", "$id")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_LISTS = ("required", "enum", "allOf", "anyOf", "oneOf", "prefixItems")
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SIZES = tuple(end + what for end in ("min", "max") for what in ("Length", "Items", "Properties"))
_WELL_FORMED: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_LISTS, (list,)),
    **dict.fromkeys(_LIMITS + _SIZES, (int, float)),
    **dict.fromkeys(("items", "additionalProperties", "not", "contains", "propertyNames"), (dict, bool)),
    "uniqueItems": (bool,),
}
_MARKS_A_SCHEMA = {"type": str, "properties": dict, "$ref": str, **dict.fromkeys(_LISTS, list)}


class StepBudget:
    """The work that one record's calls may take. It counts steps, so that a verdict is the same on every machine."""

    def __init__(self) -> None:
        self._left = MAX_STEPS
        self._patterns: set[str] = set()
        self.validators: dict[int, Validator] = {}
        """By the identity of their schemas, so that many calls do not read a large one again."""

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            message = f"checking its tool calls against their schemas takes over the limit of {MAX_STEPS:,} steps"
            raise BadRecord(message, "input.too_large")

    def matches(self, pattern: str, text: str) -> bool:
        """Raises `ValueError` for a pattern that needs backtracking."""
        if pattern not in self._patterns:
            self._patterns.add(pattern)
            self.spend(_STEPS_TO_COMPILE + len(pattern))
        # A counted repeat is as large as its count, and the engine may try all of it at each character.
        self.spend(1 + len(text) * (len(pattern) + (2000 if "{" in pattern else 0)) // (50 * _CHARACTERS_IN_A_STEP))
        if (found_in := _compiled(pattern)) is None:
            raise ValueError("this pattern cannot be matched in linear time")
        return found_in(text)


_budget = ContextVar[StepBudget]("budget")


def misfit(arguments: JsonValue, schema: JsonValue, budget: StepBudget) -> str | None:
    """The first way in which the arguments break the schema."""
    if type(schema) is not dict or not any(type(schema.get(name)) is kind for name, kind in _MARKS_A_SCHEMA.items()):
        return None
    if (validator := budget.validators.get(id(schema))) is None:
        written = orjson.dumps(schema)
        build = _validator if len(written) <= _LARGEST_KEPT else _validator.__wrapped__
        validator = budget.validators[id(schema)] = build(written)
    with suppress(NotPlain):
        budget.spend(steps_to_clear(arguments, validator.schema, _STANDARD))
        return None
    _budget.set(budget)
    try:
        error = next(validator.iter_errors(arguments), None)
    except RecursionError:
        # The schema refers to itself without end.
        return None
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return (f"{head(path)}: " if path else "") + tail(error.message)


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> Validator:
    # An empty registry retrieves nothing.
    validator: Validator = _Bounded(_cleaned(orjson.loads(schema)), registry=Registry())
    return validator


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> Callable[[str], bool] | None:
    try:
        return finder(pattern)
    except SchemaError:
        return None


def _cleaned(value: JsonValue, by_name: bool = False) -> Any:
    """Without the nulls that tables pad with, `$schema`, which would bring back the standard keywords, and `$id`.

    With `by_name` the keys are names, so those two stay if they hold a schema.
    """
    if type(value) is list:
        return list(map(_cleaned, value))
    if type(value) is not dict:
        return value
    return {
        name: _cleaned(inner, not by_name and name in _BY_NAME)
        for name, inner in value.items()
        if inner is not None and (name not in _META or (by_name and type(inner) in (dict, bool)))
    }


def _type(validator: Any, types: Any, instance: Any, schema: Any) -> Iterable[ValidationError] | None:
    names = [name.lower() for name in (types if type(types) is list else [types])]
    if not _TYPES.issuperset(names) or (instance is None and schema.get("nullable") is True):
        return None
    return _STANDARD["type"](validator, names, instance, schema)


def _enum(validator: Any, options: Any, instance: Any, schema: Any) -> Iterable[ValidationError] | None:
    if not options or (instance is None and schema.get("nullable") is True):
        return None
    return _STANDARD["enum"](validator, options, instance, schema)


def _ref(validator: Any, target: Any, instance: Any, schema: Any) -> Iterable[ValidationError] | None:
    return _STANDARD["$ref"](validator, target, instance, schema) if target[:2] in ("#", "#/") else None


def _pattern(validator: Any, pattern: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if type(instance) is str and not _budget.get().matches(pattern, instance):
        yield ValidationError(f"{head(instance)!r} does not match {head(pattern)!r}")


def _pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    for name in instance if type(instance) is dict else ():
        for pattern, inner in patterns.items():
            if _budget.get().matches(pattern, name):
                yield from validator.descend(instance[name], inner, path=name)


def _additional(validator: Any, allowed: Any, instance: Any, schema: Any) -> Iterable[ValidationError] | None:
    if type(instance) is dict and (patterns := schema.get("patternProperties")):
        matches = _budget.get().matches
        instance = {name: held for name, held in instance.items() if not any(matches(p, name) for p in patterns)}
    return _STANDARD["additionalProperties"](validator, allowed, instance, {"properties": schema.get("properties", {})})


def _unique(validator: Any, unique: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if unique and type(instance) is list:
        written = [orjson.dumps(item, option=orjson.OPT_SORT_KEYS) for item in instance]
        _budget.get().spend(sum(map(len, written)) // _CHARACTERS_IN_A_STEP)
        if len(set(written)) < len(written):
            yield ValidationError("has items that are the same")


def _unchecked(validator: Any, value: Any, instance: Any, schema: Any) -> None:
    return None


def _bounded(name: str, keyword: _Keyword) -> _Keyword:
    kinds = _WELL_FORMED.get(name)

    def check(validator: Any, value: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        budget = _budget.get()
        budget.spend(steps_of(value, instance, schema))
        if kinds and type(value) not in kinds:
            return
        try:
            for error in keyword(validator, value, instance, schema) or ():
                budget.spend(1 + len(error.message) // 20)
                yield error
        except (BadRecord, RecursionError, MemoryError):
            raise
        except Exception:
            # jsonschema raises whatever a malformed keyword leads to, and that is not the call's fault.
            return

    return check


_OURS: dict[str, _Keyword] = {
    "type": _type,
    "enum": _enum,
    "$ref": _ref,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional,
    "uniqueItems": _unique,
    **dict.fromkeys(("$dynamicRef", "unevaluatedProperties", "unevaluatedItems"), _unchecked),
}
_Bounded = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: _bounded(name, keyword) for name, keyword in (_STANDARD | _OURS).items()}
)
