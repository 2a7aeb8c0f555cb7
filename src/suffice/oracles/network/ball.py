"""Bounds on the units over the rows within some distance, far tighter than over their box.

The ReLUs are relaxed as in `bounds`. What is left is a knapsack over the columns, which any
multiplier for the distance bounds from above.
"""

import numpy as np

from suffice.oracles.network.options import RowOptions
from suffice.oracles.network.problem import MarginNetwork, Problem
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline

_BISECTIONS = 12
_POINTS = 3
"""At which an option can be best: its two ends and its anchor."""


class Ball:
    def __init__(self, options: RowOptions, margins: MarginNetwork, radius: float) -> None:
        reach = np.vstack([options.reach, np.zeros(len(options.anchor))]).T
        gains = options.shift[:, None] + reach[..., None] * options.slope[:, None]
        costs = options.rate[:, None] * np.abs(reach)
        least = options.cost[options.nearest]
        self._gains = margins.first_units(gains.reshape(reach.size, -1))
        self._bends = margins.first_units(options.bend)
        self._costs = (costs + (options.cost - least[options.column])[:, None]).reshape(-1, 1)
        self._starts = _POINTS * options.first_option[:-1]
        self._spare = max(radius - least.sum(), 0.0)

    def bounds(self, problem: Problem, deadline: Deadline) -> tuple[Floats, Floats]:
        """The least and the most of every unit, the goals too. `problem.bias` is at `base`."""
        starts = problem.first_unit
        lower, upper = np.empty((2, starts[-1]))
        for layer in range(len(starts) - 1):
            units = slice(starts[layer], starts[layer + 1])
            sides = np.eye(units.stop - units.start)
            weights, constant = np.hstack([sides, -sides]), np.zeros(2 * len(sides))
            for back in range(layer, 0, -1):
                deadline.check()
                before, after = slice(*starts[back - 1 : back + 1]), slice(*starts[back : back + 2])
                constant += problem.bias[after] @ weights
                weights = problem.outgoing[before, : len(weights)] @ weights
                weights, left = _through_relus(weights, lower[before, None], upper[before, None])
                constant += left
            constant += problem.bias[: starts[1]] @ weights + self._most(weights, deadline)
            most, negated = constant.reshape(2, -1)
            lower[units], upper[units] = -negated, most
        return lower, upper

    def _most(self, weights: Floats, deadline: Deadline) -> Floats:
        """For each column of weights on the first layer, the most that the rows add to that sum."""
        gains = self._gains @ weights + np.maximum(self._bends @ weights, 0).repeat(_POINTS, axis=0)

        def bound(price: Floats) -> Floats:
            best = np.maximum.reduceat(gains - self._costs * price, self._starts)
            return np.asarray(best.sum(axis=0) + price * self._spare)

        low = np.zeros(weights.shape[1])
        most = bound(low)
        if not self._spare > 0:
            return most
        high = most / self._spare
        for _ in range(_BISECTIONS):
            deadline.check()
            middle = (low + high) / 2
            there = bound(middle)
            falling = bound(middle + (high - low) * 1e-3) < there
            low, high = np.where(falling, middle, low), np.where(falling, high, middle)
            most = np.minimum(most, there)
        return most


def _through_relus(weights: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Weights on the inputs of some ReLUs, and a constant, that bound a sum of their outputs."""
    is_open = (lower < 0) & (upper > 0)
    chord = upper / np.where(is_open, upper - lower, 1.0)
    above = is_open & (weights > 0)
    before = weights * np.where(above, chord, upper > -lower)
    return before, -(before * lower * above).sum(axis=0)
