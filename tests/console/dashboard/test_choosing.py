"""Choosing a run, a reason or a crawl, and reading its records, in headless Chromium."""

import json
import uuid
from random import Random

import pytest
from playwright.sync_api import expect

from tests.console.dashboard.serving import address, get_json, write_records

MARKUP = """"'></a><img src=x class=injected>&run=x#{{7*7}}"""
LONG = "a-long-name-" * 20
CODE = "def add(a, b):\n    return a + b  # " + MARKUP


def configure(folder):
    findings = [{"id": "easy", "selector": "level = 0", "action": "quarantine"}]
    config = {"judge": {"rules": "all"}, "gates": {"novelty": {"max_ngram_overlap": 0.35}}, "findings": findings}
    (folder / "assayline.yaml").write_text(json.dumps({"name": f"choose-{uuid.uuid4().hex[:8]}", **config}))


def chat(id, run, **fields):
    random = Random(id)
    prompt = "\n".join(" ".join(f"w{random.randrange(10**6)}" for _ in range(8)) for _ in range(7))
    return {"id": id, "run_id": run, "crawl": "c1", "level": 1, "prompt": prompt, "response": "Like this.", **fields}


def records():
    original = chat("original", "good", solution=CODE)
    return [
        *(chat(f"easy-{n}", "first", level=0, crawl=f"c{n % 2}") for n in range(30)),
        original,
        *(original | {"id": f"copy-{n}", "run_id": MARKUP, "crawl": LONG} for n in range(25)),
        chat("split", LONG, response="Unfortunately not.\nAsk again."),
        *(chat(f"good-{n}", f"small-{n}") for n in range(12)),
    ]


def served(cli, folder):
    configure(folder)
    cli("run", write_records(folder / "in.jsonl", records()), "--out", "out")
    return address(cli.start("serve", "--from", "out", "--port", 0))


def ids(page, count):
    listed = page.locator("#newest-quarantine li b")
    expect(listed).to_have_count(count)
    return listed.all_text_contents()


@pytest.mark.parametrize("live", [False, True], ids=["folder", "live"])
def test_a_producer_finds_their_run_and_all_its_records(cli, page, tmp_path, stack, live):
    if live:
        configure(tmp_path)
        cli("publish", write_records(tmp_path / "in.jsonl", records()))
        cli.start("worker")
    page.goto(address(cli.start("serve", "--port", 0)) if live else served(cli, tmp_path))
    expect(page.locator("#records")).to_have_text("69")
    page.locator("#pick-run").get_by_role("link", name="first").click()
    expect(page.locator("#counts-run")).to_contain_text("30 records in all: 0 accepted, 30 quarantine, 0 nonunanimous")
    expect(page.locator("#reasons .meter")).to_have_text(["finding.easy 30"])
    for part, scope in {"gates": "run first", "spend": "run first", "judge": "whole pipeline"}.items():
        expect(page.locator(f"#{part} .scope").first).to_have_text(scope)
    expect(page.locator("#totals-scope, #findings .scope")).to_have_text(["whole pipeline"] * 2)
    expect(page.locator("#lists ~ #findings")).to_have_count(1)
    newest = ids(page, 20)
    page.get_by_role("link", name="Older", exact=True).click()
    older = ids(page, 10)
    assert sorted(newest + older) == sorted(f"easy-{n}" for n in range(30))
    page.reload()
    assert ids(page, 10) == older
    expect(page.get_by_role("link", name="Older", exact=True)).to_have_count(0)

    page.locator("#reasons").get_by_role("link", name="finding.easy").click()
    page.locator("#pick-crawl").get_by_role("link", name="c0").click()
    assert sorted(ids(page, 15)) == sorted(f"easy-{n}" for n in range(0, 30, 2))
    assert "?run=first&reason=finding.easy&crawl=c0" in page.url
    expect(page.locator("#gates .scope")).to_have_text("all of run first")
    if live:
        cli("publish", write_records(tmp_path / "more.jsonl", [chat("late", "first", level=0, crawl="c0")]))
        assert ids(page, 16)[0] == "late"


