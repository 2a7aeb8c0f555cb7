"""The Lagrangian bound on one weighted sum of the members' trees and terms, in a region.

The trees are relaxed as in `trees.lagrangian`, where each column picks one interval. Here a column
picks an *option*: an interval together with one of its points, whose terms it gains. Options that
share an interval follow each other in one `Intervals`, with no test between them. On a straight
stretch the best point is an end or the nearest, whatever the weights and the price of distance. On
a curved one, an option is allowed *slop* for what the values between may gain.

Limits on distance and on the features changed are relaxed as in `trees.budget`.
"""

from typing import NamedTuple

import numpy as np

from suffice.engines.composite.formula import Formula, Ranges
from suffice.engines.composite.members import CURVED, HIGH, LOW, NEAR, Members
from suffice.engines.trees.budget import DISTANCE, SIZE, Budget
from suffice.engines.trees.lagrangian import (
    Dual,
    follow_subgradient,
    new_dual,
    solve_subproblems,
    update_multipliers,
)
from suffice.engines.trees.layout import (
    NO_TEST,
    Indices,
    Record,
    indices,
    record,
    signed,
    unsigned,
)
from suffice.engines.trees.region import (
    DEAD,
    Intervals,
    Restricted,
    Scratch,
    Subgrid,
    contract,
    list_intervals,
    new_intervals,
    new_restricted,
    new_scratch,
)
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import by_reference, inlined, kernel

FINDING, NEAREST, GREATEST = 0, 1, 2
"""What a search is for: any wanted row, the nearest, or the one that is highest at its one top."""

_UNITS = 2.0**32
"""What the weighted channels can reach at most. Margins are rounded up to whole units."""
TERM_ROOM = 64
"""Terms need no multipliers of their own, so they may reach this many times as far."""
_LEAST_NEED = -2 * TERM_ROOM * _UNITS
HIGHEST_PRICE = 2 * TERM_ROOM * _UNITS
_MOMENTUM = 0.4
_OVERSHOOT = 0.3
_PRICE_WEIGHT = 5.0
"""A resource's price affects all trees, so its subgradient is scaled up by this."""
_STATE = record(
    with_terms=np.bool_,
    is_line=np.bool_,
    scale=np.float64,
    rights=np.float64,
    bound=np.float64,
    lowest=np.float64,
    best=np.float64,
)


@by_reference
class Points(NamedTuple):
    """The three points of each cell of a box."""

    value: Floats
    terms: Floats
    bulge: Floats
    """For each cell, how far each term may stray from the straight line between two points."""
    moves: Bools
    """For each column, as are the next two: whether the ends of its cells count too."""
    slope: Floats
    fee: Floats
    """As a `Distance` has them, for the way from the nearest point to an end."""
    sizes: Floats
    """For each channel, how far it can reach, over `TERM_ROOM` for one of terms."""


@by_reference
class Problem(NamedTuple):
    """A goal in a box, and the region that the search has reached."""

    members: Members
    formula: Formula
    ranges: Ranges
    points: Points
    region: Subgrid
    budget: Budget
    """Unless the search is for the nearest row, its costs only say which cells are preferred."""
    counted: Floats
    """For each column, the share of the room for features that changing it takes."""
    start: Int32s
    """A cell within each column: the most promising row so far."""
    purpose: int


@by_reference
class Relaxation(NamedTuple):
    weights: Floats
    """For each channel."""
    trees: Indices
    """The root of each tree that has some weight."""
    restricted: Restricted
    runs: Intervals
    intervals: Intervals
    """The options, which are made from the `runs` and share their `left`."""
    end: Indices
    """For each option, as are the next four: which point of its cell it is."""
    terms: Floats
    gain: Floats
    slop: Floats
    share: Floats
    """Of the room for each resource."""
    dual: Dual
    scratch: Scratch
    price: Floats
    """For each resource, as is the next: its multiplier, for the whole room."""
    direction: Floats
    state: Record
    """`scale` is the units in a margin of 1. `bound` is the last, `lowest` the best bound, and
    `best` the greatest margin of a row within the budget."""


