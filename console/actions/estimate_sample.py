"""A sample of the records of a run, and the prompts that each would be sent in."""

import random
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from assayline.agents.candidate import Candidate
from assayline.agents.gates.attempts import read_attempts
from assayline.agents.gates.sandbox.task import Task
from assayline.agents.judge.prefix import TAGGED
from assayline.agents.judge.rubric import Question
from assayline.agents.llm.token_guess import guess_tokens
from assayline.agents.screen import Screen
from assayline.agents.when import When
from assayline.schemas.config.pipeline import Config, GatesConfig
from assayline.schemas.errors import BadRecord
from assayline.schemas.formats import paths_in
from assayline.schemas.record import Record
from assayline.schemas.waits import Progress, Waits
from assayline.streams.files.feed import Feed
from assayline.streams.files.inputs import inputs_for
from assayline.streams.lanes import Batch
from assayline.streams.store import Entry

T = TypeVar("T")
QUICK_GATES = ("hygiene", "coverage")
"""The gates that run no code, load no model and read no other file."""
_MOST_RECORDS, _MOST_BYTES, _FEWEST_RECORDS = 6000, 2**23, 200
_PART_RECORDS, _PART_BYTES = 10_000, 2**23
_TOKENS_A_MESSAGE = 4
_TARGET_INSTRUCTION_TOKENS = 20


class Reservoir(Generic[T]):
    """Holds all items while they are few, and then a random share that halves as more come."""

    def __init__(self) -> None:
        self.seen = 0
        self._kept: list[tuple[float, int, T]] = []
        self._share, self._bytes = 1.0, 0
        self._luck = random.Random(0)

    def add(self, item: T, size: int) -> None:
        self.seen += 1
        if (draw := self._luck.random()) >= self._share:
            return
        self._kept.append((draw, size, item))
        self._bytes += size
        if len(self._kept) > (_FEWEST_RECORDS if self._bytes > _MOST_BYTES else _MOST_RECORDS):
            self._share /= 2
            self._kept = [kept for kept in self._kept if kept[0] < self._share]
            self._bytes = sum(size for _, size, _ in self._kept)

    def items(self) -> list[T]:
        return [item for _, _, item in self._kept]


def sample_of(config: Config, inputs: Sequence[str], limit: int | None, show: Progress) -> Reservoir[bytes]:
    """Counts the records that `run` would take, and parses none."""
    sample, locations = Reservoir[bytes](), inputs_for(config, inputs)

    def room() -> int:
        return _PART_RECORDS if limit is None else min(_PART_RECORDS, limit - sample.seen)

    for done, location in enumerate(locations):
        if not room():
            break
        feed = Feed(location, paths_in(config.fields))
        for part in feed.parts(room, _PART_BYTES):
            for _, raw in part.rows:
                sample.add(raw, len(raw))
            share = feed.input.share()
            show(sample.seen, share and (done + share) / len(locations))
    return sample


class Prompt(NamedTuple):
    """The size of what a model is sent."""

    tokens: float
    """As guessed from the text, without the schema of the reply."""
    characters: int
    shared_tokens: float = 0
    """Those at its start that every record's prompt has."""


class Prompts(NamedTuple):
    """What one record would be sent in. None where it would not reach that model."""

    judge: Prompt | None
    target: Prompt | None


def prompts_of(config: Config, records: Sequence[bytes]) -> list[Prompts]:
    """Takes records through `when`, the findings and the quick gates, and leaves out what novelty plainly would."""
    gates = GatesConfig().model_copy(update={name: getattr(config.gates, name) for name in QUICK_GATES})
    screen = Screen(config.model_copy(update={"gates": gates, "suite": (), "judge": None}), "estimate", Waits())
    screen.when = When(config)
    batch = Batch([Entry(number, None, raw) for number, raw in enumerate(records)], "", None, {})
    judge = _JudgePrompts(config)
    return [
        Prompts(judge.of(candidate), _target_prompt(config, candidate))
        for candidate in screen.compute(batch, forwarded=False).candidates()
    ]


class _JudgePrompts:
    def __init__(self, config: Config) -> None:
        self._question = Question(config.judge.rubric) if config.judge else None
        self._asks_a_model = bool(config.judge and any(member.model for member in config.judge.members()))
        self._drops_repeats = config.gates.novelty is not None
        self._seen: set[tuple[str, int]] = set()

    def of(self, candidate: Candidate) -> Prompt | None:
        record = candidate.record
        if not (self._question and record and candidate.passing) or candidate.skips("judge"):
            return None
        if not self._asks_a_model:
            return Prompt(0, 0)
        try:
            messages = self._question.messages(self._question.text(record))
            text = "\n".join(message["content"] for message in messages)
            if self._drops_repeats and not candidate.skips("novelty"):
                if (key := (record.name("suite"), hash(text))) in self._seen:
                    return None
                self._seen.add(key)
        except BadRecord:
            return None
        first_piece = TAGGED.search(text)
        shared = guess_tokens(text[: first_piece.start()]) if first_piece else 0
        return Prompt(guess_tokens(text) + _TOKENS_A_MESSAGE * len(messages), len(text), shared)


def _target_prompt(config: Config, candidate: Candidate) -> Prompt | None:
    """The target model is asked beside the other gates, so a record that fails one of those is paid for too."""
    model = config.gates.difficulty and config.gates.difficulty.target_model
    record = candidate.record
    try:
        if not (model and record) or candidate.skips("difficulty") or not _needs_attempts(record):
            return None
    except BadRecord:
        return None
    example = record.example
    turns = [turn for turn in example.turns if turn.role in ("user", "assistant")]
    while turns and turns[-1].role == "assistant":
        turns.pop()
    text = "\n".join(filter(None, [model.instruction or example.system, example.context, *(t.text for t in turns)]))
    ours = _TOKENS_A_MESSAGE * (len(turns) + 1) + (0 if model.instruction else _TARGET_INSTRUCTION_TOKENS)
    return Prompt(guess_tokens(text) + ours, len(text))


def _needs_attempts(record: Record) -> bool:
    example = record.example
    if read_attempts(record) or not example.request or example.media:
        return False
    if record.data.get("tests") and (task := Task.of(record)).has_tests:
        return task.is_runnable
    return bool(example.answer)
