"""Hands out items and saves answers. All that must outlast the process is in the ledger log."""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import xxhash

from assayline.console.actions.results import Results
from assayline.console.dashboard.reading import Block
from assayline.ledger.labels.marks import PageAction, PageMark, PageMarks, answered_by, mark_event, read_marks


class Card(NamedTuple):
    """One item. Nothing that is shown of it tells what drew it, or what the judge said."""

    row: str
    """Where its marks are kept. It is not shown."""
    blocks: Sequence[Block]
    question: str
    guidelines: str = ""
    url: str = ""


class ItemStep(NamedTuple):
    """An item, and how many steps a person has taken on it."""

    item: str
    step: int


class DeskPlace(NamedTuple):
    """Where one person stands. It holds nobody else's label or note."""

    next: ItemStep | None
    note: str
    """Their note on the next item, from before they undid its answer."""
    last: ItemStep | None
    """What undo would take back."""
    yours: int
    left: int
    total: int


class Desk:
    """Each item is asked until `opinions` people have labelled or skipped it."""

    def __init__(self, results: Results, opinions: int, cards: Mapping[str, Card], afterwards: str) -> None:
        self.results, self.opinions, self.cards = results, opinions, cards
        self.afterwards = afterwards
        """What a person who has finished is told."""
        self.notes: list[str] = []
        """What to tell whoever started the command."""
        self.elsewhere: dict[str, set[str]] = {}
        """Who labelled each item on a sheet or by id. The page changes no such label."""
        self.lock = threading.Lock()
        self._rows = sorted({card.row for card in cards.values()})
        self._in_hand: dict[str, str] = {}

    def events_for(self, item: str, mark: PageMark, marks: PageMarks) -> list[bytes]:
        """What is saved together with a mark. `marks` are as they were before it."""
        return []

    def conclude(self, marks: PageMarks) -> None:
        """Does what these marks have made due, before anyone is shown their place."""

    def follow_up(self) -> bool:
        """Does the slow work that answers have left, and says whether all of it is done."""
        return True

    def marks(self) -> PageMarks:
        return read_marks(self.results.cells(), self._rows)

    def people(self, item: str, marks: PageMarks) -> set[str]:
        return answered_by(marks.get(item, {})).union(self.elsewhere.get(item, ()))

    def is_done(self, item: str, marks: PageMarks) -> bool:
        return len(self.people(item, marks)) >= self.opinions

    def left(self) -> int:
        with self.lock:
            self.conclude(marks := self.marks())
            return sum(not self.is_done(item, marks) for item in self.cards)

    def save(self, annotator: str, seen: ItemStep, said: PageAction, note: str) -> bool:
        """False if the person has since done something else with the item. Asking twice saves once."""
        with self.lock:
            marks, who = self.marks(), annotator.casefold()
            if who in self.elsewhere.get(seen.item, ()):
                return False
            before = marks.get(seen.item, {}).get(who) or PageMark("undone", annotator, "", 0, 0)
            note = before.note if said == "undone" else note
            if before.step != seen.step or (before.said == "undone") == (said == "undone"):
                return (before.step, before.said, before.note) == (seen.step + 1, said, note)
            mark = PageMark(said, annotator, note, seen.step + 1, time.time())
            events = self.events_for(seen.item, mark, marks)
            self.results.append([*events, mark_event(self.cards[seen.item].row, seen.item, mark)])
            return True

    def place(self, annotator: str) -> DeskPlace:
        with self.lock:
            self.conclude(marks := self.marks())
            who = annotator.casefold()
            own = {item: marks[item][who] for item in self.cards if who in marks.get(item, {})}
            given = [item for item, mark in own.items() if mark.said != "undone"]
            to_do = [
                item
                for item in self.cards
                if who not in self.people(item, marks) and (item in own or not self.is_done(item, marks))
            ]
            undoable = (item for item in given if who not in self.elsewhere.get(item, ()))
            last = max(undoable, key=lambda item: own[item].at, default=None)
            item = self._hand_out(who, to_do, own)
            undone = own.get(item or "")
            return DeskPlace(
                ItemStep(item, undone.step if undone else 0) if item else None,
                undone.note if undone else "",
                ItemStep(last, own[last].step) if last else None,
                len(given),
                len(to_do),
                len(self.cards),
            )

    def _hand_out(self, who: str, to_do: Collection[str], own: Mapping[str, PageMark]) -> str | None:
        """What was undone last; or else the next in the person's own shuffle, with what others have open last."""
        held = self._in_hand.pop(who, None)
        taken = set(self._in_hand.values()) if self.opinions == 1 else ()

        def order(item: str) -> tuple[float, bool, bool, int]:
            lot = xxhash.xxh3_64_intdigest(f"{who}|{item}".encode())
            return -own[item].at if item in own else 0, item != held, item in taken, lot

        if item := min(to_do, key=order, default=None):
            self._in_hand[who] = item
        return item
