"""Seeded simulations of the ledger's intervals and guards, through its own code: `python -m benchmarks.simulation`.

Coverage is the share of trials whose interval holds the true value; each line states its grid. A history has 96
crawls of about 275,000 documents. Its hits come in bursts from hosts, which are hashed into the ledger's buckets.
A false alarm is an alarm in a history with no planted rise. Beside the guard stands the usual alternative, a
threshold of 1.2 times the whole corpus's prevalence, applied to each crawl.
"""

import itertools
import statistics

import numpy as np

from assayline.ledger.crawls.counts import host_squares
from assayline.ledger.crawls.guard import guard
from assayline.ledger.crawls.incidents import ALARMS
from assayline.ledger.labels.draws import JUDGED, quotas, weights_by_words
from assayline.ledger.labels.precision import Stratum, judge_assisted, status_of, stratified
from assayline.ledger.log.sampling import SIZES, Sampled, arrival
from assayline.ledger.log.sums import HOST_BUCKETS
from assayline.ledger.report.extent import Extent
from assayline.ledger.report.per_crawl import alarms, assertion
from assayline.ledger.report.spread import RECENT, spread
from assayline.ledger.stats import sample_size, span

CRAWLS = 96
SIZE = 275_000
FARM = 14 / 19


def covers(precision, truth):
    return precision.share()["low"] <= truth <= precision.share()["high"]


def labelled(random, hits, precision, labels):
    return Stratum(hits, int(random.binomial(labels, precision)), labels, labels)


def one_stratum(random, precision, labels):
    return covers(stratified([labelled(random, 1, precision, labels)]), precision)


def crawl_strata(random, hits, precisions, labels):
    strata = [labelled(random, *each, labels) for each in zip(hits, precisions, strict=True)]
    return covers(stratified(strata), np.average(precisions, weights=hits))


def union(random, hits, precisions, labels):
    """Two findings that share a part of their hits, each with its own draw."""
    shared = [random.binomial(labels, hits[1] / (hits[1] + own)) for own in hits[::2]]
    sizes = [labels - shared[0], sum(shared), labels - shared[1]]
    strata = [labelled(random, *each) for each in zip(hits, precisions, map(int, sizes), strict=True)]
    return covers(stratified(strata), np.average(precisions, weights=hits))


def by_words(random, hits, tilt, labels):
    """`tilt` is how strongly length predicts a defect."""
    length = random.normal(size=hits)
    words, defects = np.exp(5.5 + 1.1 * length).astype(int) + 1, random.random(hits) < 1 / (1 + np.exp(-tilt * length))
    hashes = random.integers(2**64, size=hits, dtype=np.uint64).tolist()
    order = np.argsort(list(map(arrival, hashes, words.tolist())))[: SIZES["words"]].tolist()
    places = {f"{hashes[at]:016x}": at for at in order}
    pool = [Sampled("", doc, "", "", None, int(words[at])) for doc, at in places.items()]
    stratum = Stratum(1)
    for doc, times in weights_by_words(pool, labels, (), hits < SIZES["words"]).items():
        stratum.add(bool(defects[places[doc]]), times)
    return covers(stratified([stratum]), np.average(defects, weights=words))


def judged(random, precision, accuracy, labels):
    flagged = precision * accuracy + (1 - precision) * (1 - accuracy)
    sizes = {"defect": (count := int(random.binomial(JUDGED, flagged))), "clean": JUDGED - count}
    rates = {"defect": precision * accuracy / flagged, "clean": precision * (1 - accuracy) / (1 - flagged)}
    return judge_assisted(
        [labelled(random, sizes[name], rates[name], max(2, n)) for name, n in quotas(sizes, labels).items()]
    )


def by_judge(random, precision, accuracy, labels):
    return covers(judged(random, precision, accuracy, labels), precision)


def unlabelled_stratum(random, share, precision, other):
    """The share `share` of the hits has no label, and the precision `other`."""
    strata = [labelled(random, 1 - share, precision, 30), Stratum(share)]
    return covers(stratified(strata), (1 - share) * precision + share * other)


def _sample(random, prevalence, records, fraction):
    corpus = round(records / fraction)
    hits = round(prevalence * corpus)
    return Extent(records, corpus), int(random.hypergeometric(hits, corpus - hits, records)), hits / corpus


def sample_prevalence(random, prevalence, records, fraction):
    extent, hits, truth = _sample(random, prevalence, records, fraction)
    low, high = extent.prevalence_interval(hits, records)
    return low <= truth <= high


def sample_mass(random, prevalence, fraction, precision, labels):
    extent, hits, truth = _sample(random, prevalence, 5000, fraction)
    if not hits:
        return sample_mass(random, prevalence, fraction, precision, labels)  # There is nothing to label.
    mass = extent.mass(stratified([labelled(random, hits, precision, min(labels, hits))]).share(), hits, 5000)
    return mass["low"] <= truth * precision <= mass["high"]


