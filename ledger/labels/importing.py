"""Turns people's answers into events: from a sheet, by record id, or as one person's correction."""

import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from assayline.ledger.labels.store import (
    SHEET_VERSION,
    Item,
    Label,
    LabelAnswer,
    LabelBook,
    LabelNote,
    LabelQuestion,
    Mode,
    about_doc,
    about_id,
    answer_cell,
    note_cell,
)
from assayline.ledger.log.sampling import MAX_ID
from assayline.schemas.config.judge import plain_label
from assayline.schemas.config.ledger import MAX_RUBRIC
from assayline.schemas.envelope import check_version
from assayline.schemas.errors import UserError
from assayline.schemas.events import encode, encode_split
from assayline.schemas.label_sheet import SheetRows, read_label

_LABELS: dict[str, Label] = {"defect": "defect", "clean": "clean"}
_REPLIES: dict[str, Label] = {"yes": "defect", "no": "clean", "y": "defect", "n": "clean"}
"""Only a stated question says what yes means."""
ANONYMOUS = "anonymous"
ELSEWHERE = "imported"
"""Who made the labels that come by id and name nobody. They are a second opinion beside those of the sheets."""
_ITEM = re.compile(rf"(v(\d{{1,9}})-\w+)(?:\.\d+)?(?:~(\w[\w.-]{{0,{MAX_RUBRIC - 1}}}))?(~shown)?")
_MAX_ANNOTATOR = 200
_MAX_REASON = 2000
MAX_NOTE = 10_000
_PROBLEMS_SHOWN = 10
LabelCells = dict[str, Sequence[str | float]]


class Given(NamedTuple):
    """What one person said of one row."""

    subjects: Sequence[str]
    """The items of the row, or a name from `about_doc` or `about_id`."""
    answer: LabelAnswer | None
    note: LabelNote | None = None


class Imported(NamedTuple):
    """The events for some rows, and how many of them were new, changed, already known or blank."""

    events: list[bytes]
    """Empty where the rows hold nothing new."""
    new: int
    changed: int
    known: int
    blank: int
    series: list[str]


class ById(NamedTuple):
    """What a file of labels by record id holds."""

    given: list[Given]
    docs: set[str]
    """The sampled documents that it labels."""
    ambiguous: list[str]
    """Ids that several sampled documents have. Their labels are left out."""
    unknown: list[str]
    """Ids that no sampled document has. Their labels are kept for a later sample."""


def reissued(item: Item, rubric: str, mode: Mode) -> str:
    """An item's name on a later sheet. It says what the label will be under, whenever the sheet is imported."""
    return f"{item.name.partition('.')[0]}~{rubric}" + ("~shown" if mode == "shown" else "")


def _find(book: LabelBook, name: str) -> tuple[list[Item], str, Mode]:
    found = _ITEM.fullmatch(name.strip().lower())
    if found:
        check_version(int(found[2]), SHEET_VERSION, "the sheet", oldest=1)
    if not found or not (items := book.on_row(found[1])):
        raise UserError(f"unknown item {name[:60]!r}; is the sheet from this ledger?" if name else "it has no item")
    return items, found[3] or book.draws[items[0].draw].rubric, "shown" if found[4] else "blind"


def name_of(annotator: str | None) -> str:
    return " ".join((annotator or "").split())[:_MAX_ANNOTATOR] or ANONYMOUS


def _meanings(question: LabelQuestion) -> dict[str, Label]:
    return _LABELS | (_REPLIES if question.text else {})


def _note(row: Mapping[str, str], annotator: str) -> LabelNote | None:
    text = row.get("notes") or row.get("note") or ""
    if len(text) > MAX_NOTE:
        raise UserError(f"its note is over the limit of {MAX_NOTE:,} characters")
    return LabelNote(text, annotator) if text else None


def _correction(subject: str, before: Label | None, after: LabelAnswer, reason: str, ruling: bool) -> bytes:
    return encode(
        "correction",
        id=secrets.token_hex(6),
        item=subject,
        before=before,
        after=after.label,
        reason=reason[:_MAX_REASON],
        annotator=after.annotator,
        rubric=after.rubric,
        ruling=ruling,
        at=after.at,
    )


def _each_row(rows: SheetRows, file: str, read: Callable[[Mapping[str, str]], Given | None]) -> list[Given]:
    """Raises, after the last, for all the rows that cannot be used."""
    found, problems, seen = [], [], dict[str, tuple[int, Label]]()
    for number, row in rows:
        try:
            if (given := read(row)) is None:
                continue
            if answer := given.answer:
                first, label = seen.setdefault(answer_cell(given.subjects[0], answer), (number, answer.label))
                if label != answer.label:
                    raise UserError(f"{answer.annotator} gives this item another label in row {first}")
                if first != number:
                    continue
            found.append(given)
        except UserError as error:
            problems.append(f"{file}, row {number}: {error}")
    if problems:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more rows"] if len(problems) > _PROBLEMS_SHOWN else []
        raise UserError("\n".join([*problems[:_PROBLEMS_SHOWN], *more, "Nothing of this sheet was imported."]))
    return found


def given_for(book: LabelBook, row: Mapping[str, str], annotator: str | None, now: float) -> Given:
    """Reads `item` and `label`, and `annotator` and `notes` if they are there."""
    items, rubric, mode = _find(book, row["item"])
    who = name_of(row.get("annotator") or annotator)
    label = read_label(row["label"], _meanings(book.asks[items[0].draw])) if row["label"] else None
    return Given([item.name for item in items], label and LabelAnswer(label, who, rubric, mode, now), _note(row, who))


