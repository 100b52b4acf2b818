"""`fields.crawl` as SQL gives the same crawls on every path."""

import random
import re
from collections import Counter

import pyarrow as pa
import pyarrow.parquet
import pytest

from assayline.console.actions.scan import scan
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from tests.files import configure, read_lines, write_lines

chance = random.Random(0)
ROWS = [
    {
        "id": str(number),
        "text": "some words",
        "date": f"202{chance.randrange(3)}-0{chance.randint(1, 3)}-11T05:{number % 60:02}:00Z" if number % 9 else None,
        "crawl": "own",
    }
    for number in range(120)
]
FINDINGS = [{"id": "early", "selector": "crawl LIKE '%2020%'"}]


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("substr(date,1,10)", lambda date: date[:10]),
        ("date[1:4]", lambda date: date[:4]),
        ("year(date::TIMESTAMP)", lambda date: date[:4]),
        ("crawl || '-' || left(date, 4)", lambda date: f"own-{date[:4]}"),
    ],
)
def test_run_and_both_kinds_of_scan_agree(cli, tmp_path, expression, name):
    config = Config(fields={"crawl": expression}, findings=FINDINGS)
    lines, table = write_lines(tmp_path / "a.jsonl", ROWS), tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pa.Table.from_pylist(ROWS), table)
    expected = Counter(name(row["date"]) if row["date"] else "default" for row in ROWS)
    for source in (lines, table):
        ledger = scan(config, [str(source)], tmp_path / source.suffix[1:])
        assert {crawl: counts["records"] for crawl, counts in ledger["crawls"].items()} == expected
        assert ledger["findings"]["early"]["hits"] == sum(n for crawl, n in expected.items() if "2020" in crawl)
    configure(tmp_path, fields={"crawl": expression})
    cli("run", "a.jsonl", "--out", "out")
    assert Counter(line["verdict"]["crawl"] for line in read_lines(tmp_path / "out/accepted.jsonl")) == expected
    for folder in ("out", "jsonl"):
        cli("export", "--from", folder, "--where", "crawl LIKE '%2020%'", "--out", f"{folder}.jsonl")
        assert len(read_lines(tmp_path / f"{folder}.jsonl")) == ledger["findings"]["early"]["hits"]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("substr(date,1,10", "cannot be used as SQL: syntax error"),
        ("sbustr(date,1,10)", "cannot be used as SQL: .*sbustr"),
        ("substr(daet,1,10)", "gives no record a crawl.*'date'"),
        ("random()", "another answer each time"),
    ],
)
def test_a_slip_is_refused_by_name(cli, tmp_path, expression, cause):
    config, lines = Config(fields={"crawl": expression}), write_lines(tmp_path / "a.jsonl", ROWS)
    with pytest.raises(UserError, match=cause):
        scan(config, [str(lines)], tmp_path / "scan")
    configure(tmp_path, fields={"crawl": expression})
    assert re.search(cause, cli("run", "a.jsonl", "--out", "out", check=2).stderr)


def test_a_column_that_is_named_like_sql_is_still_read(tmp_path):
    lines = write_lines(tmp_path / "a.jsonl", [{"text": "a", "lower(day)": "monday"}])
    assert list(scan(Config(fields={"crawl": "lower(day)"}), [str(lines)], tmp_path / "scan")["crawls"]) == ["monday"]
