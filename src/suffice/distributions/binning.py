"""Sorts the values of one feature, a column or a group of them, into a few bins."""

from collections.abc import Sequence

import numpy as np

from suffice.distributions.empirical import quantile_cuts, row_numbers
from suffice.runtime.arrays import Floats, Ints


class Binning:
    """Numbers are cut at quantiles. Of what is then distinct, the rarest values share a last bin.

    A value that the data lacks falls between the cuts like any other, or else into that last bin,
    which the data may leave empty.
    """

    def __init__(self, values: Floats, ordered: Sequence[bool], most: int) -> None:
        """`values` has a column for each of the feature's; `ordered` marks those of numbers."""
        each = 2
        while (each + 1) ** len(ordered) <= most:
            each += 1
        self._cuts = [
            _cuts(column, each) if is_ordered else None
            for column, is_ordered in zip(values.T, ordered, strict=True)
        ]
        keys = self._keys(values)
        _, first, counts = np.unique(row_numbers(keys), return_index=True, return_counts=True)
        own = np.argsort(-counts, kind="stable")[: most - (len(first) > most)]
        self._own = keys[first[own]]
        if ordered[0]:  # Near random numbers then draw near values.
            self._own = self._own[np.argsort(self._own[:, 0], kind="stable")]

    def __call__(self, values: Floats) -> Ints:
        numbers = row_numbers(np.vstack([self._own, self._keys(values)]))
        return np.minimum(numbers[len(self._own) :], len(self._own))

    def _keys(self, values: Floats) -> Floats:
        keys = np.array(values, order="F")
        for column, cuts in zip(keys.T, self._cuts, strict=True):
            if cuts is not None:
                column[:] = np.where(np.isnan(column), np.nan, np.searchsorted(cuts, column))
        return keys


def _cuts(values: Floats, bins: int) -> Floats:
    """The greatest value of each bin but the last. Missing values take one of the bins."""
    present = values[~np.isnan(values)]
    cuts = quantile_cuts(present, max(2, bins - (len(present) < len(values))))
    return np.unique(present)[:-1] if cuts is None else cuts
