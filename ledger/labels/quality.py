"""How far one series' labels can be trusted."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import TypedDict

from assayline.ledger.labels.mass import Labelled, LabelOf, MassFigures, standing
from assayline.ledger.labels.store import Draw, Item, Label, LabelAnswer, LabelBook
from assayline.ledger.log.sampling import CONTROL
from assayline.ledger.stats import Agreement, Share, agreement, share

_RELABEL_ABOVE = 1 / 3


class LabelAgreement(Agreement):
    """How well two raters agree, on so many items."""

    items: int


class Recovery(TypedDict):
    """How many drawn items came back with a label."""

    drawn: int
    labelled: int
    defects: int
    recovery: float | None


class StratumReport(TypedDict):
    """Some of the hits and their labels, which count in the precision by the stratum's `share` of the hits."""

    name: str
    share: float
    defects: int
    labelled: int


class RubricView(MassFigures):
    """The figures under one rubric and mode alone. The mode `model` has no rubric."""

    rubric: str | None
    mode: str


class LabelChange(TypedDict):
    """A correction, as the report shows it."""

    item: str
    before: Label | None
    after: Label
    reason: str
    annotator: str
    at: float


class Corrections(TypedDict):
    """The labels that were changed, and the figures as they were before."""

    changes: list[LabelChange]
    before: MassFigures


class ItemNote(TypedDict):
    """What someone wrote beside an item."""

    item: str
    id: str
    annotator: str
    note: str


class LabelQuality(Recovery):
    """How far a series' labels can be trusted."""

    question: str | None
    reused: int
    """Of the items, those that took an answer which was already known."""
    base_rate: Share | None
    """The share of defects among the control rows that were asked the same question."""
    notes: list[ItemNote]
    batches: int
    waiting: int
    """Items on sheets that have not come back."""
    arms: dict[str, Recovery]
    """By the way of drawing."""
    strata: list[StratumReport]
    covered: float | None
    """The share of the hits that the labels speak for."""
    where_labelled: Share | None
    newer_hits: float | None
    """The share of the hits that came after the last draw."""
    extremes: list[float] | None
    """The precision if every blank item is clean, and if every one is a defect."""
    extremes_interval: list[float] | None
    old_rubric: float | None
    relabel: bool
    annotators: LabelAgreement | None
    disputed: list[str]
    model: dict[str, LabelAgreement | None]
    """People's agreement with the judge, by mode."""
    views: list[RubricView]
    corrections: Corrections | None


def _agreement(pairs: Iterable[tuple[str, str]]) -> LabelAgreement | None:
    counts = Counter((first == "clean", second == "clean") for first, second in pairs)
    return {"items": counts.total(), **agreement(counts)} if counts else None


def _two_annotators(item: Item, rubric: str) -> tuple[str, str] | None:
    if len(item.answers) < 2 or (counted := item.standing(rubric)) is None:
        return None
    blind = [answer.label for answer in item.answers if answer.mode == "blind" and answer.rubric == counted.rubric]
    return (blind[0], blind[1]) if len(blind) > 1 else None


def _first(item: Item, mode: str, rubric: str | None = None) -> LabelAnswer | None:
    return next((answer for answer in item.answers if answer.mode == mode and rubric in (None, answer.rubric)), None)


def _recovery(draws: Sequence[Draw], rubric: str) -> Recovery:
    answers = [item.standing(rubric) for draw in draws for item in draw.items]
    labels = [answer.label for answer in answers if answer]
    return {
        "drawn": len(answers),
        "labelled": len(labels),
        "defects": labels.count("defect"),
        "recovery": len(labels) / len(answers) if answers else None,
    }


