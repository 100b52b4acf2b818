"""Model-written junk, and records that only look like it."""

import json
import random
import string

import pytest

from assayline.agents.gates.hygiene.gate import Hygiene
from assayline.schemas.config.hygiene import HygieneConfig
from assayline.schemas.record import Parser

MADE_UP_TOKEN = "ghp_" + "".join(random.Random(0).choices(string.ascii_letters + string.digits, k=36))
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def pair(response, prompt="Name three rivers in Europe.", **more):
    return {"prompt": prompt, "response": response, **more}


def chat(*roles):
    return {"messages": [{"role": role, "content": f"Text number {n}."} for n, role in enumerate(roles)]}


def calling(arguments, name="weather", schema=SCHEMA):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
    tool = {"type": "function", "function": {"name": "weather", "parameters": schema}}
    return {"messages": [{"role": "user", "content": "Is it raining in Oslo?"}, call], "tools": [tool]}


def reasons(record, **settings):
    return Hygiene(HygieneConfig(**settings)).check(Parser().parse(json.dumps(record).encode())).reasons


CASES = [
    (pair("The Rhine, the Po and the Elbe."), None),
    (pair(""), "empty"),
    (pair(None), "empty"),
    (pair("nan"), "empty"),
    (pair("Error: Rate limit exceeded"), "empty"),
    (pair("NaN", "What is 0 / 0 in JavaScript?"), None),
    (pair(" \n\u200b"), "empty"),
    (pair("<think>The Rhine comes to mind.</think>"), "empty"),
    ({"prompt": "Name a river."}, None),
    (pair("The Rhine, the", finish_reason="length"), "truncated"),
    (pair("Like so:\n```python\nfor river in"), "truncated"),
    (pair("<think>Let me list a few"), "truncated"),
    (pair("[THINK]Let me list a few"), "truncated"),
    (pair("<|begin_of_thought|>\n\nLet me list a few"), "truncated"),
    (pair("[THINK]The Rhine comes to mind.[/THINK]"), "empty"),
    (pair("[THINK]The Rhine comes to mind.[/THINK]The Rhine."), None),
    (pair("<|begin_of_thought|>Hm.<|end_of_thought|><|begin_of_solution|>The Rhine.<|end_of_solution|>"), None),
    (pair("Like so:\n```python\nprint(rivers)\n```"), None),
    (pair("The Rhine is long. " * 30), "repetition"),
    (pair("莱茵河很长，流经多个国家。" * 30), "repetition"),
    (pair("She has " + "21 / 7 = <<21/7=3>>3 pies and " * 14), "repetition"),
    (pair("def f(xs):\n" + "    return [x for x in xs]\n" * 15), "repetition"),
    (pair("<tr>" + "<td>none</td>" * 12 + "</tr>"), None),
    (pair(f'encrypted_password = "{MADE_UP_TOKEN[4:]}"'), None),
    (pair(f'db_password = "{MADE_UP_TOKEN[4:]}"'), "secret"),
    (pair("static int one() { return 1; }", "Translate this C# to Java.\n\nstatic int One() { return 1; }"), None),
    (pair("The ferry leaves at nine.", "Translate into French.\n\nThe ferry leaves at nine."), "echo"),
    (pair("0 0 0 0 0 0 0 0\n" * 8, "Print an 8 by 8 grid of zeros."), None),
    (pair("I will be on time.\n" * 20, "Write 'I will be on time.' 20 times."), None),
    (pair("The Rhine.<|eot_id|>"), "template_token"),
    (pair("`<|im_end|>` closes a turn.", "What does <|im_end|> do?"), None),
    (pair("Name three rivers in Europe."), "echo"),
    (pair("The ferry leaves at nine.", "Fix the grammar, if anything is wrong.\n\nThe ferry leaves at nine."), None),
    (pair("Hello!", "Hello!"), None),
    (pair(f"Log in with {MADE_UP_TOKEN} first."), "secret"),
    (pair('Set api_key = "YOUR_API_KEY_GOES_HERE_123456".'), None),
    ({"prompt": "Name a river.", "chosen": "The Po.", "rejected": "The Po. "}, "same_pair"),
    ({"prompt": "Name a river.", "chosen": "The Po.", "rejected": ""}, None),
    ({"prompt": "Name a river.", "chosen": "", "rejected": "The Po."}, "empty"),
    (pair("The Rhine is long. " * 30, label=False), None),
    (pair(MADE_UP_TOKEN, label=False), "secret"),
    (chat("system", "user", "assistant", "user", "assistant"), None),
    (chat("user", "assistant", "assistant"), "turns"),
    (chat("user", "tool", "assistant"), "turns"),
    (chat("user", "system", "assistant"), "turns"),
    (calling('{"city": "Oslo"}'), None),
    (calling({"city": 7}), "tool_call"),
    (calling("{}"), "tool_call"),
    (calling('{"city": "Os'), "tool_call"),
    (calling('{"city": "Oslo"}', name="forecast"), "tool_call"),
    (calling('{"city": "Oslo"}', schema={"type": 12}), None),
]


@pytest.mark.parametrize(("record", "code"), CASES)
def test_each_record_gets_its_code_unless_that_check_is_off(record, code):
    assert [reason["code"] for reason in reasons(record)] == ([f"hygiene.{code}"] if code else [])
    if code:
        assert f"hygiene.{code}" not in [reason["code"] for reason in reasons(record, **{code: False})]


@pytest.mark.parametrize(
    ("record", "setting", "code"),
    [
        ({"prompt": "Name a river."}, {"require_response": True}, "empty"),
        (pair("Der Rhein, die Donau und die Elbe sind drei große Flüsse in Europa."), {"language": "en"}, "language"),
        (pair("Write to marta.lindqvist@riverpost.se about it."), {"pii": True}, "pii"),
    ],
)
def test_some_checks_are_opt_in(record, setting, code):
    assert ([reason["code"] for reason in reasons(record, **setting)], reasons(record)) == ([f"hygiene.{code}"], [])


@pytest.mark.parametrize("secret", [True, False])
def test_no_reason_repeats_a_secret(secret):
    found = reasons(pair(f"```sh\nexport TOKEN={MADE_UP_TOKEN}"), secret=secret)
    assert found and MADE_UP_TOKEN[4:20] not in json.dumps(found)


def test_a_pattern_that_would_backtrack_is_still_applied():
    schema = {"type": "object", "properties": {"city": {"type": "string", "pattern": "^(a+)+$"}}}
    assert [reason["code"] for reason in reasons(calling({"city": "a" * 200 + "!"}, schema=schema))] == [
        "hygiene.tool_call"
    ]
