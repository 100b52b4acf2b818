import csv
import itertools
import json
import statistics
import time

import pytest
from scipy.stats import binomtest

from assayline.console.actions import labelling
from assayline.ledger.crawls.declarations import sample_of
from assayline.ledger.labels.importing import spellings
from assayline.ledger.labels.reuse import carry_over
from assayline.ledger.log.counting import Counter
from assayline.ledger.log.events import findings_event
from assayline.ledger.log.fold import fold
from assayline.ledger.stats import wilson
from assayline.schemas.errors import UserError
from assayline.streams.tables import MemoryTable
from benchmarks import simulation_reuse
from tests.ledger.harness import Ledger, rows_of, truth

ROWS = [
    {
        "id": f"d{n}",
        "n": n,
        "url": f"https://h{n}.example/p",
        "text": f"{n} {'bad' if n % 4 else 'fine'}" + " w" * (n % 7),
    }
    for n in range(1000)
]
SPAM = "Is this page spam?"


def finding(selector, question=None, id="f", **more):
    return {"id": id, "selector": selector, "question": question, **more}


def scanned(*findings, rows=ROWS, **settings):
    return Ledger(findings=list(findings), **settings).feed(rows)


def rescan(ledger, *findings, rows=ROWS, **settings):
    """Counts the rows anew under the same keys, keeps the labels, and says what was reused."""
    ledger.log = [event for event in ledger.log if json.loads(event)["type"] not in ("counts", "samples")]
    ledger.table, ledger.uids = MemoryTable(), (f"u{number}" for number in itertools.count())
    ledger.table.apply(fold(ledger.log))
    ledger.load(findings=list(findings), **settings)
    ledger.counter = Counter(ledger.config)
    events, counts = carry_over(ledger.feed(rows).table, "1", time.time())
    ledger.append(events)
    assert not carry_over(ledger.table, "1", time.time()).events
    return counts


@pytest.fixture
def sheet(tmp_path):
    return tmp_path / "sheet.csv"


def lap(ledger, sheet, *findings, decide=truth, **options):
    """Draws and labels, and gives the numbers of the documents that were asked about."""
    if not ledger.draw(sheet, *findings, **options).items:
        return []
    ledger.label(sheet, decide)
    return [int(row["text"].split()[0]) for row in rows_of(sheet)]


def test_a_narrowed_selector_has_the_sample_that_a_new_draw_would_give(sheet):
    ledger = scanned(finding("n < 800"))
    first = lap(ledger, sheet, "f", size=60)
    kept = [n for n in first if n < 400]
    assert rescan(ledger, finding("n < 400"))["f"][:3] == (len(kept), 60 - len(kept), False)
    anew = scanned(finding("n < 400"))
    assert sorted(lap(anew, sheet.with_name("anew.csv"), "f", size=len(kept))) == sorted(kept)
    for end in ("estimate", "high"):
        assert ledger.finding("f")["precision"][end] == anew.finding("f")["precision"][end]
    assert ledger.finding("f")["labels"]["reused"] == len(kept)
    assert not set(first) & set(lap(ledger, sheet, "f", size=30))


def test_a_widened_selector_asks_only_for_the_gaps(sheet):
    ledger = scanned(finding("n < 400"))
    first = lap(ledger, sheet, "f", size=40)
    assert rescan(ledger, finding("n < 900"))["f"][:2] == (0, 40)
    fair = set(lap(scanned(finding("n < 900")), sheet.with_name("anew.csv"), "f", size=50))
    assert ledger.draw(sheet, "f", size=50).reused == len(fair & set(first)) > 0
    assert ledger.finding("f")["status"] == "unlabelled"
    ledger.label(sheet, truth)
    assert {int(row["text"].split()[0]) for row in rows_of(sheet)} == fair - set(first)
    assert ledger.finding("f")["labels"]["labelled"] == 50


def test_blanks_and_lost_sheets_do_not_stop_reuse(sheet):
    ledger = scanned(finding("n < 800"))
    ledger.draw(sheet, "f", size=20)
    kept = [n for n in lap(ledger, sheet, "f", size=60, decide=lambda text: "defect" * ("bad" in text)) if n < 500]
    rescan(ledger, finding("n < 500"))
    found = ledger.finding("f")["labels"]
    assert (found["drawn"], found["labelled"]) == (len(kept), sum(n % 4 > 0 for n in kept))


