"""The stored form of a ledger event: one JSON object with a `version` and a `type`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NotRequired, TypedDict, TypeVar, Unpack, overload

import orjson

from assayline.schemas.dumping import tight_json
from assayline.schemas.envelope import check_version
from assayline.schemas.errors import UserError
from assayline.schemas.label_events import CorrectionEvent, DrawEvent, DrawnEvent, LabelsEvent, MarksEvent
from assayline.schemas.verdict import Json

VERSION = 1
MAX_EVENT_BYTES = 500_000
"""Half of what a Kafka broker takes by default."""

EventType = Literal[
    "counts", "samples", "findings", "config", "expect", "close", "clustering", "incident", "withdrawn",
    "alerted", "ack", "repin", "draw", "drawn", "labels", "correction", "erased", "sample_of",
    "patterns_cleared", "backfilled", "recounted", "marks", "snapshot",
]  # fmt: skip
T = TypeVar("T")


SampledRecord = tuple[str, str, str, str | None, int, bool, list[tuple[str, str, str]], str | None]
"""A record's text key, crawl, id, pattern and words, whether it is a hit, each pool's kind, series and rank, and its
host. Older logs lack the host."""


class CountsEvent(TypedDict):
    """Amounts to add to the table."""

    at: float
    plans: dict[str, str]
    """The series of each plan, with commas between."""
    sums: Sequence[tuple[str, str, dict[str, int]]]
    """Each is a section of the table, a name in it, and the amount for each cell."""


class SamplesEvent(TypedDict):
    """Records that enter or leave the pools that labels are drawn from."""

    records: Sequence[SampledRecord]


class SeriesDefinition(TypedDict):
    """One version of a finding."""

    series: str
    id: str
    selector: str
    description: str | None
    assertion: str | None
    scope: str
    action: Literal["count", "quarantine"]
    whole_corpus: bool
    question: NotRequired[str | None]
    guidelines: NotRequired[str | None]
    found_in_runs: NotRequired[list[str]]
    audit_runs: NotRequired[int | None]


class FindingsEvent(TypedDict):
    """The findings in force, and hashes of the ids of the records that their auditor read."""

    findings: list[SeriesDefinition]
    inspected: list[str]


class ConfigEvent(TypedDict):
    """The configuration that decides from here on."""

    hash: str


class SampleOfEvent(TypedDict):
    """The size of the corpus that the records are a uniform sample of."""

    size: int


class BackfilledEvent(TypedDict):
    """How many of the records that a backfill met could not be read, and so are counted on no finding."""

    unreadable: int


class CrawlPatterns(TypedDict):
    """The patterns of one crawl that was backfilled without the rest."""

    plan: str
    records: int
    hits: int
    patterns: dict[str, int]
    """If they add up to less than `hits`, there was no room for the others."""
    over: list[str]
    """The plans that its records were counted under before, whose patterns still include them."""


class RecountedEvent(TypedDict):
    """Replaces what is kept of these crawls. A backfill of all records removes it, with null."""

    crawls: dict[str, CrawlPatterns | None]
    plans: dict[str, str]


class ExpectEvent(TypedDict):
    """A crawl's declared size."""

    crawl: str
    size: int


class CloseEvent(TypedDict):
    """Crawls that have ended. One that was closed for being idle has its size at that time."""

    crawls: dict[str, int | None]


class ClusteringEvent(TypedDict):
    """For a crawl and a series, the hits and the sum over hosts of their hits squared."""

    sums: Sequence[tuple[str, str, int, float]]


class Incident(TypedDict):
    """A crawl in which a finding has more hits than the guard allows."""

    id: str
    finding: str
    series: str
    crawl: str
    kind: Literal["jump", "above_reference"]
    hits: int
    records: int
    prevalence: float
    limit: float
    opened: float


class WithdrawnEvent(TypedDict):
    """An incident that the counts no longer bear out."""

    id: str
    at: float


class AlertedEvent(TypedDict):
    """An incident that the webhook has been told of."""

    id: str


class AckEvent(TypedDict):
    """An incident that a person has acknowledged."""

    id: str
    note: str | None
    at: float


