"""Simulated annealing, for the rows that the branch and bound is slow to come upon.

On a large model, a depth-first search can spend most of its time on a part of the box that has no
wanted row, while another part has one. So a search that takes long is joined by this heuristic. It
proves nothing: it only hands the search a row.

Each step redraws one column, with each interval as likely as its margin and the temperature make
it (Gibbs sampling). One walk of the trees whose paths test that column gives all those margins.
"""

import math
from typing import NamedTuple

import numpy as np

from suffice.engines.trees.budget import DISTANCE, SIZE, Budget, close_costly_cells, share_room
from suffice.engines.trees.layout import Indices, Record, indices, record, unsigned
from suffice.engines.trees.region import (
    Intervals,
    Restricted,
    Subgrid,
    choose,
    list_intervals,
    new_region,
    refresh_sides,
    restrict_trees,
    undo,
)
from suffice.engines.trees.search import Model, Search, classify, root_cells
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import borrowing, by_reference, inlined

PATIENCE, _BUDGETED_PATIENCE = 500_000, 8_000_000
"""The work that a search does alone: about that of one cooling on a large model."""
_SHARE, _EVEN_AT = 0.3, 10_000_000
"""Annealing gets this share of a search's work, but no more than its geometric mean with this."""
_SWEEPS, _BUDGETED_SWEEPS = 20, 100
_HOT, _BUDGETED_HOT, _COLD = 0.3, 0.7, 0.02
"""Temperatures, as shares of the mean difference in margin between the two sides of a fork."""
_FIRST_PRICE, _DRIFT = 100.0, 0.5
"""The price of a whole resource, in the same unit, and by what share it can change in a sweep."""
_DISCOUNT = 0.3
"""On margin beyond what is needed. Were it worthless, no large move could replace small ones."""

_NONE = 2**31
_NOISE = np.random.default_rng(0).gumbel(size=2**14)
"""The interval whose score is greatest with this noise added is a draw from the Gibbs law."""
_STATE = record(
    margin=np.float64, nearest=np.float64, found=np.bool_, work=np.int64, seed=np.uint32
)


class Annealer:
    """Takes turns with one search, from the moment that it is made. It borrows its buffers."""

    def __init__(self, model: Model, search: Search, budget: Budget | None = None) -> None:
        self._model, self._search, self._budget = model, search, budget
        self._start, self._spent = int(search.state["work"]), 0

    def assist(self, deadline: Deadline) -> None:
        """If a row is found, send the search back to its root, where it takes that row at once."""
        if (point := self.find(deadline)) is not None:
            undo(self._model.layout, self._search.region, 0)
            self._search.state["depth"], self._search.point[:] = 0, point

    def find(self, deadline: Deadline) -> Int32s | None:
        """The cells of a wanted row, if its turn has come and it finds one."""
        model, search = self._model, self._search
        searched = int(search.state["work"]) - self._start
        due = min(_SHARE * searched, math.sqrt(_EVEN_AT * searched))
        patience = PATIENCE if self._budget is None else _BUDGETED_PATIENCE
        if searched < patience or self._spent > due or (chain := self._chain()) is None:
            return None
        self._cool(chain, deadline)
        if not chain.state["found"]:
            return None
        point = (search.point if self._budget is None else self._budget.cheapest).copy()
        columns = search.intervals.column[: len(chain.best)]
        point[columns] = search.intervals.cell[chain.best] - model.layout.first_cell[columns]
        winner = classify(model, point, search.leaves, search.scores)
        return point if search.wanted[winner] else None

    def _chain(self) -> "Chain | None":
        """One over the whole box, which starts where the search is: each time somewhere else."""
        layout, search, budget = self._model.layout, self._search, self._budget
        region = new_region(layout, root_cells(search))
        if budget is not None and not close_costly_cells(layout, region, budget):
            return None
        is_open = _list_root(self._model, search, region)
        self._spent += 8 * int(search.restricted.size["visited"]) + len(region.open)
        if not is_open:
            return None
        share = np.zeros((2, len(search.intervals.test))) if budget is None else budget.share
        if budget is not None:
            share_room(layout, region, search.intervals, budget)
        return new_chain(search.restricted, search.intervals, share, self._spent % 2**32)

    def _cool(self, chain: "Chain", deadline: Deadline) -> None:
        restricted, intervals = self._search.restricted, self._search.intervals
        sides = restricted.margin[restricted.size["roots"] : len(chain.live)]
        unit = max(float(np.abs(sides[::2] - sides[1::2]).mean()), 1.0)
        chain.price[:] = _FIRST_PRICE * unit
        hot, sweeps = (_HOT, _SWEEPS) if self._budget is None else (_BUDGETED_HOT, _BUDGETED_SWEEPS)
        for temperature in (unit * np.geomspace(hot, _COLD, sweeps)).tolist():
            sweep(restricted, intervals, chain, temperature)
            self._spent += int(chain.state["work"])
            deadline.spend(int(chain.state["work"]))
            if deadline.expired or (chain.state["found"] and self._budget is None):
                break


