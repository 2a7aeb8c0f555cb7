"""Looks for a violation of monotonicity in a sum of trees, with two copies of them in one program.

The copies share all columns but one. The solver cannot tell a tiny fall from none, so it is asked
for a pair on which some tree falls and the sum does not clearly rise. Each such pair is summed
again exactly, and cut off if it is no violation. Constraints on the rows are relaxed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from suffice.checker.instance import of_features
from suffice.checker.programs.program import ONE, Linear, MixedProgram, combined, minus
from suffice.checker.programs.solving import extended_region
from suffice.checker.programs.trees import CellChoice, Flows, TreesEncoding
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats
from suffice.schema.valueset import ValueSet

_LAST_BITS = 4
"""A fall counts if it exceeds the rounding of the terms in which the two rows differ."""
_CLEAR_FALL = 1e-3
_NO_CUTS = np.empty(0)


class _Tree(NamedTuple):
    """A tree's leaves in the two copies: at the column's lower value, and at its higher."""

    lower: Flows
    higher: Flows
    falls: int
    """A variable that can be 1 only if the lower row's leaf is worth more."""


def violating_pair(
    query: Query[Context], at: int, weights: Floats, member: Trees | None = None
) -> Floats | None:
    """Two rows between which column `at` rises and a weighted sum of scores falls, if there are."""
    case, region = of_features(query).extended(query.schema), extended_region(query.domain)
    case = replace(case, form=member or case.form)
    trees, unit = cast(Trees, case.form), int(region.features.of_column[at])
    values, errors = leaf_terms(trees, weights)
    if (read := case.input_of(at)) is None or _is_rising_at_each_node(trees, read, values):
        return None
    present = region.box[at] & ValueSet.between(-math.inf, math.inf)
    region = region.within((*region.box[:at], present, *region.box[at + 1 :]))
    program = MixedProgram(query.deadline)
    encoding = TreesEncoding(program, case, count_changes=False)
    lower = [encoding.unknown(region, feature, _NO_CUTS) for feature in range(len(region.features))]
    higher = [*lower[:unit], encoding.unknown(region, unit, _NO_CUTS), *lower[unit + 1 :]]
    _require_next(program, lower[unit], higher[unit])
    pairs = zip(encoding.leaves(lower), encoding.leaves(higher), strict=True)
    forest = [_Tree(a, b, _may_fall(program, a, b, values)) for a, b in pairs if a != b]
    program.require({ONE: 0.0, **{tree.falls: 1.0 for tree in forest}}, low=1.0)
    rise = combined((1.0, _gain(tree.higher, tree.lower, values.__getitem__)) for tree in forest)
    size = sum(np.abs(values[[*tree.lower, *tree.higher]]).max() for tree in forest) or 1.0
    rise, slack = combined([(1 / size, rise)]), 10 * program.tolerance
    # Where leaves count votes, a fall is a whole step.
    step = next((s for s in 0.5 ** np.arange(9) if not (values % s).any()), 0.0)
    program.require(rise, high=slack - step / size)
    while (solution := program.minimise(rise, -_CLEAR_FALL)) is not None:
        reached = [[_reached(side, solution) for side in tree[:2]] for tree in forest]
        apart = [pair for pair in reached if pair[0] != pair[1]]
        fall = math.fsum(x for a, b in apart for x in (values[a], -values[b]))
        if fall > errors[apart].sum():
            order = np.argsort(np.concatenate(region.features.columns))
            rows = [np.concatenate([u.value(solution) for u in row]) for row in (lower, higher)]
            return np.array(rows)[:, order][:, : len(query.domain.box)]
        _cut_off(program, forest, reached, values)
    return None


def leaf_terms(trees: Trees, weights: Floats) -> tuple[Floats, Floats]:
    """What each leaf adds to the weighted sum, and the rounding of that."""
    splits, vote = trees.splits, trees.vote
    first = np.repeat(vote.first_score, np.diff(splits.roots, append=len(splits.column)))
    terms = vote.values * weights[first[:, None] + np.arange(vote.values.shape[1])]
    terms[splits.column != LEAF] = 0.0
    eps = np.finfo(np.float32 if vote.float32 else np.float64).eps
    return terms.sum(axis=1), _LAST_BITS * float(eps) * np.abs(terms).sum(axis=1)


def _is_rising_at_each_node(trees: Trees, column: int, values: Floats) -> bool:
    """Whether no leaf left of a split is above one on its right, as monotone training ensures."""
    splits, ends = trees.splits, np.array([values, -values])
    levels = [splits.roots[splits.column[splits.roots] != LEAF]]
    while len(levels[-1]):
        children = np.append(splits.left[levels[-1]], splits.right[levels[-1]])
        levels.append(children[splits.column[children] != LEAF])
    for level in reversed(levels):
        ends[:, level] = np.maximum(ends[:, splits.left[level]], ends[:, splits.right[level]])
    asking = np.flatnonzero(splits.column == column)
    rising = ends[0, splits.left[asking]] <= -ends[1, splits.right[asking]]
    return bool((rising & (splits.set_index[asking] < 0)).all())


def _require_next(program: MixedProgram, lower: CellChoice, higher: CellChoice) -> None:
    """Require adjacent cells: a sum that falls anywhere falls from some cell to the next."""
    places = np.arange(len(lower.points))
    program.require(higher.choice.picks(0), high=0.0)
    for place in places[:-1]:
        steps = lower.choice.among(places <= place), higher.choice.among(places <= place + 1)
        program.require(minus(*steps), 0.0, 0.0)


def _gain(one: Flows, other: Flows, worth: Callable[[int], float]) -> Linear:
    return minus(*({flow: worth(leaf) for leaf, flow in side.items()} for side in (one, other)))


def _may_fall(program: MixedProgram, lower: Flows, higher: Flows, values: Floats) -> int:
    """The variable `_Tree.falls`. It compares ranks, as values may be too close for the solver."""
    distinct, falls = np.unique(values[[*lower, *higher]]), program.variable(whole=True)
    drop = _gain(lower, higher, lambda leaf: float(distinct.searchsorted(values[leaf])))
    program.require(minus(drop, {falls: len(distinct)}), low=1.0 - len(distinct))
    return falls


def _reached(leaves: Flows, solution: Floats) -> int:
    return max(leaves, key=lambda leaf: solution[leaves[leaf]])


def _cut_off(
    program: MixedProgram, forest: Sequence[_Tree], reached: Sequence[list[int]], values: Floats
) -> None:
    """A no-good cut: a tree that changes here must do so otherwise, or another tree must fall."""
    kept, others = list[Linear](), dict[int, float]()
    for tree, leaves in zip(forest, reached, strict=True):
        if values[leaves[0]] == values[leaves[1]]:
            others[tree.falls] = -1.0
            continue
        for side, own in zip(tree[:2], leaves, strict=True):
            kept.append({flow: 1.0 for leaf, flow in side.items() if values[leaf] == values[own]})
    program.require(combined((1.0, part) for part in (*kept, others)), high=len(kept) - 1.0)
