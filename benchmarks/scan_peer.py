"""The peer of `scan`: one DuckDB query per selector. It imports nothing else, so that its start-up is its own."""

import json
import sys

import duckdb


def count(table, selectors):
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false").fetchall()
        rows = connection.read_parquet(table)
        return {id: rows.filter(selector).count("*").fetchall()[0][0] for id, selector in selectors.items()}


if __name__ == "__main__":
    print(count(sys.argv[1], json.loads(sys.argv[2])))
