"""`init`: a commented first configuration, fitted to a sample of the user's records."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from assayline.agents.gates.answer.references import is_checkable
from assayline.agents.gates.novelty.gate import compared_text
from assayline.console.actions.init_gates import blocks_for, each, off, scalar
from assayline.schemas.detect import MIN_SHARE, Layout, detect
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.formats import FieldName
from assayline.schemas.harbor_text import is_harbor
from assayline.schemas.json_values import kind_of
from assayline.schemas.record import Parser, Record
from assayline.schemas.shapes.prompt import REQUESTS
from assayline.streams.files.inputs import Input, TaskFolder, expand

_REQUESTS = (*REQUESTS, "instruction")
MAX_FILES, MAX_RECORDS, MAX_BYTES = 50, 50_000, 32 * 2**20
MAX_TASKS = 200


@dataclass(frozen=True)
class Starter:
    text: str
    records: int
    unreadable: int
    layout: Layout
    gates: list[str]


def write_starter(patterns: Sequence[str], path: Path, overwrite: bool) -> Starter:
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists; add --force to replace it, or name another file with -c")
    locations = expand(patterns)
    if path.resolve() in {Path(location).resolve() for location in locations}:
        raise UserError(f"{path} is an input; name another file for the configuration with -c")
    tasks: list[str] = [location for location in locations if isinstance(location, TaskFolder)]
    # Beside tasks, a few other files are notes on them, such as a registry.
    starter = starter_for(tasks if 2 * len(tasks) >= len(locations) else locations)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w" if overwrite else "x", encoding="utf-8") as file:
        file.write(starter.text)
    return starter


def starter_for(locations: Sequence[str]) -> Starter:
    most = MAX_TASKS if all(isinstance(location, TaskFolder) for location in locations) else MAX_FILES
    rows, problems = _sample(locations[:: math.ceil(len(locations) / most)])
    if not rows:
        raise UserError(f"no record could be read: {problems[0]}" if problems else f"{locations[0]} is empty")
    layout = detect([row.data for row in rows])
    if "suite" not in layout.fields and _repeats_by_model(rows, layout):
        layout = Layout(layout.format, layout.fields | {"suite": "model"})
    if "answer" not in layout.fields and _solutions_are_references(rows):
        layout = Layout(layout.format, layout.fields | {"answer": "solution"})
    parser = layout.parser()
    records = rows if layout.format == "native" and not layout.fields else [parser.parse(row.raw) for row in rows]
    _refuse_to_hide(records, layout)
    blocks = blocks_for(records)
    gates = [name for name, block in blocks.items() if any(line.startswith(f"{name}:") for line in block)]
    if not gates:
        raise UserError(_nothing_understood(records))
    lines = [
        *_head(locations[0], len(records), layout),
        "",
        "# A record must pass every gate that is named here. Those that fail go to quarantine.",
        "gates:",
        *(f"  {line}" for name in gates for line in blocks[name]),
        "",
        "  # These gates are off.",
        *(f"  {line}" for name, block in blocks.items() if name not in gates for line in block),
        "",
        *_judge(records),
        "",
        *_findings(records),
    ]
    return Starter("\n".join(lines) + "\n", len(records), len(problems), layout, gates)


def _sample(locations: Sequence[str]) -> tuple[list[Record], list[str]]:
    """The first records of each file, and what is wrong with the rows among them that are none."""
    parser, rows, problems = Parser(), [], []
    for location in locations:
        size = 0
        for count, (line, raw) in enumerate(Input(location), 1):
            try:
                rows.append(parser.parse(raw))
            except BadRecord as error:
                problems.append(f"{location}, line {line}: {error}")
            size += len(raw)
            if count * len(locations) >= MAX_RECORDS or size * len(locations) >= MAX_BYTES:
                break
    return rows, problems


def _refuse_to_hide(records: Sequence[Record], layout: Layout) -> None:
    """`fields` holds for every record, so a name that only some use would blank out what the others say."""
    plain = Parser(layout.format)
    parts: dict[FieldName, Callable[[Record], object]] = {
        "prompt": lambda record: record.example.request,
        "response": lambda record: record.example.response,
    }
    for field, read in parts.items():
        lacking = [record for record in records if field in layout.fields and record.data[field] is None]
        said = each(lacking, read)
        hidden = each([plain.parse(record.raw) for record in lacking if record not in said], read)
        if len(hidden) >= MIN_SHARE * len(records):
            raise UserError(
                f"some of these records hold their {field} in {layout.fields[field][:60]!r}, and {len(hidden):,} of "
                f"{len(records):,} hold it elsewhere, so nothing was written. Rename that field to `{field}`, "
                "or give each kind of file a configuration of its own"
            )


def _solutions_are_references(rows: Sequence[Record]) -> bool:
    """As in MATH, where a worked `solution` boxes the answer, and a model's response stands beside it."""

    def is_reference(record: Record) -> bool:
        solution = record.text("solution") or ""
        if not ("\\boxed" in solution or "####" in solution):
            return False
        example = record.example
        beside = example.response not in (None, solution) and not (example.answer or record.data.get("tests"))
        return beside and is_checkable(solution)

    return _has(rows, is_reference)


