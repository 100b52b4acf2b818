"""The gates that a further process can run ahead of the screen, which then only notes their results."""

import logging
from collections.abc import Mapping
from itertools import repeat
from typing import cast

from assayline.agents.gates import built_in
from assayline.agents.gates.base import PlainGate, Result
from assayline.agents.gates.guarded import Guard
from assayline.agents.when import When
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import BadRecord
from assayline.schemas.harbor import FIELD
from assayline.schemas.record import Parser
from assayline.schemas.record_columns import ParsedBatch
from assayline.schemas.waits import Waits

_LIGHT = ("hygiene", "coverage")
"""The others wait for servers or processes of their own, or hold an index that each process would have to copy."""
KnownResults = Mapping[str, Mapping[int, Result | BadRecord]]
"""By gate, and then by the offset of the record's entry."""


def shared_gates(config: Config) -> list[str]:
    return [name for name in _LIGHT if getattr(config.gates, name)]


class SharedGates:
    def __init__(self, config: Config) -> None:
        logging.disable(logging.WARNING)  # The screen sees every record, and alone can say that a `when` is a slip.
        self._parser, self._when = Parser(config.format, config.fields), When(config)
        self._gates = {
            name: (cast(PlainGate, built_in.file_of(name).build(config, Waits())), Guard(name))
            for name in shared_gates(config)
        }

    def __call__(self, raws: list[bytes], offsets: list[int]) -> KnownResults:
        """Harbor tasks are left to the screen, which shows no gate one that is unsound."""
        parsed = map(ParsedBatch(raws, self._parser, whole=True).record, range(len(raws)))
        records = {
            offset: record
            for offset, record in zip(offsets, parsed, strict=True)
            if record and FIELD not in record.data
        }
        skipped = self._when.skipped([record.data for record in records.values()])
        return {
            name: {
                offset: guard.result(gate.check, record)
                for (offset, record), skips in zip(records.items(), skipped.get(name, repeat(False)), strict=False)
                if not skips
            }
            for name, (gate, guard) in self._gates.items()
        }
