"""The page in headless Chromium."""

import json
import uuid

from playwright.sync_api import expect

from assayline.console.actions.results import open_results
from assayline.console.dashboard.page import write_html
from tests.console.dashboard.serving import address, eventually, get, get_json, samples, write_records

MARKUP = """"'></title></svg></script><img src=x onerror="document.title='run'"><b class=injected>{{7*7}}"""


def configure(folder):
    spam = {
        "id": "spam",
        "selector": "prompt LIKE '%<img%' OR prompt = '<i class=injected>'",
        "description": MARKUP,
        "action": "quarantine",
    }
    config = {"name": f"dash-{uuid.uuid4().hex[:8]}", "judge": {"rules": "all"}, "findings": [spam]}
    (folder / "assayline.yaml").write_text(json.dumps(config))


def chats(count, **fields):
    return [{"prompt": f"Question {n}", "response": "Like this.", "crawl": "c1", **fields} for n in range(count)]


def with_markup():
    return [
        *chats(1, id=MARKUP, prompt=MARKUP, crawl=MARKUP, run_id=MARKUP),
        *chats(1, id="split", response=f"Unfortunately not. {MARKUP}"),
    ]


def assert_markup_is_text(page):
    rejected = page.locator("#newest-quarantine li").first
    expect(rejected.locator("b")).to_have_text(MARKUP)
    expect(rejected.locator("small")).to_contain_text(MARKUP)
    expect(rejected.locator("blockquote")).to_have_text(MARKUP)
    expect(page.locator("#newest-nonunanimous .answer")).to_contain_text(MARKUP)
    finding = page.locator("#finding-spam")
    expect(finding.get_by_text(MARKUP, exact=True)).to_be_visible()
    expect(finding.locator("pre")).to_contain_text("<i class=injected>")
    finding.locator(".plot").hover(position={"x": 5, "y": 20})
    expect(page.locator("#tip")).to_contain_text(f"{MARKUP}: 1 hits in 1 records")
    assert page.locator("img, .injected").count() == 0
    assert page.title().endswith("Assayline")
    assert page.complaints == []


def test_counters_rise_as_records_are_published(cli, stack, page, tmp_path):
    configure(tmp_path)
    cli("publish", write_records(tmp_path / "none.jsonl", []))
    server = cli.start("serve", "--port", 0)
    url = address(server)
    page.goto(url)
    expect(page.locator("#records")).to_have_text("0")
    expect(page.locator("#health")).to_have_text("waiting")

    cli("publish", write_records(tmp_path / "first.jsonl", chats(30)))
    expect(page.locator("#health")).to_have_text("broken")
    assert get(url + "healthz").status == 503

    worker = cli.start("worker")
    expect(page.locator("#accepted")).to_have_text("30")
    expect(page.locator("#health")).to_have_text("ok")
    page.locator("[id='finding-judge:noncompliant'] summary").click()

    cli("publish", write_records(tmp_path / "second.jsonl", [*with_markup(), *chats(1200, crawl="c2")]))
    for counter, value in {"records": "1,232", "accepted": "1,230", "quarantine": "1", "nonunanimous": "1"}.items():
        expect(page.locator(f"#{counter}")).to_have_text(value)
    expect(page.locator("#lag")).to_have_text("0")
    expect(page.locator("[id='finding-judge:noncompliant']")).to_have_attribute("open", "")
    assert_markup_is_text(page)
    assert page.fetched == {url}
    assert get_json(url + "api/ledger") == json.loads(cli("ledger", "--json").stdout)
    assert samples(get(url + "metrics").body)["assayline_workers",] == 1

    page.get_by_role("button", name="Pause").click()
    cli("publish", write_records(tmp_path / "third.jsonl", chats(8, crawl="c3")))
    eventually(lambda: get_json(url + "api/ledger")["totals"]["records"] == 1240)
    expect(page.locator("#records")).to_have_text("1,232")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#records")).to_have_text("1,240")

    worker.terminate()
    expect(page.locator("#health")).to_have_text("waiting")
    server.terminate()
    assert server.wait(10) == 0
    expect(page.locator("#lost")).to_be_visible()


def test_the_shared_file_needs_no_server_and_fits_a_phone(cli, page, tmp_path):
    configure(tmp_path)
    records = [*with_markup(), *chats(3, id="x" * 5000, crawl="y" * 256, response="I cannot. " + "z" * 5000)]
    cli("run", write_records(tmp_path / "in.jsonl", records[::-1]), "--out", "out")
    with open_results(None, tmp_path / "out") as results:
        write_html(results, tmp_path / "ledger.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "ledger.html").as_uri())
    expect(page.locator("#records")).to_have_text("5")
    assert_markup_is_text(page)
    assert page.fetched == {page.url}
    assert page.evaluate("document.documentElement.scrollWidth") == 360
