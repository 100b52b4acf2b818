"""Labelling: choosing items, reading their text, and recording answers. A sheet is one way to carry them."""

import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from assayline.console.actions.located import located
from assayline.console.actions.results import Results
from assayline.ledger.labels import importing as sheets
from assayline.ledger.labels import store as labels
from assayline.ledger.labels.draws import JUDGED, Choice, Drawer, Pointless
from assayline.ledger.labels.reuse import Reuse, take_known
from assayline.ledger.labels.store import By, Label, LabelBook, LabelQuestion, Mode
from assayline.ledger.log.counting import doc_hash
from assayline.ledger.log.events import erased_events, short_hash
from assayline.ledger.log.sampling import CONTROL, MAX_ID, Sampled, ever_sampled
from assayline.ledger.log.texts import read_text, read_url, sheet_text, stored_text
from assayline.ledger.report.extent import Extent
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.stats import Bounded, Share
from assayline.schemas.errors import UserError
from assayline.schemas.events import encode
from assayline.schemas.label_sheet import SheetRows, ShownItem
from assayline.schemas.verdict import ROUTES
from assayline.schemas.waits import Progress
from assayline.streams.files.label_sheets import read_label_sheet, read_labels_by_id, write_question_sheet
from assayline.streams.locations import Only

_IMPLICIT = "Is this record a defect?"
"""The same for every finding that states no question, so that it gives none away."""


@dataclass(frozen=True)
class SheetRequest:
    findings: Sequence[str] = ()
    size: int | None = None
    span: float | None = None
    by: By = "documents"
    crawl: str | None = None
    control: int = 0
    fresh: bool = False
    """Whether the findings' samples start anew, after the documents that have been labelled."""

    def __post_init__(self) -> None:
        if not self.findings and not self.control:
            raise UserError("name a finding with --finding, or draw from all records with --control N")
        if self.findings and (self.size is None) == (self.span is None):
            raise UserError("give either -n or --span")
        if self.span is not None and not self.span > 1:
            raise UserError("--span is the interval's high end over its low end, so it is above 1")
        if self.fresh and (self.by == "words" or self.crawl is not None or not self.findings):
            raise UserError(
                "--fresh starts a finding's whole sample anew; give --finding, and no --crawl or --by words"
            )
        if self.crawl is not None and (self.by != "documents" or self.control):
            raise UserError(f"--crawl cannot be used with {'--control' if self.control else f'--by {self.by}'}")


@dataclass
class Sheet:
    """How many rows were written, how many known answers were taken in their place, and what else to say."""

    items: int = 0
    notes: list[str] = field(default_factory=list)
    reused: int = 0
    series: list[str] = field(default_factory=list)
    """Those whose draw left nothing to ask, and so counts already."""


class Chosen(NamedTuple):
    """Draws that are not recorded yet, and what they ask."""

    events: list[bytes]
    rows: list[ShownItem]
    sheet: Sheet


class ImportedById(NamedTuple):
    """What became of a file of labels by id."""

    found: sheets.Imported
    counted: int
    """How many of its documents the finding's figures use."""
    unreached: int
    """How many are in some sample of the ledger, but not yet in the finding's."""
    ambiguous: list[str]
    unknown: list[str]


def book_of(results: Results) -> LabelBook:
    rows = (*labels.ROWS, "series", "state")
    return LabelBook(dict(zip(rows, results.cells().read(rows), strict=True)))


def drawer_of(results: Results) -> Drawer:
    inspected: set[str] = set()
    # A folder can outlive its finding files. The log holds what they listed when it was made.
    with suppress(*([] if results.live else [UserError])):
        inspected = inspected.union(*(finding.inspected_ids() for finding in load_findings(results.config)))
    return Drawer(results.cells(), results.config.ledger.rubric, inspected)


def check_questions(results: Results, drawer: Drawer, findings: Collection[str]) -> None:
    """Labels must not be spent on a question that has since been edited."""
    edited = {}
    with suppress(UserError):
        edited = {
            finding.id: drawer.book.question_of(finding.id, finding.question)
            for finding in load_findings(results.config)
        }
    for id in findings:
        if id in edited and edited[id].key != drawer.book.question(drawer.counts.series_of(id)).key:
            step = "let a worker load it" if results.live else "scan or run into the folder again"
            raise UserError(f"the question of {id} has changed since the ledger took it in; {step} first")


