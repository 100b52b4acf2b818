"""Turns a batch's entries into arrivals: new ones, revisions, and those that another lane has screened."""

from typing import NamedTuple

import orjson

from assayline.agents.arrivals import Arrivals
from assayline.agents.candidate import DECIDED_LATER, SCREENED_HEADER, SOURCE_HEADER, Candidate
from assayline.agents.deciding import deciding_hash
from assayline.ledger.selectors.crawl_names import CrawlNames
from assayline.ledger.selectors.marking import Marks
from assayline.schemas import revision
from assayline.schemas.config.pipeline import Config
from assayline.schemas.dumping import tight_json
from assayline.schemas.errors import BadRecord
from assayline.schemas.record import Parser
from assayline.schemas.record_columns import ParsedBatch
from assayline.schemas.verdict import VerdictDict
from assayline.streams.lanes import Batch
from assayline.streams.store import Entry, Message

_OURS = (revision.HEADER, SCREENED_HEADER)
_MAX_SOURCE = 1024


class _Arrival(NamedTuple):
    candidate: Candidate
    needs_screening: bool


class Intake:
    """Reads the headers that say what an entry is."""

    def __init__(self, config: Config, store_id: str) -> None:
        self._store_id = store_id
        self._parser = Parser(config.format, config.fields)
        self._crawls = CrawlNames(config)
        self._hash = deciding_hash(config)

    def arrivals(self, batch: Batch, forwarded: bool = False, whole: bool = True) -> Arrivals:
        """Only in a `forwarded` batch, which other lanes wrote, is a verdict in a header believed.

        `whole` says that every record's fields will be asked for.
        """
        entries, prefix = batch.entries, batch.uid_prefix
        records = ParsedBatch([entry.value or b"" for entry in entries], self._parser, whole)
        self._crawls.fill_batch(records)
        uids = [f"{prefix}{entry.offset}" for entry in entries]
        sources, ours = list(batch.sources or uids), list[int]()
        for place, entry in enumerate(entries):
            for name, value in entry.headers:
                if name == SOURCE_HEADER:
                    sources[place] = value[:_MAX_SOURCE].decode(errors="replace") if value else uids[place]
                elif name in _OURS:
                    ours.append(place)
        arrivals = Arrivals(entries, uids, sources, records, self._hash)
        for place in dict.fromkeys(ours):
            arrival = self._screened(arrivals, place) if forwarded else self._delivered(arrivals, place)
            arrivals.built[place] = arrival.candidate
            if not arrival.needs_screening:
                arrivals.screened.add(place)
        return arrivals

    def _delivered(self, arrivals: Arrivals, place: int) -> _Arrival:
        """For an entry that has one of our headers, which a producer can have copied."""
        entry, uid = arrivals.entries[place], arrivals.uids[place]
        headers = dict(entry.headers)
        if asked := revision.Revision.from_header(headers.get(revision.HEADER) or b"", self._store_id):
            candidate = arrivals.new_candidate(place, _producers(entry), uid, asked.previous["source"])
            return _Arrival(candidate, needs_screening=not _revise(candidate, asked))
        candidate = arrivals.new_candidate(place, _producers(entry), uid, arrivals.sources[place])
        if revision.HEADER in headers:
            candidate.refuse(BadRecord(f"the header {revision.HEADER} is reserved, and is not this pipeline's"))
        return _Arrival(candidate, needs_screening=True)

    def _screened(self, arrivals: Arrivals, place: int) -> _Arrival:
        entry = arrivals.entries[place]
        carried = orjson.loads(dict(entry.headers)[SCREENED_HEADER] or b"")
        verdict: VerdictDict = carried["verdict"]
        candidate = arrivals.new_candidate(place, _producers(entry), verdict["uid"], verdict["source"])
        ruled = bool(carried["revision"]) and _revise(candidate, revision.Revision(**carried["revision"]))
        if verdict["config"] != self._hash:
            # The gates have changed since, and the new ones decide.
            return _Arrival(candidate, needs_screening=not ruled)
        candidate.verdict = verdict
        candidate.marks = None if carried["marks"] is None else Marks.load(carried["marks"])
        return _Arrival(candidate, needs_screening=False)


def forwarding_message(candidate: Candidate) -> Message:
    """The message that carries a screened candidate to the owner of its suite."""
    carried = {
        "verdict": candidate.verdict,
        "marks": None if candidate.marks is None else candidate.marks.dump(),
        "revision": candidate.revision and candidate.revision.model_dump(),
    }
    entry = candidate.entry
    return entry.key, entry.value, [*candidate.headers, (SCREENED_HEADER, tight_json(carried))]


def _producers(entry: Entry) -> list[tuple[str, bytes | None]]:
    return [header for header in entry.headers if header[0] not in _OURS]


def _revise(candidate: Candidate, asked: revision.Revision) -> bool:
    """Makes the candidate the next revision of an earlier verdict. True if that needs no screening."""
    verdict, previous = candidate.verdict, asked.previous
    candidate.revision, candidate.previous = asked, previous
    # The document was counted once, under this crawl and with these hits, and it stays there.
    verdict |= {"uid": previous["uid"], "crawl": previous["crawl"], "run_id": previous["run_id"]}
    verdict |= {"findings": previous["findings"], "judge": previous["judge"]}
    verdict |= {"revision": previous["revision"] + 1, "revised_by": asked.by}
    if (ruling := asked.ruling) is None:
        return False
    verdict["judge"] = ruling.judge
    if candidate.passing:
        verdict |= {"route": ruling.route, "reasons": list(ruling.reasons)}
    if ruling.person:
        verdict["person"] = {"label": ruling.person.label, "annotator": ruling.person.annotator}
    # A ruling speaks for the judge alone. What it lets in must pass the gates that are now in force.
    if ruling.route == "accepted" != previous["route"] and previous["config"] != verdict["config"]:
        return False
    verdict["gates"] = dict(previous["gates"])
    candidate.reject(*(given for given in previous["reasons"] if not given["code"].startswith(DECIDED_LATER)))
    return True
