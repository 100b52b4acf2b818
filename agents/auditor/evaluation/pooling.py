"""One finding for each phenomenon of several audits, with the runs that found it, for a ledger to load."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import yaml

from assayline.agents.auditor.evaluation.replication import AuditRun, Proposed, jaccard
from assayline.agents.auditor.journal import TRACE, History, finding_text, with_question
from assayline.ledger.selectors.findings import finding_files, load_findings
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.names import name_key
from assayline.streams.files.atomic import replace_bytes


def pooled_earlier(out: Path) -> list[Finding]:
    if out.is_file():
        raise UserError(f"{out} is a file; give --out a folder")
    if (out.resolve().parent / TRACE).exists() or any(out.rglob(TRACE)):
        raise UserError(f"{out} holds an audit's own files; give --out a folder of its own")
    return load_findings(Config(findings=(str(out),))) if out.exists() else []


def write_pooled(
    out: Path,
    phenomena: Sequence[Sequence[Proposed]],
    runs: Sequence[AuditRun],
    histories: Mapping[str, History],
    earlier: Mapping[str, int],
    threshold: float,
) -> list[str | None]:
    """Gives each phenomenon's finding, or None where only unfinished runs found it.

    `earlier` has the hits of the findings that are in the folder. One that stands for a phenomenon may have labels and
    a person's edits, so only its runs change.
    """
    finished = sum(run.finished for run in runs)
    taken = {name_key(name) for name in (*earlier, *(path.stem for path in out.glob("*")))}
    standing_for: dict[int, list[str]] = {}
    for id, hits in earlier.items():
        overlaps = [max(jaccard(hits, proposal.hits) or 0 for _, proposal in group) for group in phenomena]
        if overlaps and max(overlaps) >= threshold:
            standing_for.setdefault(overlaps.index(max(overlaps)), []).append(id)
    out.mkdir(parents=True, exist_ok=True)
    updates: dict[str, Mapping[str, object]] = {}
    ids: list[str | None] = []
    for place, group in enumerate(phenomena):
        complete = [pair for pair in group if pair[0].finished]
        discovery = {"found_in_runs": sorted({run.name for run, _ in complete}), "audit_runs": finished}
        if not complete:
            ids.append(None)
        elif place in standing_for:
            updates |= dict.fromkeys(standing_for[place], discovery)
            ids.append(standing_for[place][0])
        else:
            finding = _most_typical(complete, histories)
            names = (f"{finding['id']}_{number}" if number > 1 else str(finding["id"]) for number in count(1))
            id = next(name for name in names if name_key(name) not in taken)
            taken.add(name_key(id))
            replace_bytes(out / f"{id}.yaml", finding_text({**finding, "id": id, **discovery}))
            ids.append(id)
    _update(out, updates)
    return ids


def _most_typical(group: Sequence[Proposed], histories: Mapping[str, History]) -> dict[str, object]:
    """The finding that is closest to the others, with all that was read by the runs that wrote its selector."""
    run, chosen = max(group, key=lambda pair: sum(jaccard(pair[1].hits, other.hits) or 0 for _, other in group))
    saved = with_question(histories[run.name].findings[chosen.id])
    authors = (histories[run.name] for run, proposal in group if proposal.selector == chosen.selector)
    read = list(dict.fromkeys(id for history in authors for id in history.read.values()))
    kept = {name: value for name, value in saved.items() if name != "saved_at"}
    return {**kept, "evidence": {**saved["evidence"], "inspected_ids": read}}


def _update(out: Path, updates: Mapping[str, Mapping[str, object]]) -> None:
    for path in finding_files(Config(findings=(str(out),))) if updates else ():
        held = yaml.safe_load(path.read_bytes())
        before = held if isinstance(held, list) else [held]
        after = [{**finding, **updates.get(str(finding["id"]), {})} for finding in before]
        if after != before:
            replace_bytes(path, finding_text(after if isinstance(held, list) else after[0]))
