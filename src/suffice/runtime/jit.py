"""The decorators that compile kernels.

A kernel cannot be interrupted, so each call does a bounded amount of work (some tens of
milliseconds) and returns to Python, where Ctrl-C and deadlines are noticed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from suffice.runtime.progress import announce

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable."""
    return _compiled(function)


def inlined(function: F) -> F:
    """A small helper of kernels, pasted into its callers so that passing arrays costs nothing."""
    return _compiled(function, inline="always")


def _compiled(function: F, **options: Any) -> F:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found nowhere to write its cache.
        return cast(F, numba.njit(**options)(function))


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Says once why a first run is slow. Numba sends no event when it loads from its cache."""

    announced = False

    def on_start(self, compilation: Any) -> None:
        module = getattr(compilation.data["dispatcher"].py_func, "__module__", None) or ""
        if not self.announced and module.startswith("suffice."):
            self.announced = True
            announce("suffice is compiling its kernels; later runs reuse them.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
