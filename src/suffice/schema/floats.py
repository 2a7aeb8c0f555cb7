"""Exact work at the boundaries between floats."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from suffice.runtime.arrays import Bools, Floats, Ints

FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAGNITUDE = np.int64(0x7FFF_FFFF_FFFF_FFFF)


def same(one: ArrayLike, other: ArrayLike) -> Bools:
    """Elementwise equality of coded values, where a missing one equals another."""
    return np.asarray(np.equal(one, other) | (np.isnan(one) & np.isnan(other)))


def last_true(holds: Callable[[Floats], Bools], low: ArrayLike, high: ArrayLike) -> Floats:
    """Elementwise, the largest float from `low` to `high` at which `holds` is still true.

    `holds` must be true at `low` and turn false at most once. It is called at most 64 times.
    """
    below, above = np.broadcast_arrays(rank(low), rank(high))
    while (below < above).any():
        middle = (below >> 1) + (above >> 1) + ((below | above) & 1)
        true = holds(unrank(middle))
        below, above = np.where(true, middle, below), np.where(true, above, middle - 1)
    return unrank(below)


def float32_cut(thresholds: ArrayLike) -> Floats:
    """For each `t`, the float64 `c` such that `float32(x) <= t` exactly when `x <= c`."""
    wanted = np.asarray(thresholds, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = wanted.astype(np.float32)
        floor = np.where(nearest > wanted, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        ceiling = np.nextafter(floor, np.float32(np.inf))
        # Rounding treats infinity as the next power of two after the largest float32.
        ends = np.clip(np.array([floor, ceiling], dtype=np.float64), -(2.0**128), 2.0**128)
        halfway = (ends[0] + ends[1]) / 2
        cut = np.where(halfway.astype(np.float32) <= floor, halfway, np.nextafter(halfway, -np.inf))
    return np.where(wanted == np.inf, np.inf, cut)


def rank(values: ArrayLike) -> Ints:
    """Integers in the order of the floats, with neighbours one apart."""
    bits = np.array(values, dtype=np.float64, ndmin=1).view(np.int64)
    return np.where(bits < 0, -(bits & _MAGNITUDE), bits)


def unrank(ranks: Ints) -> Floats:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
