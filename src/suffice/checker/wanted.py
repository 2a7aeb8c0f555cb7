"""What the finder is asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suffice.checker.instance import Instance
from suffice.checker.programs.program import WholeCosts
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.valueset import ValueSet

ABSENT = -1
"""In place of the class of a row that cannot occur."""


class WantedRow(NamedTuple):
    """A row in `region` that can occur, and meets `outcome`."""

    region: Domain
    outcome: Outcome
    or_absent: bool = False
    """Whether a row that cannot occur will do as well."""

    def met(self, labels: Ints) -> Bools:
        return np.where(labels == ABSENT, self.or_absent, self.outcome.met(labels))


class Budget(NamedTuple):
    """The features on which a row differs from the reference must cost less than `limit`."""

    costs: WholeCosts
    limit: int


class Radius(NamedTuple):
    """The row must be no farther from the reference than `limit`."""

    distance: Distance
    limit: float

    def narrowing(self, region: Domain) -> Domain:
        """Without the values that are too far by themselves."""
        distance = self.distance
        with np.errstate(divide="ignore", invalid="ignore"):
            radii = np.where(distance.slope > 0, self.limit / distance.slope, np.inf)
        near = region.around(distance.row, np.where(np.isnan(distance.row), np.inf, radii))
        gaps = (ValueSet((), values.missing) for values in region.box)
        box = tuple(values | gap for values, gap in zip(near.box, gaps, strict=True))
        return replace(near, combinations=region.combinations).within(box)


def labels_of(instance: Instance, domain: Domain, rows: Floats) -> Ints:
    """The model is not asked about rows that cannot occur."""
    if domain.is_product:
        return instance.predict(rows)
    labels, occurs = np.full(len(rows), ABSENT), domain.can_occur(rows)
    if occurs.any():
        labels[occurs] = instance.predict(rows[occurs])
    return labels


# JOINED
# Asks the model about every point of a small region.


_CELLS_PER_CALL = 500_000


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

    def lines(self, fixed: frozenset[int]) -> Ints:
        """The numbers of the points, with a row for each combination of the `fixed` features."""
        leading = [axis for axis, feature in enumerate(self.axes) if feature in fixed]
        moved = np.moveaxis(self.numbers, leading, range(len(leading)))
        return moved.reshape(math.prod(moved.shape[: len(leading)]), -1)