def new_relaxation(members: Members, n_channels: int, n_limited: int) -> Relaxation:
    layout, runs = members.layout, new_intervals(members.layout)
    size = len(runs.test) + 3 * int(members.has_terms[layout.cell_column].sum())
    options = new_intervals(layout)._replace(
        test=indices(size),
        sign=np.empty(size),
        top=indices(size),
        cell=indices(size),
        barred=np.empty(size),
        left=runs.left,
    )
    return Relaxation(
        weights=np.empty(n_channels),
        trees=indices(len(layout.roots)),
        restricted=new_restricted(layout),
        runs=runs,
        intervals=options,
        end=indices(size),
        terms=np.empty((size, n_channels - members.first_term)),
        gain=np.empty(size),
        slop=np.empty(size),
        share=np.empty((2, size)),
        dual=new_dual(layout, options),
        scratch=new_scratch(layout),
        price=np.zeros(n_limited),
        direction=np.zeros(n_limited),
        state=_STATE.copy(),
    )


@kernel
def restrict(problem: Problem, relaxation: Relaxation) -> None:
    """Take the trees and the terms of the channels that have weight, as the region leaves them."""
    members, restricted, weights = problem.members, relaxation.restricted, relaxation.weights
    n_roots = 0
    for tree, root in enumerate(members.layout.roots):
        weighs = False
        for channel in range(members.channel[root], members.channel[root] + members.width[tree]):
            weighs |= weights[channel] != 0
        if weighs:
            relaxation.trees[n_roots] = restricted.leaf_node[n_roots] = root
            restricted.leaf_slot[n_roots] = n_roots
            n_roots += 1
    contract(members.layout, problem.region, restricted, n_roots)
    relaxation.state.with_terms = False
    for channel in range(members.first_term, len(weights)):
        relaxation.state.with_terms |= weights[channel] != 0
    list_intervals(members.layout, problem.region, restricted, relaxation.runs, problem.start)
    _list_options(problem, relaxation)


@inlined
def _list_options(problem: Problem, relaxation: Relaxation) -> None:
    """Those of each column that has a fork or a term. The cheapest of its chosen run is chosen."""
    runs, options, first_cell = (
        relaxation.runs,
        relaxation.intervals,
        problem.members.layout.first_cell,
    )
    position = listed = count = 0
    for column in range(len(problem.start)):
        forks = listed < runs.size.columns and runs.column[listed] == column
        if not (forks or (relaxation.state.with_terms and problem.members.has_terms[column])):
            continue
        options.column[position], options.first[position] = column, count
        bottom, top = signed(first_cell[column]), signed(first_cell[column + 1]) - 1
        first, end = (
            (signed(runs.first[listed]), signed(runs.first[listed + 1])) if forks else (0, 1)
        )
        for run in range(first, end):
            floor, start = signed(runs.top[run + 1]) + 1 if run + 1 < end else bottom, count
            count, cheapest = _list_run(problem, relaxation, column, floor, top, count)
            if forks:
                options.test[start], options.sign[start] = runs.test[run], runs.sign[run]
            if not forks or run == runs.chosen[listed]:
                options.chosen[position] = cheapest
            top = floor - 1
        position, listed = position + 1, listed + forks
    options.first[position], options.size.columns = count, position


@inlined
def _list_run(
    problem: Problem, relaxation: Relaxation, column: int, cell: int, top: int, first: int
) -> tuple[int, int]:
    """List the options among some cells from `first` on. Gives their end, and the cheapest."""
    is_open, stretch = problem.region.open, problem.members.stretch
    options, count, cheapest = relaxation.intervals, first, first
    with_terms = relaxation.state.with_terms and problem.members.has_terms[column]
    while cell <= top:
        lowest = nearest = cell
        cell += 1
        if not is_open[lowest]:
            continue
        while cell <= top and (
            not with_terms or (is_open[cell] and stretch[cell] == stretch[lowest] != CURVED)
        ):
            if is_open[cell] and _is_cheaper(problem, column, cell, nearest):
                nearest = cell
            cell += 1
        _add_option(problem, relaxation, column, nearest, NEAR, count, count)
        if count == first or _is_cheaper(problem, column, nearest, signed(options.cell[cheapest])):
            cheapest = count
        anchor, count = count, count + 1
        if with_terms and problem.points.moves[column]:
            value = problem.points.value
            if value[lowest, LOW] < value[nearest, NEAR]:
                count += _add_option(problem, relaxation, column, lowest, LOW, anchor, count)
            if value[cell - 1, HIGH] > value[nearest, NEAR]:
                count += _add_option(problem, relaxation, column, cell - 1, HIGH, anchor, count)
    if count == first:
        options.cell[first], options.barred[first], relaxation.end[first] = 0, -np.inf, NEAR
        relaxation.share[DISTANCE, first] = relaxation.share[SIZE, first] = 0.0
        count += 1
    for option in range(first, count):
        options.test[option], options.sign[option], options.top[option] = NO_TEST, 0.0, top
    return count, cheapest


