"""The first agent's work: parse, evaluate the findings' selectors, and run the gates that need no memory."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from itertools import compress
from typing import TypeGuard, cast

from assayline.agents.arrivals import Arrivals
from assayline.agents.books import Books
from assayline.agents.candidate import SKIPPED, Candidate
from assayline.agents.gates import built_in
from assayline.agents.gates.base import Gate, PayingGate, PlainGate, Result, WaitingGate
from assayline.agents.gates.guarded import Guard
from assayline.agents.intake import Intake
from assayline.agents.shared_gates import KnownResults
from assayline.agents.when import When
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.config.finding import Finding
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import BadRecord
from assayline.schemas.record import Record
from assayline.schemas.waits import Waits
from assayline.streams.lanes import Batch
from assayline.streams.threads import gather_or_cancel

_SAMPLING = "difficulty"
_Check = Callable[[Record], Awaitable[Result]]


def _custom_gates(config: Config, waits: Waits, patient: bool) -> dict[str, Gate]:
    if not config.gates.custom:
        return {}
    from assayline.agents.gates.custom import Custom  # It is slow to import.

    return {custom.name: Custom(custom, waits, patient) for custom in config.gates.custom}


class Screen:
    """The selectors, and the gates that need no memory of other records."""

    def __init__(
        self,
        config: Config,
        store_id: str,
        waits: Waits,
        patient: bool = False,
        findings: Sequence[Finding] | None = None,
    ) -> None:
        """`findings` are those of `config`, if they are already loaded."""
        self.selectors = Selectors(load_findings(config) if findings is None else findings, config.columns)
        self._intake = Intake(config, store_id)
        ours = built_in.build_named(config, waits)
        gates = ours | _custom_gates(config, waits, patient)
        self._guards = {name: Guard(name) for name in ours}
        self._waiting = {name: gate for name, gate in gates.items() if _has_to_wait(gate)}
        self._plain = {name: gate for name, gate in gates.items() if _is_plain(gate)}
        self._samples = config.target_model is not None
        self._books: Books | None = None
        self.when = When(config)

    @property
    def waits_for_others(self) -> bool:
        return bool(self._waiting)

    async def start(self, stack: AsyncExitStack, books: Books | None = None) -> None:
        self._books = books if self._samples else None
        stack.callback(lambda: self.when.report_idle())
        for gate in (*self._waiting.values(), *self._plain.values()):
            if isinstance(gate, AbstractAsyncContextManager):
                await stack.enter_async_context(gate)

    async def check(self, candidate: Candidate) -> None:
        """The gates that have to be waited for, all at once."""
        gates: dict[str, _Check] = {
            name: gate.check for name, gate in self._waiting.items() if not candidate.skips(name)
        }
        receipts = await self._books.for_samples(candidate.verdict) if self._books and _SAMPLING in gates else None
        if receipts:
            gates[_SAMPLING] = partial(cast(PayingGate, self._waiting[_SAMPLING]).check, receipts=receipts)
        checks = (_awaited(check, self._guards.get(name), candidate) for name, check in gates.items())
        # The results are noted in a fixed order, so that a verdict does not depend on which gate was quicker.
        for name, result in zip(gates, await gather_or_cancel(checks), strict=True):
            _note(candidate, name, result)
        # Also where the gate gave no result, and with the controls that this record made necessary.
        if receipts and (spent := receipts.spent(None))["calls"]:
            candidate.verdict["gates"].setdefault(_SAMPLING, {})["spent"] = spent

    def compute(self, batch: Batch, forwarded: bool, whole: bool = True, known: KnownResults | None = None) -> Arrivals:
        """Does all that needs no waiting. With `forwarded`, the batch is one that other lanes have screened.

        `whole` says that a later step will ask for every candidate. Otherwise only a gate does. What is `known`
        is not worked out again.
        """
        whole = whole or bool(self._plain)
        arrivals = self._intake.arrivals(batch, forwarded, whole)
        if len(arrivals.screened) < len(batch.entries):
            arrivals.mark(self.selectors.mark_fields(arrivals.records))
        if whole and (unscreened := arrivals.unscreened()):
            self._skip(unscreened, [candidate.record for candidate in unscreened if candidate.record])
            for name, gate in self._plain.items():
                results, guard = known.get(name, {}) if known else {}, self._guards[name]
                for candidate in unscreened:
                    if candidate.record and not candidate.skips(name):
                        result = results.get(candidate.entry.offset) or guard.result(gate.check, candidate.record)
                        _note(candidate, name, result)
        return arrivals

    def _skip(self, candidates: Sequence[Candidate], records: Sequence[Record]) -> None:
        for stage, skipped in self.when.skipped([record.data for record in records]).items():
            for candidate in compress(candidates, skipped):
                candidate.verdict["gates"][stage] = SKIPPED


def _has_to_wait(gate: Gate) -> TypeGuard[WaitingGate]:
    return inspect.iscoroutinefunction(gate.check)


def _is_plain(gate: Gate) -> TypeGuard[PlainGate]:
    return not inspect.iscoroutinefunction(gate.check)


async def _awaited(check: _Check, guard: Guard | None, candidate: Candidate) -> Result | BadRecord:
    try:
        assert candidate.record
        return await (guard.awaited(check, candidate.record) if guard else check(candidate.record))
    except BadRecord as error:
        return error


def _note(candidate: Candidate, gate: str, result: Result | BadRecord) -> None:
    if isinstance(result, BadRecord):
        candidate.refuse(result)
    else:
        candidate.verdict["gates"][gate] = result.measured
        candidate.reject(*result.reasons)
