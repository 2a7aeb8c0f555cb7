"""The dual simplex method in rational numbers, with Bland's rule.

HiGHS cannot serve here: a proof must tell neighbouring floats apart in boxes that reach 1e38.
The programs are tiny, and take a few pivots.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

CONSTANT = -1
Linear: TypeAlias = dict[int, Fraction]
"""A weight for each variable, and for `CONSTANT`."""


def add(total: Linear, other: Linear, times: Fraction | int = 1) -> Linear:
    """Adds a multiple of `other` to `total`, in place."""
    for variable, weight in other.items():
        total[variable] = total.get(variable, 0) + times * weight
    return total


def minimise(costs: Linear, rows: Iterable[Linear], size: int) -> tuple[Fraction, Linear] | None:
    """The least cost, and where, at which no row and none of `size` variables is negative.

    No cost may be negative. None if there is no such point.
    """
    costs, basic = dict(costs), dict(enumerate(rows, size))
    while short := [variable for variable, row in basic.items() if row.get(CONSTANT, 0) < 0]:
        row = basic.pop(leaving := min(short))
        ratios = [(costs.get(v, 0) / weight, v) for v, weight in row.items() if weight > 0]
        if not ratios:
            return None
        entering = min(ratios)[1]
        scale = 1 / row.pop(entering)
        solved = add({leaving: scale}, row, -scale)
        for other in (costs, *basic.values()):
            if weight := other.pop(entering, 0):
                add(other, solved, weight)
        basic[entering] = solved
    point = {v: row.get(CONSTANT, Fraction()) for v, row in basic.items() if v < size}
    return costs.get(CONSTANT, Fraction()), point
