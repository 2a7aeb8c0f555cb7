"""The rows of the data themselves: a row is redrawn among those that match it."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from suffice.distributions.base import Distribution, FittedDistribution, pick
from suffice.errors import InputError
from suffice.models.grid import Grid
from suffice.runtime.arrays import Floats, Int32s, Ints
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
            return row_numbers(self.binned(self.data[:, columns], columns)).astype(np.int32)
        values, cuts = np.ascontiguousarray(self.data[:, columns[0]]), self._cuts[columns[0]]
        cuts = np.unique(values[values < np.inf]) if cuts is None else cuts
        return Grid((np.append(cuts, np.inf),)).column_cells(0, values)

    def binned(self, rows: Floats, columns: Sequence[int] | None = None) -> Floats:
        """The rows as they are matched: with a bin's number in place of each binned value."""
        binned = np.array(rows, order="F")
        for values, at in zip(binned.T, columns or range(len(self._cuts)), strict=True):
            if (cuts := self._cuts[at]) is not None:
                values[:] = np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values))
        return binned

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


def row_numbers(rows: Floats) -> Ints:
    """Numbers the distinct rows from 0, in order of appearance. Missing values are alike."""
    numbered = np.zeros(len(rows), dtype=np.int64)
    for position, values in enumerate(rows.T):
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        numbered = pd.factorize(numbered * len(distinct) + codes)[0] if position else codes
    return numbered.astype(np.int64, copy=False)


def quantile_cuts(values: Floats, bins: int) -> Floats | None:
    """The greatest value of each bin but the last; None if the values need no binning."""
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
