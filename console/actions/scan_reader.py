"""The records of a scan, which keeps none: its inputs are read again, and its findings give each one its route."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from assayline.agents.origin import find_origin, remembered_config
from assayline.console.actions.results import Results
from assayline.console.actions.where import OutputPart
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import Output
from assayline.schemas.errors import UserError
from assayline.schemas.manifest import Scanned, ScannedFile
from assayline.schemas.verdict import Route
from assayline.streams.files.inputs import identity
from assayline.streams.folder.store import Folder

if TYPE_CHECKING:
    from assayline.ledger.selectors.marking import Selectors


def holds_scan(results: Results) -> bool:
    if not isinstance(results.store, Folder) or "deciding" in results.store.values:
        return False
    from assayline.console.actions.scanned import is_scan

    return is_scan(results.store.path)


def refuse_scan(results: Results, verb: str, advice: str) -> None:
    """For a command that works on stored verdicts, and would find none."""
    if isinstance(results.store, Folder) and holds_scan(results):
        raise UserError(f"{results.store.path} holds a scan, which keeps no records to {verb}. {advice}")


def standing(results: Results, routes: Sequence[Route]) -> Iterator[Output]:
    """The records on these routes, whether the results keep them or are a scan."""
    return ScanReader(results).on(routes) if holds_scan(results) else results.latest(*routes)


def measuring_config(results: Results) -> Config:
    """The configuration that read the records when they were counted."""
    store = results.store
    if isinstance(store, Folder) and "settings" in store.values:
        return remembered_config(store, find_origin(store).file)
    return results.config


def place_of(uid: str) -> tuple[int, int]:
    """The number of a scanned record's input, and of its row there, both from 0."""
    _, number, row = uid.split("-")
    return int(number), int(row)


class ScanReader:
    """Refuses at once if the inputs are not those that were counted.

    `named` says where the inputs are now. Only the findings that quarantine are evaluated, unless `every_finding`
    is to be listed in the verdicts. With `like`, the inputs and findings are those of an earlier export.
    """

    def __init__(
        self, results: Results, named: Sequence[str] = (), *, every_finding: bool = False, like: Scanned | None = None
    ) -> None:
        from assayline.console.actions import measured, scanned

        assert isinstance(results.store, Folder)
        self._results, self._path, self._config = results, results.store.path, measuring_config(results)
        self._corpus = scanned.corpus_of(results.store)
        if self._corpus is None and not named and not like:
            raise UserError(
                f"{self._path} holds a scan by a release that did not note its inputs, and a scan keeps no records. "
                f"Scan the same files into it again, or name them with `assayline export --from {self._path} --input`"
            )
        if self._corpus is None and like:
            named = named or [file.location for file in like.inputs]
        # A scan that has grown since an earlier export lists that export's inputs first.
        self.locations = scanned.scanned_inputs(self._path, self._config, named)[: len(like.inputs) if like else None]
        self._columns = like.columns if like else self._config.columns
        self._selectors: Selectors
        if like:
            self._selectors = measured.from_manifest(like.findings, like.columns)
        else:
            self._selectors = measured.of_scan(results, self._config, every_finding or self._corpus is None)
        self._checks_counts = self._corpus is None and not like
        self.routes: Counter[Route] = Counter()
        """How many records the last whole reading found on each route."""

    def parts(self) -> Iterator[OutputPart]:
        """Every record of the corpus, in its order."""
        from assayline.console.actions.scanned import marked_batches

        routes, hits = Counter[Route](), Counter[str]()
        for batch in marked_batches(self.locations, self._config, self._selectors, whole=False):
            verdicts = batch.each_verdict()
            hits.update(id for verdict in verdicts for id in verdict["findings"])
            routes.update(verdict["route"] for verdict in verdicts)
            unreadable = batch.records.errors
            outputs = [
                Output(verdict, entry.value, place not in unreadable)
                for place, (verdict, entry) in enumerate(zip(verdicts, batch.entries, strict=True))
            ]
            yield OutputPart(outputs, batch.records, unreadable)
        self.routes = routes
        if self._checks_counts:
            self._check(routes.total(), hits)

    def on(self, routes: Collection[Route]) -> Iterator[Output]:
        return (output for part in self.parts() for output in part.outputs if output.verdict["route"] in routes)

    def described(self) -> Scanned:
        from assayline.console.actions.measured import applied

        noted = [file["fingerprint"] for file in self._corpus["inputs"]] if self._corpus else None
        inputs = [
            ScannedFile(location=identity(location), fingerprint=noted[place] if noted else None)
            for place, location in enumerate(self.locations)
        ]
        return Scanned(inputs=inputs, findings=applied(self._selectors), columns=self._columns)

    def _check(self, records: int, hits: Counter[str]) -> None:
        """Where a scan noted no hash of its inputs, its counts are all that can show them to be the same."""
        from assayline.ledger.report.build import report

        ledger = report(self._results.cells(), self._results.config, 0, newest=0)
        counts = [("records", records, ledger["totals"]["records"])]
        counts += [(f"hits of {id}", hits[id], finding["hits"]) for id, finding in ledger["findings"].items()]
        for what, found, counted in counts:
            if found != counted:
                raise UserError(
                    f"these are not the inputs of {self._path}: they hold {found:,} {what}, and it counted {counted:,}"
                )
