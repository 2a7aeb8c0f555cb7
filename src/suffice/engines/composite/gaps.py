"""Bounds how far a composite's score can move between two rows, step by step through its formula.

A sum of trees, or a curve of one, is left to the search for trees. So the bound is tight for a
product of log links. Any other step takes the worst of each part, though no one pair may have all.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple, cast

import numpy as np

from suffice.engines.trees.bounds import weighted_sum
from suffice.models.composite import EXP, Curve, Member, Raw, Score, Times, Weighted
from suffice.models.layers import FirstLayer
from suffice.models.splits import Splits
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.valueset import ValueSet
from suffice.search.oracle import UndecidedError

_STEPS = 2**17


@dataclass(frozen=True, eq=False)
class _Joined(Trees):
    carried: float = field(kw_only=True)
    """The rounding of the members, which each add up their own trees."""

    @cached_property
    def rounding_error(self) -> float:
        return self.carried + super().rounding_error


@dataclass(frozen=True, eq=False)
class Sum:
    """Of members' sums, to within `error` times the sum of the sizes of its terms."""

    weights: Mapping[Member, Floats]
    bias: float = 0.0
    error: float = 0.0

    @classmethod
    def of(cls, score: Score) -> "Sum | None":
        """None if it is not linear in them."""
        if isinstance(score, Raw):
            member = score.member
            width = len(member.vote.base if isinstance(member, Trees) else member.bias)
            return cls({member: np.eye(width)[score.index]})
        parts = [each for part in score.parts if (each := cls.of(part))]
        if not isinstance(score, Weighted) or len(parts) < len(score.parts):
            return None
        weights: dict[Member, Floats] = defaultdict(lambda: np.zeros(1))
        for factor, part in zip(score.weights, parts, strict=True):
            for member, own in part.weights.items():
                weights[member] = weights[member] + factor * own
        bias = score.bias + float(np.dot(score.weights, [part.bias for part in parts]))
        return cls(weights, bias, 2 * score.error + max(part.error for part in parts))

    def trees(self) -> Trees:
        """For a sum of trees alone: one ensemble, without the trees that add nothing."""
        splits, values, base, doubt = [], [], self.bias, self.error * abs(self.bias)
        for trees, weights in cast(Mapping[Trees, Floats], self.weights).items():
            vote, roots = weighted_sum(trees, weights)[0].vote, trees.splits.roots
            adds = np.logical_or.reduceat(vote.values[:, 0] != 0, roots)
            adds[0] = True
            kept, nodes = replace(trees.splits, roots=roots[adds]).reachable()
            splits.append(kept)
            values.append(vote.values[nodes])
            base += vote.base[0]
            doubt += np.abs(weights).sum() * (trees.rounding_error + self.error * trees.score_bound)
        both = Splits.concatenate(splits)
        vote = Vote(np.vstack(values), np.zeros(len(both.roots), np.int64), np.array([base]), CUT)
        return _Joined(both, vote, trees.n_columns, carried=float(doubt))


class Input(NamedTuple):
    """One of the model's own columns."""

    column: Column
    values: ValueSet
    moves: Sequence[int]
    """The ways in which it can go from the first row to the second: 1 for up, and -1 for down."""


class _Moves(NamedTuple):
    """A step's least and greatest value, and the most by which it can rise and fall."""

    low: float
    high: float
    rise: float
    fall: float


