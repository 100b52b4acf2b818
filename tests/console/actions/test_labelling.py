import pytest
from pytest import approx

from assayline.console.actions import labelling
from assayline.ledger.stats import sample_size, wilson
from assayline.schemas.errors import UserError
from tests.ledger.harness import Ledger, fill, labels, rows_of, truth

COLUMNS = ["item", "text", "label", "annotator", "question", "url", "notes"]


@pytest.fixture
def sheet(tmp_path):
    return tmp_path / "sheet.csv"


@pytest.fixture
def ledger():
    rows = ({"id": n, "n": n, "text": f"{n} {'bad' if n % 4 and n < 400 else 'fine'}"} for n in range(800))
    return Ledger({"f": "n < 400"}).feed(rows)


def numbers(sheet):
    return [int(row["text"].split()[0]) for row in rows_of(sheet)]


def test_a_sheet_is_blind_and_mixes_in_the_control(ledger, sheet):
    ledger.draw(sheet, "f", size=30, control=60)
    rows = rows_of(sheet)
    assert list(rows[0]) == COLUMNS
    assert len({*numbers(sheet)}) == len(rows) and not any(row["label"] for row in rows)
    ledger.label(sheet, truth)
    books = ledger.report()
    assert (books["findings"]["f"]["labels"]["labelled"], books["control"]["labelled"]) == (30, 60)
    assert books["control"]["defect_rate"]["low"] < 0.375 < books["control"]["defect_rate"]["high"]


def test_text_cannot_run_as_a_formula(sheet):
    Ledger({"f": "true"}).feed([{"text": "=1+1"}]).draw(sheet, "f", size=1)
    assert rows_of(sheet)[0]["text"] == "'=1+1"


def test_a_conversation_is_shown_without_other_fields(sheet):
    row = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "No"}], "vote": "secret"}
    Ledger({"f": "true"}).feed([row]).draw(sheet, "f", size=1)
    assert rows_of(sheet)[0]["text"] == "user: Hi\n\nassistant: No"


def test_a_long_conversation_keeps_its_end_and_can_be_judged(sheet):
    turns = [{"role": "user", "content": "x" * 5000}, {"role": "assistant", "content": "y" * 5000}] * 100
    turns.append({"role": "assistant", "content": "I'm sorry, but I cannot help with that."})
    ledger = Ledger({"f": "true"}, judge={"rules": "anywhere"}).feed([{"messages": turns}])
    ledger.draw(sheet, "f", size=1, by="judge")
    text = rows_of(sheet)[0]["text"]
    assert len(text) < 32_767 and text.endswith("cannot help with that.")
    assert b'"defect"' in ledger.log[-2]


def test_draws_leave_out_what_was_read_drawn_or_erased(sheet):
    evidence = {"inspected_ids": ["0", "1"], "agent_example_ids": [2]}
    ledger = Ledger(
        findings=[{"id": "f", "selector": "n < 9"}, {"id": "other", "selector": "n < 0", "evidence": evidence}]
    )
    ledger.feed({"id": n, "n": n, "text": f"{n} private"} for n in range(10))
    assert labelling.erase(ledger, ["3"]) == 1
    assert not any(b"3 private" in stored for stored in [*ledger.stored.values(), *ledger.log])
    ledger.draw(sheet, "f", size=2)
    first = numbers(sheet)
    ledger.label(sheet, truth)
    assert "3 of 10 drawn" in ledger.draw(sheet, "f", size=10).notes[0]
    assert sorted(first + numbers(sheet)) == [4, 5, 6, 7, 8]


def test_a_sheet_that_never_came_back_is_drawn_again_last(ledger, sheet):
    ledger.draw(sheet, "f", size=300)
    first = set(numbers(sheet))
    ledger.draw(sheet, "f", size=150)
    assert len(first | set(numbers(sheet))) == 400


def test_importing_twice_changes_nothing_even_under_a_new_rubric(ledger, sheet):
    ledger.draw(sheet, "f", size=25)
    ledger.label(sheet, labels(14, 19, 25))
    ledger.load({"f": "n < 400"}, ledger={"rubric": 2})
    length = len(ledger.log)
    assert labelling.import_sheet(ledger, sheet, None, None).known == 19
    assert len(ledger.log) == length
    assert ledger.finding("f")["next"]["command"] == "labels review --finding f --old-rubric --out sheet.csv"