@pytest.mark.parametrize("how", [{"by": "words"}, {"crawl": "c1"}, {"by": "judge"}])
def test_each_way_of_drawing_is_reused_as_that_way(sheet, how):
    refusal = "I'm sorry, but I cannot help with that."
    rows = [
        row | {"crawl": f"c{row['n'] % 3}", "prompt": "?", "response": refusal if row["n"] % 4 else "Yes."}
        for row in ROWS
    ]
    ledger = scanned(finding("n < 800"), rows=rows, judge={"rules": "opening"})
    ledger.draw(sheet, "f", size=60, **how)
    ledger.label(sheet, truth)
    kept = sum(int(row["url"].split(".")[0][9:]) < 600 for row in rows_of(sheet))
    assert rescan(ledger, finding("n < 600"), rows=rows)["f"].reused == kept
    found = ledger.finding("f")["labels"]
    assert found["arms"][how.get("by", "documents")]["labelled"] > kept / 2
    assert "crawl" not in how or found["covered"] == pytest.approx(1 / 3)


def test_crawls_that_came_after_the_draw_do_not_stop_reuse(sheet):
    rows = [row | {"crawl": "old" if row["n"] % 10 < 5 else "new"} for row in ROWS]
    ledger = scanned(finding("n < 800"), rows=[row for row in rows if row["crawl"] == "old"])
    kept = [n for n in lap(ledger, sheet, "f", size=60) if n < 500]
    ledger.feed(row for row in rows if row["crawl"] == "new")
    ledger.load(findings=[finding("n < 500")])
    ledger.uids = (f"u{number}" for number in itertools.count())
    ledger.feed(sorted(rows, key=lambda row: row["crawl"] == "new"))
    ledger.append(carry_over(ledger.table, "1", time.time()).events)
    found = ledger.finding("f")["labels"]
    assert (found["labelled"], found["newer_hits"]) == (len(kept), 0.5)


def test_a_selector_that_names_the_clean_documents_is_not_measured_on_them(sheet):
    ledger = scanned(finding("n < 900"))
    first = lap(ledger, sheet, "f", size=40)
    selector = f"n < 900 AND n NOT IN {tuple(n for n in first if n % 4 == 0)}"
    assert rescan(ledger, finding(selector))["f"][:3] == (0, 40, True)
    second = lap(ledger, sheet, "f", size=30)
    assert len(second) == ledger.finding("f")["labels"]["labelled"] == 30 and not set(first) & set(second)


def test_a_fresh_draw_leaves_the_reused_labels_out(sheet):
    ledger = scanned(finding("n < 800"))
    first = lap(ledger, sheet, "f", size=60)
    rescan(ledger, finding("n < 400"))
    assert not set(first) & set(lap(ledger, sheet, "f", size=25, fresh=True))
    rescan(ledger, finding("n < 400"))
    assert [ledger.finding("f")["labels"][key] for key in ("labelled", "reused")] == [25, 0]


def test_labels_serve_a_union_after_a_finding_is_added(sheet):
    ledger = scanned(finding("n < 400"))
    lap(ledger, sheet, "f", size=40)
    rescan(ledger, finding("n < 400"), finding("n < 200", id="g"))
    assert ledger.report()["unions"]["all"]["covered"] == 1


def test_answers_go_with_the_question(sheet):
    ledger = scanned(
        finding("n < 800", SPAM), finding("n < 400", " is this  page SPAM?", "g"), finding("n < 400", id="h")
    )
    first = lap(ledger, sheet, "f", size=60)
    kept = sum(n < 400 for n in first)
    assert labelling.share_answers(ledger, [ledger.finding("f")["series"]])["g"].reused == kept
    assert [ledger.finding(id)["labels"]["labelled"] for id in "gh"] == [kept, 0]
    row = next(row for row in rows_of(sheet) if int(row["text"].split()[0]) < 400 and row["label"] == "clean")
    before = ledger.finding("g")["labels"]["defects"]
    labelling.correct(ledger, row["item"], "yes", "misread", None)
    found = ledger.finding("g")["labels"]
    assert (found["defects"], len(found["corrections"]["changes"])) == (before + 1, 1)
    rescan(ledger, finding("n < 800", "Is this page a shop?"))
    assert ledger.finding("f")["status"] == "unlabelled"
    assert sorted(lap(ledger, sheet, "f", size=60)) == sorted(first)


