"""The quick way to clear a call's arguments changes neither a verdict nor the steps that it takes."""

import random

from assayline.agents.gates.hygiene import arguments
from assayline.agents.gates.hygiene.plain_schemas import NotPlain, steps_to_clear

NAMES = ("a", "b", "type")
SCALARS = ("a", "b", "", 0, 1, 7, 2.0, 0.5, True, False, None)
TYPES = ("object", "array", "string", "number", "integer", "boolean", "null", "STRING", "dict", ["string", "null"])


def value(chance, depth=0):
    if depth > 1 or (depth and chance.random() < 0.7):
        return chance.choice(SCALARS)
    if chance.random() < 0.2:
        return [value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return {name: value(chance, depth + 1) for name in NAMES if chance.random() < 0.7}


def schema(chance, instance):
    """Mostly one that fits, with any of its keywords wrong or malformed."""
    kinds = {dict: "object", list: "array", str: "string", int: "integer", float: "number", bool: "boolean"}
    made = {"type": kinds.get(type(instance), "null") if chance.random() < 0.9 else chance.choice(TYPES)}
    if type(instance) is dict:
        made["properties"] = {name: schema(chance, held) for name, held in instance.items() if chance.random() < 0.8}
    if type(instance) is list and instance:
        made["items"] = schema(chance, instance[0])
    others = {
        "required": chance.sample(NAMES, chance.randrange(3)),
        "enum": chance.sample(SCALARS, chance.randrange(9)),
        "minimum": 1,
        "maximum": 2,
        "additionalProperties": False,
        "format": "date",
        "maxLength": 0,
        "description": "A thing.",
        "title": "Thing",
        "nullable": True,
        "prefixItems": [False],
    }
    made |= {name: held for name, held in others.items() if chance.random() < 0.07}
    if chance.random() < 0.1:
        made[chance.choice([*made, *others])] = value(chance, 1)
    return made


def test_it_agrees_with_jsonschema(monkeypatch):
    chance, cleared = random.Random(0), []

    def quickly(*given):
        cleared.append(steps_to_clear(*given))
        return cleared[-1]

    def never(*given):
        raise NotPlain

    def outcome(clear):
        monkeypatch.setattr(arguments, "steps_to_clear", clear)
        budget = arguments.StepBudget()
        return arguments.misfit(instance, rules, budget), budget._left

    for _ in range(3000):
        rules = schema(chance, instance := value(chance))
        assert outcome(quickly) == outcome(never), (instance, rules)
    assert 500 < len(cleared) < 2500
