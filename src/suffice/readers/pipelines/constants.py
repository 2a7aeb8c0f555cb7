"""The numbers that a fitted step holds: its edges, caps, markers and levels are among them."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from logging import Logger
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from suffice.readers.transforms import is_number
from suffice.runtime.arrays import Floats

_LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "sklearn",
    "category_encoders",
    "feature_engine",
    "optbinning",
    "suffice",
)
"""Their code is not searched: what they learn, they keep in attributes."""


def constants_by_input(step: Any, names: Collection[str]) -> dict[str, Floats]:
    """What is stored under the name of an input counts for it alone; the rest counts for all."""
    found: dict[str | None, list[Any]] = defaultdict(list)
    # Holding what was seen keeps its id from being used again.
    seen: dict[tuple[str | None, int], Any] = {}
    waiting: list[tuple[str | None, Any]] = [(None, step)]
    while waiting:
        owner, held = waiting.pop()
        if is_number(held):
            found[owner].append([float(held)])
        elif isinstance(held, np.ndarray) and held.dtype.kind in "iuf":
            found[owner].append(np.asarray(held).ravel())
        elif (
            not isinstance(held, (str, bytes, type, ModuleType, Logger))
            and (owner, id(held)) not in seen
        ):
            seen[owner, id(held)] = held
            if isinstance(held, dict) and owner is None and held.keys() <= set(names):
                waiting += held.items()
            elif isinstance(held, dict) and str(held.get("col")) in names:  # category_encoders
                waiting += [(str(held["col"]), part) for part in held.values()]
            else:
                waiting += [(owner, part) for part in _parts(held)]
    return {name: np.unique(np.concatenate([[0.0], *found[None], *found[name]])) for name in names}


def _parts(held: Any) -> Iterable[Any]:
    if isinstance(held, (np.ndarray, pd.Index, pd.api.extensions.ExtensionArray)):
        return list(np.asarray(held).ravel().tolist())
    if isinstance(held, (pd.Series, pd.DataFrame)):
        return [held.index, held.to_numpy()]
    if isinstance(held, pd.Interval):
        return [held.left, held.right]
    if isinstance(held, Mapping):
        return [*held.keys(), *held.values()]
    if isinstance(held, (list, tuple, set, frozenset)):
        return held
    if isinstance(held, (staticmethod, classmethod)):
        return [held.__func__]
    if isinstance(held, (FunctionType, MethodType, CodeType, partial)):
        return _in_code(held)
    # The user's own class may have its thresholds written in its methods.
    own = [kind for kind in type(held).__mro__ if _is_users(kind)]
    members = [x for kind in own for name, x in vars(kind).items() if not name.startswith("__")]
    with suppress(TypeError):  # It cannot be pickled.
        members.append(held.__getstate__())
    return members


def _in_code(held: FunctionType | MethodType | CodeType | partial[Any]) -> Iterable[Any]:
    if isinstance(held, CodeType):
        return held.co_consts
    if isinstance(held, partial):
        return [held.func, held.args, held.keywords]
    if isinstance(held, MethodType):
        return [held.__func__, held.__self__]
    if not _is_users(held):
        return []
    named = inspect.getclosurevars(held)
    return [held.__code__, held.__defaults__, held.__kwdefaults__, named.nonlocals, named.globals]


def _is_users(code: Any) -> bool:
    package = str(code.__module__).partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names