def _repeats_by_model(rows: Sequence[Record], layout: Layout) -> bool:
    """Whether several models answered the same prompts, which are then no duplicates of each other."""
    parser = layout.parser()
    records = [parser.parse(row.raw) for row in rows if "model" in row.data and "suite" not in row.data]
    pairs = set(each(records, lambda record: (record.name("model"), compared_text(record))).values())
    return len(pairs) > 1.5 * len({text for _, text in pairs})


def _head(location: str, count: int, layout: Layout) -> Iterator[str]:
    file = PurePath(location).name
    if isinstance(location, TaskFolder):
        task = Path(location).absolute()
        file = task.name if count == 1 else task.parent.name
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", file.partition(".")[0]).strip("-_")[:60] or "assayline"
    yield f"# Written by `assayline init` from {count:,} records of {scalar(file)}. Every key is optional."
    yield f"name: {scalar(name)}"
    yield f"format: {layout.format}"
    if layout.fields:
        yield "# Our field: its path in your records."
        yield "fields:"
        yield from (f"  {field}: {scalar(path)}" for field, path in layout.fields.items())


def _has(records: Sequence[Record], read: Callable[[Record], object]) -> bool:
    return 2 * len(each(records, read)) > len(records)


def _judge(records: Sequence[Record]) -> list[str]:
    block = [
        "judge:",
        "  model: my-model",
        "  base_url: http://127.0.0.1:8000/v1",
        "  api_key_env: OPENAI_API_KEY",
        "  passes: 5",
    ]
    if _has(records, lambda record: is_harbor(record.data)):
        block += [
            "  rubric:",
            '    prompt: "Is this task clear, and do its tests check what it asks for? {prompt} {solution} {tests}"',
            '    compliant: ["yes"]',
            '    noncompliant: ["no"]',
        ]
    elif not _has(records, lambda record: record.example.reply):
        # The default question is about a response, and these records have none.
        documents = _has(records, lambda record: record.example.document)
        asked = "Is this clean, natural text?" if documents else "Is this task clear and solvable?"
        field = "text" if documents else _common_text(records, _REQUESTS) or "messages"
        block += [
            "  rubric:",
            f'    prompt: "{asked} {{{field}}}"',
            '    compliant: ["yes"]',
            '    noncompliant: ["no"]',
        ]
    return ["# A judge at any OpenAI-compatible endpoint votes on the records that pass the gates.", *off(block)]


def _common_text(records: Sequence[Record], names: Sequence[str]) -> str | None:
    """The first of these fields that is text in most records."""
    counts = Counter(name for record in records for name in names if isinstance(record.data.get(name), str))
    return next((name for name in names if 2 * counts[name] > len(records)), None)


def _findings(records: Sequence[Record]) -> list[str]:
    if _common_text(records, ["text"]):
        name, selector = "short_text", "length(text) < 200"
    elif field := _common_text(records, ["response", "completion", "output", "answer", "chosen"]):
        name, selector = "stock_phrase", f"{field} ILIKE '%as an AI language model%'"
    elif field := _common_text(records, _REQUESTS):
        name, selector = "short_prompt", f"length({field}) < 20"
    else:
        name, selector = "no_reply", "len(messages) < 2"
    block = [
        "findings:",
        f"  - id: {name}",
        f"    selector: {selector}",
        "    assertion: prevalence <= 0.05",
        "    action: count",
    ]
    return ["# A finding is a SQL condition for a defect. The ledger counts its hits in each crawl.", *off(block)]


def _nothing_understood(records: Sequence[Record]) -> str:
    kinds = {name: kind_of(value) for record in records for name, value in record.data.items() if value is not None}
    seen = ", ".join(f"{name[:60]!r} ({kind})" for name, kind in list(kinds.items())[:30]) or "none"
    problems = Counter[str]()
    for record in records:
        try:
            _ = record.example
        except BadRecord as error:
            problems[str(error)] += 1
    cause = "".join(f" In {count:,} of them, {problem}." for problem, count in problems.most_common(1))
    return (
        f"no gate could check these {len(records):,} records, so nothing was written. Their fields are: {seen}.{cause} "
        "Say which is which in a configuration of your own, as in `fields: {prompt: NAME, response: NAME}`"
    )
