"""A scan into a folder that holds one gives what a first scan would, and keeps what people added."""

import json
import random
import shutil
from pathlib import Path

import pytest

from assayline.console.actions import labelling, recounting
from assayline.console.actions import scan as scanning
from assayline.console.actions.recounting import rows_of
from assayline.console.actions.results import open_results
from assayline.console.actions.scanned import is_scan, scanned_inputs
from assayline.ledger.log import recount
from assayline.ledger.log.events import ack_event
from assayline.ledger.parquet.count import place_hashes
from assayline.schemas.config.pipeline import Config, load_config
from assayline.schemas.errors import UserError
from tests.console.actions.test_scan import SETTINGS, corpus, scan, timeless, write
from tests.files import configure
from tests.ledger.harness import fill

STORED = Path(__file__).parents[2] / "stored/1f9603e"
SCORE = {"id": "score", "selector": "language_score > 1.0"}
SMALL = {"id": "small", "selector": "size < 3"}


def having(*findings, **more):
    return {"format": "fineweb", "findings": list(findings), **more}


def table(folder):
    with open_results(None, folder) as results:
        return rows_of(results)


def pools(folder, books):
    wanted = {"control", *(finding["series"] for finding in books["findings"].values())}
    return {name: row for name, row in table(folder).items() if name[:5] == "pool:" and name.split(":")[2] in wanted}


def figures(books):
    return timeless(books) | {"retired": None, "incidents": None, "withdrawn": None}


def label(folder, finding, size=20):
    sheet = folder.parent / f"{finding}.csv"
    with open_results(None, folder) as results:
        labelling.draw(results, labelling.SheetRequest([finding], size), sheet)
        fill(sheet, lambda text: "defect")
        labelling.import_sheet(results, sheet, "a", None)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_any_history_of_findings_ends_where_a_first_scan_would(tmp_path, suffix):
    chance, rows = random.Random(1), corpus(400)
    files = [write(tmp_path / f"{n}.{suffix}", rows[n::3]) for n in range(3)]
    named = files[:2]
    scan(tmp_path / "out", *named, settings=having(), counts_only=True)
    for lap in range(5):
        findings = [
            {**SMALL, "selector": f"size < {2 + lap % 2}", "action": chance.choice(["count", "quarantine"])},
            *chance.sample(SETTINGS["findings"], 3),
        ]
        named = files if lap >= 3 else named
        settings = having(*findings, ledger=SETTINGS["ledger"])
        updated = scan(tmp_path / "out", *reversed(named), settings=settings)
        first = scan(tmp_path / str(lap), *named, settings=settings)
        assert figures(updated) == figures(first)
        assert pools(tmp_path / "out", updated) == pools(tmp_path / str(lap), first)
    assert {"small"} <= {series["id"] for series in updated["retired"]}


def test_documents_keep_their_keys_when_parquet_has_to_be_read_record_by_record(tmp_path, monkeypatch):
    rows = corpus(300)
    files = [write(tmp_path / f"{n}.parquet", rows[n::2]) for n in range(2)]
    before = scan(tmp_path / "out", *files, settings=having(SCORE))
    sampled = recount.sampled(table(tmp_path / "out"))
    assert {record.host for record in sampled.values()} >= {"a.sk", "slo.a.com"}
    monkeypatch.setattr(scanning, "_count_parquet", lambda *_: False)
    after = scan(tmp_path / "out", settings=having(SCORE, SMALL))
    now = recount.sampled(table(tmp_path / "out"))
    assert all(
        now[doc]._replace(rank="", pattern=None) == record._replace(rank="", pattern=None)
        for doc, record in sampled.items()
    )
    assert after["findings"]["score"]["crawls"] == before["findings"]["score"]["crawls"]


def test_the_hash_of_a_place_is_the_one_that_stored_scans_have():
    assert place_hashes([(0, 0), (1, 5)], 0) == [0, 14997710673262163063]


