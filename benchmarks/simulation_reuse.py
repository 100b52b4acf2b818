"""Coverage of reused labels, through the ledger's own draws and reuse: `python -m benchmarks.simulation_reuse`.

A corpus has ten equal groups of documents, each with its own precision, and a selector matches some of the groups.
The old selector is labelled, a new one takes its place, and its interval is read with no new label ("at once") and
after one more draw of 30. Coverage is over the trials that give an interval. Only the start of each pool is made up,
as for a corpus that is far larger than its samples.
"""

import itertools
import statistics
import struct
import sys

import numpy as np

from assayline.ledger.labels import importing
from assayline.ledger.labels.draws import Drawer
from assayline.ledger.labels.mass import Labelled, standing
from assayline.ledger.labels.reuse import carry_over
from assayline.ledger.labels.store import LabelAnswer, about_doc
from assayline.ledger.log.fold import fold
from assayline.ledger.log.sampling import SIZES, arrival
from assayline.ledger.log.sums import NO_OUTCOME, Tally
from assayline.ledger.selectors.marks import Marks
from assayline.schemas.events import encode
from assayline.streams.tables import MemoryTable

GROUP = 10_000
"""Documents in each group."""
ALL = range(10)
PRECISIONS = {
    "low": np.full(10, 0.3),
    "even": np.full(10, 0.6),
    "falling": np.linspace(0.95, 0.15, 10),
    "split": np.repeat([0.9, 0.2], 5),
}


class Corpus:
    """The documents with the smallest hashes, and a ledger of them. A group's number says its crawl."""

    def __init__(self, random, precisions, size=300, words=False):
        self.random, self.precisions, self.table, self.clock = random, precisions, MemoryTable(), itertools.count()
        # With words, the hashes reach far enough for short documents to fill their share of the pool.
        self.lengths = np.where(np.arange(10) % 2, 300, 100) if words else np.zeros(10, int)
        hashes = (random.exponential(size=size).cumsum() / (10 * GROUP) * 2**64).astype(np.uint64).tolist()
        self.groups = {
            f"{hash:016x}": int(group) for hash, group in zip(hashes, random.integers(10, size=size), strict=True)
        }
        self.defects = {doc: random.random() < precisions[group] for doc, group in self.groups.items()}

    def append(self, events):
        self.table.apply(fold(events))

    def select(self, series, groups, without=()):
        """Puts a version of the finding in force, with its counts and pools."""
        self.series, self.selected, tally, records = series, list(groups), Tally(), []
        for group in ALL:
            hits = GROUP - sum(self.groups[doc] == group for doc in without) if group in groups else 0
            for state, count in (("1", hits), ("0", GROUP - hits)):
                tally.add(f"c{group % 2}", "run", "accepted", Marks(series, state, (), ()), NO_OUTCOME, False, count, 0)
        for doc, group in self.groups.items():
            if group in groups and doc not in without:
                words, places = int(self.lengths[group]), [("documents", series, f"0{doc}")]
                if words:
                    places = [("words", series, "0" + struct.pack(">d", arrival(int(doc, 16), words)).hex())]
                records.append((doc, f"c{group % 2}", doc, None, words, True, places, None))
        finding = {"series": series, "id": "f"}
        self.append([encode("findings", findings=[finding], inspected=[]), encode("samples", records=records)])
        self.append(tally.events(0))

    def answer(self, subjects):
        """Labels each subject's document truly."""
        given = [
            importing.Given([subject], LabelAnswer("defect" if self.defects[doc] else "clean", "", "1", "blind", 0))
            for subject, doc in subjects.items()
        ]
        self.append(importing.recorded(Drawer(self.table, "1").book, given, "").events)

    def label(self, size, by="documents", crawl=None, fresh=False):
        drawer = Drawer(self.table, "1")
        if fresh and (docs := [item.doc for draw in drawer.book.imported(self.series) for item in draw.items]):
            self.append([drawer.start_after(self.series, max(docs), next(self.clock))])
        pool = drawer.pool(self.series, by, crawl)
        if by == "judge":
            right = self.random.random(len(pool)) < 0.85
            said = {
                record.doc: "defect" if self.defects[record.doc] == is_right else "clean"
                for record, is_right in zip(pool, right, strict=True)
            }
            choice = drawer.by_judge(self.series, pool, size, said)
        elif by == "words":
            choice = drawer.by_words(self.series, pool, size)
        else:
            choice = drawer.uniform(self.series, pool, size, crawl)
        events, rows = drawer.record([choice], next(self.clock))
        self.append(events)
        self.answer({row.item: row.record.doc for row in rows})
        return [record.doc for record in choice.records]

    def change(self, groups, without=()):
        self.select("new", groups, without)
        self.carry()

    def carry(self):
        self.append(carry_over(self.table, "1", next(self.clock)).events)

    def covers(self):
        """None where there is no interval."""
        drawer, weights = Drawer(self.table, "1"), self.lengths[self.selected]
        labelled = Labelled(drawer.book.imported(self.series), drawer.hits(self.series), standing("1"))
        if (precision := labelled.by_words() if weights.any() else labelled.precision) is None:
            return None
        truth = np.average(self.precisions[self.selected], weights=weights if weights.any() else None)
        return bool(precision.share()["low"] <= truth <= precision.share()["high"])

    def both(self, **draw):
        at_once = self.covers()
        self.label(30, **draw)
        return at_once, self.covers()


