"""Blind sheets of judged records: drawing them, and reading people's labels back."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import xxhash

from assayline.agents.judge.rubric import Question
from assayline.schemas.config.judge import Rubric, plain_label
from assayline.schemas.envelope import Output, check_version
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.label_sheet import read_label
from assayline.schemas.record import Record
from assayline.schemas.verdict import VerdictDict
from assayline.streams.files.label_sheets import labelled_rows, write_label_sheet

VERSION = 1
_ITEM = re.compile(r"j(\d+)-[0-9a-f]{16}")
_CELL = 32_000
"""A spreadsheet's cell holds 32,767 UTF-16 units."""


def item_of(output: Output) -> str:
    """Shows nothing of the verdict, stays the same through revisions, and fits no other pipeline's record."""
    seed = xxhash.xxh3_64_intdigest(output.verdict["uid"].encode())
    return f"j{VERSION}-{xxhash.xxh3_64_hexdigest(output.raw, seed)}"


def draw(
    outputs: Iterable[Output],
    stratum_of: Callable[[VerdictDict], str | None],
    size: int,
    seed: int,
) -> dict[str, list[Output]]:
    """A uniform sample of each stratum. A larger size with the same seed holds the smaller sample."""
    heaps: defaultdict[str, list[tuple[int, int, Output]]] = defaultdict(list)
    for place, output in enumerate(outputs):
        if stratum := stratum_of(output.verdict):
            heap = heaps[stratum]
            lot = xxhash.xxh3_64_intdigest(item_of(output).encode(), seed)
            (heapq.heappush if len(heap) < size else heapq.heappushpop)(heap, (lot, place, output))
    return {stratum: [output for _, _, output in heap] for stratum, heap in sorted(heaps.items())}


def write(path: Path, drawn: Iterable[Output], record_of: Callable[[Output], Record], rubric: Rubric) -> None:
    if path.exists():
        raise UserError(f"{path} exists and may hold labels; choose another --out")
    question = Question(rubric)
    # In the order of the items, which is a shuffle. The order of the lots would show the large buckets first.
    write_label_sheet(path, sorted((item_of(output), _text(question, record_of(output))) for output in drawn))


def _text(question: Question, record: Record) -> str:
    text = record.raw.decode()
    with suppress(BadRecord):  # A user's function may judge records that hold no conversation.
        text = question.shown(record)
    units = text.encode("utf-16-le")
    if len(units) <= 2 * _CELL:
        return text
    start, end = (part.decode("utf-16-le", "ignore") for part in (units[:_CELL], units[-_CELL:]))
    return f"{start}\n[{len(text) - len(start) - len(end):,} characters left out]\n{end}"


def meanings(rubric: Rubric) -> dict[str, bool]:
    """The labels that people may write, each with whether it is against the record."""
    flags = {"clean": False, "defect": True, "compliant": False, "noncompliant": True}
    return flags | {
        plain_label(label): label in rubric.noncompliant for label in (*rubric.compliant, *rubric.noncompliant)
    }


class Labels:
    """The filled rows of some sheets, and answers from the labelling page."""

    def __init__(self, paths: Sequence[Path], rubric: Rubric, annotator: str | None = None) -> None:
        """Rows that name nobody are `annotator`'s; without one, each sheet stands for one person."""
        self.by_item: dict[str, dict[str, bool]] = {}
        """Item, annotator, and whether they found a defect."""
        self.places: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._meanings = meanings(rubric)
        for path in paths:
            for number, cells in labelled_rows(path):
                name = cells.get("annotator") or (str(path) if annotator is None else annotator)
                self._add(f"{path}, row {number}", cells["item"].lower(), cells["label"], name)
        if paths and not self.by_item:
            raise UserError(f"no row of {', '.join(map(str, paths))} has a label; write defect or clean")

    def _add(self, place: str, item: str, label: str, name: str) -> None:
        if not (match := _ITEM.fullmatch(item)):
            raise UserError(f"{place}: {item!r} is no item from `calibrate --draw` or `settle draw`")
        try:
            check_version(int(match[1]), VERSION, "the sheet")
            flag = read_label(label, self._meanings)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        name = self._names.setdefault(name.casefold(), name)
        self.places.setdefault(item, place)
        if self.by_item.setdefault(item, {}).setdefault(name, flag) != flag:
            raise UserError(
                f"{place} contradicts {self.places[item]}; if two people labelled it, name each under annotator"
            )

    def include(self, item: str, name: str, defect: bool) -> None:
        """An answer from the page. The same person's row on a sheet stands above it."""
        self.by_item.setdefault(item, {}).setdefault(self._names.setdefault(name.casefold(), name), defect)

    def require(self, found: Collection[str]) -> None:
        if lost := [item for item in self.places if item not in found]:
            raise UserError(
                f"{self.places[lost[0]]}: {lost[0]} is not among these results (unknown items: {len(lost):,}); "
                "check --from and -c"
            )
