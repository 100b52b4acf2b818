"""A record on its way through the agents."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from assayline.schemas.envelope import pack
from assayline.schemas.errors import BadRecord
from assayline.schemas.harbor import FIELD, HarborTask
from assayline.schemas.record import DEFAULT, Parser, Record, hash_of
from assayline.schemas.revision import Revision
from assayline.schemas.verdict import VERSION, ReasonDict, Route, VerdictDict, reason
from assayline.schemas.waits import Effort
from assayline.streams.store import Entry, Headers, Message

if TYPE_CHECKING:
    import asyncio

    from assayline.agents.member import Member
    from assayline.ledger.selectors.marking import Marks
    from assayline.streams.waiting import Delivery

SOURCE_HEADER = "assayline.source"
SCREENED_HEADER = "assayline.screened"
SKIPPED = {"skipped": True}
DECIDED_LATER = ("judge.", "person.", "novelty.", "coverage.duplicate_signature")
"""The reason codes of the stages after the screen."""
Packed = tuple[Route, Message]
"""An output, and the route that it goes to."""


class Candidate:
    """Most candidates need only what the constructor sets, so the rest are class defaults."""

    marks: "Marks | None" = None
    """What the selectors made of it. None for unreadable bytes and for revisions."""
    revision: Revision | None = None
    """The request to decide it again, if it has been decided before."""
    previous: VerdictDict | None = None
    """The verdict that this one replaces."""
    member: "Member | None" = None
    """Set when this lane is to compare it with its suite."""
    forward_to: int | None = None
    """The shard that owns its suite, when that is not this lane."""
    is_bad_task = False
    """Set for a Harbor task that cannot be read whole. What a gate said of it would be wrong."""
    unjudged = False
    """Set while it would need votes to be accepted."""
    duplicate: "Candidate | None" = None
    """The similar record that is ahead of it with the judge."""
    spared = False
    """Set when a similar record was accepted, or has passed the judge, so that it needs no votes."""
    outcome: "asyncio.Future[bool] | None" = None
    """Whether it passed the judge, for similar records behind it."""
    effort: Effort
    """The work of the step that it is waiting for."""
    delivery: "Delivery | None" = None
    """Set once it has been too slow for its batch."""
    cache_keys: Sequence[str] = ()
    """The keys of its paid votes, which are forgotten once its verdict is committed."""

    def __init__(self, entry: Entry, headers: Headers, record: Record | None, verdict: VerdictDict) -> None:
        self.entry = entry
        self.headers = headers
        self.record = record
        self.verdict = verdict

    @property
    def passing(self) -> bool:
        return self.verdict["route"] == "accepted"

    @property
    def screened(self) -> bool:
        """Whether it passed the screen. Only a ruling can have given such a record another route already."""
        return all(given["code"].startswith(DECIDED_LATER) for given in self.verdict["reasons"])

    def reject(self, *reasons: ReasonDict) -> None:
        if reasons:
            self.verdict["route"] = "quarantine"
            self.verdict["reasons"] += [given for given in reasons if given not in self.verdict["reasons"]]

    def mark(self, marks: "Marks") -> None:
        """A revision's document was counted once, and keeps the hits that it had."""
        if self.previous is None:
            self.marks = marks
            self.verdict["findings"] = marks.hits
        for finding in marks.quarantining:
            self.reject(reason(f"finding.{finding}", f"the selector of {finding} matches"))

    def packed(self) -> Packed:
        verdict, record, entry = self.verdict, self.record, self.entry
        envelope = pack(verdict, record.raw, True) if record else pack(verdict, entry.value or b"", False)
        return verdict["route"], (entry.key, envelope, self.headers)

    def refuse(self, error: BadRecord) -> None:
        self.reject(reason(error.code, f"{self.verdict['source']}: {error}"))

    def skips(self, stage: str) -> bool:
        return self.is_bad_task or bool(self.verdict["gates"].get(stage) == SKIPPED)


def first_verdict(uid: str, source: str, config: str) -> VerdictDict:
    """Accepts, until something says otherwise. `config` is the hash of the configuration that decides."""
    return {
        "version": VERSION,
        "id": "",
        "uid": uid,
        "revision": 0,
        "route": "accepted",
        "crawl": DEFAULT,
        "run_id": DEFAULT,
        "reasons": [],
        "gates": {},
        "findings": (),
        "judge": None,
        "source": source,
        "config": config,
    }


def first_candidate(
    entry: Entry, headers: Headers, uid: str, source: str, parsed: Record | BadRecord, parser: Parser, config: str
) -> Candidate:
    """Gives an entry its first verdict: accepted, unless it cannot be read."""
    verdict = first_verdict(uid, source, config)
    candidate, raw = Candidate(entry, headers, None, verdict), entry.value or b""
    try:
        if isinstance(parsed, BadRecord):
            raise parsed
        candidate.record = record = parsed
        verdict["crawl"] = record.name("crawl")
        verdict["run_id"] = record.name("run_id")
        verdict["id"] = record.id
        if FIELD in record.data or parser.format == "harbor":
            _check_task(candidate, record, required=parser.format == "harbor")
    except BadRecord as error:
        verdict["id"] = hash_of(raw)
        if candidate.record:
            _name_by_sound_fields(verdict, candidate.record)
        candidate.refuse(error)
    return candidate


def _check_task(candidate: Candidate, record: Record, required: bool) -> None:
    """A task whose paths lead out of its folder must not pass, whichever gates are on."""
    try:
        if HarborTask.of(record) is None and required:
            raise BadRecord("the format is harbor, and this record is not a Harbor task")
    except BadRecord as error:
        candidate.is_bad_task = True
        candidate.refuse(error)


def _name_by_sound_fields(verdict: VerdictDict, record: Record) -> None:
    """So that a producer can find a record by its id and its run when another field is bad."""
    with suppress(BadRecord):
        verdict["id"] = record.id
    with suppress(BadRecord):
        verdict["run_id"] = record.name("run_id")
