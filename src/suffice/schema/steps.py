"""The steps in which a plan moves a number: whole numbers, cents, or a short decimal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.table import Schema

_DIGITS = 4
"""If the data shows no step, a column moves in this many significant digits of its spread."""
_FINEST_SHARE, _CENTS = 1e-6, 2
"""Decimals beyond the cents, and finer than this share of the spread, are not steps."""
_MOST_PLACES = 300
_LAST_BITS = 8
_MAJORITY = 0.6


@dataclass(frozen=True, kw_only=True)
class Stepped(Column):
    """A column of floats that holds only the multiples of a step, and the row's own value.

    Searches and the checker ask a column what it holds, so they need not know of steps.
    """

    per_unit: float
    """One over the step. Dividing by it gives 0.3, where multiplying gives 0.30000000000000004."""
    own: float

    @classmethod
    def over(cls, column: Column, per_unit: float, own: float) -> "Stepped":
        kept = {part.name: getattr(column, part.name) for part in fields(column)}
        return cls(**kept, per_unit=per_unit, own=own)

    @cached_property
    def whole(self) -> bool:
        return self.per_unit == 1 and not self.is_narrow and not self.is_between

    @cached_property
    def is_between(self) -> bool:
        """Whether the row's own value lies between two steps."""
        below = step_below(np.asarray(self.own), self.storage, self.per_unit, math.nan)
        return bool(below < self.own) or math.isinf(self.own)

    def floor(self, values: ArrayLike) -> Floats:
        return step_below(self._stored(values), self.storage, self.per_unit, self.own)

    def ceil(self, values: ArrayLike) -> Floats:
        mirrored = self._stored(np.negative(values))
        return np.asarray(0.0 - step_below(mirrored, self.storage, self.per_unit, -self.own))

    def _stored(self, values: ArrayLike) -> Floats:
        return super().floor(values) if self.is_narrow else np.asarray(values, dtype=np.float64)


def step_below(values: Floats, storage: np.dtype[Any], per_unit: Any, own: Any) -> Floats:
    """For values of the dtype: the greatest step at or below each, or `own` if that is nearer."""
    with np.errstate(all="ignore"):
        count = np.round(values * per_unit)
        near, lower = (np.asarray(k / per_unit).astype(storage) for k in (count, count - 1))
    below = np.where(near <= values, near, lower).astype(np.float64)
    # Far out, the dtype is coarser than the steps.
    below = np.where(np.isfinite(below) & (below <= values), below + 0.0, values)
    return np.where((below < own) & (own <= values), own, below)


def step_of(column: Column) -> float:
    """The gap between neighbouring values; 0 if the column holds any number."""
    return 1 / column.per_unit if isinstance(column, Stepped) else float(column.whole)


def snapped(column: Column, values: Floats) -> Floats:
    """The nearest values that the column holds."""
    if column.whole:
        return np.asarray(np.round(values), dtype=np.float64)
    below = column.floor(values)
    if not isinstance(column, Stepped):
        return below
    above = column.ceil(values)
    with np.errstate(invalid="ignore"):
        return np.where(above - values < values - below, above, below)


def on_steps(schema: Schema, rows: Floats) -> Floats:
    """The rows, with the nearest step for each value of a stepped column."""
    stepped = [at for at, column in enumerate(schema.columns) if isinstance(column, Stepped)]
    rows = rows.copy() if stepped else rows
    for at in stepped:
        rows[..., at] = snapped(schema.columns[at], rows[..., at])
    return rows


def spread_of(values: Floats) -> float:
    """Four times the median absolute deviation, which is the range of an even column.

    Where most values are equal, it is taken over the others. It is 1 where all are.
    """
    finite = values[np.isfinite(values)]
    if not len(finite) or finite.min() == finite.max():
        return 1.0
    deviations = np.abs(finite - np.median(finite))
    return 4 * float(np.median(deviations) or np.median(deviations[deviations > 0]))


def steps_per_unit(column: Column, values: Floats, spread: float) -> float:
    """1 for whole numbers, 2 for halves, 100 for cents; 0 for a column that is not of floats.

    The step is the last decimal place that all the values keep to. Failing that, it is the one that
    most keep to, since gaps may have been filled with means. Failing that, it suits the spread.
    """
    if column.kind != "number":
        return 0.0
    distinct, rows = np.unique(values[np.isfinite(values)], return_counts=True)
    spread = max(spread, spread_of(distinct))  # It is tiny where nearly half the values are equal.
    rows[np.argsort(-rows)[:1]] = 0  # The commonest value, often 0, keeps to any step.
    of_most = None
    for places, multiples, fits in _decimal_places(distinct, spread):
        if fits.all():
            return _coarsest(multiples, places)
        is_usual = fits.sum() >= max(2, len(fits) - 1) or (
            fits.sum() > 2 and rows[fits].sum() >= _MAJORITY * rows.sum()
        )
        if of_most is None and is_usual:
            of_most = _coarsest(multiples[fits], places)
    return of_most or 10.0 ** int(np.clip(_DIGITS - math.ceil(math.log10(spread)), 0, _MOST_PLACES))


def _decimal_places(distinct: Floats, spread: float) -> Iterator[tuple[int, Floats, Bools]]:
    """Each place that could be a step, the values in its units, and which of those are whole."""
    finest = int(np.clip(-math.log10(spread) - math.log10(_FINEST_SHARE), _CENTS, _MOST_PLACES))
    with np.errstate(over="ignore"):
        narrow = distinct.astype(np.float32)
    # Floats that have passed through float32 have lost the rest of their digits.
    rounding = np.spacing(np.abs(narrow)) if (narrow == distinct).all() else None
    slack = _LAST_BITS * np.spacing(np.abs(distinct)) if rounding is None else rounding / 2
    typical = float(np.median(slack)) if len(slack) else 0.0
    for places in range(finest + 1):
        scale = 10.0**places
        if places and 4 * typical * scale > 1:  # Any number would pass for such a decimal.
            return
        with np.errstate(over="ignore"):
            multiples = np.round(distinct * scale)
        yield places, multiples, np.abs(multiples / scale - distinct) <= slack


def _coarsest(counts: Floats, places: int) -> float:
    """The steps to a unit, for values that are these multiples of the last decimal place."""
    common = math.gcd(10**places, *map(int, counts.tolist())) if places else 1
    return float(10**places // common)
