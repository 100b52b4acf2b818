"""Generations that gave nothing, or stopped part of the way."""

from assayline.agents.gates.fences import blocks_in
from assayline.agents.gates.hygiene.fault import Fault, head, place, tail
from assayline.ledger.signals.linear import finder
from assayline.schemas.example import Example, Turn

_is_blank = finder(r"\A[\s\x00\u200b-\u200f\u2060\ufeff]*\z")
_says_nothing = finder(r"(?i)\A[\s\x00\u200b-\u200f\u2060\ufeff]*(<no ?output>|```[a-z+#]*\n\s*```)?\s*\z")
_stands_for_a_failure = finder(
    r"\A\s*(nan|\.{3}|…|(?i:(api ?)?error:? (code: [45]\d\d|rate.?limit|request timed out)[^\n]{0,300}))\s*\z"
)
"""What pandas writes for a null, and what a script saves when its call has failed."""
_CUT_SHORT = {
    *("length", "max_tokens", "max_output_tokens", "max_new_tokens", "max_length", "model_length"),
    *("model_context_window_exceeded", "content_filter"),
}


def empty(example: Example) -> Fault | None:
    turns = example.turns
    if example.shape == "document" and _is_blank(example.document):
        return Fault("the document", "is empty")
    for index, turn in enumerate(turns):
        if turn.role == "assistant":
            # A reply that ran out in its reasoning is `truncated`, which says more.
            if _says_nothing(turn.text) and not (turn.calls or turn.media or turn.cut_off or _by_a_call(turns, index)):
                problem = "has reasoning and no answer" if turn.reasoning.strip() else "is empty"
                return Fault(place(example, index), problem, tail(turn.reasoning.strip() or turn.text.strip()))
            if _stands_for_a_failure(turn.text) and not turn.calls:
                return Fault(place(example, index), "holds what a failed call leaves, and no answer", head(turn.text))
        elif turn.role == "user" and _is_blank(turn.text) and not (turn.media or example.attached or example.context):
            return Fault(place(example, index), "is empty")
    return None


def empty_or_unanswered(example: Example) -> Fault | None:
    if example.turns and not any(turn.role == "assistant" for turn in example.turns):
        return Fault("the request", "has no response", head(example.turns[-1].text))
    return empty(example)


def _by_a_call(turns: list[Turn], index: int) -> bool:
    """Some APIs write one reply as a message, which may be empty, and its calls."""
    return any(turn.calls for turn in turns[max(0, index - 1) : index + 2])


def truncated(example: Example) -> Fault | None:
    if (ending := (example.finish_reason or "").lower()) in _CUT_SHORT:
        text = example.response or example.reasoning or example.document
        return Fault("the response", f"was cut off, with the finish reason {ending}", tail(text))
    for index, turn in enumerate(example.turns):
        if turn.cut_off:
            return Fault(place(example, index), "ends inside its reasoning", tail(turn.reasoning))
        if turn.role == "assistant" and _ends_in_code(turn.text) and not _closes_the_requests_code(example, index):
            return Fault(place(example, index), "ends inside a code fence", tail(turn.text))
    return None


def _ends_in_code(text: str) -> bool:
    blocks = blocks_in(text)
    if not blocks or blocks[-1].closed:
        return False
    # A bare fence at the very end is a stray closing one, unless it was announced.
    before, rest = text[: blocks[-1].start], text[blocks[-1].start :]
    return bool(rest.strip().strip("`")) or not before.strip() or before.rstrip().endswith((":", "："))


def _closes_the_requests_code(example: Example, index: int) -> bool:
    asked = example.turns[index - 1].text if index else ""
    return _ends_in_code(asked) and not _ends_in_code(f"{asked}\n{example.turns[index].text}")