def test_labels_and_erasures_are_kept_and_labels_count_in_the_new_union(tmp_path):
    file, out = write(tmp_path / "a.parquet", corpus()), tmp_path / "out"
    scan(out, file, settings=having(SCORE))
    label(out, "score")
    doc, record = min(recount.sampled(table(out)).items())
    with open_results(None, out) as results:
        labelling.erase(results, [record.id])
    wider = {"id": "wider", "selector": "language_score > 0.95", "question": "Another question?"}
    for findings in ([SCORE, wider], [{**SCORE, "selector": "size = 1"}], [wider, SCORE]):
        books = scan(out, settings=having(*findings))
    assert books["findings"]["score"]["labels"]["labelled"] == 20
    union, hits = books["unions"]["all"], books["findings"]["score"]["hits"]
    assert (union["records"], union["hits"]) == (900, books["findings"]["wider"]["hits"])
    assert union["covered"] == pytest.approx(hits / union["hits"])
    with open_results(None, out) as results:
        assert results.texts([doc]) == {}


def test_a_narrowed_selector_reuses_labels_and_says_how_many(tmp_path):
    out, told = tmp_path / "out", []
    scan(out, write(tmp_path / "a.jsonl", corpus()), settings=having(SCORE))
    label(out, "score", 40)
    narrowed = {**SCORE, "selector": "language_score > 1.0 AND size < 3"}
    labelled = scan(out, settings=having(narrowed), tell=told.append)["findings"]["score"]["labels"]["labelled"]
    assert 15 < labelled < 40 and told[0].notes[0].startswith(f"score: {labelled} labels reused")
    scan(out, settings=having(narrowed), tell=told.append)
    assert told[1].notes == ["Nothing has changed."]


def test_incidents_go_and_return_with_their_selector_and_acknowledgements_stay(tmp_path):
    rows = [{"dump": f"c{n}", "size": 3 * (row >= (100 if n == 8 else 5))} for n in range(9) for row in range(200)]
    out, other = tmp_path / "out", {**SMALL, "selector": "size < 2"}

    def still_open(*findings):
        return [each["id"] for each in scan(out, settings=having(*findings))["incidents"] if each["open"]]

    (first,) = scan(out, write(tmp_path / "a.jsonl", rows), settings=having(SMALL))["incidents"]
    (second,) = still_open(other)
    assert second != first["id"]
    assert still_open() == []
    assert still_open(SMALL) == [first["id"]]
    with open_results(None, out) as results:
        results.append([ack_event(first["id"], None, 0)])
    assert still_open(other) == [second]
    assert still_open(SMALL, SCORE) == []


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_crawl_that_an_expression_gives(tmp_path, suffix):
    file = write(tmp_path / f"a.{suffix}", [{"date": f"2024-0{n % 3}-01", "size": n} for n in range(9)])
    settings = having(SMALL, fields={"crawl": "month || ''"}, columns={"month": "substr(date, 1, 7)"})
    assert list(scan(tmp_path / "out", file, settings=settings)["crawls"]) == ["2024-00", "2024-01", "2024-02"]
    with pytest.raises(UserError, match="was counted with `columns"):
        scan(tmp_path / "out", settings=settings | {"columns": {"month": "substr(date, 1, 4)"}})
    with pytest.raises(UserError, match="gives no record a crawl"):
        scan(tmp_path / "other", file, settings=having(fields={"crawl": "substr(day, 1, 7)"}))


def test_an_update_that_fails_changes_nothing_and_one_with_nothing_to_do_says_so(tmp_path, monkeypatch):
    file, out, told = write(tmp_path / "a.jsonl", corpus(100)), tmp_path / "out", []
    scan(out, file, settings=having(SCORE), sample_of=1000)
    log = (out / "ledger.jsonl").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(recounting.recount, "count_events", lambda *_, **__: 1 / 0)
        scan(out, file, settings=having(SCORE, SMALL))
    scan(out, file, settings=having(SCORE), tell=told.append)
    assert told == [({}, ["Nothing has changed."])] and (out / "ledger.jsonl").read_bytes() == log
    books = scan(out, settings=having({**SCORE, "description": "new"}), sample_of=2000, tell=told.append)
    assert told[1] == ({}, []) and books["findings"]["score"]["description"] == "new"
    assert table(out)["state"]["sample_of"] == "2000"


