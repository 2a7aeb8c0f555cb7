"""Looks for a counterexample by changing the columns that promise to raise the lead most."""

from __future__ import annotations

from suffice.oracles.ensemble.layout import unsigned
from suffice.oracles.ensemble.options import Options, choose
from suffice.oracles.ensemble.prices import Market, best_option, clear_pulls
from suffice.oracles.ensemble.residual import Residual
from suffice.runtime.jit import inlined, kernel

_MOST_PASSES = 24
_GOOD_SHARE = 0.3


@inlined
def keep_choice(options: Options, market: Market) -> None:
    for column in range(options.size.columns):
        market.kept[column] = options.chosen[column]


@kernel
def _restore_choice(options: Options, market: Market) -> None:
    for column in range(options.size.columns):
        choose(options, column, market.kept[column])


@kernel
def climb(residual: Residual, options: Options, market: Market) -> tuple[float, int]:
    """Improve the chosen options and keep the best. Returns their lead and the passes made."""
    lead, passes = _lead(residual, options, market), 1
    keep_choice(options, market)
    while lead < residual.size.need and passes < _MOST_PASSES:
        gain = _weigh_moves(residual, options, market)
        if not gain > 0:
            break
        # Moves interact, so if the good ones fail together, the best one is tried alone.
        moved = _move(options, market, _GOOD_SHARE * gain)
        reached = _lead(residual, options, market)
        passes += 1
        if reached <= lead and moved > 1:
            _restore_choice(options, market)
            _move(options, market, gain)
            reached = _lead(residual, options, market)
            passes += 1
        if reached <= lead:
            _restore_choice(options, market)
            break
        lead = reached
        keep_choice(options, market)
    return lead, passes


@kernel
def _lead(residual: Residual, options: Options, market: Market) -> float:
    actual, n_roots, n_forks = market.actual, residual.size.roots, residual.size.forks
    for back in range(n_forks):
        fork = unsigned(n_forks - 1 - back)
        right = options.left[residual.test[fork]] == 0
        actual[residual.slot[fork]] = actual[n_roots + 2 * fork + right]
    lead = 0.0
    for root in range(n_roots):
        lead += actual[root]
    return lead


@kernel
def _weigh_moves(residual: Residual, options: Options, market: Market) -> float:
    """Find each column's best move, as if no path tested it twice. Returns the greatest gain."""
    flow, actual, n_roots = market.flow, market.actual, residual.size.roots
    clear_pulls(residual, market)
    for root in range(n_roots):
        flow[root] = 1.0
    for fork in range(residual.size.forks):
        left, test = n_roots + 2 * fork, residual.test[fork]
        arriving = flow[residual.slot[fork]]
        flow[left] = arriving * options.left[test]
        flow[left + 1] = arriving - flow[left]
        market.pull[test] += arriving * (actual[left] - actual[left + 1])
    gain = 0.0
    for column in range(options.size.columns):
        best = market.move[column] = best_option(options, market, column)
        gain = max(gain, market.worth[best] - market.worth[options.chosen[column]])
    return gain


@kernel
def _move(options: Options, market: Market, least_gain: float) -> int:
    moved = 0
    for column in range(options.size.columns):
        best = market.move[column]
        if market.worth[best] - market.worth[options.chosen[column]] >= least_gain:
            choose(options, column, best)
            moved += 1
    return moved
