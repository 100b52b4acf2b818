"""The entries of an audit's trace, and the findings in them."""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

from assayline.schemas.verdict import Json

EntryType = Literal["start", "told", "handed", "turn", "spent", "call", "end"]
ToolAnswer = Mapping[str, object]
"""What a tool tells the model. Each tool has keys of its own, and a mistake has only `error`."""


class SavedFinding(TypedDict):
    """A finding as `save_finding` writes it to its file."""

    id: str
    description: NotRequired[str]
    question: NotRequired[str]
    selector: str
    assertion: NotRequired[str]
    status: Literal["proposed", "unusable"]
    discovered_by: str
    found_in_runs: list[str]
    evidence: dict[str, object]


class DatedFinding(SavedFinding):
    saved_at: float
    """When its selector was first saved."""


class ShownDocument(TypedDict):
    row: int
    id: str


class EntryFields(TypedDict, total=False):
    """What an entry may hold. Its `type` says which of these it has."""

    # In `start`.
    version: int
    setup: Mapping[str, object]
    # In `told`: what we said to the model.
    content: str
    # In `turn`: the model's reply as it came.
    message: Json
    finish_reason: str | None
    # In `turn`, and in `spent`: a control, or a paid answer that held no reply to use.
    input_tokens: int
    output_tokens: int
    cost: float | None
    # In `call`. The tool and the arguments are as the model sent them, which may be anything.
    call_id: str | None
    tool: object
    arguments: object
    result: ToolAnswer
    finding: SavedFinding | None
    # In `call` and `handed`.
    documents: list[ShownDocument]
    returned_text: bool
    # In `end`.
    status: Literal["finished", "failed"]
    reason: str


class JournalEntry(EntryFields):
    """One line of the trace."""

    type: EntryType
    at: float
