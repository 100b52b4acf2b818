"""Sets Python's collector and the allocator for a process that handles records in bulk."""

import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune() -> None:
    # Imports and records make many small objects and hardly any cycles, which the collector would visit many times.
    gc.set_threshold(100_000, 20, 20)
    # glibc hands each large buffer back to the kernel, and faulting it in again costs more than filling it.
    _set(_TRIM_THRESHOLD, 2**26)
    _set(_MMAP_THRESHOLD, 2**25)


def share_between_threads() -> None:
    """Lets a thread reuse what another has freed. Many busy threads would wait for each other."""
    _set(_ARENA_MAX, 1)


def _set(setting: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(setting, value)
