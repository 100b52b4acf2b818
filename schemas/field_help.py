"""Whether a model reads the docstring under each field, which only its JSON Schema shows."""

is_read = True
"""The `assayline` command turns this off before it imports a model, since each would parse its own source."""