def read_texts(results: Results, docs: Collection[str], sampled: Sequence[Sampled] = ()) -> dict[str, bytes]:
    """The stored texts, and from the outputs those that were not stored.

    Only their crawls are searched, if each is among the `sampled` or was drawn before.
    """
    found = results.texts(docs)
    missing = {int(doc, 16): doc for doc in docs if doc not in found}
    if missing:
        crawl_of = {record.doc: record.crawl for record in sampled}
        if not crawl_of:
            drawn = map(orjson.loads, results.cells().read(["drawn"])[0].values())
            crawl_of = {doc: crawl for _, doc, crawl, *_ in drawn}
        crawls = {crawl_of[doc] for doc in missing.values()} if crawl_of.keys() >= {*missing.values()} else ()
        for output in located(results, ROUTES, Only(crawls=crawls)):
            if doc := missing.pop(doc_hash(output.verdict["uid"], results.config.ledger.salt), None):
                found[doc] = stored_text(results.record(output).data if output.parsed else {}, results.config.fields)
                if not missing:
                    break
    return found


def shown_item(drawer: Drawer, item: str, stored: bytes, question: LabelQuestion) -> ShownItem:
    """A row shows the guidelines of all who ask its question, so that they do not tell which finding drew it."""
    guidelines = {
        defined.get("guidelines")
        for series in drawer.counts.findings.values()
        if (defined := drawer.counts.defined.get(series))
        and (asks := drawer.book.question(series))
        and (asks.text and asks.key) == (question.text and question.key)
    }
    return ShownItem(
        item,
        sheet_text(read_text(stored)),
        question.text or _IMPLICIT,
        (read_url(stored) or "").replace("\0", "\ufffd"),
        "\n\n".join(sorted(filter(None, guidelines))),
    )


def _protect(book: LabelBook, out: Path) -> None:
    """Refuses to write over labels that the ledger does not have."""
    rows: SheetRows = []
    with suppress(UserError, FileNotFoundError):
        rows = read_label_sheet(out)
    if not sheets.all_imported(book, rows):
        raise UserError(f"{out} holds labels that have not been imported; import it, or choose another --out")


def choose(results: Results, request: SheetRequest, beside: Path, show: Progress = lambda *_: None) -> Chosen:
    """The judge's votes wait `beside` this file until it has read all."""
    drawer, sheet, choices = drawer_of(results), Sheet(), []
    check_questions(results, drawer, request.findings)
    texts: dict[str, bytes] = {}
    restarts = _start_anew(drawer, request.findings, sheet) if request.fresh else []

    def with_text(pick: Callable[[Sequence[Sampled]], Choice], pool: Sequence[Sampled]) -> Choice:
        # Texts go missing by when they arrived, so passing over one would favour early records. Stop at it.
        while True:
            choice = pick(pool)
            known = () if choice.by == "judge" else drawer.asked(choice.question)
            docs = [sampled.doc for sampled in choice.records if sampled.doc not in known]
            texts.update(read_texts(results, [doc for doc in docs if doc not in texts], choice.records))
            if not (lost := set(docs) - texts.keys()):
                return choice
            pool = pool[: next(place for place, sampled in enumerate(pool) if sampled.doc in lost)]

    def proposals_for(series: str, pool: Sequence[Sampled]) -> dict[str, str]:
        from assayline.console.actions.label_judging import propose

        question, known = drawer.book.question(series), drawer.book.proposals(series)
        pool = [sampled for sampled in pool if sampled.doc not in drawer.counts.rows["erased"]]
        judged = with_text(lambda some: Choice(series, "judge", None, list(some[:JUDGED]), question), pool).records
        unread = {sampled.doc: read_text(texts[sampled.doc]) for sampled in judged if sampled.doc not in known}
        earlier = {sampled.doc: known[sampled.doc] for sampled in judged if sampled.doc in known}
        return earlier | propose(results, unread, beside, show)

    def of_finding(finding: str) -> tuple[Choice, int]:
        series, by = drawer.counts.series_of(finding), request.by
        pool = drawer.pool(series, by, request.crawl)
        if not pool:
            lacking = "no sampled hit with a word count" if by == "words" else "no sampled hit that may be drawn"
            raise UserError(f"{finding} has {lacking}" + (f" in {request.crawl}" if request.crawl else ""))
        mass = _mass_of(drawer, finding, request)
        size = request.size or drawer.size_for(series, request.span or 0, by, request.crawl, mass)
        if by == "judge":
            proposals = proposals_for(series, pool)
            size = request.size or drawer.size_for(series, request.span or 0, by, None, mass, proposals)
            return drawer.by_judge(series, pool, size, proposals), size
        if by == "words":
            return with_text(lambda some: drawer.by_words(series, some, size), pool), size
        return with_text(lambda some: drawer.uniform(series, some, size, request.crawl), pool), size

    for finding in dict.fromkeys(request.findings):
        try:
            choices.append((finding, *of_finding(finding)))
        except Pointless as why:
            sheet.notes.append(f"{finding}: more labels are pointless; {why}.")
    if size := request.control:
        for question in drawer.control_questions(list(map(drawer.counts.series_of, request.findings))):
            choices.append((CONTROL, with_text(partial(drawer.control, question, size), drawer.pool(CONTROL)), size))
    for name, choice, wanted in choices:
        _describe(sheet, drawer, name, choice, wanted)
    drawn = [choice for _, choice, _ in choices if choice.records]
    if choices and not drawn:
        raise UserError("no sampled record with a text is left to draw; `labels review` writes drawn items again")
    events, rows = drawer.record(drawn, time.time())
    sheet.items = len(rows)
    return Chosen(
        restarts + events, [shown_item(drawer, row.item, texts[row.record.doc], row.question) for row in rows], sheet
    )


