"""What a profile holds. This is the shape of `profile --json`."""

from typing import Literal, NotRequired, TypedDict

from assayline.schemas.formats import FieldName, FieldSource

GroupKind = Literal["sites", "hosts", "urls", "templates", "lines", "duplicates", "languages", "detected", "lengths"]


class ProfileRow(TypedDict):
    """The documents that one selector matches."""

    name: str
    selector: str
    documents: int
    share: float
    hosts: int
    """How many different hosts they are on."""
    estimate: NotRequired[bool]
    """Set where a sample was counted. `documents` is then scaled up, and `hosts` are those of the sample."""


class RiseRow(ProfileRow):
    """A group whose share of one crawl is far above its share of the crawls before."""

    kind: GroupKind
    crawl: str
    in_crawl: int
    crawl_size: int
    before: int
    before_size: int
    p: float
    """By Fisher's one-sided test, times the number of comparisons."""


class Profile(TypedDict):
    documents: int
    hosts: int
    crawls: int
    sampled: int
    """How many documents were searched for lines, templates and URL patterns. Counts are of all documents."""
    rose: list[RiseRow]
    groups: dict[GroupKind, list[ProfileRow]]


class CorpusProfile(Profile):
    unreadable: int
    """Records that are left out, as they are from a finding's denominator."""
    first_unreadable: str | None
    fields: dict[FieldName, FieldSource]
    """What the configuration needs under `fields`, beyond what it has, for the selectors to count the same."""
