"""Profiles the corpus of an audit, from the copy that the audit has already made."""

import tempfile
from itertools import chain

import duckdb
import numpy as np
import pyarrow as pa

from assayline.agents.auditor.corpus.access import Corpus
from assayline.agents.auditor.profile.groups import Profiled, profile_of
from assayline.agents.auditor.profile.table import TEXTS, ProfileTable, fields_read
from assayline.ledger.selectors.marks import HIT, OUTSIDE
from assayline.ledger.selectors.sql import connect
from assayline.schemas.errors import UserError


def profile_audited(corpus: Corpus, selector: str, top: int, reads_text: bool) -> Profiled:
    """Of the documents that the selector matches. Without `reads_text`, it names only what the metadata holds."""
    states = corpus.select(selector).states
    if HIT not in states:
        raise UserError("the selector matches no document")
    columns = {field.name: corpus.column(field) for field in fields_read(corpus.defined)}
    rows = {"row": np.arange(corpus.size), "has_text": corpus.has_text, "within": states == HIT}
    texts = {column.sql for column in TEXTS} if reads_text else set()
    with (
        tempfile.TemporaryDirectory(prefix="assayline-profile-") as spill,
        connect(threads=pa.cpu_count(), spill=spill, ordered=False) as connection,
    ):
        connection.register("fields", pa.table(columns | rows))
        try:
            table = ProfileTable(connection, "FROM fields WHERE within", corpus.defined)
            profiled = profile_of(table, top, hidden=table.filled.keys() - corpus.metadata.keys() - texts)
        except duckdb.Error as error:
            # DuckDB's message could quote a document.
            raise UserError(f"the corpus cannot be profiled ({type(error).__name__})") from None
    # An audit's selector may not compare one document's text with another's.
    profiled.profile["groups"].pop("duplicates", None)
    profiled.profile["rose"] = [row for row in profiled.profile["rose"] if row["kind"] != "duplicates"]
    if OUTSIDE in states:
        for row in chain(profiled.profile["rose"], *profiled.profile["groups"].values()):
            row["estimate"] = True
    return profiled
