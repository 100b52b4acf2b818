"""Names each record's crawl, where `fields.crawl` is a SQL expression."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from assayline.ledger.selectors.fields import FieldReader
from assayline.ledger.selectors.rewrite import Typed, typed
from assayline.ledger.selectors.sql import BadSql, cause, connect
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.formats import crawl_expression
from assayline.schemas.record import Record
from assayline.schemas.record_columns import ParsedBatch, RowBatch

if TYPE_CHECKING:
    import pyarrow


def crawl_sql(config: Config) -> Typed | None:
    """The expression over the fields' columns, giving text or NULL. None if the crawl is a plain field."""
    if (expression := crawl_expression(config.fields)) is None:
        return None
    try:
        checked = typed(expression, config.columns, "text")
        if checked.has_subquery:
            raise BadSql("it cannot hold a subquery")
    except BadSql as error:
        raise _unusable(expression, str(error)) from None
    return checked._replace(sql=f"TRY(({checked.sql})::VARCHAR)")


def _unusable(expression: str | None, why: str) -> UserError:
    return UserError(
        f"fields.crawl, {expression!r}, cannot be used as SQL: {why}. If it is a column's name, give it in a list"
    )


class CrawlNames:
    """Does nothing where the crawl is a plain field, which the parser reads."""

    def __init__(self, config: Config) -> None:
        self._column = crawl_expression(config.fields)
        self._typed = crawl_sql(config)
        self._lock = threading.Lock()
        if self._typed:
            import duckdb

            self._connection = connect(small=True)
            try:
                # Outside TRY and on no rows, only what is wrong for every record fails.
                self._ask(self._typed.sql.removeprefix("TRY"), FieldReader([]).table(list(self._typed.fields)))
            except duckdb.Error as error:
                raise _unusable(self._column, cause(error)) from None

    def fill(self, records: Sequence[Record]) -> None:
        """Sets `crawl` in each record's fields. Do so once, since the expression may read it."""
        if self._typed and records:
            rows = [record.data for record in records]
            for row, name in zip(rows, self._crawls(self._typed, RowBatch(rows)), strict=True):
                row["crawl"] = name

    def fill_batch(self, records: ParsedBatch) -> None:
        if self._typed and len(records):
            records.give("crawl", self._crawls(self._typed, records))

    def _crawls(self, expression: Typed, rows: RowBatch) -> list[object]:
        """A column that is itself named like the expression wins."""
        names = self._names(expression, FieldReader(rows).table(list(expression.fields)))
        return [name if own is None else own for own, name in zip(rows.column(self._column or ""), names, strict=True)]

    def _names(self, expression: Typed, rows: "pyarrow.Table") -> list[str | None]:
        import duckdb

        try:
            return self._ask(expression.sql, rows)
        except (duckdb.FatalException, duckdb.InterruptException):
            raise
        except duckdb.Error:
            # Some errors pass through TRY, and must cost only their own record's name.
            half = len(rows) // 2
            return self._names(expression, rows[:half]) + self._names(expression, rows[half:]) if half else [None]

    def _ask(self, sql: str, rows: "pyarrow.Table") -> list[str | None]:
        with self._lock:
            self._connection.register("batch", rows)
            return [name for (name,) in self._connection.execute(f"SELECT {sql} FROM batch").fetchall()]