def _across(random, rates, size):
    """The figures across crawls of very unequal sizes, and those sizes."""
    hits, sizes, squares = counts(random, rates, size, 1)
    clustering = guard(hits.astype(float), sizes.astype(float), squares, sizes < 0).clustering
    return spread(range(len(rates)), hits.tolist(), sizes.tolist(), clustering), sizes


def presence(random, chance, crawls):
    hits = (random.random(crawls) < chance).astype(int).tolist()
    low, high = spread(range(crawls), hits, [1000] * crawls)["presence_interval"]
    return low <= chance <= high


def _worst_crawl(random, crawls, size, rise):
    rates = 0.01 * random.lognormal(0, 0.1, crawls) * np.r_[rise, np.ones(crawls - 1)]
    found, sizes = _across(random, rates, size)
    return found, rates[found["peak_crawl"]], np.average(rates, weights=sizes)


def peak(random, crawls, size, rise):
    """The truth is the underlying rate of whichever crawl was chosen as the worst."""
    found, rate, _ = _worst_crawl(random, crawls, size, rise)
    return found["peak_interval"][0] <= rate <= found["peak_interval"][1]


def masking(random, crawls, size, rise):
    found, rate, pooled = _worst_crawl(random, crawls, size, rise)
    return found["masking_interval"][0] <= rate / pooled <= found["masking_interval"][1]


def drift(random, crawls, size, scatter, change):
    """Each crawl's rate scatters around the level of its period. The truth is the ratio of the two levels."""
    levels = np.r_[np.full(crawls - RECENT, 0.01), np.full(RECENT, 0.01 * change)]
    low, high = _across(random, levels * random.lognormal(0, scatter, crawls), size)[0]["drift_interval"] or (0, np.inf)
    return low <= change <= high


_CRAWLS = {"crawls": (6, 24), "size": (5000, 100_000), "rise": (1, 2, 8)}
_PRECISIONS = [(0.9, 0.5, 0.1), (0.7, 0.7, 0.7), (0.2, 0.95, 0.6), (0.95, 0.9, 0.8)]
GRIDS = {
    one_stratum: {"precision": (0.05, 0.1, 0.3, 0.5, 0.74, 0.9, 0.95), "labels": (12, 19, 30, 75, 166)},
    crawl_strata: {"hits": [(1, 1, 1), (6, 3, 1), (90, 9, 1)], "precisions": _PRECISIONS, "labels": (10, 25, 60)},
    union: {"hits": [(1, 1, 1), (90, 9, 1), (1, 20, 1)], "precisions": _PRECISIONS, "labels": (25, 75)},
    by_words: {"hits": (150, 1000), "tilt": (-2, 0, 2), "labels": (25, 75)},
    by_judge: {"precision": (0.1, 0.5, 0.74, 0.9), "accuracy": (0.7, 0.8, 0.9, 0.95), "labels": (30, 74, 150)},
    unlabelled_stratum: {"share": (0.02, 0.3, 0.9), "precision": (0.1, 0.74), "other": (0, 0.5, 1)},
    sample_prevalence: {"prevalence": (0.002, 0.05, 0.4), "records": (1000, 20_000), "fraction": (0.001, 0.3, 0.9)},
    sample_mass: {
        "prevalence": (0.004, 0.05),
        "fraction": (0.001, 0.5),
        "precision": (0.1, 0.74, 0.95),
        "labels": (19, 150),
    },
    presence: {"chance": (0.1, 0.5, 0.75, 0.95), "crawls": (6, 24, 96)},
    peak: _CRAWLS,
    masking: _CRAWLS,
    drift: {"crawls": (12, 32), "size": (5000, 100_000), "scatter": (0, 0.15, 0.4), "change": (1, 3)},
}


def coverage(trial, trials):
    random = np.random.default_rng(1)
    cells = itertools.product(*GRIDS[trial].values())
    return [sum(trial(random, *cell) for _ in range(trials)) / trials for cell in cells]


def false_acceptance(trials, batch=25):
    """How often a precision of exactly a half is accepted by someone who looks after each of 20 sheets."""
    random, accepted = np.random.default_rng(2), 0
    for _ in range(trials):
        earlier = []
        for sheets, defects in enumerate(random.binomial(batch, 0.5, 20).cumsum().tolist(), 1):
            precision = stratified([Stratum(1, defects, batch * sheets, batch * sheets)])
            # Only the looks that decided something can matter later.
            if status_of(precision.decide(sheets, reversed(earlier))) == "accepted":
                accepted += 1
                break
            if precision.status(sheets) != "unsure":
                earlier.append((sheets, precision))
    return accepted / trials


