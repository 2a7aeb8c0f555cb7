"""The closed form for a linear model, where each column adds to a class's margin on its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.layers import FirstLayer
from suffice.oracles.network.region import InputRegion, Point
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.program import Program

_SOLVER_SLACK = 1e-7


class MarginTerms(NamedTuple):
    """The most that each column of a region adds to each rival's margin: a row for each column.

    The bias is the last row. Whatever the rounding, no row of the region has a margin above the sum
    of `high`, and some row has a margin of at least the sum of `low`.
    """

    low: Floats
    high: Floats

    @classmethod
    def of(
        cls, first: FirstLayer, region: InputRegion, rivals: Sequence[int], other: int
    ) -> MarginTerms:
        margin, error = _at_ends(first, region, rivals, other)
        starts = np.flatnonzero(np.diff(region.column, prepend=-1))
        bias = first.bias[list(rivals)] - first.bias[other]
        bias_error = first.bias_error[list(rivals)] + first.bias_error[other]
        low, high = (np.maximum.reduceat((margin + e).max(axis=0), starts) for e in (-error, error))
        return cls(np.vstack([low, bias - bias_error]), np.vstack([high, bias + bias_error]))


def best_corner(first: FirstLayer, region: InputRegion, rival: int, other: int) -> Point:
    """The point at which `MarginTerms.low` is reached."""
    margin, error = _at_ends(first, region, [rival], other)
    sure = (margin - error)[..., 0]
    order = np.lexsort((-sure.max(axis=0), region.column))
    option = order[np.diff(region.column, prepend=-1) > 0]
    return Point(option, np.where(sure[0] >= sure[1], region.start, region.stop)[option])


def _at_ends(
    first: FirstLayer, region: InputRegion, rivals: Sequence[int], other: int
) -> tuple[Floats, Floats]:
    """The margins and their errors, by end, option and rival."""
    ends, piece = np.array([region.start, region.stop])[..., None], region.piece
    scores = first.offset[piece] + first.slope[piece] * ends
    errors = first.offset_error[piece] + first.slope_error[piece] * np.abs(ends)
    return (
        scores[..., list(rivals)] - scores[..., [other]],
        errors[..., list(rivals)] + errors[..., [other]],
    )


def cheapest_cover(
    gains: Floats, needs: Floats, costs: Floats, allowed: Subset, deadline: Deadline
) -> Subset | None:
    """The cheapest allowed rows of `gains` that add up to `needs` in every column.

    The choice may fall short by a hair, so it is to be checked; but no cheaper one is enough.
    """
    units, wanted = np.array(sorted(allowed), dtype=np.int64), needs > 0
    if not wanted.any():
        return frozenset()
    shares = np.minimum(gains[units][:, wanted] / needs[wanted], 1.0)
    if shares.shape[1] == 1 and len(set(costs[units].tolist())) <= 1:
        order = np.argsort(-shares[:, 0], kind="stable")
        count = int(np.searchsorted(np.cumsum(shares[order, 0]), 1 - _SOLVER_SLACK)) + 1
        return frozenset(units[order[:count]].tolist()) if count <= len(units) else None
    program = Program(costs, allowed)
    for column in shares.T:
        program.require(units.tolist(), np.maximum(column, _SOLVER_SLACK / 10), 1 - _SOLVER_SLACK)
    solution = program.solve(deadline)
    return solution.members if solution.optimal else None
