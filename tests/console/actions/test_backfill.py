"""After a backfill the findings' figures are those of a pipeline that had them from the start."""

import asyncio
import json
import random
import re
import shutil
import time

import pytest

from assayline.agents.upkeep.tally import listed
from assayline.console.actions import backfill as backfilling
from assayline.console.actions import labelling
from assayline.console.actions.backfill import backfill
from assayline.console.actions.recounting import Counting
from assayline.console.actions.results import create_results, open_results
from assayline.ledger.crawls.incidents import unsent_incidents
from assayline.ledger.log.events import findings_event
from assayline.ledger.log.recount import has_same_keys, sampled
from assayline.ledger.report.build import report
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.envelope import pack, unpack
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.events import encode
from assayline.schemas.record import Parser
from assayline.schemas.verdict import ROUTES
from assayline.streams import moment
from assayline.streams.folder.store import Folder
from assayline.streams.locations import Only
from assayline.streams.store import Writes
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

        def overtaken(*arguments, **named):
            monkeypatch.setattr(backfilling, "bring_in", bring_in)
            with monkeypatch.context() as patch, open_results(file, None) as other:
                patch.setattr(moment, "_settled_ends", amid_records)
                counted.append(backfill(other, only=Only(crawls=["c3"])).counted)
            bring_in(*arguments, **named)

        monkeypatch.setattr(backfilling, "bring_in", overtaken)
        with open_results(file, None) as results, pytest.raises(Unavailable, match="it has taken over"):
            backfill(results)
        with open_results(file, None) as results:
            assert [*counted, backfill(results).counted] == [{"third": 50}, {"third": 250}]
            assert backfill(results).counted == {}
            labelling.draw(results, labelling.SheetRequest(["third"], 154), tmp_path / "third.csv")
        after = now()
    third, union = after["findings"]["third"], after["unions"]["all"]
    assert (after["totals"]["records"], third["records"], third["hits"]) == (460, 460, 154)
    assert (after["findings"]["low"]["hits"], after["findings"]["low"]["labels"]["labelled"]) == (92, 15)
    assert (union["records"], union["hits"]) == (460, sum(n % 3 == 0 or n % 10 < 2 for n in range(460)))
    drawn = {int(row["text"].split()[-1]) for row in rows_of(tmp_path / "third.csv")}
    assert drawn <= set(range(0, 460, 3)) and len(drawn) >= 154 - 15


def figures(folder):
    found = books(folder)
    incidents = [incident["id"] for incident in found["incidents"]]
    return {key: found[key] for key in ("findings", "unions", "retired", "totals")}, incidents, pools(folder, found)


