import json
import random
import subprocess
import sys
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest

from assayline.ledger.selectors.conditions import Conditions
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.ledger.signals import catalog
from assayline.ledger.signals.measuring import measure
from assayline.ledger.signals.tokens import code_points, tokens_of
from assayline.schemas.config.builtin import BUILTINS
from assayline.schemas.config.pipeline import Config
from assayline.schemas.config.yaml_files import load_mapping
from assayline.schemas.errors import UserError

GOOD = """The river rose slowly through the night and reached the old bridge by morning.
Farmers moved their cattle to higher ground before the water covered the fields.
Nobody in the village could remember a wetter spring than this one had been.
Engineers from the city arrived with pumps, and worked until darkness fell again.
By Sunday the roads were open, although several cellars remained full of mud."""
DUTCH = """De rivier steeg langzaam gedurende de nacht en bereikte tegen de ochtend de oude brug.
Boeren brachten hun vee naar hoger gelegen land voordat het water de velden bedekte.
Niemand in het dorp kon zich een natter voorjaar herinneren dan dit jaar.
Monteurs uit de stad kwamen met pompen en werkten door tot het weer donker werd.
Op zondag waren de wegen open, hoewel enkele kelders nog vol modder stonden."""
SERBIAN = DUTCH.lower().translate(str.maketrans("abcdefghijklmnoprstuvwz", "абцдефгхијклмнопрстувшз"))
CHINESE = "河水在夜里慢慢上涨，早晨到达了老桥。农民把牛赶到了高处。"


def hits(text):
    answers = Conditions([rule["selector"] for rule in BUILTINS.values()]).test([{"text": text}])
    return {id.removeprefix("builtin:"): answer for id, (answer,) in zip(BUILTINS, answers, strict=True)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD, set()),
        (GOOD.replace("\n", "\r\n"), set()),
        (DUTCH, set()),
        (SERBIAN, set()),
        (GOOD + " " + "17 " * 20 + "end.", {"gopher_quality", "gopher_repetition"}),
        (GOOD + "\n" + GOOD, {"gopher_repetition", "fineweb"}),
        (GOOD + "\nWrite {name} in the form.", {"c4"}),
        (GOOD.replace(".", ""), {"c4", "fineweb"}),
        ("", {"gopher_quality", "gopher_repetition", "c4", "fineweb"}),
    ],
)
def test_what_each_builtin_hits(text, expected):
    assert hits(text) == {name: name in expected for name in ("gopher_quality", "gopher_repetition", "c4", "fineweb")}


@pytest.mark.parametrize("text", [CHINESE, None])
def test_what_the_rules_cannot_read_is_unmeasured(text):
    assert set(hits(text).values()) == {None}


def test_tokens():
    expected = "Dr. Lee 's \" well - known \" U.S. firm did n't pay $ 3.50 ( see https://a.org/b-c ) ..."
    tokens = tokens_of(code_points("Dr. Lee's \"well-known\" U.S. firm didn't pay $3.50 (see https://a.org/b-c)..."))
    assert tokens.lengths.tolist() == list(map(len, expected.split()))


def test_ngrams_match_a_plain_count():
    chance = random.Random(0)
    for _ in range(100):
        words = chance.choices(["a", "bb", "cccc"], k=chance.randrange(5, 80))
        text, seen, repeated, at = " ".join(words), set(), 0, 0
        gram, count = Counter(" ".join(words[at : at + 3]) for at in range(len(words) - 2)).most_common(1)[0]
        while len(five := tuple(words[at : at + 5])) == 5:
            repeated += len("".join(five)) * (five in seen)
            at += 5 if five in seen else 1
            seen.add(five)
        expected = [[len(gram) * count / len(text)], [repeated / len(text)]]
        assert measure([text], ["top_3gram_char_share", "dup_5gram_char_share"]) == expected


def test_signals_are_columns_and_a_records_own_field_wins():
    text = DUTCH + "\nMail piet@molen.nl or kees@dijk.nl from 93.184.216.34, not 10.0.0.12."
    rows = [{"text": text}, {"text": text, "N Emails": "0"}, {"text": GOOD}]
    conditions = Conditions(["personal = 3", "detected_language = 'nl'"], {"personal": "n_emails + n_ips"})
    assert conditions.test(rows) == [[True, False, False], [True, True, False]]
    above = "id IN (SELECT id FROM meta WHERE n_emails > (SELECT avg(n_emails) FROM meta))"
    numbered = [{**row, "id": id} for id, row in enumerate(rows)]
    assert Conditions([above], whole_corpus=True).over_corpus([numbered]).ravel().tolist() == [1, 0, 0]


def test_a_builtin_takes_the_users_settings_and_its_series_follows_the_signals(monkeypatch):
    given = ["builtin:c4", {"id": "builtin:fineweb", "action": "quarantine"}, {"id": "own", "selector": "n_words < 3"}]
    findings = load_findings(load_mapping({"findings": given}, Config))
    assert [(finding.id, finding.action) for finding in findings[:2]] == [
        ("builtin:c4", "count"),
        ("builtin:fineweb", "quarantine"),
    ]
    before = Selectors(findings).series
    monkeypatch.setattr(catalog, "VERSION", 0)
    assert [series in before for series in Selectors(findings).series] == [False, False, True]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("builtin:c5", "not one of builtin:gopher_quality"),
        ({"builtin": "c4"}, "write builtin:c4"),
        ({"id": "builtin:c4", "selector": "true"}, "has its own selector"),
    ],
)
def test_a_slip_is_named(given, message):
    with pytest.raises(UserError, match=message):
        load_mapping({"findings": [given]}, Config)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.parquet"])
def test_a_scan_counts_a_builtin(tmp_path, name):
    def assayline(*arguments):
        command = [sys.executable, "-c", "from assayline.console.main import main; main()", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    rows = [{"id": str(id), "text": text} for id, text in enumerate([GOOD, "Home", DUTCH])]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "corpus.parquet")
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "assayline.yaml").write_text("findings: [builtin:c4]")
    assayline("scan", name, "--out", "out")
    report = json.loads(assayline("ledger", "--from", "out", "--finding", "builtin:c4", "--json"))
    assert report["findings"]["builtin:c4"]["hits"] == 1
