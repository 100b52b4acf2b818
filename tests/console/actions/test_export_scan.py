import datetime
import json
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet
from pytest import approx

from assayline.console.actions.removal import good_among
from assayline.console.api import Client, UserError
from assayline.schemas.manifest import Range
from tests.files import configure, read_lines, write_lines
from tests.harbor_folders import contents, make_task
from tests.ledger.harness import fill, truth

FARM = {"id": "farm", "selector": "domain LIKE '%.web.app'"}
LOW = {"id": "low", "selector": "score < 2"}
HELD = {"id": "held", "selector": "id = 199", "action": "quarantine"}
MIXTURE = "mixture record runs.csv --scale 100 --target id=1"
ENDS = {"estimate": "estimate", "low": "high", "high": "low"}
ROWS = [
    {
        "id": n,
        "url": f"https://h{n}.{'web.app' if n < 60 else 'sk'}/",
        "text": f"{n} {'bad' if n % 10 else 'fine'}",
        "score": n % 10 if n % 50 else None,
    }
    for n in range(200)
]


def ids(path):
    return [record["id"] for record in read_lines(path)]


def manifest(tmp_path, name):
    return json.loads((tmp_path / f"{name}.manifest.json").read_text())


def label(cli, tmp_path, *source):
    cli("labels", "draw", "--finding", "farm", "-n", 60, "--out", "sheet.csv", *source)
    fill(tmp_path / "sheet.csv", truth)
    cli("labels", "import", "sheet.csv", *source)


def test_a_scan_gives_its_records_as_they_were_or_refuses_by_name(cli, tmp_path):
    lines = [b'{"id":1,  "n": 1.50, "text": "a b"}', b"not JSON", b'{"id": 199}', b'{"id": 3, "text": "\\u017e"}']
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    configure(tmp_path, findings=[HELD])
    cli("scan", "a.jsonl", "--out", "out")
    configure(tmp_path)
    assert "2 records on the route quarantine" in cli("export", "--from", "out", "--out", "all.jsonl").stdout
    assert (tmp_path / "all.jsonl").read_bytes().splitlines() == [lines[0], lines[3]]
    held = cli("export", "--from", "out", "--route", "quarantine", "--verdicts", "--out", "-").stdout.splitlines()
    assert [json.loads(line)["verdict"]["findings"] for line in held] == [[], ["held"]]
    assert json.loads(cli("quarantine", "--from", "out", "--json").stdout)["reasons"]["finding.held"] == 1
    assert "2 target and 1 auxiliary" in cli(*MIXTURE.split(), "--from", "out").stdout
    with Client(from_dir=tmp_path / "out") as client:
        reader = client.read()
        assert next(reader).raw == lines[0]
        assert [decided.raw for decided in client.read(position=reader.position)] == [lines[3]]
        with pytest.raises(UserError, match="holds a scan"):
            client.read(follow=True)
    for command in ("replay", "revote --dry-run", "calibrate", "settle draw --out s.csv", "export --follow --out -"):
        assert "holds a scan" in cli(*command.split(), "--from", "out", check=2).stderr
    assert "an input of this scan" in cli("export", "--from", "out", "--out", "a.jsonl", check=2).stderr
    (tmp_path / "a.jsonl").write_bytes(lines[0])
    assert "has changed" in cli("export", "--from", "out", "--out", "b.jsonl", check=2).stderr
    assert not (tmp_path / "b.jsonl").exists()


