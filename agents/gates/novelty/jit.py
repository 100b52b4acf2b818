"""Runs the novelty kernels: interpreted while the work is slight, compiled from then on.

Loading numba takes most of a second even with its cache warm, which is more than a small run needs in all.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from assayline.agents.gates.novelty import kernels
from assayline.schemas.compiling import compiled

Returned = TypeVar("Returned")

SECONDS_PER_STEP = 2e-5
"""About what the interpreter spends on a token."""


class Engine:
    """Calls the kernels, and decides when to compile them."""

    def __init__(self, patience: float = 0.4) -> None:
        self._patience = patience

    def run(self, kernel: Callable[..., Returned], steps: int, *arguments: Any) -> Returned:
        if steps * SECONDS_PER_STEP >= self._patience:
            self._patience = 0
            return compiled(kernels.ENTRIES, kernels.HELPERS)[kernel](*arguments)  # type: ignore[return-value]
        started = time.thread_time()
        with np.errstate(over="ignore"):
            result = kernel(*arguments)
        self._patience -= time.thread_time() - started
        return result
