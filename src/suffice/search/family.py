"""The oracle of a decision whose minimal contrastive sets are all known."""

from collections.abc import Iterable, Sequence

from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.hitting.ordering import holders
from suffice.search.hitting.scaling import cost_of
from suffice.search.oracle import ChangeOracle, Shrunk


class FamilyOracle(ChangeOracle):
    """A set is contrastive if it holds one of `sets`, and sufficient if it meets them all.

    `sets` come shortest first, and none holds another.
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
