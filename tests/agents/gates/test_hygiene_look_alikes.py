"""The junk and its look-alikes here are model-written."""

import random
import string

import orjson
import pytest
from pydantic import ValidationError

from assayline.agents.gates.hygiene.gate import Hygiene
from assayline.agents.gates.hygiene.repetition import _agreeing
from assayline.schemas.config.hygiene import HygieneConfig
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.record import Parser

RANDOM = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=64))
ROLES = {"s": "system", "u": "user", "a": "assistant", "t": "tool", "n": "narrator"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def reasons(data, **settings):
    return Hygiene(HygieneConfig(**settings)).check(Parser().parse(orjson.dumps(data))).reasons


def codes(data, **settings):
    return " ".join(reason["code"].removeprefix("hygiene.") for reason in reasons(data, **settings))


def said(response, request="Help me plan the week."):
    return {"prompt": request, "response": response}


def chat(roles):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    turns = [call if r == "c" else {"role": ROLES[r], "content": f"Turn {n}"} for n, r in enumerate(roles)]
    return {"messages": turns}


def called(arguments, schema=CITY, name="weather"):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
    return {
        "messages": [{"role": "user", "content": "Go."}, call],
        "tools": [{"name": "weather", "parameters": schema}],
    }


def taking(value, schema):
    return called({"x": value}, {"type": "object", "properties": {"x": schema}})


JUNK = {
    "empty": [*map(said, [None, " \n\u200b", "<think>Hm.</think>", "```python\n```"]), said("Yes.", " "), {"text": ""}],
    "truncated": [
        *map(said, ["<think>First", "Run:\n```sh\nls", "```\na\n```\nThen:\n```\nb", "Here it is:\n```", "~~~py\nx ="]),
        said("On Monday") | {"stop_reason": "max_tokens"},
    ],
    "repetition": [
        *map(said, ["Rest well. " * 7, "Start early and " + "very " * 40, "好的，我明白了。" * 15, "Sure" + "!" * 300]),
        said("\n".join(f"{n}. Drink more water" for n in range(1, 15))),
        said("<think>" + "Wait, let me check that again. " * 20 + "</think>Rest."),
        said("x = 1\n" + "rows[i] = None\n" * 30),
        said("So she has 6 pens. " * 20, "Ann has 3 times as many pens as Bo. How many?"),
    ],
    "template_token": [
        *map(said, ["Rest.<|eot_id|>", 'Say "no"</s>', "Rest. [INST] More", "好<｜end▁of▁sentence｜>"]),
        said("Rest.\n\n### Instruction:\nMore\n\n### Response:\nNo"),
    ],
    "echo": [
        said("what is 2+2", "What is 2+2?"),
        said("请介绍一下长城。", "请介绍一下长城。"),
        {"instruction": "Summarise this.", "input": "It rained all day.", "output": "Summarise this."},
        {"instruction": "Translate into Dutch.", "input": "It rained all day.", "output": "It rained all day."},
    ],
    "secret": [
        *(said(f"Use {key} now") for key in [f"sk-ant-api03-{RANDOM}", f"ghp_{RANDOM[:36]}", f"hf_{RANDOM[:34]}"]),
        said("Done.", f"My id is AKIA{RANDOM[:16].upper()}"),
        said(f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}"),
        said(f"postgres://app:{RANDOM[:20]}@db/x"),
        said(f'MAPS_API_KEY = "{RANDOM[:32]}"') | {"label": False},
        {"prompt": "Key?", "chosen": "No.", "rejected": f"sk-{RANDOM}"},
        called({"city": f"a\nsk-{RANDOM}"}),
    ],
    "same_pair": [{"prompt": "Pick a day.", "chosen": "Monday.", "rejected": "Monday.\n"}],
    "turns": list(map(chat, ["uua", "uaa", "aua", "uta", "uata", "ucua", "uca", "uasua", "una", "sa"])),
    "tool_call": [
        *map(called, ['{"city": "Os', {}, {"city": 3}, "Oslo"]),
        called({"city": "Oslo"}, name="forecast"),
        taking("a" * 5000 + "!", {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": "^(a+)+$"}),
        taking({"a" * 50 + "!": 1}, {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False}),
        taking([{"a": 1}, {"a": 1}], {"uniqueItems": True}),
        called({}, {"$ref": "#/$defs/place", "$defs": {"place": CITY}}),
    ],
}
LOOK_ALIKES = [
    *map(said, ["0", "None", "Use ```ls``` here.", "```py\nx = 1```", "Type ``` to open a block.", "x = 1\n```"]),
    *map(said, ["```md\n```py\nx\n```\n```\nDone.", "Was <s>10</s> 8.", "```\n<|im_end|>\n```", "Title\n~~~~~\nText"]),
    *map(
        said, ["| day | plan |\n" + "|     |      |\n" * 20, "0 0 0 0 0 0\n" * 12, "Ask first.\n\n### Response:\nRest."]
    ),
    *(said(f"```py\n{code}\n```\nDone.") for code in ["# Strips ``` marks\nx = 1", "p = r'^```(.*)```$'", "x # ```"]),
    said('```py\nprompt = f"""```json\n{x}\n```"""\n```\nDone.'),
    said("```py\nx.replace('\\n```', '')\n``` Done."),
    said("Start with ```py\nas here:\n```py\nx\n```\nIt prints:\n```\n4\n```\nDone."),
    said("```py\nprint(4)  # 4```\nIt prints:\n```\n4\n```\nDone."),
    *map(said, ["AKIAIOSFODNN7EXAMPLE", "sk-" + "x" * 48, "postgres://user:password@localhost/db"]),
    *map(said, ["sk-learn-is-a-library-for-machine-learning-2024", f'enc_password = "{RANDOM[:32]}"']),
    said("\n".join(f"{n}. positive" for n in range(1, 30))),
    said("x = 1\n```\nDone.", "Finish it.\n```python\nimport os"),
    said("I will be kind.\n" * 20, "Write 'I will be kind.' 20 times."),
    said("It closes a turn, as <|im_end|> does.", "What is <|im_end|>?"),
    said("Good morning!", "Good morning!"),
    said("It rained all day.", "It rained all day.") | {"system": "Correct the user's grammar."},
    {"instruction": "Translate to Java.", "input": "int x = 1;", "output": "int x = 1;"},
    said("") | {"label": False},
    {"prompt": "Pick a day.", "chosen": "Monday.", "rejected": ""},
    {"prompt": "Pick a day."},
    *map(chat, ["suaua", "uctta", "ucctta", "uacta", "uc", "saua", "uau"]),
    called({"city": "Oslo"}),
    called({"type": "x"}, {"type": {"type": "str", "description": "xLAM"}}),
    called({}, {"type": "object", "required": "city"}),
    called({}, {"$ref": "#"}),
    *(
        taking("a", schema)
        for schema in [{"type": "str"}, {"$ref": "other.json"}, {"$ref": "#/no"}, {"pattern": "(?=b)"}]
    ),
    taking(None, {"type": "string", "nullable": True}),
]


@pytest.mark.parametrize("keyword", ["$id", "$schema"])
@pytest.mark.parametrize("malformed", [1, True, ["a"], {"type": "string"}, "http://["])
def test_a_malformed_name_of_a_schema_neither_fails_nor_hides_a_call(keyword, malformed):
    schema = CITY | {keyword: malformed}
    assert [codes(called({"city": city}, schema)) for city in ("Oslo", 3)] == ["", "tool_call"]
    assert [codes(taking({"city": city}, schema)) for city in ("Oslo", 3)] == ["", "tool_call"]


@pytest.mark.parametrize("name", ["$id", "$schema", "properties"])
def test_an_argument_may_have_the_name_of_a_keyword(name):
    schema = {"properties": {name: {"type": "string", "$id": []}}, "additionalProperties": False}
    assert [codes(called({name: value}, schema)) for value in ("Oslo", 3)] == ["", "tool_call"]


@pytest.mark.parametrize(("code", "data"), [(code, data) for code, records in JUNK.items() for data in records])
def test_junk_gets_its_code_unless_the_check_is_off(code, data):
    assert codes(data) == code
    assert codes(data, **{code: False}) == ""


@pytest.mark.parametrize("data", LOOK_ALIKES)
def test_look_alikes_pass(data):
    assert reasons(data) == []


def test_a_response_can_be_required():
    assert codes({"prompt": "Pick a day."}, require_response=True) == "empty"
    assert codes(chat("uau"), require_response=True) == "turns"
    leaving = {"messages": [*chat("ua")["messages"], {"role": "user", "content": "Thanks, that is all."}]}
    assert codes(leaving, require_response=True) == ""
    assert codes({"text": "A page."}, require_response=True) == ""


@pytest.mark.parametrize("secret", [True, False])
def test_no_reason_repeats_a_secret(secret):
    found = reasons(said(f"```sh\nexport KEY=sk-{RANDOM}"), secret=secret)
    assert len(found) == 1 + secret
    assert RANDOM[-12:] not in str(found)


def test_a_reason_says_where_and_quotes():
    assert reasons(said("```sh\nls"))[0]["message"] == "the response ends inside a code fence: '```sh\\nls'"


def test_what_cannot_be_read_or_costs_too_much_is_refused(monkeypatch):
    with pytest.raises(BadRecord, match="messages"):
        reasons({"messages": 3})
    monkeypatch.setattr("assayline.agents.gates.hygiene.arguments.MAX_STEPS", 5000)
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    with pytest.raises(BadRecord, match="over the limit"):
        reasons(called({}, {"$ref": "#/$defs/0", "$defs": doubling}))


def test_personal_details_are_opt_in():
    for text in ["ola.berg@firma.no", "+47 22 84 19 03", "4539 1488 0343 6467", "NL91ABNA0417164300", "219-09-9998"]:
        assert (codes(said(f"It is {text}.")), codes(said(f"It is {text}."), pii=True)) == ("", "pii")
    for text in ["ann@example.com", "(212) 555-0142", "4111 1111 1111 1111", "0.4539148803436467", "2024-01-15"]:
        assert codes(said(f"It is {text}."), pii=True) == ""


def test_language():
    german = said("Am Montag gehen wir einkaufen, und am Dienstag besuchen wir die Großeltern auf dem Land.")
    assert (codes(german, language="en"), codes(german, language=["en", "DE"])) == ("language", "")
    with pytest.raises(UserError, match="english"):
        codes(german, language="english")
    with pytest.raises(ValidationError, match="list the languages"):
        HygieneConfig(language=True)


def test_agreement_is_as_counted_one_by_one():
    chance = random.Random(0)
    for _ in range(300):
        text = "".join(chance.choices("ab", [60, 1], k=200))
        first, second = sorted(chance.sample(range(200), 2))
        for direction, steps in ((1, range(200 - second)), (-1, range(-1, -first - 1, -1))):
            same = [text[first + step] == text[second + step] for step in steps]
            assert _agreeing(text, first, second, direction) == [*same, False].index(False)
