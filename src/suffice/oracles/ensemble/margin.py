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
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined

_SCORE_BITS = 32
"""Scores stay below 2**32 units, which leaves float64 room for exact sums of multipliers."""
_FLOAT32_GRAIN = 2.0**14
"""Multiples of this many units add exactly in float32, and stay apart through the vote."""
_SOFTMAX_DOUBT = 2.0**13
"""Scores that are closer, in units, may have the same rounded probability."""


@by_reference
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
    cuts: Floats
    above: int
    """Whether the classes rise with the score; -1 if each class has a score."""
    ceiling: float
    """The highest multiplier, so low that the sum of all multipliers is exact."""


def scaled_vote(trees: Trees) -> ScaledVote:
    return trees.shared(_uncut)._replace(cuts=_in_units(trees.vote.cuts, _scale(trees)))


def rivals_among(scaled: ScaledVote, cuts: Floats, wanted: Bools) -> Ints:
    """The classes to search for, so that a row of any wanted class is found."""
    rivals, others = np.flatnonzero(wanted), np.flatnonzero(~wanted)
    if scaled.above < 0 or len(cuts) == 1 or not len(others):
        return rivals
    if len(others) == 1:  # To leave a band is to beat it as one of its neighbours would.
        return np.asarray(rivals[np.abs(rivals - others[0]) == 1])
    # No bound rules out a band that lies between two sums, since both its sides can be reached.
    grain = scaled.grain.min()
    ends = np.floor(scaled.cuts / grain) if grain else cuts
    empty = np.concatenate([[False], ends[1:] == ends[:-1], [False]])
    return np.asarray(rivals[~(empty if scaled.above else empty[::-1])[rivals]])


def _scale(trees: Trees) -> float:
    return math.ldexp(1.0, _SCORE_BITS - math.ceil(math.log2(trees.score_bound)))


def _uncut(trees: Trees) -> ScaledVote:
    vote, roots = trees.vote, trees.splits.roots
    leaf = trees.splits.column == LEAF
    values = np.where(leaf[:, None], vote.values, 0.0)
    scale = _scale(trees)
    values, base = values * scale, vote.base * scale
    grain = np.minimum(_grains(values).min(axis=1), _grains(base).min())
    factors = np.append(vote.stages.divisors, vote.stages.weights)
    grain *= (np.frexp(factors)[0] == 0.5).all()  # Only powers of two scale a stage exactly.
    grain *= not vote.doubt  # Even an exact sum may be a stray.
    return ScaledVote(
        values=values,
        base=base,
        first_score=np.repeat(vote.first_score, np.diff(roots, append=len(leaf))).astype(np.int32),
        grain=np.where(grain >= (_FLOAT32_GRAIN if vote.float32 else 1.0), grain, 0.0),
        tolerance=float(math.floor(trees.rounding_error * scale)),
        cuts=np.empty(0),
        above=int(vote.above) if vote.rule == CUT else -1,
        ceiling=float(min(2**_SCORE_BITS, 2**50 // len(leaf))),
    )


def _grains(values: Floats) -> Floats:
    whole = np.abs(values).astype(np.int64) | (1 << _SCORE_BITS)
    return np.where(values == np.floor(values), whole & -whole, 0).astype(np.float64)


def _in_units(cuts: Floats, scale: float) -> Floats:
    """The whole numbers that whole scores exceed exactly when they exceed `cuts`."""
    limit = 2.0 ** (_SCORE_BITS + 1) / scale
    units = np.floor(np.clip(cuts, -limit, limit) * scale)
    return np.where(cuts < 0, np.minimum(units, -1), units)


@inlined
def scores_of(scaled: ScaledVote, rival: int, opponent: int) -> tuple[int, int]:
    """The score that the rival's margin adds and the one that it subtracts; -1 for none."""
    if scaled.above < 0:
        return rival, opponent
    return (0, -1) if (rival > opponent) == (scaled.above == 1) else (-1, 0)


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
        band = rival if scaled.above else len(scaled.cuts) - rival
        least = scaled.cuts[band - 1] + 1 if added >= 0 else -scaled.cuts[band]
    if grain == 0:
        return float(least - np.ceil(start) - scaled.tolerance - (1.0 if start % 1 else 0.0))
    return float(np.ceil(least / grain) * grain - start)


@inlined
def sure_margin(scaled: ScaledVote, rival: int, opponent: int, n_trees: int) -> float:
    """A sum of so many leaves from which on the rival beats the opponent, whatever the rounding."""
    doubt = 2 * scaled.tolerance + 3 * n_trees + _SOFTMAX_DOUBT
    return needed_margin(scaled, rival, opponent, 0.0) + doubt
