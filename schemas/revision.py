"""A request to decide a record again. It travels through `candidates` as a header beside the record."""

from typing import Literal, Self

import xxhash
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

    def header(self, store_id: str) -> bytes:
        body = self.model_dump_json().encode()
        return _stamp(store_id, body) + b" " + body

    @classmethod
    def from_header(cls, header: bytes, store_id: str) -> Self | None:
        """None unless this pipeline wrote it. One copied from another would replace a stranger of the same uid."""
        stamp, _, body = header.partition(b" ")
        return cls.model_validate_json(body) if stamp == _stamp(store_id, body) else None


def _stamp(store_id: str, body: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(store_id.encode() + body).encode()
