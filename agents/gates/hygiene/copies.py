"""A response that is a copy: of its request, or of the other side of its pair."""

import orjson

from assayline.agents.gates.hygiene.fault import Fault, head, place
from assayline.ledger.signals.linear import finder
from assayline.schemas.example import Example, ToolCall, Turn

_EDGES = " .!?:\"'。！？：“”"
_is_a_greeting = finder(
    r"\A(\S{0,3}|[a-zà-ÿ]+|(hi|hello|hey|good|happy|merry|thank|thanks|see you|bye|nice to meet|buen[oa]s|guten)"
    r"([ ,]+\S+){0,3}|\S{0,3}(好|快乐|再见))\z"
)
_may_leave_unchanged = finder(
    r"(?i)repeat|echo|verbatim|unchanged|as is|cop(y|ies)|correct|\bfix|proofread|grammar|spell|\bedit|transcri"
    r"|normali[sz]|redact|\b(if|unless)\b|重复|复述|原样|纠正|改正|修改|语法|如果"
)
_is_an_order = finder(
    r"(?i)\A(please )?(write|explain|describe|give|list|name|create|generate|tell|classify|what|how|why|which"
    r"|translate|summari[sz]e|paraphrase|rewrite|fix|correct|edit|identify|find|convert|calculate|answer)\b|\A请"
)
_is_code = finder(r"[{}=]|\w\(")
_wants_new_words = finder(r"(?i)\A(please )?(translate|summari[sz]e|paraphrase|rephrase)\b|翻译|总结|概括")


def echo(example: Example) -> Fault | None:
    turns = example.turns
    for index in range(1, len(turns)):
        asked, reply = turns[index - 1], turns[index]
        if reply.role == "assistant" and asked.role == "user" and _echoes(asked.text, reply.text):
            if any(_may_leave_unchanged(turn.text) for turn in turns[: index - 1] if turn.role in ("system", "user")):
                return None
            return Fault(place(example, index), "only repeats the request", head(reply.text))
    return None


def _echoes(request: str, response: str) -> bool:
    if len(response) > 2 * len(request) + 20:
        return False
    # Nearly every response is cleared by one of its first words, which saves normalising both texts.
    words, lowered = response.lstrip()[:60].lower().split(), request.lower()
    if not words or not all(word.strip(_EDGES) in lowered for word in words):
        return False
    said = _plain(response)
    if said == _plain(request):
        # Mending only the capitals or the full stop is an answer, where a record gives the bare sentence.
        return not _is_a_greeting(said) and (response.strip() in request or _is_an_order(said))
    instruction, _, material = request.strip().partition("\n\n")
    if said == _plain(instruction):
        return _is_an_order(said) and not _is_an_order(material)
    return (
        said.count(" ") + sum(map("\u3000".__lt__, said[:8])) >= 3
        and said == _plain(material)
        and response.strip().rstrip(_EDGES) in material
        and _wants_new_words(instruction)
        and not _is_code(material)
        and not _may_leave_unchanged(instruction)
    )


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip(_EDGES)


def same_pair(example: Example) -> Fault | None:
    chosen, rejected = example.turns[example.branch :], example.rejected
    if rejected is None or len(chosen) != len(rejected) or list(map(_content, chosen)) != list(map(_content, rejected)):
        return None
    return Fault("the rejected response", "is the same as the chosen one", head(chosen[-1].text) if chosen else "")


def _content(turn: Turn) -> Turn:
    """Space inside a text counts, since indentation or layout may be what a pair is about."""
    calls = tuple(map(_in_order, turn.calls))
    return turn._replace(text=turn.text.strip().replace("\r\n", "\n"), reasoning=turn.reasoning.strip(), calls=calls)


def _in_order(call: ToolCall) -> ToolCall:
    try:
        return call._replace(arguments=orjson.dumps(orjson.loads(call.arguments), option=orjson.OPT_SORT_KEYS).decode())
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return call