def _mass_of(drawer: Drawer, finding: str, request: SheetRequest) -> Callable[[Share | Bounded], Bounded]:
    """From a precision to the mass that the draw is for. A word mass is the sample's own."""
    series = drawer.counts.series(drawer.counts.series_of(finding))
    within = series.measured & [request.crawl in (None, crawl) for crawl in series.crawls]
    extent = Extent(0) if request.by == "words" else Extent.of(drawer.counts, [finding])
    return partial(extent.mass, hits=int(series.hits[within].sum()), records=int(series.records[within].sum()))


def _start_anew(drawer: Drawer, findings: Collection[str], sheet: Sheet) -> list[bytes]:
    events = []
    for finding in dict.fromkeys(findings):
        series = drawer.counts.series_of(finding)
        draws = drawer.book.imported(series)
        if pooled := [item.doc for draw in draws if draw.by != "words" and not draw.crawl for item in draw.items]:
            earlier = {item.doc for draw in draws for item in draw.items}
            sheet.notes.append(f"{finding}: its figures no longer use the {len(earlier)} items drawn so far.")
            events.append(drawer.start_after(series, max(pooled), time.time()))
    return events


def _describe(sheet: Sheet, drawer: Drawer, name: str, choice: Choice, wanted: int) -> None:
    docs = {record.doc for record in choice.records}
    known = docs & drawer.asked(choice.question)
    if len(docs) < wanted:
        sheet.notes.append(f"{name}: {len(docs)} of {wanted} drawn; the sample holds no more.")
    if known:
        reused = len(known & drawer.answered(choice.question))
        blank = f", and {len(known) - reused} left blank before" if len(known) > reused else ""
        sheet.notes.append(f"{name}: of {len(docs)} drawn, {reused} labels reused{blank}; they are not asked again.")
        sheet.reused += reused
        sheet.series += [choice.series] * (known == docs)
    if out := (docs - known) & drawer.book.on_sheets(choice.question, imported=False):
        sheet.notes.append(f"{name}: {len(out)} are also on a sheet that has not come back; one answer serves both.")


def draw(results: Results, request: SheetRequest, out: Path, show: Progress = lambda *_: None) -> Sheet:
    """Writes no sheet where every answer is known."""
    _protect(book_of(results), out)
    events, rows, sheet = choose(results, request, out, show)
    if rows:
        write_question_sheet(out, rows)
    try:
        if events:
            results.append(events)
    except BaseException:
        if rows:
            out.unlink()  # Nobody should label items that the ledger does not know.
        raise
    return sheet


def review(
    results: Results, finding: str, out: Path, annotator: str | None, size: int | None, old_rubric: bool, proposal: bool
) -> Sheet:
    """A sheet of items that were drawn before: for a second annotator, a new rubric, or adjudication."""
    drawer, rubric = drawer_of(results), results.config.ledger.rubric
    series = (
        CONTROL if finding == CONTROL and finding not in drawer.counts.findings else drawer.counts.series_of(finding)
    )
    if not (annotator or old_rubric or proposal):
        raise UserError("name the second annotator with --annotator, or give --old-rubric or --show-proposal")
    _protect(drawer.book, out)
    proposals = drawer.book.proposals(series)
    by_doc = {
        item.doc: item
        for draw in drawer.book.of_series.get(series, ())
        for item in draw.items
        if item.doc not in drawer.counts.rows["erased"]
        and (not old_rubric or ((answer := item.standing(rubric)) and answer.rubric != rubric))
        and (not proposal or (draw.imported and item.doc in proposals))
    }
    if not by_doc:
        lacking = "label under an old rubric" if old_rubric else "drawn item"
        raise UserError(
            f"{finding} has no {lacking}"
            + (" with a proposal on an imported sheet; see `labels draw --by judge`" * proposal)
        )
    items = random.sample(list(by_doc.values()), min(size or len(by_doc), len(by_doc)))
    texts = read_texts(results, {item.doc for item in items})
    mode: Mode = "shown" if proposal else "blind"
    who, rows = sheets.name_of(annotator).casefold(), []
    for item in (item for item in items if item.doc in texts):
        row = shown_item(drawer, sheets.reissued(item, rubric, mode), texts[item.doc], drawer.book.asks[item.draw])
        row = row._replace(notes=next((note.text for note in item.notes if note.annotator.casefold() == who), ""))
        if proposal:
            others = (f"{note.annotator}: {note.text}" for note in item.notes if note.annotator.casefold() != who)
            row = row._replace(proposal=proposals[item.doc], other_notes="\n".join(others))
        rows.append(row)
    write_question_sheet(out, rows, annotator or "")
    return Sheet(len(rows))


