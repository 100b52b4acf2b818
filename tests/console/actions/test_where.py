import json
import random

import pytest

from assayline.console.actions.where import Where, parsed_parts
from assayline.ledger.selectors.conditions import Conditions
from assayline.schemas.envelope import Output
from assayline.schemas.errors import BadRecord
from assayline.schemas.record import Parser

PARSERS = [Parser(), Parser("fineweb"), Parser("native", {"crawl": "left(dump, 1)"}), Parser("native", {"text": "m.t"})]
CONDITIONS = [
    "crawl = 'a' OR run_id = 'a'",
    "crawl IS NULL OR run_id IS NULL",
    "verdict.route = 'accepted' AND score > 1",
    "n_words = 2 OR verdict IS NULL",
]


def some_outputs(seed):
    rng = random.Random(seed)
    names = rng.sample(["crawl", "run_id", "Run_ID", "dump", "verdict", "Score", "score", "text", "m"], 5)
    values, lacking = rng.choice([["a", "a b"], [None, "a", "a b", 2, {"t": "a b"}]]), rng.choice([0, 0.4])
    outputs = []
    for number in range(12):
        record = {"id": number} | {name: rng.choice(values) for name in names if rng.random() >= lacking}
        verdict = {"crawl": rng.choice(["a", "default"]), "run_id": rng.choice("ab"), "route": "accepted"}
        is_cut = lacking and rng.random() < 0.1
        outputs.append(Output(verdict, json.dumps(record).encode()[: -1 if is_cut else None], not is_cut))
    return outputs


def fields_of(output, parser):
    try:
        return parser.parse_decided(output.raw, output.verdict["crawl"]).data
    except BadRecord:
        return None


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_condition_sees_what_each_record_gives_alone(parser, condition):
    where, plain = Where(condition, parser, {}), Conditions([condition])
    for outputs in map(some_outputs, range(25)):
        rows = [{**out.verdict, **(fields_of(out, parser) or {}), "verdict": out.verdict} for out in outputs]
        assert where.keep(outputs) == [out for out, holds in zip(outputs, plain.test(rows)[0], strict=True) if holds]


@pytest.mark.parametrize("parser", PARSERS)
def test_a_part_has_the_fields_of_the_records_that_can_be_read(parser):
    for outputs in map(some_outputs, range(25)):
        (part,) = parsed_parts(outputs, parser)
        rows = [fields_of(output, parser) for output in outputs]
        assert set(part.unreadable) == {place for place, row in enumerate(rows) if row is None}
        assert list(map(part.fields.data, range(len(rows)))) == [row or {} for row in rows]