@inlined
def _is_cheaper(problem: Problem, column: int, cell: int, other: int) -> bool:
    costs = problem.budget.costs
    return bool(costs.distance[cell] < costs.distance[other] or cell == costs.own[column])


@inlined
def beyond_nearest(problem: Problem, column: int, cell: int, end: int) -> float:
    """What a point of a cell costs more than the nearest."""
    points = problem.points
    if end == NEAR:
        return 0.0
    way = abs(points.value[cell, end] - points.value[cell, NEAR])
    leaves = cell == problem.budget.costs.own[column]
    return float(points.slope[column] * way + points.fee[column] * leaves)


@kernel
def _add_option(
    problem: Problem, relaxation: Relaxation, column: int, cell: int, end: int, anchor: int, at: int
) -> bool:
    """False if it changes a feature too many. `anchor` is the nearest option of its stretch.

    An end that lies too far is drawn in along its stretch, until it takes just the whole room.
    """
    budget, share, terms = problem.budget, relaxation.share, relaxation.terms
    relaxation.intervals.cell[at], relaxation.intervals.barred[at] = cell, 0.0
    relaxation.end[at], reach = end, 1.0
    if problem.purpose == NEAREST:
        costs = budget.costs
        cheapest = problem.members.layout.first_cell[column] + budget.cheapest[column]
        extra = costs.distance[cell] - costs.distance[cheapest]
        extra = (extra + beyond_nearest(problem, column, cell, end)) / budget.room[DISTANCE]
        if extra > 1 and end != NEAR and problem.members.stretch[cell] != CURVED:
            reach = (1 - share[DISTANCE, anchor]) / (extra - share[DISTANCE, anchor])
        share[DISTANCE, at] = min(extra, 1.0)
        share[SIZE, at] = problem.counted[column] * (cell != costs.own[column] or end != NEAR)
        if share[SIZE, at] > 1 and end != NEAR:
            return False
    for k in range(terms.shape[1]):
        term = problem.points.terms[cell, end, k]
        terms[at, k] = term if reach == 1 else reach * term + (1 - reach) * terms[anchor, k]
    return True


@kernel
def span_channels(problem: Problem, relaxation: Relaxation, least: Floats, most: Floats) -> bool:
    """The range of each channel, if each tree and each column is on its own. False if empty."""
    members, restricted, options = problem.members, relaxation.restricted, relaxation.intervals
    low, high, n_roots = relaxation.dual.net, relaxation.dual.actual, restricted.size.roots
    for channel in range(len(least)):
        least[channel] = most[channel] = 0.0
    for k in range(members.values.shape[1]):
        for leaf in range(restricted.size.leaves):
            node, slot = restricted.leaf_node[leaf], restricted.leaf_slot[leaf]
            dead, value = problem.region.dead[node], members.values[node, k]
            low[slot], high[slot] = (np.inf, -np.inf) if dead else (value, value)
        for back in range(restricted.size.forks):
            fork = unsigned(restricted.size.forks - 1 - back)
            left, slot = n_roots + 2 * fork, restricted.slot[fork]
            low[slot], high[slot] = min(low[left], low[left + 1]), max(high[left], high[left + 1])
        for root in range(n_roots):
            if low[root] > high[root]:
                return False
            channel = min(members.channel[relaxation.trees[root]] + k, len(least) - 1)
            least[channel] += low[root]
            most[channel] += high[root]
    for k in range(relaxation.terms.shape[1] * relaxation.state.with_terms):
        for position in range(options.size.columns):
            lowest, highest = span_term(relaxation, position, k)
            least[members.first_term + k] += lowest
            most[members.first_term + k] += highest
    return True


@kernel
def span_term(relaxation: Relaxation, position: int, k: int) -> tuple[float, float]:
    """The range of one channel's term in the column at a position."""
    options, lowest, highest = relaxation.intervals, np.inf, -np.inf
    for option in range(options.first[position], options.first[position + 1]):
        if options.barred[option] > -np.inf:
            lowest = min(lowest, relaxation.terms[option, k])
            highest = max(highest, relaxation.terms[option, k])
    return lowest, highest