class RepinEvent(TypedDict):
    """The crawls up to this one are the series' new normal."""

    series: str
    crawl: str


class ErasedEvent(TypedDict):
    """The keys of sampled texts that were erased."""

    docs: Mapping[str, str | None]
    """Each with the hash of its record's id. Release 0.1.0 wrote none."""


class SnapshotEvent(TypedDict):
    """One part of a copy of the table. It changes nothing, and counts only once the state points to it."""

    id: str
    part: int
    data: str


@overload
def encode(type: Literal["counts"], **fields: Unpack[CountsEvent]) -> bytes: ...
@overload
def encode(type: Literal["samples"], **fields: Unpack[SamplesEvent]) -> bytes: ...
@overload
def encode(type: Literal["findings"], **fields: Unpack[FindingsEvent]) -> bytes: ...
@overload
def encode(type: Literal["config"], **fields: Unpack[ConfigEvent]) -> bytes: ...
@overload
def encode(type: Literal["expect"], **fields: Unpack[ExpectEvent]) -> bytes: ...
@overload
def encode(type: Literal["close"], **fields: Unpack[CloseEvent]) -> bytes: ...
@overload
def encode(type: Literal["clustering"], **fields: Unpack[ClusteringEvent]) -> bytes: ...
@overload
def encode(type: Literal["incident"], **fields: Unpack[Incident]) -> bytes: ...
@overload
def encode(type: Literal["withdrawn"], **fields: Unpack[WithdrawnEvent]) -> bytes: ...
@overload
def encode(type: Literal["alerted"], **fields: Unpack[AlertedEvent]) -> bytes: ...
@overload
def encode(type: Literal["ack"], **fields: Unpack[AckEvent]) -> bytes: ...
@overload
def encode(type: Literal["repin"], **fields: Unpack[RepinEvent]) -> bytes: ...
@overload
def encode(type: Literal["draw"], **fields: Unpack[DrawEvent]) -> bytes: ...
@overload
def encode(type: Literal["drawn"], **fields: Unpack[DrawnEvent]) -> bytes: ...
@overload
def encode(type: Literal["labels"], **fields: Unpack[LabelsEvent]) -> bytes: ...
@overload
def encode(type: Literal["marks"], **fields: Unpack[MarksEvent]) -> bytes: ...
@overload
def encode(type: Literal["correction"], **fields: Unpack[CorrectionEvent]) -> bytes: ...
@overload
def encode(type: Literal["erased"], **fields: Unpack[ErasedEvent]) -> bytes: ...
@overload
def encode(type: Literal["sample_of"], **fields: Unpack[SampleOfEvent]) -> bytes: ...
@overload
def encode(type: Literal["backfilled"], **fields: Unpack[BackfilledEvent]) -> bytes: ...
@overload
def encode(type: Literal["recounted"], **fields: Unpack[RecountedEvent]) -> bytes: ...
@overload
def encode(type: Literal["snapshot"], **fields: Unpack[SnapshotEvent]) -> bytes: ...
@overload
def encode(type: Literal["patterns_cleared"]) -> bytes: ...
def encode(type: EventType, **fields: object) -> bytes:
    return tight_json({"version": VERSION, "type": type, **fields})


def encode_split(items: Sequence[T], make: Callable[[Sequence[T]], bytes]) -> Iterator[bytes]:
    """One event for `items`, or as many as it takes to keep each within the limit."""
    event = make(items)
    if len(event) <= MAX_EVENT_BYTES or len(items) <= 1:
        yield event
        return
    step = max(1, int(0.8 * len(items) * MAX_EVENT_BYTES / len(event)))
    for start in range(0, len(items), step):
        yield from encode_split(items[start : start + step], make)


def decode(raw: bytes) -> Json:
    """The stored object. Its `type` says which of the classes above describes its other fields."""
    try:
        event: Json = orjson.loads(raw)
        version = event["version"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"the ledger log holds something that is not an event: {raw[:60]!r}") from None
    check_version(version, VERSION, "the ledger log")
    return event
