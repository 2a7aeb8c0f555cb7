"""Exact answers for any model on a small finite domain, from a table of all its predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from suffice.models.outcome import Outcome
from suffice.oracles.base import BoxOracle
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.runtime.progress import Progress
from suffice.schema.domain import Domain
from suffice.schema.valueset import Box
from suffice.search import Subset

_ROWS_PER_CALL = 20_000


class EnumerationOracle(BoxOracle):
    def __init__(
        self, predict: Callable[[Floats], Ints], pace: Pace, domain: Domain, deadline: Deadline
    ) -> None:
        self._columns = [list(columns) for columns in domain.features.columns]
        self._values = [domain.values(feature) for feature in range(len(self._columns))]
        # A feature with one value gets no axis, since arrays have few of them.
        self._axes = [feature for feature, rows in enumerate(self._values) if len(rows) > 1] or [0]
        self._labels = np.empty([len(self._values[axis]) for axis in self._axes], dtype=np.int32)
        flat = self._labels.reshape(-1)
        with Progress("Enumerating the domain", len(flat)) as progress:
            for block in pace.blocks(len(flat), _ROWS_PER_CALL, deadline):
                points = np.unravel_index(np.arange(block.start, block.stop), self._labels.shape)
                flat[block] = predict(self._rows(points))
                progress.advance(block.stop - block.start)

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
        return np.asarray(self._rows(point)[0])

    def matters(self, feature: int, deadline: Deadline) -> bool:
        """Whether changing this feature alone changes some prediction."""
        return bool(self._varies(frozenset([feature])).any())

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Whether these features can change the prediction of every row."""
        return bool(self._varies(free).all())

    def _varies(self, free: Subset) -> np.ndarray:
        axes = tuple(axis for axis, feature in enumerate(self._axes) if feature in free)
        return np.asarray(self._labels.min(axis=axes) != self._labels.max(axis=axes))

    def _rows(self, points: Sequence[Ints]) -> Floats:
        rows = np.empty((len(points[0]), sum(map(len, self._columns))))
        chosen = dict(zip(self._axes, points, strict=True))
        for feature, columns in enumerate(self._columns):
            rows[:, columns] = self._values[feature][chosen.get(feature, 0)]
        return rows

    def _inside(self, feature: int, box: Box) -> Ints:
        columns = zip(self._columns[feature], self._values[feature].T, strict=True)
        return np.flatnonzero(np.all([box[c].has_each(values) for c, values in columns], axis=0))

    def _moved(self, feature: int, near: Floats) -> np.ndarray:
        values, own = self._values[feature], near[self._columns[feature]]
        return np.asarray(((values != own) & ~(np.isnan(values) & np.isnan(own))).any(axis=1))
