"""Exact values of any model on a small finite domain, from a table of all its predictions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from suffice.distributions.base import Interventional
from suffice.distributions.empirical import row_numbers
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct, Points
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.runtime.progress import Progress
from suffice.schema.features import Features
from suffice.search import Subset
from suffice.values.loss import Decision, Risk

_ROWS_PER_CALL = 32_768


class Lattice:
    """Every combination of the features' values, numbered with the last feature fastest."""

    def __init__(self, features: Features, values: list[Floats]) -> None:
        self._features, self._values = features, values
        self.sizes = {f: len(options) for f, options in enumerate(values) if len(options) > 1}
        """For each feature that varies, its number of values."""
        self.size = math.prod(self.sizes.values())
        self._labels: Ints | None = None

    def including(self, row: Floats) -> Lattice:
        values = [
            options
            if self.digits(feature, row[None, columns])[0] < len(options)
            else np.vstack([options, row[None, columns]])
            for feature, (options, columns) in enumerate(self._options())
        ]
        wider = Lattice(self._features, values)
        return self if wider.size == self.size else wider

    def labels(self, predict: Callable[[Floats], Ints], pace: Pace, deadline: Deadline) -> Ints:
        if self._labels is None:
            labels = np.empty(self.size, dtype=np.int64)
            with Progress("Predicting the whole domain", self.size) as progress:
                for block in pace.blocks(self.size, _ROWS_PER_CALL, deadline):
                    labels[block] = predict(self._rows(np.arange(block.start, block.stop)))
                    progress.advance(block.stop - block.start)
            self._labels = labels
        return self._labels

    def digits(self, feature: int, values: Floats) -> Ints:
        """The position of each of `values` among the feature's."""
        options = self._values[feature]
        return row_numbers(np.vstack([options, values]))[len(options) :]

    def marginals(self, fitted: FittedProduct) -> dict[int, Floats]:
        weights = {}
        for feature, size in self.sizes.items():
            factor = fitted.factors[feature]
            assert isinstance(factor, Points)
            counts = np.bincount(self.digits(feature, factor.values), factor.weights, size)
            weights[feature] = counts / counts.sum()
        return weights

    def shares(self, rows: Floats) -> Floats:
        """The share of `rows` at each point."""
        points = np.zeros(len(rows), dtype=np.int64)
        for feature, size in self.sizes.items():
            points = points * size + self.digits(feature, rows[:, self._features.columns[feature]])
        return np.bincount(points, minlength=self.size) / len(rows)

    def projection(self, features: Subset) -> tuple[Ints, int]:
        """For each point, the number of its combination of these features; and how many exist."""
        numbers, count = np.zeros(1, dtype=np.int64), 1
        for feature, size in reversed(self.sizes.items()):
            steps = np.arange(size) * (count if feature in features else 0)
            numbers = np.add.outer(steps, numbers).ravel()
            count *= size if feature in features else 1
        return numbers, count

    def _rows(self, points: Ints) -> Floats:
        rows = np.empty((len(points), len(self._features.of_column)))
        for options, columns in reversed(self._options()):
            points, digits = np.divmod(points, len(options))
            rows[:, columns] = options[digits]
        return rows

    def _options(self) -> list[tuple[Floats, tuple[int, ...]]]:
        return list(zip(self._values, self._features.columns, strict=True))


def lattice_risk(
    lattice: Lattice, labels: Ints, fitted: Interventional, decision: Decision | None
) -> Risk:
    if isinstance(fitted, FittedProduct):
        marginals = lattice.marginals(fitted)
        if decision is not None:
            return _LocalProductRisk(lattice, labels, marginals, decision, fitted.features)
        masses = reduce(lambda a, b: np.outer(a, b).ravel(), marginals.values(), np.ones(1))
        return _SplicedRisk(lattice, labels, masses, masses)
    assert isinstance(fitted, FittedMarginal)
    if decision is not None:
        labels = decision.outcome.met(labels).astype(np.int64)
    rows = fitted.data if decision is None else decision.row[None]
    return _SplicedRisk(lattice, labels, lattice.shares(rows), lattice.shares(fitted.background))


class _SplicedRisk(Risk):
    """A spliced row is a point: its kept part comes from a row, and the rest from a donor."""

    def __init__(self, lattice: Lattice, labels: Ints, rows: Floats, donors: Floats) -> None:
        self._lattice, self._rows, self._donors = lattice, rows, donors
        self._classes = [labels == label for label in np.unique(labels)]
        self.affordable = max(16, min(1024, 4_000_000 // lattice.size))

    def __call__(self, kept: Subset) -> float:
        part, parts = self._lattice.projection(kept)
        rest, rests = self._lattice.projection(frozenset(self._lattice.sizes) - kept)
        donated = np.bincount(rest, self._donors, rests)[rest]
        risk = 0.0
        for inside in self._classes:
            from_class = np.bincount(part, self._rows * inside, parts)
            risk += float(from_class @ np.bincount(part, donated * ~inside, parts))
        return risk


class _LocalProductRisk(Risk):
    """Slices the table at the row's kept values, and averages over the others."""

    def __init__(
        self,
        lattice: Lattice,
        labels: Ints,
        marginals: dict[int, Floats],
        decision: Decision,
        features: Features,
    ) -> None:
        self._changed, self._marginals = decision.outcome.met(labels).astype(np.float64), marginals
        self._digits = {
            feature: int(lattice.digits(feature, decision.row[None, features.columns[feature]])[0])
            for feature in marginals
        }
        self.affordable = max(128, min(4096, 100_000_000 // lattice.size))

    def __call__(self, kept: Subset) -> float:
        table = self._changed
        for feature, weights in self._marginals.items():
            table = table.reshape(len(weights), -1)
            table = table[self._digits[feature]] if feature in kept else weights @ table
        return float(table[0])