def mixed_history(cli, tmp_path, seed):
    """A folder whose findings changed in the middle of a crawl, as a live pipeline's do. Runs span crawls."""
    chance = random.Random(seed)
    records = [record(n) | {"crawl": f"c{n // 40}", "run_id": f"r{(n + 20) // 60}"} for n in range(200)]
    file = write_lines(tmp_path / "a.jsonl", records)
    with open(file, "a") as stream:
        stream.write('{"cut\n')
    earlier = [LOW, *chance.choice([[], [FARM], [{**THIRD, "selector": "n % 3 = 1"}]])]
    for name, findings in (("out", earlier), ("later", [LOW, THIRD, FARM])):
        configure(tmp_path, findings=findings, ledger={"slices": {"even": "n % 2 = 0"}})
        cli("run", file, "--out", name, *(["--limit", chance.randrange(90, 150)] if name == "out" else []))
    with open_results(None, tmp_path / "out") as results:
        labelling.draw(results, labelling.SheetRequest(["low"], 8), tmp_path / "low.csv")
        fill(tmp_path / "low.csv", lambda text: "defect" if len(text) % 3 else "clean")
        labelling.import_sheet(results, tmp_path / "low.csv", "a", None)
        results.commit(Writes(state={"deciding": Folder(tmp_path / "later").values["deciding"]}))
    cli("run", file, "--out", "out")
    return records


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_crawl_by_crawl_in_any_order_equals_one_whole_backfill(cli, tmp_path, seed):
    records, chance = mixed_history(cli, tmp_path, seed), random.Random(seed)
    out, whole = tmp_path / "out", shutil.copytree(tmp_path / "out", tmp_path / "whole")
    backfilled(whole)
    steps = [Only(crawls=[crawl]) for crawl in books(out)["crawls"]]
    steps += [*chance.choices(steps, k=2), Only(runs=[chance.choice(["r0", "r1", "r2"])])]
    chance.shuffle(steps)
    before, done = books(out), set()
    decided_later = records[200 - before["findings"]["third"]["records"] :]
    for only in steps:
        with open_results(None, out, reread=True) as results:
            notes = backfill(results, only=only).notes
            now = report(results.cells(), results.config, 0, union=["low", "third"])
            low = report(results.cells(), results.config, 0, union=["low"])["unions"]["chosen"]
        done |= {each["crawl"] for each in records if only.holds(each)}
        recounted = [each for each in records if each["crawl"] in done]
        covered = {each["n"] for each in (*recounted, *decided_later)}
        third, union = now["findings"]["third"], now["unions"]["chosen"]
        assert (third["records"], third["hits"]) == (len(covered), sum(n % 3 == 0 for n in covered))
        assert (low["records"], low["hits"], now["findings"]["low"]["hits"]) == (200, 40, 40)
        later = {each["crawl"] for each in decided_later}
        possible = (recounted, decided_later + [each for each in recounted if each["crawl"] not in later])
        counts = [(len(some), sum(each["n"] % 3 == 0 or each["n"] % 10 < 2 for each in some)) for some in possible]
        assert (union["records"], union["hits"]) in counts and union["records"] == max(counts)[0]
    assert figures(out) == figures(whole) and not any("Not backfilled" in note for note in notes)
    assert backfilled(out).counted == {}
    assert figures(out) == figures(whole)
    with open_results(None, out) as results:
        assert results.cells().read(["recounted"]) == [{}]