@kernel
def weigh(problem: Problem, relaxation: Relaxation, level: float) -> None:
    """Give the leaves and the options their margins, of which a wanted row needs `level` in all."""
    members, restricted, weights = problem.members, relaxation.restricted, relaxation.weights
    reach = 0.0
    for channel in range(len(weights)):
        reach += abs(weights[channel]) * problem.points.sizes[channel]
    scale = relaxation.state.scale = _UNITS / reach if reach > 2.0**-900 else 1.0
    restricted.size.need = max(np.floor(level * scale) - 1, _LEAST_NEED)
    for leaf in range(restricted.size.leaves):
        node, slot, margin = restricted.leaf_node[leaf], restricted.leaf_slot[leaf], 0.0
        for k in range(members.values.shape[1]):
            channel = min(members.channel[node] + k, len(weights) - 1)
            margin += weights[channel] * members.values[node, k]
        margin = DEAD if problem.region.dead[node] else np.ceil(margin * scale)
        restricted.margin[slot] = relaxation.dual.actual[slot] = margin
    options = relaxation.intervals
    for position in range(options.size.columns):
        column = options.column[position]
        with_terms = relaxation.state.with_terms and members.has_terms[column]
        for option in range(options.first[position], options.first[position + 1]):
            relaxation.gain[option] = relaxation.slop[option] = 0.0
            if options.barred[option] > -np.inf:
                if with_terms:
                    _weigh_option(problem, relaxation, option, problem.points.moves[column])
                options.barred[option] = relaxation.gain[option]


@inlined
def _weigh_option(problem: Problem, relaxation: Relaxation, option: int, moves: bool) -> None:
    cell, terms = relaxation.intervals.cell[option], problem.points.terms
    curved = moves and problem.members.stretch[cell] == CURVED
    gain = at_low = at_high = utmost = bulge = 0.0
    for k in range(terms.shape[2]):
        weight = relaxation.weights[problem.members.first_term + k] * relaxation.state.scale
        gain += weight * relaxation.terms[option, k]
        if curved:
            low, high = weight * terms[cell, LOW, k], weight * terms[cell, HIGH, k]
            at_low, at_high, utmost = at_low + low, at_high + high, utmost + max(low, high)
            bulge += abs(weight) * problem.points.bulge[cell, k]
    if problem.purpose != NEAREST:  # Terms that all move one way are greatest at an end.
        bulge = min(bulge, utmost - max(at_low, at_high))
    relaxation.gain[option], relaxation.slop[option] = np.ceil(gain), np.ceil(bulge)


@kernel
def solve(relaxation: Relaxation, weight: float) -> tuple[float, float]:
    """Let each tree and each column pick its best. Gives the bound, and the margin of that row."""
    options, worth = relaxation.intervals, 0.0
    for option in range(options.first[options.size.columns]):
        charge = 0.0
        for resource in range(len(relaxation.price)):
            charge += relaxation.price[resource] * relaxation.share[resource, option]
        if options.barred[option] > -np.inf:
            gain = relaxation.gain[option] + relaxation.slop[option]
            options.barred[option] = gain - np.floor(charge)
    for price in relaxation.price:
        worth += price
    total, margin = solve_subproblems(relaxation.restricted, options, relaxation.dual, weight)
    bound = total + relaxation.state.rights + np.ceil(worth)
    return bound, margin + of_chosen(options, relaxation.gain)


@kernel
def of_chosen(options: Intervals, values: Floats) -> float:
    """The sum of a value of each option, over those chosen."""
    total = 0.0
    for position in range(options.size.columns):
        total += values[options.chosen[position]]
    return total


@inlined
def is_affordable(relaxation: Relaxation) -> bool:
    """Whether the chosen options fit in the room."""
    fits = True
    for resource in range(len(relaxation.price)):
        fits &= of_chosen(relaxation.intervals, relaxation.share[resource]) < 1
    return fits


@kernel
def take_step(problem: Problem, relaxation: Relaxation, excess: float) -> None:
    """Polyak's step: one that would lower the bound by `excess`, if it fell at an even rate."""
    restricted, options, direction = (
        relaxation.restricted,
        relaxation.intervals,
        relaxation.direction,
    )
    length = follow_subgradient(restricted, options, relaxation.dual, _MOMENTUM)
    for resource in range(len(direction)):
        overspent = of_chosen(options, relaxation.share[resource]) - 1
        moving = _MOMENTUM * direction[resource] + _PRICE_WEIGHT * overspent
        direction[resource] = moving * ((moving > 0) | (relaxation.price[resource] > 1))
        length += direction[resource] ** 2
    step = (excess + _OVERSHOOT) / max(length, 1.0)
    ceiling = min(_UNITS, 2.0**50 // len(problem.members.layout.test))
    relaxation.state.rights = update_multipliers(restricted, relaxation.dual, step, ceiling)
    for resource in range(len(direction)):
        before = relaxation.price[resource]
        moved = before + step * _PRICE_WEIGHT * direction[resource]
        relaxation.price[resource] = min(max(moved, before / 2), HIGHEST_PRICE)
