import asyncio
import random

import orjson
import psutil
import pytest

from assayline.agents.gates.answer.gate import Answer
from assayline.agents.gates.answer.references import is_checkable
from assayline.agents.gates.answer.values import same_number
from assayline.schemas.config.answer import AnswerConfig
from assayline.schemas.errors import BadRecord
from assayline.schemas.record import Parser
from assayline.schemas.waits import Waits

QUESTION = "Janet sells 9 eggs at $2 each. How much does she make in 1 day?\nA) 12\nB) 42\nC) 7"
RIGHT = [
    *(("18", text) for text in (
        "18", "9 * 2 = <<9*2=18>>18\nA: 18", "So 9 * 2 = 18.\n#### 18", r"She makes $\boxed{18}$ dollars.",
        r"\[ \boxed{\$18.00} \]", r"\boxed{18 \text{ dollars}}", r"\boxed{18 dollars}", r"\boxed{\textbf{18}}",
        "The answer is 18.", "The answer is **$18** a day, from 9 eggs.", "**Final Answer:** $18",
        "Answer: 18\nWhy: 9 * 2",
        "### Final Answer\n\nShe makes $18 from her 9 eggs.", "<answer>18</answer>",
        "<answer>\nShe makes $18.\n</answer>",
        "[THINK]The answer is 20. No.[/THINK]It is 18.",
        "<|begin_of_thought|>20?<|end_of_thought|>\n<|begin_of_solution|>18<|end_of_solution|>",
        "<think>It is 20.</think>The answer is 18", "She makes $18 by selling 9 eggs at $2 each.",
        "She sells 9.\nSo she makes $18 every day. Let me know if you need more!", "She makes 18 dollars",
        r"\boxed{20}. Wait, that is wrong. It is \boxed{18}.", r"\boxed{18}. This answer is consistent with 9 eggs.",
        "Answer: 16 - 7 = 9 eggs are left. She makes 9 * 2 = 18 dollars.", "The answer is 18 (9 * 2).",
        "She makes $18!",
        "The answer is 18, not 20.", r"Final Answer: The final answer is $18$. I hope it is correct.", "x = 18",
        "#### 1. Eggs\nShe has 9.\n#### 2. Money\nShe makes **18** dollars from 9 eggs.", r"\boxed{x = 18}",
        "The answer is 18 hours, or 1080 minutes.", "答案是18。", "The answer is:\n\n$$\n18\n$$", r"\boxed{18^\circ}",
        "The answer is 18 m.", '{"answer": 18}', "The answer is eighteen.",
        "She has 9.\nSo she makes 9 * 2 = $18 from the eggs", "9 eggs make 9 * 2 = 18 dollars in class C.",
    )),
    ("18", "A: 18<|im_end|>"), ("18", "She makes $18. 😊"), ("18", "A: 18\n\nQ: Tom has 3. How many?"),
    ("-5", "The answer is negative 5."), ("0.5", "A: ½"), ("100000", "A: ₹1,00,000"), ("AC", "The answer is C and A."),
    (r"\infty", "The answer is infinity."),
    ("4", r"\boxed{\textbf{(B)}\ 4}"), (r"\frac12", r"\boxed{\text{(B) }\frac{1}{2}}"), ("4", "The answer is (B) 4."),
    (r"\textbf{(D)}\ 4", r"\boxed{4}"), (r"\textbf{(D)}\ 4", r"\boxed{D}"), (r"$\mathrm{(D) \ } 0.5$", "A: 1/2"),
    (18, "A: 18.0"), (18.0, "A: 18"), (0, "A: 0"), ("9 * 2 = 18\n#### 18", "A: 18"), ("18 dollars", "A: $18"),
    ("1,234", "A: 1234"), ("1234567", r"\boxed{1{,}234{,}567}"), ("1234", "It costs $1,234.00."),
    ("10000", r"\boxed{10\,000}"), (r"10,\!000", "A: 10000"), ("1500000", "The answer is $1.5 million."),
    ("25", "A: 25%"), ("12.5", r"\boxed{12.5\%}"), ("0.25", "A: 25%"), ("-3", "The answer is −3."), ("1.5", "A: 1 1/2"),
    (r"$\frac{1}{2}$", "A: 0.5"), (r"So it is $\boxed{\dfrac12}$.", "The answer is 1/2."), ("1/3", "A: 0.3333333"),
    ("0.5", r"\boxed{\frac{1}{2}} or \boxed{0.5}"), (r"2\sqrt{3}", r"The answer is $\sqrt{12}$."),
    (r"2\sqrt{3}", "The answer is 2*sqrt(3)."), ("x^2+2x+1", r"\boxed{(x+1)^2}"), ("2, 3", r"\boxed{3} and \boxed{2}"),
    ("2, 3", "The answer is x = 2 or x = 3."), ("[1, 2]", r"\boxed{[1,2]}"), ([1, 2], "A: 2"),
    (["Paris", "City of Light"], "The answer is the city of light."), (r"['\frac12', 'half']", "A: 0.5"),
    ("B", "The answer is (B)."), ("B", r"\boxed{\text{(B) } 42}"), ("(B)", "B) 42"), ("B", "Answer: b"),
    ("B", "The answer is 42."), ("B", "Option B is correct. C is too small."), ("A", "The answer is A because of C."),
    ("Paris", "The capital of France is Paris."), (r"\text{Evelyn}", r"\boxed{Evelyn}"), ("yes", "Yes, 7 is prime."),
    (True, "Answer: True"), ("3:00 PM", "The answer is 3:00 p.m."), ("no", "No. It has a factor."),
]  # fmt: skip
WRONG = [
    *(("18", text) for text in (
        "She has 18 eggs.\nA: 26", "A: 180", "A: -18", "A: 1.8", "A: 18.5", r"\boxed{18} or \boxed{20}",
        r"\boxed{20}, \boxed{18}", r"It could be \boxed{20}, but it might also be \boxed{18}.",
        r"\boxed{18 \text{ or } 20}",
        "The answer is 18 or 20.", "The answer is either 20 or 18.", "The answer is 18. Or maybe 20.",
        "She makes $20 or $18.", r"\boxed{18}. Actually, the answer is 20.", "<answer>20</answer><answer>18</answer>",
        "<think>The answer is 18.</think>The answer is 20.", r"\boxed{18x}", r"\boxed{18\pi}", "A: 18 million",
        "The answer is 17, 18, 19.", "The answer is 16-18.", r"\boxed{\sqrt{18}}", r"\boxed{x > 18}",
        r"\boxed{\text{none}}", "The answer is 18 dollars or 20 dollars.", "The answer is between 18 and 20.",
    )),
    ("4", r"\boxed{\textbf{(B)}\ 5}"), (r"\textbf{(D)}\ 4", r"\boxed{5}"), (r"\textbf{(D)}\ 4", r"\boxed{(C)\ 4}"),
    ("4", r"\boxed{(B)\ 4 \text{ or } (C)\ 5}"),
    ("18", "A: 20\nA: 18"), ("18", "The answer is 20 or the answer is 18."), ("18", "The answer is 18 and a half."),
    ("5", "The answer is 5 hours and 30 minutes."), ("C", r"\boxed{C+1}"), ("AC", "The answer is C."),
    ("0.0000001", "A: 0.0000002"), ("1/3", "A: 0.33"), ("2, 3", r"\boxed{2}"), ("[1, 2]", r"\boxed{2}"),
    ("(1, 2)", r"\boxed{(2, 1)}"), ("B", "The answer is B or C."), ("A", "Answer: A good guess is C."),
    ("Paris", "The answer is not Paris."), ("Paris", "The answer is Paris or Lyon."), ("dog", r"\boxed{god}"),
    ("yes", "No, it is not."), ("3:00 PM", "The answer is 3:00 AM."), ("York", "The answer is New York."),
]  # fmt: skip
MISSING = [
    ("18", text) for text in (
        "", None, "I cannot solve this.", "<think>The answer is 18", r"So it is \boxed{18", "She has 18. The answer is",
        "She has 9 eggs. We multiply 18 by the", "She has 9 eggs. So 9 * 2 = 18 +", "She has 18 eggs. Next we comp",
        "Let me think. She starts with 18", "She has 18 eggs and I am not sure what to do.",
        "The answer is at least 18.", "The answer is not 18.",
        "She has 9. So 9 * 2 = 18 and then she mul",
        "She has 18 eggs. Now we need to find the price.",
    )
]  # fmt: skip


