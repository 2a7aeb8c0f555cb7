"""Sufficient and contrastive sets, behind one face.

The minimal sets of either kind are the minimal hitting sets of the other's, so the searches for
a minimum and for all of them are written once, for a `Side` and its opposite.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle, Shrunk, delete_in_turn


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
