"""`backfill`: counts the findings over what a pipeline has already decided."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from assayline.agents.deciding import rules
from assayline.agents.origin import find_origin, remembered, remembered_config
from assayline.agents.upkeep.tally import table_at
from assayline.console.actions.recounting import Counting, Recounted, bring_in, drafted, newly_covered, rows_of, settle
from assayline.console.actions.results import Results
from assayline.console.actions.scanned import is_scan, refuse_other_reading
from assayline.ledger.log import recount
from assayline.ledger.log.counting import doc_hash
from assayline.ledger.log.events import findings_event
from assayline.ledger.log.recount import WholeTable
from assayline.ledger.selectors.findings import SLICE, load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import unpack
from assayline.schemas.errors import BadRecord, Unavailable, UserError
from assayline.schemas.events import encode
from assayline.schemas.record import Record
from assayline.schemas.verdict import ROUTES, Json, VerdictDict
from assayline.schemas.waits import Progress
from assayline.streams.folder.store import Folder
from assayline.streams.moment import Moment, moment, read_at
from assayline.streams.store import Writer, Writes


class _Decided(NamedTuple):
    """A record's first verdict, without what the gates and the judge said, and with new marks."""

    verdict: VerdictDict
    record: Record | None
    marks: Marks | None
    previous: None = None


def backfill(results: Results, findings: Collection[str] = (), show: Progress = lambda *_: None) -> Recounted:
    """Counts the configuration's findings on every decided record that lacks them, and changes no verdict.

    With `findings`, the others that have no counts at all are left out.
    """
    config, folder = results.config, results.store if isinstance(results.store, Folder) else None
    if folder:
        if is_scan(folder.path):
            raise UserError(f"{folder.path} is a scan; update it with `assayline scan --out {folder.path}`")
        refuse_other_reading(folder, config)
    in_force = Selectors(load_findings(config), config.columns)
    known = [finding.id for finding in in_force.findings if not finding.id.startswith(SLICE)]
    for id in findings:
        if id not in known:
            raise UserError(f"the configuration has no finding {id!r}; it has: {', '.join(known) or 'none'}")
    # Opening the writer stops any other backfill for good, and what that one committed is read after.
    with results.using(results.store.writer("backfill")) as writer:
        state = _settings(folder, config) | _resumable(folder, in_force) if folder else {}
        declared = Writes(state=state).add_events([findings_event(in_force)])
        try:
            counted = _count_lacking(results, writer, in_force, findings, declared, show)
            notes = settle(results, writer, counted)
            if folder is None and not findings and not _is_level(results, in_force.series):
                notes.append(
                    "Records decided meanwhile may lack these findings. Run this again once every worker has them."
                )
        except Unavailable as error:
            raise Unavailable(
                f"{error}. If another backfill has started, it has taken over; otherwise run this one again"
            ) from None
    return Recounted(counted, [*notes, *_left_out(in_force)])


def _count_lacking(
    results: Results, writer: Writer, in_force: Selectors, named: Collection[str], declared: Writes, show: Progress
) -> dict[str, int]:
    at = results.call(moment(results.store))
    table = results.call(table_at(results.store, at))
    old, config = table.rows, results.config
    seen = {name: sum(recount.by_crawl(old, "seen", name).values()) for name in in_force.series}
    # The ledger does not know which records a finding has seen, so one that has seen any is counted on all.
    chosen = [
        finding
        for finding, name in zip(in_force.findings, in_force.series, strict=True)
        if not named or finding.id in named or finding.id.startswith(SLICE) or seen[name]
    ]
    selectors = Selectors(chosen, config.columns)
    if not chosen or _are_counted(old, selectors.series):
        results.call(writer.commit(declared))
        return {}
    drawn = {orjson.loads(item)[1] for item in old.get("drawn", {}).values()}
    patterns: dict[str, str | None] = {}
    with drafted(config, results.store.path if isinstance(results.store, Folder) else None) as draft:
        counting, done, total = Counting(draft), 0, sum(recount.crawl_sizes(old).values())
        for batch in _first_decisions(results, at, selectors):
            hashes = [doc_hash(decided.verdict["uid"], config.ledger.salt) for decided in batch]
            counting.add(batch, hashes)
            for decided, hash in zip(batch, hashes, strict=True):
                if drawn and decided.marks and (doc := f"{hash:016x}") in drawn:
                    patterns[doc] = decided.marks.pattern
            done += len(batch)
            show(done, min(1.0, done / max(1, total)))
        counting.flush()
        series = {finding.id: name for finding, name in zip(chosen, selectors.series, strict=True)}
        _check(old, new := rows_of(draft), series)
        unreadable = done - sum(recount.by_crawl(new, "seen", selectors.series[0]).values())
        declared.add_events([encode("backfilled", unreadable=unreadable)])
        bring_in(results, writer, draft, old, selectors.series, declared, patterns)
        return newly_covered(old, new, series)


