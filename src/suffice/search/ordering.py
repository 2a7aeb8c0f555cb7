"""The order of a diagram's levels, on which its size depends above all."""

from __future__ import annotations

from collections.abc import Sequence

from suffice.search import Subset
from suffice.search.family import holders


def dissection_order(sets: Sequence[Subset]) -> list[int]:
    """Every unit in use: the most frequent, then each group that falls apart without it, likewise.

    A group is finished before the next begins, so that no node depends on two of them. Small
    groups go first, so that the large ones are not carried along in several variants.
    """
    holding = holders(sets)
    order: list[int] = []
    waiting = _groups(sorted(holding), holding)
    while waiting:
        group = waiting.pop()
        order.append(group[0])
        waiting += _groups(group[1:], holding)
    return order


def _groups(units: list[int], holding: dict[int, int]) -> list[list[int]]:
    """The units by the sets that link them: large groups first, and frequent units first."""
    groups: dict[int, list[int]] = {}
    linked = 0
    for unit in units:
        reach, members = holding[unit], [unit]
        if reach & linked:
            for other in [other for other in groups if other & reach]:
                reach |= other
                members += groups.pop(other)
        groups[reach] = members
        linked |= reach
    ranked = sorted(groups, key=int.bit_count, reverse=True)
    return [sorted(groups[reach], key=lambda u: (-holding[u].bit_count(), u)) for reach in ranked]
