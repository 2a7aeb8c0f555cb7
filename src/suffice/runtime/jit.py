"""The decorators that compile kernels.

A kernel cannot be interrupted, so each call does a bounded amount of work (some tens of
milliseconds) and returns to Python, where Ctrl-C and deadlines are noticed.

`compiler` shortens a first run by overriding private parts of Numba, so it is imported only for
the releases that it was tested with. Any other gets plain `numba.njit` and Numba's own cache: the
same answers, after a longer compilation.
"""

import functools
import gc
import hashlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from suffice.runtime.deadline import Clock
from suffice.runtime.progress import announce

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

TESTED_RELEASES = ("0.68",)
NUMBA_IS_TESTED = ".".join(numba.__version__.split(".")[:2]) in TESTED_RELEASES
_PACKAGE = Path(__file__).parents[1]

if NUMBA_IS_TESTED:
    from suffice.runtime.compiler import cache, linking, references


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable."""
    return _compiled(function)


def inlined(function: F) -> F:
    """A small helper of kernels, pasted into its callers so that passing arrays costs nothing."""
    return _compiled(function, inline="always")


def borrowing(function: F) -> F:
    """A kernel that allocates nothing, so that it and its callees need not count references."""
    return _compiled(function, counts_references=False)


def by_reference(named_tuple: type[T]) -> type[T]:
    """Kernels take such a tuple as one pointer, which compiles much faster than its fields.

    They read its fields by name. They neither build nor return one, nor return one of its arrays.
    """
    if NUMBA_IS_TESTED:
        references.register(named_tuple)
    return named_tuple


def cache_folder() -> Path | None:
    """Where compiled kernels are kept. Numba's own cache lies beside their sources."""
    return cache.folder() if NUMBA_IS_TESTED else Path(numba.config.CACHE_DIR or _PACKAGE)


def _compiled(function: F, *, counts_references: bool = True, **options: Any) -> F:
    # The name keys the cache. Numba alone would keep a kernel whose callees' files have changed.
    function.__qualname__ += f"_{_stamp(function.__module__)}"
    if numba.config.DISABLE_JIT:
        return function
    options |= {"nogil": True, "error_model": "numpy"}
    if not NUMBA_IS_TESTED:
        return cast(F, _plain_dispatcher(function, options))
    options |= {"nopython": True, "no_cfunc_wrapper": True}
    if not counts_references:
        options["_nrt"] = False
    dispatcher = linking.dispatcher_of(function, options)
    cache.attach(dispatcher, function)
    return cast(F, dispatcher)


def _plain_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    # Numba's cache notices neither bounds checks nor a change in the order of a tuple's fields.
    function.__qualname__ += f"_{_package_stamp()}{'_checked' if numba.config.BOUNDSCHECK else ''}"
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written.
        return numba.njit(**options)(function)


@functools.cache
def _package_stamp() -> str:
    sources = (file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]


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

    It also stops the garbage collector, which would walk every imported library many times over.
    Numba compiles under one lock, and sends no event when it loads from its cache.
    """

    announced = collecting = False
    depth = 0
    started = 0.0

    def on_start(self, compilation: Any) -> None:
        module = getattr(compilation.data["dispatcher"].py_func, "__module__", None) or ""
        if not self.announced and module.startswith("suffice."):
            self.announced = True
            announce("suffice is compiling its kernels; later runs reuse them.")
        if self.depth == 0:
            self.started, self.collecting = time.monotonic(), gc.isenabled()
            gc.disable()
        self.depth += 1

    def on_end(self, compilation: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            Clock.skipped += time.monotonic() - self.started
            if self.collecting:
                gc.enable()


event.register("numba:compile", _CompilationWatch())
