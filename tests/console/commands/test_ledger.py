import json
import time

import redis
import yaml

from tests.console.actions.test_scan import write
from tests.ledger.harness import fill, rows_of, truth

FINDING = {"id": "farm", "selector": "domain LIKE '%.web.app'", "assertion": "prevalence <= 0.5"}


def prepare(tmp_path, **settings):
    rows = [
        {
            "id": f"{crawl}-{n}",
            "crawl": f"c{crawl}",
            "url": f"https://h{n}.{'web.app' if n < (150 if crawl == 6 else 10) else 'sk'}/",
            "text": f"[bold]{n} {'bad' if n % 5 else 'fine'}",
        }
        for n in range(200)
        for crawl in range(1, 7)
    ]
    (tmp_path / "assayline.yaml").write_text(yaml.safe_dump({"findings": [FINDING], **settings}))
    return write(tmp_path / "corpus.jsonl", rows)


def test_from_scan_to_a_passing_check(cli, tmp_path):
    assert (
        "labels draw --finding farm -n 30 --out sheet.csv --from out"
        in cli("scan", prepare(tmp_path), "--out", "out").stdout
    )
    cli("labels", "draw", "--finding", "farm", "-n", 30, "--out", "sheet.csv", "--from", "out")
    fill(tmp_path / "sheet.csv", truth)
    assert "established" in cli("labels", "import", "sheet.csv", "--from", "out").stdout
    item = rows_of(tmp_path / "sheet.csv")[0]["item"]
    cli("labels", "correct", item, "clean", "--reason", "[red]a forum\x1b[0m", "--from", "out")
    failed = cli("ledger", "--from", "out", "--check", "--json", check=1)
    assert "jump in c6" in failed.stderr
    cli("crawl", "ack", json.loads(failed.stdout)["incidents"][0]["id"], "--from", "out")
    shown = cli("ledger", "--from", "out", "--check", "--finding", "farm", "--html", "page.html").stdout
    assert "[red]a forum\\x1b[0m" in shown and "alone, 1 of 6 crawls fail it" in shown
    assert "farm" in (tmp_path / "page.html").read_text()
    assert (
        "it has: farm"
        in cli("labels", "draw", "--finding", "x", "-n", 1, "--out", "s", "--from", "out", check=2).stderr
    )


def test_a_text_that_was_not_kept_comes_from_the_outputs(cli, tmp_path):
    cli("run", prepare(tmp_path, findings=[FINDING | {"assertion": "n_matched == 0"}]), "--out", "out")
    (tmp_path / "out" / "texts.sqlite").unlink()
    cli("labels", "draw", "--finding", "farm", "-n", 30, "--out", "sheet.csv", "--from", "out")
    assert [row["text"][:6] for row in rows_of(tmp_path / "sheet.csv")] == ["[bold]"] * 30
    assert "n_matched == 0 fails" in cli("ledger", "--from", "out", "--check", check=1).stderr


def test_worker_run_and_scan_agree_and_redis_is_rebuilt(cli, stack, tmp_path):
    def ledger(*arguments):
        return json.loads(cli("ledger", "--json", *arguments).stdout)

    corpus = prepare(tmp_path, name="ledger-parity")
    worker = cli.start("worker")
    cli("publish", corpus, "--complete")
    watch = cli.start("ledger", "--watch", "--json")
    cli("run", corpus, "--out", "run")
    scanned = json.loads(cli("scan", corpus, "--out", "scan", "--json").stdout)
    deadline = time.monotonic() + 90
    while b'"records":1200,"accepted"' not in watch.log.read_bytes():
        assert time.monotonic() < deadline and worker.poll() is None
        time.sleep(0.2)
    for report in (ledger(), ledger("--from", "run")):
        assert (report["totals"], report["findings"]) == (scanned["totals"], scanned["findings"])
    cli("labels", "draw", "--finding", "farm", "-n", 20, "--out", "sheet.csv")
    fill(tmp_path / "sheet.csv", truth)
    cli("labels", "import", "sheet.csv")
    cli("crawl", "ack", "c6", "--note", "seen")
    worker.terminate()
    worker.wait()
    before = ledger()
    assert (before["findings"]["farm"]["labels"]["labelled"], before["incidents"][0]["note"]) == (20, "seen")
    with redis.Redis.from_url(stack.redis) as server:
        assert server.delete(*server.scan_iter("*ledger-parity*"))
    assert ledger() == before


def test_a_check_fails_on_an_assertion_that_came_after_the_scan(cli, tmp_path):
    unique = {"id": "unique", "selector": "id IN (SELECT id FROM meta GROUP BY id HAVING count(*) > 1)"}
    unique["assertion"] = "n_matched == 0"
    cli("scan", prepare(tmp_path, findings=[unique]), "--out", "out")
    assert "holds" in cli("ledger", "--from", "out", "--check").stdout
    prepare(tmp_path, findings=[unique, FINDING])
    assert "farm: prevalence <= 0.5 was never measured" in cli("ledger", "--from", "out", "--check", check=1).stderr


def test_a_refused_command_writes_no_page(cli, tmp_path):
    cli("scan", prepare(tmp_path), "--out", "out")
    for option in ("--finding", "--union"):
        assert "nope" in cli("ledger", "--from", "out", "--html", "page.html", option, "nope", check=2).stderr
        assert not (tmp_path / "page.html").exists()