def test_a_scan_that_noted_no_inputs_is_given_them_and_checks_their_counts(cli, tmp_path):
    configure(tmp_path, findings=[FARM])
    cli("scan", write_lines(tmp_path / "a.jsonl", ROWS), "--out", "out")
    (checkpoint,) = (file for file in (tmp_path / "out").glob("*.json") if "corpus" in file.read_text())
    saved = json.loads(checkpoint.read_text())
    del saved["state"]["corpus"]
    checkpoint.write_text(json.dumps(saved))
    export = ("export", "--from", "out", "--out", "clean.jsonl", "--without", "farm")
    assert "did not note its inputs" in cli(*export, check=2).stderr
    other = write_lines(tmp_path / "b.jsonl", [*ROWS[1:], ROWS[-1]])
    assert "59 hits of farm" in cli(*export, "--input", other, check=2).stderr
    assert not (tmp_path / "clean.jsonl").exists()
    cli(*export, "--input", "a.jsonl")
    assert ids(tmp_path / "clean.jsonl") == list(range(60, 200))


@pytest.mark.parametrize("command", ["scan", "run"])
def test_without_writes_the_rest_and_says_what_it_cost(cli, tmp_path, command):
    configure(tmp_path, findings=[FARM, LOW, HELD])
    cli(command, write_lines(tmp_path / "a.jsonl", ROWS), "--out", "out")
    export = ("export", "--from", "out", "--out", "clean.jsonl", "--without")
    assert "no finding is established: farm is unlabelled" in cli(*export, "established", check=2).stderr
    assert "no finding 'farms'" in cli(*export, "low,farms", check=2).stderr
    assert not list(tmp_path.glob("*clean*"))

    label(cli, tmp_path, "--from", "out")
    assert "Good documents lost: about 6 [" in cli(*export, "established").stdout
    assert ids(tmp_path / "clean.jsonl") == list(range(60, 199))
    without = manifest(tmp_path, "clean.jsonl")["without"]
    assert [(each["id"], each["status"], each["removed"]) for each in without["findings"]] == [
        ("farm", "established", 60)
    ]
    assert without["good_lost"] == {key: approx(60 * (1 - without["precision"][end])) for key, end in ENDS.items()}

    printed = cli(*export, "farm, low", "--without", "farm").stdout
    assert ids(tmp_path / "clean.jsonl") == [n for n in range(60, 199) if n % 10 > 1 or n % 50 == 0]
    without = manifest(tmp_path, "clean.jsonl")["without"]
    assert [(each["removed"], each["nulls"]) for each in without["findings"]] == [(60, 0), (36, 4)]
    assert (without["removed"], without["kept_with_nulls"], without["good_lost"]["estimate"]) == (86, 2, None)
    assert without["good_lost"]["high"] > 26 and "no estimate" in printed

    configure(tmp_path, findings=[FARM | {"selector": "id < 5"}, LOW, HELD])
    assert "farm has changed" in cli(*export, "established", check=2).stderr
    cli("export", "--from", "out", "--out", "again.jsonl", "--manifest", "clean.jsonl.manifest.json")
    assert (tmp_path / "again.jsonl").read_bytes() == (tmp_path / "clean.jsonl").read_bytes()
    assert manifest(tmp_path, "again.jsonl") == manifest(tmp_path, "clean.jsonl")


@pytest.mark.parametrize("command", ["scan", "run"])
def test_findings_that_came_later_are_evaluated_on_the_whole_corpus_and_in_scope(cli, tmp_path, command):
    rows = [{"id": n, "key": n % 8, "language": "slk" if n % 2 else "ces"} for n in range(10)]
    findings = [{"id": "held", "selector": "id = 8", "action": "quarantine"}]
    configure(tmp_path, findings=findings)
    cli(command, write_lines(tmp_path / "a.jsonl", rows), "--out", "out")
    twins = {"id": "twins", "selector": "key IN (SELECT key FROM meta GROUP BY key HAVING count(*) > 1)"}
    configure(tmp_path, findings=[*findings, twins, {"id": "slovak", "selector": "id > 4", "scope": "slk"}])
    cli("export", "--from", "out", "--out", "clean.jsonl", "--without", "twins,slovak", "--where", "id <> 2")
    assert ids(tmp_path / "clean.jsonl") == [3, 4, 6]
    without = manifest(tmp_path, "clean.jsonl")["without"]
    assert (without["hits"], without["good_lost"]) == (6, {"estimate": None, "low": 0, "high": 5})


