"""Bounds a region's greatest margin: from below by local search, from above by the dual."""

import numpy as np

from suffice.oracles.ensemble.intervals import Intervals
from suffice.oracles.ensemble.lagrangian import (
    Dual,
    follow_subgradient,
    load_multipliers,
    save_multipliers,
    solve_subproblems,
    update_multipliers,
)
from suffice.oracles.ensemble.local_search import keep_choice, local_search
from suffice.oracles.ensemble.margin import ScaledVote
from suffice.oracles.ensemble.restricted import Restricted
from suffice.runtime.jit import kernel

_FIRST_ROUNDS, _LATER_ROUNDS = 10, 6
_MOMENTUM = 0.4
_FIRST_RATE, _SLOWING = 2.0, 0.7
_OVERSHOOT = 0.3


@kernel
def bound_node(
    scaled: ScaledVote, restricted: Restricted, intervals: Intervals, dual: Dual, first: bool
) -> tuple[float, float, int]:
    """The margin of the intervals kept, the bound less the margin needed, and the passes made.

    The `first` region of a search gets more effort, since it is most often the only one.
    """
    need, margin, passes = restricted.size.need, -np.inf, 0
    for slot in range(restricted.size.roots + 2 * restricted.size.forks):
        dual.actual[slot] = restricted.margin[slot]
    if first:
        margin, passes = local_search(restricted, intervals, dual)
        if margin >= need:
            return margin, 0.0, passes
    rights = load_multipliers(restricted, intervals, dual)
    rounds = _FIRST_ROUNDS if first else _LATER_ROUNDS
    rate, lowest, slack = _FIRST_RATE, np.inf, 0.0
    for turn in range(1, rounds + 1):
        total, reached = solve_subproblems(restricted, intervals, dual, float(turn))
        slack, passes = total + rights - need, passes + 2
        if reached > margin:
            margin = reached
            keep_choice(intervals, dual)
        if slack < 0 or margin >= need or turn == rounds:
            break
        if slack >= lowest:
            rate *= _SLOWING
        lowest = min(lowest, slack)
        # Polyak's step, aimed a little below the margin needed so as to get past it.
        length = follow_subgradient(restricted, intervals, dual, _MOMENTUM)
        step = rate * (slack + _OVERSHOOT) / max(length, 1.0)
        rights = update_multipliers(restricted, dual, step, scaled.ceiling)
    save_multipliers(restricted, dual)
    return margin, slack, passes
