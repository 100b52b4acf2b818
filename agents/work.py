"""A batch on its way through the agents, and the handle by which they get it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from assayline.agents.candidate import Candidate
from assayline.streams.lanes import Batch, Lane
from assayline.streams.waiting import Delivery

TALLY_SECONDS = 0.25


class Agents(NamedTuple):
    """The handle on agents that are running."""

    take: Callable[[Batch], object]
    """Gives the agents a batch."""
    crashed: Callable[[], Awaitable[None]]
    """Await it for as long as there is work. It never returns, and raises what an agent died of."""


@dataclass(slots=True, eq=False)
class Work:
    """What one step hands to the next."""

    batch: Batch
    """The entries, as their lane read them."""
    candidates: list[Candidate] = field(default_factory=list)
    """Their records and verdicts, once the screen has made them."""
    judged: bool = False
    """True for slow records that have come back from the judge, and need only the last step."""
    came_back: bool = False
    """True for slow records, whether a gate or the judge was slow."""
    with_gates: "dict[Candidate, asyncio.Task[None]]" = field(default_factory=dict)
    """The records that a gate is slow over, and their checks."""
    with_judge: "dict[Candidate, asyncio.Task[None]]" = field(default_factory=dict)
    """The records that the judge is slow over, and their calls."""
    set_aside: list[Delivery] = field(default_factory=list)
    """The records that were too slow to stay with this batch."""

    @property
    def lane(self) -> Lane:
        return self.batch.lane

    def empty(self) -> tuple[list[Candidate], list[Delivery]]:
        """Gives up the candidates and those set aside. A Faust stream keeps its last event, which must stay small."""
        taken = self.candidates, self.set_aside
        self.candidates, self.set_aside, self.with_gates, self.with_judge = [], [], {}, {}
        return taken
