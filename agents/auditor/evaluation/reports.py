"""What `audit compare` and `audit controls` report. These are the shapes of their `--json` output."""

from typing import Literal, NotRequired, TypedDict

from assayline.ledger.stats import Share

SaturationVerdict = Literal["budget-limited", "reproducible", "not reproducible", "too few runs to tell"]
ByLabels = Literal["validated", "unsure", "rejected", "unknown"]


class Credit(TypedDict):
    """A finding, and the run that proposed it."""

    run: str
    arm: str
    model: str
    finding: str


class Discovery(TypedDict):
    """How many of some runs found a phenomenon."""

    found: int
    runs: int
    rate: Share | None


class BudgetDiscovery(Discovery):
    budget: int


class Saturation(TypedDict):
    """Whether a larger budget finds a phenomenon more often."""

    verdict: SaturationVerdict
    p_value: float | None
    budgets: list[BudgetDiscovery]


class Validation(TypedDict):
    """What labels say, and the ledger's finding that has them."""

    validity: ByLabels
    finding: str | None
    jaccard: float | None


class ArmValidation(TypedDict):
    """An arm's phenomena, by what labels say of them."""

    validated: int
    unsure: int
    rejected: int
    unknown: int
    validated_per_run: float | None


class Phenomenon(TypedDict):
    """Findings that select much the same documents."""

    name: str
    documents: int
    lowest_jaccard: float
    credit: Credit
    findings: list[Credit]
    discovery: Discovery
    by_arm: dict[str, Discovery]
    by_model: dict[str, Discovery]
    saturation: dict[str, Saturation]
    validation: NotRequired[Validation]
    written_as: NotRequired[str | None]
    """The id of its finding in `--out`."""


class PairOverlap(TypedDict):
    a: str
    b: str
    jaccard: float | None


class Overlaps(TypedDict):
    mean: float | None
    pairs: list[PairOverlap]


class SelectorCredit(TypedDict):
    selector: str
    credit: Credit
    runs: int


class BudgetUse(TypedDict):
    budget: int
    runs: int
    share_used: float | None
    phenomena_per_run: float


class ArmReport(TypedDict):
    """What the runs of one arm found, and what they cost."""

    runs: int
    phenomena: int
    phenomena_credited: int
    phenomena_alone: int
    selectors_credited: int
    jaccard: float | None
    budgets: list[BudgetUse]
    model_cost: float | None
    column_costs: dict[str, float]
    cost: float | None
    validation: NotRequired[ArmValidation]


class ReplicationReport(TypedDict):
    threshold: float
    runs: int
    unfinished: list[str]
    phenomena: list[Phenomenon]
    unusable: list[Credit]
    jaccard: dict[Literal["runs", "models"], Overlaps]
    selectors: list[SelectorCredit]
    arms: dict[str, ArmReport]


class Caught(TypedDict):
    """How many of a group of documents were selected."""

    hits: int
    of: int
    rate: Share | None


class PlantRecall(TypedDict):
    recall_on_plants: Caught
    recall_beyond_chance: float
    """The share of the plants that were caught beyond what the hit rate on the others gives. The goal is for this."""
    recall_on_unread_plants: Caught
    by_kind: dict[str, Caught]
    beyond_chance_by_kind: dict[str, float]
    hit_rate_on_others: Caught


class FindingRecall(PlantRecall):
    status: Literal["usable", "unusable"]
    why: str | None


class ControlsReport(TypedDict):
    documents: int
    goal: float
    goal_met: bool
    suite: PlantRecall
    """All usable findings together."""
    findings: dict[str, FindingRecall]
