"""Shrink and grow: Algorithms 1 and 2 of Bassan, Huang and Katz (arXiv 2602.18160), corrected."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.valued.objective import NOISE, Objective, merit

_FIRST_TRIED, _MANY_UNITS = 2, 24
_ENDGAME_MOVES, _ENDGAME_UNITS = 5, 32


class Move(NamedTuple):
    unit: int
    added: bool
    value: float
    """The value of the set after the move."""


@dataclass(frozen=True)
class Trajectory:
    """A set, and the moves that led to it."""

    members: Subset
    moves: tuple[Move, ...] = ()

    def then(self, move: Move) -> Trajectory:
        return Trajectory(self.members ^ {move.unit}, (*self.moves, move))

    def towards(self, members: Subset, objective: Objective) -> Trajectory:
        """Continued to `members`: first the additions, then the removals."""
        path = self
        for unit in [*sorted(members - self.members), *sorted(self.members - members)]:
            path = path.then(Move(unit, unit in members, objective(path.members ^ {unit})))
        return path


def shrinking(
    objective: Objective,
    path: Trajectory,
    costs: Floats,
    deadline: Deadline,
    floor: float = -math.inf,
) -> Iterator[Trajectory]:
    """The path after each best removal, while one keeps the value at `floor` or above."""
    lazy = objective.monotone and not objective.sampled
    ceilings = np.full(len(costs), math.inf)
    with Progress("Dropping features", len(path.members)) as progress:
        while path.members:
            deadline.check()
            members = path.members
            if lazy:
                move = _lazy_removal(objective, members, ceilings, costs, deadline, floor)
            else:
                racing = not _in_endgame(path, floor)
                move = _best(objective, members, sorted(members), costs, deadline, floor, racing)
            if move is None:
                return
            path = path.then(move)
            progress.advance()
            yield path


def growing(
    objective: Objective,
    allowed: Subset,
    costs: Floats,
    deadline: Deadline,
    enough: float = math.inf,
) -> Iterator[Trajectory]:
    """The path after each best addition. Value beyond `enough` earns a unit nothing."""
    path = Trajectory(frozenset())
    with Progress("Adding features", len(allowed)) as progress:
        while candidates := sorted(allowed - path.members):
            deadline.check()
            move = _best(objective, path.members, candidates, costs, deadline, enough=enough)
            if move is None:
                return
            path = path.then(move)
            progress.advance()
            yield path


def exchanging(
    objective: Objective,
    members: Subset,
    settled: Iterable[int],
    allowed: Subset,
    deadline: Deadline,
) -> Iterator[Subset]:
    """The set after each exchange of one unit that raises its value. `settled` units have none."""
    costs, untried = np.ones(max(allowed, default=0) + 1), sorted(members.difference(settled))
    while untried and members != allowed and objective(members) < 1:
        deadline.check()
        rest = members - {untried.pop()}
        move = _best(objective, rest, sorted(allowed - members), costs, deadline)
        if move is not None and move.value > objective(members) + NOISE:
            members, untried = rest | {move.unit}, sorted(rest)
            yield members


def by_strength(objective: Objective, members: Subset, depth: int, deadline: Deadline) -> list[int]:
    """The members in the order in which each adds most to those before it.

    Ties, and the places beyond `depth` or the deadline, go by what they added a step earlier.
    """
    order: list[int] = []
    rest = sorted(members)
    with suppress(TimeLimitError):
        if len(rest) > _MANY_UNITS:  # No few of them may add anything, but each is missed.
            without = objective.toggled(members, rest, deadline)
            rest = [rest[position] for position in np.argsort(without, kind="stable")]
        while len(rest) > 1 and len(order) < depth:
            values = objective.toggled(frozenset(order), rest, deadline).round(12)
            rest = [rest[position] for position in np.argsort(-values, kind="stable")]
            order.append(rest.pop(0))
            if values.max() >= 1:
                break
    return order + rest


def in_time(paths: Iterable[Trajectory]) -> Iterator[Trajectory]:
    """The same paths, ending quietly when time is up."""
    with suppress(TimeLimitError):
        yield from paths


def _in_endgame(path: Trajectory, floor: float) -> bool:
    """Whether only a few removals are left. They decide the size, so no race should rush them."""
    if len(path.moves) < 3 or len(path.members) > _ENDGAME_UNITS:
        return False
    now = path.moves[-1].value
    return now - floor < _ENDGAME_MOVES * (path.moves[-3].value - now) / 2


def _best(
    objective: Objective,
    members: Subset,
    candidates: Sequence[int],
    costs: Floats,
    deadline: Deadline,
    floor: float = -math.inf,
    racing: bool = True,
    enough: float = math.inf,
) -> Move | None:
    """The toggle of most merit that keeps the value at `floor` or above, if there is one."""
    contenders = (
        objective.contenders(members, candidates, costs, deadline) if racing else candidates
    )
    values = objective.toggled(members, contenders, deadline)
    if not (values >= floor).any() and len(contenders) < len(candidates):
        contenders, values = candidates, objective.toggled(members, candidates, deadline)
    adding, gains = candidates[0] not in members, np.minimum(values, enough) - objective(members)
    merits = merit(gains, costs[list(contenders)], adding)
    for position in np.lexsort((-np.round(values, 12), -merits)).tolist():
        if values[position] >= floor:
            return Move(contenders[position], adding, float(values[position]))
    return None


def _lazy_removal(
    objective: Objective,
    members: Subset,
    ceilings: Floats,
    costs: Floats,
    deadline: Deadline,
    floor: float,
) -> Move | None:
    """Lazy greedy (Minoux): the same choice as `_best`, from fewer values.

    The value is monotone, so what removing a unit left of a larger set bounds what it leaves now.
    `ceilings` keeps those bounds from step to step.
    """
    units, now = np.array(sorted(members)), objective(members)
    fresh = np.zeros(len(units), dtype=np.bool_)
    while True:
        hopes = np.minimum(ceilings[units] + np.where(fresh, 0.0, NOISE), now + NOISE)
        merits = np.where(hopes >= floor, merit(hopes - now, costs[units], adding=False), -math.inf)
        best = merits[fresh].max(initial=-math.inf)
        rivals = np.flatnonzero(~fresh & (merits >= best) & (hopes >= floor))
        if not len(rivals):
            break
        if not fresh.any() and np.isfinite(ceilings[units]).all():
            rivals = rivals[np.argsort(-merits[rivals])[:_FIRST_TRIED]]
        ceilings[units[rivals]] = objective.toggled(members, units[rivals].tolist(), deadline)
        fresh[rivals] = True
    tried = units[fresh].tolist()
    return _best(objective, members, tried, costs, deadline, floor) if tried else None
