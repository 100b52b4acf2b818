"""The tools, written once for our own loop and for MCP."""

import difflib
import json
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NotRequired, TypedDict

import numpy as np
import orjson
from pydantic import ValidationError

from assayline.agents.auditor import arguments as given
from assayline.agents.auditor.arguments import EXCERPT, PAGE, TOOLS
from assayline.agents.auditor.corpus.access import Corpus, Document, Matched, RowNumbers
from assayline.agents.auditor.corpus.documents import language_of
from assayline.agents.auditor.corpus.passages import escaped, patterns_in
from assayline.agents.auditor.corpus.queries import QueryResult
from assayline.agents.auditor.entries import (
    JournalEntry,
    SavedFinding,
    ShownDocument,
    ToolAnswer,
)
from assayline.agents.auditor.evaluation.controls import why_unusable
from assayline.agents.auditor.journal import Journal
from assayline.agents.auditor.profile.audited import profile_audited
from assayline.agents.auditor.profile.groups import QUOTING
from assayline.agents.auditor.profile.shape import GroupKind, ProfileRow
from assayline.ledger.selectors.assertions import compiled
from assayline.ledger.selectors.marks import HIT, OUTSIDE
from assayline.ledger.signals.catalog import SIGNALS
from assayline.ledger.stats import Share, share
from assayline.schemas.errors import UserError

_MAX_LINES = 150
_LINE_START = 40
_FIELD_START = 300
_MAX_FINDINGS = 200


class Excerpt(TypedDict):
    """A part of a document's text, which starts at `offset` where that is not 0."""

    id: str
    row: int
    metadata: Mapping[str, object]
    offset: NotRequired[int]
    text: str


class Prevalence(TypedDict):
    n_matched: int
    documents: int
    prevalence: float
    null: NotRequired[int]
    estimated_from_text_sample: NotRequired[Share | None]
    note: NotRequired[str]


