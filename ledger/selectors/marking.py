"""Marks records with the findings that they match."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import orjson
import xxhash

from assayline.ledger.selectors.conditions import Conditions
from assayline.ledger.selectors.findings import SLICE
from assayline.ledger.selectors.marks import Marks
from assayline.ledger.selectors.rewrite import Typed
from assayline.ledger.selectors.sql import literal
from assayline.ledger.signals import catalog
from assayline.schemas.config.finding import Finding
from assayline.schemas.record import Record
from assayline.schemas.record_columns import RecordRows

if TYPE_CHECKING:
    from assayline.ledger.selectors.conditions import States

__all__ = ["Conditions", "Marks", "Selectors"]
_KNOWN_PATTERNS = 4096
_DIGITS = bytes.maketrans(bytes(range(4)), b"0123")


class Selectors:
    """The findings in force. Raises `UserError` for a selector that cannot be used."""

    def __init__(self, findings: Sequence[Finding], columns: Mapping[str, str] | None = None) -> None:
        self.findings = list(findings)
        scopes = [_scope(finding.scope) for finding in findings]
        self.conditions = Conditions(
            [finding.selector for finding in findings],
            columns,
            names=[f"the selector of {finding.id}" for finding in findings],
            scopes=scopes,
            whole_corpus=True,
        )
        self.series = [
            _series(finding, scope, condition)
            for finding, scope, condition in zip(findings, scopes, self.conditions.typed, strict=True)
        ]
        """Names each finding's counts. It changes with the meaning of the selector, and with nothing else."""
        self._plan = ",".join(self.series)
        self._known = _Known(self)

    def mark(self, records: Sequence[Record]) -> list[Marks]:
        return self.mark_fields([record.data for record in records])

    def mark_fields(self, rows: RecordRows) -> list[Marks]:
        return self.marks_of(self.conditions.states(rows)) if self.findings else [self._known[b""]] * len(rows)

    def marks_of(self, states: "States") -> list[Marks]:
        if len(self._known) > _KNOWN_PATTERNS:
            self._known = _Known(self)
        return list(map(self._known.__getitem__, states.view(f"V{len(self.findings)}").ravel().tolist()))

    def marks_for(self, states: str) -> Marks:
        """The marks of a record with these states, a digit for each finding."""
        hits = [
            finding
            for finding, state in zip(self.findings, states, strict=True)
            if state == "1" and not finding.id.startswith(SLICE)
        ]
        quarantining = [finding.id for finding in hits if finding.action == "quarantine"]
        return Marks(self._plan, states, [finding.id for finding in hits], quarantining)


class _Known(dict[bytes, Marks]):
    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors

    def __missing__(self, states: bytes) -> Marks:
        marks = self[states] = self._selectors.marks_for(states.translate(_DIGITS).decode())
        return marks


def _scope(scope: str | None) -> str | None:
    """The records of a scope, as a condition. One that names no script is taken at its language."""
    scope = (scope or "").strip().lower()
    if scope in ("any", "*", ""):
        return None
    language, _, script = scope.partition("_")
    if not script:
        return f"lower(split_part(language, '_', 1)) = {literal(language)}"
    return (
        f"lower(language) IN ({literal(language)}, {literal(scope)}) "
        f"AND coalesce(lower(language_script) = {literal(script)}, true)"
    )


def _series(finding: Finding, scope: str | None, condition: Typed) -> str:
    meaning = [finding.id, finding.selector.strip(), scope and str(finding.scope).strip().lower(), condition.columns]
    if any(field.signal for field in condition.fields):
        meaning.append(f"signals {catalog.VERSION}")
    return xxhash.xxh3_64_hexdigest(orjson.dumps(meaning, option=orjson.OPT_SORT_KEYS))[:10]
