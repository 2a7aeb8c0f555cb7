"""A tree ensemble as the search kernels read it: its distinct tests, and integer leaf values.

The thresholds of all trees cut each column into *cells*. `SplitLayout` orders the tests so that one
sweep over a column's cells evaluates them all.

The *margin* is the lead of one class, the *rival*, over another, the *opponent*. `ScaledVote` holds
it in fixed point, as whole *units*, so that bounds on it are never rounded. A leaf that the library
adds without error counts as it is; any other is rounded up and gains a unit. So a margin may
overstate the library's, but an exact tie stays a tie, and the many ties of a forest with pure
leaves are pruned together.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import MISSING
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined

Indices: TypeAlias = NDArray[np.uint32]
"""Unsigned, so that Numba emits no check for negative indices."""
Bytes: TypeAlias = NDArray[np.uint8]
Record: TypeAlias = Any
"""A NumPy record: named scalars that kernels can change in place."""

# Casts for kernels: Numba unifies a signed and an unsigned 64-bit integer to a float.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint32)

NO_TEST = 0
"""The test of a leaf. Real tests count from 1."""

_SCORE_BITS = 32
"""Scores stay below 2**32 units, so that sums with multipliers are exact in float64."""
_FLOAT32_GRAIN = 2.0**14
"""Multiples of this many units add exactly in float32, and the vote keeps them distinct."""
_SOFTMAX_DOUBT = 2.0**13
"""Scores that are closer, in units, may have the same rounded probability."""


@by_reference
class SplitLayout(NamedTuple):
    """Cells are numbered consecutively over all columns, and tests column by column.

    A test is stored as a step function of the cell: a cell goes left if the signs of the steps at
    or above it sum to 1. That covers thresholds, sets of categories and missing values alike.
    """

    roots: Indices
    test: Indices
    """For each node."""
    children: Indices
    """The left child of node `n` is at `2 n`, and the right one follows."""
    test_column: Indices
    cell_column: Indices
    first_cell: Indices
    """The offset of each column, and a final one for the end; likewise the next two."""
    first_test: Indices
    first_step: Indices
    step_cell: Indices
    """In descending order within each column."""
    step_test: Indices
    step_sign: Floats


def indices(size: int) -> Indices:
    return np.empty(size, dtype=np.uint32)


def record(**fields: type) -> Record:
    return np.zeros(1, dtype=list(fields.items()))[0]


def layout_of(trees: Trees) -> SplitLayout:
    nodes, sizes, first_cell = trees.nodes, trees.grid.sizes, trees.grid.first_cell
    inner = np.flatnonzero(nodes.column != LEAF)
    plain = 2 * nodes.cut[inner].astype(np.int64) + nodes.missing_left[inner]
    kind = np.where(
        nodes.table[inner] == NO_SET, plain, 2**32 + nodes.table[inner].astype(np.int64)
    )
    keys = (nodes.column[inner].astype(np.int64) << 33) + kind
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    test = np.full(len(nodes.column), NO_TEST)
    test[inner] = numbers + 1
    columns = nodes.column[inner[first]]

    step_test, step_cell, step_sign = _steps(trees, inner[first])
    step_column = columns[step_test]
    order = np.lexsort((-step_cell, step_column))
    boundaries = np.arange(len(sizes) + 1)
    return SplitLayout(
        roots=nodes.roots.astype(np.uint32),
        test=test.astype(np.uint32),
        children=np.column_stack([nodes.left, nodes.right]).clip(0).ravel().astype(np.uint32),
        test_column=np.append(0, columns).astype(np.uint32),
        cell_column=np.repeat(boundaries[:-1], sizes).astype(np.uint32),
        first_cell=first_cell.astype(np.uint32),
        first_test=(np.searchsorted(columns, boundaries) + 1).astype(np.uint32),
        first_step=np.searchsorted(step_column[order], boundaries).astype(np.uint32),
        step_cell=(first_cell[step_column] + step_cell)[order].astype(np.uint32),
        step_test=(step_test[order] + 1).astype(np.uint32),
        step_sign=step_sign[order].astype(np.float64),
    )


def _steps(trees: Trees, asking: Ints) -> tuple[Ints, Ints, Ints]:
    """For the tests of these nodes: each step's position in `asking`, its cell and its sign."""
    nodes = trees.nodes
    plain = np.flatnonzero(nodes.table[asking] == NO_SET)
    missing_right = plain[~nodes.missing_left[asking[plain]]]
    parts = [
        (plain, nodes.cut[asking[plain]], np.full(len(plain), 1)),
        (missing_right, np.full(len(missing_right), MISSING), np.full(len(missing_right), -1)),
    ]
    for position in np.flatnonzero(nodes.table[asking] != NO_SET):
        node = asking[position]
        left = nodes.sides[nodes.table[node] :][: trees.grid.sizes[nodes.column[node]]]
        falls = np.diff(left.astype(np.int64), append=0)
        ends = np.flatnonzero(falls)
        parts.append((np.full(len(ends), position), ends, -falls[ends]))
    tests, cells, signs = (
        np.concatenate(part).astype(np.int64) for part in zip(*parts, strict=True)
    )
    return tests, cells, signs


