"""Generated web documents of 3.7 KB, and the seven selectors of the Slovak FineWeb2 audit."""

import gzip
import random
from itertools import cycle
from pathlib import Path

import orjson

SELECTORS = {
    "farm": "domain LIKE '%.firebaseapp.com' OR domain LIKE '%.web.app'",
    "word_salad": "n_bad_words >= 3",
    "keyword_farm": "n_bad_words >= 3 AND domain NOT LIKE '%.sk' AND domain NOT LIKE '%.cz'",
    "slo": "domain LIKE 'slo.%'",
    "doorway": "n_bad_words > 5",
    "czech": "fasttext='cs' AND langdetect='cs' AND lingua_top='cs'",
    "mislabelled": "fasttext='cs' AND langdetect='cs' AND lingua_top='cs' "
    "AND NOT (domain LIKE '%.firebaseapp.com' OR domain LIKE '%.web.app')",
}
FINDINGS = [{"id": name, "selector": selector, "action": "quarantine"} for name, selector in SELECTORS.items()]


def documents(count, seed=0, crawls=96, words=497):
    """Crawls come one after another, as a corpus is stored. Lengths vary, and the text is not all ASCII."""
    chance = random.Random(seed)
    letters = "aaaeeeiiooouklmnnprsstvdzbhjc" * 2 + "áčšžýí"
    vocabulary = ["".join(chance.choices(letters, k=chance.randint(2, 9))) for _ in range(20_000)]
    lines = [" ".join(chance.choices(vocabulary, k=47)) + "." for _ in range(5000)]
    for number in range(count):
        roll, site = chance.random(), f"site{chance.randrange(300_000)}"
        host = f"{site}.web.app" if roll < 0.053 else f"slo.{site}.com" if roll < 0.056 else f"www.{site}.sk"
        language = "cs" if chance.random() < 0.002 else "sk"
        yield orjson.dumps(
            {
                "text": "\n".join(chance.choices(lines, k=1 + int(chance.expovariate(1 / max(0.1, words / 47 - 0.5))))),
                "id": f"<urn:uuid:{chance.getrandbits(128):032x}>",
                "dump": f"CC-MAIN-{number * crawls // count:05}",
                "url": f"https://{host}/{chance.choice(vocabulary)}/{number}",
                "language_score": chance.random(),
                "n_bad_words": chance.randrange(3, 9) if chance.random() < 0.004 else 0,
                "fasttext": language,
                "langdetect": language,
                "lingua_top": language,
            }
        )


def repeated(files, count):
    """Real FineWeb documents over and over, each with the fields that the selectors read added to its own."""
    real = [orjson.loads(line) for file in files for line in gzip.decompress(Path(file).read_bytes()).splitlines()]
    for own, made in zip(cycle(real), map(orjson.loads, documents(count, words=1))):
        yield orjson.dumps(made | own | {"id": made["id"]})


def write(path, count, real=(), **shape):
    lines = repeated(real, count) if real else documents(count, **shape)
    with open(path, "wb") as file:
        file.writelines(line + b"\n" for line in lines)
    return path
