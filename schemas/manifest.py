"""What an export held, and all that is needed to make the same bytes again."""

from typing import Literal

from assayline.schemas.formats import FieldName, Format
from assayline.schemas.verdict import Route, Stored


class Selection(Stored):
    route: Route
    file_format: Literal["jsonl", "parquet"]
    verdicts: bool
    """Whether each record comes in its envelope."""
    where: str | None
    format: Format
    """With `fields` and `columns`, what the names in `where` meant."""
    fields: dict[FieldName, str]
    columns: dict[str, str]


class Manifest(Stored):
    version: Literal[1]
    pipeline: str
    store: str
    """Tells this pipeline from another of the same name."""
    selection: Selection
    start_offsets: dict[str, dict[int, int]]
    end_offsets: dict[str, dict[int, int]]
    """For each log and partition: a Kafka offset, or a position in a file."""
    configs: list[str]
    """The hashes of the configurations that decided these records."""
    count: int
    sha256: str
