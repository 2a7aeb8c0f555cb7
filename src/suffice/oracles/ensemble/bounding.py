"""Squeezes the greatest lead in a residual between a row's and the bound that prices give."""

from __future__ import annotations

import numpy as np

from suffice.oracles.ensemble.climbing import climb, keep_choice
from suffice.oracles.ensemble.margin import Margin
from suffice.oracles.ensemble.options import Options
from suffice.oracles.ensemble.prices import Market, close_market, open_market, reprice, steer, trade
from suffice.oracles.ensemble.residual import Residual
from suffice.runtime.jit import kernel

_FIRST_ROUNDS, _LATER_ROUNDS = 10, 6
_MOMENTUM = 0.4
_FIRST_PACE, _SLOWING = 2.0, 0.7
_OVERSHOOT = 0.3


@kernel
def squeeze(
    margin: Margin, residual: Residual, options: Options, market: Market, first: bool
) -> tuple[float, float, int]:
    """Returns the lead of the options kept, the bound less the lead needed, and the passes made.

    The `first` region of a search gets more effort, since it is most often the only one.
    """
    need, lead, passes = residual.size.need, -np.inf, 0
    for slot in range(residual.size.roots + 2 * residual.size.forks):
        market.actual[slot] = residual.lead[slot]
    if first:
        lead, passes = climb(residual, options, market)
        if lead >= need:
            return lead, 0.0, passes
    rights = open_market(residual, options, market)
    rounds = _FIRST_ROUNDS if first else _LATER_ROUNDS
    pace, lowest, slack = _FIRST_PACE, np.inf, 0.0
    for turn in range(1, rounds + 1):
        total, reached = trade(residual, options, market, float(turn))
        slack, passes = total + rights - need, passes + 2
        if reached > lead:
            lead = reached
            keep_choice(options, market)
        if slack < 0 or lead >= need or turn == rounds:
            break
        if slack >= lowest:
            pace *= _SLOWING
        lowest = min(lowest, slack)
        # Polyak's step, aimed a little below the lead needed so as to get past it.
        length = steer(residual, options, market, _MOMENTUM)
        step = pace * (slack + _OVERSHOOT * margin.spread) / max(length, 1.0)
        rights = reprice(residual, market, step, margin.ceiling)
    close_market(residual, market)
    return lead, slack, passes
