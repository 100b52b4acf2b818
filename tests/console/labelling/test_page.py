"""The labelling page in headless Chromium."""

import csv
import http.client
import json
import re
import shutil
import uuid
from urllib.parse import urlsplit

import filelock
import pytest
from playwright.sync_api import expect

from assayline.console.actions import judging, labelling
from assayline.console.actions.results import open_results
from assayline.console.labelling.desk import ItemStep
from assayline.console.labelling.findings import FindingsDesk
from assayline.console.labelling.votes import SplitDesk
from assayline.ledger.report.build import report
from tests.agents.judge.fake_endpoint import FakeEndpoint
from tests.agents.judge.judges import mixed
from tests.console.dashboard.serving import chromium, eventually, write_records
from tests.ledger.harness import Ledger

expect.set_options(timeout=60_000)
MARKUP = """</div></script><img src=x onerror="document.title='run'"><b class=injected>{{7*7}}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def join(browser):
    """Opens the page in a browser of the person's own."""
    contexts = []

    def join(url, name, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        enter(page, url, name)
        return page

    yield join
    for context in contexts:
        context.close()


def enter(page, url, name):
    page.goto(url)
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    ready(page)


def ready(page):
    expect(page.locator("#who")).to_be_enabled()
    expect(page.locator("#card section").first).to_be_visible()


def press(page, key):
    page.keyboard.press(key)
    ready(page)


def number(page):
    return int(re.search(r"Item (\d+)", page.locator("#record").inner_text())[1])


def write_note(page, text):
    page.keyboard.press("n")
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def serve(cli, *options, port=0):
    process = cli.start("labels", "serve", *options, "--port", port)

    def said():
        assert process.poll() is None, process.log.read_text()
        return re.search(r"page is at (http://\S+)\n", process.log.read_text())

    return process, eventually(said, 200)[1]


def kill(process):
    process.kill()
    process.wait()


def send(url, body=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    connection.request("POST" if body else "GET", f"/?{parts.query}", body and json.dumps(body), headers)
    with connection.getresponse() as response:
        response.text = response.read().decode()
    connection.close()
    return response


@pytest.fixture
def scanned(cli, tmp_path):
    finding = {"id": "farm", "selector": "n < 30", "question": "Is it filler?", "guidelines": f"Shops pass. {MARKUP}"}
    (tmp_path / "assayline.yaml").write_text(json.dumps({"findings": [finding]}))
    rows = (
        {"id": n, "n": n, "text": f"Item {n}\nSecond line {MARKUP}", "url": f"https://shop.example/{n}?<b>"}
        for n in range(60)
    )
    cli("scan", write_records(tmp_path / "in.jsonl", rows), "--out", "out")
    return tmp_path / "out"


def farm(folder):
    with open_results(None, folder, reread=True) as results:
        return report(results.cells(), results.config, 0)["findings"]["farm"]


def saved(folder):
    with open_results(None, folder) as results:
        return [json.loads(cell) for cell in results.cells().read(["labels"])[0].values()]


def test_through_a_reload_and_a_kill_the_ledger_ends_as_a_sheet_leaves_it(cli, scanned, join, tmp_path):
    options = ("--from", "out", "--finding", "farm", "-n", 8, "--control", 2)
    by_sheet = shutil.copytree(scanned, tmp_path / "by-sheet")
    process, url = serve(cli, *options)
    page, given = join(url, "Ann"), {}

    def answer(key, wait=True):
        given[number(page)] = {"d": "defect", "c": "clean", "s": ""}[key]
        press(page, key) if wait else page.keyboard.press(key)

    assert "Is it filler?" in (shown := page.locator("#card").inner_text()) and "farm" not in page.content()
    assert f"\nSecond line {MARKUP}" in shown and f"Shops pass. {MARKUP}" in shown and "?<b>" in shown
    assert page.locator("#card :is(a, img, .injected)").count() == 0
    noted = number(page)
    write_note(page, "odd, and has a d")
    page.reload()
    ready(page)
    answer("d")
    answer("s")
    mistaken = number(page)
    press(page, "d")
    page.reload()
    ready(page)
    press(page, "u")
    assert number(page) == mistaken and len(saved(scanned)) == 2
    answer("c")

    kill(process)
    answer("d", wait=False)
    expect(page.get_by_role("alert")).to_contain_text("Not saved yet")
    half = farm(scanned)
    assert (half["status"], half["labels"]["drawn"]) == ("unlabelled", 0)
    _, again = serve(cli, *options, port=urlsplit(url).port)
    page.goto(again)
    expect(page.locator("#count")).to_contain_text("4 by you")
    while page.locator("#record").count():
        answer("d")
    assert farm(scanned)["labels"]["batches"] == 1
    press(page, "u")
    answer("c")

    sheet = tmp_path / "sheet.csv"
    with open_results(None, by_sheet, reread=True) as results:
        labelling.draw(results, labelling.SheetRequest(["farm"], 8, control=2), sheet)
        rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines(keepends=True)))
        numbers = {row["item"]: int(row["text"].split()[1]) for row in rows}
        lines = [f'{item},{given[n]},"{"odd, and has a d" * (n == noted)}"\n' for item, n in numbers.items()]
        sheet.write_text("item,label,notes\n" + "".join(lines))
        labelling.import_sheet(results, sheet, "Ann", None)
    ours, theirs = (re.sub(r"v1-[\w.]+", "", json.dumps(farm(folder))) for folder in (scanned, by_sheet))
    assert json.loads(ours) == json.loads(theirs)
    assert sorted(cell[:4] for cell in saved(scanned)) == sorted(cell[:4] for cell in saved(by_sheet))
    assert "Nothing is left" in cli("labels", "serve", "--from", "out", "--port", 0).stdout


