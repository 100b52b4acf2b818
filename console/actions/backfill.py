"""`backfill`: counts the findings over what a pipeline has already decided."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import orjson

from assayline.agents.deciding import rules
from assayline.agents.origin import find_origin, remembered, remembered_config
from assayline.agents.upkeep.tally import table_at
from assayline.console.actions.recounting import Counting, Recounted, bring_in, drafted, newly_covered, rows_of, settle
from assayline.console.actions.results import Results
from assayline.console.actions.scanned import is_scan, refuse_other_reading
from assayline.console.actions.where import in_parts, part_of
from assayline.ledger.crawls.counts import CrawlCounts, crawl_order
from assayline.ledger.labels import unions
from assayline.ledger.log import recount
from assayline.ledger.log.counting import NewRecords, Standing, doc_hash
from assayline.ledger.log.events import findings_event
from assayline.ledger.log.recount import WholeTable
from assayline.ledger.log.sums import NO_OUTCOME
from assayline.ledger.selectors.findings import SLICE, load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import Output, unpack
from assayline.schemas.errors import Unavailable, UserError
from assayline.schemas.events import encode
from assayline.schemas.record import Parser
from assayline.schemas.verdict import ROUTES, Json
from assayline.schemas.waits import Progress
from assayline.streams.folder.store import Folder
from assayline.streams.locations import EVERY, Only
from assayline.streams.moment import Moment, moment, read_at
from assayline.streams.store import Writer, Writes

_NAMED = 5
"""How many crawls a note names."""


def backfill(
    results: Results, findings: Collection[str] = (), show: Progress = lambda *_: None, only: Only = EVERY
) -> Recounted:
    """Counts the configuration's findings on every decided record that lacks them, and changes no verdict.

    With `findings`, the others that have no counts at all are left out. With `only`, it counts the crawls that hold
    those records, and each of them whole, since the ledger knows what a finding has seen only by crawl.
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
            at = results.call(moment(results.store))
            rows = results.call(table_at(results.store, at)).rows
            crawls = _crawls_of(results, at, rows, only)
            selectors = _chosen(rows, in_force, findings, config)
            if selectors.findings and not _are_counted(rows, selectors.series):
                counted = _count(results, writer, at, rows, selectors, crawls, declared, show)
                lacking = _lacking(rows, selectors.series, crawls) if crawls else []
                notes = _on_crawls(results, selectors.series, crawls, only, lacking) if crawls else []
            else:
                results.call(writer.commit(declared))
                counted, lacking, notes = {}, [], []
            notes += settle(results, writer, counted, reuse=not lacking)
            if folder is None and not findings and not crawls and not _is_level(results, in_force.series):
                notes.append(
                    "Records decided meanwhile may lack these findings. Run this again once every worker has them."
                )
        except Unavailable as error:
            raise Unavailable(
                f"{error}. If another backfill has started, it has taken over; otherwise run this one again"
            ) from None
    return Recounted(counted, [*notes, *_left_out(in_force)])


def _crawls_of(results: Results, at: Moment, rows: WholeTable, only: Only) -> set[str] | None:
    """The crawls that hold these records. None if that is all of them."""
    sizes = recount.crawl_sizes(rows)
    for kind, names, known in (("run", only.runs, rows.get("runs", {})), ("crawl", only.crawls, sizes)):
        for name in names:
            if name not in known:
                raise UserError(f"the ledger has no {kind} {name!r}; it has: {_listed(known) or 'none'}")
    crawls = set(only.crawls or sizes)
    if only.runs:
        crawls = {output.verdict["crawl"] for output in _first_outputs(results, at, only)}
        if not crawls:
            raise UserError(f"the outputs hold no record of {_listed(only.runs)} in {_listed(only.crawls or sizes)}")
    return None if crawls == sizes.keys() else crawls


def _chosen(rows: WholeTable, in_force: Selectors, named: Collection[str], config: Config) -> Selectors:
    """The ledger does not know which records a finding has seen, so one that has seen any is counted on all."""
    chosen = [
        finding
        for finding, name in zip(in_force.findings, in_force.series, strict=True)
        if not named or finding.id in named or finding.id.startswith(SLICE) or recount.by_crawl(rows, "seen", name)
    ]
    return in_force if len(chosen) == len(in_force.findings) else Selectors(chosen, config.columns)


