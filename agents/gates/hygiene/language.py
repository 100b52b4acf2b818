"""Checks the language of responses and documents, by py3langid."""

from assayline.agents.gates.fences import without_code
from assayline.agents.gates.hygiene.fault import Fault, head, place
from assayline.ledger.signals.language import SURE, identifier, prose_in
from assayline.schemas.errors import UserError
from assayline.schemas.example import Example

_UNLIKELY = 0.01


class Language:
    def __init__(self, allowed: tuple[str, ...]) -> None:
        self._identifier = identifier()
        self._allowed = allowed
        known = set(map(str, self._identifier.nb_classes))
        if unknown := [code for code in allowed if code not in known]:
            raise UserError(f"gates.hygiene.language: {unknown[0]!r} is not one of {', '.join(sorted(known))}")

    def __call__(self, example: Example) -> Fault | None:
        if fault := self._foreign("the document", example.document):
            return fault
        for index, turn in enumerate(example.turns):
            if turn.role == "assistant" and (fault := self._foreign(place(example, index), turn.text)):
                return fault
        return None

    def _foreign(self, where: str, text: str) -> Fault | None:
        if not (prose := prose_in(without_code(text))):
            return None
        ranked = self._identifier.rank(prose)
        likeliest, probability = ranked[0]
        allowed = sum(share for code, share in ranked if code in self._allowed)
        if allowed >= _UNLIKELY or probability < SURE or likeliest == "zxx":
            return None
        return Fault(where, f"is in {likeliest}, not {' or '.join(self._allowed)}", head(prose))
