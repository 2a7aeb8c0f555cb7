"""The Lagrangian bound under two knapsack constraints: on distance, and on features changed.

The cheapest row of a region uses some of each resource. What is left is the *room*, and any other
cell uses a *share* of it, so the shares of a row within the budget sum to less than 1.

Each constraint is relaxed with one more multiplier. An interval is charged the multiplier times its
share, and the bound gains the whole multiplier, which is more than any row within the budget is
charged. Charges are rounded down to whole numbers, so the bound stays exact.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suffice.engines.trees.lagrangian import (
    Dual,
    follow_subgradient,
    load_multipliers,
    save_multipliers,
    solve_subproblems,
    update_multipliers,
)
from suffice.engines.trees.layout import Record, SplitLayout, record, signed
from suffice.engines.trees.region import Intervals, Restricted, Subgrid, close_cell
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined, kernel
from suffice.schema.distance import Distance

DISTANCE, SIZE = 0, 1
_HAIR = 1e-6
"""Added to the room for features, whose limit is inclusive, to make it strict."""
_STATE = record(limit=np.float64, found=np.bool_)

_FIRST_ROUNDS, _LATER_ROUNDS = 30, 14
_MOMENTUM = 0.4
_FIRST_RATE, _SLOWING = 2.0, 0.8
_OVERSHOOT = 0.3
_WEIGHT = 15.0
"""A resource's multiplier affects all trees, so its subgradient is scaled up by this."""
_HIGHEST = 2.0**36
"""Above any margin, and low enough for exact sums of charges."""


@by_reference
class Costs(NamedTuple):
    """A distance, as kernels read it."""

    distance: Floats
    """For each cell; infinite outside the box."""
    own: Ints
    """For each column, as are the next two: the cell in which it is unchanged, or -1."""
    owner: Ints
    """Its feature, numbered below the number of columns; -1 if its change does not count."""
    part: Floats
    """The reciprocal of its feature's number of columns, so that a feature counts at most once."""
    size: int
    """The most features that may change."""


@by_reference
class Budget(NamedTuple):
    costs: Costs
    cheapest: Int32s
    """The cheapest open cell within each column."""
    nearest: Int32s
    """The cells of the nearest row found."""
    changed: Bools
    """For each feature, whether the point last given to `spending` changes it."""
    room: Floats
    """For each resource, as are the next four."""
    share: Floats
    """A value for each interval."""
    multiplier: Floats
    """In margin, for the whole room. Only resources that are limited have one."""
    direction: Floats
    saved: Floats
    """For warm starts: the last multiplier, per unit of the resource."""
    state: Record
    """A row must be nearer than `limit`. `found` tells whether the last call found one."""


def costs_of(
    distance: Distance, layout: SplitLayout, cells: Bools, values: Floats, own: Ints
) -> Costs:
    """The costs of the open `cells`, which stand for these `values`."""
    cell_column = layout.cell_column
    by_cell = replace(
        distance,
        row=distance.row[cell_column],
        slope=distance.slope[cell_column],
        fee=distance.fee[cell_column],
        gap=distance.gap[cell_column],
    )
    _, features, widths = np.unique(distance.owner, return_inverse=True, return_counts=True)
    owner = np.where(distance.owner >= 0, features, -1)
    size = len(own) if distance.size is None else min(int(distance.size), len(own))
    return Costs(
        np.where(cells, by_cell.terms(values), np.inf), own, owner, 1 / widths[features], size
    )


def cheapest_cells(costs: Costs, layout: SplitLayout) -> Ints:
    """One of each column. In a tie, the column stays unchanged."""
    starts = layout.first_cell[:-1]
    least = np.minimum.reduceat(costs.distance, starts)
    tied = np.flatnonzero(costs.distance == least[layout.cell_column])
    return np.where(costs.own >= 0, costs.own, tied[np.searchsorted(tied, starts)])


def new_budget(costs: Costs, intervals: Intervals) -> Budget:
    n_columns = len(costs.own)
    n_limited = 1 + (costs.size < n_columns)
    return Budget(
        costs=costs,
        cheapest=np.empty(n_columns, dtype=np.int32),
        nearest=np.empty(n_columns, dtype=np.int32),
        changed=np.empty(n_columns, dtype=np.bool_),
        room=np.empty(2),
        share=np.empty((2, len(intervals.test))),
        multiplier=np.empty(n_limited),
        direction=np.empty(n_limited),
        saved=np.zeros(n_limited),
        state=_STATE.copy(),
    )


@kernel
def spending(layout: SplitLayout, budget: Budget, point: Int32s) -> tuple[float, int]:
    """The distance of a point, and how many more features it could change."""
    costs, distance, spare = budget.costs, 0.0, budget.costs.size
    for feature in range(len(point)):
        budget.changed[feature] = False
    for column in range(len(point)):
        cell = layout.first_cell[column] + point[column]
        distance += costs.distance[cell]
        if cell != costs.own[column] and would_count(budget, column):
            budget.changed[costs.owner[column]] = True
            spare -= 1
    return distance, spare


@kernel
def chosen_spending(
    layout: SplitLayout, intervals: Intervals, budget: Budget, point: Int32s
) -> tuple[float, int]:
    """Make `point` the cheapest row of the chosen intervals, and give its `spending`."""
    for column in range(len(point)):
        point[column] = budget.cheapest[column]
    for position in range(intervals.size.columns):
        column = intervals.column[position]
        point[column] = intervals.cell[intervals.chosen[position]] - layout.first_cell[column]
    return spending(layout, budget, point)


