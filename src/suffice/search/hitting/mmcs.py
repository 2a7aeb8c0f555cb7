"""Lists minimal hitting sets in constant memory: the MMCS algorithm of Murakami and Uno.

It branches on the units of a set that is not yet hit, and turns back as soon as a chosen unit is
no longer the only hit of any set.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Bools, Ints, Words
from suffice.runtime.bitsets import words_for
from suffice.runtime.jit import inlined, kernel
from suffice.search import Subset
from suffice.search.hitting.zdd import flip

_WORK_PER_CALL = 20_000_000
SETS_PER_BATCH = 1 << 14
_ALL_HIT = -1


class _Runs(NamedTuple):
    """Lists of integers, in a line."""

    items: Ints
    starts: Ints


class _MMCSState(NamedTuple):
    hits: Ints
    """By set, how many chosen units it holds."""
    hit_by: Ints
    """By set, the sum of those units; so the unit itself, where there is only one."""
    options: Ints
    """By set, how many candidates it holds."""
    alone: Ints
    """By unit, how many sets it alone hits."""
    candidate: Bools
    chosen: Words
    agenda: Ints
    """A stack of units to try and, complemented, of units to take back."""


def hitting_sets(sets: Sequence[Subset], support: Ints) -> Iterator[Words]:
    """Batches, perhaps empty, with a bit for each unit of `support`. There is at least one set."""
    sizes = np.array([len(members) for members in sets], dtype=np.int64)
    bits = np.searchsorted(support, [unit for members in sets for unit in sorted(members)])
    units_of = _Runs(bits, np.cumsum([0, *sizes]))
    sets_of = _Runs(
        np.repeat(np.arange(len(sets)), sizes)[np.argsort(bits, kind="stable")],
        np.cumsum([0, *np.bincount(bits, minlength=len(support))]),
    )
    state = _MMCSState(
        hits=np.zeros_like(sizes),
        hit_by=np.zeros_like(sizes),
        options=sizes,
        alone=np.zeros_like(support),
        candidate=np.ones(len(support), dtype=np.bool_),
        chosen=np.zeros(words_for(len(support)), dtype=np.uint64),
        agenda=np.empty(len(bits), dtype=np.int64),
    )
    depth = _branch(state, units_of, sets_of, int(sizes.argmin()), 0)
    while depth:
        batch = np.empty((SETS_PER_BATCH, len(state.chosen)), dtype=np.uint64)
        depth, filled = _advance(state, units_of, sets_of, depth, batch)
        yield batch[:filled].copy()


@kernel
def _advance(
    state: _MMCSState, units_of: _Runs, sets_of: _Runs, depth: int, batch: Words
) -> tuple[int, int]:
    filled = 0
    for _ in range(_WORK_PER_CALL // (len(state.hits) + 20) + 1):
        if depth == 0 or filled == len(batch):
            break
        unit = state.agenda[depth - 1]
        if unit < 0:
            _take_back(state, sets_of, ~unit)
            depth -= 1
            continue
        state.agenda[depth - 1] = ~unit
        if not _choose(state, sets_of, unit):
            continue
        unhit = _hardest_unhit(state)
        if unhit != _ALL_HIT:
            depth = _branch(state, units_of, sets_of, unhit, depth)
            continue
        for word in range(len(state.chosen)):
            batch[filled, word] = state.chosen[word]
        filled += 1
    return depth, filled


@kernel
def _branch(state: _MMCSState, units_of: _Runs, sets_of: _Runs, unhit: int, depth: int) -> int:
    """Puts a set's candidates on the agenda. Each is a candidate again once it has been tried."""
    for place in range(units_of.starts[unhit], units_of.starts[unhit + 1]):
        unit = units_of.items[place]
        if state.candidate[unit]:
            state.candidate[unit] = False
            for holder in range(sets_of.starts[unit], sets_of.starts[unit + 1]):
                state.options[sets_of.items[holder]] -= 1
            state.agenda[depth] = unit
            depth += 1
    return depth


@inlined
def _choose(state: _MMCSState, sets_of: _Runs, unit: int) -> bool:
    """Adds a unit, and tells whether all the chosen ones are still needed."""
    flip(state.chosen, unit)
    needed = True
    for place in range(sets_of.starts[unit], sets_of.starts[unit + 1]):
        holder = sets_of.items[place]
        if state.hits[holder] == 0:
            state.alone[unit] += 1
        elif state.hits[holder] == 1:
            state.alone[state.hit_by[holder]] -= 1
            needed &= state.alone[state.hit_by[holder]] > 0
        state.hits[holder] += 1
        state.hit_by[holder] += unit
    return needed


@inlined
def _take_back(state: _MMCSState, sets_of: _Runs, unit: int) -> None:
    flip(state.chosen, unit)
    state.alone[unit], state.candidate[unit] = 0, True
    for place in range(sets_of.starts[unit], sets_of.starts[unit + 1]):
        holder = sets_of.items[place]
        state.hits[holder] -= 1
        state.hit_by[holder] -= unit
        state.options[holder] += 1
        if state.hits[holder] == 1:
            state.alone[state.hit_by[holder]] += 1


@inlined
def _hardest_unhit(state: _MMCSState) -> int:
    """Among the sets that are not hit, the first with the fewest candidates."""
    hardest, fewest = _ALL_HIT, len(state.candidate) + 1
    for position in range(len(state.hits)):
        if state.hits[position] == 0 and state.options[position] < fewest:
            hardest, fewest = position, state.options[position]
    return hardest
