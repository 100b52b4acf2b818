"""`scan`: only the ledger, over a corpus at rest."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from assayline.agents.origin import remembered
from assayline.console.actions.results import Results, create_results
from assayline.console.actions.scanned import CORPUS, described, marked_batches, remembered_corpus
from assayline.ledger.crawls import incidents as duties
from assayline.ledger.crawls.declarations import sample_of as declared_sample
from assayline.ledger.log.counting import Counter
from assayline.ledger.log.events import findings_event
from assayline.ledger.log.sampling import Sampler
from assayline.ledger.log.sums import Tally
from assayline.ledger.report.build import report
from assayline.ledger.report.shape import LedgerReport
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.waits import Progress
from assayline.streams.files.inputs import Input, inputs_for
from assayline.streams.folder.store import CHECKPOINT
from assayline.streams.store import Writes

_RECORDS_PER_TALLY = 200_000


def scan(
    config: Config,
    inputs: Sequence[str],
    out: Path,
    *,
    counts_only: bool = False,
    sample_of: int | None = None,
    config_file: Path | None = None,
    show: Progress = lambda *_: None,
) -> LedgerReport:
    """Writes a ledger of `inputs` to the folder `out`, and returns its report.

    With `counts_only`, words are not counted and no sample is kept, so no labels can be drawn. `sample_of` is the
    size of the corpus that the inputs are a uniform sample of.
    """
    locations = inputs_for(config, inputs)
    selectors = Selectors(load_findings(config), config.columns)
    if (out / CHECKPOINT).exists():
        raise UserError(f"{out} already holds results; choose another --out")
    if counts_only:
        config = config.model_copy(update={"ledger": config.ledger.model_copy(update={"words": False})})
    scanned = described(locations)
    out.mkdir(parents=True, exist_ok=True)
    # The folder appears whole or not at all: half a scan would read as a smaller corpus.
    with tempfile.TemporaryDirectory(prefix=".scan-", dir=out) as draft:
        with create_results(config, Path(draft)) as results:
            results.commit(Writes(state=remembered(config, config_file, out)).add_events([findings_event(selectors)]))
            columnar = _count_parquet(locations, selectors, results, not counts_only, show)
            if not columnar:
                _count_records(locations, selectors, results, not counts_only, show)
            corpus = remembered_corpus(scanned, locations, inputs, out, "place" if columnar else "uid")
            results.commit(Writes(state={CORPUS: corpus}).add_events(declared_sample(results.cells(), sample_of)))
            results.append(duties.finish(results.cells()))
            results.append(duties.due(results.cells(), config, time.time()))
            ledger = report(results.cells(), config, time.time())
        _move(Path(draft), out)
    return ledger


def _move(draft: Path, out: Path) -> None:
    files = [file for file in draft.iterdir() if file.stat().st_size]
    if taken := next((file.name for file in files if (out / file.name).exists()), None):
        raise UserError(f"{out / taken} is already there and would be overwritten; choose another --out")
    for file in sorted(files, key=lambda file: file.name == CHECKPOINT):
        file.rename(out / file.name)


def _count_parquet(locations: list[str], selectors: Selectors, results: Results, sample: bool, show: Progress) -> bool:
    """False, with nothing written, where the files have to be read record by record."""
    if not all(Path(location).is_file() and Input(location).kind == "parquet" for location in locations):
        return False
    from assayline.ledger.parquet.columns import NotColumnar
    from assayline.ledger.parquet.count import ParquetCount

    files, sampler = [str(Path(location).resolve()) for location in locations], Sampler(thrifty=False)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="assayline-") as spill,
            closing(ParquetCount(files, results.config, selectors, sample, spill)) as counter,
        ):
            results.append(counter.count(time.time(), show))
            for hits in counter.sampled():
                sampler.offer(hits)
                results.append(*sampler.take())
    except NotColumnar:
        return False
    return True


def _count_records(locations: list[str], selectors: Selectors, results: Results, sample: bool, show: Progress) -> None:
    counter = Counter(results.config, Sampler(thrifty=False), sample=sample)
    tally, pending = Tally(), 0
    for batch in marked_batches(locations, results.config, selectors, show):
        events, texts = counter.add(batch, tally)
        pending += len(batch)
        if pending >= _RECORDS_PER_TALLY:
            events, tally, pending = [*events, *tally.events(time.time())], Tally(), 0
        if events:
            results.append(events, texts)
    results.append(tally.events(time.time()))
