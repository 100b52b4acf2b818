"""The benchmark's job in plain Python, which every peer shares: seven selectors, a verdict, words and counters."""

import os
import re
from collections import Counter

import orjson

COUNTS_WORDS = "NO_WORDS" not in os.environ
_HOST = re.compile(r"//(?:www\.)?([^/:?#]+)")

# Counters and the offset move together, so that a repeated batch is not counted twice.
COUNT_ONCE = """
if tonumber(redis.call('GET', KEYS[1]) or -1) >= tonumber(ARGV[1]) then return end
redis.call('SET', KEYS[1], ARGV[1])
for cell, amount in pairs(cjson.decode(ARGV[2])) do redis.call('HINCRBY', KEYS[2], cell, amount) end
"""


def hits(record):
    domain, bad = _HOST.search(record["url"])[1].lower(), record["n_bad_words"]
    farm = domain.endswith((".firebaseapp.com", ".web.app"))
    found = ["farm"] if farm else []
    if bad >= 3:
        found.append("word_salad")
        if not domain.endswith((".sk", ".cz")):
            found.append("keyword_farm")
        if bad > 5:
            found.append("doorway")
    if domain.startswith("slo."):
        found.append("slo")
    if record["fasttext"] == "cs" and record["langdetect"] == "cs" and record["lingua_top"] == "cs":
        found += ["czech"] if farm else ["czech", "mislabelled"]
    return found


def decide(raw, uid):
    """The envelope, the crawl with the words, and the hits."""
    record = orjson.loads(raw)
    found = hits(record)
    verdict = {
        "id": record["id"],
        "uid": uid,
        "route": "quarantine" if found else "accepted",
        "crawl": record["dump"],
        "reasons": [{"code": f"finding.{name}"} for name in found],
        "findings": found,
    }
    words = len(record["text"].split()) if COUNTS_WORDS else 0
    return b'{"verdict":%b,"record":%b}' % (orjson.dumps(verdict), raw), (record["dump"], words), found


def cells(decided):
    counts = Counter()
    for (crawl, words), found in decided:
        counts[crawl] += 1
        counts[f"{crawl}:words"] += words
        for name in found:
            counts[f"{crawl}:{name}"] += 1
    return orjson.dumps(counts)
