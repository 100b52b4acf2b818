"""Writing inputs and reading outputs in tests."""

import json
import random

ROUTES = ("accepted", "quarantine", "nonunanimous")

ODD_ROWS = b"\n".join(
    [
        b'\xef\xbb\xbf{"id": "bom", "prompt": "first row"}\r',
        '{"id": "separator", "prompt": "one\u2028two"}'.encode(),
        b"",
        b'{"id": "big", "prompt": "keep my digits", "n": 36893488147419103233}',
        b'{"id": "nan", "prompt": "x", "score": NaN}',
        b'{"id": "surrogate", "prompt": "half \\ud83d"}',
        b'{"id": "latin1", "prompt": "caf\xe9"}',
        b'["a", "list"]',
        b'{"id": "cut", "prompt": "no en',
        b'{"id": 7, "prompt": "numeric id, no final newline"}',
    ]
)


def write_lines(path, records):
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line]


def configure(folder, **settings):
    (folder / "assayline.yaml").write_text(json.dumps(settings))


def routes(folder):
    """The ids on each route of a run's output."""
    return {route: [one["verdict"]["id"] for one in read_lines(folder / f"{route}.jsonl")] for route in ROUTES}


def sentence(seed, changed=None):
    """Twenty words that no other seed shares. With `changed`, a near-duplicate."""
    words = [f"w{number}" for number in random.Random(seed).choices(range(10**6), k=20)]
    return " ".join(words if changed is None else [*words[:-1], f"x{changed}"])
