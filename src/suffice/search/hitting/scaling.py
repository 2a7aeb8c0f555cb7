"""Weights as integers, so that sums tie exactly when they do on paper."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction


def exact_integers(weights: Iterable[float]) -> list[int]:
    """The weights, read as the decimals that print them and scaled by one positive factor."""
    given = [float(weight) for weight in weights]
    exact = {weight: Fraction(repr(weight)) for weight in set(given)}
    scale = math.lcm(*(fraction.denominator for fraction in exact.values()))
    scaled = {weight: int(fraction * scale) for weight, fraction in exact.items()}
    return [scaled[weight] for weight in given]


def in_order(first: Sequence[int], then: Sequence[int]) -> list[int]:
    """Weights that rank sets by `first`, and break its ties by `then`."""
    step = sum(map(abs, then)) + 1
    return [major * step + minor for major, minor in zip(first, then, strict=True)]
