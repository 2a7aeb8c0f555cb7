"""The ensemble on the hybrids of two rows: the explained one, and an adversary's.

A hybrid has the row's own value in each column that is kept, and the adversary's in each that is
free. Of a tree's forks, only those remain at which the two part ways on an undecided column.
"""

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.intervals import Intervals, choose
from suffice.oracles.ensemble.lagrangian import Dual, best_interval, clear_gains
from suffice.oracles.ensemble.layout import (
    Bytes,
    Indices,
    Record,
    SplitLayout,
    indices,
    record,
    signed,
    unsigned,
)
from suffice.oracles.ensemble.restricted import Restricted
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import by_reference, inlined, kernel

KEPT, FREE, UNDECIDED = 0, 1, 2
_UNREACHED = -1
_SIZE = record(roots=np.uint32, forks=np.uint32, pairs=np.uint32)


@by_reference
class Hybrids(NamedTuple):
    """Slots are as in `Restricted`. A fork's `KEPT` branch comes first, and then its `FREE` one."""

    own_left: Floats
    """For each test: 1 if the row goes left, else 0."""
    pair_of: Indices
    """For each node of the model, its pair of a tree and a column."""
    pair_column: Indices
    """For each pair, as is the next."""
    listed: Bools
    """Whether it is among `pairs`; all false between calls."""
    pairs: Indices
    """Those that have a fork, and a spare place: each is written before it is known to be new."""
    slot: Indices
    """For each fork, as is the next."""
    pair: Indices
    margin: Floats
    """For each slot that holds a leaf."""
    place: Int32s
    """For each slot of the restricted trees, the slot here that it lies in."""
    size: Record


def pairs_of(layout: SplitLayout) -> tuple[Indices, Indices]:
    """For each node its pair, and for each pair its column."""
    n_columns, n_nodes = len(layout.first_cell) - 1, len(layout.test)
    trees = np.searchsorted(layout.roots, np.arange(n_nodes), side="right")
    keys, pair_of = np.unique(trees * n_columns + layout.test_column[layout.test], False, True)
    return pair_of.astype(np.uint32), (keys % n_columns).astype(np.uint32)


def new_hybrids(layout: SplitLayout, own_left: Bools) -> Hybrids:
    (pair_of, pair_column), n_nodes = pairs_of(layout), len(layout.test)
    return Hybrids(
        own_left=own_left.astype(np.float64),
        pair_of=pair_of,
        pair_column=pair_column,
        listed=np.zeros(len(pair_column), dtype=np.bool_),
        pairs=indices(len(pair_column) + 1),
        slot=indices(n_nodes // 2 + 1),
        pair=indices(n_nodes // 2 + 1),
        margin=np.empty(n_nodes),
        place=np.empty(n_nodes, dtype=np.int32),
        size=_SIZE.copy(),
    )


@kernel
def list_hybrids(
    restricted: Restricted, intervals: Intervals, hybrids: Hybrids, status: Bytes
) -> None:
    """The adversary's row is that of the chosen intervals."""
    place, n_roots, n_forks, n_pairs = hybrids.place, restricted.size.roots, 0, 0
    for root in range(n_roots):
        place[root], hybrids.margin[root] = root, restricted.margin[root]
    for fork in range(restricted.size.forks):
        left, here = n_roots + 2 * fork, place[restricted.slot[fork]]
        place[left] = place[left + 1] = _UNREACHED
        if here == _UNREACHED:
            continue
        test, pair = restricted.test[fork], hybrids.pair_of[restricted.node[fork]]
        own, other = left + (hybrids.own_left[test] == 0), left + (intervals.left[test] == 0)
        side = FREE if own == other else signed(status[hybrids.pair_column[pair]])
        if side == UNDECIDED and hybrids.listed[pair]:
            side = _side_above(hybrids, n_roots, here, pair)
        if side == UNDECIDED:
            hybrids.slot[n_forks], hybrids.pair[n_forks] = here, pair
            place[own], place[other] = n_roots + 2 * n_forks + KEPT, n_roots + 2 * n_forks + FREE
            hybrids.margin[place[own]] = restricted.margin[own]
            hybrids.margin[place[other]] = restricted.margin[other]
            hybrids.pairs[n_pairs] = pair
            n_forks, n_pairs = n_forks + 1, n_pairs + (not hybrids.listed[pair])
            hybrids.listed[pair] = True
        else:
            taken = own if side == KEPT else other
            place[taken], hybrids.margin[here] = here, restricted.margin[taken]
    for position in range(n_pairs):
        hybrids.listed[hybrids.pairs[position]] = False
    hybrids.size.roots, hybrids.size.forks, hybrids.size.pairs = n_roots, n_forks, n_pairs


@inlined
def _side_above(hybrids: Hybrids, n_roots: int, slot: int, pair: int) -> int:
    """The branch that the path to a slot took at a fork on the same column, if it passed one."""
    branch = signed(slot) - n_roots
    while branch >= 0 and hybrids.pair[branch >> 1] != pair:
        branch = signed(hybrids.slot[branch >> 1]) - n_roots
    return UNDECIDED if branch < 0 else branch & 1


@kernel
def respond(
    layout: SplitLayout,
    restricted: Restricted,
    intervals: Intervals,
    dual: Dual,
    hybrids: Hybrids,
    chance: Floats,
) -> None:
    """Move the adversary to the intervals that gain most, if columns are kept with this chance."""
    value, flow, n_roots = dual.actual, dual.flow, restricted.size.roots
    for slot in range(n_roots + 2 * restricted.size.forks):
        value[slot], flow[slot] = restricted.margin[slot], 1.0
    for back in range(restricted.size.forks):
        fork = unsigned(restricted.size.forks - 1 - back)
        left, share = (
            n_roots + 2 * fork,
            _leftward(layout, intervals, hybrids, chance, restricted.test[fork]),
        )
        value[restricted.slot[fork]] = share * value[left] + (1 - share) * value[left + 1]
    clear_gains(restricted, dual)
    for fork in range(restricted.size.forks):
        left, test = n_roots + 2 * fork, restricted.test[fork]
        arriving = flow[restricted.slot[fork]]
        flow[left] = arriving * _leftward(layout, intervals, hybrids, chance, test)
        flow[left + 1] = arriving - flow[left]
        dual.gain_left[test] += arriving * (value[left] - value[left + 1])
    for position in range(intervals.size.columns):
        choose(intervals, position, best_interval(intervals, dual, position))


@inlined
def _leftward(
    layout: SplitLayout, intervals: Intervals, hybrids: Hybrids, chance: Floats, test: int
) -> float:
    kept = chance[layout.test_column[test]]
    return float(kept * hybrids.own_left[test] + (1 - kept) * intervals.left[test])
