"""Settings of the ledger."""

from typing import Annotated

from pydantic import Field, StringConstraints

from assayline.schemas.config.base import Settings

_NAME = r"^\w[\w.-]*$"
"""Its length is limited apart: a pattern that counts letters of any script takes each command 20 ms to compile."""
MAX_RUBRIC = 40


class LedgerConfig(Settings):
    """What the ledger counts and samples."""

    close_after_idle_seconds: float | None = Field(86_400, gt=0)
    """Closes a crawl of undeclared size that gets no record for so long. Null leaves it open."""
    rubric: Annotated[str, StringConstraints(to_lower=True)] = Field(
        "1", pattern=_NAME, max_length=MAX_RUBRIC, coerce_numbers_to_str=True
    )
    """The version of your labelling instructions. Change it when they change."""
    slices: dict[Annotated[str, Field(pattern=_NAME, max_length=100)], str] = {}
    """Static slices to compare each finding with: a name and its SQL condition."""
    words: bool = True
    """Whether to count words, which word mass and `labels draw --by words` need."""
    salt: int = Field(0, ge=0, lt=2**32)
    """Another number gives other samples of the records that arrive from then on."""
