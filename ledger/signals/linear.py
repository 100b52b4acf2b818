"""Regular expressions that never backtrack. pydantic-core brings Rust's engine, so it is used for that."""

from collections.abc import Callable

from pydantic_core import SchemaValidator, core_schema


def finder(pattern: str) -> Callable[[str], bool]:
    """Whether the pattern occurs in a text. Raises `SchemaError` for look-around, a back-reference or bad syntax."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
