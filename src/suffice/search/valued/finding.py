"""Finds one reason, and establishes what can be said of its size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.program import cost_of
from suffice.search.valued.cuts import cheapest_by_cuts, cuts_at
from suffice.search.valued.greedy import Trail, growing, in_time, shrinking
from suffice.search.valued.objective import Goal
from suffice.search.valued.subsets import cheapest, highest

_SAMPLED_RETESTS = 100  # Each retest samples afresh for every unit, to drop only one of them.
_EXHAUSTIBLE = 64  # Without bounds, all subsets are tried only up to this many times `affordable`.


class Found(NamedTuple):
    trail: Trail
    minimality: Literal["minimum", "subset", "single", "unproven"]
    lower_bound: float
    undecided: Subset = frozenset()
    ratio_bound: float | None = None
    cut_short: bool = False
    """Whether the time limit stopped any part of the search."""


class NotFoundError(Exception):
    """No reason was found; with `proved`, there is none."""

    def __init__(self, best_value: float, proved: bool) -> None:
        self.best_value, self.proved = best_value, proved


def find(goal: Goal, method: str, deadline: Deadline) -> Found:
    nothing = Trail(frozenset())
    if goal.holds(nothing.members, deadline):
        return Found(nothing, "minimum", 0.0)
    searching = _searching(goal, deadline)
    trail, grown = first_reason(goal, method == "grow", deadline)
    cut_short = searching.expired
    found = _tightened(goal, trail, deadline)
    if method == "minimum":
        proving = deadline.share(0.9)
        found = _minimised(goal, found, proving, deadline)
        cut_short |= proving.expired
    else:
        found = found._replace(lower_bound=_quick_bound(goal, found, deadline))
    if method == "grow" and grown is not None:
        found = found._replace(ratio_bound=_wolsey(goal, grown))
    return _labelled(goal, found._replace(cut_short=cut_short or deadline.expired))


def first_reason(goal: Goal, grow: bool, deadline: Deadline) -> tuple[Trail, Trail | None]:
    """A reason, shrunk greedily; and the trail that grew it, if one did."""
    objective, everything = goal.objective, Trail(goal.allowed)
    verdict = goal.holds(everything.members, deadline)
    if objective.monotone and not verdict:
        raise NotFoundError(objective(everything.members), proved=verdict is False)
    seen = [objective(frozenset())] if not verdict else []
    grown = _grown(goal, deadline, seen) if grow else None
    start = grown or (everything if verdict else _rescued(goal, grow, deadline, seen))
    return _shrunk(goal, start, deadline), grown


def _searching(goal: Goal, deadline: Deadline) -> Deadline:
    """A sampled search leaves time to confirm what it finds."""
    return deadline.share(0.7) if goal.objective.sampled else deadline


def _grown(goal: Goal, deadline: Deadline, seen: list[float]) -> Trail | None:
    trails = growing(goal.objective, goal.allowed, goal.costs, _searching(goal, deadline), goal.aim)
    return _first_holding(goal, in_time(trails), deadline, seen)


def _first_holding(
    goal: Goal, trails: Iterable[Trail], deadline: Deadline, seen: list[float]
) -> Trail | None:
    for trail in trails:
        seen.append(trail.moves[-1].value)
        if seen[-1] >= goal.aim and goal.holds(trail.members, deadline):
            return trail
    return None


def _rescued(goal: Goal, has_grown: bool, deadline: Deadline, seen: list[float]) -> Trail:
    """A reason where all the units together are none, as happens without monotonicity."""
    objective, everything, units = goal.objective, Trail(goal.allowed), sorted(goal.allowed)
    seen.append(objective(everything.members))
    trails = in_time(shrinking(objective, everything, goal.costs, _searching(goal, deadline)))
    found = _first_holding(goal, trails, deadline, seen)
    found = found or (None if has_grown else _grown(goal, deadline, seen))
    if found is not None:
        return found
    if not objective.bounded and 2 ** len(units) > _EXHAUSTIBLE * objective.affordable:
        raise NotFoundError(max(seen), proved=False)
    members, bound = cheapest(goal, units, goal.costs, math.inf, deadline)
    if members is None:
        raise NotFoundError(highest(objective, units, max(seen), deadline), bound == math.inf)
    return Trail(frozenset()).towards(members, objective)


def _shrunk(goal: Goal, start: Trail, deadline: Deadline) -> Trail:
    """Shrinks a reason, then backs up to a set that is confirmed."""
    searching = _searching(goal, deadline)
    trails = list(in_time(shrinking(goal.objective, start, goal.costs, searching, goal.aim)))
    needed, stride = goal.aim, 1
    while trails := [trail for trail in trails if trail.moves[-1].value >= needed]:
        last = trails[-1]
        if goal.holds(last.members, deadline):
            return last
        # The search's own sample flatters the sets that it chose, by about this much.
        needed = last.moves[-1].value + goal.shortfall(last.members)
        trails, stride = trails[:-stride], 2 * stride
    return start


def _tightened(goal: Goal, trail: Trail, deadline: Deadline) -> Found:
    """Drops what is proved spare, and labels the rest by what is proved needed."""
    objective = goal.objective
    trail, undecided = _without_spares(goal, trail, deadline)
    if objective.monotone:
        return Found(trail, "unproven" if undecided else "subset", 0.0, undecided)
    units, ones = sorted(trail.members), np.ones(len(goal.costs))
    if not objective.sampled or 2 ** len(units) <= objective.affordable:
        part, bound = cheapest(goal, units, ones, len(units), deadline, objective.affordable)
        if part is not None:
            return _tightened(goal, trail.towards(part, objective), deadline)
        if bound >= len(units):
            return Found(trail, "subset", 0.0)
    return Found(trail, "unproven" if undecided else "single", 0.0, undecided)


def _without_spares(goal: Goal, trail: Trail, deadline: Deadline) -> tuple[Trail, Subset]:
    """With it come the units that were neither dropped nor proved needed."""
    objective, doubtful = goal.objective, sorted(trail.members)
    rounds = len(doubtful) + 1
    if objective.sampled:
        rounds = min(rounds, 1 + _SAMPLED_RETESTS // rounds)
    with suppress(TimeLimitError):
        for _ in range(rounds):
            verdicts = dict(
                zip(doubtful, goal.holds_without(trail.members, doubtful, deadline), strict=True)
            )
            spare = [unit for unit, verdict in verdicts.items() if verdict]
            doubtful = [unit for unit, verdict in verdicts.items() if verdict is not False]
            if not spare:
                break
            values = objective.toggled(trail.members, spare, deadline)
            dropped = spare[np.lexsort((values, goal.costs[spare]))[-1]]
            trail = trail.towards(trail.members - {dropped}, objective)
            doubtful = sorted(
                trail.members & set(doubtful) if objective.monotone else trail.members
            )
    return trail, frozenset(doubtful)


def _minimised(goal: Goal, found: Found, proving: Deadline, deadline: Deadline) -> Found:
    objective, order, best = goal.objective, _by_use(goal, found.trail), found.trail.members
    bound = _quick_bound(goal, found, deadline)
    if bound >= cost_of(best, goal.costs) or goal.aim == math.inf:  # No other set can be shown.
        return found._replace(lower_bound=bound)
    if objective.monotone and objective.sampled:
        # Cuts made of sampled values prove nothing, but they lead quickly to a small set.
        on_sample = Goal(objective, goal.aim, goal.costs, goal.allowed)
        hint = cheapest_by_cuts(on_sample, best, order, proving.share(0.4), trust_shape=True)
        if hint.members is not None and goal.holds(hint.members, proving):
            best = hint.members
    if objective.monotone:
        better = cheapest_by_cuts(goal, best, order, proving, trust_shape=not objective.sampled)
    else:
        better = cheapest(goal, order, goal.costs, cost_of(best, goal.costs), proving)
    if better.members is not None and better.members != found.trail.members:
        found = _tightened(goal, found.trail.towards(better.members, objective), deadline)
    return found._replace(lower_bound=max(bound, better.bound))


def _quick_bound(goal: Goal, found: Found, deadline: Deadline) -> float:
    """The lower bound that little more work proves."""
    objective, members = goal.objective, found.trail.members
    cost, order = cost_of(members, goal.costs), _by_use(goal, found.trail)
    if members == goal.allowed and found.minimality == "subset":
        return cost
    bound = 0.0
    if goal.holds(frozenset(), deadline) is False:
        bound = float(min(goal.costs[unit] for unit in order))
    with suppress(TimeLimitError):
        for tight in () if objective.sampled else (members, frozenset[int]()):
            for cut in cuts_at(objective, tight, order, deadline):
                bound = max(bound, cut.least_cost(goal.aim, goal.costs))
    smaller = sum(math.comb(len(order), size) for size in range(len(members)))
    if bound < cost and (objective.bounded or smaller <= objective.affordable):
        trial = cheapest(goal, order, goal.costs, cost, deadline, objective.affordable)
        bound = max(bound, trial.bound)
    return min(bound, cost)


def _by_use(goal: Goal, trail: Trail) -> Sequence[int]:
    """The allowed units: those of the reason, then the others, the last one dropped first."""
    dropped = [move.unit for move in reversed(trail.moves) if not move.added]
    return list(dict.fromkeys([*sorted(trail.members), *dropped, *sorted(goal.allowed)]))


def _wolsey(goal: Goal, grown: Trail) -> float | None:
    """Wolsey (1982): greedy submodular cover costs at most this many times the minimum."""
    if goal.objective.shape != "submodular" or goal.objective.sampled:
        return None
    values = [goal.objective(frozenset()), *(move.value for move in grown.moves)]
    return 1 + math.log((goal.aim - values[0]) / (goal.aim - values[-2]))


def _labelled(goal: Goal, found: Found) -> Found:
    members = found.trail.members
    # A free unit that may be spare would make "minimum" promise less than "subset".
    no_spare = found.minimality == "subset" or all(goal.costs[unit] > 0 for unit in members)
    if no_spare and found.lower_bound >= cost_of(members, goal.costs):
        return found._replace(minimality="minimum", undecided=frozenset(), cut_short=False)
    return found
