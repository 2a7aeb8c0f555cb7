"""The order of a ZDD's levels, on which its size depends above all."""

from collections.abc import Iterable, Sequence

from suffice.search import Subset


def dissection_order(sets: Sequence[Subset]) -> list[int]:
    """Every unit in use: the most frequent, then each group that falls apart without it, likewise.

    A group is finished before the next begins, so that no node depends on two of them. Small
    groups go first, so that the large ones are not carried along in several variants.
    """
    holding = holders(sets)
    units = sorted(holding, key=lambda unit: (-holding[unit].bit_count(), unit))
    reaches = [holding[unit] for unit in units]
    order: list[int] = []
    waiting = _groups(range(len(units)), reaches)
    while waiting:
        group = sorted(waiting.pop())
        if len(group) <= 2:
            order += group
        else:
            order.append(group[0])
            waiting += _groups(group[1:], reaches)
    return [units[rank] for rank in order]


def _groups(ranks: Sequence[int], reaches: list[int]) -> list[list[int]]:
    """The units that shared sets link together, the large groups first."""
    groups: dict[int, list[int]] = {}
    linked = 0
    for rank in ranks:
        reach, members = reaches[rank], [rank]
        if reach & linked:
            for other in list(groups):
                if other & reach:
                    reach |= other
                    members += groups.pop(other)
        groups[reach] = members
        linked |= reach
    return sorted(groups.values(), key=len, reverse=True)


def holders(sets: Iterable[Subset]) -> dict[int, int]:
    """For each unit in use, a bit for each set that holds it."""
    holding: dict[int, int] = {}
    for position, members in enumerate(sets):
        bit = 1 << position
        for unit in members:
            holding[unit] = holding.get(unit, 0) | bit
    return holding