@pytest.mark.parametrize("question", [SPAM, None])
def test_control_rows_are_not_asked_twice(sheet, question):
    ledger = scanned(finding("n < 800", question))
    asked = lap(ledger, sheet, "f", size=20) + lap(ledger, sheet, control=60) + lap(ledger, sheet, "f", size=60)
    assert len(asked) == len(set(asked)) < 140
    books = ledger.report()
    assert (books["findings"]["f"]["labels"]["labelled"], books["control"]["labelled"]) == (80, 60)
    assert books["findings"]["f"]["labels"]["base_rate"] == books["control"]["defect_rate"]


def test_control_rows_read_like_the_hits_of_each_question(sheet):
    ledger = scanned(finding("n < 5", SPAM, guidelines="=Read it all."), finding("n >= 995", "Is it Czech?", "g"))
    ledger.draw(sheet, "f", "g", size=5, control=10)
    rows = rows_of(sheet)
    assert sorted(row["question"] for row in rows) == ["Is it Czech?"] * 15 + [SPAM] * 15
    assert {(row["question"], row["guidelines"]) for row in rows} == {(SPAM, "'=Read it all."), ("Is it Czech?", "")}
    assert all(row["url"] == f"https://h{row['text'].split()[0]}.example/p" for row in rows)


def test_a_question_that_was_edited_since_is_not_drawn_for(sheet):
    ledger = scanned(finding("n < 5", SPAM))
    stored = findings_event(ledger.selectors)
    ledger.load(findings=[finding("n < 5", "Is it Czech?")])
    ledger.append([stored])
    with pytest.raises(UserError, match="the question of f has changed"):
        ledger.draw(sheet, "f", size=5)


def test_notes_are_kept_and_hidden_from_a_second_annotator(sheet):
    ledger = scanned(finding("n < 2"))
    ledger.draw(sheet, "f", size=2)
    first, second = (row["item"] for row in rows_of(sheet))
    sheet.write_text(f"item,label,Notes\n{first},,cannot tell\n{second},,\n")
    with pytest.raises(UserError, match="have not been imported"):
        ledger.draw(sheet, "f", size=2)
    labelling.import_sheet(ledger, sheet, "ann", None)
    assert [(note["item"], note["note"]) for note in ledger.finding("f")["labels"]["notes"]] == [(first, "cannot tell")]
    for annotator, notes in (("Ann", ["", "cannot tell"]), ("bob", ["", ""])):
        labelling.review(ledger, "f", sheet.with_name(f"{annotator}.csv"), annotator, None, False, False)
        assert sorted(row["notes"] for row in rows_of(sheet.with_name(f"{annotator}.csv"))) == notes


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("a.csv", "id,label\n", "{},{}\n"),
        ("a.csv", "\ufeffOur labels;;\r\n\r\nID;Score;Label\r\n", " {} ;3;{}.\r\n"),
        ("a.jsonl", "", '{{"Id": "{}", "label": "{}"}}\n\n'),
    ],
)
def test_labels_by_id_count_where_the_sample_reaches_them(sheet, name, head, line):
    twins = [{"id": "twin", "n": 2000, "text": "a"}, {"id": "twin", "n": 2001, "text": "b"}]
    findings = finding("n < 800"), finding("n >= 2000", id="g")
    order = scanned(*findings, rows=ROWS + twins)
    start, _, later = (lap(order, sheet, "f", size=size) for size in (20, 1, 5))
    ledger, file = scanned(*findings, rows=ROWS + twins), sheet.with_name(name)
    given = [(f"d{n}", truth(ROWS[n]["text"])) for n in start + later] + [("twin", "clean"), ("typo", "clean")]
    file.write_text(head + "".join(line.format(*pair) for pair in given))
    assert labelling.import_by_id(ledger, file, "f")[1:] == (20, 5, ["twin"], ["typo"])
    length = len(ledger.log)
    assert labelling.import_by_id(ledger, file, "f").found.known == 26 and len(ledger.log) == length
    assert ledger.finding("f")["labels"]["defects"] == sum(n % 4 > 0 for n in start)
    assert ledger.draw(sheet.with_name("more.csv"), "f", size=10).items == 5


def test_labels_by_id_wait_for_a_selector_that_samples_them(sheet):
    ledger = scanned(finding("n < 3"))
    with open(sheet, "w", newline="") as stream:
        csv.writer(stream).writerows([("id", "label"), *((row["id"], int("bad" in row["text"])) for row in ROWS)])
    with pytest.raises(UserError, match=r"row 2: the label '0' .* --defect or --clean"):
        labelling.import_by_id(ledger, sheet, "f")
    with pytest.raises(UserError, match="--finding"):
        labelling.import_sheet(ledger, sheet, None, None)
    assert labelling.import_by_id(ledger, sheet, "f", words=spellings(["1"], ["0"])).counted == 3
    assert rescan(ledger, finding("n < 800"))["f"].reused == 800
    assert ledger.finding("f")["precision"]["estimate"] == 0.75


