"""What the finder is asked for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suffice.checker.instance import Instance
from suffice.checker.program import WholeCosts
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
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
