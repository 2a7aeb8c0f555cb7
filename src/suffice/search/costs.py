"""Weights and costs in exact arithmetic, so that sums tie when they do on paper."""

import math
import sys
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from suffice.runtime.arrays import Floats

Total: TypeAlias = Fraction | float
"""An exact sum of costs: an int, a fraction, or infinity. No sum of floats may stand in for one."""


@lru_cache(maxsize=1 << 16)
def as_written(number: float) -> Fraction | int:
    """The decimal that prints it. A whole one is an int, which adds far faster."""
    exact = Fraction(repr(float(number)))
    return exact.numerator if exact.denominator == 1 else exact


def cost_of(members: Iterable[int], costs: Floats) -> Fraction | int:
    return sum(map(as_written, map(costs.item, members)))


def whole_costs(costs: Floats) -> tuple[list[int], Fraction]:
    """The costs as multiples of the greatest number that divides them all, and that number."""
    *whole, one = exact_integers([*costs, 1.0])
    common = math.gcd(*whole) or 1
    return [cost // common for cost in whole], Fraction(common, one)


def rounded_down(total: Total) -> float:
    """As a float that is written no greater, so that a lower bound stays one."""
    nearest = float(min(total, sys.float_info.max))
    return nearest if as_written(nearest) <= total else math.nextafter(nearest, 0.0)


def exact_integers(weights: Iterable[float]) -> list[int]:
    """The weights, read as the decimals that print them and scaled by one positive factor."""
    exact = [as_written(float(weight)) for weight in weights]
    scale = math.lcm(*(weight.denominator for weight in exact))
    return [weight.numerator * (scale // weight.denominator) for weight in exact]


def in_order(first: Sequence[int], then: Sequence[int]) -> list[int]:
    """Weights that rank sets by `first`, and break its ties by `then`."""
    step = sum(map(abs, then)) + 1
    return [major * step + minor for major, minor in zip(first, then, strict=True)]