def test_reused_labels_cover_the_truth():
    at_once, after = simulation_reuse.coverage("narrowed", 4)
    assert statistics.mean(itertools.chain(*at_once, *after)) > 0.9


@pytest.mark.parametrize("selector", ["n < 800", "n < 400"])
def test_the_first_question_of_a_finding_keeps_its_labels(sheet, selector):
    ledger = scanned(finding("n < 800"))
    first = lap(ledger, sheet, "f", size=40, control=10)
    rescan(ledger, finding(selector))
    before = ledger.finding("f")
    assert before["precision"] and before["labels"]["base_rate"]
    rescan(ledger, finding(selector, SPAM))
    assert ledger.finding("f")["labels"] == before["labels"] | {"question": SPAM}
    rescan(ledger, finding(selector, "Is this page a shop?"))
    assert ledger.finding("f")["status"] == "unlabelled"
    rescan(ledger, finding(selector, SPAM))
    assert ledger.finding("f")["precision"] == before["precision"]
    assert not set(first) & set(lap(ledger, sheet, "f", size=20, control=10))
    assert ledger.report()["control"]["labelled"] == 20


def test_a_first_question_takes_labels_by_id_and_a_sheet_that_is_out(sheet):
    ledger, file = scanned(finding("n < 3"), finding("n >= 990", id="g")), sheet.with_name("ids.csv")
    file.write_text("id,label\n" + "".join(f"{row['id']},{truth(row['text'])}\n" for row in ROWS[:100]))
    labelling.import_by_id(ledger, file, "f")
    ledger.draw(sheet, "g", size=10)
    rescan(ledger, finding("n < 100", SPAM), finding("n >= 990", "Is it Czech?", "g"))
    ledger.label(sheet, truth)
    assert [ledger.finding(id)["labels"]["labelled"] for id in "fg"] == [100, 10]


def test_a_sheet_that_another_has_answered_need_not_come_back(sheet):
    ledger = scanned(finding("n < 800", SPAM), finding("n < 600", SPAM, "g"))
    ledger.draw(sheet, "f", size=60)
    assert ledger.draw(sheet.with_name("other.csv"), "g", size=20).items == 20
    ledger.label(sheet, truth)
    kept = sum(int(row["text"].split()[0]) < 600 for row in rows_of(sheet))
    assert labelling.share_answers(ledger, [ledger.finding("f")["series"]])["g"].reused == kept
    assert [ledger.finding("g")["labels"][key] for key in ("labelled", "waiting")] == [kept, 0]


def test_a_span_allows_for_the_prevalence_of_a_sample(sheet):
    ledger = scanned(finding("n < 300"))
    ledger.append(sample_of(ledger.table, 10**6))
    lap(ledger, sheet, "f", size=100)
    precision = ledger.finding("f")["precision"]
    assert precision["high"] / precision["low"] < 1.3 < ledger.finding("f")["span"]
    assert lap(ledger, sheet, "f", span=1.3)
    assert ledger.finding("f")["span"] == pytest.approx(1.3, abs=0.02)
    assert "its prevalence alone has a span of 1.21" in ledger.draw(sheet, "f", span=1.1).notes[0]


@pytest.mark.parametrize(("selector", "flattering"), [("n % 8 > 0", True), ("n % 8 <> 1", False)])
def test_labels_that_may_flatter_a_selector_give_a_lower_low_end(sheet, selector, flattering):
    ledger = scanned(finding("n >= 0"))
    lap(ledger, sheet, "f", size=80)
    assert rescan(ledger, finding(selector))["f"].flattering == flattering
    found = ledger.finding("f")
    defects, labelled = found["labels"]["defects"], found["labels"]["labelled"]
    low = binomtest(defects, labelled).proportion_ci(0.99 if flattering else 0.95, "wilson").low
    assert found["precision"]["low"] == found["decided_by"]["low"] == pytest.approx(low, abs=1e-4)
    assert found["precision"]["high"] == pytest.approx(wilson(defects, labelled)[1])
    assert ledger.report()["unions"]["all"]["mass"] == pytest.approx(found["mass"])


def test_reused_labels_cover_the_truth_when_the_worst_looking_groups_are_dropped():
    at_once, _ = simulation_reuse.coverage("the worst-looking groups dropped", 4)
    assert statistics.mean(itertools.chain(*at_once)) > 0.93
