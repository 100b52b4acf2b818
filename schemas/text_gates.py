"""Settings of the gates that compare texts."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from assayline.schemas.base import Conditional, Location

# Strict, since YAML reads `yes` as true, which would pass for 1.
Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class NoveltyConfig(Conditional):
    max_ngram_overlap: Share | None = None
    """Reject when the Jaccard overlap of token trigrams with a task of the suite is above this."""
    min_edit_distance_ratio: Share | None = None
    """Reject when the token edit distance to a task of the suite, over the longer length, is below this."""
    ignore: tuple[str, ...] = ()
    """Lines and phrases of a shared template, left out of the comparison. `init` learns them."""

    @model_validator(mode="after")
    def _names_a_check(self) -> Self:
        if self.max_ngram_overlap is None and self.min_edit_distance_ratio is None:
            raise ValueError(
                "names no check; set max_ngram_overlap (such as 0.35), "
                "min_edit_distance_ratio (such as 0.40) or both"
            )
        return self


class ContaminationConfig(Conditional):
    benchmarks: tuple[Location, ...]
