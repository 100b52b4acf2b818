"""Which records the `when` of a gate or of the judge excuses. A doubtful answer excuses none that could be checked."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import or_
from typing import get_args

from assayline.agents.gates import built_in
from assayline.ledger.selectors.conditions import Conditions
from assayline.ledger.selectors.sql import DERIVED
from assayline.ledger.signals.catalog import SIGNALS
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import BadRecord
from assayline.schemas.example import Example
from assayline.schemas.formats import Data, FieldName, folded
from assayline.schemas.record import Record
from assayline.schemas.shapes.reading import LABEL_FIELDS, in_any_case

logger = logging.getLogger(__name__)
_SPELT_RIGHT = frozenset({*get_args(FieldName), *DERIVED, *SIGNALS})
_SHORTEST_TYPO = 4
_PATIENCE = 10_000
"""So many records may go by before a stage that has skipped them all is reported."""


@dataclass
class _Stage:
    name: str
    condition: str
    could_check: Callable[[Data], bool]
    """Whether a record has the fields that the stage reads."""
    read: frozenset[str]
    """The fields that its condition reads."""
    excused: int | None = 0
    """How many records it could have checked. None once it has checked one, or has been reported."""


class When:
    """Raises `UserError` for a condition that cannot be used."""

    def __init__(self, config: Config) -> None:
        conditions = config.conditions()
        names = [f"the `when` of {stage}" for stage in conditions]
        self._conditions = Conditions(list(conditions.values()), config.columns, names=names)
        self._stages = [
            _Stage(stage, condition, _could_check(stage, config), frozenset(folded(str(f.path[0])) for f in sql.fields))
            for (stage, condition), sql in zip(conditions.items(), self._conditions.typed, strict=True)
        ]
        self._mapped = frozenset(config.fields)
        self._spares_negatives = _spares_negatives(config, self._stages)
        self._reported: set[tuple[str, str]] = set()

    def skipped(self, rows: Sequence[Data]) -> dict[str, list[bool]]:
        """For each stage that may skip records, whether it skips each."""
        skipped = {}
        for stage, answers in zip(self._stages, self._conditions.test(rows), strict=True):
            answers = self._without_typos(stage, rows, answers)
            skipped[stage.name] = [
                not (stage.could_check(row) if answer is None else answer)
                for row, answer in zip(rows, answers, strict=True)
            ]
            if stage.excused is not None and all(skipped[stage.name]):
                stage.excused += sum(map(stage.could_check, rows))
            else:
                stage.excused = None
        self.report_idle(_PATIENCE)
        if self._spares_negatives and any(negatives := [self._is_negative(row) for row in rows]):
            skipped["judge"] = list(map(or_, negatives, skipped.get("judge", negatives)))
        return skipped

    def _is_negative(self, row: Data) -> bool:
        if LABEL_FIELDS.isdisjoint(in_any_case(row)):
            return False
        try:
            example = Record(b"", row, self._mapped).example
        except BadRecord:
            return False
        return example.label is False and example.reply is not None

    def report_idle(self, at_least: int = 1) -> None:
        """No one record can show that `kind = 'tsak'` is a slip, so a stage that has checked nothing says so."""
        for stage in self._stages:
            if stage.excused and stage.excused >= at_least:
                logger.warning(
                    "%s has checked nothing: `when: %s` is false for every record that has its fields (%d)",
                    stage.name,
                    stage.condition,
                    stage.excused,
                )
                stage.excused = None

    def _without_typos(self, stage: _Stage, rows: Sequence[Data], answers: list[bool | None]) -> list[bool | None]:
        """`knid IS NOT NULL` is false for a record that has `kind` and no `knid`. That answer counts as NULL."""
        names = [name for name in stage.read - _SPELT_RIGHT if len(name) >= _SHORTEST_TYPO]
        keys: Collection[str] = set().union(*rows) if names and False in answers else ()
        for name, key in ((name, key) for name in names for key in keys if _is_typo(name, key)):
            if folded(key) in stage.read:
                continue
            for place, row in enumerate(rows):
                if answers[place] is False and key in row and name not in map(folded, row):
                    answers[place] = None
                    if (name, key) not in self._reported:
                        self._reported.add((name, key))
                        logger.warning("the `when` of %s reads %s; did you mean %r?", stage.name, name, key)
        return answers


def _spares_negatives(config: Config, stages: Sequence[_Stage]) -> bool:
    """Our own question is whether a response is good, which a negative is not meant to be. A user's may be any."""
    judge = config.judge
    if not judge or judge.rubric.prompt is not None or any(member.use for member in judge.members()):
        return False
    return all(LABEL_FIELDS.isdisjoint(stage.read) for stage in stages if stage.name == "judge")


@lru_cache(maxsize=4096)
def _is_typo(name: str, key: str) -> bool:
    """One letter more, fewer, changed or swapped. `label2` is no slip for `label1`."""
    from rapidfuzz.distance import OSA

    key = folded(key)
    same_digits = list(filter(str.isdigit, name)) == list(filter(str.isdigit, key))
    return same_digits and OSA.distance(name, key, score_cutoff=1) == 1


_PARTS: dict[str, Callable[[Example], bool]] = {
    "prompt": lambda example: any(turn.role == "user" for turn in example.turns),
    "response": lambda example: example.reply is not None,
    "messages": lambda example: example.is_conversation,
}
"""Fields that a record has whatever its shape calls them."""


def _has(record: Record, fields: Collection[str]) -> bool:
    """Any of them is enough. A record that cannot be read is left for the stage to refuse."""
    try:
        return any(record.data.get(field) is not None for field in fields) or any(
            _PARTS[field](record.example) for field in fields if field in _PARTS
        )
    except BadRecord:
        return True


def _could_check(stage: str, config: Config) -> Callable[[Data], bool]:
    if stage in built_in.NAMES and (fields := built_in.file_of(stage).fields(config)):
        return lambda row: _has(Record(b"", row, config.fields), fields)
    if stage == "judge" and config.judge and not any(member.use for member in config.judge.members()):
        from assayline.agents.judge.rubric import Question

        question = Question(config.judge.rubric)
        return lambda row: question.applies_to(Record(b"", row, config.fields))
    # The gate reads every text, or it is a user's own code, which may read anything.
    return lambda row: True
