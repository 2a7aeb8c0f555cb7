"""A model's prediction for every combination of finitely many values of its features."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline, Pace
from suffice.runtime.progress import Progress
from suffice.schema.features import Features

_ROWS_PER_CALL = 32_768


class PredictionTable:
    """Its points are numbered with the last feature fastest."""

    def __init__(self, features: Features, values: Sequence[Floats]) -> None:
        """`values` has, for each feature, a row for each of its values."""
        self.features, self.values = features, values
        self.axes = {feature: len(rows) for feature, rows in enumerate(values) if len(rows) > 1}
        """For each feature that varies, its number of values."""
        self.size = math.prod(self.axes.values())
        self._labels: Ints | None = None

    def labels(
        self, predict: Callable[[Floats], Ints], pace: Pace, deadline: Deadline, task: str
    ) -> Ints:
        """The class at each point. It is predicted once, and `task` names that work."""
        if self._labels is None:
            labels = np.empty(self.size, dtype=np.int64)
            with Progress(task, self.size) as progress:
                for block in pace.blocks(self.size, _ROWS_PER_CALL, deadline):
                    labels[block] = predict(self.rows(np.arange(block.start, block.stop)))
                    progress.advance(block.stop - block.start)
            self._labels = labels
        return self._labels

    def rows(self, points: Ints) -> Floats:
        rows = np.empty((len(points), len(self.features.of_column)))
        for values, columns in zip(self.values[::-1], self.features.columns[::-1], strict=True):
            points, positions = np.divmod(points, len(values))
            rows[:, columns] = values[positions]
        return rows
