"""Record formats: how the fields of well-known data sets become ours."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field

from assayline.schemas.contests import apps, code_contests

Format = Literal[
    "native", "humaneval", "mbpp", "apps", "code_contests", "alpaca", "sharegpt", "openorca", "messages", "fineweb",
    "harbor",
]  # fmt: skip
FieldName = Literal[
    "id", "suite", "crawl", "run_id", "prompt", "response", "messages", "text", "url",
    "solution", "tests", "entry_point", "runtime", "files", "attempts", "behaviours",
    "system", "context", "reasoning", "answer", "chosen", "rejected", "label", "tools", "images", "finish_reason",
]  # fmt: skip
FieldSource = str | Annotated[tuple[str, ...], Field(min_length=1)]
"""Where one of our fields comes from: a path, or several whose values are joined."""
Data = dict[str, Any]
_LONGEST_KEPT = 100
_NAMES = ("id", "suite", "crawl", "run_id")
_LISTS = ("messages", "attempts", "behaviours", "tools", "images", "files")
_SQL = re.compile(r"\w[(\[]|\|\||::|^\s*case\s+when\s", re.IGNORECASE)


def crawl_expression(fields: Mapping[FieldName, FieldSource]) -> str | None:
    """`fields.crawl`, if it is SQL and not a path: it calls a function, slices, joins, casts or is a CASE."""
    source = fields.get("crawl")
    return source if isinstance(source, str) and _SQL.search(source) else None


def paths_of(source: FieldSource) -> tuple[str, ...]:
    return (source,) if isinstance(source, str) else tuple(source)


def paths_in(fields: Mapping[FieldName, FieldSource]) -> tuple[str, ...]:
    return tuple(path for source in fields.values() for path in paths_of(source))


def joined_field(name: FieldName, values: list[Any]) -> Any:
    """Several values as one of our fields. What is not text is handed on as a list, for its reader to refuse."""
    present = [_lines(value) for value in values if value not in (None, "", [])]
    items = [item for lines in present for item in lines]
    if name in _LISTS or any(type(item) not in (str, int, float) for item in items):
        return items or None
    return ("/" if name in _NAMES else "\n\n").join("\n".join(map(str, lines)) for lines in present) or None


def folded(name: str) -> str:
    """A column's name, however a table's header spells it."""
    return _folded(name) if len(name) > _LONGEST_KEPT else _kept_folded(name)


def _folded(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


_kept_folded = lru_cache(maxsize=4096)(_folded)


def _joined(separator: str, *parts: Any) -> Any:
    """The parts that are there. One that is not text is handed on, for the stage that reads it to refuse."""
    present = [part for part in parts if part is not None and part != ""]
    for part in present:
        if not isinstance(part, str):
            return part
    return separator.join(present) or None


def _lines(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _humaneval(data: Data) -> Data:
    body, test, entry_point = data.get("canonical_solution"), data.get("test"), data.get("entry_point")
    return {
        "id": data.get("task_id"),
        "solution": body and _joined("", data.get("prompt"), body),
        "tests": test and _joined("\n", test, entry_point and f"check({entry_point})\n"),
    }


def _mbpp(data: Data) -> Data:
    tests = data.get("test_list")
    setup = [*_lines(data.get("test_imports")), data.get("test_setup_code")]
    return {
        "id": data.get("task_id"),
        "prompt": data.get("prompt", data.get("text")),
        "solution": data.get("code"),
        "tests": _joined("\n", *setup, *_lines(tests)) if tests else None,
    }


def _alpaca(data: Data) -> Data:
    given = data.get("input")
    return {
        "prompt": _joined("\n\n", data.get("instruction"), str(given) if type(given) in (int, float) else given),
        "response": data.get("output"),
    }


def _openorca(data: Data) -> Data:
    turns = [("system", "system_prompt"), ("user", "question"), ("assistant", "response")]
    messages = [{"role": role, "content": data[name]} for role, name in turns if data.get(name)]
    return {"prompt": data.get("question"), "messages": messages if data.get("response") else None}


COPIES: dict[Format, dict[str, str]] = {"native": {}, "messages": {}, "fineweb": {"crawl": "dump"}}
"""The formats that only copy fields: each of ours, and the one that it is a copy of."""


def _copying(format: Format) -> Callable[[Data], Data]:
    copies = COPIES[format].items()
    return lambda data: {name: data.get(source) for name, source in copies}


FORMATS: dict[Format, Callable[[Data], Data] | None] = {
    "native": None,
    "humaneval": _humaneval,
    "mbpp": _mbpp,
    "apps": apps,
    "code_contests": code_contests,
    "alpaca": _alpaca,
    "sharegpt": lambda data: {"messages": data.get("conversations")},
    "openorca": _openorca,
    "messages": None,
    "fineweb": _copying("fineweb"),
    "harbor": None,
}
"""What each format adds to a record. A field that comes out as None keeps the record's own value."""

ANY_CASE_FIELDS = (
    "id", "suite", "crawl", "run_id", "prompt", "response", "messages", "text", "url", "solution", "tests",
    "entry_point", "runtime", "files", "attempts", "behaviours", "task_id", "canonical_solution", "test", "code",
    "test_list", "test_imports", "instruction", "input", "output", "conversations", "system_prompt", "question", "dump",
)  # fmt: skip
"""A table's header is matched with these in any letter case. One more would change the bytes of stored records."""