def test_an_answer_is_saved_once_and_only_for_the_page_itself(cli, scanned, join):
    cli("labels", "draw", "--from", "out", "--finding", "farm", "-n", 5, "--out", "sheet.csv")
    process, url = serve(cli, "--from", "out")
    page = join(url, "Ann", viewport={"width": 360, "height": 640}, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    with filelock.FileLock(scanned / "lock", timeout=0), page.expect_request(lambda sent: sent.post_data) as first:
        page.keyboard.press("d")
        page.keyboard.press("d")
        page.keyboard.press("n")
        expect(page.get_by_role("alert")).to_contain_text("another command is writing")
    ready(page)
    page.keyboard.type("dull, sic")
    expect(page.get_by_label("Note")).to_have_value("dull, sic")
    assert json.loads(send(url, first.value.post_data_json).text)["saved"] and len(saved(scanned)) == 1
    page.get_by_role("button", name="Undo").tap()
    expect(page.locator("#count")).to_contain_text("0 of 5")
    assert not json.loads(send(url, first.value.post_data_json).text)["saved"] and not saved(scanned)

    answer = first.value.post_data_json | {"step": 2}
    refused = [{"Origin": "http://other.example"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "other.example"}]
    for body in (None, answer):
        assert [send(url, body, **headers).status for headers in refused] == [403] * 3
        assert send(url[:-1], body).status == send(url.partition("?")[0], body).status == 403
    assert send(url, answer | {"said": "maybe"}).status == 400 and not saved(scanned)
    response, token = send(url), url.partition("=")[2]
    assert (
        response.headers["Referrer-Policy"] == "no-referrer"
        and "unsafe" not in response.headers["Content-Security-Policy"]
    )
    assert url.startswith("http://127.0.0.1:") and process.log.read_text().count(token) == 1
    assert "--allow-host" not in send(url, Host="other.example").text
    process.terminate()
    assert process.wait() == 0 and "A draw counts once all" in " ".join(process.log.read_text().split())


def test_a_restart_draws_nothing_while_only_control_rows_are_left():
    ledger = Ledger({"f": "n < 10"}).feed({"n": n, "text": f"Item {n}"} for n in range(400))
    request = labelling.SheetRequest(["f"], 3, control=3)
    desk = FindingsDesk(ledger, 1, request, print)
    book = labelling.drawer_of(ledger).book
    for item in book.of_series[ledger.report()["findings"]["f"]["series"]][0].items:
        desk.save("Ann", ItemStep(item.name, 0), "clean", "")
    assert 0 < desk.left() == FindingsDesk(ledger, 1, request, print).left() <= 3
    assert labelling.drawer_of(ledger).book.draws.keys() == book.draws.keys()


@pytest.fixture
def open_beside_a_sheet(tmp_path):
    """A desk of four items, and a way to import their sheet while it is open."""
    ledger, sheet = Ledger({"f": "true"}).feed({"text": f"Item {n}"} for n in range(40)), tmp_path / "sheet.csv"
    desk = FindingsDesk(ledger, 1, labelling.SheetRequest(["f"], 4), print)

    def bring(annotator, items):
        sheet.write_text("item,label\n" + "".join(f"{item},{'clean' * (item in items)}\n" for item in desk.cards))
        labelling.import_sheet(ledger, sheet, annotator, None)

    return ledger, desk, bring


def test_the_page_neither_asks_for_nor_changes_what_a_sheet_brings_meanwhile(open_beside_a_sheet):
    ledger, desk, bring = open_beside_a_sheet
    desk.save("Ann", desk.place("Ann").next, "skip", "")
    before = desk.place("Ann")
    bring("Ann", desk.cards)
    assert not desk.save("Ann", before.next, "defect", "") and not desk.save("Ann", before.last, "undone", "")
    after = desk.place("Ann")
    assert (after.next, after.last, after.left, desk.left()) == (None, None, 0, 0)
    assert [answer.label for item in labelling.book_of(ledger).items.values() for answer in item.answers] == [
        "clean"
    ] * 4


def test_undo_leaves_a_sheet_that_came_back_counted(open_beside_a_sheet):
    ledger, desk, bring = open_beside_a_sheet
    bring("Bob", list(desk.cards)[1:])
    assert desk.save("Ann", desk.place("Ann").next, "defect", "") and desk.left() == 0
    assert desk.save("Ann", desk.place("Ann").last, "undone", "") and desk.left() == 1
    assert ledger.report()["findings"]["f"]["labels"]["labelled"] == 3


def test_a_card_shows_every_field_that_a_sheet_does():
    row = {"text": "Page", "prompt": "Ask", "chosen": "Better", "rejected": "Worse", "solution": "x = 1"}
    desk = FindingsDesk(Ledger({"f": "true"}).feed([row]), 1, labelling.SheetRequest(["f"], 1), print)
    (card,) = desk.cards.values()
    assert {block.text for block in card.blocks} == set(row.values())


@pytest.mark.parametrize("overlap", [False, True])
def test_two_people_see_nothing_of_each_other(cli, scanned, join, overlap):
    _, url = serve(cli, "--from", "out", "--finding", "farm", "-n", 4, *["--overlap"] * overlap)
    ann, bob = join(url, "Ann"), join(url, "Bob")
    responses, seen = [], []
    bob.on("response", lambda response: responses.append(response))
    for _ in range(4 if overlap else 2):
        assert farm(scanned)["labels"]["labelled"] == 0
        write_note(ann, "private remark")
        for page, key in ((ann, "d"), (bob, "c")):
            seen.append(number(page))
            press(page, key)
    expect(bob.locator("#finished")).to_be_visible()
    assert responses and not any(
        re.search("private remark|Ann|(?<!Yes means )defect", each.text()) for each in responses
    )
    labels = farm(scanned)["labels"]
    assert len(set(seen)) == labels["labelled"] == 4 and labels["batches"] == 1
    assert len(labels["disputed"]) == 4 * overlap


@pytest.fixture
def judged(tmp_path):
    """Three records of each bucket, and the configuration that judges them."""
    with FakeEndpoint() as endpoint:
        config = {"name": f"page-{uuid.uuid4().hex[:8]}", "judge": {"model": "m", "base_url": endpoint.url}}
        (tmp_path / "assayline.yaml").write_text(json.dumps(config))
        rows = ({"id": n, "prompt": f"Item {n}", "response": said, "gold": "hidden"} for n, said in enumerate(mixed(9)))
        yield write_records(tmp_path / "in.jsonl", rows)


def test_calibrate_reads_the_answers_as_it_reads_a_sheet(cli, judged, join, tmp_path):
    cli("run", judged, "--out", "out")
    cli("calibrate", "--from", "out", "--draw", 2, "--out", "sheet.csv")
    rows = csv.DictReader((tmp_path / "sheet.csv").read_text("utf-8-sig").splitlines(keepends=True))
    lines = (f"{row['item']},{'defect' if int(row['text'].split()[2]) % 2 else 'clean'},Ann\n" for row in rows)
    (tmp_path / "filled.csv").write_text("item,label,annotator\n" + "".join(lines))
    expected = json.loads(cli("calibrate", "--from", "out", "--sheet", "filled.csv", "--json").stdout)
    for size in (2, 3):  # The second command finds three items waiting, and so draws none.
        process, url = serve(cli, "--from", "out", "--calibrate", "-n", size)
        page = join(url, "Ann")
        assert not re.search("hidden|unanimous", page.locator("#card").inner_html())
        for _ in range(3):
            press(page, "d" if number(page) % 2 else "c")
        kill(process)
    expect(page.locator("#finished")).to_be_visible()
    assert json.loads(cli("calibrate", "--from", "out", "--json").stdout) == expected


def settles_and_undoes(cli, join, config, folder):
    source = ("--from", folder) if folder else ()
    process, url = serve(cli, *source, "--settle")
    page = join(url, "Ann")

    def reaches(id, route, person):
        def verdict():
            with open_results(config, folder) as results:
                return next((out.verdict for out in results.latest() if out.verdict["id"] == str(id)), {})

        eventually(lambda: (now := verdict()).get("route") == route and now.get("person") == person, 120)

    first = number(page)
    press(page, "c")
    reaches(first, "accepted", {"label": "clean", "annotator": "Ann"})
    press(page, "u")
    reaches(first, "nonunanimous", None)
    press(page, "d")
    kill(process)
    page = join(serve(cli, *source, "--settle")[1], "Ann")
    expect(page.locator("#count")).to_contain_text("1 of 3")
    reaches(first, "quarantine", {"label": "defect", "annotator": "Ann"})


def test_split_votes_in_a_folder(cli, judged, join, tmp_path):
    cli("run", judged, "--out", "out")
    settles_and_undoes(cli, join, None, tmp_path / "out")


def test_a_skip_leaves_what_the_same_person_settled_on_a_sheet(cli, judged, tmp_path):
    cli("run", judged, "--out", "out")
    with open_results(None, tmp_path / "out") as results:
        desk, sheet = SplitDesk(results, 1, 3, 0), tmp_path / "sheet.csv"
        shown = desk.place("Ann").next
        sheet.write_text(f"item,label\n{shown.item},clean\n")
        judging.import_decisions(results, [sheet], "Ann")
        assert desk.save("Ann", shown, "skip", "") and desk.follow_up()
        assert len(list(results.latest("nonunanimous"))) == 2


def test_split_votes_on_a_live_pipeline(stack, cli, judged, join, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAYLINE_KAFKA", stack.kafka)
    monkeypatch.setenv("ASSAYLINE_REDIS", stack.redis)
    cli("publish", judged)
    cli.start("worker")
    eventually(lambda: json.loads(cli("ledger", "--json").stdout)["totals"]["records"] == 9, 200)
    settles_and_undoes(cli, join, tmp_path / "assayline.yaml", None)
