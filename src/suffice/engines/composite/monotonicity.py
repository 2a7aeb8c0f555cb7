"""Where a composite's score may fall as one column rises.

The formula is monotone in most of its sums. If none of them moves the wrong way in a step of the
column, neither does the score. So a model whose members are all monotone is proved so by its
members, and a term with one coefficient by its sign.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from suffice.engines.composite.formula import directions
from suffice.engines.composite.goals import Goal
from suffice.engines.composite.members import CURVED, HIGH, LOW
from suffice.engines.composite.scene import Scene
from suffice.runtime.arrays import Floats

_LAST_BITS = 2.0**-48
_PARTS = 16
"""A cell in which terms pull both ways is tried in so many steps."""


def rising_sums(goal: Goal, scene: Scene) -> Iterator[Floats]:
    """Weights on the channels. If none of these sums falls, the goal's top does not."""
    formula, pool = goal.formula, scene.space.pool
    least, most = pool.spans(scene.points.terms, scene.cells)
    exact = formula._replace(error=np.zeros_like(formula.error))
    signs = directions(exact, goal.ranges(0 * least, 0 * least), least, most)
    for mix, (rises, falls) in zip(formula.mix, signs.tolist(), strict=False):
        yield from [mix] * rises + [-mix] * falls


def falling_terms(scene: Scene, column: int, mix: Floats) -> Iterator[tuple[float, float]]:
    """Pairs of values between which the sum's terms in a column may fall."""
    pool = scene.space.pool
    first, end = pool.grid.first_cell[column : column + 2]
    cells = first + 1 + np.flatnonzero(scene.cells[first + 1 : end])
    ends = scene.points.value[cells][:, [LOW, HIGH]]
    terms = scene.points.terms[cells][:, [LOW, HIGH]] * mix[pool.members.first_term :]
    sums, slack = terms.sum(axis=2).ravel(), _LAST_BITS * np.abs(terms).sum(axis=2).max(initial=0)
    for at in np.flatnonzero(np.maximum.accumulate(sums) > sums + slack).tolist():
        yield ends.flat[sums[:at].argmax()], ends.flat[at]
    opposed = (pool.members.stretch[cells] == CURVED) & (np.diff(terms, axis=1) < 0).any(
        axis=(1, 2)
    )
    for low, high in ends[opposed].tolist():
        steps = scene.space.schema.columns[column].floor(np.linspace(low, high, _PARTS + 1))
        yield from pairwise(np.unique(steps).tolist())