def from_sheet(book: LabelBook, rows: SheetRows, sheet: str, now: float, annotator: str | None = None) -> list[Given]:
    return _each_row(
        rows, sheet, lambda row: given_for(book, row, annotator, now) if row["item"] or row["label"] else None
    )


def spellings(defect: Iterable[str], clean: Iterable[str]) -> dict[str, Label]:
    """What a file's own words for the two labels mean."""
    defects, cleans = set(map(plain_label, defect)), set(map(plain_label, clean))
    if both := defects & cleans:
        raise UserError(f"{min(both)!r} cannot mean both defect and clean")
    return {word: "defect" if word in defects else "clean" for word in defects | cleans}


def from_ids(
    docs_by_id: Mapping[str, Collection[str]],
    question: LabelQuestion,
    rows: SheetRows,
    file: str,
    words: Mapping[str, Label],
    annotator: str | None,
    rubric: str,
    now: float,
) -> ById:
    """Labels that were made elsewhere. `words` come from `spellings`."""
    found, meanings = ById([], set(), [], []), _meanings(question) | dict(words)

    def read(row: Mapping[str, str]) -> Given | None:
        id, who = row["id"][:MAX_ID], name_of(row.get("annotator") or annotator or ELSEWHERE)
        if not id:
            if row["label"]:
                raise UserError("it has no id")
            return None
        if id not in docs_by_id:
            id = re.sub(r"^(\d+)\.0$", r"\1", id)  # A column of whole numbers with a gap is saved as decimals.
        try:
            label = read_label(row["label"], meanings) if row["label"] else None
        except UserError as error:
            raise UserError(f"{error}; say what it means with --defect or --clean") from None
        docs = docs_by_id.get(id, ())
        if label and len(docs) != 1:
            (found.ambiguous if docs else found.unknown).append(id)
        if len(docs) > 1:
            return None
        found.docs.update(docs if label else ())
        subject = about_doc(min(docs), question.key) if docs else about_id(id, question.key)
        return Given([subject], label and LabelAnswer(label, who, rubric, "blind", now), _note(row, who))

    given = _each_row(rows, file, read)
    return ById(given, found.docs, list(dict.fromkeys(found.ambiguous)), list(dict.fromkeys(found.unknown)))


def recorded(book: LabelBook, rows: Iterable[Given], reason: str) -> Imported:
    """A label that its annotator has changed is a correction, for `reason`. A blank erases nothing."""
    cells: LabelCells = {}
    corrections, draws, counts = [], set[str](), dict.fromkeys(("new", "changed", "known", "blank"), 0)
    for subjects, answer, note in rows:
        draws.update(book.items[subject].draw for subject in subjects if subject in book.items)
        cells |= {
            note_cell(subject, note): tuple(note) for subject in subjects if note and note not in book.notes(subject)
        }
        if answer is None:
            counts["blank"] += 1
            continue
        kinds, changed = set(), set[str]()
        for subject in subjects:
            earlier = book.cells_of(subject, answer)
            other = {cell: before for cell, before in earlier.items() if before.label != answer.label}
            kinds.add("changed" if other else "known" if earlier else "new")
            if not earlier:
                cells[answer_cell(subject, answer)] = tuple(answer)
            cells |= {cell: tuple(answer._replace(at=before.at)) for cell, before in other.items()}
            if other and not changed.issuperset(book.topics(subject)):
                changed.update(book.topics(subject))
                corrections.append(_correction(subject, min(other.values()).label, answer, reason, False))
        counts[min(kinds, key=("changed", "new", "known").index)] += 1
    series = sorted({book.draws[draw].series for draw in draws})
    fresh = sorted(draw for draw in draws if not book.draws[draw].imported)
    events = encode_split(list(cells.items()), lambda part: encode("labels", labels=dict(part), draws=fresh))
    return Imported([*events, *corrections] if cells or fresh else [], series=series, **counts)


def cells_for(given: Given) -> LabelCells:
    """The cells that hold a first answer to a row, and its note."""
    subjects, answer, note = given
    cells: LabelCells = {note_cell(subject, note): tuple(note) for subject in subjects if note}
    return cells | {answer_cell(subject, answer): tuple(answer) for subject in subjects if answer}


def all_imported(book: LabelBook, rows: SheetRows) -> bool:
    """Whether someone has given each of these labels and notes."""

    def is_known(row: Mapping[str, str]) -> bool:
        (subject, *_), answer, note = given_for(book, row, None, 0)
        same = (
            given
            for given in book.items[subject].answers
            if answer and (given.label, given.rubric, given.mode) == (answer.label, answer.rubric, answer.mode)
        )
        return (
            answer is None
            or any(row.get("annotator", "").casefold() in ("", given.annotator.casefold()) for given in same)
        ) and (note is None or any(known.text == note.text for known in book.notes(subject)))

    try:
        return all(is_known(row) for _, row in rows if row["label"] or row.get("notes"))
    except UserError:
        return False


def corrected(
    book: LabelBook, item: str, label: str, reason: str, annotator: str | None, rubric: str, now: float
) -> tuple[list[bytes], list[str]]:
    """A label that stands above the sheets', and the series that it bears on."""
    items = _find(book, item)[0]
    answer = LabelAnswer(
        read_label(label.strip(), _meanings(book.asks[items[0].draw])), name_of(annotator), rubric, "blind", now
    )
    if not reason.strip():
        raise UserError("a correction needs a reason")
    if not book.draws[items[0].draw].imported:
        raise UserError(f"the sheet that holds {item} has not been imported; put the label in the sheet")
    events = [
        _correction(copy.name, before and before.label, answer, reason, True)
        for copy in items
        if (before := copy.standing(rubric)) is not copy.ruling or not before or before[:3] != answer[:3]
    ]
    return events, [book.draws[copy.draw].series for copy in items]
