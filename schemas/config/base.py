"""What all configuration models share."""

import importlib
import sys
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

from assayline.schemas import field_help
from assayline.schemas.errors import UserError


class Settings(BaseModel):
    """A part of a file that users write. A docstring under a field is its help in the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=field_help.is_read, defer_build=True
    )

    operational: ClassVar[frozenset[str]] = frozenset()
    """Fields that change how fast or where work is done, never a verdict. Workers may differ in them."""


class Conditional(Settings):
    """Settings of a stage that may apply to only some records."""

    when: str | None = None
    """A SQL condition. Skips a record where it is false, or NULL and the record lacks the stage's fields."""


def not_left_empty(settings: object, info: ValidationInfo) -> object:
    """In a file, `novelty:` or `tls:` with nothing under it would look turned on and be off."""
    if settings is None and info.context and "stored_in" not in info.context:
        raise ValueError("is named but has no settings; give it some, or remove the line")
    return settings


class _Placed(str):
    """A path on this machine."""

    written: str


def beside_the_file(location: str, info: ValidationInfo) -> str:
    """The context gives the file's `folder`, and for stored settings the one that it was `stored_in`."""
    context = info.context or {}
    if "folder" not in context or "://" in location:
        return location
    path, start = Path(location), context.get("stored_in", context["folder"])
    path = path.relative_to(start) if path.is_relative_to(start) else path
    placed = _Placed(context["folder"] / path.expanduser())
    placed.written = str(path)
    return placed


Location = Annotated[str, AfterValidator(beside_the_file)]
"""A path, glob or URL. A relative one starts at the folder of the file that names it."""


def as_written(location: str) -> str:
    """The path without the folder of the file that names it, which differs between machines."""
    return location.written if isinstance(location, _Placed) else location


def import_object(path: str) -> Any:
    """The user's `module:name`, from the installed packages or the working folder."""
    module, _, name = path.partition(":") if ":" in path else path.rpartition(".")
    if "" not in sys.path:
        sys.path.append("")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise UserError(f"cannot import {path!r} (write it as module:name): {error}") from error
