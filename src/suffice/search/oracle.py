"""The one question on which every exact search rests: can the decision change if these are free?

An oracle need answer only that. Its other methods are shortcuts, which it may have for its model.

The minimal sufficient sets are the minimal hitting sets of the contrastive ones, and the reverse.
So the searches are written once, for a `Side` and its opposite.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.costs import Total, cost_of
from suffice.search.hitting.zdd import holders

Lister: TypeAlias = Callable[[Total, Deadline], Iterator[Subset] | None]
"""Given the least cost, all the sufficient sets that have it; None if it cannot list them."""

_FAIR_SHARES = 4
"""At first, a unit may take this many times its even share of the time."""


class UndecidedError(Exception):
    """Neither a change nor its absence can be established: the case is within rounding."""


class Shrunk(NamedTuple):
    members: Subset
    undecided: Subset = frozenset()
    """The members that were neither dropped nor proved needed."""


class Least(NamedTuple):
    best: Shrunk
    lower_bound: Total


class ChangeOracle(ABC):
    """Tells whether freeing some of the units `range(size)` lets the decision change.

    A set is contrastive if freeing it does, and sufficient if freeing all others does not.
    """

    def __init__(self, size: int) -> None:
        self.units: Subset = frozenset(range(size))

    @abstractmethod
    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        """A contrastive subset of `free`, or None if it is proved that there is none.

        Raises `TimeLimitError` or `UndecidedError` rather than guess.
        """

    def known_conflicts(self) -> Iterable[Subset]:
        """Contrastive sets that cost nothing to name, the smallest first."""
        return ()

    def least(self, kind: str, costs: Floats, allowed: Subset, deadline: Deadline) -> Subset | None:
        """A "sufficient" or "contrastive" set proved of least cost, if there is a shortcut."""
        return None

    def cheaper(
        self,
        kind: str,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """Improves on a reason, by a search of the oracle's own if it has one for this kind."""
        return None

    def within_cost(self, costs: Floats, allowed: Subset) -> Lister | None:
        """The oracle's own way to list the sufficient sets of least cost, if it has one."""
        return None

    def removal_order(self) -> Sequence[int]:
        """Every unit, those least likely to be needed in a sufficient set first."""
        return sorted(self.units)

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        """A minimal sufficient subset of the sufficient set `kept`. It never raises for time.

        Removals are tried in `order`, which lists `kept`; with None the oracle chooses.
        """
        if order is None:
            order = [unit for unit in self.removal_order() if unit in kept]

        def without(members: Subset, unit: int, deadline: Deadline) -> Subset | None:
            changed = self.change(self.units - members | {unit}, deadline)
            return members - {unit} if changed is None else None

        return delete_in_turn(kept, order, without, deadline)


def delete_in_turn(
    members: Subset,
    order: Sequence[int],
    without: Callable[[Subset, int, Deadline], Subset | None],
    deadline: Deadline,
) -> Shrunk:
    """Drop each unit that can go. `without` gives what is left then, or None if it must stay."""
    waiting = list(order)
    # The first pass rations its time, so that one hard unit cannot starve the others.
    for rationed in (True, False):
        doubtful = []
        for position, unit in enumerate(waiting):
            if unit not in members:
                continue
            share = min(1.0, _FAIR_SHARES / (len(waiting) - position)) if rationed else 1.0
            try:
                deadline.check()
                left = without(members, unit, deadline.share(share))
            except (TimeLimitError, UndecidedError):
                doubtful.append(unit)
            else:
                members = members if left is None else left
        waiting = doubtful
    return Shrunk(members, members.intersection(waiting))


class FamilyOracle(ChangeOracle):
    """The oracle of a decision whose minimal contrastive sets, `sets`, are all known.

    A set is contrastive if it contains one of them, and sufficient if it intersects them all. They
    come shortest first, and none contains another.
    """

    def __init__(self, size: int, sets: Sequence[Subset]) -> None:
        super().__init__(size)
        self.sets = sets
        self._meets = holders(sets)

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        return next((members for members in self.sets if members <= free), None)

    def known_conflicts(self) -> Iterable[Subset]:
        return self.sets

    def least(self, kind: str, costs: Floats, allowed: Subset, deadline: Deadline) -> Subset | None:
        if kind != "contrastive":
            return None
        choices = (members for members in self.sets if members <= allowed)
        return min(choices, key=lambda members: cost_of(members, costs), default=None)

    def removal_order(self) -> Sequence[int]:
        return [*sorted(self.units.difference(self._meets)), *self._rarest_first()]

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        meets = self._meets
        tried = self._rarest_first() if order is None else order
        useful = [unit for unit in tried if unit in meets and unit in kept]
        met_later = [0]
        for unit in reversed(useful):
            met_later.append(met_later[-1] | meets[unit])
        everything, met, needed = met_later.pop(), 0, []
        for unit in useful:
            if met | met_later.pop() != everything:
                met |= meets[unit]
                needed.append(unit)
        return Shrunk(frozenset(needed))

    def _rarest_first(self) -> list[int]:
        return sorted(self._meets, key=lambda unit: (self._meets[unit].bit_count(), unit))


def minimal(sets: Iterable[Subset]) -> list[Subset]:
    """The sets that hold no other, shortest first."""
    kept: list[Subset] = []
    ending_in: dict[int, list[Subset]] = {}
    for members in sorted(dict.fromkeys(sets), key=len):
        if not members:
            return [members]
        if not any(part <= members for unit in members for part in ending_in.get(unit, ())):
            kept.append(members)
            ending_in.setdefault(max(members), []).append(members)
    return kept


class Side(ABC):
    kind: str

    def __init__(self, oracle: ChangeOracle) -> None:
        self.oracle = oracle

    @property
    @abstractmethod
    def opposite(self) -> Side: ...

    @abstractmethod
    def test(self, members: Subset, deadline: Deadline) -> tuple[bool, Subset]:
        """Whether `members` is of this kind.

        With it comes a set of this kind inside `members`, or else of the opposite kind outside.
        """

    @abstractmethod
    def shrink(self, members: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        """A minimal subset of a set of this kind; see `ChangeOracle.shrink`."""

    @abstractmethod
    def known_dual_sets(self) -> Iterable[Subset]:
        """Sets of the opposite kind that cost nothing to name, the smallest first."""


class Sufficient(Side):
    kind = "sufficient"

    @property
    def opposite(self) -> Side:
        return Contrastive(self.oracle)

    def test(self, members: Subset, deadline: Deadline) -> tuple[bool, Subset]:
        free = self.oracle.units - members
        changed = self.oracle.change(free, deadline) if free else None
        return (True, members) if changed is None else (False, changed)

    def shrink(self, members: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        return self.oracle.shrink(members, order, deadline)

    def known_dual_sets(self) -> Iterable[Subset]:
        return self.oracle.known_conflicts()


class Contrastive(Side):
    kind = "contrastive"

    @property
    def opposite(self) -> Side:
        return Sufficient(self.oracle)

    def test(self, members: Subset, deadline: Deadline) -> tuple[bool, Subset]:
        changed = self.oracle.change(members, deadline) if members else None
        return (False, self.oracle.units - members) if changed is None else (True, changed)

    def shrink(self, members: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        def without(members: Subset, unit: int, deadline: Deadline) -> Subset | None:
            holds, part = self.test(members - {unit}, deadline)
            return part if holds else None

        if order is None:
            order = [unit for unit in self.oracle.removal_order() if unit in members]
        return delete_in_turn(members, order, without, deadline)

    def known_dual_sets(self) -> Iterable[Subset]:
        return [self.oracle.units]
