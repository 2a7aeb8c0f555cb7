"""Enumeration of a small product of sets, to ask the model about every point of it."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.checker.instance import Members
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.features import Features

_CELLS_PER_CALL = 500_000


class Support(NamedTuple):
    """A feature's distribution. The explained row's value is first, even with probability 0."""

    values: Floats
    probabilities: Floats


class ProductGrid:
    """Every combination of some values of each feature, as an array with an axis for each."""

    def __init__(self, features: Features, values: Sequence[Floats]) -> None:
        self._features, self._values = features, values
        self.axes = [feature for feature, rows in enumerate(values) if len(rows) > 1]
        """The features that have more than one value."""
        self.shape = tuple(len(values[feature]) for feature in self.axes)

    @cached_property
    def numbers(self) -> Ints:
        """The number of each point."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def rows(self, numbers: Ints) -> Floats:
        rows = np.empty((len(numbers), len(self._features.of_column)))
        places = np.unravel_index(numbers, self.shape) if self.axes else ()
        place_of = dict(zip(self.axes, places, strict=True))
        for feature, columns in enumerate(self._features.columns):
            rows[:, columns] = self._values[feature][place_of.get(feature, 0)]
        return rows

    def labels(self, predict: Callable[[Floats], Ints], deadline: Deadline) -> Ints:
        """The class of each point, by its number."""
        numbers = self.numbers.ravel()
        labels = np.empty_like(numbers)
        for block in blocks(len(numbers), _CELLS_PER_CALL // len(self._features.of_column) + 1):
            deadline.check()
            labels[block] = predict(self.rows(numbers[block]))
        return labels

    def lines(self, fixed: Members) -> Ints:
        """The numbers of the points, with a row for each combination of the `fixed` features."""
        leading = [axis for axis, feature in enumerate(self.axes) if feature in fixed]
        moved = np.moveaxis(self.numbers, leading, range(len(leading)))
        return moved.reshape(math.prod(moved.shape[: len(leading)]), -1)

    def mean(self, table: NDArray[Any], over: Members, supports: Sequence[Support]) -> Floats:
        """The expectation over some independent features of a table that has the grid's axes."""
        for axis, feature in enumerate(self.axes):
            if feature in over:
                table = np.average(table, axis, supports[feature].probabilities, keepdims=True)
        return table
