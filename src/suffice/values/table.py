"""Exact values of any model on a small finite domain, from a table of all its predictions."""

from functools import reduce

import numpy as np

from suffice.distributions.binning import row_numbers
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct
from suffice.models.prediction_table import PredictionTable
from suffice.runtime.arrays import Floats, Ints
from suffice.search import Subset
from suffice.values.function import ExpectedLoss, LocalDecision


def including(table: PredictionTable, row: Floats) -> PredictionTable:
    """The table itself if the row is one of its points, or else a wider one."""
    values = list(table.values)
    for feature, columns in enumerate(table.features.columns):
        if _positions(table, feature, row[None])[0] == len(values[feature]):
            values[feature] = np.vstack([values[feature], row[None, columns]])
    wider = PredictionTable(table.features, values)
    return table if wider.size == table.size else wider


def product_loss(
    table: PredictionTable, labels: Ints, fitted: FittedProduct, decision: LocalDecision | None
) -> ExpectedLoss:
    marginals = {}
    for feature, size in table.axes.items():
        chances = fitted.marginal(feature)[1]
        marginals[feature] = np.pad(chances, (0, size - len(chances)))  # The row's may be new.
    if decision is not None:
        return _LocalProductLoss(table, labels, marginals, decision)
    masses = reduce(lambda a, b: np.outer(a, b).ravel(), marginals.values(), np.ones(1))
    return _SplicedLoss(table, labels, masses, masses)


def marginal_loss(
    table: PredictionTable, labels: Ints, fitted: FittedMarginal, decision: LocalDecision | None
) -> ExpectedLoss:
    if decision is not None:
        labels = decision.outcome.met(labels).astype(np.int64)
    rows = fitted.data if decision is None else decision.row[None]
    return _SplicedLoss(table, labels, _shares(table, rows), _shares(table, fitted.background))


class _SplicedLoss(ExpectedLoss):
    """A splice takes its kept part from a row and the rest from a background row.

    Each splice is a point of the table, so the loss is a sum over points, weighted by both.
    """

    def __init__(
        self, table: PredictionTable, labels: Ints, rows: Floats, background: Floats
    ) -> None:
        self._axes, self._rows, self._background = table.axes, rows, background
        self._classes = [labels == label for label in np.unique(labels)]
        self.affordable = max(16, min(1024, 4_000_000 // table.size))

    def __call__(self, kept: Subset) -> float:
        part, parts = self._projection(kept)
        rest, rests = self._projection(frozenset(self._axes) - kept)
        redrawn = np.bincount(rest, self._background, rests)[rest]
        loss = 0.0
        for inside in self._classes:
            from_class = np.bincount(part, self._rows * inside, parts)
            loss += float(from_class @ np.bincount(part, redrawn * ~inside, parts))
        return loss

    def _projection(self, features: Subset) -> tuple[Ints, int]:
        """For each point, the number of its combination of these features; and how many exist."""
        numbers, count = np.zeros(1, dtype=np.int64), 1
        for feature, size in reversed(self._axes.items()):
            steps = np.arange(size) * (count if feature in features else 0)
            numbers = np.add.outer(steps, numbers).ravel()
            count *= size if feature in features else 1
        return numbers, count


class _LocalProductLoss(ExpectedLoss):
    """Slices the table at the row's kept values, and averages over the others."""

    def __init__(
        self,
        table: PredictionTable,
        labels: Ints,
        marginals: dict[int, Floats],
        decision: LocalDecision,
    ) -> None:
        self._changed, self._marginals = decision.outcome.met(labels).astype(np.float64), marginals
        self._own = {f: int(_positions(table, f, decision.row[None])[0]) for f in marginals}
        self.affordable = max(128, min(4096, 100_000_000 // table.size))

    def __call__(self, kept: Subset) -> float:
        table = self._changed
        for feature, weights in self._marginals.items():
            table = table.reshape(len(weights), -1)
            table = table[self._own[feature]] if feature in kept else weights @ table
        return float(table[0])


def _positions(table: PredictionTable, feature: int, rows: Floats) -> Ints:
    """The position of each row's value among the feature's."""
    values = table.values[feature]
    return row_numbers(np.vstack([values, rows[:, table.features.columns[feature]]]))[len(values) :]


def _shares(table: PredictionTable, rows: Floats) -> Floats:
    """The share of `rows` at each point."""
    points = np.zeros(len(rows), dtype=np.int64)
    for feature, size in table.axes.items():
        points = points * size + _positions(table, feature, rows)
    return np.bincount(points, minlength=table.size) / len(rows)
