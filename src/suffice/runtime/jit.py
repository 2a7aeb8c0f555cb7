"""The decorators that compile kernels.

A kernel cannot be interrupted, so each call does a bounded amount of work (some tens of
milliseconds) and returns to Python, where Ctrl-C and deadlines are noticed.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from suffice.runtime.deadline import Clock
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


class _CompilationWatch(event.Listener):  # type: ignore[misc]
    """Says once why a first run is slow, and stops the clock of deadlines meanwhile.

    Numba compiles under one lock, and sends no event when it loads from its cache.
    """

    announced = False
    depth = 0
    started = 0.0

    def on_start(self, compilation: Any) -> None:
        module = getattr(compilation.data["dispatcher"].py_func, "__module__", None) or ""
        if not self.announced and module.startswith("suffice."):
            self.announced = True
            announce("suffice is compiling its kernels; later runs reuse them.")
        if self.depth == 0:
            self.started = time.monotonic()
        self.depth += 1

    def on_end(self, compilation: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            Clock.skipped += time.monotonic() - self.started


event.register("numba:compile", _CompilationWatch())
