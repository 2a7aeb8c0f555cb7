"""All binning: numbers are cut into intervals, and the distinct rows that result are numbered.

*Cuts* are the greatest value of each bin but the last, so bin `i` holds `cuts[i - 1] < x <=
cuts[i]`. They are placed at quantiles, or at round numbers near those where a person will read
them. Saved answers are verified against the same bins, so no result of this module may change.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.runtime.arrays import Floats, Ints

_DIGITS = 5
"""A longer fraction would be printed rounded, and so otherwise than it is tested."""


def bin_of(values: Floats, cuts: Floats, missing: float = np.nan) -> NDArray[Any]:
    """The number of each value's bin, and `missing` for a missing value."""
    return np.where(np.isnan(values), missing, np.searchsorted(cuts, values))


def in_bins(rows: Floats, cuts: Sequence[Floats | None]) -> Floats:
    """A copy of the rows, with bin numbers in place of the values of the columns that have cuts."""
    binned = np.array(rows, order="F")
    for values, own in zip(binned.T, cuts, strict=True):
        if own is not None:
            values[:] = bin_of(values, own)
    return binned


def row_numbers(rows: Floats, sort: bool = False) -> Ints:
    """Numbers the distinct rows from 0, as they appear or in sorted order. NaN equals NaN."""
    numbered = np.zeros(len(rows), dtype=np.int64)
    for position, values in enumerate(rows.T):
        codes, distinct = pd.factorize(values, sort=sort, use_na_sentinel=False)
        if position:
            codes = pd.factorize(numbered * len(distinct) + codes, sort=sort)[0]
        numbered = codes
    return numbered.astype(np.int64, copy=False)


def distinct_rows(rows: Floats) -> tuple[Ints, Floats]:
    """The position of each row among the distinct rows, and those, in ascending order."""
    positions = row_numbers(rows, sort=True)
    examples = np.empty(positions.max() + 1, dtype=np.int64)
    examples[positions] = np.arange(len(positions))
    return positions, rows[examples]


def quantile_cuts(values: Floats, bins: int) -> Floats | None:
    """Cuts for at most so many bins of about equal size; None if the values need no binning.

    A value that is frequent enough to fill a bin gets one to itself.
    """
    distinct, counts = np.unique(values, return_counts=True)
    distinct, counts = distinct[~np.isnan(distinct)], counts[~np.isnan(distinct)]
    if len(distinct) <= bins:
        return None
    ends: set[int] = set()
    frequent = np.flatnonzero(counts * bins >= counts.sum())
    for index in frequent[np.argsort(-counts[frequent], kind="stable")].tolist():
        around = ends | ({index - 1, index} - {-1, len(distinct) - 1})
        if len(around) < bins:
            ends, counts[index] = around, 0
    # The bins that are left share the other rows evenly.
    spare, running = bins - len(ends), np.cumsum(counts)
    ends.update(np.searchsorted(running, running[-1] * np.arange(1, spare) / spare).tolist())
    return np.asarray(distinct[sorted(ends - {len(distinct) - 1})])


def round_cuts(values: Floats, bins: int) -> Floats:
    """The roundest number near each quantile. A value that many rows share counts as fewer."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) <= bins:
        return _roundest(distinct[:-1], distinct[1:])
    weights = np.minimum(counts, max(1, counts[counts < counts.max()].sum() // bins)).cumsum()
    marks = np.arange(bins + 1) * weights[-1] / bins
    reach = 0.4 * weights[-1] / bins
    low = weights.searchsorted(marks - reach).clip(max=len(distinct) - 2)
    high = np.maximum(weights.searchsorted(marks + reach), low + 1).clip(max=len(distinct) - 1)
    # A common value gets a bin of its own, since models often single it out.
    common = np.flatnonzero(counts * bins >= 2 * counts.sum())
    beside = np.intersect1d(np.r_[common - 1, common], np.arange(len(distinct) - 1))
    return _roundest(distinct[np.r_[low, beside]], distinct[np.r_[high, beside + 1]])


def _roundest(lows: Floats, highs: Floats) -> Floats:
    """For each range `low <= x < high`, its number of fewest digits, if there is a short one."""
    lows, highs = lows[:, None], highs[:, None]
    with np.errstate(all="ignore"):
        powers = np.floor(np.log10(np.maximum(abs(lows), abs(highs)))) + 1 - np.arange(16)
        # Powers of ten below 1 are inexact, so divide by their inverses.
        up, down = 10.0 ** np.maximum(powers, 0), 10.0 ** np.maximum(-powers, 0)
        nearest = np.round(lows / up * down)
        cuts = (nearest + (nearest * up / down < lows)) * up / down
    short = (np.arange(16) <= _DIGITS) & (abs(powers) <= 22) | (powers >= 0)
    fits = short & (lows <= cuts) & (cuts < highs)
    return np.asarray(cuts[np.arange(len(cuts)), fits.argmax(axis=1)][fits.any(axis=1)] + 0.0)


class Binning:
    """Sorts the values of one feature, a column or a group of them, into at most `most` bins.

    Numbers are cut at quantiles. Of what is then distinct, the rarest values share a last bin. A
    value that the data lacks falls between the cuts like any other, or else into that last bin,
    which the data may leave empty.
    """

    def __init__(self, values: Floats, ordered: Sequence[bool], most: int) -> None:
        """`values` has a column for each of the feature's; `ordered` marks those of numbers."""
        each = 2
        while (each + 1) ** len(ordered) <= most:
            each += 1
        self._cuts = [
            _cuts_with_missing(column, each) if is_ordered else None
            for column, is_ordered in zip(values.T, ordered, strict=True)
        ]
        keys = in_bins(values, self._cuts)
        _, first, counts = np.unique(row_numbers(keys), return_index=True, return_counts=True)
        own = np.argsort(-counts, kind="stable")[: most - (len(first) > most)]
        self._own = keys[first[own]]
        if ordered[0]:  # Near random numbers then draw near values.
            self._own = self._own[np.argsort(self._own[:, 0], kind="stable")]

    def __call__(self, values: Floats) -> Ints:
        numbers = row_numbers(np.vstack([self._own, in_bins(values, self._cuts)]))
        return np.minimum(numbers[len(self._own) :], len(self._own))


def _cuts_with_missing(values: Floats, bins: int) -> Floats:
    """`quantile_cuts` where missing values take one of the bins."""
    present = values[~np.isnan(values)]
    cuts = quantile_cuts(present, max(2, bins - (len(present) < len(values))))
    return np.unique(present)[:-1] if cuts is None else cuts