def test_without_on_a_stream(cli, stack, tmp_path):
    configure(tmp_path, name="without", findings=[FARM])
    cli("publish", write_lines(tmp_path / "a.jsonl", ROWS))
    cli.start("worker")
    cli("export", "--out", "clean.jsonl", "--without", "farm")
    assert sorted(ids(tmp_path / "clean.jsonl")) == list(range(60, 200))
    label(cli, tmp_path)
    cli("export", "--out", "clean.parquet", "--without", "established")
    assert manifest(tmp_path, "clean.parquet")["without"]["good_lost"]["estimate"] == approx(6)


@pytest.mark.parametrize(("int96", "year"), [(False, 2020), (True, 2020), (True, 9000)])
def test_parquet_keeps_its_schema(cli, tmp_path, int96, year):
    columns = {
        "id": pa.array(range(40), pa.int16()),
        "score": pa.array([0.1] * 40, pa.float32()),
        "kind": pa.array(["a", "b"] * 20).dictionary_encode(),
        "text": pa.array(["a long enough text to be kept apart"] * 40, pa.string_view()),
        "at": pa.array([datetime.datetime(year, 1, 2)] * 40, pa.timestamp("us")),
        "price": pa.array([Decimal("1.50")] * 40),
        "blob": pa.array([b"\xff"] * 40),
        "nothing": pa.array([None] * 40, pa.list_(pa.int8())),
    }
    table = pa.table(columns, metadata={"about": "kept"})
    for name, part in (("a.parquet", table[:25]), ("b.parquet", table[25:])):
        parquet.write_table(part, tmp_path / name, row_group_size=7, use_deprecated_int96_timestamps=int96)
    configure(tmp_path, findings=[{"id": "third", "selector": "id % 3 = 0 OR id BETWEEN 7 AND 13"}])
    cli("scan", "a.parquet", "b.parquet", "--out", "out")
    cli("export", "--from", "out", "--out", "clean.parquet", "--without", "third")
    written = parquet.read_table(tmp_path / "clean.parquet")
    assert written.to_pylist() == [row for row in table.to_pylist() if row["id"] % 3 and not 7 <= row["id"] <= 13]
    if year < 9000:
        assert written.schema.equals(parquet.read_schema(tmp_path / "a.parquet"))
    assert written.schema.metadata[b"about"] == b"kept"


def test_the_good_documents_lost_lie_within_their_bounds_whichever_hits_are_removed():
    chance = random.Random(0)
    for _ in range(500):
        counted = [chance.random() < 0.3 for _ in range(chance.randint(1, 20))]
        hits = counted + [chance.random() < 0.9 for _ in range(chance.choice([0, 5]))]
        removed = chance.sample(hits, chance.randint(0, len(hits)))
        known = 1 - sum(counted) / len(counted)
        lost = good_among(len(removed), len(hits), len(counted), Range(estimate=known, low=known, high=known))
        assert lost.low - 1e-9 <= sum(removed) <= lost.high + 1e-9
        assert (lost.estimate is None) == (bool(removed) and len(hits) > len(counted))


def test_scanned_tasks_are_written_as_folders(cli, tmp_path):
    make_task(tmp_path / "tasks/a", "Sum the numbers.")
    make_task(tmp_path / "tasks/b", "Compile the kernel module.")
    configure(tmp_path, findings=[{"id": "kernel", "selector": "prompt LIKE '%kernel%'"}])
    cli("scan", "tasks", "--out", "out")
    export = ("export", "--from", "out", "--format", "harbor", "--without", "kernel", "--out")
    cli(*export, "kept")
    assert [task.name for task in (tmp_path / "kept").iterdir()] == ["a"]
    assert contents(tmp_path / "kept/a") == contents(tmp_path / "tasks/a")
    assert "an input of this scan" in cli(*export, "tasks", check=2).stderr
