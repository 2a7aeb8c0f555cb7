"""Finds a set whose value reaches a threshold, or all minimal ones, and proves what it can of size.

A greedy search gives a first reason. Units that are proved spare are then dropped, and a lower
bound comes from cuts if the value is monotone, or else from branch and bound. With sampled values a
test can be inconclusive, which leaves a unit *undecided*.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.deadline import Deadline
from suffice.search import Subset, marco
from suffice.search.costs import Total, as_written, cost_of
from suffice.search.oracle import ChangeOracle, Sufficient, UndecidedError
from suffice.search.valued import subsets
from suffice.search.valued.cuts import cheapest_by_cuts, cuts_at
from suffice.search.valued.greedy import Move, Trajectory, growing, in_time, shrinking
from suffice.search.valued.objective import Goal
from suffice.search.valued.subsets import cheapest, highest

_SAMPLED_RETESTS = 100  # Each retest samples afresh for every unit, to drop only one of them.
_EXHAUSTIBLE = 64  # Without bounds, all subsets are tried only up to this many times `affordable`.
_GREEDY_SHARE = 0.7  # The rest of the time is for confirming the first units of a ranking.
_SEARCHING_SHARE, _PROVING_SHARE, _HINT_SHARE = 0.7, 0.9, 0.4


class ValuedResult(NamedTuple):
    path: Trajectory
    minimality: Literal["minimum", "subset", "single", "unproven"]
    lower_bound: Total
    undecided: Subset = frozenset()
    ratio_bound: float | None = None
    cut_short: bool = False
    """Whether the time limit stopped any part of the search."""


class NotFoundError(Exception):
    """No reason was found; with `proved`, there is none."""

    def __init__(self, best_value: float, proved: bool) -> None:
        self.best_value, self.proved = best_value, proved


def find(
    goal: Goal, method: str, deadline: Deadline, rankings: Sequence[Sequence[int]] = ()
) -> ValuedResult:
    """The reason costs no more than the first units of any of `rankings`, if those are one too."""
    nothing = Trajectory(frozenset())
    if goal.holds(nothing.members, deadline):
        return ValuedResult(nothing, "minimum", 0.0)
    greedy = deadline.share(_GREEDY_SHARE) if rankings else deadline
    searching = _searching(goal, greedy)
    path, grown = first_reason(goal, method == "grow", greedy)
    path = _or_first_ranked(goal, path, rankings, deadline)
    found = refined(goal, path, method, deadline, cut_short=searching.expired)
    if goal.objective.quick_start and found.undecided and method == "shrink":
        found = _decided(goal, found, deadline)
    return found if grown is None else found._replace(ratio_bound=_wolsey(goal, grown))


def minimal_sets(goal: Goal, limit: int | None, deadline: Deadline) -> tuple[list[Subset], bool]:
    """Up to `limit` sets, each proved minimal, and whether those are all."""
    if goal.holds(frozenset(), deadline):
        return [frozenset()], True
    verdict = goal.holds(goal.allowed, deadline)
    if not goal.objective.monotone:
        if not verdict:
            first_reason(goal, False, deadline)  # Raises, with the best value, if there is none.
        return subsets.minimal_sets(goal, limit, deadline)
    if not verdict:
        raise NotFoundError(goal.objective(goal.allowed), proved=verdict is False)
    return marco.minimal_sets(Sufficient(_Shortfall(goal)), goal.allowed, limit, deadline)


def _or_first_ranked(
    goal: Goal, path: Trajectory, rankings: Sequence[Sequence[int]], deadline: Deadline
) -> Trajectory:
    """`path`, unless a run of the first units of some ranking is a cheaper reason."""
    cost, promising = partial(cost_of, costs=goal.costs), set[Subset]()

    def reaches(run: Subset) -> bool:
        return not deadline.expired and goal.objective(run) >= goal.aim

    for ranking in rankings:
        units = [unit for unit in ranking if unit in goal.allowed]
        runs = [frozenset(units[:size]) for size in range(len(units))]
        runs = [run for run in runs if cost(run) < cost(path.members)]
        if runs and reaches(runs[-1]):
            first = bisect_left(runs, True, hi=len(runs) - 1, key=reaches)
            promising |= set() if deadline.expired else {runs[first], runs[-1]}
    for run in sorted(promising, key=lambda run: (cost(run), -goal.objective(run))):
        if not deadline.expired and goal.holds(run, deadline):
            return _shrunk(goal, _straight_to(goal, run, goal.objective(run)), deadline)
    return path


def _decided(goal: Goal, found: ValuedResult, deadline: Deadline) -> ValuedResult:
    """Another reason that costs no more and has no undecided unit, if one turns up."""
    cost = cost_of(found.path.members, goal.costs)
    grown = _cut_down(goal, goal.allowed - {min(found.undecided)}, deadline)
    promising = cost_of(grown.members, goal.costs) <= cost + as_written(goal.costs.max())
    starts = [grown] if promising and grown.members != goal.allowed else []
    if goal.holds(goal.allowed, deadline):  # Slow to shrink, so it comes last.
        starts.append(Trajectory(goal.allowed))
    for start in starts:
        other = refined(goal, _shrunk(goal, start, deadline), "shrink", deadline, found.cut_short)
        if not other.undecided and cost_of(other.path.members, goal.costs) <= cost:
            return other
    return found


def refined(
    goal: Goal, path: Trajectory, method: str, deadline: Deadline, cut_short: bool = False
) -> ValuedResult:
    """A reason without its spare units, and with what is proved of its size."""
    found = _tightened(goal, path, deadline)
    if method == "minimum":
        proving = deadline.share(_PROVING_SHARE)
        found = _minimised(goal, found, proving, deadline)
        cut_short |= proving.expired
    else:
        found = found._replace(lower_bound=_quick_bound(goal, found, deadline))
    return _labelled(goal, found._replace(cut_short=cut_short or deadline.expired))


def first_reason(
    goal: Goal, grow: bool, deadline: Deadline
) -> tuple[Trajectory, Trajectory | None]:
    """A reason, shrunk greedily; and the path that grew it, if one did."""
    objective, everything = goal.objective, Trajectory(goal.allowed)
    verdict = goal.holds(everything.members, deadline)
    if objective.monotone and not verdict:
        raise NotFoundError(objective(everything.members), proved=verdict is False)
    seen = [objective(frozenset())] if not verdict else []
    grown = _grown(goal, deadline, seen) if grow else None
    start = grown or (everything if verdict else _rescued(goal, grow, deadline, seen))
    if start is everything and objective.quick_start:
        start = _cut_down(goal, goal.allowed, deadline)
    return _shrunk(goal, start, deadline), grown


def _cut_down(goal: Goal, among: Subset, deadline: Deadline) -> Trajectory:
    """A path from all the units straight to a grown reason."""
    paths = growing(goal.objective, among, goal.costs, _searching(goal, deadline), goal.aim)
    grown = _first_holding(goal, in_time(paths), deadline, [])
    if grown is None or grown.members == goal.allowed:
        return Trajectory(goal.allowed)
    return _straight_to(goal, grown.members, grown.moves[-1].value)


def _straight_to(goal: Goal, members: Subset, value: float) -> Trajectory:
    """A path from all the units to some of them. The values on the way are NaN."""
    *others, last = sorted(goal.allowed - members)
    moves = [*(Move(unit, False, math.nan) for unit in others), Move(last, False, value)]
    return Trajectory(members, tuple(moves))


def _searching(goal: Goal, deadline: Deadline) -> Deadline:
    """A sampled search leaves time to confirm what it finds."""
    return deadline.share(_SEARCHING_SHARE) if goal.objective.sampled else deadline


def _grown(goal: Goal, deadline: Deadline, seen: list[float]) -> Trajectory | None:
    paths = growing(goal.objective, goal.allowed, goal.costs, _searching(goal, deadline), goal.aim)
    return _first_holding(goal, in_time(paths), deadline, seen)


def _first_holding(
    goal: Goal, paths: Iterable[Trajectory], deadline: Deadline, seen: list[float]
) -> Trajectory | None:
    for path in paths:
        seen.append(path.moves[-1].value)
        if seen[-1] >= goal.aim and goal.holds(path.members, deadline):
            return path
    return None


def _rescued(goal: Goal, has_grown: bool, deadline: Deadline, seen: list[float]) -> Trajectory:
    """A reason where all the units together are none, as happens without monotonicity."""
    objective, everything, units = goal.objective, Trajectory(goal.allowed), sorted(goal.allowed)
    seen.append(objective(everything.members))
    paths = in_time(shrinking(objective, everything, goal.costs, _searching(goal, deadline)))
    found = _first_holding(goal, paths, deadline, seen)
    found = found or (None if has_grown else _grown(goal, deadline, seen))
    if found is not None:
        return found
    if not objective.bounded and 2 ** len(units) > _EXHAUSTIBLE * objective.affordable:
        raise NotFoundError(max(seen), proved=False)
    members, bound = cheapest(goal, units, goal.costs, math.inf, deadline)
    if members is None:
        best, _ = highest(objective, units, goal.allowed, len(units), deadline)
        raise NotFoundError(max(*seen, objective(best)), bound == math.inf)
    return Trajectory(frozenset()).towards(members, objective)


def _shrunk(goal: Goal, start: Trajectory, deadline: Deadline) -> Trajectory:
    """Shrinks a reason, then backs up to a set that is confirmed."""
    searching = _searching(goal, deadline)
    paths = list(in_time(shrinking(goal.objective, start, goal.costs, searching, goal.aim)))
    needed, stride = goal.aim, 1
    while paths := [path for path in paths if path.moves[-1].value >= needed]:
        last = paths[-1]
        if goal.holds(last.members, deadline):
            return last
        # The search overfits its own sample: the values of its sets are about this much too high.
        needed = last.moves[-1].value + goal.shortfall(last.members)
        paths, stride = paths[:-stride], 2 * stride
    return start


def _tightened(goal: Goal, path: Trajectory, deadline: Deadline) -> ValuedResult:
    """Drops what is proved spare, and labels the rest by what is proved needed."""
    objective = goal.objective
    path, undecided = _without_spares(goal, path, deadline)
    if objective.monotone:
        return ValuedResult(path, "unproven" if undecided else "subset", 0.0, undecided)
    units, ones = sorted(path.members), np.ones(len(goal.costs))
    if not objective.sampled or 2 ** len(units) <= objective.affordable:
        part, bound = cheapest(goal, units, ones, len(units), deadline, objective.affordable)
        if part is not None:
            return _tightened(goal, path.towards(part, objective), deadline)
        if bound >= len(units):
            return ValuedResult(path, "subset", 0.0)
    return ValuedResult(path, "unproven" if undecided else "single", 0.0, undecided)


def _without_spares(goal: Goal, path: Trajectory, deadline: Deadline) -> tuple[Trajectory, Subset]:
    """With it come the units that were neither dropped nor proved needed."""
    objective, doubtful = goal.objective, sorted(path.members)
    rounds = len(doubtful) + 1
    if objective.sampled:
        rounds = min(rounds, 1 + _SAMPLED_RETESTS // rounds)
    with suppress(TimeLimitError):
        for _ in range(rounds):
            verdicts = dict(
                zip(doubtful, goal.holds_without(path.members, doubtful, deadline), strict=True)
            )
            spare = [unit for unit, verdict in verdicts.items() if verdict]
            doubtful = [unit for unit, verdict in verdicts.items() if verdict is not False]
            if not spare:
                break
            values = objective.toggled(path.members, spare, deadline)
            dropped = spare[np.lexsort((values, goal.costs[spare]))[-1]]
            path = path.towards(path.members - {dropped}, objective)
            doubtful = sorted(path.members & set(doubtful) if objective.monotone else path.members)
    return path, frozenset(doubtful)


def _minimised(
    goal: Goal, found: ValuedResult, proving: Deadline, deadline: Deadline
) -> ValuedResult:
    objective, order, best = goal.objective, _by_use(goal, found.path), found.path.members
    bound = _quick_bound(goal, found, deadline)
    if bound >= cost_of(best, goal.costs) or goal.aim == math.inf:  # No other set can be shown.
        return found._replace(lower_bound=bound)
    if objective.monotone and objective.sampled:
        # Cuts made of sampled values prove nothing, but they lead quickly to a small set.
        on_sample = Goal(objective, goal.aim, goal.costs, goal.allowed)
        hint = cheapest_by_cuts(
            on_sample, best, order, proving.share(_HINT_SHARE), trust_shape=True
        )
        if hint.members is not None and goal.holds(hint.members, proving):
            best = hint.members
    if objective.monotone:
        better = cheapest_by_cuts(goal, best, order, proving, trust_shape=not objective.sampled)
    else:
        better = cheapest(goal, order, goal.costs, cost_of(best, goal.costs), proving)
    if better.members is not None and better.members != found.path.members:
        found = _tightened(goal, found.path.towards(better.members, objective), deadline)
    return found._replace(lower_bound=max(bound, better.bound))


def _quick_bound(goal: Goal, found: ValuedResult, deadline: Deadline) -> Total:
    """The lower bound that little more work proves."""
    objective, members = goal.objective, found.path.members
    cost, order = cost_of(members, goal.costs), _by_use(goal, found.path)
    if members == goal.allowed and found.minimality == "subset":
        return cost
    bound: Total = 0
    if goal.holds(frozenset(), deadline) is False:
        bound = as_written(min(goal.costs[unit] for unit in order))
    with suppress(TimeLimitError):
        for tight in () if objective.sampled else (members, frozenset[int]()):
            for cut in cuts_at(objective, tight, order, deadline):
                bound = max(bound, cut.least_cost(goal.aim, goal.costs))
    smaller = sum(math.comb(len(order), size) for size in range(len(members)))
    if bound < cost and (objective.bounded or smaller <= objective.affordable):
        trial = cheapest(goal, order, goal.costs, cost, deadline, objective.affordable)
        bound = max(bound, trial.bound)
    return min(bound, cost)


def _by_use(goal: Goal, path: Trajectory) -> Sequence[int]:
    """The allowed units: those of the reason, then the others, the last one dropped first."""
    dropped = [move.unit for move in reversed(path.moves) if not move.added]
    return list(dict.fromkeys([*sorted(path.members), *dropped, *sorted(goal.allowed)]))


def _wolsey(goal: Goal, grown: Trajectory) -> float | None:
    """Wolsey (1982): greedy submodular cover costs at most this many times the minimum."""
    if goal.objective.shape != "submodular" or goal.objective.sampled:
        return None
    values = [goal.objective(frozenset()), *(move.value for move in grown.moves)]
    return 1 + math.log((goal.aim - values[0]) / (goal.aim - values[-2]))


def _labelled(goal: Goal, found: ValuedResult) -> ValuedResult:
    members = found.path.members
    # A free unit that may be spare would make "minimum" promise less than "subset".
    no_spare = found.minimality == "subset" or all(goal.costs[unit] > 0 for unit in members)
    if no_spare and found.lower_bound >= cost_of(members, goal.costs):
        return found._replace(minimality="minimum", undecided=frozenset(), cut_short=False)
    return found


class _Shortfall(ChangeOracle):
    """A monotone goal as an exact question, whose "change" is that the value falls short."""

    def __init__(self, goal: Goal) -> None:
        super().__init__(len(goal.costs))
        self._goal = goal

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        deadline.check()
        verdict = self._goal.holds(self._goal.allowed - free, deadline)
        if verdict is None:
            raise UndecidedError
        return None if verdict else free & self._goal.allowed
