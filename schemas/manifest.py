"""What an export held, and all that is needed to make the same bytes again."""

from typing import Literal

from assayline.schemas.formats import FieldName, FieldSource, Format
from assayline.schemas.verdict import Route, Stored


class Selection(Stored):
    """Which records an export holds, and in what form."""

    route: Route
    """The route that they come from."""
    file_format: Literal["jsonl", "parquet", "harbor"]
    """The kind of file, or `harbor` for a folder of tasks."""
    verdicts: bool
    """Whether each record comes in its envelope."""
    where: str | None
    """The condition that chose among them."""
    format: Format
    """With `fields` and `columns`, what the names in `where` meant."""
    fields: dict[FieldName, FieldSource]
    """Our field: its path in the records, or several that are joined."""
    columns: dict[str, str]
    """More columns: a name and its SQL expression."""
    runs: list[str] = []
    """The runs that they are of, or any if it is empty."""
    crawls: list[str] = []
    """The crawls that they are of, or any if it is empty."""


class AppliedFinding(Stored):
    """A finding, as an export evaluated it."""

    id: str
    """Its name."""
    series: str
    """Its version in the ledger."""
    selector: str
    """The condition that is true for a hit."""
    scope: str | None
    """The records that it looks at."""
    action: Literal["count", "quarantine"]
    """Whether a hit is quarantined."""


class RemovedFinding(AppliedFinding):
    """A finding whose hits were left out."""

    status: str
    """What the ledger made of it at the time: `established`, or its status."""
    removed: int = 0
    """Its hits among the records that would have been written. A record can be a hit of several findings."""
    nulls: int = 0
    """The records, of those that would have been written, on which its selector gave NULL. NULL removes nothing."""


class Range(Stored):
    """A figure with its 95% interval."""

    estimate: float | None
    """None where some hits are unlabelled. The ends then allow for any answer on those."""
    low: float
    """The interval's low end."""
    high: float
    """The interval's high end."""


class Without(Stored):
    """What `--without` left out, and at what cost."""

    findings: list[RemovedFinding]
    """The findings whose hits were left out."""
    columns: dict[str, str]
    """The columns that their selectors could read."""
    removed: int
    """How many records were left out, each counted once."""
    kept_with_nulls: int
    """How many records were written though one of the selectors gave NULL."""
    hits: int
    """How many records on any route are hits, each counted once."""
    precision: Range | None
    """The share of defects among the hits of all the findings together, if any is labelled."""
    good_hits: Range
    """How many of `hits` are expected to be good."""
    good_lost: Range
    """How many of `removed` are expected to be good."""
    borrowed: bool
    """Whether the estimate in `good_lost` takes the precision of all hits for only a part of them."""


class ScannedFile(Stored):
    """An input of a scan."""

    location: str
    """Where it was read."""
    fingerprint: str | None
    """The hash of its content that the scan noted, if it did."""


class Scanned(Stored):
    """Where the records of a scan came from."""

    inputs: list[ScannedFile]
    """The files that were read again, in order."""
    findings: list[AppliedFinding]
    """The findings that gave each record its route and its verdict."""
    columns: dict[str, str]
    """The columns that their selectors could read."""


class Manifest(Stored):
    """The description that is written beside an export."""

    version: Literal[1, 2, 3, 4]
    """The version of this format. From 2 on, Parquet reads back as the same records. 3 has `scan` or `without`.

    4 has `runs` or `crawls`.
    """
    pipeline: str
    """The pipeline's name."""
    store: str
    """Tells this pipeline from another of the same name."""
    selection: Selection
    """Which records were exported."""
    start_offsets: dict[str, dict[int, int]]
    """Where reading began, for each log and partition."""
    end_offsets: dict[str, dict[int, int]]
    """For each log and partition: a Kafka offset, or a position in a file."""
    configs: list[str]
    """The hashes of the configurations that decided these records."""
    count: int
    """How many records were written."""
    sha256: str
    """The checksum of the export."""
    scan: Scanned | None = None
    """For the export of a scan, which has inputs in place of offsets."""
    without: Without | None = None
    """For an export with `--without`."""
