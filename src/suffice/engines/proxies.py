"""Which other features tell most about some features, in the data."""

import numpy as np
import pandas as pd

from suffice.context.context import Context
from suffice.distributions.empirical import row_numbers
from suffice.runtime.arrays import Floats, Ints
from suffice.search import Subset

_ROWS, _BINS = 4000, 10
_LEAST_SHARE = 0.05
_SEED = 107


def proxies(context: Context, members: Subset) -> "pd.Series[float]":
    """Theil's uncertainty coefficient, less that of shuffled rows; the greatest first."""
    rng, features = context.rng(_SEED), context.features
    rows = context.data[rng.permutation(len(context.data))[:_ROWS]]

    def codes(units: Subset) -> Ints:
        columns = [
            _binned(rows[:, at], context.ranges[at] > 0) for at in features.columns_of(units)
        ]
        return (
            columns[0] if len(columns) == 1 else row_numbers(np.column_stack(columns).astype(float))
        )

    target, shares = codes(members), {}
    shuffled, entropy = rng.permutation(target), _entropy(target)
    for unit in sorted(features.all - members) if entropy else ():
        other = codes(frozenset([unit])) * (target.max() + 1)
        shares[features.names[unit]] = (
            _entropy(other + shuffled) - _entropy(other + target)
        ) / entropy
    found = pd.Series(shares, dtype=float).sort_values(ascending=False, kind="stable")
    return found[found >= _LEAST_SHARE]


def _binned(values: Floats, is_number: bool) -> Ints:
    if is_number and np.isfinite(values).any():
        edges = np.quantile(values[np.isfinite(values)], np.linspace(0, 1, _BINS + 1)[1:-1])
        values = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0])


def _entropy(codes: Ints) -> float:
    shares = np.bincount(pd.factorize(codes)[0]) / len(codes)
    return float(-shares @ np.log(shares))
