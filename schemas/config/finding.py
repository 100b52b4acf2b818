"""A finding: a SQL condition that selects a kind of defect."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, ValidationInfo, model_validator

from assayline.schemas.config.base import Location, Settings
from assayline.schemas.config.builtin import BUILTIN, BUILTINS

_READ = ("inspected_ids", "example_ids", "agent_example_ids")


def _is_builtin(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith(BUILTIN)


class Finding(Settings):
    """A kind of defect, and the selector that finds it."""

    id: str = Field(pattern=r"^(builtin:)?\w[\w.-]*$", max_length=120, coerce_numbers_to_str=True)
    """The finding's name in verdicts and in the ledger. A ready-made one, such as `builtin:c4`, needs no selector."""
    selector: str = Field(min_length=1, max_length=1_000_000)
    """A DuckDB SQL condition that is true for a hit."""
    assertion: str | None = Field(None, max_length=2000)
    """What must hold of `prevalence` and `n_matched`, such as `prevalence <= 0.06`."""
    action: Literal["count", "quarantine"] = "count"
    """Whether a hit is only counted, or also quarantined."""
    scope: str | None = Field("any", max_length=100)
    """`any`, or the `language` and `language_script` of the records to look at, as in `slk_Latn`."""
    description: str | None = None
    """The defect, in words."""
    question: str | None = Field(None, min_length=1, max_length=2000)
    """What a person is asked of each hit, such that yes means `defect`. Findings that ask the same share labels."""
    guidelines: str | None = Field(None, max_length=20_000)
    """How to answer the question, for those who label."""
    kind: str | None = None
    """The sort of finding, for your own use."""
    status: str | None = None
    """What its author made of it. The ledger works out its own status from labels."""
    discovered_by: str | None = None
    """Who or what proposed it."""
    source: str | None = None
    """The baseline that proposed it."""
    found_in_runs: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] | None = None
    """The audit runs that found it."""
    audit_runs: int | None = Field(None, ge=1)
    """How many audit runs were made."""
    evidence: dict[str, Any] | str | None = None
    """Free-form. Records listed under `inspected_ids` or `example_ids` are left out of label sheets."""

    @model_validator(mode="before")
    @classmethod
    def _with_builtin(cls, given: object, info: ValidationInfo) -> object:
        settings = {"id": given} if _is_builtin(given) else given
        if isinstance(settings, dict) and "builtin" in settings:
            raise ValueError(f"write {BUILTIN}{settings['builtin']} with no space, alone or as the `id`")
        if not isinstance(settings, dict) or not _is_builtin(settings.get("id")):
            return given
        id = settings["id"].lower().replace(" ", "")
        if id not in BUILTINS:
            raise ValueError(f"{settings['id']!r} is not one of {', '.join(BUILTINS)}")
        # Stored settings keep the rule that they were counted with.
        rule = BUILTINS[id]["selector"]
        if settings.get("selector", rule) != rule and "stored_in" not in (info.context or {}):
            raise ValueError(f"{id} has its own selector; remove yours, or give the finding another id")
        return {**BUILTINS[id], **settings, "id": id}

    def inspected_ids(self) -> set[str]:
        """The records that the finding's author read."""
        evidence = self.evidence if isinstance(self.evidence, dict) else {}
        lists = (evidence.get(key) or [] for key in _READ)
        return {str(id) for ids in lists for id in (ids if isinstance(ids, list) else [ids])}


FindingSource = Annotated[
    Annotated[Finding, Tag("Finding")] | Annotated[Location, Tag("Location")],
    Discriminator(lambda source: "Location" if isinstance(source, str) and not _is_builtin(source) else "Finding"),
]
