"""Proves again that a score never moves the wrong way as a column rises."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from suffice.checker import instance
from suffice.checker.exact.finder import give_up, swept
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.programs.program import ONE, Linear, MixedProgram, combined, minus
from suffice.checker.programs.solving import extended_region
from suffice.checker.programs.trees import CellChoice, Leaves, TreesEncoding
from suffice.checker.wanted import ProductGrid
from suffice.context.context import Context
from suffice.models.layers import NO_PIECE
from suffice.models.network import Network
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.questions.checks.terms import Trend
from suffice.runtime.arrays import Floats
from suffice.runtime.threads import blocks
from suffice.schema.valueset import ValueSet

_LAST_BITS = 4
"""A fall counts if it exceeds the rounding of the terms in which the two rows differ."""
_POINTS_AT_ONCE, _REAL_ROWS, _REAL_VALUES = 20_000, 64, 32
_CLEAR = 1e-3
_NO_CUTS = np.empty(0)


def check_trend(terms: Trend[Context]) -> None:
    """Raises unless it is proved."""
    context, domain = terms.query.context, terms.query.domain
    seen = context.observed[terms.column]
    _try(terms, context.data[:_REAL_ROWS], seen[:: len(seen) // _REAL_VALUES + 1])
    doubt, search = (
        None,
        falling_pair if isinstance(context.form.on_inputs, Trees) else _linear_fall,
    )
    for weights in () if terms.margins is None else terms.margins:
        if (doubt := search(terms, weights)) is not None:
            _try(terms, np.vstack([doubt[:1], context.data[:1000]]), doubt[:, terms.column])
            break
    if terms.margins is not None and doubt is None and not context.tested:
        return None
    if domain.enumerable:
        return _enumerate(terms)
    if context.tested:
        _try(terms, context.data[:4], swept(domain, terms.column, context.data))
        give_up()
    raise UncheckedError("No two rows were found that refute it, and no proof either.")


class _Tree(NamedTuple):
    """For the rows with the lower value and with the higher."""

    lower: Leaves
    higher: Leaves
    falls: int
    """A variable that can be 1 only if the lower row's leaf is worth more."""


def falling_pair(terms: Trend[Context], weights: Floats) -> Floats | None:
    """Two copies of the trees in one program, which leaves constraints out.

    The solver cannot tell a small fall from none. So it is asked for a pair on which some tree
    falls and the sum does not clearly rise, and each such pair is added up again here.
    """
    query, at = terms.query, terms.column
    case, region = instance.of_features(query).extended(query.schema), extended_region(query.domain)
    trees, unit = cast(Trees, case.form), int(region.features.of_column[at])
    values, errors = _leaf_terms(trees, weights)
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
    while (solution := program.minimise(rise, -_CLEAR)) is not None:
        reached = [[_reached(side, solution) for side in tree[:2]] for tree in forest]
        apart = [pair for pair in reached if pair[0] != pair[1]]
        fall = math.fsum(x for a, b in apart for x in (values[a], -values[b]))
        if fall > errors[apart].sum():
            order = np.argsort(np.concatenate(region.features.columns))
            rows = [np.concatenate([u.value(solution) for u in row]) for row in (lower, higher)]
            return np.array(rows)[:, order][:, : len(query.domain.box)]
        _cut_off(program, forest, reached, values)
    return None


def _leaf_terms(trees: Trees, weights: Floats) -> tuple[Floats, Floats]:
    """What each leaf adds to the weighted sum, and the rounding of that."""
    splits, vote = trees.splits, trees.vote
    first = np.repeat(vote.first_score, np.diff(splits.roots, append=len(splits.column)))
    terms = vote.values * weights[first[:, None] + np.arange(vote.values.shape[1])]
    terms[splits.column != LEAF] = 0.0
    eps = np.finfo(np.float32 if vote.float32 else np.float64).eps
    return terms.sum(axis=1), _LAST_BITS * float(eps) * np.abs(terms).sum(axis=1)


def _is_rising_at_each_node(trees: Trees, column: int, values: Floats) -> bool:
    """As a monotone constraint leaves it: no leaf on the left is above one on the right."""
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
    """A sum that falls somewhere falls from some cell to the next."""
    places = np.arange(len(lower.points))
    program.require(higher.choice.picks(0), high=0.0)
    for place in places[:-1]:
        steps = lower.choice.among(places <= place), higher.choice.among(places <= place + 1)
        program.require(minus(*steps), 0.0, 0.0)


def _gain(one: Leaves, other: Leaves, worth: Callable[[int], float]) -> Linear:
    return minus(*({flow: worth(leaf) for leaf, flow in side.items()} for side in (one, other)))


