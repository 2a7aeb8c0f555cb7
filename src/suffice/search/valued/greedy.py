"""Shrink and grow: Algorithms 1 and 2 of Bassan, Huang and Katz (arXiv 2602.18160), corrected."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.valued.objective import Objective, merit


class Move(NamedTuple):
    unit: int
    added: bool
    value: float
    """The value of the set after the move."""


@dataclass(frozen=True)
class Trail:
    """A set, and the moves that led to it."""

    members: Subset
    moves: tuple[Move, ...] = ()

    def then(self, move: Move) -> Trail:
        return Trail(self.members ^ {move.unit}, (*self.moves, move))

    def towards(self, members: Subset, objective: Objective) -> Trail:
        """Continued to `members`: first the additions, then the removals."""
        trail = self
        for unit in [*sorted(members - self.members), *sorted(self.members - members)]:
            trail = trail.then(Move(unit, unit in members, objective(trail.members ^ {unit})))
        return trail


def shrinking(
    objective: Objective,
    trail: Trail,
    costs: Floats,
    deadline: Deadline,
    floor: float = -math.inf,
) -> Iterator[Trail]:
    """The trail after each best removal, while one keeps the value at `floor` or above."""
    with Progress("Dropping features", len(trail.members)) as progress:
        while trail.members:
            move = _best(objective, trail.members, sorted(trail.members), costs, deadline, floor)
            if move is None:
                return
            trail = trail.then(move)
            progress.advance()
            yield trail


def growing(
    objective: Objective,
    allowed: Subset,
    costs: Floats,
    deadline: Deadline,
    enough: float = math.inf,
) -> Iterator[Trail]:
    """The trail after each best addition. Value beyond `enough` earns a unit nothing."""
    trail = Trail(frozenset())
    with Progress("Adding features", len(allowed)) as progress:
        while candidates := sorted(allowed - trail.members):
            move = _best(objective, trail.members, candidates, costs, deadline, enough=enough)
            if move is None:
                return
            trail = trail.then(move)
            progress.advance()
            yield trail


def in_time(trails: Iterable[Trail]) -> Iterator[Trail]:
    """The same trails, ending quietly when time is up."""
    try:
        yield from trails
    except TimeLimitError:
        return


def _best(
    objective: Objective,
    members: Subset,
    candidates: Sequence[int],
    costs: Floats,
    deadline: Deadline,
    floor: float = -math.inf,
    enough: float = math.inf,
) -> Move | None:
    deadline.check()
    now, adding = objective(members), candidates[0] not in members
    contenders = objective.contenders(members, candidates, costs, deadline)
    values = objective.toggled(members, contenders, deadline)
    if not (values >= floor).any() and len(contenders) < len(candidates):
        contenders, values = candidates, objective.toggled(members, candidates, deadline)
    merits = merit(np.minimum(values, enough) - now, costs[list(contenders)], adding)
    for position in np.lexsort((-np.round(values, 12), -merits)).tolist():
        if values[position] >= floor:
            return Move(contenders[position], adding, float(values[position]))
    return None
