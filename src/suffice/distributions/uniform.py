"""Each feature evenly over its levels, or over its range."""

import math
from typing import Any

import numpy as np

from suffice.distributions.base import Distribution
from suffice.distributions.product import Factor, FittedProduct, Points, Range
from suffice.runtime.arrays import Floats
from suffice.schema.domain import MAX_ENUMERATED, Domain


class Uniform(Distribution):
    """Missing counts as one more value; beside real numbers, it has its share in the data."""

    conditions_on_rows = False

    def describe(self) -> dict[str, Any]:
        return {"name": "uniform"}

    def fitted(self, data: Floats, domain: Domain) -> FittedProduct:
        factors = [_factor(feature, data, domain) for feature in range(len(domain.features))]
        return FittedProduct(domain.features, factors)


def _factor(feature: int, data: Floats, domain: Domain) -> Factor:
    size, position = domain.sizes[feature], domain.features.columns[feature][0]
    values = domain.box[position]
    ranges = [(low, high) for low, high in values.spans if low < high]
    if feature in domain.combinations or size <= MAX_ENUMERATED or len(ranges) != 1:
        return Points(domain.values(feature))
    missing = np.isnan(data[:, position]).mean() if math.isinf(size) else values.missing / size
    return Range(domain.schema.columns[position], *ranges[0], float(missing))
