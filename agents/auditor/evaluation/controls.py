"""How many planted defects the findings catch. This is recall on the plants, and on nothing else."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from assayline.agents.auditor.corpus.documents import Fingerprint, batches
from assayline.agents.auditor.evaluation.reports import (
    Caught,
    ControlsReport,
    FindingRecall,
    PlantRecall,
)
from assayline.agents.auditor.journal import FINDINGS, TRACE
from assayline.agents.crawls import with_crawls
from assayline.ledger.selectors.assertions import is_invariant
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.ledger.selectors.marks import HIT, NULL, OUTSIDE
from assayline.ledger.stats import share
from assayline.schemas.config.audit import Answers, PlantKind
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.config.yaml_files import load_yaml
from assayline.schemas.errors import UserError
from assayline.schemas.formats import Data
from assayline.schemas.record import Parser
from assayline.streams.files.inputs import read_records

GOAL = 0.8
LUCK = 0.001
"""A catch that picking documents blindly gives at least this often counts for nothing."""
Mask = NDArray[np.bool_]


def why_unusable(hits: int, evaluated: int, assertion: str | None = None, nulls: int = 0) -> str | None:
    """An invariant that holds is meant to match nothing. One that was NULL for every record was not measured."""
    if not hits and nulls < evaluated and is_invariant(assertion):
        return None
    return "matches nothing" if not hits else "matches everything" if hits == evaluated else None


def evaluate(selectors: Selectors, inputs: Sequence[str], config: Config) -> tuple[NDArray[np.uint8], str]:
    """A row of states for each selector, just as `scan` gets them, and the corpus's fingerprint."""
    fingerprint = Fingerprint()

    def rows() -> Iterator[list[Data]]:
        for batch in batches(with_crawls(config, read_records(inputs, Parser(config.format, config.fields)))):
            fingerprint.add(batch)
            yield [record.data for record in batch]

    if not selectors.findings:
        return np.empty((0, sum(map(len, rows()))), np.uint8), str(fingerprint)
    return selectors.conditions.over_corpus(rows()).T, str(fingerprint)


def _findings_at(path: Path) -> list[Finding]:
    return load_findings(Config(findings=(str(path / FINDINGS if (path / TRACE).exists() else path),)))


def controls(sources: Sequence[Path], inputs: Sequence[str], answer_file: Path, config: Config) -> ControlsReport:
    answers = load_yaml(answer_file, Answers)
    named = [(path, finding) for path in dict.fromkeys(sources) for finding in _findings_at(path)]
    findings = [finding for _, finding in named]
    states, fingerprint = evaluate(Selectors(findings, config.columns), inputs, config)
    if fingerprint != answers.corpus:
        raise UserError(f"{answer_file} is for another corpus; give the copy that `audit plant` wrote with it")
    size = states.shape[1]
    kinds = {
        kind: np.isin(np.arange(size), rows)
        for kind in get_args(PlantKind)
        if (rows := [plant.row for plant in answers.plants if plant.kind == kind])
    }
    read = set().union(*(finding.inspected_ids() for finding in findings))
    unread = np.isin(np.arange(size), [plant.row for plant in answers.plants if plant.id not in read])
    reports: dict[str, FindingRecall] = {}
    suite = np.zeros(size, np.bool_)
    ids = [finding.id for finding in findings]
    for (path, finding), own in zip(named, states, strict=True):
        hits = own == HIT
        evaluated, nulls = int(np.count_nonzero(own != OUTSIDE)), int(np.count_nonzero(own == NULL))
        why = why_unusable(int(hits.sum()), evaluated, finding.assertion, nulls)
        if not why:
            suite |= hits
        name = finding.id if ids.count(finding.id) == 1 else f"{path}:{finding.id}"
        reports[name] = {"status": "unusable" if why else "usable", "why": why, **_rates(hits, kinds, unread)}
    whole = _rates(suite, kinds, unread)
    met = whole["recall_beyond_chance"] >= GOAL
    return {"documents": size, "goal": GOAL, "goal_met": met, "suite": whole, "findings": reports}


def _rates(hits: Mask, kinds: dict[str, Mask], unread: Mask) -> PlantRecall:
    def among(group: Mask) -> Caught:
        caught, size = int(np.count_nonzero(hits & group)), int(np.count_nonzero(group))
        return {"hits": caught, "of": size, "rate": share(caught, size)}

    planted = np.logical_or.reduce(list(kinds.values()))
    everywhere, others = among(planted), among(~planted)
    by_kind = {kind: among(group) for kind, group in kinds.items()}
    # Each kind stands alone, or the kinds that were really found would vouch for luck on another.
    earned = {kind: beyond_chance(caught, others) for kind, caught in by_kind.items()}
    return {
        "recall_on_plants": everywhere,
        "recall_beyond_chance": float(sum(earned.values()) / everywhere["of"]),
        "recall_on_unread_plants": among(unread),
        "by_kind": by_kind,
        "beyond_chance_by_kind": {kind: float(count / by_kind[kind]["of"]) for kind, count in earned.items()},
        "hit_rate_on_others": others,
    }


def beyond_chance(plants: Caught, others: Caught) -> Fraction:
    """How many plants were caught for their defect, if the rest were hit as often as other documents are."""
    from scipy.stats import hypergeom

    documents, hits = plants["of"] + others["of"], plants["hits"] + others["hits"]
    if not plants["hits"] or hypergeom.sf(plants["hits"] - 1, documents, hits, plants["of"]) >= LUCK:
        return Fraction(0)
    chance = Fraction(others["hits"], others["of"])
    return (plants["hits"] - chance * plants["of"]) / (1 - chance)
