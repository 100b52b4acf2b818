"""Finds the control tokens of chat templates where they leaked, and not where a text is about them."""

import re

from assayline.agents.gates.fences import without_code
from assayline.agents.gates.hygiene.fault import Fault, asked_in, head, place
from assayline.ledger.signals.linear import finder
from assayline.schemas.example import Example

_BARRED = (
    "im_(?:start|end|sep)|endoftext|startoftext|endofprompt|(?:begin|end)_of_(?:text|turn)|eo[tm]_id"
    "|(?:start|end)_header_id|header_(?:start|end)|eo[stm]|bos|pad|python_tag|reserved_special_token_[0-9]{1,3}"
    "|system|user|assistant|prompter|observation|start|end|message|channel|return|call"
    "|fim_(?:prefix|middle|suffix|pad)|(?:start|end)_of_turn_token|(?:user|chatbot|system)_token"
    "|(?:begin|end)[▁_ ]of[▁_ ]sentence|tool▁[a-z▁]{3,15}"
)
_PATTERN = (
    rf"<[|｜](?i:{_BARRED})[|｜]>|\[/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]|\[gMASK\]"
    r"|<</?SYS>>|<(?:start_of_turn|end_of_turn|eos|bos|pad|unk)>|</?s>|### (?:Instruction|Human|Response|Assistant):"
)
_TOKEN = re.compile(_PATTERN)
_has_token = finder(_PATTERN)
_INLINE_CODE = re.compile(r"`[^`\n]+`")
_is_about_tokens = finder(r"(?i)token|template|chatml|prompt format|\bvocab|seq2seq|language model|模板|标记|分词")
_QUOTES = ("'", '"', "“", "”", "‘", "’", "「", "」")


def template_token(example: Example) -> Fault | None:
    told: set[str] | None = None
    for index, turn in enumerate(example.turns):
        if not (_has_token(turn.text) or (turn.reasoning and _has_token(turn.reasoning))):
            continue
        if turn.role == "assistant":
            if told is None:
                asked = asked_in(example)
                told, on_topic = set(_TOKEN.findall(asked)), _is_about_tokens(asked)
            leak = _leak(turn.text, told, on_topic) or _leak(turn.reasoning, told, on_topic)
        else:
            # A plain prompt may have its template applied already. A message gets it applied again.
            leak = _wrapping(turn.text) if example.shape == "chat" and turn.role != "tool" else None
        if leak:
            return Fault(place(example, index), "holds a chat template's token", leak)
    return None


def _leak(text: str, told: set[str], on_topic: bool) -> str | None:
    prose = _INLINE_CODE.sub("`", without_code(text)).strip()
    # In HTML this pair strikes text out. As tokens, it is around the whole text.
    strikes_out = "<s>" in prose[1:] or (prose.startswith("<s>") and "</s>" in prose[:-1])
    for found in _TOKEN.finditer(prose):
        token, before = found[0], prose[max(0, found.start() - 1) : found.start()]
        quoted = before in _QUOTES and prose[found.end() : found.end() + 1] in _QUOTES
        if token in told or quoted or (strikes_out and token in ("<s>", "</s>")):
            continue
        if token in ("### Response:", "### Assistant:", "### Instruction:") and not _runs_on(prose, found):
            told = told | {token}
        elif not ((on_topic or told) and before in (" ", "(") and found.end() < len(prose)):
            return head(prose, max(0, found.start() - 30))
    return None


def _runs_on(prose: str, heading: re.Match[str]) -> bool:
    """Alone, one of Alpaca's markers may be a heading like any other."""
    return heading.start() == 0 or any(other[0][0] == "#" for other in _TOKEN.finditer(prose, heading.end()))


def _wrapping(text: str) -> str | None:
    opening = _TOKEN.match(text := text.strip())
    if not opening or opening[0].startswith("#"):
        return None
    last = max(_TOKEN.finditer(text, max(opening.end(), len(text) - 60)), key=re.Match.end, default=None)
    return head(text) if last and text[last.end() :].strip() in ("", "assistant", "model") else None
