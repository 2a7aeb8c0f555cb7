"""Turns real weights into positive integers, as Bounia et al. (CEUR Vol-3438) do."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.errors import InputError

MAX_DECIMALS = 6


@overload
def integer_weights(values: pd.Series[Any]) -> pd.Series[int]: ...
@overload
def integer_weights(values: Mapping[Any, float]) -> dict[Any, int]: ...
@overload
def integer_weights(values: Iterable[float]) -> tuple[int, ...]: ...
def integer_weights(values: Any) -> Any:
    """Scale by a power of ten, round, then shift so that the least weight is 1.

    The power is the most decimals that a value has, and at most 6. The shift keeps the order of
    the weights, but favours longer reasons. A dict or a Series keeps its keys; any other
    collection becomes a tuple.

    >>> integer_weights([0.5, -0.2, 0.3, -0.1])
    (8, 1, 6, 2)
    """
    if isinstance(values, pd.Series):
        integers = _checked_integers(values.index, values.to_numpy())
        return pd.Series(integers, index=values.index, name=values.name)
    if isinstance(values, Mapping):
        return dict(zip(values, _checked_integers(values, list(values.values())), strict=True))
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"The weights are {values!r}. Give a list or a dict of numbers.")
    return tuple(_checked_integers(itertools.count(), list(values)))


def positive_integers(weights: NDArray[Any]) -> list[int]:
    """`integer_weights` of finite numbers. Their decimals are counted in their own precision."""
    with np.errstate(over="ignore"):
        enough = (k for k in range(MAX_DECIMALS) if (weights.round(k) == weights).all())
        scale = 10 ** next(enough, MAX_DECIMALS)
    scaled = [int(w) * scale if w % 1 == 0 else round(w * scale) for w in weights.tolist()]
    shift = 1 - min(scaled, default=1)
    return [weight + shift for weight in scaled]


def _checked_integers(names: Iterable[Any], values: Any) -> list[int]:
    for name, value in zip(names, values, strict=False):
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise InputError(f"The weight of {name!r} is {value!r}. Give a finite number.")
    weights = np.array(values)
    return positive_integers(weights if weights.dtype.kind in "iuf" else weights.astype(float))
