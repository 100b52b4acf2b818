"""What a ledger's labels say of the findings that audits proposed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from assayline.agents.auditor.evaluation.replication import AuditRun, Proposed, jaccard
from assayline.agents.auditor.evaluation.reports import ArmValidation, ByLabels, Validation
from assayline.ledger.report.shape import FindingReport, LedgerReport
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError

_OF_STATUS: Mapping[str, ByLabels] = {"accepted": "validated", "unsure": "unsure", "rejected": "rejected"}
_BEST_FIRST: tuple[ByLabels, ...] = get_args(ByLabels)
_UNKNOWN: Validation = {"validity": "unknown", "finding": None, "jaccard": None}


@dataclass(frozen=True, slots=True)
class LabelledSelection:
    """A finding of the ledger that has labels, and the documents of the audited corpus that it selects."""

    id: str
    hits: int
    validity: ByLabels


def labelled_findings(ledger: LedgerReport, config: Config) -> list[tuple[Finding, ByLabels]]:
    return [
        (_as_counted(id, found, config), _OF_STATUS[found["status"]])
        for id, found in ledger["findings"].items()
        if found["selector"] and found["status"] in _OF_STATUS
    ]


def _as_counted(id: str, found: FindingReport, config: Config) -> Finding:
    """The ledger keeps only the start of a long selector, so the whole of one comes from the configuration."""
    selector = found["selector"] or ""
    if not selector.endswith("..."):
        return Finding.model_construct(id=id, selector=selector, scope=found["scope"])
    for finding in load_findings(config):
        if finding.id == id and Selectors([finding], config.columns).series == [found["series"]]:
            return finding
    raise UserError(f"the ledger has only the start of the selector of {id}; give its configuration with -c")


def validation(group: Iterable[Proposed], labelled: Sequence[LabelledSelection], threshold: float) -> Validation:
    """The best verdict on any of these proposals. No chain of pairs carries a label to a selector far from it."""
    verdicts = (_closest(hits, labelled, threshold) for hits in dict.fromkeys(proposal.hits for _, proposal in group))
    return min(verdicts, key=lambda verdict: (_BEST_FIRST.index(verdict["validity"]), -(verdict["jaccard"] or 0)))


def _closest(hits: int, labelled: Sequence[LabelledSelection], threshold: float) -> Validation:
    ranked = sorted(labelled, key=lambda known: _BEST_FIRST.index(known.validity))
    overlaps = ((jaccard(hits, known.hits) or 0.0, known) for known in ranked)
    overlap, known = max(overlaps, key=lambda pair: pair[0], default=(0.0, None))
    if known is None or overlap < threshold:
        return _UNKNOWN
    return {"validity": known.validity, "finding": known.id, "jaccard": overlap}


def arm_validation(
    runs: Sequence[AuditRun],
    phenomena: Sequence[Sequence[Proposed]],
    labelled: Sequence[LabelledSelection],
    threshold: float,
) -> ArmValidation:
    """Each phenomenon counts once, by the selectors that these runs wrote for it."""

    def validities(some: Sequence[AuditRun]) -> list[ByLabels]:
        names = {run.name for run in some}
        groups = ([pair for pair in group if pair[0].name in names] for group in phenomena)
        return [validation(group, labelled, threshold)["validity"] for group in groups if group]

    together = validities(runs)
    each = [validities([run]).count("validated") for run in runs if run.finished]
    return {
        "validated": together.count("validated"),
        "unsure": together.count("unsure"),
        "rejected": together.count("rejected"),
        "unknown": together.count("unknown"),
        "validated_per_run": sum(each) / len(each) if each else None,
    }