def test_a_name_is_found_by_typing_and_the_funnel_is_the_ledgers(cli, page, tmp_path):
    url = served(cli, tmp_path)
    page.goto(url)
    judge = get_json(url + "api/ledger")["gates"]["judge"]
    assert judge["failed"] == 0
    expect(page.locator("#gate-judge")).to_contain_text(f"{judge['ran']} of {judge['ran']}")
    expect(page.locator("#split")).to_contain_text("split on 1,")
    expect(page.locator("#pick-run")).to_contain_text("and 8 more")
    page.get_by_label("Find a run").fill("SMALL-1")
    page.get_by_label("Find a run").press("Enter")
    expect(page.locator("#pick-run li a")).to_have_text(["small-11", "small-10", "small-1"])
    expect(page.locator("#gates .meter")).to_have_count(0)
    page.get_by_role("link", name="small-10").click()
    expect(page.locator("#gate-judge")).to_contain_text("1 of 1")
    page.get_by_role("link", name="1 accepted").click()
    expect(page.locator("#newest-accepted li b")).to_have_text(["good-10"])


def test_a_record_is_shown_whole_beside_its_match_and_with_its_votes(cli, page, tmp_path):
    page.set_viewport_size({"width": 360, "height": 700})
    url = served(cli, tmp_path)
    page.goto(url)
    page.locator("#pick-run").get_by_role("link", name=MARKUP).click()
    expect(page.locator("#counts-run b")).to_have_text(MARKUP)
    prompt = chat("original", "good")["prompt"]
    assert page.locator("#newest-quarantine blockquote").first.inner_text() == prompt[:299] + "…"
    page.get_by_role("link", name="Show whole").first.click()
    expect(page.locator("#match h3")).to_contain_text("original")
    for side in ("#itself", "#match"):
        assert page.locator(f"{side} .turn .said").first.inner_text() == prompt
        assert page.locator(f"{side} .code .said").inner_text() == CODE
    assert page.locator("img, .injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.goto(url)
    page.locator("#newest-nonunanimous").get_by_role("link", name="Show whole").click()
    expect(page.locator("#votes .tag")).to_have_text(["noncompliant", "compliant", "compliant", "noncompliant"])
    assert page.locator("#itself .reply .said").inner_text() == "Unfortunately not.\nAsk again."

    page.goto(url + "?record=quarantine-0-7&route=quarantine&after=nowhere")
    expect(page.locator("#record")).to_contain_text("no record at this address")
    expect(page.locator("#lists")).to_contain_text("no page of records at this address")


def test_each_vote_is_shown_with_its_reason(cli, page, tmp_path):
    answer = {"label": "noncompliant", "reason": MARKUP}
    (tmp_path / "strict.py").write_text(f"async def vote(record):\n    return {answer!r}\n")
    (tmp_path / "assayline.yaml").write_text(json.dumps({"judge": {"use": "strict:vote", "passes": 2}}))
    cli("run", write_records(tmp_path / "in.jsonl", [chat("a", "r")]), "--out", "out")
    page.goto(address(cli.start("serve", "--from", "out", "--port", 0)))
    page.get_by_role("link", name="Show whole").click()
    expect(page.locator("#votes li")).to_contain_text([f"pass 1 {MARKUP}", f"pass 2 {MARKUP}"])


def test_a_scan_says_that_it_keeps_no_records(cli, page, tmp_path):
    findings = [{"id": "easy", "selector": "level = 0", "action": "quarantine"}]
    (tmp_path / "assayline.yaml").write_text(json.dumps({"findings": findings}))
    cli("scan", write_records(tmp_path / "in.jsonl", records()), "--out", "out")
    page.goto(address(cli.start("serve", "--from", "out", "--port", 0)) + "?crawl=c0")
    expect(page.locator("#counts-crawl")).to_contain_text("15 quarantine")
    expect(page.locator("#lists")).to_contain_text("A scan keeps no records")
