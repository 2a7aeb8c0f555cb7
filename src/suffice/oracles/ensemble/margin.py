"""The margin of one class over another, in whole units, so that bounds on it are never rounded.

A leaf that the library adds without error counts as it is. Any other is rounded up and gains
a unit. So a margin can overstate the library's but an exact tie stays a tie, and the many ties of
a forest with pure leaves are ruled out together rather than settled one by one.
"""

import math
from typing import NamedTuple

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import inlined

_SCORE_BITS = 32
"""Scores stay below 2**32 units, which leaves float64 room for exact sums of multipliers."""
_FLOAT32_GRAIN = 2.0**14
"""Multiples of this many units add exactly in float32, and stay apart through the vote."""


class ScaledVote(NamedTuple):
    values: Floats
    """The vote's values, in units."""
    base: Floats
    first_score: Int32s
    """For each node."""
    grain: Floats
    """For each leaf, a power of two that divides its values and the base; 0 if sums are inexact."""
    tolerance: float
    """How far rounding can move a margin, beyond the unit that inexact leaves gain."""
    cut: float
    above: int
    """The class of a score above `cut`; -1 if each class has a score."""
    spread: float
    """The mean range of the values of a tree: the scale for multipliers."""
    ceiling: float
    """The highest multiplier, so low that the sum of all multipliers is exact."""


def scaled_vote(trees: Trees) -> ScaledVote:
    vote, roots = trees.vote, trees.splits.roots
    leaf = trees.splits.column == LEAF
    values = np.where(leaf[:, None], vote.values, 0.0)
    highest = np.maximum.reduceat(values.max(axis=1), roots)
    lowest = np.minimum.reduceat(values.min(axis=1), roots)
    scale = 2.0 ** (_SCORE_BITS - math.ceil(math.log2(trees.score_bound)))
    values, base = values * scale, vote.base * scale
    grain = np.minimum(_grains(values).min(axis=1), _grains(base).min())
    factors = np.append(vote.stages.divisors, vote.stages.weights)
    grain *= (np.frexp(factors)[0] == 0.5).all()  # Only powers of two scale a stage exactly.
    return ScaledVote(
        values=values,
        base=base,
        first_score=np.repeat(vote.first_score, np.diff(roots, append=len(leaf))).astype(np.int32),
        grain=np.where(grain >= (_FLOAT32_GRAIN if vote.float32 else 1.0), grain, 0.0),
        tolerance=float(math.floor(trees.rounding_error * scale)),
        cut=_in_units(vote.cuts[0], scale) if vote.rule == CUT else 0.0,
        above=int(vote.above) if vote.rule == CUT else -1,
        spread=max(1.0, float((highest - lowest).mean())),
        ceiling=float(min(2**_SCORE_BITS, 2**50 // len(leaf))),
    )


def _grains(values: Floats) -> Floats:
    whole = np.abs(values).astype(np.int64) | (1 << _SCORE_BITS)
    return np.where(values == np.floor(values), whole & -whole, 0).astype(np.float64)


def _in_units(cut: float, scale: float) -> float:
    """The whole number that whole scores exceed exactly when they exceed `cut`."""
    limit = 2.0 ** (_SCORE_BITS + 1)
    units = math.floor(min(max(cut * scale, -limit), limit))
    return float(min(units, -1) if cut < 0 else units)


@inlined
def scores_of(scaled: ScaledVote, rival: int, opponent: int) -> tuple[int, int]:
    """The score that the rival's margin adds and the one that it subtracts; -1 for none."""
    if scaled.above < 0:
        return rival, opponent
    return (0, -1) if rival == scaled.above else (-1, 0)


@inlined
def leaf_margin(scaled: ScaledVote, leaf: int, added: int, subtracted: int) -> float:
    first, width = scaled.first_score[leaf], scaled.values.shape[1]
    margin = 0.0
    if first <= added < first + width:
        margin += scaled.values[leaf, added - first]
    if first <= subtracted < first + width:
        margin -= scaled.values[leaf, subtracted - first]
    return float(np.ceil(margin)) + (1.0 if scaled.grain[leaf] == 0 else 0.0)


@inlined
def needed_margin(scaled: ScaledVote, rival: int, opponent: int, grain: float) -> float:
    """The least that leaves of this grain must sum to where the rival beats the opponent."""
    added, subtracted = scores_of(scaled, rival, opponent)
    start = (scaled.base[added] if added >= 0 else 0.0) - (
        scaled.base[subtracted] if subtracted >= 0 else 0.0
    )
    if scaled.above < 0:
        least = 0.0 if rival < opponent else 1.0  # The first class takes a tie.
    else:
        least = scaled.cut + 1 if rival == scaled.above else -scaled.cut
    if grain == 0:
        return float(least - np.ceil(start) - scaled.tolerance - (1.0 if start % 1 else 0.0))
    return float(np.ceil(least / grain) * grain - start)