def changed(random, precisions, labels, groups):
    corpus = Corpus(random, precisions)
    corpus.select("old", groups[0])
    corpus.label(labels)
    corpus.change(groups[1])
    return corpus.both()


def narrowed_with_crawl(random, precisions, labels, groups):
    corpus = Corpus(random, precisions, 400)
    corpus.select("old", ALL)
    corpus.label(labels)
    corpus.label(30, crawl="c1")
    corpus.change(groups)
    return corpus.both()


def narrowed_with_judge(random, precisions, labels, groups):
    corpus = Corpus(random, precisions, 400)
    corpus.select("old", ALL)
    corpus.label(labels, "judge")
    corpus.change(groups)
    return corpus.both()


def narrowed_by_words(random, precisions, labels, groups):
    corpus = Corpus(random, precisions, 2 * SIZES["words"] + 100, words=True)
    corpus.select("old", ALL)
    corpus.label(labels, "words")
    corpus.change(groups)
    return corpus.both(by="words")


def imported_by_id(random, precisions, shares):
    """`shares` are those of the defects and of the clean documents that the file holds."""
    corpus = Corpus(random, precisions, 100)
    corpus.select("old", ALL)
    listed = [doc for doc, defect in corpus.defects.items() if random.random() < shares[not defect]][:60]
    corpus.answer({about_doc(doc, "of:f"): doc for doc in listed})
    corpus.carry()
    return corpus.both()


def clean_ones_named(random, precisions, labels):
    """The new selector leaves out the very documents that were labelled clean."""
    corpus = Corpus(random, precisions, 200)
    corpus.select("old", ALL)
    corpus.change(ALL, [doc for doc in corpus.label(labels) if not corpus.defects[doc]])
    return corpus.both()


def worst_groups_dropped(random, precisions, labels, dropped):
    """The new selector leaves out the groups whose labels look worst. The further draw is `--fresh`."""
    corpus = Corpus(random, precisions, 300)
    corpus.select("old", ALL)
    docs = corpus.label(labels)
    looks = [sum(corpus.defects[doc] - 0.6 for doc in docs if corpus.groups[doc] == group) for group in ALL]
    corpus.change(np.argsort(looks)[dropped:].tolist())
    return corpus.both(fresh=True)


_LABELS = {"labels": (30, 100)}
_NARROWER = {"labels": (75,), "groups": (range(8), range(3, 8))}
GRIDS = {
    "narrowed": (changed, _LABELS | {"groups": [(ALL, range(8)), (ALL, range(3, 8)), (ALL, range(3))]}),
    "narrowed, with a crawl's own draw": (narrowed_with_crawl, _NARROWER),
    "narrowed, with a judge": (narrowed_with_judge, _NARROWER),
    "narrowed, by words": (narrowed_by_words, _NARROWER),
    "widened or shifted": (
        changed,
        {"labels": (60,), "groups": [(range(9), ALL), (range(5), ALL), (range(7), range(2, 8))]},
    ),
    "imported by id": (imported_by_id, {"shares": [(1, 1), (0.9, 0.9)]}),
    "imported by id, defects only": (imported_by_id, {"shares": [(1, 0)]}),
    "the clean documents named": (clean_ones_named, _LABELS),
    "the worst-looking groups dropped": (worst_groups_dropped, _LABELS | {"dropped": (1, 3)}),
}


def coverage(name, trials):
    """At once and after the draw: for each cell of the grid, whether each trial with an interval was covered."""
    random, (trial, grid) = np.random.default_rng(6), GRIDS[name]
    cells = [
        [trial(random, *cell) for _ in range(trials)] for cell in itertools.product(PRECISIONS.values(), *grid.values())
    ]
    return [[[pair[when] for pair in cell if pair[when] is not None] for cell in cells] for when in (0, 1)]


def main(trials):
    for name in GRIDS:
        parts = []
        for when, cells in zip(("at once", "after a draw"), coverage(name, trials), strict=True):
            given = list(itertools.chain(*cells))
            least = min((statistics.mean(cell) for cell in cells if len(cell) > trials / 2), default=None)
            covered = (f"{statistics.mean(given):.1%}" if given else "none") + (f", least {least:.0%}" if least else "")
            parts.append(f"{when} {covered} (an interval in {len(given) / trials / len(cells):.0%})")
        print(f"coverage, {name}: {', '.join(parts)}; {len(cells)} cells of {trials} trials", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
