"""After a backfill the findings' figures are those of a pipeline that had them from the start."""

import asyncio
import json
import random
import shutil
import time

import pytest

from assayline.console.actions import backfill as backfilling
from assayline.console.actions import labelling
from assayline.console.actions.backfill import backfill
from assayline.console.actions.results import open_results
from assayline.ledger.report.build import report
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.verdict import ROUTES
from assayline.streams import moment
from tests.console.actions.test_scan_update import STORED, pools
from tests.files import configure, write_lines
from tests.kafka import unique_name, wait_for
from tests.ledger.harness import fill, rows_of

LOW = {"id": "low", "selector": "n % 10 < 2", "action": "quarantine"}
THIRD = {"id": "third", "selector": "n % 3 = 0"}
FARM = {"id": "farm", "selector": "domain LIKE '%.web.app' AND score > 0"}


def record(n):
    chance = random.Random(n)
    return {
        "id": f"d{n}",
        "n": n,
        "crawl": f"c{n % 6}",
        "url": f"https://h{chance.randrange(9)}.{chance.choice(['web.app', 'sk'])}/",
        "score": chance.choice([0, 1, None]),
        "text": "word " * chance.randint(1, 9) + str(n),
    }


def books(folder):
    with open_results(None, folder) as results:
        return report(results.cells(), results.config, 0)


def backfilled(folder, *findings):
    with open_results(None, folder, reread=True) as results:
        return backfill(results, findings)


