"""The decorators that compile kernels.

A kernel cannot be interrupted, so each call does a bounded amount of work (some tens of
milliseconds) and returns to Python, where Ctrl-C and deadlines are noticed.
"""

import functools
import hashlib
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from suffice.runtime.compiler import cache, linking, references
from suffice.runtime.deadline import Clock
from suffice.runtime.progress import announce

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable."""
    return _compiled(function)


def inlined(function: F) -> F:
    """A small helper of kernels, pasted into its callers so that passing arrays costs nothing."""
    return _compiled(function, inline="always")


def borrowing(function: F) -> F:
    """A kernel that allocates nothing, so that it and its callees need not count references."""
    return _compiled(function, _nrt=False)


def by_reference(named_tuple: type[T]) -> type[T]:
    """Kernels take such a tuple as one pointer, which compiles much faster than its fields.

    They read its fields by name. They neither build nor return one, nor return one of its arrays.
    """
    references.register(named_tuple)
    return named_tuple


def _compiled(function: F, **options: Any) -> F:
    # The name keys the cache. Numba alone would keep a kernel whose callees' files have changed.
    function.__qualname__ += f"_{_stamp(function.__module__)}"
    options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = linking.dispatcher_of(function, options)
    cache.attach(dispatcher, function)
    return cast(F, dispatcher)


@functools.cache
def _stamp(module: str) -> str:
    """A digest of a module's source, and of the kernels and constants that it has imported."""
    members = vars(sys.modules[module])
    source = members["__loader__"].get_source(module) or ""
    digest = hashlib.sha256(source.encode())
    for name, member in members.items():
        if numba.extending.is_jitted(member):
            digest.update(member.py_func.__qualname__.encode())
        elif isinstance(member, (int, float)):
            digest.update(f"{name}={member}".encode())
    return digest.hexdigest()[:8]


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
