"""Local search for a counterexample: changes the columns that promise the most margin."""

from suffice.oracles.ensemble.intervals import Intervals, choose
from suffice.oracles.ensemble.lagrangian import Dual, best_interval, clear_gains
from suffice.oracles.ensemble.layout import unsigned
from suffice.oracles.ensemble.restricted import Restricted
from suffice.runtime.jit import inlined, kernel

_MOST_PASSES = 24
_GOOD_SHARE = 0.3


@inlined
def keep_choice(intervals: Intervals, dual: Dual) -> None:
    for column in range(intervals.size.columns):
        dual.kept[column] = intervals.chosen[column]


@kernel
def restore_choice(intervals: Intervals, dual: Dual) -> None:
    for column in range(intervals.size.columns):
        choose(intervals, column, dual.kept[column])


@kernel
def local_search(restricted: Restricted, intervals: Intervals, dual: Dual) -> tuple[float, int]:
    """Improve the chosen intervals and keep the best. Returns their margin and the passes made."""
    margin, passes = chosen_margin(restricted, intervals, dual), 1
    keep_choice(intervals, dual)
    while margin < restricted.size.need and passes < _MOST_PASSES:
        gain = weigh_moves(restricted, intervals, dual)
        if not gain > 0:
            break
        # Moves interact, so if the good ones fail together, the best one is tried alone.
        moved = _move(intervals, dual, _GOOD_SHARE * gain)
        reached = chosen_margin(restricted, intervals, dual)
        passes += 1
        if reached <= margin and moved > 1:
            restore_choice(intervals, dual)
            _move(intervals, dual, gain)
            reached = chosen_margin(restricted, intervals, dual)
            passes += 1
        if reached <= margin:
            restore_choice(intervals, dual)
            break
        margin = reached
        keep_choice(intervals, dual)
    return margin, passes


@kernel
def chosen_margin(restricted: Restricted, intervals: Intervals, dual: Dual) -> float:
    actual, n_roots, n_forks = dual.actual, restricted.size.roots, restricted.size.forks
    for back in range(n_forks):
        fork = unsigned(n_forks - 1 - back)
        right = intervals.left[restricted.test[fork]] == 0
        actual[restricted.slot[fork]] = actual[n_roots + 2 * fork + right]
    margin = 0.0
    for root in range(n_roots):
        margin += actual[root]
    return margin


@kernel
def weigh_moves(restricted: Restricted, intervals: Intervals, dual: Dual) -> float:
    """Find each column's best move, as if no path tested it twice. Returns the greatest gain."""
    flow, actual, n_roots = dual.flow, dual.actual, restricted.size.roots
    clear_gains(restricted, dual)
    for root in range(n_roots):
        flow[root] = 1.0
    for fork in range(restricted.size.forks):
        left, test = n_roots + 2 * fork, restricted.test[fork]
        arriving = flow[restricted.slot[fork]]
        flow[left] = arriving * intervals.left[test]
        flow[left + 1] = arriving - flow[left]
        dual.gain_left[test] += arriving * (actual[left] - actual[left + 1])
    gain = 0.0
    for column in range(intervals.size.columns):
        best = dual.move[column] = best_interval(intervals, dual, column)
        gain = max(gain, dual.credit[best] - dual.credit[intervals.chosen[column]])
    return gain


@kernel
def _move(intervals: Intervals, dual: Dual, least_gain: float) -> int:
    moved = 0
    for column in range(intervals.size.columns):
        best = dual.move[column]
        if dual.credit[best] - dual.credit[intervals.chosen[column]] >= least_gain:
            choose(intervals, column, best)
            moved += 1
    return moved
