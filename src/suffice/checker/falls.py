"""Proves again that a score never moves the wrong way as a column rises."""

import math
from typing import cast

import numpy as np

from suffice.checker import instance
from suffice.checker.enumeration import ProductGrid
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.program import MixedProgram, combined, minus
from suffice.checker.solving import extended_region
from suffice.checker.trees import TreesEncoding
from suffice.context.context import Context
from suffice.context.trend import Trend
from suffice.models.network import Network
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats
from suffice.runtime.threads import blocks
from suffice.schema.valueset import ValueSet

_ROUNDINGS = 4.0
_ROUNDING = 2e-6
_POINTS_AT_ONCE = 20_000
_NO_CUTS = np.empty(0)


def check_trend(terms: Trend[Context]) -> None:
    """Raises unless it is proved."""
    form, rows = terms.query.context.form.on_inputs, terms.query.context.data[:1000].copy()
    doubt = None
    for weights in () if terms.margins is None else terms.margins:
        doubt = (falling_pair if isinstance(form, Trees) else _linear_fall)(terms, weights)
        if doubt is not None:
            break
    if terms.margins is not None and doubt is None:
        return None
    if terms.query.domain.enumerable:
        return _enumerate(terms)
    if doubt is not None:
        pairs = np.stack([np.vstack([one, rows]) for one in doubt], axis=1)
        pairs[..., terms.column] = doubt[:, terms.column]
        inside = [terms.query.domain.has_each(f, pairs[:, 0]) for f in terms.query.units.all]
        _refute(terms, pairs[np.all(inside, axis=0)])
    raise UncheckedError("No two rows were found that refute it, and no proof either.")


def falling_pair(terms: Trend[Context], weights: Floats) -> Floats | None:
    """Two copies of the trees in one program, which leaves constraints out."""
    query, at = terms.query, terms.column
    case, region = instance.of_features(query).extended(query.schema), extended_region(query.domain)
    trees, unit = cast(Trees, case.form), int(region.features.of_column[at])
    if (read := case.input_of(at)) is None or _is_rising_at_each_node(trees, read, weights):
        return None
    present = region.box[at] & ValueSet.between(-math.inf, math.inf)
    region = region.within((*region.box[:at], present, *region.box[at + 1 :]))
    program = MixedProgram(query.deadline)
    encoding = TreesEncoding(program, case, count_changes=False)
    lower = [encoding.unknown(region, feature, _NO_CUTS) for feature in range(len(region.features))]
    higher = [*lower[:unit], encoding.unknown(region, unit, _NO_CUTS), *lower[unit + 1 :]]
    places = np.arange(len(lower[unit].points))
    for place in places:
        steps = (copy[unit].choice.among(places > place) for copy in (higher, lower))
        program.require(minus(*steps), low=0.0)
    fall = minus(encoding.score(lower, weights), encoding.score(higher, weights))
    least = _ROUNDINGS * trees.rounding_error / trees.score_bound + 10 * program.tolerance
    program.require(combined([(1 / trees.score_bound, fall)]), low=least)
    if (solution := program.minimise({})) is None:
        return None
    order = np.argsort(np.concatenate(region.features.columns))
    pair = [np.concatenate([u.value(solution) for u in copy])[order] for copy in (lower, higher)]
    return np.array(pair)[:, : len(query.domain.box)]


def _is_rising_at_each_node(trees: Trees, column: int, weights: Floats) -> bool:
    """As a monotone constraint leaves it: no leaf on the left is above one on the right."""
    splits, vote, rising = trees.splits, trees.vote, True
    for root, first in zip(splits.roots.tolist(), vote.first_score.tolist(), strict=True):
        nodes, ends = [root], {}
        for node in nodes:
            nodes += [] if splits.column[node] == LEAF else [splits.left[node], splits.right[node]]
        for node in reversed(nodes):
            if splits.column[node] == LEAF:
                ends[node] = (
                    vote.values[node] @ weights[first : first + vote.values.shape[1]],
                ) * 2
                continue
            left, right = ends[splits.left[node]], ends[splits.right[node]]
            ends[node] = min(left[0], right[0]), max(left[1], right[1])
            rising &= splits.column[node] != column or (
                splits.set_index[node] < 0 and left[1] <= right[0]
            )
        if not rising:
            return False
    return True


def _linear_fall(terms: Trend[Context], weights: Floats) -> Floats | None:
    """A column's part of the score is monotone within each piece, so the ends of those tell."""
    query, at = terms.query, terms.column
    case = instance.of_features(query).extended(query.schema)
    if (read := case.input_of(at)) is None:
        return None
    network, column = cast(Network, case.form), query.schema.columns[at]
    pieces = slice(*network.first.first_piece[read : read + 2])
    ranges = map(ValueSet.between, network.first.low[pieces], network.first.high[pieces])
    ends = np.unique(
        [s for piece in ranges for s in column.tightened(query.domain.box[at] & piece).spans]
    )
    rows = np.tile(case.reference, (len(ends), 1))
    rows[:, at] = ends
    scores, errors = network.scores(case.model_rows(rows))
    sums, doubt = scores @ weights, 2 * errors @ np.abs(weights)
    falls = np.triu(~((sums - doubt)[:, None] <= sums + doubt), 1)
    return rows[np.argwhere(falls)[0], : len(query.domain.box)] if falls.any() else None


def _enumerate(terms: Trend[Context]) -> None:
    domain, unit = terms.query.domain, int(terms.query.domain.features.of_column[terms.column])
    values = [domain.values(feature) for feature in range(len(domain.features))]
    values[unit] = values[unit][~np.isnan(values[unit][:, 0])]
    grid = ProductGrid(domain.features, values)
    lines = grid.lines(domain.features.all - {unit})
    for block in blocks(len(lines), _POINTS_AT_ONCE // max(len(values[unit]), 1) + 1):
        terms.query.deadline.check()
        _refute(terms, grid.rows(lines[block].ravel()).reshape(*lines[block].shape, -1))


def _refute(terms: Trend[Context], lines: Floats) -> None:
    """The rows of each line differ only in the column, which rises along it."""
    rows = lines.reshape(-1, lines.shape[2])
    scores: Floats = np.full(len(rows), np.nan)
    occurs = terms.query.domain.can_occur(rows)
    if occurs.any():
        scores[occurs] = terms.scores(rows[occurs]) * (1 if terms.increasing else -1)
    scores = scores.reshape(lines.shape[:2])
    allowed = _ROUNDING * np.fmax.reduce(np.abs(scores), axis=1, keepdims=True)
    for line, second in np.argwhere(np.fmax.accumulate(scores, axis=1) - scores > allowed)[:1]:
        pair = lines[line, [np.nanargmax(scores[line, :second]), second]]
        raise RefutedError("The score moves the wrong way between these rows.", pair)