def record(**fields):
    return Parser().parse(orjson.dumps({"question": QUESTION, **fields}))


async def codes(gate, **fields):
    return [reason["code"] for reason in (await gate.check(record(**fields))).reasons]


@pytest.fixture
async def gate():
    async with Answer(AnswerConfig(), Waits()) as gate:
        yield gate


async def test_answers_as_people_and_models_write_them(gate):
    mistakes = []
    for cases, expected in ((RIGHT, []), (WRONG, ["answer.wrong"]), (MISSING, ["answer.missing"])):
        for answer, response in cases:
            result = await gate.check(record(answer=answer, response=response))
            if [reason["code"] for reason in result.reasons] != expected:
                mistakes.append((response, result.measured))
    assert not mistakes, "\n".join(map(str, mistakes))


async def test_a_reason_shows_both_answers_and_numbers_start_no_process(gate):
    before = psutil.Process().children()
    (reason,) = (await gate.check(record(answer="So 18.\n#### 18", response="A: $26"))).reasons
    assert reason["message"] == "the response answers 26; expected 18"
    assert psutil.Process().children() == before


async def test_a_response_that_is_cut_off_counts_only_with_a_whole_marked_answer(gate):
    for response in ("She has 18.", "The answer is 18", "<answer>18"):
        assert await codes(gate, answer="18", response=response, finish_reason="length") == ["answer.missing"]
    assert await codes(gate, answer="18", response=r"\boxed{18}. To check, we", finish_reason="length") == []


