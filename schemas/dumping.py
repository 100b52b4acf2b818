"""JSON that is held in memory in bulk."""

from collections.abc import Callable

import orjson


def tight_json(value: object, default: Callable[..., object] | None = None, option: int | None = None) -> bytes:
    """orjson's own result keeps its whole buffer: at least 4 KiB, and often ten times its length."""
    return bytes(memoryview(orjson.dumps(value, default, option)))
