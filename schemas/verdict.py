"""The verdict, and the envelope that carries it with its record on all three routes.

The agents build plain dictionaries, since a model per record would cost more than the rest of the pipeline
together; the `...Dict` types describe those. The models are for readers and for the JSON Schema. A test holds the
two together.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast, get_args

from pydantic import BaseModel, ConfigDict

from assayline.schemas import field_help
from assayline.schemas.judge_verdict import Bucket, JudgeVerdict

VERSION = 1
Route = Literal["accepted", "quarantine", "nonunanimous"]
ROUTES: tuple[Route, ...] = get_args(Route)
Json = dict[str, Any]
"""A JSON object that may hold anything, such as a producer's record."""
RevisedBy = Literal["replay", "rejudge", "revote", "person"]
PersonLabel = Literal["defect", "clean"]
ScreeningOutcome = Literal["passed", "flagged", "audited"]


class ReasonDict(TypedDict):
    """Why a record was not accepted. Further keys give measured values and limits."""

    code: str
    """The gate's name, a dot and the cause, such as `novelty.overlap`."""
    message: str
    """The cause in words, for a person."""


class VoteDict(TypedDict):
    """One pass of one judge."""

    judge: str
    """The judge's name."""
    model: NotRequired[str]
    """The model that was asked; absent for phrase rules and functions."""
    number: int
    """Which of this judge's passes it was, from 1."""
    label: str
    """One of the rubric's labels."""
    flag: bool
    """Whether the label counts against the record."""
    reason: NotRequired[str]
    """The start of the reason, where the judge gave one."""
    screens: NotRequired[bool]
    """Whether it was cast first, to screen the record."""


class RoundDict(TypedDict):
    """The votes that were cast for one revision of a record."""

    basis: str
    """A hash of the judges and of what they were shown. Rounds with the latest basis count together."""
    votes: list[VoteDict]
    """The votes that were new in this round."""


class SpentDict(TypedDict):
    """What judging a record took."""

    calls: int
    """Calls that were paid for. One may bring several replies."""
    input_tokens: int
    """Tokens sent, as the endpoint counted them."""
    output_tokens: int
    """Tokens received, as the endpoint counted them."""
    cost: float
    """Their cost at the configured prices."""
    cached_tokens: NotRequired[int]
    """Those of the input tokens that the endpoint had cached; absent if none."""
    inferred_calls: NotRequired[int]
    """Those of the calls that were in flight at a stop, and count as their repeats do; absent if none."""
    inferred_cost: NotRequired[float]
    """The part of the cost that is theirs."""


class RuleDict(TypedDict):
    """How `revote` routed by the votes, where that was not by unanimity."""

    max_flags: int
    """Accept with at most so many votes against."""
    min_flags: int | None
    """Quarantine with at least so many votes against."""
    min_votes: int
    """Accept only with at least so many votes."""
    judges: list[str]
    """Count only these judges, or all if it is empty."""


class JudgeDict(TypedDict):
    """The judge's part of a verdict."""

    bucket: Bucket | None
    """None where a pass had no readable reply."""
    votes: list[str]
    """The labels of the votes that count."""
    agree: float | None
    """The share of those votes that is on the larger side."""
    flags: int
    """How many of those votes are against the record."""
    rounds: list[RoundDict]
    """Every vote that was ever cast on the record."""
    spent: SpentDict
    """What all rounds took."""
    screening: NotRequired[ScreeningOutcome]
    """With screening on, why the record got one pass or all of them."""
    rule: NotRequired[RuleDict]
    """The rule that `revote` routed by, where it was not unanimity."""
    settled: NotRequired[PersonLabel]
    """A person's label, which stands above the votes."""
    settled_by: NotRequired[str]
    """Who gave that label."""


class DecisionDict(TypedDict):
    """A person's decision on a record that the judge split on."""

    label: PersonLabel
    """What the person found."""
    annotator: str
    """The person's name."""


class VerdictDict(TypedDict):
    """All that was decided about one revision of one record."""

    version: int
    """The version of this format."""
    id: str
    """The producer's id, which need not be unique."""
    uid: str
    """Unique in the pipeline, and the same in every revision."""
    revision: int
    """0 at first; each replay, revote or decision raises it. The highest stands."""
    route: Route
    """The output that the record goes to."""
    crawl: str
    """The crawl that the ledger counts the record under."""
    run_id: str
    """The producer's run."""
    reasons: list[ReasonDict]
    """Why it was not accepted."""
    gates: dict[str, Json]
    """Each gate's measurements, which are the gate's own to choose, or `{"skipped": true}`."""
    findings: Sequence[str]
    """The findings whose selectors matched."""
    judge: JudgeDict | None
    """None where no judge ran."""
    source: str
    """Where the record came from: a file and line, or a topic, partition and offset."""
    config: str
    """The hash of the configuration that decided."""
    revised_by: NotRequired[RevisedBy]
    """What asked for this revision; absent from the first."""
    person: NotRequired[DecisionDict]
    """Present where a person's decision made this revision."""


class Stored(BaseModel):
    """A model of something stored. It keeps keys that it does not know."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=field_help.is_read, defer_build=True)


class Reason(Stored):
    """Why a record was not accepted. Further keys give measured values and limits."""

    code: str
    """The gate's name, a dot and the cause, such as `novelty.overlap`."""
    message: str
    """The cause in words."""


class Decision(Stored):
    """A person's decision on a record that the judge split on."""

    label: Literal["defect", "clean"]
    """What the person found."""
    annotator: str
    """The person's name."""


class Verdict(Stored):
    """All that was decided about one revision of one record."""

    version: Literal[1]
    """The version of this format."""
    id: str
    """The producer's id, which need not be unique."""
    uid: str
    """Unique in the pipeline, and the same in every revision."""
    revision: int
    """0 at first; each replay, revote or decision raises it. The highest stands."""
    route: Route
    """The output that the record goes to."""
    crawl: str
    """The crawl that the ledger counts the record under."""
    run_id: str
    """The producer's run."""
    reasons: list[Reason]
    """Why it was not accepted."""
    gates: dict[str, Json]
    """Each gate's measurements, or `{"skipped": true}`."""
    findings: list[str]
    """The findings whose selectors matched."""
    judge: JudgeVerdict | None
    """Null where no judge ran."""
    source: str
    """Where the record came from: a file and line, or a topic, partition and offset."""
    config: str
    """The hash of the configuration that decided."""
    revised_by: Literal["replay", "rejudge", "revote", "person"] | None = None
    """What asked for this revision; absent from the first."""
    person: Decision | None = None
    """Present where a person's decision made this revision."""


class Envelope(Stored):
    """One message of a route."""

    verdict: Verdict
    """What was decided."""
    record: Json | None
    """The producer's record; null where the bytes are not a JSON object."""
    raw_base64: str | None = None
    """The producer's bytes, where `record` is null."""


def reason(code: str, message: str, **details: object) -> ReasonDict:
    """A reason to reject a record. `details` are stored beside the code and the message, so they must be JSON."""
    # A TypedDict cannot declare that it allows further keys.
    return cast(ReasonDict, {"code": code, "message": message, **details})
