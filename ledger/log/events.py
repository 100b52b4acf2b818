"""Events that workers and commands append. Appending one twice has no second effect."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import xxhash

from assayline.ledger.log.sampling import MAX_ID
from assayline.schemas.errors import UserError
from assayline.schemas.events import MAX_EVENT_BYTES, SeriesDefinition, encode, encode_split
from assayline.schemas.record import MAX_NAME

if TYPE_CHECKING:
    from assayline.ledger.selectors.marking import Selectors


def short_hash(text: str) -> str:
    """Stands for a record's id or a crawl in a long list."""
    return xxhash.xxh3_64_hexdigest(text[:MAX_ID].encode(errors="replace"))[:12]


def findings_event(selectors: "Selectors") -> bytes:
    """The findings now in force."""
    inspected = sorted({short_hash(id) for finding in selectors.findings for id in finding.inspected_ids()})
    # Only what is shown gets shortened to fit. A draw also reads the inspected ids from the findings' files.
    for shown, ids in ((2000, 30_000), (200, 10_000), (40, 2000), (0, 0)):
        findings: list[SeriesDefinition] = [
            {
                "series": series,
                "id": finding.id,
                "selector": _shortened(finding.selector.strip(), shown),
                "description": _shortened(finding.description or "", shown) or None,
                "assertion": finding.assertion,
                "scope": finding.scope or "any",
                "action": finding.action,
                "whole_corpus": typed.whole_corpus,
                "question": finding.question,
                "guidelines": _shortened(finding.guidelines or "", 10 * shown) or None,
                "found_in_runs": list(finding.found_in_runs or ()),
                "audit_runs": finding.audit_runs,
            }
            for finding, series, typed in zip(
                selectors.findings, selectors.series, selectors.conditions.typed, strict=True
            )
        ]
        event = encode("findings", findings=findings, inspected=inspected[:ids])
        if len(event) <= MAX_EVENT_BYTES:
            return event
    raise UserError(f"the findings' ids and assertions are over the limit of {MAX_EVENT_BYTES:,} bytes")


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "..."


def config_event(hash: str) -> bytes:
    """The configuration that decides from here on."""
    return encode("config", hash=hash)


def expect_event(crawl: str, size: int) -> bytes:
    """The crawl is whole at `size` records. It opens again if it was closed short of that."""
    if not 0 < len(crawl) <= MAX_NAME:
        raise UserError(f"a crawl's id has 1 to {MAX_NAME} characters")
    return encode("expect", crawl=crawl, size=size)


def close_events(crawls: Sequence[tuple[str, int | None]]) -> list[bytes]:
    """Closes any number of crawls. One closed for being idle comes with its size at that time."""
    return list(encode_split(crawls, lambda part: encode("close", crawls=dict(part)))) if crawls else []


def alerted_event(incident_id: str) -> bytes:
    return encode("alerted", id=incident_id)


def ack_event(incident_id: str, note: str | None, now: float) -> bytes:
    return encode("ack", id=incident_id, note=note and note[:2000], at=now)


def repin_event(series: str, crawl: str) -> bytes:
    """The crawls up to this one are the series' new normal."""
    return encode("repin", series=series, crawl=crawl)


def erased_events(docs: Mapping[str, str]) -> list[bytes]:
    """`docs` gives the `short_hash` of each erased record's id, by its key."""
    return list(encode_split(sorted(docs.items()), lambda part: encode("erased", docs=dict(part)))) if docs else []