class FormulaGap(ABC):
    def __init__(self, inputs: Sequence[Input], row: Floats) -> None:
        """`row` has a value for each of the inputs."""
        self._inputs, self._row = inputs, row
        self._parts, self._trees = cache(_parted), cache(Sum.trees)
        self._range, self._terms = cache(self._range_of), cache(self._moves_of_terms)

    @abstractmethod
    def range_of_trees(self, trees: Trees) -> tuple[float, float]: ...

    @abstractmethod
    def rise_of_trees(self, trees: Trees, curve: Curve | None, sign: float) -> float:
        """As `rise`, for their sum or a curve of it that rises."""

    def rise(self, score: Score, sign: float) -> float:
        """The most by which `sign * score` is greater in the second row; 0 if it never is."""
        with np.errstate(all="ignore"):
            found = self._rise(self._parts(score), sign)
        if not np.isfinite(found):
            raise UndecidedError
        return float(found)

    def count_searches(self, score: Score) -> int:
        """How many sums of trees `rise` has to bound."""

        def count(step: Score | Sum) -> int:
            return _is_of_trees(step) if isinstance(step, Sum) else sum(map(count, step.parts))

        return count(self._parts(score))

    def _rise(self, step: Score | Sum, sign: float) -> float:
        if isinstance(step, Sum):
            if _is_of_trees(step):
                return self.rise_of_trees(self._trees(step), None, sign)
            return self._terms(step).rise if sign > 0 else self._terms(step).fall
        if isinstance(step, Curve) and step.rises and _is_of_trees(step.inner):
            return self.rise_of_trees(self._trees(cast(Sum, step.inner)), step, sign)
        if isinstance(step, Curve):
            inner = self._rise(step.inner, sign if step.rises else -sign)
            found = inner and _stretched(step, *self._range(step.inner), inner)
            size = max(step.least, *np.abs(self._range(step)))
        else:
            # The change in a product is each factor's change times the other factor.
            factors: Sequence[Sequence[float]] = (
                [(weight,) for weight in step.weights]
                if isinstance(step, Weighted)
                else [self._range(part) for part in step.parts[::-1]]
            )
            found, size = 0.0, abs(getattr(step, "bias", 0.0))
            for part, ends in zip(step.parts, factors, strict=True):
                by_sign = {np.sign(end): abs(end) for end in sorted(ends, key=abs) if end}
                moves = [most * self._rise(part, sign * way) for way, most in by_sign.items()]
                found += np.max([0.0, *moves])
                size += np.abs(ends).max() * np.abs(self._range(part)).max()
        return found and found + 2 * cast(Times, step).error * size

    def _range_of(self, step: Score | Sum) -> tuple[float, float]:
        if isinstance(step, Sum) and _is_of_trees(step):
            return self.range_of_trees(self._trees(step))
        if isinstance(step, Sum):
            return self._terms(step)[:2]
        parts = [np.array(self._range(part))[:, None] for part in step.parts]
        low, high = step.ends([(part[0], part[1]) for part in parts])
        return low.item(), high.item()

    def _moves_of_terms(self, total: Sum) -> _Moves:
        """Each column adds by itself, and most at an end of one of its pieces."""
        layers = cast(Mapping[FirstLayer, Floats], total.weights)

        def evaluated(rows: Floats) -> Floats:
            """The sums and their errors: a line for each layer, and a column for each row."""
            found = [(*layer.apply(rows), w) for layer, w in layers.items()]
            lines = [(s @ w, (e + total.error * np.abs(s)) @ np.abs(w)) for s, e, w in found]
            return np.array(lines).swapaxes(0, 1)

        own = evaluated(self._row[None])
        low = high = total.bias + own[0].sum()
        error, moves = own[1].sum() + total.error * abs(total.bias), np.zeros(2)
        for read, (column, values, ways) in enumerate(self._inputs):
            tried = ends_of_pieces(column, values, [(layer, read) for layer in layers])
            rows = np.tile(self._row, (len(tried), 1))
            rows[:, read] = tried
            added, errors = evaluated(rows) - own
            if not any(read in layer.curves for layer in layers):  # Curves may peak in between.
                added = added.sum(axis=0, keepdims=True)
            low, high = low + added.min(axis=1).sum(), high + added.max(axis=1).sum()
            error += errors.max(axis=1).sum()
            for at, sign in enumerate((1, -1)):
                lines = (sign * added[:, ::way] for way in ways)
                gains = [(x - np.minimum.accumulate(x, axis=1)).max(axis=1) for x in lines]
                moves[at] += np.max(gains, axis=0).sum() if gains else 0.0
        error *= 2 + len(self._inputs)  # Our own sums are rounded too.
        return _Moves(low - error, high + error, *(moves + 2 * error * (moves > 0)))


def ends_of_pieces(
    column: Column, values: ValueSet, reads: Sequence[tuple[FirstLayer, int]]
) -> Floats:
    """Rising values, between which the term of each layer, in its own column, is monotone."""
    ends = [np.append(np.ravel(values.spans), np.nan)]
    for layer, read in reads:
        pieces = slice(*layer.first_piece[read : read + 2])
        ends += [column.ceil(layer.low[pieces]), column.floor(layer.high[pieces])]
    tried = np.unique(np.concatenate(ends))
    return np.asarray(tried[values.has_each(tried)])


def _parted(score: Score) -> Score | Sum:
    """The same formula over `Sum`s, each of trees alone or of terms alone."""
    if (total := Sum.of(score)) is not None:
        parts = cast(tuple[Score, ...], tuple(_by_kind(total)))
        return Weighted(parts, (1.0, 1.0), error=0.0) if parts[1:] else parts[0]
    parts = cast(tuple[Score, ...], tuple(map(_parted, score.parts)))
    if not isinstance(score, Curve):
        return replace(cast(Weighted, score), parts=parts)
    is_mixed = isinstance(parts[0], Weighted) and Sum.of(score.inner)
    if is_mixed and score.shape == EXP and not score.least:  # An exposure is then a mere factor.
        first, second = (replace(score, inner=part) for part in parts[0].parts)
        return Times((first, second))
    return replace(score, inner=parts[0])


def _by_kind(total: Sum) -> Iterator[Sum]:
    bias = total.bias
    for kind in (Trees, FirstLayer):
        if weights := {m: w for m, w in total.weights.items() if isinstance(m, kind)}:
            yield Sum(weights, bias, total.error)
            bias = 0.0


def _is_of_trees(step: Score | Sum) -> bool:
    return isinstance(step, Sum) and isinstance(next(iter(step.weights)), Trees)


def _stretched(curve: Curve, low: float, high: float, step: float) -> float:
    """The most that a curve moves over such a step between these ends."""
    if curve.shape == EXP:
        return float(np.exp(high) * -np.expm1(-min(step, high - low)))
    points = np.linspace(low, high, _STEPS + 1)
    return float(np.abs(curve(np.minimum(points[1:] + step, high)) - curve(points[:-1])).max())
