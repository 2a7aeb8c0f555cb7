"""The lead of one class over another, in whole units, so that bounds on it are never rounded.

A leaf that the library adds without error counts as it is. Any other is rounded up and gains
a unit. So a lead can overstate the library's but an exact tie stays a tie, and the many ties of
a forest with pure leaves are ruled out together rather than settled one by one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.models.vote import CUT, SOFTMAX
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import inlined

_SCORE_BITS = 32
"""Scores stay below 2**32 units, which leaves float64 room for exact sums of prices."""
_FLOAT32_GRAIN = 2.0**14
"""Multiples of this many units add exactly in float32, and stay apart through the vote."""


class Margin(NamedTuple):
    values: Floats
    """The vote's values, in units."""
    base: Floats
    first_score: Int32s
    """For each node."""
    grain: Floats
    """For each leaf, a power of two that divides its values and the base; 0 if sums are inexact."""
    band: float
    """How far the library's rounding can move a lead, beyond the unit that inexact leaves gain."""
    cut: float
    above: int
    """The class of a score above `cut`; -1 if each class has a score."""
    spread: float
    """The mean range of the values of a tree: the scale for prices."""
    ceiling: float
    """The highest price, so low that the sum of all prices is exact."""


def margin_of(trees: Trees) -> Margin:
    vote, roots = trees.vote, trees.splits.roots
    leaf = trees.splits.column == LEAF
    values = np.where(leaf[:, None], vote.values, 0.0)
    highest = np.maximum.reduceat(values.max(axis=1), roots)
    lowest = np.minimum.reduceat(values.min(axis=1), roots)
    scores = vote.first_score[:, None] + np.arange(values.shape[1])
    extremes = np.repeat(np.maximum(highest, -lowest), values.shape[1])
    reach = np.bincount(scores.ravel(), extremes, len(vote.base)) + np.abs(vote.base)
    largest = max(1.0, float(reach.max()), vote.divisor if vote.rule == SOFTMAX else 0.0)
    scale = 2.0 ** (_SCORE_BITS - math.ceil(math.log2(largest)))

    # Each addition to either score errs by half a last place, and the vote by a few more.
    roundings = np.bincount(scores.ravel()).max() * (1 if vote.rule == CUT else 2) + 16
    roundings += 8 * len(vote.stages.ends)
    error = roundings * largest * (2.0**-24 if vote.float32 else 2.0**-53) * 1.01
    values, base = values * scale, vote.base * scale
    grain = np.minimum(_grains(values).min(axis=1), _grains(base).min())
    factors = np.append(vote.stages.divisors, vote.stages.weights)
    grain *= (np.frexp(factors)[0] == 0.5).all()  # Only powers of two scale a stage exactly.
    return Margin(
        values=values,
        base=base,
        first_score=np.repeat(vote.first_score, np.diff(roots, append=len(leaf))).astype(np.int32),
        grain=np.where(grain >= (_FLOAT32_GRAIN if vote.float32 else 1.0), grain, 0.0),
        band=float(math.floor(error * scale)),
        cut=_in_units(vote.cut, scale) if vote.rule == CUT else 0.0,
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
def scores_of(margin: Margin, rival: int, opponent: int) -> tuple[int, int]:
    """The score that the rival's lead adds and the one that it subtracts; -1 for none."""
    if margin.above < 0:
        return rival, opponent
    return (0, -1) if rival == margin.above else (-1, 0)


@inlined
def leaf_lead(margin: Margin, leaf: int, added: int, subtracted: int) -> float:
    first, width = margin.first_score[leaf], margin.values.shape[1]
    lead = 0.0
    if first <= added < first + width:
        lead += margin.values[leaf, added - first]
    if first <= subtracted < first + width:
        lead -= margin.values[leaf, subtracted - first]
    return float(np.ceil(lead)) + (1.0 if margin.grain[leaf] == 0 else 0.0)


@inlined
def needed_lead(margin: Margin, rival: int, opponent: int, grain: float) -> float:
    """The least that leaves of this grain must sum to where the rival beats the opponent."""
    added, subtracted = scores_of(margin, rival, opponent)
    start = (margin.base[added] if added >= 0 else 0.0) - (
        margin.base[subtracted] if subtracted >= 0 else 0.0
    )
    if margin.above < 0:
        least = 0.0 if rival < opponent else 1.0  # The first class takes a tie.
    else:
        least = margin.cut + 1 if rival == margin.above else -margin.cut
    if grain == 0:
        return float(least - np.ceil(start) - margin.band - (1.0 if start % 1 else 0.0))
    return float(np.ceil(least / grain) * grain - start)
