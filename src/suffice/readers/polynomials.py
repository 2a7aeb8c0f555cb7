"""Splines, powers and logarithms of one column, and the weighted sums of them in a linear model.

Forms want inputs that are monotone between known breaks. Each of these inputs carries its
derivative, so the turning points of any sum of them are the roots of a polynomial.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from suffice.models.layers import Layer, rounding
from suffice.readers.interface import UnreadableError
from suffice.readers.preimages import Function
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats
from suffice.schema.floats import FLOAT32_MAX

FIT_ERROR = 1e-11
"""The most by which a fitted piece may miss its spline, relative to the spline's size."""
_MAGNITUDES = np.sort(np.outer([-1, 1], 8.0 ** np.arange(-4, 43)), axis=None)
_STEPS = 64
"""Ample for the roundings in one spline or power."""
_GROWTH = 16
"""How much the size of a sum's parts may vary along a piece that has one bound on its rounding."""


class Piecewise(NamedTuple):
    """A polynomial below the first knot, one from each knot to the next, and one from the last."""

    knots: Floats
    parts: Sequence[Polynomial]

    def at(self, values: Floats) -> Floats:
        found, piece = np.empty(len(values)), np.searchsorted(self.knots, values, side="right")
        for each in np.unique(piece):
            found[piece == each] = self.parts[each](values[piece == each])
        return found

    def above(self, knot: float) -> Polynomial:
        return self.parts[int(np.searchsorted(self.knots, knot, side="right"))]


class Derivative(NamedTuple):
    """`polynomial(u) + reciprocal / u`, where `u` is the value of `base`."""

    base: ColumnTransform
    polynomial: Piecewise
    reciprocal: float = 0.0

    @classmethod
    def whole(cls, base: ColumnTransform, *coefficients: float) -> Derivative:
        return cls(base, Piecewise(np.empty(0), [Polynomial(coefficients)]))

    def times(self, factor: float) -> Derivative:
        knots, parts = self.polynomial
        scaled = Piecewise(knots, [part * factor for part in parts])
        return Derivative(self.base, scaled, self.reciprocal * factor)


@dataclass(frozen=True, eq=False)
class _Differentiable:
    """A `ColumnTransform.apply` that knows its derivative. Any further step replaces both."""

    function: Function
    derivative: Derivative

    def __call__(self, values: Floats) -> Floats:
        return self.function(values)


def _having(transform: ColumnTransform, derivative: Derivative) -> ColumnTransform:
    return replace(transform, apply=_Differentiable(transform.apply, derivative))


def _derivative(transform: ColumnTransform, base: ColumnTransform) -> Derivative | None:
    if (apply := transform.apply) is base.apply:
        return Derivative.whole(base, 1.0)
    if isinstance(apply, _Differentiable) and apply.derivative.base.apply is base.apply:
        return apply.derivative
    return None


def _base_of(transform: ColumnTransform) -> ColumnTransform:
    apply = transform.apply
    return apply.derivative.base if isinstance(apply, _Differentiable) else transform


def as_line(before: ColumnTransform, after: ColumnTransform, slope: float) -> ColumnTransform:
    """`after`, known to be a straight line of `before`."""
    if before.source.kind == "category":
        return after
    derivative = _derivative(before, _base_of(before))
    assert derivative is not None
    return _having(after, derivative.times(slope))


def as_power(before: ColumnTransform, after: ColumnTransform, exponent: int) -> ColumnTransform:
    return _having(after, Derivative.whole(before, *[0.0] * (exponent - 1), exponent))


def as_logarithm(before: ColumnTransform, after: ColumnTransform, scale: float) -> ColumnTransform:
    """`after`, known to be `scale` times the natural logarithm of `before`."""
    return _having(after, Derivative.whole(before, 0.0)._replace(reciprocal=scale))


def fit_splines(basis: Callable[[Floats], Floats], knots: Floats, degree: int) -> list[Piecewise]:
    """The polynomials of functions that have this degree between the knots, and beyond them.

    `basis` gives a column for each function; NaN where it takes no such value.
    """
    width = knots[-1] - knots[0]
    pieces = []
    for ends in pairwise([knots[0] - width, *knots, knots[-1] + width]):
        nodes = np.polynomial.chebyshev.chebpts1(2 * degree + 3)
        values = basis(np.polynomial.polyutils.mapdomain(nodes, (-1, 1), ends))
        values = np.nan_to_num(values.astype(np.float64))
        coefficients = np.polynomial.polynomial.polyfit(nodes, values, degree)
        allowed = FIT_ERROR * max(1.0, np.abs(values).max())
        # Far out, a power that is there by rounding alone would outgrow the real ones.
        coefficients[np.abs(coefficients) < allowed / 100] = 0
        missed = np.polynomial.polynomial.polyval(nodes, coefficients).T - values
        if np.abs(missed).max() > allowed:
            raise UnreadableError(f"its splines are not of degree {degree} between their knots")
        pieces.append([Polynomial(each, ends).trim() for each in coefficients.T])
    return [Piecewise(knots, parts) for parts in zip(*pieces, strict=True)]


