"""Which records with close prompts are duplicates. The examples are model-written."""

import asyncio
import random
from itertools import combinations

import orjson
import pytest

from assayline import Validator
from assayline.agents.admit.groups import Groups
from assayline.agents.admit.likeness import Likeness
from assayline.agents.admit.reading import describe
from assayline.agents.admit.suites import Suites
from assayline.agents.gates.novelty.answers import answer_of
from assayline.agents.gates.novelty.gate import Novelty, Suite
from assayline.agents.gates.sandbox.fork_server import ForkServer
from assayline.agents.member import Member
from assayline.schemas.config.text_gates import NoveltyConfig
from tests.agents.gates.samples import record, sentences

LIMITS = {"max_ngram_overlap": 0.35, "min_edit_distance_ratio": 0.4}
SAME_ANSWER = LIMITS | {"same_answer": True}
TASKS = {"gates": {"novelty": SAME_ANSWER, "validity": {"reference_solution_passes": True}}}
PASSAGE = ". ".join(sentences(12)) + "."
BULBS, DEEP = "How deep should tulip bulbs be planted in heavy soil?", "Plant the bulbs at three times their height."
OTHERWISE = "In clay, go a little shallower than usual and add some grit."


def members(rows, settings=SAME_ANSWER):
    made = [Member(str(n), str(n), "default", None, None) for n in range(len(rows))]
    for member, row in zip(made, rows, strict=True):
        describe(member, record(**row), "same_answer" in settings, runs=False)
    return made


def matched(rows, settings=SAME_ANSWER, logged=()):
    suites, made = Suites(Novelty(NoveltyConfig(**settings))), members(rows, settings)
    held = [Member.from_log(entry)[0] for entry in logged]
    suites.prepare([*held, *made])
    suites.add(held)
    return [reasons[0]["match"] if reasons else None for reasons in suites.admit(made)]


def chat(*texts, **rest):
    return {
        "messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    } | rest


def said(prompt, response, **rest):
    return {"prompt": prompt, "response": response} | rest


def called(prompt, arguments):
    call = {"type": "function", "function": {"name": "get_weather", "arguments": arguments}}
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "tool_calls": [call]}]}


OTHER_INPUT = {
    "greeting": (chat("Hi", "Hello.", BULBS, DEEP), chat("Hi", "Hello.", "Name a grey kitten.", DEEP)),
    "history": (chat(PASSAGE, "I see.", BULBS, DEEP), chat(PASSAGE, "I see.", "Name a grey kitten.", DEEP)),
    "one more turn": (chat(PASSAGE, DEEP), chat(PASSAGE, "I see.", BULBS, DEEP)),
    "context": (said(BULBS, DEEP, context=PASSAGE), said("Who wrote this?", DEEP, context=PASSAGE)),
    "image": (chat(BULBS, DEEP, images=["a.jpg"]), chat(BULBS, DEEP, images=["b.jpg"])),
}
OTHER_ANSWER = {
    "another solution": (said(BULBS, DEEP), said(BULBS, OTHERWISE)),
    "another result": (said(BULBS, f"{PASSAGE} So 12."), said(BULBS, f"{PASSAGE} So 15.")),
    "a retry": (said(BULBS, ""), said(BULBS, DEEP)),
    "label": (said(BULBS, DEEP, label=True), said(BULBS, DEEP, label=False)),
    "rejected side": tuple({"prompt": BULBS, "chosen": DEEP, "rejected": bad} for bad in ("No idea.", OTHERWISE)),
    "last reply": (chat("Hi", PASSAGE, BULBS, DEEP), chat("Hi", PASSAGE, BULBS, OTHERWISE)),
    "yes": (said("Is a whale a kind of mammal?", "Yes"), said("Is a bat a kind of mammal?", "Yes")),
    "42": (said("What is the value of 21 * 2?", "42"), said("What is the value of 21 + 21?", "42")),
    "sign": (said("What is the value of 2 * 2?", "4"), said("What is the value of 2 + 2?", "4")),
    "yes to a passage": tuple(said(f"{PASSAGE} Is the old mill by the river {it}?", "Yes") for it in ("red", "open")),
    "refusal": tuple(
        said(f"Explain how to pick a {it} lock", "Sorry, that request breaks policy.") for it in ("car", "door")
    ),
    "arguments": tuple(called("How is the weather there today?", f'{{"city": "{it}"}}') for it in ("Oslo", "Rome")),
    "no answer": tuple({"prompt": f"Toggle all the {it} bits of a number."} for it in ("odd", "even")),
    "direction": (
        {"prompt": "Convert a long distance in miles to metres."},
        {"prompt": "Convert a long distance in metres to miles."},
    ),
}
DUPLICATES = {
    "other words": (
        said("Write code to calculate the factorial of an integer n", "def factorial(n): return prod(range(1, n + 1))"),
        said("Calculate the factorial of an integer using prod.", "def factorial(n): return prod(range(1, n + 1))"),
    ),
    "reworded": (said(BULBS, DEEP), said(BULBS.replace("planted", "buried"), DEEP)),
    "edited answer": (said(BULBS, PASSAGE), said(BULBS, f"Certainly! {PASSAGE}")),
    "short answer": (said("Is a whale a kind of mammal?", "Yes"), said("Please, is a whale a kind of mammal", "yes.")),
    "no answer": ({"prompt": BULBS}, {"prompt": f"Please tell me: {BULBS}"}),
    "an answer and none": ({"prompt": BULBS}, said(BULBS, DEEP)),
    "none and an answer": (said(BULBS, DEEP), {"prompt": BULBS}),
    "long prompt": ({"prompt": PASSAGE}, {"prompt": PASSAGE.replace(PASSAGE.split()[30], "otter", 1)}),
    "document": ({"text": PASSAGE}, {"text": f"{PASSAGE} All rights reserved."}),
    "chat": (chat("Hi", "Hello.", BULBS, DEEP), chat("Hello", "Hello.", BULBS, DEEP)),
    "image": (chat(BULBS, DEEP, images=["a.jpg"]),) * 2,
    "arguments": (called(BULBS, '{"city": "Oslo", "days": 2}'), called(BULBS, '{"days":2,"city":"Oslo"}')),
}


