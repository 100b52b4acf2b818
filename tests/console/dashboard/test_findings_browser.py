"""Findings, their charts and their incidents, in headless Chromium."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tests.console.dashboard.serving import address, write_records
from tests.ledger.harness import fill, labels

PEAK = 'c21 "&#' + "x" * 200
HITS = {21: 36, **dict.fromkeys(range(100, 300, 40), 24)}
LONG = "y" * 60


@pytest.fixture
def scanned(cli, tmp_path):
    """300 crawls of 40 records. `farm` peaks in the 21st, and jumps in five later ones."""
    findings = [{"id": "farm", "selector": "bad"}, {"id": LONG, "selector": "n = 0"}]
    (tmp_path / "assayline.yaml").write_text(json.dumps({"findings": findings}))
    records = (
        {"crawl": PEAK if at == 21 else f"c{at}", "n": n, "bad": n < HITS.get(at, 1), "text": f"Page {at} {n}"}
        for at in range(1, 301)
        for n in range(40)
    )
    cli("scan", write_records(tmp_path / "in.jsonl", records), "--out", "my out")


def test_the_worst_crawl_and_every_incident_are_reached_on_the_served_page(cli, scanned, page):
    page.goto(address(cli.start("serve", "--port", 0, "--from", "my out")))
    farm = page.locator("#finding-farm")
    chart, place = farm.get_by_role("img", name="Prevalence of farm by crawl"), farm.locator("nav span")
    expect(farm.locator(".worst-crawl")).to_have_text(f"The worst is crawl {PEAK}: 90.0%, 36 of 40 records")
    expect(place).to_have_text("Crawls 61 to 300 of 300")
    for link, crawls in {"Earlier": "1 to 240", "Later": "61 to 300", "Worst": "1 to 240"}.items():
        farm.get_by_role("link", name=link, exact=True).click()
        expect(place).to_have_text(f"Crawls {crawls} of 300")
    page.reload()
    about = f"240 crawls, c1 to c240. Highest: {PEAK}, 90.0%. Incidents: "
    expect(chart).to_have_accessible_description(about + "5 open, 0 acknowledged.")
    expect(farm.locator(".next code")).to_contain_text("--from 'my out'")

    commands = page.locator("#incidents code")
    expect(commands).to_have_count(6)
    _, *command = shlex.split(commands.last.inner_text())
    cli(*command, "--note", "<i>a farm")
    expect(commands).to_have_count(5)
    page.get_by_text("1 acknowledged incident").click()
    said = page.locator(f"#incidents-acknowledged #{command[2]} small")
    expect(said).to_be_visible()
    expect(said).to_contain_text(" UTC: <i>a farm")
    expect(chart).to_have_accessible_description(about + "4 open, 1 acknowledged.")
    assert chart.locator("path.acknowledged").get_attribute("d").startswith("M20.1 ")
    assert "M20.1 " not in chart.locator("path.alarm").get_attribute("d")
    assert f"{command[2]} was acknowledged" in chart.get_attribute("data-tips").split("\n")[20]

    farm.locator(".worst-crawl a").click()
    page.wait_for_url(lambda url: "crawl=c21+%22%26%23x" in url)


def test_the_written_page_shows_the_peak_and_the_strata_on_a_phone(cli, scanned, page, tmp_path):
    cli("labels", "draw", "--finding", "farm", "-n", 30, "--crawl", PEAK, "--out", "peak.csv", "--from", "my out")
    fill(tmp_path / "peak.csv", labels(30, 30))
    cli("labels", "import", "peak.csv", "--from", "my out")
    cli("labels", "draw", "--finding", "farm", "-n", 30, "--out", "all.csv", "--from", "my out")
    fill(tmp_path / "all.csv", lambda text: "defect" if text.startswith("Page 21 ") else "clean")
    cli("labels", "import", "all.csv", "--from", "my out")
    cli("ledger", "--from", "my out", "--finding", LONG, "--html", "page.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator(f"#finding-{LONG} > summary")).to_be_in_viewport()
    expect(page.locator("#findings > details[open]")).to_have_id(f"finding-{LONG}")

    farm = page.locator("#finding-farm")
    farm.locator("summary").first.click()
    expect(farm.locator(".stretch summary")).to_have_text("Crawls 1 to 60 of 300")
    expect(farm.locator(".stretch path.worst")).to_be_visible()
    expect(farm.locator(".strata p")).to_contain_text("each of its 2 strata counts by its share of the hits")
    expect(farm.locator(".strata dt")).to_have_text(
        ["299 crawls from c1 to c300, 92.0% of hits", f"crawl {PEAK}, 8.0% of hits"]
    )
    expect(page.locator("#incidents code").first).to_contain_text("--from 'my out'")
    assert page.locator("#findings a, #incidents a").count() == 0
    ids = page.locator("[id]").evaluate_all("all => all.map(element => element.id)")
    assert len(ids) == len(set(ids))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
