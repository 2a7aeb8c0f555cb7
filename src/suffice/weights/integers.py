"""Turns real weights into positive integers, as Bounia et al. (CEUR Vol-3438) do."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, overload

import pandas as pd

from suffice.errors import InputError

MAX_DECIMALS = 6


@overload
def integer_weights(values: pd.Series[Any]) -> pd.Series[int]: ...  # type: ignore[overload-overlap]
@overload
def integer_weights(values: Mapping[Any, float]) -> dict[Any, int]: ...  # type: ignore[overload-overlap]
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
        return pd.Series(_integers(values.items()), index=values.index, name=values.name)
    if isinstance(values, Mapping):
        return dict(zip(values, _integers(values.items()), strict=True))
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"The weights are {values!r}. Give a list or a dict of numbers.")
    return tuple(_integers(enumerate(values)))


def _integers(named: Iterable[tuple[Any, Any]]) -> list[int]:
    exact = [_decimal(name, value) for name, value in named]
    decimals = max((-int(value.normalize().as_tuple().exponent) for value in exact), default=0)
    scaled = [round(value.scaleb(min(max(decimals, 0), MAX_DECIMALS))) for value in exact]
    shift = 1 - min(scaled, default=1)
    return [value + shift for value in scaled]


def _decimal(name: Any, value: Any) -> Decimal:
    """The number as it is written, so that 0.1 has one decimal and not fifty-five."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"The weight of {name!r} is {value!r}. Give a finite number.")
    if isinstance(value, numbers.Rational):
        return Decimal(int(value.numerator)) / int(value.denominator)
    return Decimal(str(value))
