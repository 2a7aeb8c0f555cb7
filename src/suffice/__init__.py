"""Why a model decides as it does, with proof. Start from `Explainer`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from suffice import _moved

_moved.install()

__version__ = "0.3.0"

if TYPE_CHECKING:
    from suffice._api import *  # noqa: F403
else:
    # Loaded on first use, so that `suffice --help` imports no numerical library.

    def __getattr__(name: str) -> object:
        if name == "plot":
            return importlib.import_module("suffice.plot")
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("suffice._api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'suffice' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "plot"]
