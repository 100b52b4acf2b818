"""Reads the folders of several audits of one corpus, to report on their replication."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from assayline.agents.auditor.evaluation.controls import evaluate, why_unusable
from assayline.agents.auditor.evaluation.pooling import pooled_earlier, write_pooled
from assayline.agents.auditor.evaluation.replication import AuditRun, Proposal, phenomena_of, replication
from assayline.agents.auditor.evaluation.reports import ReplicationReport
from assayline.agents.auditor.evaluation.validation import (
    LabelledSelection,
    arm_validation,
    labelled_findings,
    validation,
)
from assayline.agents.auditor.journal import TRACE, History, read_history
from assayline.ledger.report.shape import LedgerReport
from assayline.ledger.selectors.assertions import is_invariant
from assayline.ledger.selectors.marking import Selectors
from assayline.ledger.selectors.marks import HIT
from assayline.schemas.config.audit import AuditPlan
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.names import name_key


@dataclass(frozen=True, slots=True)
class LabelSource:
    """A ledger, and its own configuration, whose `columns` its selectors read."""

    report: LedgerReport
    config: Config


def compare(
    folders: Sequence[Path],
    inputs: Sequence[str],
    config: Config,
    plan: AuditPlan,
    threshold: float,
    *,
    ledger: LabelSource | None = None,
    out: Path | None = None,
) -> ReplicationReport:
    """With a `ledger`, it says what labels make of each phenomenon. In `out` it writes a finding for each."""
    histories, earlier = _histories(folders), pooled_earlier(out) if out else []
    labelled = labelled_findings(ledger.report, ledger.config) if ledger else []
    if "-" in inputs and (earlier or labelled):
        raise UserError("the corpus is read more than once here, so --corpus must be a file")
    runs = _runs(histories, inputs, config)
    report = replication(runs, threshold, plan.column_costs)
    groups = phenomena_of(runs, threshold) if ledger or out else []
    if ledger:
        hits = _hits([finding for finding, _ in labelled], ledger.config.columns, inputs, config)
        known = [LabelledSelection(finding.id, hits[finding.id], validity) for finding, validity in labelled]
        for phenomenon, group in zip(report["phenomena"], groups, strict=True):
            phenomenon["validation"] = validation(group, known, threshold)
        for name, arm in report["arms"].items():
            arm["validation"] = arm_validation([run for run in runs if run.arm == name], groups, known, threshold)
    if out:
        ids = write_pooled(out, groups, runs, histories, _hits(earlier, config.columns, inputs, config), threshold)
        for phenomenon, id in zip(report["phenomena"], ids, strict=True):
            phenomenon["written_as"] = id
    return report


def _bits(states: NDArray[np.uint8]) -> int:
    return int.from_bytes(np.packbits(states == HIT).tobytes())


def _hits(
    findings: Sequence[Finding], columns: Mapping[str, str], inputs: Sequence[str], config: Config
) -> dict[str, int]:
    if not findings:
        return {}
    states, _ = evaluate(Selectors(findings, columns), inputs, config)
    return {finding.id: _bits(own) for finding, own in zip(findings, states, strict=True)}


def _runs(histories: Mapping[str, History], inputs: Sequence[str], config: Config) -> list[AuditRun]:
    distinct = {saved["selector"]: saved["id"] for run in histories.values() for saved in run.findings.values()}
    selectors = Selectors([Finding(id=id, selector=sql) for sql, id in distinct.items()], config.columns)
    states, fingerprint = evaluate(selectors, inputs, config)
    facts = {}
    for selector, own, typed in zip(distinct, states, selectors.conditions.typed, strict=True):
        hits = _bits(own)
        columns = frozenset({str(field.path[0]).lower() for field in typed.fields} | typed.columns.keys())
        facts[selector] = hits, columns, bool(why_unusable(hits.bit_count(), len(own)))
    runs = []
    spelling: dict[tuple[str, str], str] = {}
    for name, history in histories.items():
        summary, setup = history.summary, history.summary.setup
        if setup.corpus != fingerprint:
            raise UserError(f"{name} audited other records than --corpus holds, or the same in another order")
        proposals = []
        for saved in history.findings.values():
            hits, columns, unusable = facts[saved["selector"]]
            if not hits and saved.get("status") != "unusable" and is_invariant(saved["assertion"]):
                continue  # An invariant that holds has found nothing that another run could find again.
            proposals.append(Proposal(saved["id"], saved["selector"], hits, saved["saved_at"], columns, unusable))
        # An MCP client often ends its server with a signal, which says nothing of the audit.
        finished = summary.calls > 0 if setup.driver == "mcp" else summary.status == "finished"
        used = summary.inspections
        arm = spelling.setdefault(("arm", name_key(setup.arm.name)), setup.arm.name)
        model = spelling.setdefault(("model", name_key(setup.model)), setup.model)
        runs.append(AuditRun(name, arm, model, setup.budget, used, tuple(proposals), summary.cost, finished))
    return runs


def _histories(folders: Sequence[Path]) -> dict[str, History]:
    """Each folder is a run, or a grid of runs."""
    found: dict[Path, History] = {}
    for folder in folders:
        inner = [folder] if (folder / TRACE).exists() else sorted(path.parent for path in folder.glob(f"*/{TRACE}"))
        runs = {path.resolve(): history for path in inner if (history := read_history(path))}
        if not runs:
            raise UserError(f"{folder} holds no audit; give the --out of `audit run`, `serve` or `grid`")
        found |= runs
    short = len({name_key(path.name) for path in found}) == len(found)
    return {path.name if short else str(path): history for path, history in found.items()}
