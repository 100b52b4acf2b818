"""The corpus under audit.

Free tools return no text because none is within their reach. A condition may read a document's text, and all
that comes of it is that document's state. A query may return anything, and its table has no text.
"""

import difflib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assayline.agents.auditor.corpus import queries
from assayline.agents.auditor.corpus.columns import content_columns
from assayline.agents.auditor.corpus.process import QueryProcess
from assayline.agents.auditor.corpus.queries import ROW, QueryResult, States
from assayline.agents.auditor.corpus.spool import BODY, ID, MEASURES, Spool, read_table
from assayline.agents.crawls import with_crawls
from assayline.ledger.selectors.fields import Field
from assayline.ledger.selectors.marks import HIT, NULL, OUTSIDE
from assayline.ledger.selectors.rewrite import typed
from assayline.ledger.selectors.sql import DERIVED, BadSql, literal, quoted
from assayline.ledger.signals.catalog import SIGNALS
from assayline.schemas.config.audit import AuditPlan
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.formats import Data
from assayline.schemas.record import Parser
from assayline.streams.files.inputs import read_records

RowNumbers = NDArray[np.intp]
_MAX_FIELDS = 64


@dataclass(frozen=True, slots=True)
class Matched:
    states: States
    whole_corpus: bool = False

    @property
    def rows(self) -> RowNumbers:
        return np.flatnonzero(self.states == HIT)

    @property
    def evaluated(self) -> int:
        return int(np.count_nonzero(self.states != OUTSIDE))

    @property
    def nulls(self) -> int:
        return int(np.count_nonzero(self.states == NULL))


@dataclass(frozen=True, slots=True)
class Document:
    row: int
    id: str
    text: str
    metadata: Data
    other_fields: Data
    """Fields that only a paid tool may show."""


@contextmanager
def open_corpus(inputs: Sequence[str], config: Config, plan: AuditPlan) -> Iterator["Corpus"]:
    with tempfile.TemporaryDirectory(prefix="assayline-audit-") as name:
        folder = Path(name)
        with closing(QueryProcess(folder, plan.query_seconds)) as engine:
            records = with_crawls(config, read_records(inputs, Parser(config.format, config.fields)))
            store = Spool(folder, records, content_columns(config), plan.text_one_in)
            yield Corpus(store, engine, folder / "meta.arrow", config, plan)


