"""The hygiene gate: runs each check that is turned on over a record's example."""

from collections.abc import Callable

from assayline.agents.gates.base import Result
from assayline.agents.gates.hygiene.copies import echo, same_pair
from assayline.agents.gates.hygiene.fault import Fault
from assayline.agents.gates.hygiene.language import Language
from assayline.agents.gates.hygiene.order import out_of_order, out_of_order_or_unanswered
from assayline.agents.gates.hygiene.private import pii
from assayline.agents.gates.hygiene.repetition import repetition
from assayline.agents.gates.hygiene.secrets import secret
from assayline.agents.gates.hygiene.template_tokens import template_token
from assayline.agents.gates.hygiene.tool_calls import tool_call
from assayline.agents.gates.hygiene.unfinished import empty, empty_or_unanswered, truncated
from assayline.schemas.config.hygiene import HygieneConfig
from assayline.schemas.config.pipeline import Config
from assayline.schemas.example import Example
from assayline.schemas.record import Record
from assayline.schemas.verdict import ReasonDict, reason
from assayline.schemas.waits import Waits

_Check = Callable[[Example], Fault | None]
_PRIVATE = ("secret", "pii")


class Hygiene:
    """Gives one reason for each check that fails, at the first place where it does."""

    def __init__(self, config: HygieneConfig) -> None:
        checks: dict[str, _Check] = {
            "secret": secret,
            "empty": empty_or_unanswered if config.require_response else empty,
            "truncated": truncated,
            "template_token": template_token,
            "repetition": repetition,
            "echo": echo,
            "same_pair": same_pair,
            "turns": out_of_order_or_unanswered if config.require_response else out_of_order,
            "tool_call": tool_call,
            "pii": pii,
        }
        if config.language:
            checks["language"] = Language(config.language)
        self._checks = [(name, check) for name, check in checks.items() if getattr(config, name)]
        # An example of what not to do may be bad on purpose, but no purpose needs a real key or person.
        self._for_negatives = [(name, check) for name, check in self._checks if name in _PRIVATE]

    def check(self, record: Record) -> Result:
        example = record.example
        checks = self._for_negatives if example.label is False else self._checks
        faults = {name: fault for name, check in checks if (fault := check(example))}
        if not faults:
            return Result()
        # An excerpt could hold part of a secret, even where that check is turned off.
        may_quote = faults.keys().isdisjoint(_PRIVATE) and secret(example) is None
        return Result([_reason(name, fault, may_quote) for name, fault in faults.items()])


def _reason(check: str, fault: Fault, may_quote: bool) -> ReasonDict:
    quoted = f": {fault.excerpt!r}" if may_quote and fault.excerpt else ""
    return reason(f"hygiene.{check}", f"{fault.where} {fault.problem}{quoted}", where=fault.where)


def build(config: Config, waits: Waits) -> Hygiene:
    assert config.gates.hygiene
    return Hygiene(config.gates.hygiene)


def fields(config: Config) -> tuple[str, ...]:
    return ()
