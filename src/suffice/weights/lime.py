"""The coefficients of a linear surrogate around a row (Ribeiro, Singh and Guestrin, 2016)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from suffice.distributions.base import FittedDistribution
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.floats import same

SAMPLES = 5_000
_RIDGE = 1e-3
"""Just enough to give 0 to a feature that never varies."""


def proximity(differences: ArrayLike, n_units: int) -> Floats:
    """The weight of a row that differs on so many units, with the usual width 0.75 sqrt(n)."""
    return np.asarray(np.exp(-np.asarray(differences) / (2 * 0.75**2 * max(n_units, 1))))


def lime(
    same_class: Callable[[Floats], Bools],
    binned: Callable[[Floats], Floats],
    fitted: FittedDistribution,
    row: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Regresses having the row's class on having its bin, or category, in each feature."""
    drawn = fitted.redraw(np.tile(row, (SAMPLES, 1)), (), rng)
    bins, own = binned(drawn), binned(row[None])
    alike = same(bins, own)
    inputs = np.column_stack([alike[:, columns].all(axis=1) for columns in fitted.features.columns])
    weights = proximity((~inputs).sum(axis=1), inputs.shape[1])
    centred = inputs - np.average(inputs, axis=0, weights=weights)
    weighted = centred.T * weights
    gram = weighted @ centred + _RIDGE * np.eye(inputs.shape[1])
    return np.asarray(np.linalg.solve(gram, weighted @ same_class(drawn)))