async def test_a_negative_and_a_rejected_side_may_be_wrong(gate):
    assert await codes(gate, answer="18", completion="A: 20", label=False) == []
    assert await codes(gate, answer="18", chosen="A: 18", rejected="A: 20") == []
    assert await codes(gate, answer="18", chosen="A: 20", rejected="A: 18") == ["answer.wrong"]


async def test_a_bare_answer_is_not_its_own_response(gate):
    assert await codes(gate, answer="18") == await codes(gate, answer=18) == ["answer.missing"]
    assert await codes(gate, answer="9 * 2 = 18\n#### 18") == []


@pytest.mark.parametrize("answer", [None, " ", [], "She makes a good living from the eggs that she sells."])
async def test_a_reference_that_cannot_be_checked_is_refused(gate, answer):
    assert not is_checkable(answer or "")
    with pytest.raises(BadRecord, match="answer"):
        await gate.check(record(answer=answer, response="A: 18"))


async def test_a_costly_answer_holds_up_no_other():
    async with Answer(AnswerConfig(cpu_seconds=1), Waits()) as gate:
        costly = asyncio.create_task(gate.check(record(answer="18", response=r"\boxed{9^{9^{9^9}}}")))
        await asyncio.sleep(0)
        assert await codes(gate, answer="2x", response=r"\boxed{x + x}") == []
        assert not costly.done()
        assert "over 1 s of CPU time" in (await costly).reasons[0]["message"]


async def test_a_stopped_or_dead_process_is_no_verdict():
    before = set(psutil.Process().children())
    async with Answer(AnswerConfig(cpu_seconds=0.5), Waits()) as gate:
        assert await codes(gate, answer="2x", response=r"\boxed{x + x}") == []
        (child,) = set(psutil.Process().children()) - before
        child.suspend()
        check = asyncio.create_task(codes(gate, answer="3x", response=r"\boxed{2x + x}"))
        await asyncio.sleep(0.8)
        assert not check.done()
        child.kill()
        assert await check == []


def test_plain_numbers_get_the_result_of_math_verify():
    from math_verify import parse, verify

    chance = random.Random(0)
    spellings = ("{0}", "{0:,}", "{0}.0", "-{0}", "{2:.2f}", "{2:.7f}", r"\frac{{{0}}}{{{1}}}", "{0}/{1}", r"\${0}")
    compared = 0
    for _ in range(200):
        top, bottom = chance.choice([0, 1, 7, 18, 1200, 10**12 + 1]), chance.choice([1, 2, 3, 8])
        pair = [chance.choice(spellings).format(top, bottom, top / bottom) for _ in range(2)]
        if (ours := same_number(*pair)) is not None:
            compared += 1
            parsed = [parse(f"${text}$", parsing_timeout=None) for text in pair]
            assert ours == verify(*parsed, timeout_seconds=None), pair
    assert compared > 180
