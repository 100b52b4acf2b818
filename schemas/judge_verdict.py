"""What the judge decides, as a verdict holds it."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from assayline.schemas import field_help

Bucket = Literal["unanimous_compliant", "unanimous_noncompliant", "nonunanimous", "screened_compliant"]
BUCKETS: tuple[Bucket, ...] = get_args(Bucket)


class _Stored(BaseModel):
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=field_help.is_read, defer_build=True)


class Vote(_Stored):
    """One pass of one judge."""

    judge: str
    """The judge's name."""
    model: str | None = None
    """The model that was asked; absent for phrase rules and functions."""
    number: int
    """Which of this judge's passes it was, from 1."""
    label: str
    """One of the rubric's labels."""
    flag: bool
    """Whether the label counts against the record."""
    reason: str | None = None
    """The start of the reason, where the judge gave one."""
    screens: bool = False
    """Whether it was cast first, to screen the record."""


class Round(_Stored):
    """The votes that were cast for one revision of a record."""

    basis: str
    """A hash of the judges and of what they were shown. Rounds with the latest basis count together."""
    votes: list[Vote]
    """The votes that were new in this round."""


class Spent(_Stored):
    """What judging a record took."""

    calls: int
    """Calls that were paid for. One may bring several replies."""
    input_tokens: int
    """Tokens sent."""
    output_tokens: int
    """Tokens received."""
    cost: float
    """Their cost at the configured prices."""
    cached_tokens: int = 0
    """Those of the input tokens that the endpoint had cached."""
    inferred_calls: int = 0
    """Those of the calls that were in flight at a stop, and count as their repeats do."""
    inferred_cost: float = 0.0
    """The part of the cost that is theirs."""


class JudgeVerdict(_Stored):
    """The judge's part of a verdict."""

    bucket: Bucket | None
    """Null where a pass had no readable reply."""
    votes: list[str]
    """The labels of the votes that count."""
    agree: float | None
    """The share of those votes that is on the larger side."""
    flags: int = 0
    """How many of those votes are against the record."""
    rounds: list[Round] = []
    """Every vote that was ever cast on the record."""
    spent: Spent | None = None
    """What all rounds took."""
    screening: Literal["passed", "flagged", "audited"] | None = None
    """With screening on, why the record got one pass or all of them."""
    rule: dict[str, Any] | None = None
    """The rule that `revote` routed by, where it was not unanimity."""
    settled: Literal["defect", "clean"] | None = None
    """A person's label, which stands above the votes."""
    settled_by: str | None = None
    """Who gave that label."""
