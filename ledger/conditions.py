"""Evaluates SQL conditions on batches of records."""

import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from assayline.ledger.fields import Reader
from assayline.ledger.marks import HIT, MISS, NULL, OUTSIDE
from assayline.ledger.rewrite import Typed, typed
from assayline.ledger.sql import CORPUS_TABLES, BadSql, cause, connect, literal
from assayline.schemas.errors import UserError
from assayline.schemas.formats import Data

if TYPE_CHECKING:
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
        self._lock = threading.Lock()
        if conditions:
            self._connection = connect()
        for place, condition in enumerate(conditions):
            name = names[place] if names else f"the condition {condition!r}"
            try:
                self._add(condition, scopes[place] if scopes else None, columns or {})
            except BadSql as error:
                raise UserError(f"{name} cannot be used: {error}") from None
            if self.typed[-1].whole_corpus and not whole_corpus:
                raise UserError(f"{name} cannot be used: it must be decided by one record alone")
        self.fields = sorted({field for one in self.typed for field in one.fields}, key=repr)
        self._streamed = [place for place, one in enumerate(self.typed) if not one.whole_corpus]
        self._streamed_fields = list({field for place in self._streamed for field in self.typed[place].fields})

    def _add(self, condition: str, scope: str | None, columns: Mapping[str, str]) -> None:
        import duckdb

        one = typed(condition, columns)
        # TRY makes a value that cannot be converted NULL for its own record. It cannot hold a subquery.
        tried = f"({one.sql})" if one.has_subquery else f"TRY({one.sql})"
        state = f"coalesce({tried}::UTINYINT, {NULL}::UTINYINT)"
        if scope:
            within = typed(scope, columns)
            state = f"CASE WHEN TRY({within.sql}) THEN {state} ELSE {OUTSIDE}::UTINYINT END"
            one = one._replace(fields=one.fields | within.fields, columns=one.columns | within.columns)
        self._connection.register("batch", Reader([{}]).table(list(one.fields)))
        tables = ", ".join(f"{name} AS (FROM batch)" for name in CORPUS_TABLES)
        try:
            probe = f"WITH {tables} SELECT ({one.sql}) FROM meta WHERE ({one.sql}) IS NULL OR true"
            kind = self._connection.execute(f"DESCRIBE {probe}").fetchall()[0][1]
            if kind != "BOOLEAN":
                raise BadSql(f"it gives {kind}, not true or false")
            self._connection.execute(f"WITH {tables} SELECT {state} FROM meta").fetchall()
        except duckdb.Error as error:
            message = cause(error)
            for field in one.fields:
                message = message.replace(field.name, ".".join(map(str, field.path)))
            raise BadSql(message) from None
        self.typed.append(one)
        self.states_sql.append(state)

    def test(self, rows: Sequence[Data]) -> list[list[bool | None]]:
        """For each condition, its answer on each row."""
        if not self.typed:
            return []
        answers = {HIT: True, MISS: False}
        return [list(map(answers.get, column)) for column in self.states(rows).T.tolist()]

    def states(self, rows: Sequence[Data]) -> "States":
        """A row for each record and a column for each condition."""
        import numpy as np

        states = np.full((len(rows), len(self.typed)), OUTSIDE, np.uint8)
        if rows and self._streamed:
            table = Reader(rows).table(self._streamed_fields)
            with self._lock:
                self._evaluate(table, self._streamed, states)
        return states

    def _evaluate(self, table: "pyarrow.Table", places: list[int], states: "States") -> None:
        import duckdb

        select = ", ".join(f"{self.states_sql[place]} AS s{place}" for place in places)
        try:
            self._connection.register("batch", table)
            result = self._connection.execute(f"SELECT {select} FROM batch").fetchnumpy()
        except (duckdb.FatalException, duckdb.InterruptException):
            raise
        except duckdb.Error:
            # Some errors pass through TRY. They must cost one answer of one record, whatever batch it is in.
            if len(places) > 1:
                for place in places:
                    self._evaluate(table, [place], states)
            elif (half := len(table) // 2) > 0:
                self._evaluate(table.slice(0, half), places, states[:half])
                self._evaluate(table.slice(half), places, states[half:])
            else:
                states[:, places] = NULL
        else:
            for place in places:
                states[:, place] = result[f"s{place}"]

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
            with pyarrow.parquet.ParquetWriter(path, Reader([]).table(fields).schema) as writer:
                for rows in batches:
                    writer.write_table(Reader(rows).table(fields))
                    count += len(rows)
            states = np.empty((count, len(places)), np.uint8)
            source = f"read_parquet({literal(path)}, file_row_number = true)"
            tables = ", ".join(f"{name} AS NOT MATERIALIZED (FROM {source})" for name in CORPUS_TABLES)
            with connect(files=[path], spill=str(Path(folder, "spill"))) as connection:
                for column, place in enumerate(places):
                    query = f"WITH {tables} SELECT file_row_number, {self.states_sql[place]} FROM meta"
                    try:
                        for part in connection.sql(query).to_arrow_reader():
                            states[part[0].to_numpy(), column] = part[1].to_numpy()
                    except duckdb.Error as error:
                        raise UserError(f"a selector failed on the whole corpus: {cause(error)}") from None
        return states