def record_answers(results: Results, book: LabelBook, given: Sequence[sheets.Given], reason: str) -> sheets.Imported:
    """Appends what is new in these answers, wherever they were given."""
    found = sheets.recorded(book, given, reason)
    if found.events:
        results.append(found.events)
    return found


def share_answers(results: Results, series: Collection[str], own: bool = False) -> dict[str, Reuse]:
    """Lets the other findings that ask what these series ask take in the answers; with `own`, these too."""
    drawer = drawer_of(results)
    keys = {key for name in series for key in drawer.book.question(name).keys}
    served = _served(drawer, keys)
    if served:
        results.append([encode("labels", labels={}, draws=[draw.id for draw in served])])
        drawer = drawer_of(results)
    findings = [
        finding
        for finding, name in drawer.counts.findings.items()
        if (own or name not in series)
        and drawer.book.question(name).key in keys
        # A finding whose own sheet is out takes them in with it.
        and (own or all(draw.imported for draw in drawer.book.of_series.get(name, [])[-1:]))
    ]
    events, counts = take_known(drawer, findings, time.time())
    if events:
        results.append(events)
    for draw in served:
        finding = drawer.book.finding_of(draw.series)
        if finding in findings:
            so_far = counts.get(finding, Reuse(0, 0))
            counts[finding] = so_far._replace(reused=so_far.reused + len(draw.items))
    return counts


def _served(drawer: Drawer, keys: Collection[str]) -> list[labels.Draw]:
    """The draws whose sheets are still out, though all their rows have been answered elsewhere."""
    return [
        draw
        for draws in drawer.book.of_series.values()
        for draw in draws
        if not draw.imported and drawer.book.asks[draw.id].key in keys and all(item.answers for item in draw.items)
    ]


def import_sheet(results: Results, path: Path, annotator: str | None, reason: str | None) -> sheets.Imported:
    try:
        rows = read_label_sheet(path)
    except UserError:
        with suppress(UserError):
            if read_labels_by_id(path):
                error = UserError(f"{path} holds labels by record id; say whose question they answer with --finding")
        raise error from None
    if not rows:
        raise UserError(f"{path} has no rows")
    book = book_of(results)
    given = sheets.from_sheet(book, rows, str(path), time.time(), annotator)
    return record_answers(results, book, given, reason or f"changed in {path}")


def import_by_id(
    results: Results,
    path: Path,
    finding: str,
    annotator: str | None = None,
    reason: str | None = None,
    words: Mapping[str, Label] = {},
) -> ImportedById:
    """Takes labels made elsewhere as answers to the finding's question."""
    drawer, rubric = drawer_of(results), results.config.ledger.rubric
    series = drawer.counts.series_of(finding)
    check_questions(results, drawer, [finding])
    if not (rows := read_labels_by_id(path)):
        raise UserError(f"{path} has no rows")
    question = drawer.book.question(series)
    read = sheets.from_ids(drawer.docs_by_id, question, rows, str(path), words, annotator, rubric, time.time())
    found = record_answers(results, drawer.book, read.given, reason or f"changed in {path}")
    sharing = [drawer.counts.findings[id] for id in share_answers(results, [series], own=True)]
    counted = read.docs.intersection(item.doc for draw in book_of(results).imported(series) for item in draw.items)
    found = found._replace(series=[series, *sharing])
    return ImportedById(found, len(counted), len(read.docs - counted), read.ambiguous, read.unknown)


def correct(results: Results, item: str, label: str, reason: str, annotator: str | None) -> list[str]:
    """Returns the series whose figures may have changed."""
    rubric = results.config.ledger.rubric
    events, series = sheets.corrected(book_of(results), item, label, reason, annotator, rubric, time.time())
    if events:
        results.append(events)
    return series


def erase(results: Results, ids: Collection[str]) -> int:
    """Erases the sampled texts of these records, which are then never drawn, and says how many."""
    wanted = {id[:MAX_ID] for id in ids}
    docs = {doc: short_hash(id) for doc, id in ever_sampled(results.events()) if id in wanted}
    if docs:
        results.append(erased_events(docs), dict.fromkeys(docs))
    return len(docs)
