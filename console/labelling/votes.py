"""Judged records on the page: for calibration, and for settling split votes."""

from collections.abc import Callable, Iterable

from assayline.agents.judge.review import sheets
from assayline.agents.judge.review.revote import settle, undecided, unsettled
from assayline.agents.judge.rubric import Question
from assayline.agents.judge.votes import bucket_of
from assayline.console.actions.judging import NO_JUDGE, include_marks, rubric_of
from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import refuse_scan
from assayline.console.dashboard.reading import Block, blocks
from assayline.console.labelling.desk import Card, Desk
from assayline.ledger.labels.marks import (
    CALIBRATION,
    SPLIT,
    PageMark,
    PageMarks,
    answered_by,
    listing_events,
    read_marks,
)
from assayline.schemas.envelope import Output
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.record import Record
from assayline.schemas.verdict import VerdictDict
from assayline.streams.routes import revisions

_DUE = "due"
"""The row that lists the split records whose verdict may not yet say what their marks do."""


def calibration_desk(results: Results, opinions: int, size: int, seed: int) -> Desk:
    cards = _cards(results, CALIBRATION, bucket_of, opinions, size, seed)
    return Desk(results, opinions, cards, "`assayline calibrate` has the figures.")


class SplitDesk(Desk):
    """An answer is saved at once. Its revision follows, since finding and deciding a record can take long."""

    def __init__(self, results: Results, opinions: int, size: int, seed: int) -> None:
        cards = _cards(results, SPLIT, undecided, opinions, size, seed)
        super().__init__(results, opinions, cards, "Clean records go on to accepted, and defects to quarantine.")

    def events_for(self, item: str, mark: PageMark, marks: PageMarks) -> list[bytes]:
        return listing_events(_DUE, [item])

    def follow_up(self) -> bool:
        results = self.results
        with self.lock:
            due, marks = read_marks(results.cells(), [_DUE]), self.marks()
        if not due:
            return True
        asked = results.call(revisions(results.store, "asked", results.call(results.store.ends("revisions"))))
        outputs = {item: output for output in results.latest() if (item := sheets.item_of(output)) in due}
        # A revision that no worker has decided yet must be, before the next can be asked for.
        busy = {item for item, out in outputs.items() if asked.get(out.verdict["uid"], 0) > out.verdict["revision"]}
        with self.lock:
            now = self.marks()
            ready = [item for item in due if item not in busy and now.get(item) == marks.get(item)]
            self._revise({item: outputs[item] for item in ready if item in outputs}, now)
            if ready:
                results.append(listing_events(_DUE, ready, listed=False))
            return not read_marks(results.cells(), [_DUE])

    def _revise(self, outputs: dict[str, Output], marks: PageMarks) -> None:
        labels = sheets.Labels((), rubric_of(self.results))
        include_marks(labels, {item: marks[item] for item in outputs if self.is_done(item, marks)})
        requests = settle(outputs.values(), labels)[0]
        for item, output in outputs.items():
            is_agreed = len(set(labels.by_item.get(item, {}).values())) == 1
            # Whoever has only ever skipped it settled nothing here, though they may have on a sheet.
            people = (mark.annotator for mark in marks[item].values() if mark.said != "skip" or mark.step > 1)
            if not is_agreed and (back := unsettled(output, people)):
                requests.append(back)
        if requests:
            self.results.revise(requests)


def _cards(
    results: Results, row: str, stratum_of: Callable[[VerdictDict], str | None], opinions: int, size: int, seed: int
) -> dict[str, Card]:
    """The items that were drawn before, and a new draw if those are all done."""
    refuse_scan(results, "label", NO_JUDGE)
    marks = read_marks(results.cells(), [row])
    outputs = {
        item: output
        for output in (results.latest() if marks else ())
        if (item := sheets.item_of(output)) in marks and (marks[item] or stratum_of(output.verdict))
    }
    if all(len(answered_by(marks[item])) >= opinions for item in outputs):
        pool: Iterable[Output] = results.latest()
        if row == SPLIT:  # Those that were skipped or disputed would come up again.
            pool = (output for output in pool if sheets.item_of(output) not in marks)
        drawn = sheets.draw(pool, stratum_of, size, seed)
        outputs |= {sheets.item_of(output): output for part in drawn.values() for output in part}
        if new := outputs.keys() - marks.keys():
            results.append(listing_events(row, new))
    if not outputs:
        raise UserError("the judge has left no such record to draw")
    rubric = rubric_of(results)
    question = Question(rubric)
    asks = f"Is this record {' or '.join(rubric.noncompliant)}?"
    # The judge's question may be one to which yes means clean.
    meaning = f"Defect is {' or '.join(rubric.noncompliant)}, and clean is {' or '.join(rubric.compliant)}."
    guidelines = f"{meaning} The judge is told:\n{question.template.removeprefix('{conversation}').strip()}"
    return {item: Card(row, _blocks(question, results.record(out)), asks, guidelines) for item, out in outputs.items()}


def _blocks(question: Question, record: Record) -> list[Block]:
    """What the judge was shown, and no other field: one of those may hold a label."""
    try:
        passages = question.passages(record)
    except BadRecord:  # A user's function may judge records that hold no conversation.
        return blocks(record.data)
    return [Block("code" if name in ("solution", "tests", "tool") else "turn", name, text) for name, text in passages]
