"""Closed forms for a linear model, whose score is a sum of one term for each column.

Preprocessing makes a term piecewise, and it is monotone on each piece. So the ends of the pieces
are the only values that need to be tried.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from suffice.checker.grid import Support
from suffice.checker.instance import Instance, Members, of_features
from suffice.checker.programs.segments import pieces_of
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.distributions.base import FittedDistribution
from suffice.models.layers import NO_PIECE
from suffice.models.network import Network
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet

_LAST_BITS = 4


def corners(form: Network, region: Domain) -> Domain | None:
    """A region's corners, if they are few. Classes are convex, so the corners decide for all."""
    box, grouped = [], region.features.columns_of(region.combinations)
    for at, (column, values) in enumerate(zip(region.schema.columns, region.box, strict=True)):
        if column.kind == "category" or at in grouped:
            box.append(values)
        else:
            ends = _ends(column, values, pieces_of(form, at))
            box.append(ValueSet.of([*ends, *[math.nan] * values.missing]))
    found = replace(region, box=tuple(box), constraints=())
    return found if found.enumerable else None


def violating_pair(
    query: Query[Context], at: int, weights: Floats, member: Network | None = None
) -> Floats | None:
    """Two rows between which column `at` rises and a weighted sum of scores falls, if there are."""
    case = of_features(query).extended(query.schema)
    if (read := case.input_of(at)) is None:
        return None
    form = member or cast(Network, case.form)
    first = form.first
    ends = np.unique(_ends(query.schema.columns[at], query.domain.box[at], pieces_of(form, read)))
    rows = np.tile(case.reference, (len(ends), 1))
    rows[:, at] = ends
    located = first.locate(case.model_rows(rows))
    pieces, positions = located[0][:, read], located[1][:, read]
    sums = first.offset[pieces] @ weights + first.slope[pieces] @ weights * positions
    errors = first.offset_error[pieces] + first.slope_error[pieces] * np.abs(positions)[:, None]
    error = 2 * (errors + _LAST_BITS * np.finfo(np.float64).eps * abs(first.bias)) @ abs(weights)
    sums[pieces == NO_PIECE] = np.nan
    for second in np.flatnonzero(~(np.maximum.accumulate(sums - error) <= sums + error))[:1]:
        return rows[[(sums - error)[: second + 1].argmax(), second], : len(query.domain.box)]
    return None


def residual_variance(
    instance: Instance,
    fitted: FittedDistribution,
    supports: Sequence[Support],
    scores: Callable[[Floats], Floats],
    active: Members,
) -> Callable[[Members], float]:
    """With independent features, it is the sum of the variances of the terms that are not kept."""
    variances = {}
    for feature, (values, probabilities) in enumerate(supports):
        rows = np.tile(instance.reference, (len(values), 1))
        rows[:, fitted.features.columns[feature]] = values
        moves = scores(rows)[:, 0]
        moves -= moves[0]
        variances[feature] = float((moves - moves @ probabilities) ** 2 @ probabilities)
    return lambda kept: math.fsum(variances[feature] for feature in variances.keys() - kept)


def _ends(column: Column, values: ValueSet, pieces: Iterable[ValueSet]) -> Floats:
    return np.ravel([span for piece in pieces for span in column.tightened(values & piece).spans])
