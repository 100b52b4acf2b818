"""Findings' items on the page. A draw counts when its last item is done, so it is one look, as a sheet is."""

from pathlib import Path

from assayline.console.actions import labelling
from assayline.console.actions.results import Results
from assayline.console.dashboard.reading import blocks
from assayline.console.labelling.desk import Card, Desk
from assayline.ledger.labels.draws import Drawer
from assayline.ledger.labels.importing import LabelCells, cells_for, given_for
from assayline.ledger.labels.marks import PageMark, PageMarks
from assayline.ledger.labels.store import Draw, Item
from assayline.ledger.log.sampling import CONTROL
from assayline.ledger.log.texts import read_text
from assayline.schemas.events import encode
from assayline.schemas.waits import Progress

_AFTERWARDS = "A draw counts once all its items are done. `assayline ledger` has the figures."
_BESIDE = Path("labels")
"""In a draw by the judge, its votes wait in the working folder, as they would beside a sheet."""


class FindingsDesk(Desk):
    """Goes on with the draws that wait. Only if there are none does it draw what `request` asks for."""

    def __init__(self, results: Results, opinions: int, request: labelling.SheetRequest | None, show: Progress) -> None:
        drawer, notes = labelling.drawer_of(results), []
        labelling.check_questions(results, drawer, request.findings if request else ())
        draws = _waiting(drawer, request)
        if request and any(draw.series != CONTROL or request.control for draw in draws):
            notes.append("Going on with the items that were drawn before. Nothing new is drawn until they are done.")
        elif request:
            chosen = labelling.choose(results, request, _BESIDE, show)
            if chosen.events:
                results.append(chosen.events)
            drawer, notes = labelling.drawer_of(results), chosen.sheet.notes
            draws = _waiting(drawer, request)
        self._book = drawer.book
        labelling.check_questions(results, drawer, [self._book.finding_of(draw.series) for draw in draws])
        asked = {draw.id: [_row_name(item) for item in draw.items if item.doc not in draw.reused] for draw in draws}
        firsts = {name: self._book.items[name] for names in asked.values() for name in names}
        super().__init__(results, opinions, _cards(results, drawer, firsts), _AFTERWARDS)
        self.notes = notes
        # An item whose text was erased cannot be asked, and stays blank.
        self._asked = {draw: self.cards.keys() & names for draw, names in asked.items()}
        self._foreign: set[str] | None = None
        self._came_back: set[str] = set()
        """The draws that a sheet made count. Undo does not make them wait again."""

    def marks(self) -> PageMarks:
        """Also takes in the labels that other commands have brought meanwhile."""
        marks = super().marks()
        (labels,) = self.results.cells().read(["labels"])
        own: dict[str, set[str]] = {item: set() for item in (*self.cards, *marks)}
        for item, given in marks.items():
            own[item].update(*(self._cells(item, mark) for mark in given.values() if mark.said != "undone"))
        if (foreign := set(labels).difference(*own.values())) != self._foreign:
            book, self._foreign = labelling.book_of(self.results), foreign
            self.elsewhere = {
                item: {answer.annotator.casefold() for cell, answer in book.answers(item).items() if cell not in cells}
                for item, cells in own.items()
            }
        return marks

    def _complete(self, marks: PageMarks) -> list[str]:
        return [draw for draw, items in self._asked.items() if all(self.is_done(item, marks) for item in items)]

    def events_for(self, item: str, mark: PageMark, marks: PageMarks) -> list[bytes]:
        if mark.said != "undone":
            return [encode("labels", labels=cells, draws=[])] if (cells := self._cells(item, mark)) else []
        who = mark.annotator.casefold()
        still = self._complete(marks | {item: marks[item] | {who: mark}})
        reopened = [draw for draw in self._complete(marks) if draw not in still and draw not in self._came_back]
        withdrawn = list(self._cells(item, marks[item][who]))
        return [encode("labels", labels={}, draws=[], withdrawn=withdrawn, reopened=reopened)]

    def _cells(self, item: str, mark: PageMark) -> LabelCells:
        row = {"item": item, "label": "" if mark.said == "skip" else mark.said, "notes": mark.note}
        return cells_for(given_for(self._book, row, mark.annotator, mark.at))

    def conclude(self, marks: PageMarks) -> None:
        complete, (imported,) = self._complete(marks), self.results.cells().read(["imported"])
        self._came_back.update(draw for draw in self._asked if draw in imported and draw not in complete)
        if fresh := [draw for draw in complete if draw not in imported]:
            self.results.append([encode("labels", labels={}, draws=fresh)])
            # Any sooner, and a draw that still lacks second opinions would be taken for finished.
            if len(complete) == len(self._asked):
                labelling.share_answers(self.results, {self._book.draws[draw].series for draw in complete})


def _waiting(drawer: Drawer, request: labelling.SheetRequest | None) -> list[Draw]:
    if request and not request.findings:
        return [draw for draw in _waiting(drawer, None) if draw.series == CONTROL]
    findings = request.findings if request else drawer.counts.findings
    return drawer.book.waiting({CONTROL, *map(drawer.counts.series_of, findings)})


def _row_name(item: Item) -> str:
    return item.name.partition(".")[0]


def _cards(results: Results, drawer: Drawer, items: dict[str, Item]) -> dict[str, Card]:
    texts = labelling.read_texts(results, {item.doc for item in items.values()} - drawer.counts.rows["erased"].keys())
    cards = {}
    for name, item in items.items():
        if stored := texts.get(item.doc):
            shown = labelling.shown_item(drawer, name, stored, drawer.book.asks[item.draw])
            # Field by field, since a record read as a whole shows only the fields of one shape.
            said = [block for field, value in read_text(stored).items() for block in blocks({field: value})]
            cards[name] = Card(item.draw, said, shown.question, shown.guidelines, shown.url)
    return cards
