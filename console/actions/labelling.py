"""Label sheets: drawing them from a pipeline's samples, and taking them back."""

import random
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from assayline.console.actions.results import Results
from assayline.ledger.labels import importing as sheets
from assayline.ledger.labels import store as labels
from assayline.ledger.labels.draws import JUDGED, Choice, Drawer, Pointless
from assayline.ledger.labels.store import By, LabelBook, Mode
from assayline.ledger.log.counting import doc_hash
from assayline.ledger.log.sampling import CONTROL, MAX_ID, Sampled
from assayline.ledger.log.texts import read_text, sheet_text, stored_text
from assayline.ledger.selectors.findings import load_findings
from assayline.schemas.errors import UserError
from assayline.schemas.events import decode, encode, encode_split
from assayline.schemas.formats import Data
from assayline.schemas.label_sheet import SheetRows
from assayline.schemas.waits import Progress
from assayline.streams.files.label_sheets import labelled_rows, read_label_sheet, write_label_sheet


@dataclass(frozen=True)
class SheetRequest:
    findings: Sequence[str] = ()
    size: int | None = None
    span: float | None = None
    by: By = "documents"
    crawl: str | None = None
    control: int = 0

    def __post_init__(self) -> None:
        if not self.findings and not self.control:
            raise UserError("name a finding with --finding, or draw from all records with --control N")
        if self.findings and (self.size is None) == (self.span is None):
            raise UserError("give either -n or --span")
        if self.span is not None and not self.span > 1:
            raise UserError("--span is the interval's high end over its low end, so it is above 1")
        if self.crawl is not None and (self.by != "documents" or self.control):
            raise UserError(f"--crawl cannot be used with {'--control' if self.control else f'--by {self.by}'}")


@dataclass
class Sheet:
    items: int = 0
    notes: list[str] = field(default_factory=list)


def _book(results: Results) -> LabelBook:
    return LabelBook(dict(zip(labels.ROWS, results.cells().read(labels.ROWS), strict=True)))


def _drawer(results: Results) -> Drawer:
    inspected: set[str] = set()
    # A folder can outlive its finding files. The log holds what they listed when it was made.
    with suppress(*([] if results.live else [UserError])):
        inspected = inspected.union(*(finding.inspected_ids() for finding in load_findings(results.config)))
    return Drawer(results.cells(), results.config.ledger.rubric, inspected)


def _texts(results: Results, docs: Collection[str]) -> dict[str, Data]:
    """The stored texts, and from the outputs those that were not stored."""
    found = {doc: read_text(text) for doc, text in results.texts(docs).items()}
    missing = {int(doc, 16): doc for doc in docs if doc not in found}
    if missing:
        for output in results.latest():
            if doc := missing.pop(doc_hash(output.verdict["uid"], results.config.ledger.salt), None):
                data = results.record(output).data if output.parsed else {}
                found[doc] = read_text(stored_text(data, results.config.fields))
                if not missing:
                    break
    return found


def _protect(book: LabelBook, out: Path) -> None:
    """Refuses to write over labels that the ledger does not have."""
    rows: SheetRows = []
    with suppress(UserError, FileNotFoundError):
        rows = labelled_rows(out)
    if not sheets.all_imported(book, rows):
        raise UserError(f"{out} holds labels that have not been imported; import it, or choose another --out")


