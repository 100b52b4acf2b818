"""Records as documents to read."""

from collections.abc import Iterable, Iterator

import xxhash

from assayline.ledger.signals.language import identifier
from assayline.schemas.errors import BadRecord
from assayline.schemas.record import Record
from assayline.streams.batching import batched

_PARTS = ("prompt", "response", "solution", "tests")
_BATCH_RECORDS = 2000
_BATCH_BYTES = 2**24


class Fingerprint:
    """Names a corpus by its records in order, however they are split into files."""

    def __init__(self) -> None:
        self._hash = xxhash.xxh3_64()

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self._hash.update(record.raw.strip())

    def __str__(self) -> str:
        return self._hash.hexdigest()


def batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    return batched(records, lambda record: len(record.raw), _BATCH_RECORDS, _BATCH_BYTES)


def text_of(record: Record) -> str:
    """A web document's text, else the conversation, else the parts of the task one after another."""
    data = record.data
    if isinstance(data.get("text"), str) and not isinstance(data.get("prompt"), str):
        return str(data["text"])
    try:
        example = record.example
    except BadRecord:
        return "\n\n".join(part for part in map(data.get, _PARTS) if part and isinstance(part, str))
    parts = [example.context]
    for turn in (*example.turns, *(example.rejected or ())):
        parts += [turn.reasoning, turn.text, *(call.arguments for call in turn.calls)]
    if not example.is_conversation:
        parts += [code for code in map(data.get, ("solution", "tests")) if isinstance(code, str) and code not in parts]
    return "\n\n".join(filter(None, parts))


def language_of(text: str) -> tuple[str, float]:
    """The likeliest language and its probability."""
    language, probability = identifier().classify(text)
    return str(language), float(probability)