@borrowing
def _list_root(model: Model, search: Search, region: Subgrid) -> bool:
    """List the forks and intervals of a region. False if there is nothing to choose."""
    layout, restricted, state = model.layout, search.restricted, search.state
    refresh_sides(layout, region)
    rival = search.rivals[state.turn]
    feasible = restrict_trees(layout, model.scaled, region, restricted, rival, state.opponent)
    list_intervals(layout, region, restricted, search.intervals, search.point)
    return bool(feasible and restricted.size.forks > 0)


@by_reference
class Chain(NamedTuple):
    """A Markov chain over the rows of a region. Its state is the chosen intervals."""

    position: Indices
    """For each slot, as are the next three: that of the column which it tests, or `_NONE`."""
    test: Indices
    child: Indices
    live: Bools
    """Whether the present row passes through it."""
    forks: Indices
    """The slots of the forks, column after column, and parents first."""
    first_fork: Indices
    first_step: Indices
    """For each test, the first interval at which its outcome changes."""
    next_step: Indices
    """For each interval, the next at which the outcome of its test does, or `_NONE`."""
    gain: Floats
    """For each interval, the margin that the walked trees give it."""
    tops: Indices
    """The slots at which the walks began."""
    stack: Indices
    share: Floats
    """For each resource of `budget` and each interval."""
    spent: Floats
    """For each resource, as is the next."""
    price: Floats
    best: Indices
    """For each column, its interval in the best row."""
    noise: Floats
    state: Record
    """`nearest` is the best row's share of the room for distance; `work` is the last sweep's."""


def new_chain(restricted: Restricted, intervals: Intervals, share: Floats, seed: int) -> Chain:
    n_roots, n_forks = int(restricted.size["roots"]), int(restricted.size["forks"])
    n_slots, n_columns = n_roots + 2 * n_forks, int(intervals.size["columns"])
    first = intervals.first[: n_columns + 1]
    tests = intervals.test[: first[-1]]
    by_test = np.argsort(tests, kind="stable")
    next_step, first_step = np.full(len(tests), _NONE), np.zeros(len(intervals.left), np.int64)
    same = tests[by_test[:-1]] == tests[by_test[1:]]
    next_step[by_test[:-1][same]] = by_test[1:][same]
    leading = by_test[np.append(True, ~same)]
    first_step[tests[leading]] = leading

    slots, asked = restricted.slot[:n_forks], restricted.test[:n_forks]
    owners = np.searchsorted(first, first_step[asked], side="right") - 1
    by_column = np.argsort(owners, kind="stable")
    position, test, child = np.full((3, n_slots), _NONE, dtype=np.uint32)
    position[slots], test[slots], child[slots] = owners, asked, n_roots + 2 * np.arange(n_forks)
    state = _STATE.copy()
    state["seed"], state["nearest"] = seed, 1.0
    return Chain(
        position=position,
        test=test,
        child=child,
        live=np.zeros(n_slots, dtype=np.bool_),
        forks=slots[by_column],
        first_fork=np.searchsorted(owners[by_column], np.arange(n_columns + 1)).astype(np.uint32),
        first_step=first_step.astype(np.uint32),
        next_step=next_step.astype(np.uint32),
        gain=np.empty(len(tests) + 1),
        tops=indices(n_roots),
        stack=indices(3 * len(tests)).reshape(-1, 3),
        share=share,
        spent=share[:, intervals.chosen[:n_columns]].sum(axis=1),
        price=np.zeros(2),
        best=indices(n_columns),
        noise=_NOISE,
        state=state,
    )


