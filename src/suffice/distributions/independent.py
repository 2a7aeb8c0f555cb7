"""Each feature drawn on its own: from its observed or stated frequencies, or uniformly."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from suffice.distributions.base import Distribution
from suffice.distributions.product import Factor, FittedProduct, Points, Range
from suffice.errors import InputError
from suffice.runtime.arrays import Floats
from suffice.runtime.scalars import plain
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.schema.table import Schema

_SUM_TOLERANCE = 1e-6
_SHAPE = "{column: {value: probability}}"


class Independent(Distribution):
    """Draws each feature on its own.

    Parameters
    ----------
    marginals
        `{column: {value: probability}}`, with None for a missing value. A column that is left
        out follows its frequencies in the data.
    """

    conditions_on_rows = False

    def __init__(self, marginals: Mapping[Any, Mapping[Any, float]] | None = None) -> None:
        if marginals is not None and not isinstance(marginals, Mapping):
            raise InputError(f"marginals is a {type(marginals).__name__}. Give a dict: {_SHAPE}.")
        self._marginals = {
            str(name): _checked(name, given) for name, given in (marginals or {}).items()
        }

    def describe(self) -> dict[str, Any]:
        # Pairs, because the keys of a JSON object can only be text.
        stated = {name: [list(pair) for pair in pairs] for name, pairs in self._marginals.items()}
        return {"name": "independent"} | ({"marginals": stated} if stated else {})

    def mentioned(self, schema: Schema) -> Mapping[str, Iterable[Any]]:
        return {name: [value for value, _ in pairs] for name, pairs in self._marginals.items()}

    def fitted(self, data: Floats, domain: Domain) -> FittedProduct:
        features = domain.features
        factors = [Points(np.ascontiguousarray(data[:, columns])) for columns in features.columns]
        for name, pairs in self._marginals.items():
            position = domain.schema.position(name)
            feature = int(features.of_column[position])
            if len(features.columns[feature]) > 1:
                raise InputError(
                    f"Column {name!r} is drawn with its group {features.names[feature]!r}, so it "
                    "cannot have a marginal of its own. Remove the marginal or the group."
                )
            code = domain.schema.columns[position].code
            values, weights = np.array([(code(v), p) for v, p in pairs if p > 0]).T
            factors[feature] = Points(values[:, None], weights / weights.sum())
        return FittedProduct(features, factors)

    def __repr__(self) -> str:
        stated = {name: dict(pairs) for name, pairs in self._marginals.items()}
        return f"Independent(marginals={stated or None!r})"


def _checked(name: object, given: Any) -> list[tuple[Any, float]]:
    if not hasattr(given, "items"):
        raise InputError(f"The marginal of {name!r} is {given!r}. Give a dict: {_SHAPE}.")
    for value, probability in given.items():
        if not isinstance(probability, numbers.Real) or not 0 <= float(probability) <= 1:
            raise InputError(
                f"The probability of {value!r} in column {name!r} is {probability!r}. "
                "Give a number from 0 to 1."
            )
    pairs = [(plain(value), float(p)) for value, p in given.items()]
    total = math.fsum(probability for _, probability in pairs)
    if abs(total - 1) > _SUM_TOLERANCE:
        raise InputError(
            f"The probabilities of column {name!r} sum to {total:.7g}. Make them sum to 1."
        )
    return pairs


class Uniform(Distribution):
    """Draws each feature evenly over its levels, or over its range.

    Missing counts as one more value; beside real numbers, it has its share in the data.
    """

    conditions_on_rows = False

    def describe(self) -> dict[str, Any]:
        return {"name": "uniform"}

    def fitted(self, data: Floats, domain: Domain) -> FittedProduct:
        factors = [
            _uniform_factor(feature, data, domain) for feature in range(len(domain.features))
        ]
        return FittedProduct(domain.features, factors)


def _uniform_factor(feature: int, data: Floats, domain: Domain) -> Factor:
    size, position = domain.sizes[feature], domain.features.columns[feature][0]
    values = domain.box[position]
    ranges = [(low, high) for low, high in values.spans if low < high]
    if domain.features.columns[feature][1:] or size <= MAX_ENUMERATED or len(ranges) != 1:
        return Points(domain.values(feature))
    missing = np.isnan(data[:, position]).mean() if math.isinf(size) else values.missing / size
    return Range(domain.schema.columns[position], *ranges[0], float(missing))