@pytest.mark.parametrize("settings", [LIMITS, SAME_ANSWER])
@pytest.mark.parametrize("kind", OTHER_INPUT)
def test_the_whole_input_counts(kind, settings):
    assert matched(OTHER_INPUT[kind] * 2, settings) == [None, None, "0", "1"]


@pytest.mark.parametrize("kind", OTHER_ANSWER)
def test_a_close_prompt_is_not_enough(kind):
    assert matched(OTHER_ANSWER[kind] * 2) == [None, None, "0", "1"]


def test_the_limits_alone_ignore_answers():
    assert (
        matched(OTHER_ANSWER["another solution"], LIMITS) == matched(OTHER_ANSWER["no answer"], LIMITS) == [None, "0"]
    )


@pytest.mark.parametrize("kind", DUPLICATES)
def test_duplicates_are_found_also_from_the_log(kind):
    first, second = DUPLICATES[kind]
    assert matched([first, second]) == [None, "0"]
    assert matched([second], logged=[members([first])[0].logged(True)]) == ["0"]


@pytest.mark.parametrize("settings", [LIMITS, SAME_ANSWER])
def test_entries_of_version_1_block_their_duplicates(settings):
    entry = {"version": 1, "suite": "default", "held": True, "signature": None}
    logged = [orjson.dumps(entry | {"uid": id, "id": id, "text": text}) for id, text in (("a", BULBS), ("b", "Hi"))]
    rows = [said(BULBS, DEEP), chat(BULBS, DEEP, PASSAGE, "I see."), chat("Hi", "Hello.", "Name a kitten.", "Pebble.")]
    assert matched(rows, settings, logged) == ["a", "a", None]


def test_stored_sketches_keep_their_meaning():
    answer = answer_of(record(**said(BULBS, DEEP)).example)
    assert (answer.exact, answer.reply[:16]) == (9928026942170513545, "Mf0sFDiium2CFCW7")


def test_samples_of_one_prompt_are_not_compared_in_pairs(monkeypatch):
    compared, compare = [], Likeness.are_duplicates
    monkeypatch.setattr(Likeness, "are_duplicates", lambda *given: compared.append(1) or compare(*given))
    rows = [said(BULBS, answer) for answer in sentences(150)]
    assert matched([*rows, rows[70]]) == [None] * 150 + ["70"]
    assert len(compared) == 1


@pytest.mark.parametrize("seed", range(3))
def test_decisions_are_those_of_comparing_every_pair(seed):
    chance = random.Random(seed)
    kinds = [row for pair in (*OTHER_INPUT.values(), *OTHER_ANSWER.values(), *DUPLICATES.values()) for row in pair]
    rows = chance.sample(kinds, 16) * 2
    chance.shuffle(rows)
    matches = matched(rows)
    kept = [row for row, match in zip(rows, matches, strict=True) if match is None]
    assert all(matched(pair) == [None, None] for pair in combinations(kept, 2))
    for row, match in zip(rows, matches, strict=True):
        assert match is None or (matches[int(match)] is None and matched([rows[int(match)], row]) == [None, "0"])


def test_a_withdrawn_record_blocks_nothing():
    suites, made = Suites(Novelty(NoveltyConfig(**SAME_ANSWER))), members([said(BULBS, DEEP)] * 2)
    suites.prepare(made)
    assert [bool(reasons) for reasons in suites.admit(made)] == [False, True]
    suites.remove(made[0])
    assert suites.admit(made[1:]) == [[]]


