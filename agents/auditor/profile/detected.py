"""The languages that a sample of the documents is detected to be in. Detection is too slow for all of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from assayline.agents.auditor.profile.repeats import FEWEST
from assayline.agents.auditor.profile.shape import ProfileRow
from assayline.agents.auditor.profile.spelling import constant
from assayline.agents.auditor.profile.table import ProfileTable
from assayline.ledger.signals.measuring import measure

_SAMPLE = 2000
_CHARACTERS = 10_000
"""More than the detector reads."""


class _Heard(NamedTuple):
    language: str
    host: str | None


def detected_rows(table: ProfileTable, labels: Sequence[str], has_hosts: bool) -> list[ProfileRow]:
    """Without a label, each language. With one, the documents that differ from most with that label.

    So no two lists of language codes have to be matched. `labels` are the columns that may hold the label.
    """
    select = [f"left({table.sql('text')}, {_CHARACTERS})", table.sql("domain") if has_hosts else "NULL"]
    sample = table.sampled(", ".join([*select, *map(table.sql, labels)]), _SAMPLE, table.with_text, "has_text")
    (languages,) = measure([text for _, text, *_ in sample], ["detected_language"])
    by_label: dict[str | None, list[_Heard]] = defaultdict(list)
    for (_, _, host, *values), language in zip(sample, languages, strict=True):
        given = [f"{name} = {constant(value)}" for name, value in zip(labels, values, strict=True) if value]
        for label in (given if labels else [None]) if language else ():
            by_label[label].append(_Heard(str(language), host))

    def row(name: str, selector: str, hits: list[_Heard]) -> ProfileRow:
        share = len(hits) / len(sample)
        return {
            "name": name,
            "selector": selector,
            "documents": round(share * table.size),
            "share": share,
            "hosts": len({hit.host for hit in hits} - {None}),
            "estimate": True,
        }

    rows = []
    for label, heard in by_label.items():
        common = Counter(document.language for document in heard).most_common()
        if label is None:
            for name, _ in common:
                hits = [document for document in heard if document.language == name]
                rows.append(row(name, f"detected_language = {constant(name)}", hits))
        elif len(hits := [document for document in heard if document.language != common[0][0]]) >= FEWEST:
            rows.append(row(f"not {common[0][0]}", f"{label} AND detected_language <> {constant(common[0][0])}", hits))
    return sorted(rows, key=lambda row: -row["documents"])