def test_a_run_folder_gets_the_figures_of_a_run_that_had_the_findings(cli, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", map(record, range(600)))
    with open(file, "a") as stream:
        stream.write('{"cut\n')
    configure(tmp_path, findings=[LOW, THIRD, FARM])
    cli("run", file, "--out", "whole")
    whole = books(tmp_path / "whole")
    configure(tmp_path, findings=[LOW, {**THIRD, "selector": "n % 3 = 1"}])
    cli("run", file, "--out", "out")
    configure(tmp_path)
    cli("replay", "--from", "out")
    before, outputs = books(tmp_path / "out"), [(tmp_path / f"out/{route}.jsonl").read_bytes() for route in ROUTES]
    configure(tmp_path, findings=[LOW, THIRD, FARM])
    with pytest.raises(UserError, match="has no finding 'typo'"):
        backfilled(tmp_path / "out", "typo")
    assert cli("backfill", "--from", "out", "--finding", "farm").stdout == "farm: counted on 600 more records.\n"
    assert json.loads(cli("backfill", "--from", "out", "--json").stdout)["counted"] == {"third": 600}
    assert backfilled(tmp_path / "out") == ({}, [])
    after = books(tmp_path / "out")
    assert (after["findings"], after["unions"]) == (whole["findings"], whole["unions"])
    assert all(after[key] == before[key] for key in ("totals", "crawls", "runs", "reasons"))
    assert [(series["id"], series["records"], series["hits"]) for series in after["retired"]] == [("third", 600, 200)]
    assert pools(tmp_path / "out", after) == pools(tmp_path / "whole", whole)
    assert outputs == [(tmp_path / f"out/{route}.jsonl").read_bytes() for route in ROUTES]
    configure(tmp_path, findings=[LOW], fields={"crawl": "id"})
    with pytest.raises(UserError, match="was counted with `fields: "):
        backfilled(tmp_path / "out")


def test_a_run_goes_on_after_a_backfill_unless_routes_would_differ(cli, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", map(record, range(30)))
    configure(tmp_path)
    cli("run", file, "--out", "out", "--limit", 10)
    configure(tmp_path, findings=[THIRD])
    backfilled(tmp_path / "out")
    cli("run", file, "--out", "out")
    assert books(tmp_path / "out")["findings"]["third"]["hits"] == 10
    configure(tmp_path, findings=[THIRD, LOW])
    backfilled(tmp_path / "out")
    assert "was made with other" in cli("run", file, "--out", "out", check=2).stderr


def test_a_run_of_the_first_release(tmp_path):
    project = shutil.copytree(STORED, tmp_path / "project")
    with (
        open_results(project / "assayline.yaml", project / "scan") as results,
        pytest.raises(UserError, match="a scan"),
    ):
        backfill(results)
    with open_results(project / "assayline.yaml", project / "run") as results:
        new = type(results.config)(findings=[{"id": "new", "selector": "id LIKE '%1'"}]).findings
        results.config = results.config.model_copy(update={"findings": (*results.config.findings, *new)})
        assert backfill(results).counted == {"new": 40}
        after = report(results.cells(), results.config, 0)
    assert (after["findings"]["new"]["hits"], after["unions"]["all"]["records"]) == (4, 40)
    assert after["totals"] == json.loads((project / "run.ledger.json").read_text())["totals"]


def test_exact_beside_a_running_worker_and_other_backfills(stack, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAYLINE_KAFKA", stack.kafka)
    monkeypatch.setenv("ASSAYLINE_REDIS", stack.redis)
    name, file, sent = unique_name(), tmp_path / "assayline.yaml", []
    configure(tmp_path, name=name, findings=[LOW])
    with open_results(file, None, create=True) as watcher:

        def now():
            return report(watcher.cells(), watcher.config, time.time())

        def decide(count):
            new = [record(len(sent) + n) for n in range(count)]
            cli("publish", write_lines(tmp_path / f"{len(sent)}.jsonl", new))
            sent.extend(new)
            wait_for(lambda: now()["totals"]["records"] == len(sent))

        worker = cli.start("worker")
        decide(300)
        labelling.draw(watcher, labelling.SheetRequest(["low"], 15), tmp_path / "low.csv")
        fill(tmp_path / "low.csv", lambda text: "defect")
        labelling.import_sheet(watcher, tmp_path / "low.csv", "a", None)
        configure(tmp_path, name=name, findings=[LOW, THIRD])
        wait_for(lambda: "findings loaded again" in worker.log.read_text())
        decide(100)
        assert now()["findings"]["third"]["records"] == 100

        # One stops before it commits. The next is overtaken by a third, while whose moment records are decided.
        with monkeypatch.context() as patch, open_results(file, None) as results, pytest.raises(ZeroDivisionError):
            patch.setattr("assayline.ledger.log.recount.count_events", lambda *_, **__: 1 / 0)
            backfill(results)
        settled_ends, bring_in, counted = moment._settled_ends, backfilling.bring_in, []

        async def amid_records(store, log):
            if log == "quarantine":
                await asyncio.to_thread(decide, 60)
            return await settled_ends(store, log)

        def overtaken(*arguments):
            monkeypatch.setattr(backfilling, "bring_in", bring_in)
            with monkeypatch.context() as patch, open_results(file, None) as other:
                patch.setattr(moment, "_settled_ends", amid_records)
                counted.append(backfill(other).counted)
            bring_in(*arguments)

        monkeypatch.setattr(backfilling, "bring_in", overtaken)
        with open_results(file, None) as results, pytest.raises(Unavailable, match="it has taken over"):
            backfill(results)
        with open_results(file, None) as results:
            assert [*counted, backfill(results).counted] == [{"third": 300}, {}]
            labelling.draw(results, labelling.SheetRequest(["third"], 154), tmp_path / "third.csv")
        after = now()
    third, union = after["findings"]["third"], after["unions"]["all"]
    assert (after["totals"]["records"], third["records"], third["hits"]) == (460, 460, 154)
    assert (after["findings"]["low"]["hits"], after["findings"]["low"]["labels"]["labelled"]) == (92, 15)
    assert (union["records"], union["hits"]) == (460, sum(n % 3 == 0 or n % 10 < 2 for n in range(460)))
    drawn = {int(row["text"].split()[-1]) for row in rows_of(tmp_path / "third.csv")}
    assert drawn <= set(range(0, 460, 3)) and len(drawn) >= 154 - 15
