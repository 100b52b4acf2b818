"""`scan`: only the ledger, over a corpus at rest."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import orjson

from assayline.agents.crawls import check_crawl_is_found
from assayline.agents.crew.crew import Crew
from assayline.agents.origin import remembered
from assayline.console.actions import scanned
from assayline.console.actions.recounting import Recounted, bring_in, drafted, newly_covered, rows_of, settle
from assayline.console.actions.results import Results, create_results
from assayline.console.actions.scan_records import count_records, needs_corpus
from assayline.console.actions.scanned import CORPUS, KeyScheme
from assayline.ledger.crawls import declarations
from assayline.ledger.crawls import incidents as duties
from assayline.ledger.log import recount
from assayline.ledger.log.events import findings_event
from assayline.ledger.log.fold import fold
from assayline.ledger.log.recount import WholeTable
from assayline.ledger.log.sampling import Sampler
from assayline.ledger.log.texts import read_text
from assayline.ledger.report.build import report
from assayline.ledger.report.shape import LedgerReport
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Progress
from assayline.streams.files.inputs import Input, inputs_for
from assayline.streams.folder.store import CHECKPOINT, Folder
from assayline.streams.store import Writer, Writes


class _Job(NamedTuple):
    """What a scan was asked for."""

    config: Config
    selectors: Selectors
    inputs: Sequence[str]
    out: Path
    sample: bool
    sample_of: int | None
    config_file: Path | None
    show: Progress
    crew: Crew[Writes]


def scan(
    config: Config,
    inputs: Sequence[str],
    out: Path,
    *,
    counts_only: bool = False,
    sample_of: int | None = None,
    processes: int | None = None,
    config_file: Path | None = None,
    show: Progress = lambda *_: None,
    tell: Callable[[Recounted], None] = lambda _: None,
) -> LedgerReport:
    """Writes a ledger of `inputs` to the folder `out`, and returns its report.

    A scan that is already there is updated, from its own inputs if none are given, and `tell` hears what changed.
    With `counts_only`, words are not counted and no sample is kept, so no labels can be drawn. `sample_of` is the
    size of the corpus that the inputs are a uniform sample of.
    """
    selectors = Selectors(load_findings(config), config.columns)
    if counts_only:
        config = config.model_copy(update={"ledger": config.ledger.model_copy(update={"words": False})})
    with closing(Crew[Writes](processes)) as crew:
        job = _Job(config, selectors, inputs, out, not counts_only, sample_of, config_file, show, crew)
        return _bring_up_to_date(job, tell) if (out / CHECKPOINT).exists() else _create(job)


def _bring_up_to_date(job: _Job, tell: Callable[[Recounted], None]) -> LedgerReport:
    config, out = job.config, job.out
    if not scanned.is_scan(out):
        raise UserError(f"{out} already holds results of a run; choose another --out, or use `assayline backfill`")
    with closing(Results(config)) as results:
        results.store = folder = Folder(out)
        with results.using(folder.writer()) as writer:
            update = _update(job, results, folder, writer)
            results.append(duties.finish(results.cells()))
            update.notes.extend(settle(results, writer, update.counted))
        tell(update)
        return report(results.cells(), config, time.time())


def _create(job: _Job) -> LedgerReport:
    config, out = job.config, job.out
    if not job.inputs:
        raise UserError(f"name the files to scan: {out} holds no scan to update")
    locations = inputs_for(config, job.inputs)
    check_crawl_is_found(config, locations)
    keys: KeyScheme = "place" if _are_parquet(locations) else "uid"
    if keys == "uid" and not needs_corpus(job.selectors):
        job.crew.expect(locations)  # They start while the inputs are hashed.
    corpus = scanned.remembered_corpus(scanned.described(locations), locations, job.inputs, out, keys)
    out.mkdir(parents=True, exist_ok=True)
    earlier_drafts = list(out.glob(".scan-*"))
    # The folder appears whole or not at all: half a scan would read as a smaller corpus.
    with tempfile.TemporaryDirectory(prefix=".scan-", dir=out) as draft:
        with create_results(config, Path(draft)) as results:
            state = {CORPUS: corpus, **remembered(config, job.config_file, out)}
            results.commit(Writes(state=state).add_events([findings_event(job.selectors)]))
            _count(job, locations, keys, results)
            results.append(declarations.sample_of(results.cells(), job.sample_of))
            results.append(duties.finish(results.cells()))
            results.append(duties.due(results.cells(), config, time.time()))
            ledger = report(results.cells(), config, time.time())
        _move(Path(draft), out)
    # Their texts are out of reach of an erasure. Only now is it sure that no other scan can finish with one.
    for killed in earlier_drafts:
        shutil.rmtree(killed, ignore_errors=True)
    return ledger


def _move(draft: Path, out: Path) -> None:
    files = [file for file in draft.iterdir() if file.stat().st_size]
    if taken := next((file.name for file in files if (out / file.name).exists()), None):
        raise UserError(f"{out / taken} is already there and would be overwritten; choose another --out")
    for file in sorted(files, key=lambda file: file.name == CHECKPOINT):
        file.rename(out / file.name)


def _update(job: _Job, results: Results, folder: Folder, writer: Writer) -> Recounted:
    config, selectors, out = job.config, job.selectors, job.out
    # A copy, since the table moves on when it is read after a commit.
    old = {name: dict(row) for name, row in rows_of(results).items()}
    scanned.refuse_other_reading(folder, config)
    if recount.has_samples(old) and not job.sample:
        raise UserError(f"{out} keeps samples, which --counts-only would leave out of date; leave that option out")
    corpus = scanned.corpus_of(folder)
    locations = inputs_for(config, job.inputs) if job.inputs else scanned.remembered_locations(folder, config)
    given = scanned.described(locations)
    if corpus:
        order = scanned.scan_order(folder, corpus, given)
        locations, given = [locations[place] for place in order], [given[place] for place in order]
    elif any(described["fingerprint"] is None for described in given):
        raise UserError(f"a pipe cannot be shown to hold what {out} counted; name the files")
    added = len(given) - len(corpus["inputs"]) if corpus else 0
    notes = [f"Inputs added: {added:,}."] if added else []

    def declared(keys: KeyScheme, counted: Results) -> Writes:
        named = job.inputs or (corpus and corpus["named"]) or ()
        state = {CORPUS: scanned.remembered_corpus(given, locations, named, out, keys)}
        size = job.sample_of or int(old["state"].get("sample_of", 0)) or None
        events = [findings_event(selectors), *declarations.sample_of(counted.cells(), size)]
        return Writes(state=state | remembered(config, job.config_file, out)).add_events(events)

    if corpus and not added and _is_counted(job, folder, old):
        writes = declared(corpus["keys"], results)
        if _is_in(old, writes):
            writes.logs.clear()
            notes.append("Nothing has changed.")
        results.commit(writes)
        return Recounted({}, notes)
    # Release 0.1.0 did not note its keys, and took those of records for Parquet files with unusual columns.
    tried: list[KeyScheme] = [corpus["keys"]] if corpus else ["place", "uid"] if _are_parquet(locations) else ["uid"]
    series = {finding.id: name for finding, name in zip(selectors.findings, selectors.series, strict=True)}
    for keys in tried:
        with drafted(config, out) as draft:
            _count(job, locations, keys, draft)
            new = rows_of(draft)
            if not added and recount.crawl_sizes(old) != recount.crawl_sizes(new):
                raise UserError(f"these inputs do not give the crawls that {out} counted; scan them into a new folder")
            if recount.has_same_keys(old, new) and (corpus or _has_same_documents(results, draft, old, new)):
                bring_in(results, writer, draft, old, selectors.series, declared(keys, draft), routes=True)
                return Recounted(newly_covered(old, new, series), notes)
    raise UserError(
        f"the documents that {out} sampled are not at their places in these inputs. Name the same files in the same "
        "order, or scan into a new folder"
    )


def _is_counted(job: _Job, folder: Folder, old: WholeTable) -> bool:
    """Whether the scan holds all that counting again would give."""
    in_force = (orjson.loads(old["series"][name]) for name in orjson.loads(old["state"]["findings"]))
    actions = {name: finding.action for name, finding in zip(job.selectors.series, job.selectors.findings, strict=True)}
    return (
        actions == {defined["series"]: defined["action"] for defined in in_force}
        and job.config.ledger.words == folder.values["settings"].get("ledger", {}).get("words", True)
        and (job.sample == recount.has_samples(old) or not recount.crawl_sizes(old))
    )


def _is_in(rows: WholeTable, writes: Writes) -> bool:
    changes = fold(event for _, event, _ in writes.logs["ledger", 0] if event)
    return all(cells.items() <= rows.get(name, {}).items() for name, cells in changes.put.items())


def _has_same_documents(results: Results, draft: Results, old: WholeTable, new: WholeTable) -> bool:
    """For a scan without fingerprints: whether each record that both have sampled has the same id, crawl and text."""
    before, now = recount.sampled(old), recount.sampled(new)
    for doc in before.keys() & now.keys():
        if (before[doc].id, before[doc].crawl) != (now[doc].id, now[doc].crawl):
            return False
    drawn = {orjson.loads(item)[1] for item in old.get("drawn", {}).values()}
    kept = results.texts(drawn | set(sorted(before)[:1000]))
    return all(
        read_text(kept[doc]).get("text") == read_text(text).get("text") for doc, text in draft.texts(kept).items()
    )


def _are_parquet(locations: Sequence[str]) -> bool:
    return all(Path(location).is_file() and Input(location).kind == "parquet" for location in locations)


def _count(job: _Job, locations: Sequence[str], keys: KeyScheme, results: Results) -> None:
    if not (keys == "place" and _are_parquet(locations) and _count_parquet(job, locations, results)):
        count_records(locations, job.selectors, keys, job.sample, results, job.crew, job.show)


def _count_parquet(job: _Job, locations: Sequence[str], results: Results) -> bool:
    """False, with nothing written, where the files have to be read record by record."""
    from assayline.ledger.parquet.columns import NotColumnar
    from assayline.ledger.parquet.count import ParquetCount

    files, sampler = [str(Path(location).resolve()) for location in locations], Sampler(thrifty=False)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="assayline-") as spill,
            closing(ParquetCount(files, job.config, job.selectors, job.sample, spill)) as counter,
        ):
            results.append(counter.count(time.time(), job.show))
            for hits in counter.sampled():
                sampler.offer(hits)
                results.append(*sampler.take())
    except NotColumnar:
        return False
    return True