def _count(
    results: Results,
    writer: Writer,
    at: Moment,
    rows: WholeTable,
    selectors: Selectors,
    crawls: Collection[str] | None,
    declared: Writes,
    show: Progress,
) -> dict[str, int]:
    """Counts these crawls, or all, and commits that with `declared`. Returns how many records each finding gained."""
    config, old = results.config, recount.within(rows, crawls) if crawls else rows
    drawn = {int(orjson.loads(item)[1], 16) for item in old.get("drawn", {}).values()}
    patterns: dict[str, str | None] = {}
    by_crawl = defaultdict[str, Counter[str]](Counter)
    parser = Parser(config.format, config.fields)
    with drafted(config, results.store.path if isinstance(results.store, Folder) else None) as draft:
        counting, done, total = Counting(draft), 0, sum(recount.crawl_sizes(old).values())
        for outputs in in_parts(_first_outputs(results, at, Only(crawls=crawls or ()))):
            batch = _marked(outputs, parser, selectors)
            hashes = [doc_hash(uid, config.ledger.salt) for uid in batch.uids]
            counting.add_new(batch, hashes)
            counting.add([])
            for group, places in batch.groups.items():
                if group.marks and (pattern := group.marks.pattern):
                    by_crawl[group.crawl][pattern] += len(places)
                    patterns |= {f"{doc:016x}": pattern for doc in drawn.intersection(hashes[at] for at in places)}
            done += len(outputs)
            show(done, min(1.0, done / max(1, total)))
        counting.flush()
        series = {finding.id: name for finding, name in zip(selectors.findings, selectors.series, strict=True)}
        _check(old, new := rows_of(draft), series)
        if crawls:
            declared.add_events(recount.sealing_events(rows, new, selectors.series, time.time()))
        else:
            unreadable = done - sum(recount.by_crawl(new, "seen", selectors.series[0]).values())
            declared.add_events([encode("backfilled", unreadable=unreadable)])
        bring_in(
            results, writer, draft, old, selectors.series, declared, patterns, by_crawl=by_crawl if crawls else None
        )
        return newly_covered(old, new, series)


def _lacking(rows: WholeTable, series: Collection[str], but: Collection[str]) -> list[str]:
    """The other crawls in which one of these series has not seen every record that can be read."""
    plans = recount.plans_with(rows, series)
    kept = {crawl for crawl, text in rows.get("recounted", {}).items() if orjson.loads(text)["plan"] in plans}
    seen = [recount.by_crawl(rows, "seen", name) for name in series]
    sizes = {crawl: size for crawl, size in recount.crawl_sizes(rows).items() if crawl not in but and crawl not in kept}
    return [crawl for crawl, size in sizes.items() if any(counts.get(crawl, 0) < size for counts in seen)]


def _on_crawls(
    results: Results, series: Collection[str], crawls: Collection[str], only: Only, lacking: Collection[str]
) -> list[str]:
    """What to tell of a backfill of some crawls."""
    notes = [f"Counted all of {_listed(crawls)}, since findings are counted by crawl."] if only.runs else []
    if lacking:
        notes.append(f"Not backfilled yet: {_listed(lacking)}. Labels are reused once all are.")
    if awaited := unions.Patterns(CrawlCounts(results.cells(), unions.ROWS)).awaited(series):
        notes.append(
            "The findings changed during a crawl, so a union leaves out some records until you also "
            f"backfill {_listed(awaited)}. Its `records` are those that it covers."
        )
    return notes


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(sorted(names, key=crawl_order)[:_NAMED]) + more


def _are_counted(rows: WholeTable, series: Collection[str]) -> bool:
    """Whether every record that could be read was counted on all these series at once."""
    seen = sum(sum(recount.by_crawl(rows, "seen", plan).values()) for plan in recount.plans_with(rows, series))
    unreadable = int(rows.get("state", {}).get("unreadable", 0))
    return seen + unreadable == sum(recount.crawl_sizes(rows).values())


def _is_level(results: Results, series: Collection[str]) -> bool:
    cells = results.cells()
    names = ["state", "plans", "crawls", *(f"crawl:{crawl}" for crawl in cells.read(["crawls"])[0])]
    return not series or _are_counted(dict(zip(names, cells.read(names), strict=True)), series)


def _first_outputs(results: Results, at: Moment, only: Only) -> Iterator[Output]:
    """Each record once. A revision leaves the first verdict where it was, and the record in its crawl."""
    for route in ROUTES:
        for envelopes in results.each(read_at(results.store, route, at, only)):
            outputs = [output for output in map(unpack, envelopes) if not output.verdict["revision"]]
            yield from [output for output in outputs if only.holds(output.verdict)] if any(only) else outputs


def _marked(outputs: Sequence[Output], parser: Parser, selectors: Selectors) -> NewRecords:
    """The records with new marks, and without what the gates and the judge said."""
    _, fields, unreadable = part_of(outputs, parser)
    verdicts, marks = [output.verdict for output in outputs], list[Marks | None](selectors.mark_fields(fields))
    for place in unreadable:
        marks[place] = None
    alike = defaultdict[tuple[str, str, str, Marks | None], list[int]](list)
    for place, verdict in enumerate(verdicts):
        alike[verdict["crawl"], verdict["run_id"], verdict["route"], marks[place]].append(place)
    return NewRecords(
        fields,
        [verdict["id"] for verdict in verdicts],
        [verdict["uid"] for verdict in verdicts],
        {Standing(*key, NO_OUTCOME): places for key, places in alike.items()},
        sum(len(output.raw) for output in outputs),
        list(unreadable),
    )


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