def labels_for_span(accuracy, trials):
    """The fewest human labels at which the median span is at most 1.2."""
    random = np.random.default_rng(3)

    def median_span(labels):
        shares = (judged(random, FARM, accuracy, labels).share() for _ in range(trials))
        return statistics.median(span(share["low"], share["high"]) for share in shares)

    return next(labels for labels in itertools.count(30, 2) if median_span(labels) <= 1.2)


def counts(random, rates, size, sigma):
    sizes = (size * random.lognormal(-(sigma**2) / 2, sigma, len(rates))).astype(int)
    # A host has a geometric number of hits, four on average.
    hosts = random.poisson((rates * sizes)[:, None] / 4 / HOST_BUCKETS, (len(rates), HOST_BUCKETS))
    buckets = hosts + random.negative_binomial(np.maximum(hosts, 1), 0.25) * (hosts > 0)
    hits = buckets.sum(1)
    squares = np.array([host_squares(sum(row), row) for row in buckets.tolist()])
    return hits, sizes, squares


def history(random, rates, size=SIZE, sigma=0.5):
    hits, sizes, squares = counts(random, rates, size, sigma)
    return hits, sizes, guard(hits.astype(float), sizes.astype(float), squares, sizes > 0)


def _wobble(random, sigma):
    return random.lognormal(0, sigma, CRAWLS)


HISTORIES = {
    "stable": lambda random: 0.01 * _wobble(random, 0.1),
    "overdispersed": lambda random: 0.01 * _wobble(random, 0.4),
    "falling": lambda random: np.geomspace(0.02, 0.001, CRAWLS) * _wobble(random, 0.15),
    "wandering": lambda random: 0.005 * np.exp(random.normal(0, 0.08, CRAWLS).cumsum()),
    "rare": lambda random: 0.00002 * _wobble(random, 0.3),
    "sporadic": lambda random: 0.002 * _wobble(random, 0.5) * (random.random(CRAWLS) < 0.5),
}


def false_alarms(kind, trials):
    """The median share of crawls that alarm, under the guard and under a corpus-wide threshold."""
    random, ours, theirs = np.random.default_rng(4), [], []
    for _ in range(trials):
        hits, sizes, guarded = history(random, HISTORIES[kind](random))
        ours.append(alarms(guarded)["alarms"] / alarms(guarded)["crawls"])
        threshold = f"prevalence <= {1.2 * hits.sum() / sizes.sum():.12f}"
        theirs.append(
            assertion(threshold, hits.tolist(), sizes.tolist(), Extent(int(sizes.sum())))["crawls_failing"] / CRAWLS
        )
    return statistics.median(ours), statistics.median(theirs)


_JUMP = np.r_[np.full(CRAWLS - 1, 0.01), 0.03]
RISES = {
    "a 3x jump from 1%, 275,000 documents a crawl": (_JUMP, SIZE),
    "a 3x jump from 0.1%, 275,000 documents a crawl": (_JUMP / 10, SIZE),
    "a 3x jump from 1%, 1,000 documents a crawl": (_JUMP, 1000),
    "a relapse: 2%, cleaned to 0.1%, back to 1.5% over 48 crawls": (
        np.r_[np.full(24, 0.02), np.full(24, 0.001), np.geomspace(0.001, 0.015, 48)],
        SIZE,
    ),
    "a farm that grows from 0.1% to 38% over 72 crawls": (
        np.r_[np.full(24, 0.001), np.geomspace(0.001, 0.38, 72)],
        SIZE,
    ),
}


def caught(rates, size, trials):
    """How often the last crawl raises an alarm."""
    random = np.random.default_rng(5)
    states = (history(random, rates * _wobble(random, 0.1), size, 0)[2].states[-1] for _ in range(trials))
    return sum(state in ALARMS for state in states) / trials


def main():
    for trial, grid in GRIDS.items():
        trials = 600 if trial in (by_words, peak, masking, drift) else 2000
        found = coverage(trial, trials)
        print(f"coverage, {trial.__name__}: mean {statistics.mean(found):.1%}, least {min(found):.1%}")
        print(f"  {len(found)} cells of {trials} trials: {grid}", flush=True)
    for batch in (5, 19, 25):
        print(f"a precision of a half is accepted at any of 20 sheets of {batch}: {false_acceptance(2000, batch):.1%}")
    alone = sample_size(FARM, 1.2)
    for accuracy in (0.8, 0.9, 0.95):
        labels = labels_for_span(accuracy, 1000)
        print(f"span 1.2 with a {accuracy:.0%} judge: {labels} human labels, {labels / alone:.0%} of {alone}")
    for kind in HISTORIES:
        print(
            "median false alarms, {}: guard {:.3f}, corpus-wide threshold {:.3f}".format(kind, *false_alarms(kind, 300))
        )
    for name, (rates, size) in RISES.items():
        print(f"caught, {name}: {caught(rates, size, 300):.1%}", flush=True)


if __name__ == "__main__":
    main()
