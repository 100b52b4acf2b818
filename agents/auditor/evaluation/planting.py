"""A copy of a corpus with known defects, and its answer file."""

import heapq
import json
import random
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import yaml

from assayline.agents.auditor.corpus.documents import Fingerprint
from assayline.agents.auditor.evaluation import defects
from assayline.schemas.config.audit import Answers, Plant, PlantKind
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.record import Parser, at_path
from assayline.streams.files.inputs import read_records

_KINDS = get_args(PlantKind)
_USUAL_SHARE = 0.02
_USUAL_PLANTS = (10, 200)
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def plant(
    inputs: Sequence[str],
    config: Config,
    corpus: Path,
    answers: Path,
    names: Sequence[str],
    each: int | None,
    seed: int | None,
    passages: Sequence[str] = (),
) -> Answers:
    """Changes only the text of documents, in place, so no id, URL or other field gives a plant away."""
    for path in (corpus, answers):
        if path.exists():
            raise UserError(f"{path} exists; findings may rest on it, so choose another place")
    kinds: list[PlantKind] = [kind for kind in _KINDS if kind in names or not names]
    if unknown := set(names) - set(kinds):
        raise UserError(f"no defect is named {min(unknown)!r}; there are {', '.join(_KINDS)}")
    if passages and "machine_translation" not in kinds:
        raise UserError("passages are planted as machine_translation, so add that kind")
    seed = random.getrandbits(48) if seed is None else seed
    parser, rng = Parser(config.format, config.fields), random.Random(seed)
    with tempfile.TemporaryFile() as copy:
        drawn: list[tuple[float, int, bytes]] = []
        texts = 0
        for row, record in enumerate(read_records(inputs, parser)):
            copy.write(_one_line(record.raw) + b"\n")
            if isinstance(text := record.data.get("text"), str) and text.strip():
                texts += 1
                full = len(drawn) >= len(kinds) * (each or _USUAL_PLANTS[1])
                (heapq.heappushpop if full else heapq.heappush)(drawn, (rng.random(), row, record.raw))
        each = _how_many(each, len(kinds), texts)
        chosen = [(row, raw) for _, row, raw in heapq.nlargest(each * len(kinds), drawn)]
        changed: dict[int, tuple[PlantKind, bytes]] = {}
        for place, kind in enumerate(kinds):
            rows, raws = zip(*chosen[place * each : (place + 1) * each], strict=True)
            spoilt = _spoil(kind, raws, config, passages, rng)
            changed.update((row, (kind, raw)) for row, raw in zip(rows, spoilt, strict=True))
        fingerprint, plants = Fingerprint(), []
        copy.seek(0)
        for path in (corpus, answers):
            path.parent.mkdir(parents=True, exist_ok=True)
        with corpus.open("wb") as out:
            for row, line in enumerate(copy):
                record = parser.parse(changed[row][1] if row in changed else line.rstrip())
                fingerprint.add([record])
                out.write(record.raw + b"\n")
                if row in changed:
                    plants.append(Plant(row=row, id=record.id, kind=changed[row][0]))
    key = Answers(corpus=str(fingerprint), seed=seed, plants=plants)
    answers.write_text(yaml.safe_dump(key.model_dump(), sort_keys=False), encoding="utf-8")
    return key


def _how_many(each: int | None, kinds: int, texts: int) -> int:
    if not texts:
        raise UserError("no record has a `text` to plant in; name its field with `fields: {text: NAME}`")
    room = texts // (2 * kinds)
    if each is None:
        each = max(1, min(room, _USUAL_PLANTS[1], max(_USUAL_PLANTS[0], round(texts * _USUAL_SHARE))))
    if each > room:
        raise UserError(f"{each * kinds:,} plants would be over half of the {texts:,} documents with text")
    return each


def _spoil(
    kind: PlantKind, raws: Sequence[bytes], config: Config, passages: Sequence[str], rng: random.Random
) -> list[bytes]:
    path = config.fields.get("text", "text")
    if not isinstance(path, str):
        raise UserError("`fields` must give `text` one path, to plant in it")
    records = [json.loads(raw) for raw in raws]
    pages = [defects.Page(at_path(data, path), _string(data.get("language"))) for data in records]
    if not all(isinstance(page.text, str) for page in pages):
        raise UserError(f"`fields: {{text: {path}}}` must name a field that is in the files, to plant in it")
    if kind == "machine_translation":
        defects.machine_translation(pages, passages, rng)
    else:
        getattr(defects, kind)(pages, rng)
    return [_with_text(raw, path, page.text) for raw, page in zip(raws, pages, strict=True)]


def _string(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _with_text(raw: bytes, path: str, text: str) -> bytes:
    """Every other byte stays, or the way that a plant's line is written would give it away."""
    before = at_path(json.loads(raw), path)
    written = json.dumps(text, ensure_ascii=raw.isascii() and b"\\u" in raw).encode()
    if b"\\/" in raw:
        written = written.replace(b"/", b"\\/")
    spliced = (
        raw[: string.start()] + written + raw[string.end() :]
        for string in _JSON_STRING.finditer(raw)
        if json.loads(string[0]) == before
    )
    return _one_line(next(line for line in spliced if at_path(json.loads(line), path) == text))


def _one_line(raw: bytes) -> bytes:
    # In JSON a line break outside a string is only spacing.
    return raw.replace(b"\n", b" ").replace(b"\r", b" ").strip()


def read_passages(location: str) -> list[str]:
    """The `text` of each record, or the paragraphs of a `.txt` file."""
    if location.lower().endswith(".txt"):
        try:
            lines = Path(location).read_text(encoding="utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise UserError(f"{location} is not UTF-8 text; save it as UTF-8") from None
        texts: Sequence[object] = "\n".join(map(str.rstrip, lines)).split("\n\n")
    else:
        texts = [record.data.get("text") for record in read_records([location], Parser())]
    passages = [text.strip() for text in texts if isinstance(text, str) and text.strip()]
    if not passages:
        raise UserError(f"{location} has no passages: give records with a `text` field, or a .txt file")
    return passages
