"""Exact answers for any model on a small finite domain, from a table of all its predictions."""

from collections.abc import Callable

import numpy as np

from suffice.models.outcome import Outcome
from suffice.models.prediction_table import PredictionTable
from suffice.oracles.base import BoxOracle
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box
from suffice.search import Subset


class EnumerationOracle(BoxOracle):
    def __init__(
        self, predict: Callable[[Floats], Ints], pace: Pace, domain: Domain, deadline: Deadline
    ) -> None:
        self._columns = [list(columns) for columns in domain.features.columns]
        self._values = [domain.values(feature) for feature in range(len(self._columns))]
        self._table = PredictionTable(domain.features, self._values)
        # A feature with one value gets no axis, since arrays have few of them.
        self._axes = list(self._table.axes) or [0]
        labels = self._table.labels(predict, pace, deadline, "Enumerating the domain")
        self._labels = labels.astype(np.int32).reshape(list(self._table.axes.values()) or 1)

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        inside = [self._inside(feature, box) for feature in range(len(self._values))]
        if not all(len(options) for options in inside):
            return None
        labels = self._labels
        for axis in sorted(range(labels.ndim), key=lambda axis: len(inside[self._axes[axis]])):
            if len(inside[self._axes[axis]]) < labels.shape[axis]:
                labels = labels.take(inside[self._axes[axis]], axis)
        wanted = outcome.met(labels)
        if not wanted.any():
            return None
        moves = np.ix_(*(self._moved(feature, near)[inside[feature]] * 1 for feature in self._axes))
        distance = sum((move.astype(np.int8) for move in moves), np.zeros(1, dtype=np.int8))
        nearest = np.unravel_index(np.where(wanted, distance, 127).argmin(), labels.shape)
        point = [inside[axis][[index]] for axis, index in zip(self._axes, nearest, strict=True)]
        return np.asarray(self._table.rows(np.ravel_multi_index(point, self._labels.shape))[0])

    def matters(self, feature: int, deadline: Deadline) -> bool:
        """Whether changing this feature alone changes some prediction."""
        return bool(self._varies(frozenset([feature])).any())

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Whether these features can change the prediction of every row."""
        return bool(self._varies(free).all())

    def _varies(self, free: Subset) -> np.ndarray:
        axes = tuple(axis for axis, feature in enumerate(self._axes) if feature in free)
        return np.asarray(self._labels.min(axis=axes) != self._labels.max(axis=axes))

    def _inside(self, feature: int, box: Box) -> Ints:
        columns = zip(self._columns[feature], self._values[feature].T, strict=True)
        return np.flatnonzero(np.all([box[c].has_each(values) for c, values in columns], axis=0))

    def _moved(self, feature: int, near: Floats) -> np.ndarray:
        values, own = self._values[feature], near[self._columns[feature]]
        return np.asarray(((values != own) & ~(np.isnan(values) & np.isnan(own))).any(axis=1))
