"""Settings of the gates that compare texts."""

from assayline.schemas.base import Conditional, Location


class NoveltyConfig(Conditional):
    max_ngram_overlap: float | None = None
    min_edit_distance_ratio: float | None = None
    ignore: tuple[str, ...] = ()


class ContaminationConfig(Conditional):
    benchmarks: tuple[Location, ...]
