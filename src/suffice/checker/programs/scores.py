"""The formula of a composite model inside a program.

Weighted sums are linear. Any part that depends on one number alone, however many steps it has, is a
single `Graph`. Positive numbers that span many magnitudes, as in a softmax, go by their logarithms.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import numpy as np

from suffice.checker.programs.curves import Amount, Enclosure, Graph
from suffice.checker.programs.program import ONE, Linear, MixedProgram, combined
from suffice.models.composite import EXP, Curve, Ends, Raw, Score, Times, Weighted, steps_of
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.floats import last_true

_WIDE = 100.0
_LAST_BITS = 1e-13
"""Ample for our own rounding in a logarithm, an exponential or a sum of a few amounts."""


class Formula:
    """The scores of one row. `raw` writes the sum of a member."""

    def __init__(self, program: MixedProgram, raw: Callable[[Raw], Amount]) -> None:
        self._program, self._raw = program, cache(raw)
        self.graphs: list[Graph] = []
        self.amount, self._logarithm = cache(self._amount), cache(self._logarithm_of)
        self._range, self._source = cache(self._range_of), cache(self._source_of)

    def margins_within(self, score: Score, low: float, high: float) -> list[Linear]:
        """Expressions, of about 1 in size, that are not negative if the score is between these.

        The last steps are never written: the two limits are carried inwards through them.
        """
        inner, function = self._as_function(score)
        ends = np.array([inner.low]), np.array([inner.high])

        def misses(lows: Floats, highs: Floats) -> Bools:
            with np.errstate(all="ignore"):
                least, most = function(lows, highs)
            return np.asarray((most < low) | (least > high))

        limits = []
        if misses(*ends):
            return [{ONE: -1.0}]
        if misses(ends[0], ends[0]):
            limits.append((1.0, last_true(partial(misses, ends[0]), *ends).item()))
        if misses(ends[1], ends[1]):
            last = last_true(lambda x: misses(-x, ends[1]), -ends[1], -ends[0])
            limits.append((-1.0, -last.item()))
        leads = ([(side, inner), (-side, Amount.constant(limit))] for side, limit in limits)
        return [self.margin(Amount.total(lead)) for lead in leads]

    def margin(self, lead: Amount) -> Linear:
        """An expression from -1 to 1 that is not negative if the amount is not."""
        start, width = lead.reach
        size = 2 * max(abs(start), abs(start + width)) or 1.0
        allowance = lead.error / size + 10 * self._program.tolerance
        return combined([(1 / size, lead.terms), (allowance, {ONE: 1.0})])

    def graph(self, function: Enclosure, inner: Amount) -> Amount:
        self.graphs.append(Graph(self._program, function, inner))
        return self.graphs[-1].result

    def _amount(self, score: Score) -> Amount:
        if isinstance(score, Raw):
            return self._raw(score)
        source = self._source(score)
        between = set(steps_of([score])) - set(steps_of([source]))
        if any(not isinstance(step, Weighted) for step in between):
            inner, function = self._as_function(score)
            return self.graph(function, inner)
        if isinstance(score, Weighted):
            pairs = [*zip(score.weights, map(self.amount, score.parts), strict=True)]
            pairs.append((1.0, Amount.constant(score.bias)))
            size = sum(abs(weight) * max(-part.low, part.high) for weight, part in pairs)
            return Amount.total(pairs).off_by((score.error + _LAST_BITS) * size)
        assert isinstance(score, Times)
        if self._has_logarithm(score):
            return self.graph(_exponential, self._logarithm(score))
        first, second = map(self.amount, score.parts)
        return self._product(first, second, score.error)

    def _product(self, first: Amount, second: Amount, error: float) -> Amount:
        """`4xy = (x + y)**2 - (x - y)**2`, once both are of one size."""
        a, b = (max(-each.low, each.high) or 1.0 for each in (first, second))
        sums = (Amount.total([(1 / a, first), (sign / b, second)]) for sign in (1, -1))
        plus, less = (self.graph(_square, each) for each in sums)
        corners = np.outer(first[1:3], second[1:3])
        found = Amount.total([(a * b / 4, plus), (-a * b / 4, less)])
        found = found._replace(low=float(corners.min()), high=float(corners.max()))
        return found.off_by((error + _LAST_BITS) * a * b)

    def _as_function(self, score: Score) -> tuple[Amount, Enclosure]:
        """The score as a function of one amount."""
        source = self._source(score)
        function, (low, high) = partial(_through, score, source), self._range(source)
        if self._has_logarithm(source) and (isinstance(source, Times) or high > _WIDE * low):
            return self._logarithm(source), lambda *ends: function(*_exponential(*ends))
        return self.amount(source), function

    def _has_logarithm(self, score: Score) -> bool:
        """Whether it is a sum or a product of positive parts, whose logarithms give its own."""
        if isinstance(score, Weighted) and min(score.bias, *score.weights) < 0:
            return False
        is_joint = isinstance(score, Weighted | Times) and self._source(score) is score
        return is_joint and all(self._range(each)[0] > 0 for each in (score, *score.parts))

    def _logarithm_of(self, score: Score) -> Amount:
        """Of a score that is positive."""
        error = 2 * getattr(score, "error", 0.0) + _LAST_BITS
        if isinstance(score, Curve) and score.shape == EXP and not score.least:
            return self.amount(score.inner).off_by(error)
        if not self._has_logarithm(score):
            inner, function = self._as_function(score)
            return self.graph(lambda *ends: _logarithm(*function(*ends)), inner)
        parts = list(map(self._logarithm, score.parts))
        if not isinstance(score, Weighted):
            return Amount.total((1.0, part) for part in parts).off_by(error)
        terms = [
            Amount.total([(1.0, part), (1.0, Amount.constant(math.log(weight)))])
            for weight, part in zip(
                [*score.weights, score.bias], [*parts, Amount.constant(0.0)], strict=True
            )
            if weight
        ]
        return reduce(self._log_sum, terms).off_by(error)

    def _log_sum(self, first: Amount, second: Amount) -> Amount:
        """`log(exp(a) + exp(b)) = a + softplus(b - a)`."""
        rest = self.graph(_softplus, Amount.total([(1.0, second), (-1.0, first)]))
        low, high = np.logaddexp(first[1:3], second[1:3]).tolist()
        return Amount.total([(1.0, first), (1.0, rest)])._replace(low=low, high=high)

    def _source_of(self, score: Score) -> Score:
        """The innermost step on which alone it depends; it may be the score itself."""
        sources = set(map(self._source, score.parts))
        return sources.pop() if len(sources) == 1 else score

    def _range_of(self, score: Score) -> tuple[float, float]:
        if isinstance(score, Raw):
            return self._raw(score)[1:3]
        with np.errstate(all="ignore"):
            low, high = score.ends([_as_ends(*self._range(part)) for part in score.parts])
        return low.item(), high.item()


def _as_ends(low: float, high: float) -> Ends:
    return np.array([low]), np.array([high])


def _through(score: Score, source: Score, lows: Floats, highs: Floats) -> Ends:
    """The ends of a score, from those of the one step that it depends on."""
    if score is source:
        return lows, highs
    parts: Sequence[Ends] = [_through(part, source, lows, highs) for part in score.parts]
    return score.ends(parts)


def _exponential(lows: Floats, highs: Floats) -> Ends:
    return np.exp(lows - _LAST_BITS), np.exp(highs + _LAST_BITS)


def _logarithm(lows: Floats, highs: Floats) -> Ends:
    return np.log(lows) - _LAST_BITS, np.log(highs) + _LAST_BITS


def _softplus(lows: Floats, highs: Floats) -> Ends:
    return np.logaddexp(0, lows), np.logaddexp(0, highs)


def _square(lows: Floats, highs: Floats) -> Ends:
    return np.clip(0, lows, highs) ** 2, np.maximum(-lows, highs) ** 2