class Tools:
    def __init__(self, corpus: Corpus, journal: Journal, offered: Sequence[str] = tuple(TOOLS)) -> None:
        self.journal = journal
        self.offered = offered
        self._corpus = corpus
        self._history = journal.history
        self._setup = journal.history.summary.setup
        self._lock = threading.Lock()
        self._shown: dict[int, str] = {}
        """The documents in the answer that is being made. They are charged when it is written down."""
        self._finding: SavedFinding | None = None

    def call(self, name: object, arguments: object, call_id: str | None = None) -> JournalEntry:
        """The call's entry in the trace. A mistake is an answer too: its `result` is `{"error": ...}`."""
        try:
            orjson.dumps([arguments])
        except TypeError:
            arguments = json.dumps(arguments)  # Such as a number past 64 bits, which the trace must still hold.
        with self._lock:
            self._shown, self._finding = {}, None
            try:
                parsed = self._parse(name, arguments)
                result = orjson.loads(orjson.dumps(getattr(self, f"_{name}")(parsed), default=str))
            except UserError as error:
                self._shown, self._finding, result = {}, None, {"error": str(error)}
            return self.journal.write(
                "call",
                call_id=call_id,
                tool=name,
                arguments=arguments,
                result=result,
                documents=[{"row": row, "id": id} for row, id in self._shown.items()],
                returned_text=bool(self._shown),
                finding=self._finding,
            )

    def hand(self, rows: Sequence[int]) -> list[Excerpt]:
        """Charges for a sample that was chosen for the model."""
        documents = self._corpus.documents(rows)
        shown: list[ShownDocument] = [{"row": document.row, "id": document.id} for document in documents]
        if any(row not in self._history.read for row in rows):
            self.journal.write("handed", documents=shown, returned_text=True)
        return list(map(_excerpt, documents))

    def _parse(self, name: object, arguments: object) -> given.Arguments:
        if not isinstance(name, str) or name not in self.offered:
            near = difflib.get_close_matches(str(name), self.offered, 1)
            raise UserError(f"there is no tool {str(name)[:80]!r}; use {', '.join(near or self.offered)}")
        takes = f"{name} takes: {', '.join(TOOLS[name].model_fields) or 'no arguments'}"
        try:
            data = orjson.loads(arguments) if isinstance(arguments, str) and arguments.strip() else arguments
        except orjson.JSONDecodeError as error:
            raise UserError(f"the arguments are not valid JSON ({error}); {takes}") from None
        if data and not isinstance(data, dict):
            raise UserError(f"the arguments must be a JSON object; {takes}")
        try:
            return TOOLS[name].model_validate(data or {})
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem['loc'])) or name}: {problem['msg']}" for problem in error.errors()[:5]
            )
            raise UserError(f"{'; '.join(problems)}. {takes}") from None

    @property
    def _left(self) -> int:
        # A handed sample is all that its arm may read, even where it is smaller than the budget.
        if self._setup.arm.sample:
            return 0
        return self._setup.budget - len(self._history.read.keys() | self._shown.keys())

    def _schema(self, _: given.Schema) -> ToolAnswer:
        corpus = self._corpus
        return {
            "documents": corpus.size,
            "documents_with_text": int(corpus.has_text.sum()),
            "columns": corpus.metadata,
            "text_columns": corpus.text_columns,
            "signals": list(SIGNALS),
            "empty_columns": corpus.empty_columns,
            "note": "Selectors read any column but `row`, and the signals, which are measured on `text`. "
            "The table `meta` of `aggregate` has no text column and no signal.",
            "budget": self._setup.budget,
            "budget_left": self._left,
            "findings": list(self._history.findings),
        }

    def _aggregate(self, call: given.Aggregate) -> QueryResult:
        corpus = self._corpus
        if taken := call.flags.keys() & corpus.metadata.keys():
            raise UserError(f"{min(taken)!r} is a column already; give the flag another name")
        within = corpus.select(call.selector).states if call.selector else None
        flags = {name: corpus.select(selector).states for name, selector in call.flags.items()}
        try:
            result = corpus.aggregate(call.sql, within, flags)
        except UserError as error:
            if named := set(re.findall(r'"(\w+)"', str(error).lower())) & set(corpus.text_columns):
                raise UserError(
                    f"refused: {min(named)} holds document text, which `meta` does not have. Put the condition "
                    "in `selector` or `flags` to count by it, or read documents with `sample_documents`"
                ) from None
            raise
        if any(states is not None and OUTSIDE in states for states in (within, *flags.values())):
            result["note"] = f"Conditions on text saw only the one in {corpus.text_one_in} that have text."
        return result

    def _rates(self, key: str, selector: str, rest: str) -> QueryResult:
        if key not in self._corpus.metadata:
            raise UserError(f"the records have no {key}; group by another column with `aggregate`")
        states = self._corpus.select(selector).states
        query = (
            f"SELECT {key}, count(*) AS documents, count(*) FILTER (_hit) AS hits, hits / documents AS rate "
            f"FROM meta GROUP BY {key} {rest}"
        )
        evaluated = np.where(states == OUTSIDE, OUTSIDE, HIT).astype(np.uint8)
        return self._corpus.aggregate(query, evaluated, {"_hit": states})

    def _domain_stats(self, call: given.DomainStats) -> ToolAnswer:
        order = f"{call.order} DESC, hits DESC, documents DESC, domain"
        rest = f"HAVING documents >= {call.min_documents} ORDER BY {order} LIMIT {call.limit + 1}"
        result = self._rates("domain", call.selector, rest)
        more = result["more"] or len(result["rows"]) > call.limit
        return result | {"rows": result["rows"][: call.limit], "more": more}

    def _crawl_stats(self, call: given.CrawlStats) -> ToolAnswer:
        return self._rates("crawl", call.selector, "ORDER BY TRY_CAST(crawl AS DOUBLE), crawl")

    def _profile(self, call: given.ProfileCorpus) -> ToolAnswer:
        profile, examples = profile_audited(self._corpus, call.selector, call.top, call.text)
        withheld = set()

        def paid_for(kind: GroupKind, row: ProfileRow) -> Iterator[Mapping[str, object]]:
            """A row that quotes text is given only with a document that holds that text."""
            if kind not in QUOTING:
                yield row
            elif (example := examples[row["selector"]]) in self._history.read or example in self._shown or self._left:
                yield {**row, "example": self._passages(self._show([example]), [escaped(row["name"])])[0]}
            else:
                withheld.add(row["selector"])

        rose = [shown for row in profile["rose"] for shown in paid_for(row["kind"], row)]
        groups = {
            kind: [shown for row in rows for shown in paid_for(kind, row)] for kind, rows in profile["groups"].items()
        }
        result = {**profile, "rose": rose, "groups": groups, "budget_left": self._left}
        if withheld:
            result["note"] = f"The budget is spent, so {len(withheld)} of the lines and templates are left out."
        return result

    def _run_detector(self, call: given.RunDetector) -> ToolAnswer:
        return self._prevalence(self._corpus.select(call.selector))

    def _prevalence(self, selection: Matched) -> Prevalence:
        hits, evaluated = len(selection.rows), selection.evaluated
        result: Prevalence = {"n_matched": hits, "documents": evaluated, "prevalence": hits / evaluated}
        if selection.nulls:
            result["null"] = selection.nulls
        if evaluated < self._corpus.size:
            result["estimated_from_text_sample"] = share(hits, evaluated)
        if selection.whole_corpus:
            result["note"] = "This needs the whole corpus, so it cannot be measured on a stream."
        return result

    def _sample_documents(self, call: given.SampleDocuments) -> ToolAnswer:
        rows = self._corpus.select(call.selector).rows
        patterns = patterns_in(call.selector, self._corpus.metadata)
        return self._listing(rows, call.n, self._passages(self._draw(rows, call.n, fresh=True), patterns))

    def _passages(self, documents: Sequence[Document], patterns: Sequence[str]) -> list[Excerpt]:
        """Each document around the first of the patterns that it holds, or else its start."""
        starts: list[int | None] = [None] * len(documents)
        for pattern in patterns:
            if None in starts:
                # The selector may read its pattern with options that we do not know. The start is shown then.
                with suppress(UserError):
                    found = self._corpus.match_starts([document.text for document in documents], pattern)
                    starts = [new if start is None else start for start, new in zip(starts, found, strict=True)]
        return list(map(_excerpt, documents, (max(0, (start or 0) - EXCERPT // 3) for start in starts)))

    def _search_text(self, call: given.SearchText) -> ToolAnswer:
        pattern = "(?i)" + (call.pattern.replace("\0", r"\x00") if call.regex else escaped(call.pattern))
        rows = np.intersect1d(self._corpus.search(pattern).rows, self._corpus.select(call.selector).rows)
        return self._listing(rows, call.n, self._passages(self._draw(rows, call.n, fresh=True), [pattern]))

    def _evaluate_detector(self, call: given.EvaluateDetector) -> ToolAnswer:
        selection = self._corpus.select(call.selector)
        patterns = patterns_in(call.selector, self._corpus.metadata)
        excerpts = self._passages(self._draw(selection.rows, call.n, fresh=False), patterns)
        listing = self._listing(selection.rows, call.n, excerpts)
        sample = listing.pop("documents")
        return {**self._prevalence(selection), "sample": sample, **listing}

    def _draw(self, rows: RowNumbers, count: int, fresh: bool) -> list[Document]:
        """Up to `count` at random. Once the budget is spent, only among those that were read."""
        random = np.random.default_rng([abs(self._setup.seed), self._history.summary.calls])
        order = random.permutation(rows[self._corpus.has_text[rows]])
        read = np.isin(order, list(self._history.read))
        allowed = read | (np.cumsum(~read) <= self._left)
        order, read = order[allowed], read[allowed]
        if fresh:
            order = np.concatenate([order[~read], order[read]])
        return self._show(order[:count].tolist())

    def _show(self, rows: Sequence[int]) -> list[Document]:
        documents = self._corpus.documents(rows)
        self._shown.update((document.row, document.id) for document in documents)
        return documents

    def _listing(self, rows: RowNumbers, count: int, excerpts: list[Excerpt]) -> dict[str, object]:
        result = {"n_matched": len(rows), "documents": excerpts, "budget_left": self._left}
        if not self._left and len(excerpts) < min(count, len(rows)):
            result["note"] = "The budget is spent. Read documents, counts and `save_finding` are still free."
        return result

    def _named_document(self, call: given.OneDocument) -> Document:
        corpus, read = self._corpus, self._history.read
        named = [call.row or 0] if call.id is None else corpus.rows_named(call.id).tolist()
        rows = [row for row in named if row < corpus.size and call.row in (None, row)]
        if not rows:
            raise UserError("no document has that id and row; take one from another tool's answer")
        if len(rows) > 1:
            raise UserError(f"{len(rows):,} documents have that id; give `row`, one of {rows[:20]}")
        if not corpus.has_text[rows[0]]:
            raise UserError(f"only one document in {corpus.text_one_in} has text; find them with `sample_documents`")
        if rows[0] not in read and not self._left:
            raise UserError("the budget is spent; read documents, counts and `save_finding` are still free")
        return self._show(rows)[0]

    def _inspect_document(self, call: given.InspectDocument) -> ToolAnswer:
        document = self._named_document(call)
        others = {
            name: (value if isinstance(value, str) else orjson.dumps(value).decode())[:_FIELD_START]
            for name, value in document.other_fields.items()
        }
        return {
            **_excerpt(document, min(call.offset, len(document.text)), PAGE),
            "other_fields": others,
            "characters": len(document.text),
            "budget_left": self._left,
        }

    def _sentence_lid(self, call: given.SentenceLid) -> ToolAnswer:
        document = self._named_document(call)
        lines = [(number, line.strip()) for number, line in enumerate(document.text.split("\n"), 1) if line.strip()]
        found = [(number, line, *language_of(line[:1000])) for number, line in lines[:_MAX_LINES]]
        return {
            "id": document.id,
            "row": document.row,
            "languages": dict(Counter(language for _, _, language, _ in found).most_common()),
            "columns": ["line", "language", "probability", "start"],
            "rows": [[number, language, round(p, 2), line[:_LINE_START]] for number, line, language, p in found],
            "more": len(lines) > _MAX_LINES,
            "budget_left": self._left,
        }

    def _save_finding(self, call: given.SaveFinding) -> ToolAnswer:
        if call.assertion and (len(call.assertion) > 200 or compiled(call.assertion) is None):
            raise UserError("the assertion must compare prevalence or n_matched with a number: prevalence <= 0.01")
        if len(self._history.findings.keys() | {call.id}) > _MAX_FINDINGS:
            raise UserError(f"a run keeps at most {_MAX_FINDINGS} findings; replace one by using its id")
        selection = self._corpus.select(call.selector)
        result = self._prevalence(selection)
        read = self._history.read
        read_hits = {id for row, id in read.items() if selection.states[row] == HIT}
        examples = [id for id in call.example_ids if id in read_hits]
        unusable = why_unusable(result["n_matched"], selection.evaluated, call.assertion, selection.nulls)
        evidence = {
            **{name: value for name, value in result.items() if name != "note"},
            "hits_read": len(read_hits),
            "expected_precision": call.expected_precision,
            "likely_false_positives": call.likely_false_positives,
            "example_ids": examples,
        }
        finding: SavedFinding = {
            "id": call.id,
            "description": call.description,
            "selector": call.selector,
            "assertion": call.assertion or "",
            "status": "unusable" if unusable else "proposed",
            "discovered_by": f"{self._setup.arm.name}:{self._setup.model}",
            "found_in_runs": [self.journal.folder.resolve().name],
            "evidence": {name: value for name, value in evidence.items() if value is not None},
        }
        if call.assertion is None:
            del finding["assertion"]
        self._finding = finding
        warnings = {
            f"The selector {unusable}, so it is unusable. Save a better one under this id.": unusable,
            "You have read none of its hits.": not unusable and result["n_matched"] and not read_hits,
            "Examples that you have not read, or that it misses, were left out.": examples != call.example_ids,
        }
        said = [warning for warning, applies in warnings.items() if applies]
        return {"saved": call.id, "status": finding["status"], **result} | ({"warnings": said} if said else {})


def _excerpt(document: Document, start: int = 0, length: int = EXCERPT) -> Excerpt:
    metadata = {
        name: value[:_FIELD_START] if type(value) is str else value for name, value in document.metadata.items()
    }
    text = document.text[start : start + length]
    if start:
        return {"id": document.id, "row": document.row, "metadata": metadata, "offset": start, "text": text}
    return {"id": document.id, "row": document.row, "metadata": metadata, "text": text}
