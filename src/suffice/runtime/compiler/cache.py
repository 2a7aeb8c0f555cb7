"""Keeps compiled kernels in the user's cache folder, under names that follow from their content.

So they outlive an installation. Each entry is one file, written whole and sealed with its key.
There is no index for processes to share. A damaged file or a full disk only costs a compilation.
"""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from suffice.errors import InputError
from suffice.runtime.files import replacing

_SEAL_SIZE = hashlib.sha256().digest_size


def folder() -> Path | None:
    """`NUMBA_CACHE_DIR` moves it. Without that or a home folder, there is none."""
    checked = "-boundscheck" if numba.config.BOUNDSCHECK else ""
    name = f"kernels-{numba.__version__}-{_compiler_stamp()}{checked}"
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, name)
    with suppress(RuntimeError):  # Older versions of platformdirs leave a "~" instead.
        if (base := platformdirs.user_cache_path("suffice", appauthor=False)).is_absolute():
            return base / name
    return None


def attach(dispatcher: Any, function: Callable[..., Any]) -> None:
    """The function's name must tell its content."""
    if (place := folder()) is not None:
        dispatcher._cache = _KernelCache(function, place)


@functools.cache
def _compiler_stamp() -> str:
    """These modules shape all machine code."""
    files = sorted(resources.files(__package__).iterdir(), key=str)
    sources = (file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], place: Path) -> None:
        self.function, self.place = function, place

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache would import all that compiling needs. Loading needs only the runtime.
        rtsys.initialize(context)
        path, key = self._entry(signature, context.codegen())
        with suppress(Exception):  # Unpickling can raise anything, if a class has moved.
            content = path.read_bytes()
            seal, pickled = content[:_SEAL_SIZE], content[_SEAL_SIZE:]
            if seal == _seal(key, pickled):
                saved_for, parts = pickle.loads(pickled)
                if saved_for == signature:  # Two types can print alike.
                    return compiler.CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # Addresses that hold in this process alone.
            return
        path, key = self._entry(signature, compiled.codegen)
        pickled = serialize.dumps((signature, compiled._reduce()))
        with suppress(OSError, InputError):
            self.place.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(_seal(key, pickled) + pickled)

    def _entry(self, signature: Any, codegen: Any) -> tuple[Path, bytes]:
        """The file and the key: which function, for which types, processor and Python."""
        function = self.function
        code = function.__code__.co_code, [c.cell_contents for c in function.__closure__ or ()]
        machine = codegen.magic_tuple(), sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        key = repr((function.__module__, function.__qualname__, code, signature, machine)).encode()
        return self.place / f"{function.__name__}-{hashlib.sha256(key).hexdigest()[:16]}.nbi", key


def _seal(key: bytes, pickled: bytes) -> bytes:
    """Machine code that is damaged, or is another kernel's, would load and then do anything."""
    return hashlib.sha256(key + pickled).digest()