def test_a_run_is_read_only_where_its_crawls_lie(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("assayline.streams.locations.BLOCK_RECORDS", 64)
    records = [record(n) | {"crawl": f"c{n // 200}", "run_id": f"r{(n + 50) // 100}"} for n in range(2000)]
    configure(tmp_path)
    cli("run", write_lines(tmp_path / "a.jsonl", records), "--out", "first")
    with open_results(None, tmp_path / "first") as first, create_results(first.config, tmp_path / "out") as results:
        writes = Writes().add_events(list(first.events()))
        writes.logs["accepted", 0] = [(None, pack(*output[:3]), ()) for output in first.latest()]
        results.commit(writes)
    configure(tmp_path, findings=[THIRD])
    read = []
    monkeypatch.setattr(backfilling, "unpack", lambda envelope: read.append(envelope) or unpack(envelope))
    with open_results(tmp_path / "assayline.yaml", tmp_path / "out") as results:
        assert backfill(results, only=Only(["r4"])) == (
            {"third": 400},
            [
                "Counted all of c1, c2, since findings are counted by crawl.",
                "Not backfilled yet: c0, c3, c4, c5, c6 and 3 more. Labels are reused once all are.",
            ],
        )
        for only, why in ((Only(["r99"]), "no run 'r99'"), (Only((), ["x"]), "no crawl 'x'")):
            with pytest.raises(UserError, match=why):
                backfill(results, only=only)
        assert len(read) < 100 + 400 + 4 * 64
        with pytest.raises(UserError, match="no record of r4 in c7"):
            backfill(results, only=Only(["r4"], ["c7"]))
    said = cli("backfill", "--from", "out", "-c", "assayline.yaml", "--crawl", "c0", "--crawl", "c1").stdout
    assert said.startswith("third: counted on 200 more records.\n")


def test_some_crawls_are_refused_under_another_salt():
    def table(doc):
        return {"crawls": {"c": "1"}, "pool:crawl:s:c": {f"0{doc}:{doc}": '["c","d",null,1]'}}

    assert has_same_keys(table("a" * 16), table("a" * 16)) and not has_same_keys(table("a" * 16), table("b" * 16))


def test_a_selector_that_is_put_back_has_no_union_without_its_patterns(cli, tmp_path):
    configure(tmp_path, findings=[THIRD])
    cli("run", write_lines(tmp_path / "a.jsonl", map(record, range(60))), "--out", "out")
    configure(tmp_path, findings=[FARM])
    backfilled(tmp_path / "out")
    configure(tmp_path, findings=[THIRD])
    with open_results(None, tmp_path / "out", reread=True) as results:
        results.append([findings_event(Selectors(results.config.findings))])
    assert books(tmp_path / "out")["unions"]["all"]["prevalence"] is None
    backfilled(tmp_path / "out")
    assert books(tmp_path / "out")["unions"]["all"]["prevalence"] == 1 / 3


def test_a_union_takes_in_what_is_decided_after_the_last_crawl_is_backfilled(cli, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", (record(n) | {"crawl": f"c{n // 40}"} for n in range(200)))
    configure(tmp_path, findings=[LOW, THIRD])
    cli("run", file, "--out", "whole")
    configure(tmp_path, findings=[LOW])
    cli("run", file, "--out", "out", "--limit", 50)
    configure(tmp_path, findings=[LOW, THIRD])
    out = tmp_path / "out"

    def count(*crawls):
        with open_results(None, out, reread=True) as results:
            return backfill(results, only=Only(crawls=crawls)).notes

    count("c0")
    cli("run", file, "--out", "out", "--limit", 70)
    assert count("c1") == []
    cli("run", file, "--out", "out", "--limit", 130)
    assert books(out)["unions"]["all"]["records"] == 130
    assert "until you also backfill c2, c3." in count("c1")[0]
    count("c3", "c2")
    cli("run", file, "--out", "out")
    union = books(out)["unions"]["all"]
    assert (union["records"], union["hits"]) == (200, sum(n % 3 == 0 or n % 10 < 2 for n in range(200)))
    assert figures(out) == figures(tmp_path / "whole")
    assert backfilled(out).counted == {}
    assert figures(out) == figures(tmp_path / "whole")


def test_a_union_covers_every_record_or_the_backfill_names_what_it_awaits(cli, tmp_path):
    """Records keep arriving between backfills of crawls that need one, and of crawls that do not."""
    configure(tmp_path, findings=[LOW, THIRD])
    file = write_lines(tmp_path / "a.jsonl", (record(n) | {"crawl": f"c{n // 10}"} for n in range(80)))
    cli("run", file, "--out", "first")
    with open_results(None, tmp_path / "first") as first:
        config, outputs = first.config, sorted(first.latest(), key=lambda output: json.loads(output.raw)["n"])
    old, new, parser = Selectors(config.findings[:1]), Selectors(config.findings), Parser(config.format, config.fields)

    def decide(results, some, selectors):
        writes, counting = Writes(), Counting(results)
        writes.logs["accepted", 0] = [(None, pack(*output[:3]), ()) for output in some]
        results.commit(writes.add_events([findings_event(selectors)]))
        counting.add_new(backfilling._marked(some, parser, selectors))
        counting.add([])
        counting.flush()

    def awaited(results, crawls, decided):
        notes = " ".join(backfill(results, only=Only(crawls=crawls)).notes)
        now = report(results.cells(), config, 0, union=["low", "third"])
        union, named = now["unions"]["chosen"], re.findall(r"c\d", notes.partition("also backfill")[2])
        assert bool(named) == (union["records"] < now["findings"]["third"]["records"])
        if union["records"] == decided:
            assert union["hits"] == sum(n % 3 == 0 or n % 10 < 2 for n in range(decided))
        return named, union["records"]

    for seed in range(4):
        chance = random.Random(seed)
        with create_results(config, tmp_path / f"out{seed}") as results:
            decide(results, outputs[: (changed := chance.randrange(11, 19))], old)
            decide(results, outputs[changed:25], new)
            for decided in range(25, 70, 15):
                awaited(results, [f"c{chance.randrange(decided // 10)}"], decided)
                decide(results, outputs[decided : decided + 15], new)
            named, covered = awaited(results, ["c0", "c1"], 70)
            while named:
                named, covered = awaited(results, named, 70)
            decide(results, outputs[70:75], new)
            assert (covered, awaited(results, ["c7"], 75)) == (70, ([], 75))
            decide(results, outputs[75:], new)
            assert awaited(results, ["c0"], 80) == ([], 80)


@pytest.mark.parametrize("first_release", [False, True])
def test_an_erased_id_gets_no_new_text_and_the_log_is_not_read_for_it_again(cli, tmp_path, first_release):
    records = [record(n) | {"id": "twice"} if n < 2 else record(n) for n in range(600)]
    configure(tmp_path, findings=[{"id": "first", "selector": "n = 0"}], ledger={"salt": 1})
    cli("run", write_lines(tmp_path / "a.jsonl", records), "--out", "out")

    def keys(results):
        return [doc for doc, found in sampled(results.cells().rows).items() if found.id == "twice"]

    with open_results(None, tmp_path / "out") as results:
        (doc,) = keys(results)
        if first_release:
            results.append([encode("erased", docs={doc: None})], {doc: None})
        else:
            labelling.erase(results, ["twice"])
    reads = []
    for selector in ("n < 2", "n < 3"):
        configure(tmp_path, findings=[{"id": "first", "selector": selector}], ledger={"salt": 1})
        with open_results(None, tmp_path / "out", reread=True) as results:
            results.events = lambda events=results.events: reads.append(1) or events()
            backfill(results, only=Only(crawls=["c0", "c1"]))
            assert (len(keys(results)), results.texts(keys(results))) == (2, {})
    assert len(reads) == first_release


def test_a_backfill_that_is_killed_leaves_no_text_out_of_reach_of_an_erasure(cli, tmp_path, monkeypatch):
    configure(tmp_path)
    cli("run", write_lines(tmp_path / "a.jsonl", map(record, range(60))), "--out", "out")
    configure(tmp_path, findings=[THIRD])
    bring_in, left = backfilling.bring_in, []

    def as_a_kill_leaves_it(results, writer, draft, *arguments, **named):
        assert any(b"word word" in text for text in draft.texts(sampled(draft.cells().rows)).values())
        left.extend(file.read_bytes() for file in draft.store.path.iterdir())
        bring_in(results, writer, draft, *arguments, **named)

    monkeypatch.setattr(backfilling, "bring_in", as_a_kill_leaves_it)
    assert backfilled(tmp_path / "out").counted == {"third": 60}
    assert left and not any(b"word word" in data for data in left)


def test_a_backfill_leaves_a_folder_no_long_tail(cli, tmp_path, monkeypatch):
    configure(tmp_path)
    cli("run", write_lines(tmp_path / "a.jsonl", map(record, range(60))), "--out", "out")
    configure(tmp_path, findings=[THIRD])
    monkeypatch.setattr("assayline.agents.upkeep.snapshots.MIN_TAIL_BYTES", 1)
    with open_results(None, tmp_path / "out", reread=True) as results:
        backfill(results, only=Only(crawls=["c0"]))
    folder = Folder(tmp_path / "out")
    assert [snapshot["end"] for snapshot in asyncio.run(listed(folder))] == [folder.sizes["ledger"]]


def test_a_live_backfill_raises_the_incidents_that_it_finds(stack, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAYLINE_KAFKA", stack.kafka)
    monkeypatch.setenv("ASSAYLINE_REDIS", stack.redis)
    records = ({"id": f"d{n}", "n": n, "crawl": f"c{n // 100}", "text": f"word {n}"} for n in range(700))
    configure(tmp_path)
    cli("run", write_lines(tmp_path / "a.jsonl", records), "--out", "first")
    configure(tmp_path, name=unique_name(), findings=[{"id": "jump", "selector": "n // 100 = 5 OR n % 50 = 0"}])
    with open_results(None, tmp_path / "first") as first:
        writes = Writes().add_events(list(first.events()))
        writes.logs["accepted", 0] = [(None, pack(*output[:3]), ()) for output in first.latest()]
    with open_results(tmp_path / "assayline.yaml", None, create=True) as results:
        results.commit(writes)
        backfill(results, only=Only(crawls=[f"c{n}" for n in range(6)]))
        assert [(found["crawl"], found["hits"]) for found in unsent_incidents(results.cells())] == [("c5", 100)]
