"""Finds a generation that is stuck in a loop.

A loop that matters fills a quarter of its text or runs to the end, so a few probes are sure to land in it. The
distance from a probe to its last occurrence is the loop's period.
"""

from collections.abc import Iterator
from typing import NamedTuple

from assayline.agents.gates.fences import blocks_in
from assayline.agents.gates.hygiene.fault import Fault, asked_in, head, place
from assayline.ledger.signals.linear import finder
from assayline.schemas.example import Example

_SHORTEST = 60
_PROBE = 32
_PROBES = 8
_NEAR_THE_END = 40
_TOO_LONG_FOR_DATA = 2000
_LIST_MARKS = "0123456789.)、-*• \t"
_NUMBER = r"(\d+|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|\w+ty|dozen|hundred|thousand)"
_has_words = finder(r"\p{L}\p{L}|\p{Han}")
_is_markup = finder(r"[|\[\]{}<>]")
_has_a_sentence = finder(r"(\p{L}+ ){4}|\p{Han}{6}")
_asks_for_repeats = finder(
    rf"(?i)(\A|[.!?:\n] ?|please |you |and )repeat |repeatedly|over and over|{_NUMBER} (copies|repetitions)"
    rf"|(write|say|print|type|output|list|copy|show|display|return)[^\n]* {_NUMBER} times"
    r"|\d ?(x|×|by) ?\d+ (grid|matrix|table|board|array)|(chant|mantra|chorus|refrain|ascii art)(s|[^a-z]|\z)"
    r"|what (does|will|would)[^\n]* (print|output)|output of th"
    r"|重复[^的]|[\d十百千五六七八九] ?遍|(写|说|打印|输出)[^\n]*[\d十百千] ?次"
)


class _Loop(NamedTuple):
    start: int
    end: int
    period: int

    @property
    def repeats(self) -> int:
        # The last round often lacks the space or line break that follows the others.
        return (self.end - self.start + 2) // self.period


def repetition(example: Example) -> Fault | None:
    asked = ""
    for index, turn in enumerate(example.turns):
        if turn.role != "assistant":
            continue
        for part, whole in (("", turn.text), ("the reasoning of ", turn.reasoning)):
            for text in _readings(whole) if len(whole) >= _SHORTEST else ():
                if not (loop := _stuck(text)):
                    continue
                if not asked and _asks_for_repeats(asked := asked_in(example)):
                    return None
                unit = text[loop.start : loop.start + loop.period]
                # A response may quote a request that repeats itself. A long request is searched only near its ends.
                if (unit * 3).strip() not in asked[:10_000] + asked[10_000:][-10_000:]:
                    problem = f"repeats the same {loop.period:,} characters {loop.repeats:,} times"
                    return Fault(part + place(example, index), problem, head(text, loop.start))
    return None


def _readings(text: str) -> Iterator[str]:
    """The text, and then its lines without their numbers, if it is a list whose items recur."""
    yield text
    if text.count("\n") >= 5:
        items = [item for line in text.split("\n") if (item := line.lstrip(_LIST_MARKS))]
        if len(set(items)) + 4 < len(items):
            # Short items may be answers that happen to agree, as in a list of labels.
            yield "\n".join([item for item in items if len(item.encode()) >= 12 or "```" in item])


def _stuck(text: str) -> _Loop | None:
    size = len(text)
    for end in (size - _NEAR_THE_END // 2, *range(size, _PROBE + 8, -max(size // _PROBES, _PROBE // 2))):
        start = end - _PROBE
        if start > 0 and (earlier := text.rfind(text[start:end], 0, end - 1)) >= 0:
            period = start - earlier
            before, after = _agreeing(text, earlier, start, -1), _agreeing(text, earlier, start, 1)
            if _is_degenerate(text, loop := _Loop(earlier - before, start + after, period)):
                return loop
    return None


def _agreeing(text: str, first: int, second: int, direction: int) -> int:
    """For how many characters the text is the same from two places, forwards (1) or backwards (-1)."""
    room, agreed, step = len(text) - second if direction > 0 else first, 0, _PROBE
    while step := min(step, room - agreed):
        offset = agreed if direction > 0 else -agreed - step
        if text[first + offset : first + offset + step] == text[second + offset : second + offset + step]:
            agreed, step = agreed + step, step * 2
        else:
            room, step = agreed + step - 1, step // 2
    return agreed


def _is_degenerate(text: str, loop: _Loop) -> bool:
    span, to_the_end = loop.end - loop.start, len(text) - loop.end <= _NEAR_THE_END
    if loop.repeats < 3 or span < _SHORTEST or not (to_the_end or span * 4 >= len(text)):
        return False
    if any(block.closed and block.start <= loop.start + loop.period < block.end for block in blocks_in(text)):
        return span >= _TOO_LONG_FOR_DATA and loop.repeats >= 50
    unit = text[loop.start : loop.start + loop.period]
    runs_off = loop.end == len(text) and loop.repeats >= 10 and unit.count("|") < 2
    if not _has_words(unit * 2) or (_is_markup(unit) and not _has_a_sentence(unit) and not runs_off):
        # Grids, tables and rules repeat by nature. They also close, which a loop does not.
        never_closes = loop.end == len(text) and loop.period <= 4 and span >= 200
        return never_closes or (to_the_end and span >= _TOO_LONG_FOR_DATA)
    if loop.repeats >= 10:
        return True
    return span * 2 >= len(text) and (loop.repeats >= 5 or (loop.period >= 60 and to_the_end))