class Corpus:
    def __init__(self, store: Spool, engine: QueryProcess, meta: Path, config: Config, plan: AuditPlan) -> None:
        self.size, self.fingerprint, self.has_text = store.size, store.fingerprint, store.has_text
        self.text_one_in = plan.text_one_in
        self._store, self._engine, self._meta, self.defined = store, engine, meta, config.columns
        self._content = content_columns(config)
        engine.seconds = None
        self.metadata = self._make_meta({name.lower() for name in plan.metadata})
        """The columns of the table `meta`, with their types."""
        engine.seconds = plan.query_seconds
        known = store.census.listed()
        names = dict.fromkeys([*(column.name for column in known if column.filled), *map(str.lower, config.columns)])
        self.text_columns = [name for name in names if name not in self.metadata]
        self.empty_columns = [column.name for column in known if not column.filled]

    def _make_meta(self, vouched: set[str]) -> dict[str, str]:
        census, defined = self._store.census, [name.lower() for name in self.defined]
        for name in sorted(vouched):
            if name in self._content or name not in (*census.columns, *defined):
                raise UserError(f"metadata: {name!r} is no column, or is one that holds documents")
        shown = [column for column in census.metadata(vouched) if column.name != ROW]
        # The table has only the numbers of a column that also holds words, but a selector could read those too.
        self._open = {column.name for column in shown if column.kind != "number" or not column.words}
        self._open |= {column.name for column in census.listed() if not column.filled}
        wanted: dict[str, tuple[str, Any]] = {
            column.name: (".".join(map(quoted, column.path)), column.kind) for column in shown
        }
        wanted |= {name: (name, "text" if name == "domain" else "integer") for name in DERIVED}
        wanted |= {name: (quoted(name), None) for name in defined}
        columns, from_text, fields = {}, [], set[Field]()
        for name, (sql, kind) in wanted.items():
            try:
                expression = typed(sql, self.defined, kind)
            except BadSql as error:
                raise UserError(f"the column {name} cannot be used: {error}") from None
            columns[name] = expression
            fields |= expression.fields
            if name not in vouched and self._text_in(expression.fields):
                from_text.append(name)
        return self._engine.run(
            queries.make_meta, self._meta, columns, from_text, list(map(self._store.file, fields)), self.size
        )

    def _text_in(self, fields: Iterable[Field]) -> list[str]:
        """The columns among these that may hold a document's text."""
        names = {
            ".".join(map(str, field.path)).lower()
            for field in fields
            if field not in MEASURES and self._store.has(field)
        }
        return sorted(names - self._open)

    def select(self, selector: str) -> Matched:
        """A model's condition, with the meaning that it has on the stream."""
        expression, state_sql = self._engine.run(queries.check_selector, selector, self.defined)
        if len(expression.fields) > _MAX_FIELDS:
            raise UserError(f"the selector reads more than {_MAX_FIELDS} fields")
        for field in expression.fields:
            name = str(field.path[0]).lower()
            if not self._store.has(field) and name not in DERIVED and not self._implied(field, expression.fields):
                near = difflib.get_close_matches(name, {*self.metadata, *self.text_columns} - {ROW}, 3, 0.4)
                raise UserError(f"there is no column {name!r}; nearest: {', '.join(near) or 'see `schema`'}")
        # With the other rows to write on, one document's text could be spelt out across them.
        if expression.whole_corpus and (text := self._text_in(expression.fields)):
            raise UserError(f"a selector with a subquery on the corpus cannot read {text[0]}, which holds text")
        return self._evaluate(state_sql, expression.fields, expression.whole_corpus)

    @staticmethod
    def _implied(field: Field, among: Iterable[Field]) -> bool:
        """Whether the field is read only to work out a derived column or a signal."""
        if field in MEASURES or field.signal or str(field.path[0]).lower() in SIGNALS:
            return True
        return field.path == ("url",) and any(other.path == ("domain",) for other in among)

    def search(self, pattern: str) -> Matched:
        self.match_starts([""], pattern)
        selector = f"regexp_matches(coalesce({BODY}, text), {literal(pattern)})"
        expression, state_sql = self._engine.run(queries.check_selector, selector, {})
        return self._evaluate(state_sql, expression.fields, whole_corpus=False)

    def match_starts(self, texts: Sequence[str], pattern: str) -> list[int | None]:
        return self._engine.run(queries.match_starts, texts, pattern)

    def _evaluate(self, state_sql: str, fields: frozenset[Field], whole_corpus: bool) -> Matched:
        files = list(map(self._store.file, fields))
        states = self._engine.run(queries.select, state_sql, files, self.size, whole_corpus)
        if any(map(self._store.is_sampled, fields)):
            states[~self.has_text] = OUTSIDE
        return Matched(states, whole_corpus)

    def aggregate(self, sql: str, within: States | None, flags: Mapping[str, States]) -> QueryResult:
        return self._engine.run(queries.aggregate, self._meta, sql, within, flags)

    def column(self, field: Field) -> pa.ChunkedArray:
        """It may hold text, so it is for our own queries only."""
        return read_table(self._store.file(field))[0]

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column of numbers, with NaN where there is none."""
        return np.asarray(self.column(Field((column,), "number")).to_numpy(), np.float64)

    def rows_named(self, id: str) -> RowNumbers:
        ids = self.column(Field((ID,), "text"))
        return np.flatnonzero(pc.equal(ids, id).to_numpy())

    def documents(self, rows: Sequence[int]) -> list[Document]:
        meta = read_table(self._meta)
        documents = []
        for row, data in zip(rows, self._store.rows(rows), strict=True):
            id, body = data.pop(ID), data.pop(BODY, None)
            text = data.pop("text") if body is None else body
            (values,) = meta.slice(row, 1).drop_columns([ROW]).to_pylist()
            metadata = {name: value for name, value in values.items() if value is not None and name != "id"}
            others = {name: value for name, value in data.items() if name.lower() in self.text_columns}
            documents.append(Document(row, id, text, metadata, others))
        return documents
