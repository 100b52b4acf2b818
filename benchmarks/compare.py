"""Coverage of the intervals that `ledger --compare` gives for a change: `python -m benchmarks.compare`. Seeded."""

import itertools
import statistics

import numpy as np

from assayline.ledger.labels.precision import scaled
from assayline.ledger.report.compare import difference
from assayline.ledger.stats import finite_share, product, share

TRIALS = 400
PRECISIONS = (0.1, 0.5, 0.75, 0.95)
LABELS = (12, 30, 150)
CORPUS = 1_000_000


def covers(before, after, truth):
    change = difference(before, after)
    return change["low"] <= truth <= change["high"]


def own_labels(random, precisions, labels, prevalences):
    sides = zip(precisions, labels, prevalences, strict=True)
    before, after = (scaled(share(int(random.binomial(n, p)), n), prevalence) for p, n, prevalence in sides)
    return covers(before, after, precisions[1] * prevalences[1] - precisions[0] * prevalences[0])


def shared_labels(random, precision, labels, prevalences):
    """Half of each sample is the same documents."""
    common = int(random.binomial(labels // 2, precision))
    before, after = (
        scaled(share(common + int(random.binomial(labels // 2, precision)), labels), prevalence)
        for prevalence in prevalences
    )
    return covers(before, after, precision * (prevalences[1] - prevalences[0]))


def _sampled(random, size, prevalence):
    hits = round(CORPUS * prevalence)
    return finite_share(int(random.hypergeometric(hits, CORPUS - hits, size)), size, 1 - size / CORPUS)


def sampled_prevalence(random, size, prevalences):
    before, after = (_sampled(random, size, prevalence) for prevalence in prevalences)
    return covers(before, after, prevalences[1] - prevalences[0])


def sampled_mass(random, size, prevalences, precision):
    before, after = (
        product(share(int(random.binomial(30, precision)), 30), _sampled(random, size, prevalence))
        for prevalence in prevalences
    )
    return covers(before, after, precision * (prevalences[1] - prevalences[0]))


def main():
    random = np.random.default_rng(0)
    pairs = [(0.05, 0.05), (0.05, 0.02), (0.05, 0.005)]
    precisions, labels = (list(itertools.product(values, repeat=2)) for values in (PRECISIONS, LABELS))
    grids = {
        "Precision": (own_labels, precisions, labels, [(1, 1)]),
        "Mass": (own_labels, precisions, labels, pairs),
        "Mass, half the labels shared": (shared_labels, PRECISIONS, LABELS, pairs),
        "Prevalence in samples": (sampled_prevalence, (2000, 20_000, 500_000), pairs),
        "Mass in samples": (sampled_mass, (2000, 20_000), pairs, PRECISIONS),
    }
    for name, (trial, *axes) in grids.items():
        cells = [statistics.fmean(trial(random, *cell) for _ in range(TRIALS)) for cell in itertools.product(*axes)]
        print(f"{name}: mean coverage {statistics.fmean(cells):.1%}, least {min(cells):.1%}, in {len(cells)} cells")


if __name__ == "__main__":
    main()
