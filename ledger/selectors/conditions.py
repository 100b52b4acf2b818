"""Evaluates SQL conditions on batches of records."""

import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from assayline.ledger.selectors.fields import FieldReader
from assayline.ledger.selectors.marks import HIT, MISS, NULL, OUTSIDE
from assayline.ledger.selectors.rewrite import HOST_COLUMN, Typed, typed, with_host_column
from assayline.ledger.selectors.sql import BadSql, cause, connect, literal, with_corpus
from assayline.schemas.errors import UserError
from assayline.schemas.formats import Data
from assayline.schemas.record_columns import RecordRows

if TYPE_CHECKING:
    import duckdb
    import numpy as np
    import pyarrow
    from numpy.typing import NDArray

    States = NDArray[np.uint8]


class Conditions:
    """Conditions that are checked and typed once, and then mean the same on any batch.

    `names` says how errors speak of each. A record outside a condition's scope is not evaluated. One that needs
    the whole corpus is refused unless `whole_corpus` is set, and is then evaluated only by `over_corpus`.
    """

    def __init__(
        self,
        conditions: Sequence[str],
        columns: Mapping[str, str] | None = None,
        *,
        names: Sequence[str] = (),
        scopes: Sequence[str | None] = (),
        whole_corpus: bool = False,
    ) -> None:
        self.typed: list[Typed] = []
        self.states_sql: list[str] = []
        """For each condition, SQL over the fields' columns that gives its state."""
        self._queries: list[str] = []
        self._streamed: dict[int, tuple[int, int | None]] = {}
        """For each condition that one record decides, its query and that of its scope."""
        self._statements: dict[tuple[int, ...], duckdb.Statement] = {}
        self._lock = threading.Lock()
        if conditions:
            self._connection = connect(small=True)
        for place, condition in enumerate(conditions):
            name = names[place] if names else f"the condition {condition!r}"
            try:
                self._add(condition, scopes[place] if scopes else None, columns or {})
            except BadSql as error:
                raise UserError(f"{name} cannot be used: {error}") from None
            if self.typed[-1].whole_corpus and not whole_corpus:
                raise UserError(f"{name} cannot be used: it must be decided by one record alone")
        self.fields = sorted({field for checked in self.typed for field in checked.fields}, key=repr)
        self._reads_host = any(HOST_COLUMN in query for query in self._queries)
        self._streamed_fields = [field for field in self.fields if any(field.name in sql for sql in self._queries)]

    def _query(self, sql: str) -> int:
        """The number of an expression among those that a batch is asked."""
        sql = with_host_column(sql)
        if sql not in self._queries:
            self._queries.append(sql)
        return self._queries.index(sql)

    def _add(self, condition: str, scope: str | None, columns: Mapping[str, str]) -> None:
        import duckdb

        checked = typed(condition, columns)
        # TRY makes a value that cannot be converted NULL for its own record. It cannot hold a subquery.
        tried = f"({checked.sql})" if checked.has_subquery else f"TRY({checked.sql})"
        state = f"coalesce({tried}::UTINYINT, {NULL}::UTINYINT)"
        within = typed(scope, columns) if scope else None
        if within:
            state = f"CASE WHEN TRY({within.sql}) THEN {state} ELSE {OUTSIDE}::UTINYINT END"
            checked = checked._replace(fields=checked.fields | within.fields, columns=checked.columns | within.columns)
        self._connection.register("batch", FieldReader([{}]).table(list(checked.fields)))
        tables = with_corpus("FROM batch")
        try:
            probe = f"{tables} SELECT ({checked.sql}) FROM meta WHERE ({checked.sql}) IS NULL OR true"
            kind = self._connection.execute(f"DESCRIBE {probe}").fetchall()[0][1]
            if kind != "BOOLEAN":
                raise BadSql(f"it gives {kind}, not true or false")
            self._connection.execute(f"{tables} SELECT {state} FROM meta").fetchall()
            # Outside TRY and on no rows, only what is wrong for every record fails, such as a bad pattern.
            self._connection.register("batch", FieldReader([]).table(list(checked.fields)))
            self._connection.execute(probe).fetchall()
        except duckdb.Error as error:
            message = cause(error)
            for field in checked.fields:
                message = message.replace(field.name, ".".join(map(str, field.path)))
            raise BadSql(message) from None
        if not checked.whole_corpus:
            self._streamed[len(self.typed)] = self._query(tried), self._query(f"TRY({within.sql})") if within else None
        self.typed.append(checked)
        self.states_sql.append(state)

    def test(self, rows: RecordRows) -> list[list[bool | None]]:
        """For each condition, its answer on each row."""
        if not self.typed:
            return []
        answers = {HIT: True, MISS: False}
        return [list(map(answers.get, column)) for column in self.states(rows).T.tolist()]

    def states(self, rows: RecordRows) -> "States":
        """A row for each record and a column for each condition."""
        import numpy as np
        import pyarrow

        states = np.full((len(rows), len(self.typed)), OUTSIDE, np.uint8)
        if rows and self._streamed:
            reader = FieldReader(rows)
            table = reader.table(self._streamed_fields)
            if self._reads_host:
                table = table.append_column(HOST_COLUMN, pyarrow.array(reader.hosts(), pyarrow.large_string()))
            answers = np.empty((len(self._queries), len(rows)), np.uint8)
            with self._lock:
                self._evaluate(table, range(len(self._queries)), answers)
            for place, (query, scope) in self._streamed.items():
                within = slice(None) if scope is None else answers[scope] == HIT
                states[within, place] = answers[query, within]
        return states

    def _evaluate(self, table: "pyarrow.Table", queries: Sequence[int], answers: "States") -> None:
        import duckdb
        import numpy as np

        try:
            self._connection.register("batch", table)
            result = self._connection.execute(self._statement(tuple(queries))).fetchnumpy()
        except (duckdb.FatalException, duckdb.InterruptException):
            raise
        except duckdb.Error:
            # Some errors pass through TRY. They must cost one answer of one record, whatever batch it is in.
            if len(queries) > 1:
                for query in queries:
                    self._evaluate(table, [query], answers)
            elif (half := len(table) // 2) > 0:
                self._evaluate(table.slice(0, half), queries, answers[:, :half])
                self._evaluate(table.slice(half), queries, answers[:, half:])
            else:
                answers[queries[0]] = NULL
        else:
            for query in queries:
                column = result[f"s{query}"]
                answers[query] = column
                if (mask := getattr(column, "mask", None)) is not None:
                    np.putmask(answers[query], mask, NULL)

    def _statement(self, queries: tuple[int, ...]) -> "duckdb.Statement":
        if queries not in self._statements:
            select = ", ".join(f"{self._queries[query]} AS s{query}" for query in queries)
            (self._statements[queries],) = self._connection.extract_statements(f"SELECT {select} FROM batch")
        return self._statements[queries]

    def over_corpus(self, batches: Iterable[Sequence[Data]], only: Sequence[int] | None = None) -> "States":
        """Like `states` for all the batches together, which subqueries see as the table `meta`.

        With `only`, the columns are those conditions. The fields wait on disk, so the corpus can be of any size.
        """
        import duckdb
        import numpy as np
        import pyarrow.parquet

        places = range(len(self.typed)) if only is None else only
        fields = list({field for place in places for field in self.typed[place].fields})
        with tempfile.TemporaryDirectory(prefix="assayline-") as folder:
            path, count = str(Path(folder, "fields.parquet")), 0
            with pyarrow.parquet.ParquetWriter(path, FieldReader([]).table(fields).schema) as writer:
                for rows in batches:
                    writer.write_table(FieldReader(rows).table(fields))
                    count += len(rows)
            states = np.empty((count, len(places)), np.uint8)
            source = f"read_parquet({literal(path)}, file_row_number = true)"
            tables = with_corpus(f"FROM {source}")
            with connect(files=[path], spill=str(Path(folder, "spill"))) as connection:
                for column, place in enumerate(places):
                    query = f"{tables} SELECT file_row_number, {self.states_sql[place]} FROM meta"
                    try:
                        for part in connection.sql(query).to_arrow_reader():
                            states[part[0].to_numpy(), column] = part[1].to_numpy()
                    except duckdb.Error as error:
                        raise UserError(f"a selector failed on the whole corpus: {cause(error)}") from None
        return states
