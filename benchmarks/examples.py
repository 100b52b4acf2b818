"""Generated training examples of each shape. Words follow Zipf's law, so that texts share common ones as prose does."""

import json
import random
from itertools import accumulate, count

CITIES = ("Paris", "Lima", "Oslo", "Accra", "Hanoi")
LETTERS = "aaeeeiioouttnnsshrrdlcmwfgpb"
COMMON = "the of and to a in is that it for with as on be this are by you can from or which an your how what"


class Writer:
    def __init__(self, seed=0):
        letters = random.Random(0)
        made = ["".join(letters.choices(LETTERS, k=letters.randint(3, 9))) for _ in range(30_000)]
        self.chance, self._words = random.Random(seed), COMMON.split() + made
        self._weights = list(accumulate(1 / (rank + 3) for rank in range(len(self._words))))
        self._sentences = [self.sentence(15) for _ in range(5000)]

    def sentence(self, words):
        return " ".join(self.chance.choices(self._words, cum_weights=self._weights, k=words)).capitalize() + "."

    def request(self):
        return f"{self.sentence(14)} {self.sentence(16)}"

    def response(self, sentences=18):
        return "\n\n".join(" ".join(self.chance.choices(self._sentences, k=3)) for _ in range(sentences // 3))


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def chats(seed=0):
    """2 KB each. One in twenty asks an earlier request again, with one word more."""
    write, asked = Writer(seed), []
    for number in count():
        asked.append(f"Please {write.chance.choice(asked)}" if number % 20 == 19 else write.request())
        turns = [turn("user", asked[-1]), turn("assistant", write.response())]
        yield {"id": number, "source": "ab"[number % 2], "messages": turns}


def instructions():
    for chat in chats():
        asked, answered = (message["content"] for message in chat["messages"])
        yield {"id": chat["id"], "instruction": asked, "input": "", "output": answered}


def pairs():
    write = Writer()
    for number in count():
        sides = {side: [turn("assistant", write.response(9))] for side in ("chosen", "rejected")}
        yield {"id": number, "prompt": [turn("user", write.request())], **sides}


def tool(name):
    properties = {
        "city": {"type": "string", "description": "Where to look."},
        "days": {"type": "integer", "minimum": 1, "description": "How far ahead."},
        "unit": {"type": "string", "enum": ["metric", "imperial"]},
    }
    schema = {"type": "object", "properties": properties, "required": ["city"]}
    return {"type": "function", "function": {"name": name, "description": f"Gives the {name}.", "parameters": schema}}


def tool_chats():
    """Three tools of 500 are offered. The first call fails, and the second mends it."""
    write = Writer()
    for number in count():
        names = [f"report_{n}" for n in write.chance.sample(range(500), 3)]
        turns = [turn("user", write.request())]
        for name, result in zip(names, ("Error: no such city", write.response(3)), strict=False):
            arguments = {"city": write.chance.choice(CITIES), "days": write.chance.randint(1, 99), "unit": "metric"}
            call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            turns += [turn("assistant", None, tool_calls=[call]), turn("tool", result, tool_call_id=name)]
        turns.append(turn("assistant", write.response(6)))
        yield {"id": number, "tools": list(map(tool, names)), "messages": turns}


def templated():
    """Every prompt is close to every other. One in ten is an earlier record again."""
    chance = random.Random(0)
    for number in count():
        apples, cents = divmod(chance.randrange(number) if number % 10 == 9 else number, 97)
        prompt = f"A shop sells {apples} apples at {cents + 1000} cents each. How much does it earn?"
        response = f"It sells them all, so we multiply {apples} by {cents + 1000} to find what it earns in a day."
        yield {"id": number, "prompt": prompt, "response": response}


def sums():
    """A fifth of the answers are wrong. One in ten is a fraction that the response writes in another way."""
    write = Writer()
    for number in count():
        right = write.chance.randint(2, 9999)
        given = right + (write.chance.random() < 0.2)
        answer, boxed = (rf"\frac{{{right}}}{{7}}", f"{2 * given}/14") if number % 10 == 9 else (right, given)
        response = f"{write.response(6)}\n\nSo the answer is $\\boxed{{{boxed}}}$."
        yield {"id": number, "prompt": write.request(), "response": response, "answer": str(answer)}