def as_spline(base: ColumnTransform, function: Function, spline: Piecewise) -> ColumnTransform:
    """`function` of `base`, whose pieces are those of `spline`."""
    derivative = Derivative(base, Piecewise(spline.knots, [p.deriv() for p in spline.parts]))
    # The last knot belongs to the piece below it, where there is none above.
    breaks = [*_turns([derivative]), spline.knots[-1]]
    return _having(replace(base.then(function, breaks), affine=False), derivative)


def _turns(derivatives: Sequence[Derivative]) -> list[float]:
    """Breaks in the common base, between which the sum of the functions is monotone."""
    knots = np.unique(np.concatenate([each.polynomial.knots for each in derivatives]))
    reciprocal = sum(each.reciprocal for each in derivatives)
    breaks: list[float] = np.nextafter(knots, -np.inf).tolist()
    for low, high in pairwise([-np.inf, *knots, np.inf]):
        parts = [each.polynomial.above(low) for each in derivatives]
        domain = min((part.domain for part in parts), key=np.ptp)
        total = sum((part.convert(domain=domain) for part in parts), Polynomial([0.0], domain))
        if reciprocal:
            total = total * Polynomial.identity(domain=domain) + reciprocal
        # Rounding can make a pair of close roots complex, and a needless break does no harm.
        breaks += [root for root in total.trim().roots().real.tolist() if low < root < high]
    return breaks


def with_one_curve_each(
    layer: Layer, transforms: Sequence[ColumnTransform]
) -> tuple[Layer, list[ColumnTransform]]:
    """For a layer with one output: the same sum, with each column's curves added up into one."""
    transforms, weights, errors = list(transforms), layer.weights.copy(), layer.weight_error.copy()
    dropped: list[int] = []
    for column in {transform.column for transform in transforms if not transform.affine}:
        own = {at: each for at, each in enumerate(transforms) if each.column == column}
        bases = [_base_of(each) for each in own.values() if not each.affine] + [*own.values()]
        known = max((_derivatives(own, base) for base in bases), key=len)
        if len(known) < 2 or all(own[at].affine for at in known):
            continue
        first, second, *rest = at = list(known)
        turns = _turns([known[each].times(weights[each, 0]) for each in at])
        parts = [own[each] for each in at]
        single = any(part.dtype == np.float32 for part in parts)
        share = rounding(np.float32 if single else np.float64, len(at) + _STEPS)
        # The library rounds each part, so the error goes by their sizes and not by their sum.
        sizes = errors[at, 0] + share * np.abs(weights[at, 0])
        total = _sum(parts, weights[at, 0], known[first].base.broken_at(turns).breaks)
        transforms[first], transforms[second] = total, bound_of(parts, sizes, total.breaks)
        weights[[first, second], 0], errors[[first, second], 0] = (1, 0), (0, 2)
        dropped += rest
    kept = np.setdiff1d(np.arange(len(transforms)), dropped)
    merged = replace(layer, weights=weights[kept], weight_error=errors[kept])
    return merged, [transforms[at] for at in kept]


def _derivatives(
    transforms: dict[int, ColumnTransform], base: ColumnTransform
) -> dict[int, Derivative]:
    found = {at: _derivative(transform, base) for at, transform in transforms.items()}
    return {at: derivative for at, derivative in found.items() if derivative is not None}


def _sum(
    parts: Sequence[ColumnTransform], weights: Floats, turns: Sequence[float]
) -> ColumnTransform:
    def apply(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            terms = (weight * x.apply(values) for weight, x in zip(weights, parts, strict=True))
            return sum(terms, np.zeros(len(values)))

    breaks = tuple(sorted({*turns, *(top for part in parts for top in part.breaks)}))
    return replace(parts[0], apply=apply, breaks=breaks, affine=False)


def bound_of(
    parts: Sequence[ColumnTransform], weights: Floats, breaks: Sequence[float]
) -> ColumnTransform:
    """A step function that is at least the weighted sum of the sizes of some inputs.

    Each input must be monotone between `breaks`. As an input of no weight, it carries an error.
    """
    column = parts[0].source
    least, most = column.float32_extent
    # A logarithm is infinite at the first value of its piece, which so gets a step to itself.
    firsts = column.ceil(np.nextafter(breaks, np.inf))
    tops = np.unique(column.floor(np.clip([*breaks, *firsts, *_MAGNITUDES, most], least, most)))
    ends = np.concatenate([[least], column.ceil(np.nextafter(tops[:-1], np.inf)), tops, [np.nan]])
    with np.errstate(all="ignore"):
        sizes = np.abs([part.apply(ends) for part in parts])
    sizes = np.nan_to_num(sizes, posinf=0.0)
    bounds = weights @ np.maximum(sizes[:, : len(tops)], sizes[:, len(tops) : -1])
    steps = np.ceil(np.log(np.maximum(bounds, weights.sum() + 1 / FLOAT32_MAX)) / np.log(_GROWTH))
    last = np.append(steps[:-1] != steps[1:], True)
    plain = ColumnTransform(parts[0].column, column, column.name, np.dtype(np.float64))
    return plain.stepwise(tops[last][:-1], _GROWTH ** steps[last], float(weights @ sizes[:, -1]))
