"""The rows of the data themselves: a row is redrawn among those that match it."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from suffice.distributions.base import Distribution, FittedDistribution, pick
from suffice.distributions.binning import in_bins, quantile_cuts, row_numbers
from suffice.errors import InputError
from suffice.models.grid import Grid
from suffice.runtime.arrays import Floats, Int32s
from suffice.schema.domain import Domain


class Empirical(Distribution):
    """Conditions on the real rows, so that dependence between columns is kept.

    Parameters
    ----------
    bins
        A numeric column with more distinct values than this is cut into at most this many
        quantile bins, a frequent value having one to itself. None matches raw values.
    """

    def __init__(self, bins: int | None = 8) -> None:
        if bins is not None and (not isinstance(bins, numbers.Integral) or int(bins) < 2):
            raise InputError(f"bins is {bins!r}. Give a whole number of at least 2, or None.")
        self._bins = None if bins is None else int(bins)

    def describe(self) -> dict[str, Any]:
        return {"name": "empirical", "bins": self._bins}

    def fitted(self, data: Floats, domain: Domain) -> FittedEmpirical:
        return FittedEmpirical(data, domain, self._bins)

    def __repr__(self) -> str:
        return f"Empirical(bins={self._bins})"


class FittedEmpirical(FittedDistribution):
    monotone = True

    def __init__(self, data: Floats, domain: Domain, bins: int | None) -> None:
        super().__init__(domain.features)
        self.data = data
        self._cuts = [
            None if bins is None or column.kind == "category" else quantile_cuts(values, bins)
            for column, values in zip(domain.schema.columns, data.T, strict=True)
        ]

    def codes(self, columns: Sequence[int]) -> Int32s:
        """Small numbers, which are equal for the rows of the data that match on these columns."""
        if len(columns) > 1:
            binned = in_bins(self.data[:, columns], [self._cuts[at] for at in columns])
            return row_numbers(binned).astype(np.int32)
        values, cuts = np.ascontiguousarray(self.data[:, columns[0]]), self._cuts[columns[0]]
        cuts = np.unique(values[values < np.inf]) if cuts is None else cuts
        return Grid((np.append(cuts, np.inf),)).column_cells(0, values)

    def binned(self, rows: Floats) -> Floats:
        """The rows as they are matched: with a bin's number in place of each binned value."""
        return in_bins(rows, self._cuts)

    @cached_property
    def binned_data(self) -> Floats:
        return self.binned(self.data)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return pick(self.data, count, rng)

    def redraw(self, rows: Floats, kept: Iterable[int], rng: np.random.Generator) -> Floats:
        """A row that the data lack counts as one more row of its own group."""
        size, columns = len(self.data), self.features.columns_of(kept)
        identity = row_numbers(np.vstack([self.data, rows]))
        lacking = ~np.isin(identity[size:], identity[:size])
        group = row_numbers(np.vstack([self.binned_data, self.binned(rows)])[:, columns])
        order = np.argsort(group[:size], kind="stable")
        first = np.searchsorted(group[order], group[size:], side="left")
        end = np.searchsorted(group[order], group[size:], side="right")
        chosen = rng.integers(first, end + lacking)
        matches = self.data[order[np.minimum(chosen, size - 1)]]
        return np.where((chosen == end)[:, None], rows, matches)