def _may_fall(program: MixedProgram, lower: Leaves, higher: Leaves, values: Floats) -> int:
    """By the ranks of the leaves, which the solver tells apart however close their values."""
    distinct, falls = np.unique(values[[*lower, *higher]]), program.variable(whole=True)
    drop = _gain(lower, higher, lambda leaf: float(distinct.searchsorted(values[leaf])))
    program.require(minus(drop, {falls: len(distinct)}), low=1.0 - len(distinct))
    return falls


def _reached(leaves: Leaves, solution: Floats) -> int:
    return max(leaves, key=lambda leaf: solution[leaves[leaf]])


def _cut_off(
    program: MixedProgram, forest: Sequence[_Tree], reached: Sequence[list[int]], values: Floats
) -> None:
    """A tree that moves here must move otherwise, or one that does not must fall."""
    kept, others = list[Linear](), dict[int, float]()
    for tree, leaves in zip(forest, reached, strict=True):
        if values[leaves[0]] == values[leaves[1]]:
            others[tree.falls] = -1.0
            continue
        for side, own in zip(tree[:2], leaves, strict=True):
            kept.append({flow: 1.0 for leaf, flow in side.items() if values[leaf] == values[own]})
    program.require(combined((1.0, part) for part in (*kept, others)), high=len(kept) - 1.0)


def _linear_fall(terms: Trend[Context], weights: Floats) -> Floats | None:
    """A column's part of the score is monotone within each piece, so the ends of those tell."""
    query, at = terms.query, terms.column
    case = instance.of_features(query).extended(query.schema)
    if (read := case.input_of(at)) is None:
        return None
    first, column = cast(Network, case.form).first, query.schema.columns[at]
    own = slice(*first.first_piece[read : read + 2])
    ranges = map(ValueSet.between, first.low[own], first.high[own])
    ends = np.unique(
        [s for piece in ranges for s in column.tightened(query.domain.box[at] & piece).spans]
    )
    rows = np.tile(case.reference, (len(ends), 1))
    rows[:, at] = ends
    located = first.locate(case.model_rows(rows))
    pieces, positions = located[0][:, read], located[1][:, read]
    sums = first.offset[pieces] @ weights + first.slope[pieces] @ weights * positions
    errors = first.offset_error[pieces] + first.slope_error[pieces] * np.abs(positions)[:, None]
    doubt = 2 * (errors + _LAST_BITS * np.finfo(np.float64).eps * abs(first.bias)) @ abs(weights)
    sums[pieces == NO_PIECE] = np.nan
    for second in np.flatnonzero(~(np.maximum.accumulate(sums - doubt) <= sums + doubt))[:1]:
        return rows[[(sums - doubt)[: second + 1].argmax(), second], : len(query.domain.box)]
    return None


def _enumerate(terms: Trend[Context]) -> None:
    domain, unit = terms.query.domain, int(terms.query.domain.features.of_column[terms.column])
    values = [domain.values(feature) for feature in range(len(domain.features))]
    values[unit] = values[unit][~np.isnan(values[unit][:, 0])]
    grid = ProductGrid(domain.features, values)
    lines = grid.lines(domain.features.all - {unit})
    for block in blocks(len(lines), _POINTS_AT_ONCE // max(len(values[unit]), 1) + 1):
        _refute(terms, grid.rows(lines[block].ravel()).reshape(*lines[block].shape, -1))


def _try(terms: Trend[Context], rows: Floats, values: Floats) -> None:
    """Those of the rows that lie in the domain, with each of some rising values that does."""
    domain = terms.query.domain
    values = values[domain.box[terms.column].has_each(values)]
    others = domain.features.all - {domain.features.of_column[terms.column]}
    for feature in others:
        rows = rows[domain.has_each(feature, rows)]
    for block in blocks(len(rows) * (len(values) > 1), _POINTS_AT_ONCE // (len(values) + 1) + 1):
        lines = np.repeat(rows[block, None], len(values), axis=1)
        lines[..., terms.column] = values
        _refute(terms, lines)


def _refute(terms: Trend[Context], lines: Floats) -> None:
    """The rows of each line differ only in the column, which rises along it."""
    terms.query.deadline.check()
    rows = lines.reshape(-1, lines.shape[2])
    scores: Floats = np.full(len(rows), np.nan)
    occurs = terms.query.domain.can_occur(rows)
    if occurs.any():
        scores[occurs] = terms.scores(rows[occurs]) * (1 if terms.increasing else -1)
    scores = scores.reshape(lines.shape[:2])
    falls = terms.beyond_rounding(np.fmax.accumulate(scores, axis=1), scores)
    for line, second in np.argwhere(falls)[:1]:
        pair = lines[line, [np.nanargmax(scores[line, :second]), second]]
        raise RefutedError("The score moves the wrong way between these rows.", pair)