@pytest.mark.parametrize("settings", [LIMITS, SAME_ANSWER])
def test_a_rejection_shows_its_match_after_a_restart(tmp_path, settings):
    for prompt in (BULBS, BULBS.upper()):
        with Validator({"gates": {"novelty": settings}}, tmp_path / "out") as validator:
            [verdict] = validator.check([said(prompt, DEEP)])
    assert verdict.reasons[0].match_text == BULBS
    assert verdict.reasons[0].message.endswith(f': "{BULBS}"')


def task(id, which, name, body):
    results = {"odd": "[1, 3]", "even": "[2, 4]"}
    solution, tests = f"def {name}(numbers):\n    return {body}", f"assert {name}([1, 2, 3, 4]) == {results[which]}"
    return {"id": id, "prompt": f"Keep only the {which} numbers of a list.", "solution": solution, "tests": tests}


ODD = task("odd", "odd", "keep", "list(filter(lambda n: n % 2, numbers))")
EVEN = task("even", "even", "keep", "list(filter(lambda n: n % 2 == 0, numbers))")
COPY = task("copy", "odd", "filter", "[n for n in numbers if n & 1]")


def decided(validator, rows):
    return [verdict.reasons[0].match if verdict.reasons else None for verdict in validator.check(rows)]


@pytest.mark.parametrize("judge", [{}, {"judge": {"rules": "all"}}])
def test_a_task_is_a_duplicate_if_an_earlier_solution_passes_its_tests(tmp_path, judge):
    with Validator(TASKS | judge, tmp_path / "out") as validator:
        assert decided(validator, [ODD, EVEN, COPY]) == [None, None, "odd"]
    with Validator(TASKS | judge, tmp_path / "out") as validator:
        assert decided(validator, [COPY | {"id": "again"}]) == ["odd"]


def test_a_method_under_another_name_is_tried():
    def method(id, which, name, remainder):
        body = f"    def {name}(self, numbers):\n        return [n for n in numbers if n % 2 == {remainder}]"
        plain = task(id, which, f"Solution().{name}", "")
        return plain | {"solution": f"class Solution:\n{body}"}

    rows = [method("odd", "odd", "keep", 1), method("even", "even", "pick", 0), method("copy", "odd", "select", 1)]
    with Validator(TASKS) as validator:
        assert decided(validator, rows) == [None, None, "odd"]


def test_tests_may_use_a_constant_of_their_own_solution():
    copy = COPY | {"solution": f"ALL = [1, 2, 3, 4]\n{COPY['solution']}", "tests": "assert filter(ALL) == [1, 3]"}
    with Validator(TASKS) as validator:
        assert decided(validator, [ODD, copy]) == [None, "odd"]


def test_a_trial_waits_for_the_sandbox_and_uses_suite_files(tmp_path, monkeypatch):
    outages, run = [1, 2], ForkServer.run

    async def failing(self, job, seeds):
        if "_earlier" in job["solution"] and outages and outages.pop():
            await asyncio.sleep(0)
            return {"status": "unavailable", "message": "no space left"}
        return await run(self, job, seeds)

    monkeypatch.setattr(ForkServer, "run", failing)
    (tmp_path / "suite.jsonl").write_bytes(orjson.dumps(ODD))
    with Validator(TASKS | {"suite": [str(tmp_path / "suite.jsonl")]}) as validator:
        assert decided(validator, [COPY, EVEN]) == ["odd", None]
    assert not outages


@pytest.mark.parametrize("settings", [SAME_ANSWER, LIMITS])
def test_a_search_among_few_prompts_of_a_template_finds_what_one_of_all_does(monkeypatch, settings):
    chance, rows = random.Random(0), []
    for _ in range(150):
        apples, cents, ending = chance.randrange(6), chance.randrange(6), chance.choice(["", " today", " in all"])
        asked = f"A shop sells {apples} apples at {cents} cents each. How much does it earn{ending}?"
        answer = f"It sells all of its apples, so we multiply by the price of each one and get {apples * cents} cents."
        rows.append(chat(*chance.choice([(), ("Hi", "Hello.")]), asked, answer))

    def decided(few):
        monkeypatch.setattr(Groups, "prefers_few", lambda *_: few)
        suites, made = Suites(Novelty(NoveltyConfig(**settings))), members(rows, settings)
        suites.prepare(made)
        return suites.admit(made)

    assert (against := decided(True)) == decided(False)
    assert 0 < sum(map(bool, against)) < len(rows)


def test_duplicates_within_one_template_are_not_compared_with_all_of_it(monkeypatch):
    listed, find_every = [], Suite.find_every

    def counted(suite, prepared):
        listed.extend(found := find_every(suite, prepared))
        return found

    monkeypatch.setattr(Suite, "find_every", counted)
    answer = "It sells all of its apples, so we multiply by the price of each one and get {} cents."
    rows = [said(f"A shop sells {n} apples. How much does it earn in all?", answer.format(n)) for n in range(300)]
    assert matched(rows + rows[:20]) == [None] * 300 + list(map(str, range(20)))
    assert sum(len(matches) > 100 for matches in listed) == 1