@borrowing
def sweep(restricted: Restricted, intervals: Intervals, chain: Chain, temperature: float) -> None:
    """Redraw each column once."""
    state, spent, price, need = chain.state, chain.spent, chain.price, restricted.size.need
    state.margin, state.work, drift = 0.0, 0, 1 + _DRIFT / (intervals.size.columns + 1)
    for root in range(restricted.size.roots):
        state.margin += restricted.margin[_follow(intervals, chain, unsigned(root))]
    for position in range(intervals.size.columns):
        n_tops, before = _weigh(restricted, intervals, chain, position), intervals.chosen[position]
        after = _draw(intervals, chain, position, need, temperature)
        choose(intervals, position, after)
        for top in range(n_tops):
            _follow(intervals, chain, chain.tops[top])
        state.margin += chain.gain[after] - chain.gain[before]
        for resource in (DISTANCE, SIZE):
            spent[resource] += chain.share[resource, after] - chain.share[resource, before]
        # The prices keep the chain near the boundary of what is wanted, where the best rows are.
        price[DISTANCE] *= drift if state.margin >= need else 1 / drift
        price[SIZE] *= drift if spent[SIZE] >= 1 else 1 / drift
        if state.margin >= need and spent[SIZE] < 1 and spent[DISTANCE] < state.nearest:
            state.found, state.nearest = True, spent[DISTANCE]
            for column in range(intervals.size.columns):
                chain.best[column] = intervals.chosen[column]


@inlined
def _follow(intervals: Intervals, chain: Chain, slot: int) -> int:
    """Mark the present row's path from a slot down, and give its leaf."""
    while chain.position[slot] != _NONE:
        chain.live[slot] = True
        slot = unsigned(chain.child[slot] + (intervals.left[chain.test[slot]] == 0))
    return slot


@inlined
def _weigh(restricted: Restricted, intervals: Intervals, chain: Chain, position: int) -> int:
    """Fill `gain` for a column, and unmark the paths that it decides. Gives their number."""
    first, end, n_tops = intervals.first[position], intervals.first[position + 1], 0
    for interval in range(first, end + 1):
        chain.gain[interval] = 0.0
    for fork in range(chain.first_fork[position], chain.first_fork[position + 1]):
        if chain.live[chain.forks[fork]]:
            chain.tops[n_tops] = chain.forks[fork]
            _walk(restricted, intervals, chain, position, chain.forks[fork])
            n_tops += 1
    for interval in range(first + 1, end):
        chain.gain[interval] += chain.gain[interval - 1]
    chain.state.work += 2 * (end - first) + chain.first_fork[position + 1]
    chain.state.work -= chain.first_fork[position]
    return n_tops


@inlined
def _walk(
    restricted: Restricted, intervals: Intervals, chain: Chain, position: int, top: int
) -> None:
    """Each leaf that the column can reach steps `gain` up at its first interval, and down after."""
    stack, depth, visited = chain.stack, 1, 0
    stack[0, 0], stack[0, 1] = top, intervals.first[position]
    stack[0, 2] = intervals.first[position + 1]
    while depth:
        depth -= 1
        slot, low, high = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        while chain.position[slot] != _NONE and chain.position[slot] != position:
            chain.live[slot], visited = False, visited + 1
            slot = unsigned(chain.child[slot] + (intervals.left[chain.test[slot]] == 0))
        chain.live[slot], visited = False, visited + 1
        if chain.position[slot] == _NONE:
            chain.gain[low] += restricted.margin[slot]
            chain.gain[high] -= restricted.margin[slot]
            continue
        step, left = chain.first_step[chain.test[slot]], 0.0
        while low < high:
            while step <= low:
                left, step = left + intervals.sign[step], chain.next_step[step]
            stack[depth, 0], stack[depth, 1] = chain.child[slot] + (left == 0), low
            low = stack[depth, 2] = min(step, high)
            depth += 1
    chain.state.work += 3 * visited


@inlined
def _draw(
    intervals: Intervals, chain: Chain, position: int, need: float, temperature: float
) -> int:
    """An interval is worth its margin, less the prices of its distance and of features too many."""
    state, share, drawn = chain.state, chain.share, intervals.chosen[position]
    state.seed = unsigned(1664525 * state.seed + 1013904223)
    enough = need - state.margin + chain.gain[drawn]
    room, highest = 1 - chain.spent[SIZE] + share[SIZE, drawn], -np.inf
    for interval in range(intervals.first[position], intervals.first[position + 1]):
        score = chain.gain[interval] + intervals.barred[interval]
        score -= _DISCOUNT * max(chain.gain[interval] - enough, 0.0)
        score -= chain.price[DISTANCE] * share[DISTANCE, interval]
        score -= chain.price[SIZE] * max(share[SIZE, interval] - room, 0.0)
        score += temperature * chain.noise[((state.seed >> 16) + interval) & (len(chain.noise) - 1)]
        if score > highest:
            highest, drawn = score, unsigned(interval)
    return unsigned(drawn)
