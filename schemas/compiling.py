"""Compiles inner loops with numba, which is imported only then."""

from collections.abc import Callable
from functools import cache

Kernel = Callable[..., object]


@cache
def compiled(entries: tuple[Kernel, ...], helpers: tuple[Kernel, ...]) -> dict[Kernel, Kernel]:
    """The compiled form of each entry. `helpers` are the functions that they call."""
    import numba
    from numba.extending import register_jitable

    # The kernels allocate nothing, so they need no reference counts, and only numba calls them by address.
    options = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    for helper in helpers:
        register_jitable(**options)(helper)
    try:
        # Where the package's folder is read-only, numba keeps its cache in the user's.
        return {entry: numba.njit(cache=True, nogil=True, **options)(entry) for entry in entries}
    except RuntimeError:
        return {entry: numba.njit(nogil=True, **options)(entry) for entry in entries}
