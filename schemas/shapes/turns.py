"""Conversations in OpenAI's, Anthropic's, ShareGPT's and LLaMA-Factory's spellings, read into turns."""

from typing import Any

from assayline.schemas.errors import BadRecord
from assayline.schemas.example import Media, ToolCall, Turn
from assayline.schemas.json_values import kind_of
from assayline.schemas.shapes.actions import command_call, with_actions
from assayline.schemas.shapes.media import MEDIA_PARTS, attached_to, media_of
from assayline.schemas.shapes.tags import results_in, said
from assayline.schemas.shapes.tools import calls_of
from assayline.schemas.shapes.values import as_text, decoded, first_of, list_of, text_of, unpadded

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai", "bing", "bard"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}
_TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_REASONING_PARTS = ("reasoning", "thinking", "redacted_thinking")
_CALL_PARTS = ("tool_use", "tool_call", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call")
_CONTENTS = ("content", "value", "text", "parts", "refusal")
SPOKEN_PAIRS = (("user", "assistant"), ("human", "assistant"), ("human", "gpt"), ("user", "bot"), ("input", "output"))
"""The names of a request and its response, where one object holds both."""


def is_message(value: Any) -> bool:
    return type(value) is dict and ("role" in value or "from" in value)


def holds_messages(value: Any) -> bool:
    """Whether it is a message or a list of them. Text is, only if its JSON could be nothing else."""
    inner = decoded(value)
    first = decoded(inner[0]) if type(inner) is list and inner else inner
    if type(first) is not dict:
        return False
    if type(value) is not str:
        return is_message(first) or _is_item(first)
    role = first.get("role") or first.get("from")
    return type(role) is str and role.lower() in _ROLES and not first.keys().isdisjoint((*_CONTENTS, "tool_calls"))


def turns_of(value: Any, role: str, where: str) -> list[Turn]:
    """A field that holds what `role` says: as text, as one message, or as a conversation."""
    if holds_messages(value):
        inner = decoded(value)
        return read_turns(inner if type(inner) is list else [inner], where)
    if type(value) is list and all(type(part) is dict and "type" in part for part in value):
        return _from_parts(role, value, where)
    if role == "user" and type(value) in (int, float):  # A response may be a number, but a request is words.
        raise BadRecord(f"{where} must be text, not a number")
    return [said(role, text_of(value, where))]


def read_turns(messages: Any, where: str = "messages") -> list[Turn]:
    turns: list[Turn] = []
    # The Responses API gives one turn's reasoning, text and calls as separate items. These follow `turns[-1]`.
    items: list[Turn] = []
    messages, after_reasoning, acted = list_of(messages, where), False, set[int]()
    # A table gives every message the fields of all the others, and every call the arguments of all the others.
    padded = bool(messages) and type(messages[0]) is dict and messages[0].get("tool_calls", ()) is None
    for number, message in enumerate(messages):
        if type(message) is not dict:
            message = decoded(message)
        elif padded and message.get("tool_calls"):
            message = message | {"tool_calls": unpadded(message["tool_calls"])}
        read = _read(message, f"{where}[{number}]")
        is_item = not (message.get("role") or message.get("from")) and message.get("type") is not None
        if (is_item or after_reasoning) and turns and turns[-1].role == read[0].role == "assistant":
            items.append(read.pop(0))
        if items and (read or number == len(messages) - 1):
            turns[-1], items = merged([turns[-1], *items]), []
        after_reasoning = is_item and message["type"] == "reasoning"
        turns += read
        if type(action := message.get("action")) is str and action.strip() and turns[-1].role == "assistant":
            turns[-1] = turns[-1]._replace(calls=turns[-1].calls or (command_call(action),))
            acted.add(len(turns) - 1)
    return with_actions(turns, acted) if len(turns) > 2 else turns


def merged(turns: list[Turn]) -> Turn:
    return turns[-1]._replace(
        text="\n".join(turn.text for turn in turns if turn.text),
        reasoning="\n".join(turn.reasoning for turn in turns if turn.reasoning),
        calls=tuple(call for turn in turns for call in turn.calls),
        media=tuple(item for turn in turns for item in turn.media),
    )


def _is_item(value: dict[str, Any]) -> bool:
    kind = value.get("type")
    # LLaMA-Factory's parts have some of the same types, and a `value`.
    return type(kind) is str and "value" not in value and kind.endswith(("reasoning", "_call", "_call_output"))


def _read(message: Any, where: str) -> list[Turn]:
    if type(message) is not dict:
        raise BadRecord(f"{where} must be an object, not {kind_of(message)}")
    role = message.get("role") or message.get("from")
    if not role:
        return _round(message, where) or [_item(message, where)]
    if type(role) is not str:
        raise BadRecord(f"{where} has {kind_of(role)} for its role")
    role = _ROLES.get(role) or _ROLES.get(role := role.strip().lower(), role)
    name = first_of(message, *_CONTENTS)
    content = message[name] if name else None
    if role in ("function_call", "tool_call"):
        turn = said("assistant", as_text(content))
        return [turn._replace(text="", calls=turn.calls or calls_of(turn.text))]
    if type(content) is str:
        turns = (role in ("user", "tool") and results_in(content)) or [said(role, content)]
    elif type(content) is list and (role != "tool" or (content and all(map(_is_part, content)))):
        turns = _from_parts(role, content, f"{where}.{name}")
    elif _is_part(content):
        turns = _from_parts(role, [content], f"{where}.{name}")
    else:
        turns = [Turn(role, as_text(content))]
    if len(message) > 2 or not name:
        turns[-1] = _with_extras(turns[-1], message, where, name is not None)
    return turns


def _round(message: dict[str, Any], where: str) -> list[Turn]:
    """A request and its response in one object, which may open with a system text."""
    for asked, answered in SPOKEN_PAIRS if message.get("type") is None else ():
        if message.get(asked) is not None and answered in message:
            system, request, reply = (
                text_of(message.get(name), f"{where}.{name}") for name in ("system", asked, answered)
            )
            return [*([Turn("system", system)] if system else []), Turn("user", request), said("assistant", reply)]
    return []


def _is_part(value: Any) -> bool:
    """A tool's result, or a structured answer, can have a `type` of its own."""
    if type(value) is not dict or type(kind := value.get("type")) is not str:
        return False
    if kind in _TEXT_PARTS:
        return "text" in value or "value" in value
    return kind in MEDIA_PARTS and not value.keys().isdisjoint((kind, "source", "image_url"))


def _with_extras(turn: Turn, message: dict[str, Any], where: str, has_content: bool) -> Turn:
    calls = calls_of(given) if (given := message.get("tool_calls") or message.get("function_call")) else ()
    reasoning = first_of(message, "reasoning_content", "reasoning", "thinking")
    if not (has_content or calls or reasoning) and {"content", "value"}.isdisjoint(message):
        raise BadRecord(f"{where} has no content, only {', '.join(list(message)[:10])[:200]}")
    return Turn(
        turn.role,
        turn.text,
        calls=calls or turn.calls,
        cut_off=turn.cut_off,
        media=turn.media + attached_to(message),
        is_error=message.get("is_error") is True or bool(message.get("error")) or message.get("status") == "error",
        reasoning=as_text(message[reasoning]) if reasoning and message[reasoning] else turn.reasoning,
    )


def _item(item: dict[str, Any], where: str) -> Turn:
    """One of the Responses API's items that is no message."""
    kind = item.get("type")
    if type(kind) is not str:
        raise BadRecord(f"{where} has no role")
    if kind == "reasoning":
        parts = item.get("content") or item.get("summary") or []
        return Turn("assistant", "", reasoning=turns_of(parts, "user", where)[0].text)
    if kind.endswith("_call_output"):
        return _result(item, where)
    if kind.endswith("_call"):
        arguments = item.get(first_of(item, "arguments", "input", "action") or "")
        return Turn("assistant", "", (ToolCall(as_text(item.get("name") or kind[:-5]), as_text(arguments)),))
    raise BadRecord(f"{where} is an item of the type {kind[:50]!r}, which Assayline cannot read")


def _from_parts(role: str, parts: list[Any], where: str) -> list[Turn]:
    """The result of a tool is a turn of its own, between the parts before it and those after."""
    turns, start = list[Turn](), 0
    for number, part in enumerate(parts):
        if type(part) is dict and type(kind := part.get("type")) is str and kind.endswith("tool_result"):
            if start < number:
                turns.append(_turn(role, parts[start:number], where, start))
            turns.append(_result(part, f"{where}[{number}]"))
            start = number + 1
    return turns if turns and start == len(parts) else [*turns, _turn(role, parts[start:], where, start)]


def _turn(role: str, parts: list[Any], where: str, start: int) -> Turn:
    texts, reasoning, calls, media = list[str](), list[str](), list[ToolCall](), list[Media]()
    for number, part in enumerate(parts, start):
        here = f"{where}[{number}]"
        part = {"text": part} if type(part) is str else part
        if type(part) is not dict:
            raise BadRecord(f"{here} must be an object, not {kind_of(part)}")
        kind = part.get("type") or first_of(part, "text", "image") or ("text" if [*part] == ["text"] else "no type")
        if kind in _TEXT_PARTS:
            texts.append(_held(part, here, "text", "value", "content", "refusal"))
        elif kind in _REASONING_PARTS:
            reasoning.append(text_of(part.get(first_of(part, "thinking", "reasoning", "text", "value") or ""), here))
        elif kind in _CALL_PARTS:
            calls += calls_of(part.get("value") or (unpadded(part) if part.get("text", "") is None else part))
        elif kind == "document" and type(source := part.get("source")) is dict and source.get("type") == "text":
            texts.append(text_of(source.get("data"), here))
        elif type(kind) is str and kind in MEDIA_PARTS:
            media.append(media_of(MEDIA_PARTS[kind], {name: held for name, held in part.items() if name != "type"}))
        else:
            raise BadRecord(f"{here} is a part of the type {str(kind)[:50]!r}, which Assayline cannot read")
    turn = said(role, "\n".join(texts))
    if not (reasoning or calls or media):
        return turn
    thought = "\n".join(filter(None, reasoning)) or turn.reasoning
    return turn._replace(calls=tuple(calls) or turn.calls, media=tuple(media), reasoning=thought)


def _held(part: dict[str, Any], where: str, *names: str) -> str:
    if not any(name in part for name in names):
        raise BadRecord(f"{where} has no text, only {', '.join(list(part)[:10])[:200]}")
    return text_of(part.get(first_of(part, *names) or ""), where)


def _result(part: dict[str, Any], where: str) -> Turn:
    content = part.get(first_of(part, "content", "value", "output") or "")
    return _read({"role": "tool", "content": content}, where)[-1]._replace(is_error=part.get("is_error") is True)
