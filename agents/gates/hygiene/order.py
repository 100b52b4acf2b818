"""Checks that the turns of a conversation come in an order that a chat template takes."""

from assayline.agents.gates.hygiene.fault import Fault, head, place
from assayline.agents.gates.hygiene.tool_calls import RUN_BY_PROVIDERS
from assayline.ledger.signals.linear import finder
from assayline.schemas.example import Example, Turn

_may_hold_a_call = finder(r"(?i)[{`]|<[a-z_|]+|\w\(|action:")
_takes_leave = finder(r"(?i)#STOP#|\A[^?？]*(thank|bye|谢谢|再见)[^?？]*\z")
_START = Turn("", "")


def out_of_order(example: Example) -> Fault | None:
    if example.shape == "trajectory":  # Its order is the harness's, which may speak at any time.
        return None
    turns = example.turns
    for index, turn in enumerate(turns):
        if turn.role not in ("system", "user", "assistant", "tool"):
            return Fault(
                place(example, index), "has a role that is not system, user, assistant or tool", head(turn.role)
            )
        before = turns[index - 1] if index else _START
        after = turns[index + 1] if index + 1 < len(turns) else _START
        if problem := _misplaced(before, turn, after):
            return Fault(place(example, index), problem, head(turn.text))
    if example.shape == "chat" and turns:
        if turns[0].role == "assistant":
            return Fault(place(example, 0), "answers before anything was asked", head(turns[0].text))
        if not any(turn.role == "user" for turn in turns):
            return Fault("the conversation", "has no user turn", head(turns[0].text))
    return None


def out_of_order_or_unanswered(example: Example) -> Fault | None:
    turns = example.turns
    answered_before = example.reply is None and any(turn.role == "assistant" for turn in turns)
    if answered_before and not _takes_leave(turns[-1].text):
        return Fault("the conversation", "ends with a user turn that has no response", head(turns[-1].text))
    return out_of_order(example)


def _misplaced(before: Turn, turn: Turn, after: Turn) -> str | None:
    if turn.role == "tool":
        called = before.role == "assistant" and (before.calls or _may_hold_a_call(before.text))
        # The result of a tool that the provider ran is read before the turn that holds its call.
        if called or before.role == "tool" or _run_there(after):
            return None
        return "is the result of a tool that was not called"
    if before.calls and not turn.calls and not _run_there(before) and (turn.role == "user" or after.role != "tool"):
        return "follows a tool call that got no result"
    if turn.role == "system":
        return None if before.role in ("", "system") else "comes after the conversation has begun"
    if turn.role == before.role and not (turn.calls or before.calls or turn.media or before.media):
        return f"follows another {turn.role} turn"
    return None


def _run_there(turn: Turn) -> bool:
    return any(call.name in RUN_BY_PROVIDERS for call in turn.calls)