def label_quality(
    book: LabelBook, series: str, labelled: Labelled, hits: Mapping[str, int], records: int, rubric: str
) -> LabelQuality:
    draws, precision = book.imported(series), labelled.precision
    items = list({item.doc: item for draw in reversed(draws) for item in draw.items}.values())
    rubrics = [answer.rubric for item in items if (answer := item.standing(rubric))]
    old = sum(used != rubric for used in rubrics) / len(rubrics) if rubrics else None
    pairs = {item.name: pair for item in items if (pair := _two_annotators(item, rubric))}
    proposals, total = book.proposals(series), sum(hits.values())
    pooled = [draw.hits for draw in labelled.draws if draw.crawl is None]
    # A sheet that was passed over for a later one is not waited for.
    waiting = takewhile(lambda draw: not draw.imported, reversed(book.of_series.get(series, [])))
    unknown = [0.0, 1.0] if labelled.draws else None
    return {
        **_recovery(labelled.draws, rubric),
        "question": book.question(series).text,
        "reused": len({doc for draw in draws for doc in draw.reused}),
        "base_rate": _base_rate(book, series, rubric),
        "notes": [
            {"item": item.name, "id": item.id, "annotator": note.annotator, "note": note.text}
            for item in items
            for note in item.notes
        ],
        "batches": labelled.batches,
        "waiting": sum(len(draw.items) - len(draw.reused) for draw in waiting),
        "arms": {
            by: _recovery([draw for draw in draws if draw.by == by], rubric)
            for by in sorted({draw.by for draw in draws})
        },
        "strata": _strata(labelled),
        "covered": precision.covered if precision else None,
        "where_labelled": precision.where_labelled() if precision else None,
        "newer_hits": max(0.0, 1 - max(pooled) / total) if pooled and total else None,
        "extremes": list(precision.extremes()) if precision else unknown,
        "extremes_interval": list(precision.extremes_interval()) if precision else unknown,
        "old_rubric": old,
        "relabel": old is not None and old > _RELABEL_ABOVE,
        "annotators": _agreement(pairs.values()),
        "disputed": [
            name for name, (first, second) in pairs.items() if first != second and not book.items[name].ruling
        ],
        "model": {
            mode: _agreement(
                (proposals[item.doc], answer.label)
                for item in items
                if proposals.get(item.doc) in ("defect", "clean") and (answer := _first(item, mode))
            )
            for mode in ("blind", "shown")
        },
        "views": _views(draws, labelled, proposals, hits, records),
        "corrections": _corrections(book, series, hits, records, rubric),
    }


def _strata(labelled: Labelled) -> list[StratumReport]:
    hits = sum(stratum.hits for stratum in labelled.strata.values())
    return [
        {"name": name, "share": stratum.hits / hits, "defects": int(stratum.defects), "labelled": int(stratum.labelled)}
        for name, stratum in labelled.strata.items()
    ]


def _base_rate(book: LabelBook, series: str, rubric: str) -> Share | None:
    key = book.question(series).key
    answers = {
        item.doc: answer.label
        for draw in book.draws.values()
        if draw.series == CONTROL and draw.imported and key in book.asks[draw.id].keys
        for item in draw.items
        if (answer := item.standing(rubric))
    }
    return share(list(answers.values()).count("defect"), len(answers))


def _views(
    draws: Sequence[Draw], labelled: Labelled, proposals: Mapping[str, str], hits: Mapping[str, int], records: int
) -> list[RubricView]:
    """Mass and status under each rubric version and mode alone, and by the model's proposals alone."""
    items = [item for draw in labelled.draws for item in draw.items]
    kinds = sorted({(answer.rubric, answer.mode) for item in items for answer in item.answers})
    plain = len(kinds) == 1 and not any(item.ruling for item in items)

    def under(rubric: str, mode: str) -> LabelOf:
        return lambda item: None if (answer := _first(item, mode, rubric)) is None else answer.label == "defect"

    views: list[tuple[str | None, str, Labelled]] = [
        (rubric, mode, labelled if plain else Labelled(draws, hits, under(rubric, mode))) for rubric, mode in kinds
    ]
    if proposals and items:
        said = {"defect": True, "clean": False}
        views.append((None, "model", Labelled(draws, hits, lambda item: said.get(proposals.get(item.doc, "")))))
    return [
        {"rubric": rubric, "mode": mode, **view.figures(records, sum(hits.values()))} for rubric, mode, view in views
    ]


def _corrections(
    book: LabelBook, series: str, hits: Mapping[str, int], records: int, rubric: str
) -> Corrections | None:
    if not book.corrections:
        return None
    docs = {
        topic: item.doc for draw in book.imported(series) for item in draw.items for topic in book.topics(item.name)
    }
    # A row that two draws share is corrected once for each.
    found = {
        (docs[topic], change["at"]): change
        for change in book.corrections
        for topic in book.topics(change["item"])
        if topic in docs
    }
    if not found:
        return None
    changes = found.values()
    first = {doc: change["before"] for (doc, _), change in reversed(found.items())}
    now = standing(rubric)

    def before(item: Item) -> bool | None:
        return (first[item.doc] and first[item.doc] == "defect") if item.doc in first else now(item)

    return {
        "changes": [
            {
                "item": change["item"],
                "before": change["before"],
                "after": change["after"],
                "reason": change["reason"],
                "annotator": change["annotator"],
                "at": change["at"],
            }
            for change in changes
        ],
        "before": Labelled(book.imported(series), hits, before).figures(records, sum(hits.values())),
    }
