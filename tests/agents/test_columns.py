"""Reading a batch by column changes nothing: not what is valid JSON, not a verdict, not a count."""

import json
import random

import msgspec
import orjson
import pytest

from assayline.agents.screen import Screen
from assayline.ledger.log.counting import Counter
from assayline.ledger.log.fold import fold
from assayline.ledger.selectors.words import WIDE_SPACES, count_json_words, count_words
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import unpack
from assayline.schemas.errors import BadRecord
from assayline.schemas.json_values import MAX_DEPTH
from assayline.schemas.record import Parser
from assayline.schemas.record_columns import ParsedBatch
from assayline.schemas.waits import Waits
from assayline.streams.lanes import Batch
from assayline.streams.store import Entry
from assayline.streams.tables import MemoryTable

LETTERS = [*'ab nu\\\\""/\n\t\r\b\f\x00\x1f\x7f\x85\xa0\xa1čж—、\u200b\u1681😀', *map(chr, WIDE_SPACES)]
ODD_VALUES = [None, "", 7, -0.0, 1.5, 2**63, 2**70, True, [], ["a"], {"a": {"b": 1}}, "x" * 300, "y" * 5000, '["a"]']
DAMAGE = [
    b"\xff", b"\xed\xa0\x80", b"\xc0\xaf", b"\\ud83d", b"\\udc00", b"\\u00e9", b"\\x", b"\x01", b"\n", b'"', b",", b"}",
    b"{", b"]", b"},{", b" ", b"e999", b"0", b"-", b"NaN", b"\xef\xbb\xbf", b'"id":1e2,',
    b'"text":null,', b'"\\u0069d":3,',
]  # fmt: skip
FINDINGS = [
    {"id": "farm", "selector": "domain LIKE '%.web.app'", "action": "quarantine"},
    {"id": "short", "selector": "n_words < 4"},
    {"id": "score", "selector": "language_score > 0.5 OR metadata.score > 0.9", "action": "quarantine"},
    {"id": "early", "selector": "crawl LIKE '%1' AND text IS NOT NULL", "scope": "slk"},
]
SETTINGS = [
    {},
    {"format": "fineweb"},
    {"format": "fineweb", "fields": {"url": "metadata.url", "text": "body", "run_id": "dump", "id": "metadata.score"}},
    {"fields": {"crawl": "left(dump, 2) || coalesce(crawl, '')"}},
    {"format": "fineweb", "fields": {"run_id": "crawl"}},
]


def text(chance):
    return "".join(chance.choices(chance.choice([LETTERS, LETTERS[:9], "ab "]), k=chance.choice([0, 1, 9, 63, 200])))


def line(chance, odd):
    url = f"https://www.h{chance.randrange(9)}.{chance.choice(['sk', 'web.app'])}/"
    row = {
        "id": f"d{chance.random()}",
        "text": text(chance),
        "body": text(chance),
        "url": url,
        "dump": f"c{chance.randrange(3)}",
        "language": chance.choice(["slk", "ces"]),
        "Language Score": chance.random(),
        "metadata": {"url": url, "score": chance.randrange(3)},
    }
    if chance.random() < odd:
        names = [*row, "crawl", "run_id", "Text", "prompt", "n_words", "domain", "metadata.url", "harbor"]
        row[chance.choice(names)] = chance.choice(ODD_VALUES)
        row.pop(chance.choice(names), None)
    raw = json.dumps(row, ensure_ascii=chance.random() < 0.3).encode()
    if chance.random() < odd / 4:
        at = chance.choice([0, 1, len(raw), chance.randrange(len(raw))])
        raw = raw[:at] + chance.choice(DAMAGE) + raw[at + chance.randrange(2) :]
    return raw


def nested(depth):
    return b'{"a":%b}' % (b"[" * (depth - 1) + b"]" * (depth - 1))


def assert_read_as_by_the_parser(raws, parser):
    batch, rows = ParsedBatch(raws, parser), []
    for place, raw in enumerate(raws):
        try:
            rows.append(parser.parse(raw).data)
            assert place not in batch.errors
        except BadRecord as error:
            rows.append({})
            assert (str(batch.errors[place]), batch.errors[place].code) == (str(error), error.code)
    assert batch.names() >= set().union(*rows)
    for name in batch.names():
        assert repr(batch.column(name)) == repr([row.get(name) for row in rows])


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_same_records_are_valid_and_have_the_same_values(settings):
    chance, config = random.Random(0), Config(**settings)
    parser = Parser(config.format, config.fields)
    for _ in range(1500):
        assert_read_as_by_the_parser([line(chance, chance.choice([0, 1, 4])) for _ in range(2)], parser)


@pytest.mark.parametrize(
    "raws",
    [
        *([nested(depth)] for depth in (90, MAX_DEPTH, MAX_DEPTH + 1, 900, 100_000)),
        [b'{"a":1},{"a":2}'],
        [b'{"a":[1', b"2]}"],
        [b'{"a":"', b'"}'],
        [b"[1]", b"{}"],
        [b"", b"{}"],
        [b'{"a":1e999}'],
        [b'{"a":1e999,"a":1}'],
        [b'{"id":1.10000000000000000000001}'],
        [b'{"a":"%b"}' % (b"x" * 2**23)],
        [],
    ],
)
def test_edges_of_json(raws):
    assert_read_as_by_the_parser(raws, Parser())


def decided(screen, config, entries, whole):
    arrivals = screen.compute(Batch(entries, "in-", None, {}), False, whole)
    others, built = arrivals.to_count()
    packed = arrivals.verdicts().packed(entries)
    assert [unpack(message[1]).verdict for _, message in packed] == orjson.loads(orjson.dumps(arrivals.each_verdict()))
    counted, table = Counter(config).count(list(built.values()), 0, others), MemoryTable()
    table.apply(fold(counted.events))
    return (
        [(route, *message[:2]) for route, message in packed],
        table.rows,
        counted.texts,
        len(built),
    )


@pytest.mark.parametrize("settings", SETTINGS)
def test_outputs_and_ledger_are_those_of_whole_records(settings):
    chance, config = random.Random(1), Config(**settings, findings=FINDINGS)
    screen, spared = Screen(config, "", Waits()), 0
    for _ in range(25):
        odd, headers = chance.choice([0, 0.05, 0.5]), chance.choice([(), [("assayline.source", b"a\xff %b")]])
        entries = [Entry(number, b"key", line(chance, odd), headers) for number in range(30)]
        *by_column, built = decided(screen, config, entries, whole=False)
        *by_record, every = decided(screen, config, entries, whole=True)
        assert by_column == by_record
        spared += every - built
    assert spared > 500


def test_words_are_counted_alike_in_json_and_in_text():
    chance = random.Random(2)
    texts = [text(chance) for _ in range(5000)]
    for written in (orjson.dumps, lambda value: json.dumps(value).encode()):
        assert count_json_words([msgspec.Raw(written(value)) for value in texts]) == count_words(texts)