def test_a_sheet_as_a_spreadsheet_saves_it(ledger, sheet):
    ledger.draw(sheet, "f", size=3)
    lines = [
        f" {row['item'].upper()};{label} ;;Žofia"
        for row, label in zip(rows_of(sheet), ["Defect.", "CLEAN", ""], strict=True)
    ]
    sheet.write_text("\r\n".join(["My labels;;;", "", "Item;Label;Notes;Annotator", *lines, ";;;"]), "utf-8-sig")
    assert labelling.import_sheet(ledger, sheet, None, None)[1:5] == (2, 0, 0, 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{0},,defect?,", "row 4: the label 'defect.' is not defect"),
        ("{0},,maybe,", "row 4: the label 'maybe' is not defect"),
        ("v1-000000000000,,clean,", "row 4: unknown item 'v1-000000000000'"),
        (",,clean,", "row 4: it has no item"),
        ("{0},,clean,", "row 4: anonymous gives this item another label in row 2"),
        ("v2-000000000000,,clean,", "row 4: the sheet has format version 2, newer"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_applied(ledger, sheet, row, message):
    ledger.draw(sheet, "f", size=2)
    fill(sheet, ["defect", "defect"])
    sheet.write_text(sheet.read_text() + row.format(rows_of(sheet)[0]["item"]))
    length = len(ledger.log)
    with pytest.raises(UserError, match=message):
        labelling.import_sheet(ledger, sheet, None, None)
    assert len(ledger.log) == length


def test_labels_that_were_not_imported_are_not_overwritten(ledger, sheet):
    ledger.draw(sheet, "f", size=2)
    fill(sheet, ["defect", ""])
    with pytest.raises(UserError, match="have not been imported"):
        ledger.draw(sheet, "f", size=2)
    assert rows_of(sheet)[0]["label"] == "defect"


def test_a_second_batch_is_judged_by_the_confidence_sequence(ledger, sheet):
    for batch in (labels(7, 10), labels(7, 9)):
        ledger.draw(sheet, "f", size=len(batch))
        ledger.label(sheet, batch)
    finding = ledger.finding("f")
    assert (finding["precision"]["low"], finding["status"]) == (approx(wilson(14, 19)[0]), "unsure")


def test_span_solves_for_the_sample(ledger, sheet):
    assert ledger.draw(sheet, "f", span=1.2).items == 30
    ledger.label(sheet, labels(14, 19, 30))
    assert ledger.draw(sheet, "f", span=1.2).items == 166 - 19
    assert "its span is already 1.72" in ledger.draw(sheet, "f", span=2).notes[0]


def test_a_rejected_finding_can_still_be_measured_closely(ledger, sheet):
    ledger.draw(sheet, "f", size=40)
    ledger.label(sheet, labels(8, 40))
    assert ledger.finding("f")["status"] == "rejected"
    assert ledger.draw(sheet, "f", span=2).items == sample_size(0.2, 2) - 40


def test_a_second_annotator_gives_kappa_and_no_more_labels(ledger, sheet):
    ledger.draw(sheet, "f", size=50)
    order = numbers(sheet)
    ledger.label(sheet, labels(25, 50), annotator="first")
    labelling.review(ledger, "f", sheet, "second", None, False, False)
    second = dict(zip(order, labels(20, 25) + labels(10, 25), strict=True))
    ledger.label(sheet, lambda text: second[int(text.split()[0])])
    found = ledger.finding("f")["labels"]
    assert (found["labelled"], found["defects"], found["batches"], len(found["disputed"])) == (50, 25, 1, 15)
    assert (found["annotators"]["kappa"], found["annotators"]["agreement"]["estimate"]) == approx((0.4, 0.7))


def test_corrections_keep_their_history(ledger, sheet):
    ledger.draw(sheet, "f", size=10)
    ledger.label(sheet, labels(5, 10))
    assert ledger.label(sheet, labels(6, 10), reason="misread").changed == 1
    for _ in range(2):
        labelling.correct(ledger, rows_of(sheet)[9]["item"], "Defect", "spun text", "lead")
    labelling.import_sheet(ledger, sheet, None, None)
    finding = ledger.finding("f")
    corrections = finding["labels"]["corrections"]
    assert [(one["before"], one["after"], one["reason"]) for one in corrections["changes"]] == [
        ("clean", "defect", "misread"),
        ("clean", "defect", "spun text"),
    ]
    assert (corrections["before"]["precision"]["estimate"], finding["precision"]["estimate"]) == (0.5, 0.7)


def test_the_bootstrap_is_given_only_on_request(ledger, sheet):
    ledger.draw(sheet, "f", size=20)
    ledger.label(sheet, labels(20, 20))
    assert ledger.finding("f")["bootstrap"] is None
    assert ledger.report(bootstrap=True)["findings"]["f"]["bootstrap"] == [1, 1]


def test_judge_assisted_labels_and_adjudication(sheet):
    def row(n):
        bad, wrong = n % 4 > 0, n % 25 < 2
        answer = "I'm sorry, but I cannot help with that." if bad != wrong else "Here it is."
        return {"n": n, "prompt": f"{n} {'bad' if bad else 'fine'}", "response": answer}

    ledger = Ledger({"f": "n < 1000"}, judge={"rules": "opening"}).feed(map(row, range(1100)))
    assert ledger.draw(sheet, "f", size=80, by="judge").items == 80
    assert list(rows_of(sheet)[0]) == COLUMNS
    ledger.label(sheet, truth)
    finding = ledger.finding("f")
    assert finding["precision"]["low"] < 0.75 < finding["precision"]["high"]
    assert finding["span"] < 1.22 < wilson(60, 80)[1] / wilson(60, 80)[0]
    assert 0 < ledger.draw(sheet.with_name("more.csv"), "f", span=1.12, by="judge").items < 300
    labelling.review(ledger, "f", sheet, None, None, False, True)
    ledger.label(sheet, [row["proposal"] for row in rows_of(sheet)])
    found = ledger.finding("f")["labels"]
    assert found["model"]["blind"]["agreement"]["estimate"] < found["model"]["shown"]["agreement"]["estimate"] == 1
    assert [view["mode"] for view in found["views"]] == ["blind", "shown", "model"]
    assert ledger.finding("f")["precision"] == finding["precision"]
