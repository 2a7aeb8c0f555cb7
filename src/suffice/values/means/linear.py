"""The exact mean score of a sum with a term for each column: a linear model or a scorecard."""

from collections.abc import Iterator

import numpy as np

from suffice.distributions.product import FittedProduct, Range
from suffice.errors import InputError
from suffice.models.layers import NO_PIECE, FirstLayer
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.features import Features
from suffice.values.means.game import Game, Shapley
from suffice.values.means.trees import gauss_legendre

_CELLS_PER_CALL = 1_000_000
_POINTS_PER_PIECE = 64


class LinearGame(Game):
    """A feature gains its term, less the mean of that term in the reference."""

    additive = True

    def __init__(
        self,
        layer: FirstLayer,
        weights: Floats,
        features: Features,
        reference: FittedProduct | Floats,
    ) -> None:
        self._layer, self._weights, self._features = layer, weights, features
        means, sizes = np.zeros((2, len(features.of_column)))
        for rows, chances in _weighted_rows(layer, reference):
            terms = np.where(chances > 0, self._terms(rows), 0.0) * chances
            means, sizes = means + terms.sum(axis=0), sizes + np.abs(terms).sum(axis=0)
        if not np.isfinite(means).all():
            name = features.names[features.of_column[np.isfinite(means).argmin()]]
            raise InputError(
                f"The model has no score for some values of {name!r} in the reference, such as a "
                "missing one. Fill them in, or leave out those rows."
            )
        self._means, self._sizes = means, self._by_feature(sizes[None])
        self._baseline = float(layer.bias @ weights + means.sum())

    def shapley(self, rows: Floats, deadline: Deadline) -> Shapley:
        values = self._by_feature(self._terms(rows) - self._means)
        return Shapley.exact(values, self._baseline, self._sizes)

    def gains(self, rows: Floats, kept: Bools, wanted: Bools, deadline: Deadline) -> Floats:
        return self.shapley(rows, deadline).values

    def _terms(self, rows: Floats) -> Floats:
        return column_terms(self._layer, rows, self._weights[:, None])[:, :, 0]

    def _by_feature(self, terms: Floats) -> Floats:
        totals = np.zeros((len(self._features), len(terms)))
        for feature, column in zip(self._features.of_column, terms.T, strict=True):
            totals[feature] += column
        return totals.T


def column_terms(layer: FirstLayer, rows: Floats, mix: Floats | None = None) -> Floats:
    """(rows, columns, outputs). What each column adds to the outputs, or to `outputs @ mix`."""
    offset, slope = (x if mix is None else x @ mix for x in (layer.offset, layer.slope))
    pieces, positions = layer.locate(rows)
    positions[pieces == NO_PIECE] = np.nan
    return np.asarray(offset[pieces] + slope[pieces] * positions[:, :, None])


def _weighted_rows(
    layer: FirstLayer, reference: FittedProduct | Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Blocks of rows, with the chance of each of their cells."""
    if isinstance(reference, FittedProduct):
        marginals = [
            _over_range(layer, columns[0], factor)
            if isinstance(factor, Range)
            else factor.distinct()
            for factor, columns in zip(reference.factors, reference.features.columns, strict=True)
        ]
        shape = max(len(values) for values, _ in marginals), len(reference.features.of_column)
        rows, chances = np.empty(shape), np.zeros(shape)
        for columns, (values, weights) in zip(reference.features.columns, marginals, strict=True):
            rows[:, columns] = values[np.arange(len(rows)) % len(values)]
            chances[: len(values), columns] = weights[:, None]
    else:
        rows, chances = reference, np.broadcast_to(1 / len(reference), reference.shape)
    for block in blocks(len(rows), _CELLS_PER_CALL // rows.shape[1] + 1):
        yield rows[block], chances[block]


def _over_range(layer: FirstLayer, column: int, factor: Range) -> tuple[Floats, Floats]:
    """Quadrature on each piece of the column, which is exact unless the piece is curved."""
    pieces = slice(*layer.first_piece[column : column + 2])
    low, high = (
        np.maximum(layer.low[pieces], factor.low),
        np.minimum(layer.high[pieces], factor.high),
    )
    if factor.column.whole:
        low, high = np.ceil(low), np.floor(high)
    low, high = low[low <= high, None], high[low <= high, None]
    points, weights = gauss_legendre(_POINTS_PER_PIECE)
    chances = ((high - low + factor.column.whole) * weights).ravel()
    values = np.append(low + (high - low) * points, np.nan)
    return values[:, None], np.append(
        chances * (1 - factor.missing) / chances.sum(), factor.missing
    )
