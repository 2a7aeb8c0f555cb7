"""Keeps compiled kernels in the user's cache folder, under names that follow from their content.

So they outlive an installation. A damaged file or a full disk only costs a compilation.
"""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching

_CHECKSUM = b"\nsha256:"


def folder() -> Path:
    """`NUMBA_CACHE_DIR` moves it."""
    base = numba.config.CACHE_DIR or platformdirs.user_cache_dir("suffice", appauthor=False)
    checked = "-boundscheck" if numba.config.BOUNDSCHECK else ""
    return Path(base, f"kernels-{numba.__version__}-{_compiler_stamp()}{checked}")


def attach(dispatcher: Any, function: Callable[..., Any]) -> None:
    """The function's name must tell its content."""
    dispatcher._cache = _KernelCache(function)


@functools.cache
def _compiler_stamp() -> str:
    """These modules shape all machine code."""
    files = sorted(resources.files(__package__).iterdir(), key=str)
    sources = (file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, file: str) -> None:
        self._py_file = file

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(file)

    def get_cache_path(self) -> str:
        return str(folder())

    def get_source_stamp(self) -> None:
        return None

    def get_disambiguator(self) -> str:
        return ""


class _Results(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Results

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, None)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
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
            content = Path(self._data_path(name)).read_bytes()
            pickled, found, checksum = content.rpartition(_CHECKSUM)
            if not found or checksum == hashlib.sha256(pickled).digest():
                return super()._load_data(name)
        return None
