"""What all configuration models share."""

import importlib
import sys
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

from assayline.schemas.errors import UserError


class Settings(BaseModel):
    """A part of a file that users write. A docstring under a field is its help in the JSON Schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    operational: ClassVar[frozenset[str]] = frozenset()
    """Fields that change how fast or where work is done, never a verdict. Workers may differ in them."""


class Conditional(Settings):
    when: str | None = None
    """A SQL condition. Records outside it are marked as skipped."""


def not_left_empty(settings: Any, info: ValidationInfo) -> Any:
    """In a file, `novelty:` or `tls:` with nothing under it would look turned on and be off."""
    if settings is None and info.context:
        raise ValueError("is named but has no settings; give it some, or remove the line")
    return settings


def _beside_the_file(location: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder")
    if folder is None or "://" in location:
        return location
    return str(folder / Path(location).expanduser())


Location = Annotated[str, AfterValidator(_beside_the_file)]
"""A path, glob or URL. A relative one starts at the folder of the file that names it."""


def import_object(path: str) -> Any:
    """The user's `module:name`, from the installed packages or the working folder."""
    module, _, name = path.partition(":") if ":" in path else path.rpartition(".")
    if "" not in sys.path:
        sys.path.append("")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise UserError(f"cannot import {path!r} (write it as module:name): {error}") from error