@by_reference
class ScaledVote(NamedTuple):
    """A `Vote` in fixed point."""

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
    """The cap on a Lagrange multiplier, low enough that the sum of them all is exact."""


def scaled_vote(trees: Trees) -> ScaledVote:
    return trees.shared(_without_cuts)._replace(cuts=_in_units(trees.vote.cuts, unit_scale(trees)))


def rivals_among(scaled: ScaledVote, cuts: Floats, wanted: Bools) -> Ints:
    """The classes to search for, so that a row of any wanted class is found."""
    rivals, others = np.flatnonzero(wanted), np.flatnonzero(~wanted)
    if scaled.above < 0 or len(cuts) == 1 or not len(others):
        return rivals
    if len(others) == 1:  # Any other band lies past the cut to one of its neighbours.
        return np.asarray(rivals[np.abs(rivals - others[0]) == 1])
    # Drop the bands that hold no multiple of the grain: they are empty, but no bound shows it.
    grain = scaled.grain.min()
    ends = np.floor(scaled.cuts / grain) if grain else cuts
    empty = np.concatenate([[False], ends[1:] == ends[:-1], [False]])
    return np.asarray(rivals[~(empty if scaled.above else empty[::-1])[rivals]])


def unit_scale(trees: Trees) -> float:
    """How many units make a score of 1. It is a power of two."""
    return math.ldexp(1.0, _SCORE_BITS - math.ceil(math.log2(trees.score_bound)))


def _without_cuts(trees: Trees) -> ScaledVote:
    vote, roots = trees.vote, trees.splits.roots
    leaf = trees.splits.column == LEAF
    values = np.where(leaf[:, None], vote.values, 0.0)
    scale = unit_scale(trees)
    values, base = values * scale, vote.base * scale
    grain = np.minimum(_grains(values).min(axis=1), _grains(base).min())
    factors = np.append(vote.stages.divisors, vote.stages.weights)
    grain *= (np.frexp(factors)[0] == 0.5).all()  # Only powers of two scale a stage exactly.
    grain *= not vote.doubt  # Even an exact sum may be one of `Vote.strays`.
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
    """The greatest power of two that divides each value; 0 for one that is not whole."""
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
    """An upper bound on what a leaf adds to the margin, in units."""
    first, width = scaled.first_score[leaf], scaled.values.shape[1]
    margin = 0.0
    if first <= added < first + width:
        margin += scaled.values[leaf, added - first]
    if first <= subtracted < first + width:
        margin -= scaled.values[leaf, subtracted - first]
    return float(np.ceil(margin)) + (1.0 if scaled.grain[leaf] == 0 else 0.0)


@inlined
def needed_margin(scaled: ScaledVote, rival: int, opponent: int, grain: float) -> float:
    """Necessary: if the rival beats the opponent, leaves of this grain sum to at least this."""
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
    """Sufficient: if the leaves sum to this, the rival beats the opponent despite rounding."""
    doubt = 2 * scaled.tolerance + 3 * n_trees + _SOFTMAX_DOUBT
    return needed_margin(scaled, rival, opponent, 0.0) + doubt
