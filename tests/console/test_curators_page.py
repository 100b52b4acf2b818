"""The curators' page, command by command."""

import csv
import random
import re
import shlex
from pathlib import Path

from tests.files import read_lines, write_lines

PAGE = (Path(__file__).parents[2] / "docs/curators.md").read_text()


def page(number, chance):
    words = " ".join(f"w{chance.randrange(9999)}" for _ in range(chance.randrange(10, 500)))
    return {"id": str(number), "dump": f"CC-{number % 7}", "url": f"https://h{number % 40}.sk/{number}", "text": words}


def answer(sheet):
    """Pages of under 100 words are the defects. Gives the pages that were asked about."""
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with sheet.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"label": "defect" if len(row["text"].split()) < 100 else "clean"} for row in rows)
    return [row["url"] for row in rows]


def test_two_laps_clean_the_corpus_and_ask_nothing_twice(cli, tmp_path):
    chance, asked = random.Random(0), []
    corpus = [page(number, chance) for number in range(800)]
    (tmp_path / "corpus").mkdir()
    write_lines(tmp_path / "corpus/pages.jsonl", corpus)
    (settings,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "assayline.yaml").write_text(settings)
    for command in re.findall(r"^assayline (.*)", PAGE, re.MULTILINE):
        if command == "scan --out audit":
            (tmp_path / "assayline.yaml").write_text(settings.replace("< 200", "< 100"))
        if command.startswith("labels import"):
            asked += answer(tmp_path / command.split()[2])
        cli(*shlex.split(command))
    assert len(set(asked)) == len(asked) > 60
    assert read_lines(tmp_path / "clean.jsonl") == [kept for kept in corpus if len(kept["text"].split()) >= 100]
