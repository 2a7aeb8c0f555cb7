"""Exact answers for any model, from a table of its predictions on a small finite domain."""

from collections.abc import Callable

import numpy as np

from suffice.models.outcome import Outcome
from suffice.models.prediction_table import PredictionTable
from suffice.oracles.base import BoxOracle
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.schema.domain import Domain, distinct_rows
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_OPTIONAL_POINTS = 20_000
"""The most that are enumerated merely to drop a feature, or to widen a condition."""
_GUESSES = 256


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


class PartialEnumeration(BoxOracle):
    """For a domain that is too large as a whole: each box is enumerated, if that is small enough.

    In a larger box, a row of the wanted class may still turn up. Its absence is never claimed.
    """

    def __init__(
        self,
        predict: Callable[[Floats], Ints],
        pace: Pace,
        domain: Domain,
        data: Floats,
        needed: float = 0,
    ) -> None:
        """`needed` is the number of points that the question itself leaves free."""
        self._predict, self._pace, self._domain = predict, pace, domain
        self._data = data[:: len(data) // _GUESSES + 1]
        self._most = max(needed, _OPTIONAL_POINTS)

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        part = self._domain.within(box)
        if 0 in part.sizes:
            return None
        if part.n_points <= self._most:
            table = EnumerationOracle(self._predict, self._pace, part, deadline)
            return table.find(box, outcome, near, deadline)
        if all(map(ValueSet.has, box, near.tolist())):
            rows = self._spliced(box, near)
            rows = rows[outcome.met(self._pace.predict(self._predict, rows, deadline))]
            if len(rows):
                return np.asarray(rows[(rows != near).sum(axis=1).argmin()])
        raise UndecidedError

    def _spliced(self, box: Box, near: Floats) -> Floats:
        """The data, with the values of `near` for each feature that lies outside the box."""
        inside = np.column_stack(list(map(ValueSet.has_each, box, self._data.T)))
        for columns in self._domain.features.columns:
            inside[:, columns] = inside[:, columns].all(axis=1, keepdims=True)
        return distinct_rows(np.where(inside, self._data, near))
