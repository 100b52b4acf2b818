"""What the viewer is doing stays with its own finding or record while the page changes."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.dashboard.serving import address, write_records

FINDINGS = [{"id": word, "selector": f"text LIKE '%{word}%'", "action": "quarantine"} for word in ("apple", "pear")]


def pages(crawl, word, hits, records=200):
    return [
        {"id": f"{crawl}-{word}-{n}", "crawl": crawl, "text": f"{crawl} page {n} on {word if n < hits else 'nothing'}"}
        for n in range(records)
    ]


@pytest.fixture
def add(cli, page, tmp_path):
    """Opens the page on a run, and returns a function that adds records to it and waits until they are shown."""
    (tmp_path / "assayline.yaml").write_text(json.dumps({"findings": FINDINGS}))
    records = [record for crawl in range(1, 6) for record in pages(f"c{crawl}", "pear", 4)]

    def run():
        cli("run", write_records(tmp_path / "in.jsonl", records), "--out", "out")

    def add(more):
        records.extend(more)
        run()
        expect(page.locator("#records")).to_have_text(f"{len(records):,}")

    run()
    page.goto(address(cli.start("serve", "--from", "out", "--port", 0)) + "?finding=apple")
    return add


@pytest.mark.parametrize("moves_in_place", [True, False], ids=["moveBefore", "older browser"])
def test_focus_selection_and_tooltip_follow_a_finding_that_moves(add, page, moves_in_place):
    if not moves_in_place:
        page.evaluate("delete Element.prototype.moveBefore")
    findings, apple, pear = map(page.locator, ("#findings > details", "#finding-apple", "#finding-pear"))
    expect(findings.first).to_have_id("finding-apple")
    pear.locator("summary").first.click()
    apple.locator("summary").first.click()
    page.mouse.move(0, 0)
    pear.locator("pre").select_text()
    pear.locator(".plot").evaluate("plot => plot.focus()")
    page.keyboard.press("ArrowLeft")
    selected = page.evaluate("getSelection().toString()")
    assert "pear" in selected
    expect(page.locator("#tip")).to_contain_text("c5: 4 hits in 200 records")

    add([*pages("c0", "pear", 4), *pages("c5", "more", 0, 10), *pages("c6", "pear", 150)])
    expect(findings.first).to_have_id("finding-pear")
    expect(pear.locator(".plot")).to_be_focused()
    expect(pear).to_have_attribute("open", "")
    expect(apple).not_to_have_attribute("open", "")
    expect(page.locator("#tip")).to_contain_text("c5: 4 hits in 210 records")
    assert page.evaluate("getSelection().toString()") == selected
    assert page.complaints == []


def test_a_record_keeps_its_place_and_selection_and_typing_goes_on(add, page):
    listed = page.locator("#newest-quarantine .records")
    record = listed.locator("li", has_text="c3 page 2 on pear")
    page.locator("#type-crawl").press_sequentially("c3")
    page.locator("#type-run").press_sequentially("nigtly")
    for _letter in "tly":
        page.keyboard.press("ArrowLeft")
    add(pages("c6", "pear", 1))
    page.keyboard.type("h")
    expect(page.locator("#type-run")).to_have_value("nightly")
    expect(page.locator("#type-crawl")).to_have_value("c3")

    record.evaluate("item => item.scrollIntoView()")
    record.locator("blockquote").select_text()
    top = record.bounding_box()["y"]
    add(pages("c7", "pear", 3))
    expect(listed.locator("li").first).to_contain_text("c7 page")
    assert page.evaluate("getSelection().toString()").strip() == "c3 page 2 on pear"
    assert record.bounding_box()["y"] == pytest.approx(top, abs=2)
    assert page.fetched == {page.url}


def test_long_names_stay_inside_a_phone(cli, page, tmp_path):
    finding = {"id": "f" * 64, "selector": f"text LIKE '%pear%' AND id != '{'s' * 200}'", "action": "quarantine"}
    (tmp_path / "assayline.yaml").write_text(json.dumps({"name": "n" * 60, "findings": [finding]}))
    crawls = [pages(f"{'W' * 200}{crawl}", "pear", 150 if crawl == 5 else 4) for crawl in range(6)]
    records = [record | {"run_id": "R" * 200} for crawl in crawls for record in crawl]
    cli("run", write_records(tmp_path / "in.jsonl", records), "--out", "o" * 100)
    url = address(cli.start("serve", "--from", "o" * 100, "--port", 0))
    page.set_viewport_size({"width": 360, "height": 700})
    for choice in ("", f"?run={'R' * 200}&crawl={'W' * 200}5"):
        page.goto(url + choice)
        expect(page.locator("#incidents")).to_be_visible()
        page.locator("#findings .plot").first.hover(position={"x": 3, "y": 20})
        expect(page.locator("#tip")).to_contain_text("WWW")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        spilling = (
            "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.id || box.tagName)"
        )
        assert page.locator("header, section, .notice, .records").evaluate_all(spilling) == []
