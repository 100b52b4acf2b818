"""`export --without`: leaves out the hits of some findings, and works out how many good records go with them."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from assayline.agents.origin import find_origin
from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import measuring_config
from assayline.console.actions.where import OutputPart, Where
from assayline.ledger.selectors.marks import HIT, NULL
from assayline.schemas.config.pipeline import Config, load_config
from assayline.schemas.envelope import Output
from assayline.schemas.errors import UserError
from assayline.schemas.formats import Data
from assayline.schemas.manifest import Range, RemovedFinding, Without
from assayline.schemas.verdict import Route
from assayline.streams.folder.store import Folder

if TYPE_CHECKING:
    from assayline.ledger.labels.unions import UnionReport
    from assayline.ledger.report.shape import LedgerReport
    from assayline.ledger.selectors.conditions import States
    from assayline.ledger.selectors.marking import Selectors

ESTABLISHED = "established"
Rereader = Callable[[], Iterable[OutputPart]]
"""Gives the same records in the same order each time it is called."""


class Removal:
    """Evaluates the selectors itself, since a verdict does not list a finding that was added after it."""

    def __init__(
        self,
        selectors: "Selectors",
        columns: Mapping[str, str],
        statuses: Mapping[str, str],
        union: "UnionReport | None" = None,
    ) -> None:
        from assayline.console.actions.measured import applied

        self._selectors, self._columns, self._union = selectors, dict(columns), union
        self._findings = [RemovedFinding(**each.model_dump(), status=statuses[each.id]) for each in applied(selectors)]
        self._whole = [place for place, typed in enumerate(selectors.conditions.typed) if typed.whole_corpus]
        self._hits = self._removed = self._kept_with_nulls = 0

    @classmethod
    def of(cls, results: Results, asked: Sequence[str], config_file: Path | None) -> Self:
        """`asked` are ids or `established`, alone or with commas between."""
        from assayline.console.actions import measured
        from assayline.ledger.report.build import report

        config, listed = _current_config(results, config_file), {}
        # A folder that was moved away from its findings' files still has their selectors in its ledger.
        with suppress(*([UserError] if config is None else [])):
            listed = measured.configured(config or results.config)
        config, cells, known = config or results.config, results.cells(), measured.in_force(results)
        ledger = report(cells, config, time.time(), newest=0)
        ids = _ids(asked, ledger, [*(known | listed)])
        selectors = measured.selectors_of(ids, known, listed, config.columns)
        found = {id: ledger["findings"][id] for id in ids if id in known}
        statuses = {id: ESTABLISHED if each["established"] else each["status"] for id, each in found.items()}
        # A union covers only the records that all its findings were counted on.
        counted = [id for id, each in found.items() if each["records"]]
        union = report(cells, config, time.time(), union=counted, newest=0)["unions"].get("chosen")
        return cls(selectors, config.columns, dict.fromkeys(ids, "unmeasured") | statuses, union)

    @classmethod
    def again(cls, earlier: Without) -> Self:
        from assayline.console.actions.measured import from_manifest

        statuses = {finding.id: finding.status for finding in earlier.findings}
        return cls(from_manifest(earlier.findings, earlier.columns), earlier.columns, statuses)

    def check_streamable(self) -> None:
        if self._whole:
            raise UserError(f"{self._findings[self._whole[0]].id} needs the whole corpus, so it cannot --follow")

    def filter(self, records: Rereader, route: Route, where: Where | None) -> Iterator[Output]:
        """The outputs on `route` that meet `where` and are no hits. `records` are those of every route."""
        for part, states in self._evaluated(records):
            is_hit = (states == HIT).any(1).tolist()
            self._hits += sum(is_hit)
            wanted = [output for output in part.outputs if output.verdict["route"] == route]
            chosen = set(map(id, where.keep(wanted) if where else wanted))
            places = [place for place, output in enumerate(part.outputs) if id(output) in chosen]
            kept = [place for place in places if not is_hit[place]]
            self._removed += len(places) - len(kept)
            self._kept_with_nulls += int((states[kept] == NULL).any(1).sum())
            for finding, answers in zip(self._findings, states[places].T, strict=True):
                finding.removed += int((answers == HIT).sum())
                finding.nulls += int((answers == NULL).sum())
            yield from (part.outputs[place] for place in kept)

    def _evaluated(self, records: Rereader) -> Iterator[tuple[OutputPart, "States"]]:
        """Each part, with a row of states for each record. One that cannot be read gives NULL."""
        conditions, done = self._selectors.conditions, 0
        if self._whole:
            answers = conditions.over_corpus(map(_rows, records()), self._whole)
        for part in records():
            states = conditions.states(part.fields)
            if self._whole:
                readable = _readable(part)
                for column, place in enumerate(self._whole):
                    states[readable, place] = answers[done : done + len(readable), column]
                done += len(readable)
            states[list(part.unreadable)] = NULL
            yield part, states

    def summary(self) -> Without:
        """Once `filter` has seen every record."""
        union = self._union
        precision = Range(**union["precision"]) if union and union["precision"] and union["hits"] else None
        counted = (union and union["hits"]) or 0
        lost = good_among(self._removed, self._hits, counted, precision)
        return Without(
            findings=self._findings,
            columns=self._columns,
            removed=self._removed,
            kept_with_nulls=self._kept_with_nulls,
            hits=self._hits,
            precision=precision,
            good_hits=good_among(self._hits, self._hits, counted, precision),
            good_lost=lost,
            borrowed=lost.estimate is not None and 0 < self._removed < counted,
        )


def good_among(removed: int, hits: int, counted: int, precision: Range | None) -> Range:
    """How many good records are among `removed` of the `hits`. The `precision` is that of the ledger's `counted`.

    The ends allow for any answer on hits that the ledger has not counted, and for any choice of the removed ones.
    """
    if not removed or precision is None:
        return Range(estimate=None if removed else 0, low=0, high=removed)
    uncounted, spared = max(0, hits - counted), max(hits, counted) - removed
    return Range(
        estimate=None if uncounted or precision.estimate is None else removed * (1 - precision.estimate),
        low=max(0, counted * (1 - precision.high) - spared),
        high=min(removed, counted * (1 - precision.low) + uncounted),
    )


def _readable(part: OutputPart) -> list[int]:
    return [place for place in range(len(part.outputs)) if place not in part.unreadable]


def _rows(part: OutputPart) -> list[Data]:
    return list(map(part.fields.data, _readable(part)))


def _current_config(results: Results, given: Path | None) -> Config | None:
    """What the configuration file says now. None for a folder that has lost its file."""
    config, before = results.config, measuring_config(results)
    if isinstance(results.store, Folder) and not given:
        if not (file := find_origin(results.store).file):
            return None
        config = load_config(file)
    if (config.format, config.fields) != (before.format, before.fields):
        raise UserError(
            "`format` or `fields` has changed since the records were counted, so the selectors would read other "
            "values. Put it back, or count them again"
        )
    return config


def _ids(asked: Sequence[str], ledger: "LedgerReport", usable: Sequence[str]) -> list[str]:
    names = [name.strip() for given in asked for name in given.split(",") if name.strip()]
    if not names:
        raise UserError("--without takes `established`, or the ids of findings")
    ids: list[str] = []
    for name in names:
        if name.lower() == ESTABLISHED:
            ids += _established(ledger, usable)
        elif name in usable:
            ids.append(name)
        elif name in ledger["findings"]:
            raise UserError(f"{name} has no selector, and a route already keeps its hits apart; choose a --route")
        else:
            raise UserError(f"there is no finding {name!r} to leave out; there are: {', '.join(usable) or 'none'}")
    return list(dict.fromkeys(ids))


def _established(ledger: "LedgerReport", usable: Sequence[str]) -> list[str]:
    findings = {id: finding for id, finding in ledger["findings"].items() if id in usable}
    if ids := [id for id, finding in findings.items() if finding["established"]]:
        return ids
    statuses = ", ".join(f"{id} is {finding['status']}" for id, finding in findings.items()) or "the ledger has none"
    raise UserError(f"no finding is established: {statuses}. Label more, or name the findings to leave out")
