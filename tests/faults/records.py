"""Generated candidates, each with what must become of it."""

import random
from typing import NamedTuple

from assayline.schemas.dumping import tight_json
from assayline.schemas.record import MAX_BYTES

FINDINGS = [
    {"id": "farm", "selector": "domain LIKE '%.web.app'"},
    {"id": "low_score", "selector": "score < 0.05", "action": "quarantine"},
]


class Candidate(NamedTuple):
    value: bytes | None
    outcome: str
    """A route, or the reason code of a quarantine."""
    family: int | None = None
    """Near-duplicates, of which exactly one is accepted if any can be."""
    headers: tuple = ()
    """Those that its output has besides `trace`."""


def configuration(name, judge_url, overlap=0.35):
    return {
        "name": name,
        "gates": {
            "novelty": {"max_ngram_overlap": overlap, "min_edit_distance_ratio": 0.4, "when": "kind = 'task'"},
            "validity": {"reference_solution_passes": True, "min_assertions": 1, "when": "kind = 'code'"},
            "custom": [
                {
                    "name": "odd",
                    "use": "tests.agents.gates.custom.gates:Plain",
                    "timeout": 4,
                    "when": "(kind = 'odd') IS TRUE",
                }
            ],
        },
        "judge": {"model": "fake", "base_url": judge_url, "passes": 3, "when": "(judged = 1) IS TRUE"},
        "findings": FINDINGS,
    }


def oddities():
    return [
        Candidate(None, "input.invalid_json"),
        Candidate(b'{"id": "cut', "input.invalid_json"),
        Candidate(b"\xff\xfe\x00", "input.invalid_json"),
        Candidate(b"[1, 2]", "input.not_an_object"),
        Candidate(b'{"a":' * 10_000 + b"1" + b"}" * 10_000, "input.too_large"),
        Candidate(b'{"kind": "page", "text": "' + b"x" * (MAX_BYTES - 220) + b'"}', "accepted"),
        Candidate(random.Random(0).randbytes(MAX_BYTES - 200), "input.invalid_json"),
        Candidate(b'{\n  "id": 36893488147419103233\n}\n', "accepted"),
    ]


def generate(seed):
    chance = random.Random(seed)
    for number in range(10**9):
        host = f"site{chance.randrange(500)}.{'web.app' if chance.random() < 0.05 else 'example'}"
        record = {"id": number, "crawl": f"2027-{number // 5000 % 40:02}", "url": f"https://{host}/", "score": 0.5}
        outcome, family, roll = "accepted", None, chance.random()
        if roll < 0.03:
            record["score"], outcome = 0.01, "finding.low_score"
        elif roll < 0.08:
            # Twins come close together, under different keys, so that they are in flight at once.
            family = number // 200 * 4 + chance.randrange(4)
            words = random.Random(family).choices(range(50_000), k=20)
            words[chance.randrange(20)] = number
            record |= {"kind": "task", "suite": f"suite-{family % 7}", "prompt": " ".join(f"w{one}" for one in words)}
            if family % 8 == 0:
                record["response"], outcome = chance.choice(_RESPONSES)
                record["judged"] = 1
        elif roll < 0.0802:
            right = chance.random() < 0.7
            record |= {"kind": "code", "solution": f"def f(x):\n    return x * {2 if right else 3}\n"}
            record["tests"] = "assert f(2) == 4\nassert f(5) == 10\n"
            outcome = "accepted" if right else "validity.reference_fails"
        yield Candidate(tight_json(record), outcome, family)


_RESPONSES = [("fine", "accepted"), ("[bad]", "judge.noncompliant"), ("[split]", "nonunanimous")]
