"""A finding: a SQL condition that selects a kind of defect."""

from typing import Literal

from assayline.schemas.base import Location, Settings


class Finding(Settings):
    id: str
    selector: str
    assertion: str | None = None
    action: Literal["count", "quarantine"] = "count"


FindingSource = Finding | Location
