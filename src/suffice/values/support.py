"""The values that a fitted can draw, merged where a model cannot tell them apart."""

from __future__ import annotations

import numpy as np

from suffice.distributions.base import Interventional
from suffice.distributions.empirical import row_numbers
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import Factor, FittedProduct, Points, Range
from suffice.models.grid import Grid
from suffice.runtime.arrays import Floats


def in_cells(fitted: Interventional, grid: Grid) -> Interventional:
    """The same fitted, drawing the cells of a tree model in place of values."""
    if isinstance(fitted, FittedProduct):
        pairs = zip(fitted.factors, fitted.features.columns, strict=True)
        return FittedProduct(fitted.features, [_in_cells(*pair, grid) for pair in pairs])
    assert isinstance(fitted, FittedMarginal)
    data = grid.cells(fitted.data).astype(np.float64)
    background = data if fitted.background is fitted.data else grid.cells(fitted.background)
    return FittedMarginal(fitted.features, data, background.astype(np.float64, copy=False))


def cell_values(cells: Floats, grid: Grid) -> Floats:
    """Rows that fall in these cells."""
    rows = np.empty(cells.shape)
    for column, tops in enumerate(grid.tops):
        rows[:, column] = np.append(np.nan, tops)[cells[:, column].astype(np.int64)]
    return rows


def supports(fitted: Interventional) -> list[Floats | None]:
    """For each feature, the distinct values that the fitted can draw; None for a range."""
    if isinstance(fitted, FittedProduct):
        return [merged(f)[0] if isinstance(f, Points) else None for f in fitted.factors]
    assert isinstance(fitted, FittedMarginal)
    rows = (
        fitted.data
        if fitted.background is fitted.data
        else np.vstack([fitted.data, fitted.background])
    )
    return [merged(Points(rows[:, columns]))[0] for columns in fitted.features.columns]


def merged(points: Points) -> tuple[Floats, Floats]:
    """The distinct values in ascending order, and the probability of each."""
    numbers = row_numbers(points.values)
    values = np.empty((numbers.max() + 1, points.values.shape[1]))
    values[numbers] = points.values
    weights = np.bincount(numbers, points.weights)
    order = np.lexsort(values.T[::-1])
    return values[order], weights[order] / weights.sum()


def _in_cells(factor: Factor, columns: tuple[int, ...], grid: Grid) -> Points:
    if isinstance(factor, Range):
        masses = np.append(factor.missing, np.diff(factor.up_to(grid.tops[columns[0]]), prepend=0))
        cells = np.flatnonzero(masses > 0)
        return Points(cells[:, None].astype(np.float64), masses[cells])
    by_column = [grid.column_cells(c, v) for c, v in zip(columns, factor.values.T, strict=True)]
    return Points(np.column_stack(by_column).astype(np.float64), factor.weights)
