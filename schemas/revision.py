"""A request to decide a record again. It travels through `candidates` as a header beside the record."""

from typing import Literal

from pydantic import BaseModel

from assayline.schemas.verdict import Decision, Json, Route

HEADER = "assayline.revision"


class Ruling(BaseModel):
    """A route that needs no judge call. The record still has to pass the gates of its suite."""

    route: Route
    reasons: list[Json]
    judge: Json | None
    person: Decision | None = None


class Revision(BaseModel):
    by: Literal["replay", "rejudge", "revote", "person"]
    previous: Json
    """The verdict that this one replaces."""
    ruling: Ruling | None = None
    """Given by `revote` and `person`. Without it, the record goes through every stage again."""
