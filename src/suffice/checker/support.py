"""The values that each feature takes under independence, with their probabilities."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.checker.trees import cell_tops, cells_of
from suffice.distributions.empirical import row_numbers
from suffice.distributions.product import Factor, FittedProduct, Points, Range
from suffice.models.form import Form
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats


class Support(NamedTuple):
    """The explained row's value comes first, even if it is never drawn."""

    values: Floats
    probabilities: Floats


def supports_of(fitted: FittedProduct, form: Form, row: Floats | None) -> list[Support] | None:
    """Values that trees cannot tell apart count as one. None if there are infinitely many."""
    supports = []
    for factor, columns in zip(fitted.factors, fitted.features.columns, strict=True):
        tops = [cell_tops(form.splits, c) for c in columns] if isinstance(form, Trees) else None
        points = points_of(factor, tops)
        if points is None:
            return None
        values, weights = points.values, points.weights
        if weights is None:
            weights = np.full(len(values), 1 / len(values))
        if row is not None:
            values, weights = np.vstack([row[list(columns)], values]), np.append(0.0, weights)
        seen = values if tops is None else np.column_stack(list(map(cells_of, values.T, tops)))
        kinds = row_numbers(seen.astype(np.float64))
        first = np.unique(kinds, return_index=True)[1]
        supports.append(Support(values[first], np.bincount(kinds, weights).astype(np.float64)))
    return supports


def points_of(factor: Factor, tops: list[Floats] | None) -> Points | None:
    if not isinstance(factor, Range):
        return factor
    if tops is None:
        return None
    ends = np.append(tops[0][(factor.low <= tops[0]) & (tops[0] < factor.high)], factor.high)
    weights = np.append(np.diff(factor.up_to(ends), prepend=0.0), factor.missing)
    values = np.append(factor.column.floor(ends), np.nan)
    return Points(values[weights > 0, None], weights[weights > 0])