def test_what_is_not_the_same_corpus_read_the_same_way_is_refused_by_name(tmp_path):
    rows, out = corpus(100), tmp_path / "out"
    first, second = write(tmp_path / "a.jsonl", rows[:50]), write(tmp_path / "b.jsonl", rows[50:])
    with pytest.raises(UserError, match="100 documents cannot be a sample of 99"):
        scan(out, first, second, settings=having(SCORE), sample_of=99)
    scan(out, first, second, settings=having(SCORE), sample_of=100)
    extra = write(tmp_path / "c.jsonl", rows[:1])
    for message, inputs, settings, options in (
        (r"also counted .*b\.jsonl", [first], {}, {}),
        ("fields: {}", [], {"fields": {"crawl": "language"}}, {}),
        ("ledger.salt: 0", [], {"ledger": {"salt": 5}}, {}),
        ("--counts-only", [], {}, {"counts_only": True}),
        ("101 documents cannot be a sample of 100", [first, second, extra], {}, {}),
    ):
        with pytest.raises(UserError, match=message):
            scan(out, *inputs, settings=having(SMALL, **settings), **options)
    config = Config(**having(SCORE))
    with pytest.raises(UserError, match=r"c\.jsonl is not part of the scan"):
        scanned_inputs(out, config, [extra, first, second])
    moved = str(Path(first).rename(tmp_path / "z.jsonl"))
    with pytest.raises(UserError, match=r"a\.jsonl, which .* is no longer there"):
        scanned_inputs(out, config)
    assert scanned_inputs(out, config, [second, moved]) == [moved, second]
    write(tmp_path / "b.jsonl", rows[:49:-1])
    with pytest.raises(UserError, match=r"b\.jsonl has changed"):
        scan(out, moved, second, settings=having(SMALL))


def test_a_scan_of_the_first_release_is_updated_if_its_samples_are_found_again(tmp_path):
    project = shutil.copytree(STORED, tmp_path / "project")
    config, out = load_config(project / "assayline.yaml"), project / "scan"
    assert is_scan(out) and not is_scan(project / "run")
    with open_results(None, out) as results:
        labelling.import_sheet(results, project / "scan.sheet.csv", "a", None)
    more = Config(findings=[{"id": "new", "selector": "id LIKE '%1'"}]).findings
    config = config.model_copy(update={"findings": (*config.findings, *more)})
    with pytest.raises(UserError, match="did not note what it scanned"):
        scanning.scan(config, [], out)
    lines = (project / "records.jsonl").read_text().splitlines()
    (project / "turned.jsonl").write_text("\n".join(reversed(lines)))
    with pytest.raises(UserError, match="not at their places"):
        scanning.scan(config, [str(project / "turned.jsonl")], out)
    books = scanning.scan(config, [str(project / "records.jsonl")], out)
    for id, finding in json.loads((project / "scan.ledger.json").read_text())["findings"].items():
        assert [books["findings"][id][key] for key in ("records", "hits")] == [finding["records"], finding["hits"]]
    assert books["findings"]["new"]["hits"] == 6
    assert sum(finding["labels"]["labelled"] for finding in books["findings"].values())


def test_the_command_updates_a_project_that_has_moved(cli, tmp_path):
    (project := tmp_path / "project").mkdir()
    configure(project, **having(SCORE))
    cli("scan", write(project / "a.jsonl", corpus(100)), "--out", "project/out", "-c", "project/assayline.yaml")
    configure(project, **having(SCORE, SMALL))
    assert "small: counted on 100 more records." in cli("scan", "--out", "project/out").stdout
    project.rename(tmp_path / "moved")
    assert "Nothing has changed." in cli("scan", "--out", "moved/out").stdout
