"""The decorators that compile kernels.

A kernel cannot be interrupted, so each call does a bounded amount of work (some tens of
milliseconds) and returns to Python, where Ctrl-C and deadlines are noticed.
"""

from __future__ import annotations

import hashlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event

from suffice.runtime.deadline import Clock
from suffice.runtime.progress import announce

F = TypeVar("F", bound=Callable[..., Any])

_CHECKSUM = b"\nsha256:"


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable."""
    return _compiled(function)


def inlined(function: F) -> F:
    """A small helper of kernels, pasted into its callers so that passing arrays costs nothing."""
    return _compiled(function, inline="always")


def borrowing(function: F) -> F:
    """A kernel that allocates nothing, so that it and its callees need not count references."""
    return _compiled(function, _nrt=False)


def _compiled(function: F, **options: Any) -> F:
    # The name keys the cache. Numba alone would keep a kernel whose callees' files have changed.
    function.__qualname__ += f"_{_stamp(function.__module__)}"
    options |= {"nogil": True, "error_model": "numpy"}
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Numba found nowhere to write its cache.
        dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """What `cache=True` gives, but a damaged file or a full disk only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _CacheFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Reads a damaged file as an absent one, which Numba then writes again."""

    def _dump(self, content: Any) -> bytes:
        # Damaged machine code would load, and then crash. Unpickling stops before the checksum.
        pickled: bytes = super()._dump(content)
        return pickled + _CHECKSUM + hashlib.sha256(pickled).digest()

    def _load_index(self) -> Any:
        with suppress(Exception):  # Unpickling garbage can raise anything.
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> Any:
        with suppress(Exception):
            pickled, found, checksum = (
                Path(self._data_path(name)).read_bytes().rpartition(_CHECKSUM)
            )
            if not found or checksum == hashlib.sha256(pickled).digest():
                return super()._load_data(name)
        return None


@cache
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
