"""The ready-made findings against datatrove's filters: how often they decide alike, and their speed by CPU time.

Each is timed alone and warm, on texts that are in memory. Name JSON Lines files, or texts are generated.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import fsspec

from assayline.ledger.selectors.conditions import Conditions
from assayline.schemas.config.builtin import BUILTINS
from benchmarks import documents
from benchmarks.measure import timed

BATCH = 500
STOP_WORDS = ["the", "be", "to", "of", "and", "that", "have", "with"]


def read(path):
    with fsspec.open(path, "rt", compression="infer", encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file if line.strip()]


def generated(count=500):
    return ["the end of " + json.loads(line)["text"] for line in documents.documents(count)]


def damaged(text, chance):
    """One fault, of a strength that puts many texts near a rule's limit."""
    words, lines, width, noise = text.split(" "), text.split("\n"), chance.randrange(2, 9), chance.uniform(0.02, 0.2)
    return chance.choice(
        [
            text[: chance.randrange(200, 700)],
            text + "\n" + text[: int(len(text) * chance.uniform(0.05, 0.4))],
            "\n".join(" ".join(words[at : at + width]) for at in range(0, len(words), width)),
            " ".join(chance.choice(["#", "...", "|", "42"]) if chance.random() < noise else word for word in words),
            "\n".join(chance.choice([f"- {line}", f"{line}...", line.rstrip(".")]) for line in lines),
            " ".join(word for word in words if word.lower().strip(".,") not in STOP_WORDS),
            text + chance.choice(["\nLorem ipsum dolor sit amet.", "\nUse {name} in the form."]),
        ]
    )


def by_datatrove(texts, python, foreign):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(texts, file)
        file.flush()
        command = [python, Path(__file__).parent / "peers/datatrove_filters.py", file.name, *["--foreign"] * foreign]
        return json.loads(subprocess.check_output(command))


def side_by_side(texts, peer):
    rows = [{"text": text} for text in texts]
    for id, finding in BUILTINS.items():
        conditions = Conditions([finding["selector"]])
        conditions.test(rows)
        with timed() as timing:
            hits = [hit for at in range(0, len(rows), BATCH) for hit in conditions.test(rows[at : at + BATCH])[0]]
        pairs = [(bool(hit), bool(reason)) for hit, reason in zip(hits, peer[id]["reasons"], strict=True)]
        alike, rejects = sum(hit == reject for hit, reject in pairs), [hit for hit, reject in pairs if reject]
        print(
            f"{id}: alike on {alike} of {len(rows)} ({alike / len(rows):.1%}), and on {sum(rejects)} of its "
            f"{len(rejects)} rejects; {hits.count(None)} unmeasured; {len(rows) / timing.cpu:,.0f} per CPU-second; "
            f"datatrove: {len(rows) / peer[id]['cpu']:,.0f}; {peer[id]['cpu'] / timing.cpu:.0f}x",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--damage", action="store_true", help="give each text one fault")
    parser.add_argument("--foreign", action="store_true", help="turn off datatrove's English stop words")
    parser.add_argument("--python", default=sys.executable, help="one that has datatrove and spaCy")
    options = parser.parse_args()
    texts = [text for path in options.files for text in read(path)] if options.files else generated()
    if options.damage or not options.files:
        chance = random.Random(0)
        texts = [damaged(text, chance) for text in texts]
    side_by_side(texts, by_datatrove(texts, options.python, options.foreign))


if __name__ == "__main__":
    main()
