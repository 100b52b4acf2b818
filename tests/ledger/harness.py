"""A ledger in memory, fed the way the pipeline feeds it."""

import itertools
from dataclasses import dataclass

import orjson

from assayline.ledger.counting import Counter
from assayline.ledger.duties import due, finish
from assayline.ledger.events import findings_event
from assayline.ledger.findings import load_findings
from assayline.ledger.fold import fold
from assayline.ledger.report import report
from assayline.ledger.selectors import Selectors
from assayline.schemas.config import Config
from assayline.schemas.record import Record
from assayline.streams.tables import MemoryTable

NOW = 1_800_000_000.0


@dataclass(slots=True)
class Decided:
    verdict: dict
    record: Record | None
    marks: object = None
    previous: dict | None = None


def verdict(uid, data, **changes):
    return {
        "id": str(data.get("id", uid)),
        "uid": uid,
        "route": "accepted",
        "crawl": data.get("crawl", "default"),
        "run_id": data.get("run_id", "default"),
        "reasons": [],
        "gates": {},
        "judge": None,
    } | changes


class Ledger:
    """Stands in for the results of a pipeline."""

    def __init__(self, selectors=None, **settings):
        self.table, self.log, self.stored = MemoryTable(), [], {}
        self.uids = (f"u{number}" for number in itertools.count())
        self.load(selectors, **settings)
        self.counter = Counter(self.config)

    def load(self, selectors=None, **settings):
        if selectors:
            settings["findings"] = [{"id": id, "selector": selector} for id, selector in selectors.items()]
        self.config = Config.model_validate(settings)
        self.selectors = Selectors(load_findings(self.config), self.config.columns)
        self.append([findings_event(self.selectors)])

    def cells(self):
        return self.table

    def events(self):
        return iter(self.log)

    def append(self, events, texts=None):
        self.log += events
        self.table.apply(fold(events))
        self.stored = {key: text for key, text in (self.stored | (texts or {})).items() if text is not None}

    def texts(self, keys):
        return {key: self.stored[key] for key in keys if key in self.stored}

    def latest(self, *routes):
        return iter(())

    def decided(self, rows):
        records = [Record(orjson.dumps(row), row) for row in rows]
        marks = self.selectors.mark(records)
        return [
            Decided(verdict(next(self.uids), record.data), record, mark)
            for record, mark in zip(records, marks, strict=True)
        ]

    def count(self, decided, now=NOW):
        self.append(*self.counter.count(decided, now))
        return self

    def feed(self, rows, batch=2000, now=NOW):
        rows = list(rows)
        for start in range(0, len(rows), batch):
            self.count(self.decided(rows[start : start + batch]), now)
        return self

    def tend(self, now=NOW):
        self.append(due(self.table, self.config, now))
        return self

    def finish(self):
        self.append(finish(self.table))
        return self.tend()

    def report(self, now=NOW, **options):
        return report(self.table, self.config, now, **options)

    def finding(self, id):
        return self.report()["findings"][id]