@kernel
def close_costly_cells(layout: SplitLayout, region: Subgrid, budget: Budget) -> bool:
    """Compute the room, and close the cells that alone exceed it. False if there is no room."""
    costs, first_cell = budget.costs, layout.first_cell
    for column in range(len(costs.own)):
        first, end = signed(first_cell[column]), signed(first_cell[column + 1])
        budget.cheapest[column] = cheapest_cell(region, costs, column, first, end) - first
    distance, spare = spending(layout, budget, budget.cheapest)
    room = budget.state.limit - distance
    if room <= 0 or spare < 0:
        return False
    budget.room[DISTANCE], budget.room[SIZE] = room, spare + _HAIR
    for column in range(len(costs.own)):
        cheapest = first_cell[column] + budget.cheapest[column]
        least, fixed = costs.distance[cheapest], spare == 0 and would_count(budget, column)
        for cell in range(first_cell[column], first_cell[column + 1]):
            if costs.distance[cell] - least >= room or (fixed and cell != cheapest):
                close_cell(region, column, cell)
    return True


@kernel
def share_room(layout: SplitLayout, region: Subgrid, intervals: Intervals, budget: Budget) -> None:
    """After `close_costly_cells`, give each interval its cheapest cell and that cell's shares."""
    costs, share = budget.costs, budget.share
    for position in range(intervals.size.columns):
        column, first = signed(intervals.column[position]), intervals.first[position]
        floor = signed(layout.first_cell[column])
        least = costs.distance[floor + budget.cheapest[column]]
        part = costs.part[column] * would_count(budget, column) / budget.room[SIZE]
        for interval in range(intervals.first[position + 1] - 1, first - 1, -1):
            end = signed(intervals.top[interval]) + 1
            share[DISTANCE, interval] = share[SIZE, interval] = 0.0
            if intervals.barred[interval] == 0:
                cell = intervals.cell[interval] = cheapest_cell(region, costs, column, floor, end)
                share[DISTANCE, interval] = (costs.distance[cell] - least) / budget.room[DISTANCE]
                share[SIZE, interval] = part * (cell != costs.own[column])
            floor = end


@kernel
def cheapest_cell(region: Subgrid, costs: Costs, column: int, first: int, end: int) -> int:
    """Among some cells of a column, one of which is open. In a tie, the column stays unchanged."""
    cheapest, least = costs.own[column], np.inf
    if first <= cheapest < end and region.open[cheapest]:
        return signed(cheapest)
    for cell in range(first, end):
        if region.open[cell] and costs.distance[cell] < least:
            cheapest, least = cell, costs.distance[cell]
    return signed(cheapest)


@inlined
def would_count(budget: Budget, column: int) -> bool:
    """Whether changing the column would change one more feature."""
    owner = budget.costs.owner[column]
    return bool(owner >= 0 and not budget.changed[owner])


@kernel
def bound_within(
    layout: SplitLayout,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    budget: Budget,
    point: Int32s,
    ceiling: float,
    first: bool,
) -> tuple[bool, float, int]:
    """`bound_node` within the budget: whether `point` is now a candidate, the slack, the passes.

    A candidate is within the budget and has the margin needed.
    """
    need, rights = restricted.size.need, load_multipliers(restricted, intervals, dual)
    for resource in range(len(budget.saved)):
        budget.multiplier[resource] = min(budget.saved[resource] * budget.room[resource], _HIGHEST)
        budget.direction[resource] = 0.0
    rounds = _FIRST_ROUNDS if first else _LATER_ROUNDS
    rate, lowest, slack, found, passes = _FIRST_RATE, np.inf, 0.0, False, 0
    for turn in range(1, rounds + 1):
        worth = _charge_intervals(intervals, budget)
        total, margin = solve_subproblems(restricted, intervals, dual, float(turn))
        slack, passes = total + rights + worth - need, passes + 2
        distance, spare = chosen_spending(layout, intervals, budget, point)
        found = margin >= need and distance < budget.state.limit and spare >= 0
        if slack < 0 or found or turn == rounds:
            break
        if slack >= lowest:
            rate *= _SLOWING
        lowest = min(lowest, slack)
        length = follow_subgradient(restricted, intervals, dual, _MOMENTUM)
        length += _follow_overspending(intervals, budget)
        step = rate * (slack + _OVERSHOOT) / max(length, 1.0)
        rights = update_multipliers(restricted, dual, step, ceiling)
        for resource in range(len(budget.saved)):
            before = budget.multiplier[resource]
            moved = before + step * _WEIGHT * budget.direction[resource]
            budget.multiplier[resource] = min(max(moved, before / 2), _HIGHEST)
    save_multipliers(restricted, dual)
    for resource in range(len(budget.saved)):
        budget.saved[resource] = budget.multiplier[resource] / budget.room[resource]
    return found, slack, passes


@inlined
def _charge_intervals(intervals: Intervals, budget: Budget) -> float:
    """Put the charges in `barred`. Returns the sum of the multipliers, rounded up."""
    for interval in range(intervals.first[intervals.size.columns]):
        charge = 0.0
        for resource in range(len(budget.multiplier)):
            charge += budget.multiplier[resource] * budget.share[resource, interval]
        if intervals.barred[interval] > -np.inf:
            intervals.barred[interval] = -np.floor(charge)
    worth = 0.0
    for multiplier in budget.multiplier:
        worth += multiplier
    return float(np.ceil(worth))


@inlined
def _follow_overspending(intervals: Intervals, budget: Budget) -> float:
    """Add each resource's subgradient to its direction. Returns their squared norm."""
    length = 0.0
    for resource in range(len(budget.multiplier)):
        excess = -1.0
        for position in range(intervals.size.columns):
            excess += budget.share[resource, intervals.chosen[position]]
        direction = _MOMENTUM * budget.direction[resource] + _WEIGHT * excess
        direction *= (direction > 0) | (budget.multiplier[resource] > 1)
        budget.direction[resource] = direction
        length += direction * direction
    return length
