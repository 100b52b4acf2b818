"""What the `labels` commands print."""

import shlex
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from assayline.console.actions.labelling import ImportedById, Sheet
from assayline.console.actions.results import Results
from assayline.console.views.ledger import figures
from assayline.console.views.ledger_text import flags
from assayline.console.views.terminal import say
from assayline.ledger.labels.importing import Imported
from assayline.ledger.labels.reuse import Reuse
from assayline.ledger.report.build import report

_IDS_SHOWN = 10


def say_sheet(results: Results, sheet: Sheet, path: Path, config_file: Path | None, from_dir: Path | None) -> None:
    for line in sheet.notes:
        say(line)
    if sheet.items:
        say(f"Wrote {sheet.items} items to {path}. Put defect or clean under label, then run:")
        say(f"  assayline labels import {shlex.quote(str(path))}{flags(config_file, from_dir)}")
    elif sheet.series:
        say("Nothing is left to ask, so no sheet was written.")
    if sheet.series:
        say_figures(results, sheet.series)


def say_figures(results: Results, series: Collection[str], findings: Collection[str] = ()) -> None:
    """With each finding, the notes on the items that its annotators differ on."""
    for id, finding in report(results.cells(), results.config, time.time(), newest=0)["findings"].items():
        if finding["series"] in series or id in findings:
            say(f"{id}: {figures(finding)}")
            for note in finding["labels"]["notes"]:
                if note["item"] in finding["labels"]["disputed"]:
                    say(f"  {note['item']} is disputed. {note['annotator']} notes: {note['note']!r}")


def _say_counts(found: Imported) -> None:
    say(f"{found.new} new labels, {found.changed} changed, {found.known} already known, {found.blank} left blank.")


def say_imported(results: Results, found: Imported, shared: Mapping[str, Reuse]) -> None:
    _say_counts(found)
    sharing = [id for id, reuse in shared.items() if reuse.reused]
    for id in sharing:
        say(f"{id} asks the same question: {shared[id]}")
    say_figures(results, found.series, sharing)


def _listed(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _IDS_SHOWN} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(map(repr, ids[:_IDS_SHOWN])) + more


def say_by_id(results: Results, finding: str, imported: ImportedById) -> None:
    _say_counts(imported.found)
    say(f"{imported.counted} count in the estimate of {finding}: labels count only where its fair sample reaches them.")
    if imported.unreached:
        say(f"{imported.unreached} are kept, and a draw that reaches them will not ask again.")
    if ids := imported.unknown:
        say(f"{len(ids)} unknown ids, mistyped or in no sample, are kept for a later sample: {_listed(ids)}")
        if not imported.counted + imported.unreached:
            say("No id matched. If the records keep theirs under another name, set `fields: {id: NAME}`.")
    if ids := imported.ambiguous:
        say(f"{len(ids)} ambiguous ids, which several records have, were left out: {_listed(ids)}")
    say_figures(results, imported.found.series)