def _are_counted(rows: WholeTable, series: Collection[str]) -> bool:
    """Whether every record that could be read was counted on all these series at once."""
    plans = [plan for plan, names in rows.get("plans", {}).items() if {*series} <= {*names.split(",")}]
    seen = sum(sum(recount.by_crawl(rows, "seen", plan).values()) for plan in plans)
    unreadable = int(rows.get("state", {}).get("unreadable", 0))
    return seen + unreadable == sum(recount.crawl_sizes(rows).values())


def _is_level(results: Results, series: Collection[str]) -> bool:
    cells = results.cells()
    names = ["state", "plans", "crawls", *(f"crawl:{crawl}" for crawl in cells.read(["crawls"])[0])]
    return not series or _are_counted(dict(zip(names, cells.read(names), strict=True)), series)


def _first_decisions(results: Results, at: Moment, selectors: Selectors) -> Iterator[list[_Decided]]:
    """Each record once. A revision leaves the first verdict where it was, and the record in its crawl."""
    for route in ROUTES:
        for envelopes in results.each(read_at(results.store, route, at)):
            batch = []
            for output in map(unpack, envelopes):
                if not output.verdict["revision"]:
                    try:
                        record = results.record(output) if output.parsed else None
                    except BadRecord:
                        record = None
                    batch.append(_Decided({**output.verdict, "gates": {}, "reasons": [], "judge": None}, record, None))
            records = [decided.record for decided in batch if decided.record]
            marks = iter(selectors.mark(records))
            yield [decided._replace(marks=next(marks)) if decided.record else decided for decided in batch]


def _check(old: WholeTable, new: WholeTable, series: dict[str, str]) -> None:
    """Refuses a count that was not made over the ledger's own records, read as the pipeline read them."""
    counted, found = recount.crawl_sizes(old), recount.crawl_sizes(new)
    for crawl in sorted(counted.keys() | found.keys()):
        if counted.get(crawl) != found.get(crawl):
            raise UserError(
                f"the ledger has {counted.get(crawl, 0):,} records of {crawl} and the outputs hold "
                f"{found.get(crawl, 0):,}, so nothing was changed. Records that have expired cannot be counted. "
                "If none has, stop the workers and run this again"
            )
    if not recount.has_same_keys(old, new):
        raise UserError(
            "the samples were kept under another ledger.salt; set it back, so that labels keep their records"
        )
    for id, name in series.items():
        whole = recount.by_crawl(old, "seen", name) == recount.by_crawl(new, "seen", name)
        if whole and recount.by_crawl(old, "hit", name) != recount.by_crawl(new, "hit", name):
            raise UserError(
                f"{id} no longer matches the records that it did, so nothing was changed. If `fields` or `format` has "
                "changed, set it back; otherwise give the finding a new id"
            )


def _left_out(in_force: Selectors) -> list[str]:
    return [
        f"{finding.id} needs the whole corpus, so only `scan` measures it."
        for finding, typed in zip(in_force.findings, in_force.conditions.typed, strict=True)
        if typed.whole_corpus
    ]


def _resumable(folder: Folder, in_force: Selectors) -> Json:
    """Lets the run go on under these findings, if they would have given the same routes."""
    now = {name: finding.action for name, finding in zip(in_force.series, in_force.findings, strict=True)}
    begun = folder.values.get("deciding")
    if begun is None or any(action == "quarantine" for _, action in now.items() ^ begun["findings"].items()):
        return {}
    return {"deciding": begun | {"findings": now}}


def _settings(folder: Folder, config: Config) -> Json:
    """The folder's settings with these findings. All that decides verdicts stays as it was."""
    before = remembered_config(folder, find_origin(folder).file)
    deciding = rules(before, list).get("columns")
    columns = {**config.columns, **(deciding if isinstance(deciding, dict) else {})}
    after = remembered(config.model_copy(update={"columns": columns}), None, Path())["settings"]
    changed = ("findings", "ledger", "columns")
    kept = {key: value for key, value in folder.values["settings"].items() if key not in changed}
    return {"settings": kept | {key: after[key] for key in changed if after.get(key)}}
