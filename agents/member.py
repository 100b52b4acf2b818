"""A record as its suite knows it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import orjson

from assayline.agents.gates.novelty.kept import KeptAnswer, Solution
from assayline.schemas.dumping import tight_json

if TYPE_CHECKING:
    from assayline.agents.gates.novelty.hashing import Prepared
    from assayline.agents.gates.sandbox.task import Task


@dataclass(slots=True)
class Member:
    """One task of a suite."""

    uid: str
    """The record's uid."""
    id: str
    """Its producer's id, by which a rejection names it."""
    suite: str
    """The suite's name."""
    text: str | None
    """What novelty compares, or None if that gate does not apply."""
    signature: str | None
    """What coverage compares, or None if that gate does not apply."""
    turns: int | None = 1
    """The user turns in `text`: 0 for a document, and None where an entry of version 1 holds only the first."""
    question_at: int = 0
    """Where in `text` the last user turn starts."""
    media: int = 0
    """A hash of its images and other media, or 0."""
    system: int = 0
    """A hash of its system text, or 0."""
    answer: KeptAnswer | None = None
    """None if it has none, or if answers were not compared when it joined."""
    solution: Solution | None = None
    """What is run on the tests of later tasks."""
    opening: str | None = None
    """Its first user turn, where `text` is more than that. Neither this nor what follows is stored."""
    task: "Task | None" = None
    """Set if earlier solutions can be run on its tests."""
    trials: dict[Solution, bool] | None = field(default=None, repr=False)
    """Whether each earlier solution that has been tried passes its tests."""
    untried: tuple[Solution, ...] = ()
    """The solutions that must be tried before it can be decided."""
    prepared: "Prepared | None" = None
    """The text as hashed tokens, once `Suites.prepare` has made them."""
    for_finders: tuple[bytes, ...] = ()
    """The text as each further finder has prepared it."""

    def logged(self, held: bool) -> bytes:
        """A withdrawal is a value too: a tombstone could be compacted away before every owner has seen it."""
        entry = {"version": 2, "uid": self.uid, "id": self.id, "suite": self.suite, "held": held}
        entry |= {"text": self.text if held else None, "signature": self.signature}
        if held:
            entry |= {"turns": self.turns, "question_at": self.question_at, "media": self.media, "system": self.system}
            entry |= {"answer": self.answer and self.answer._asdict()}
            entry |= {"solution": self.solution and self.solution._asdict()}
        return tight_json(entry)

    @classmethod
    def from_log(cls, entry: bytes) -> tuple["Member", bool]:
        read = orjson.loads(entry)
        member = cls(read["uid"], read["id"], read["suite"], read["text"], read["signature"], read.get("turns"))
        if member.turns is not None:
            member.question_at, member.media, member.system = read["question_at"], read["media"], read["system"]
            member.answer = read["answer"] and KeptAnswer(**read["answer"])
            member.solution = read["solution"] and Solution(**read["solution"])
        return member, read["held"]