def draw(results: Results, request: SheetRequest, out: Path, show: Progress = lambda *_: None) -> Sheet:
    drawer, sheet, choices = _drawer(results), Sheet(), []
    _protect(drawer.book, out)
    texts: dict[str, Data] = {}

    def with_text(choose: Callable[[Sequence[Sampled]], Choice], pool: Sequence[Sampled]) -> Choice:
        # Texts go missing by when they arrived, so passing over one would favour early records. Stop at it.
        while True:
            choice = choose(pool)
            docs = [sampled.doc for sampled in choice.records]
            texts.update(_texts(results, [doc for doc in docs if doc not in texts]))
            if not (lost := set(docs) - texts.keys()):
                return choice
            pool = pool[: next(place for place, sampled in enumerate(pool) if sampled.doc in lost)]

    def proposals_for(series: str, pool: Sequence[Sampled]) -> dict[str, str]:
        from assayline.console.actions.label_judging import propose

        judged = with_text(lambda some: Choice(series, "judge", None, list(some[:JUDGED])), pool).records
        known = drawer.book.proposals(series)
        unread = {sampled.doc: texts[sampled.doc] for sampled in judged if sampled.doc not in known}
        earlier = {sampled.doc: known[sampled.doc] for sampled in judged if sampled.doc in known}
        return earlier | propose(results, unread, out, show)

    def choose(finding: str) -> tuple[Choice, int]:
        series, by = drawer.counts.series_of(finding), request.by
        pool = drawer.pool(series, by, request.crawl)
        if not pool:
            lacking = "no sampled hit with a word count" if by == "words" else "no sampled hit that may be drawn"
            raise UserError(f"{finding} has {lacking}" + (f" in {request.crawl}" if request.crawl else ""))
        size = request.size or drawer.size_for(series, request.span or 0, by, request.crawl)
        if by == "judge":
            proposals = proposals_for(series, pool)
            size = request.size or drawer.size_for(series, request.span or 0, by, None, proposals)
            return drawer.by_judge(series, pool, size, proposals), size
        if by == "words":
            return with_text(lambda some: drawer.by_words(series, some, size), pool), size
        return with_text(lambda some: drawer.uniform(series, some, size, request.crawl), pool), size

    for finding in dict.fromkeys(request.findings):
        try:
            choices.append((finding, *choose(finding)))
        except Pointless as why:
            sheet.notes.append(f"{finding}: more labels are pointless; {why}.")
    if size := request.control:
        choices.append(
            ("control", with_text(lambda some: drawer.uniform(CONTROL, some, size), drawer.pool(CONTROL)), size)
        )
    for name, choice, wanted in choices:
        if len(choice.records) < wanted:
            sheet.notes.append(f"{name}: {len(choice.records)} of {wanted} drawn; the sample holds no more.")
    if drawn := [choice for _, choice, _ in choices if choice.records]:
        events, names = drawer.events(drawn, time.time())
        write_label_sheet(out, [(name, sheet_text(texts[doc])) for doc, name in names.items()])
        try:
            results.append(events)
        except BaseException:
            out.unlink()  # Nobody should label items that the ledger does not know.
            raise
        sheet.items = len(names)
    elif choices:
        raise UserError("no sampled record with a text is left to draw; `labels review` writes drawn items again")
    return sheet


def review(
    results: Results, finding: str, out: Path, annotator: str | None, size: int | None, old_rubric: bool, proposal: bool
) -> Sheet:
    """A sheet of items that were drawn before: for a second annotator, a new rubric, or adjudication."""
    drawer, rubric = _drawer(results), results.config.ledger.rubric
    series = (
        CONTROL if finding == CONTROL and finding not in drawer.counts.findings else drawer.counts.series_of(finding)
    )
    if not (annotator or old_rubric or proposal):
        raise UserError("name the second annotator with --annotator, or give --old-rubric or --show-proposal")
    _protect(drawer.book, out)
    proposals = drawer.book.proposals(series)
    items = [
        item
        for draw in drawer.book.of_series.get(series, ())
        for item in draw.items
        if item.doc not in drawer.counts.rows["erased"]
        and (not old_rubric or ((answer := item.standing(rubric)) and answer.rubric != rubric))
        and (not proposal or (draw.imported and item.doc in proposals))
    ]
    if not items:
        lacking = "label under an old rubric" if old_rubric else "drawn item"
        raise UserError(
            f"{finding} has no {lacking}"
            + (" with a proposal on an imported sheet; see `labels draw --by judge`" * proposal)
        )
    items = random.sample(items, min(size or len(items), len(items)))
    texts = _texts(results, {item.doc for item in items})
    mode: Mode = "shown" if proposal else "blind"
    named = [(sheets.reissued(item, rubric, mode), item.doc) for item in items if item.doc in texts]
    shown = {name: proposals[doc] for name, doc in named} if proposal else None
    write_label_sheet(out, [(name, sheet_text(texts[doc])) for name, doc in named], annotator or "", shown)
    return Sheet(len(named))


def import_sheet(results: Results, path: Path, annotator: str | None, reason: str | None) -> sheets.Imported:
    rows = read_label_sheet(path)
    if not rows:
        raise UserError(f"{path} has no rows")
    found = sheets.imported(_book(results), rows, str(path), time.time(), annotator, reason)
    if found.events:
        results.append(found.events)
    return found


def correct(results: Results, item: str, label: str, reason: str, annotator: str | None) -> list[str]:
    """Returns the series whose figures may have changed."""
    rubric = results.config.ledger.rubric
    events, series = sheets.corrected(_book(results), item, label, reason, annotator, rubric, time.time())
    if events:
        results.append(events)
    return series


def erase(results: Results, ids: Collection[str]) -> int:
    """Erases the sampled texts of these records, which are then never drawn, and says how many."""
    wanted = {id[:MAX_ID] for id in ids}
    samples = (event for event in map(decode, results.events()) if event["type"] == "samples")
    docs = sorted({doc for event in samples for doc, _, id, *_ in event["records"] if id in wanted})
    if docs:
        events = encode_split(docs, lambda part: encode("erased", docs=dict.fromkeys(part)))
        results.append(list(events), dict.fromkeys(docs))
    return len(docs)
