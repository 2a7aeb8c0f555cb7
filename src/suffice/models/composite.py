"""The composite form: a score that is made of a few sums, each of trees or of a term per column.

A `Score` is a small formula. Its leaves are the `Raw` scores of the members, and it combines them
by `Weighted` sums, monotone `Curve`s and `Times`. Libraries round each step in their own way, so a
step states its `error`, and a score is known to lie between two numbers. Where those leave the
class in doubt, the model itself is asked.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtr

from suffice.models.form import BlackBox, Form, Sums, margin_across
from suffice.models.layers import FirstLayer, rounding
from suffice.models.network import UNSURE
from suffice.models.trees import Trees
from suffice.results.text import counted
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.threads import blocks, map_threads
from suffice.schema.valueset import ValueSet

EXP, LOG, EXPIT, NORMAL, POWER, TABLE = range(6)
"""The shapes of a `Curve`. `NORMAL` is the normal distribution function. `LOG` and `POWER` take a
negative number for zero. `TABLE` interpolates between knots, and is constant beyond them."""

DOUBLE, SINGLE = rounding(np.float64, 16), rounding(np.float32, 16)
"""Ample for the `error` of one step that a library computes in float64, or in float32."""

_ROWS_PER_CALL = 2048
_NONE = np.empty(0)

Member: TypeAlias = Trees | FirstLayer
"""Sums over the user's columns. Of `Trees`, only the scores count, and not the classes."""
Ends: TypeAlias = tuple[Floats, Floats]
"""For each row, the least and the greatest that the library's own result can be."""
T = TypeVar("T")


class Score(ABC):
    """One number for each row. A score that is used twice should be the same object."""

    parts: tuple[Score, ...]

    @abstractmethod
    def ends(self, parts: Sequence[Ends]) -> Ends:
        """Its ends, from those of its parts."""

    @property
    @abstractmethod
    def content(self) -> list[Any]:
        """What a fingerprint digests of this step."""


@dataclass(frozen=True, eq=False)
class Raw(Score):
    """A member's sum: a column of `Trees.scores`, before any divisor, or of `FirstLayer.apply`."""

    member: Member
    index: int = 0
    parts = ()

    def ends(self, parts: Sequence[Ends]) -> Ends:
        """Its one part is the ends of all the member's sums."""
        ((low, high),) = parts
        return low[:, self.index], high[:, self.index]

    @property
    def content(self) -> list[Any]:
        return [self.index]


@dataclass(frozen=True, eq=False)
class Weighted(Score):
    """`bias + weights @ parts`, to within `error` times the sum of the sizes of its terms."""

    parts: tuple[Score, ...]
    weights: tuple[float, ...]
    bias: float = 0.0
    error: float = DOUBLE

    def ends(self, parts: Sequence[Ends]) -> Ends:
        # Each end has the error of its own terms, so a sum that is positive stays so.
        low, high = _widened(np.full(1, self.bias), np.full(1, self.bias), self.error, 0.0)
        for weight, ends in zip(self.weights, parts, strict=True):
            below, above = ends if weight > 0 else ends[::-1]
            below, above = _widened(weight * below, weight * above, self.error, 0.0)
            low, high = low + below, high + above
        return low, high

    @property
    def content(self) -> list[Any]:
        return [list(self.weights), self.bias]


@dataclass(frozen=True, eq=False)
class Curve(Score):
    """A monotone function of a score, to within `error * max(abs(result), least)`."""

    inner: Score
    shape: int
    error: float = DOUBLE
    least: float = 0.0
    """1 for a probability."""
    exponent: float = 1.0
    """Of a `POWER`."""
    knots: Floats = field(default_factory=_NONE.copy)
    values: Floats = field(default_factory=_NONE.copy)
    """Of a `TABLE`. Its knots rise strictly, and its values never fall."""

    @property
    def parts(self) -> tuple[Score, ...]:  # type: ignore[override]
        return (self.inner,)

    @property
    def rises(self) -> bool:
        return self.exponent > 0

    def __call__(self, inner: Floats) -> Floats:
        if self.shape == TABLE:
            return np.asarray(np.interp(inner, self.knots, self.values))
        if self.shape in (LOG, POWER):
            inner = np.maximum(inner, 0.0)
            return np.log(inner) if self.shape == LOG else inner**self.exponent
        return np.asarray({EXP: np.exp, EXPIT: expit, NORMAL: ndtr}[self.shape](inner))

    def ends(self, parts: Sequence[Ends]) -> Ends:
        low, high = map(self, parts[0] if self.rises else parts[0][::-1])
        return _widened(low, high, self.error, self.least)

    @property
    def content(self) -> list[Any]:
        return [self.shape, self.exponent, self.knots, self.values]


@dataclass(frozen=True, eq=False)
class Times(Score):
    """The product of two scores of any sign, to within `error` times its size."""

    parts: tuple[Score, Score]
    error: float = DOUBLE

    def ends(self, parts: Sequence[Ends]) -> Ends:
        corners = [first * second for first in parts[0] for second in parts[1]]
        return _widened(np.min(corners, axis=0), np.max(corners, axis=0), self.error, 0.0)

    @property
    def content(self) -> list[Any]:
        return []


def _widened(low: Floats, high: Floats, error: float, least: float) -> Ends:
    below, above = np.abs(low), np.abs(high)
    if least:
        below, above = np.maximum(below, least), np.maximum(above, least)
    return low - error * below, high + error * above


def scaled(score: Score, factor: float, bias: float = 0.0, error: float = DOUBLE) -> Score:
    return Weighted((score,), (float(factor),), float(bias), error)


def weighted(
    parts: Sequence[Score], weights: ArrayLike, bias: float = 0.0, error: float = DOUBLE
) -> Score:
    """`error` is that of one step; it is allowed once more for every eight parts."""
    factors = tuple(np.asarray(weights, dtype=np.float64).tolist())
    return Weighted(tuple(parts), factors, float(bias), error * (1 + len(parts) // 8))


def product(factors: Sequence[Score], error: float = DOUBLE) -> Score:
    """The factors that are exponentials become one, of a single sum, which is far quicker to bound.

    So give a factor that is never negative as the exponential of its logarithm.
    """
    powers = [f for f in factors if isinstance(f, Curve) and f.shape == EXP and not f.least]
    others = [factor for factor in factors if factor not in powers]
    if len(powers) > 1:
        total = weighted([power.inner for power in powers], np.ones(len(powers)))
        errors = math.fsum(math.log1p(power.error) + math.log1p(error) for power in powers)
        powers = [Curve(total, EXP, math.expm1(errors))]
    return reduce(lambda first, second: Times((first, second), error), [*powers, *others])


def softmax(sums: Sequence[Score], index: int, error: float = DOUBLE) -> Score:
    """The probability of one class. It is written in the others' leads, so that it is monotone."""
    leads = [weighted([s, sums[index]], [1, -1]) for at, s in enumerate(sums) if at != index]
    total = weighted([Curve(lead, EXP) for lead in leads], np.ones(len(leads)), bias=1.0)
    return Curve(total, POWER, error * (2 + len(sums) // 8), least=1.0, exponent=-1.0)


def steps_of(scores: Sequence[Score]) -> list[Score]:
    """Every step of some scores, once, and after its parts."""
    seen: dict[Score, None] = {}

    def visit(score: Score) -> None:
        if score not in seen:
            for part in score.parts:
                visit(part)
            seen[score] = None

    for score in scores:
        visit(score)
    return list(seen)


def ends_of(scores: Sequence[Score], rows: Floats) -> Ends:
    """For coded rows, with a column for each score. NaN where a member has no finite answer."""
    return _ends_from(scores, partial(_member_ends, rows=rows))


def _ends_from(scores: Sequence[Score], of_member: Callable[[Member], Ends]) -> Ends:
    known: dict[Score | Member, Ends] = {}
    with np.errstate(all="ignore"):
        for step in steps_of(scores):
            if isinstance(step, Raw) and step.member not in known:
                known[step.member] = of_member(step.member)
            parts = (step.member,) if isinstance(step, Raw) else step.parts
            known[step] = step.ends([known[part] for part in parts])
    low, high = (np.column_stack([known[score][end] for score in scores]) for end in (0, 1))
    return low, high


def _member_ends(member: Member, rows: Floats) -> Ends:
    """With a column for each of its sums."""
    if isinstance(member, Trees):
        sums, errors = member.scores(rows), np.array(member.rounding_error)
    else:
        sums, errors = member.apply(rows)
    return sums - errors, sums + errors


@dataclass(frozen=True, eq=False)
class Composite(Form):
    """With `cuts`, the classes are bands of the one score. Without, the highest score wins."""

    scores: tuple[Score, ...]
    black_box: BlackBox
    accepted: Mapping[int, ValueSet] = field(default_factory=dict)
    cuts: Floats | None = None
    """In rising order. The class counts those that the score exceeds or, unless `rising`, the
    others. Two classes are best given as one probability, cut at a half."""
    cut_errors: Floats | float = 0.0
    """How far each may be off, if it was carried inwards through a function of the score."""
    rising: bool = True
    composite_at: Callable[[Floats], Composite] | None = None
    """For `Bands`, the form with other cuts. None if they are cuts on the score as it is."""
    additive: bool = False
    partial: bool = False
    gapless: frozenset[int] = frozenset()
    tried: Mapping[int, Floats] = field(default_factory=dict)
    _shared: dict[object, Any] = field(default_factory=dict, repr=False)
    content_dtype = "<f4"

    @cached_property
    def members(self) -> list[Member]:
        return list(dict.fromkeys(s.member for s in steps_of(self.scores) if isinstance(s, Raw)))

    @cached_property
    def ensembles(self) -> list[Trees]:
        return [member for member in self.members if isinstance(member, Trees)]

    @cached_property
    def layers(self) -> list[FirstLayer]:
        return [member for member in self.members if isinstance(member, FirstLayer)]

    @property
    def n_columns(self) -> int:
        first = self.members[0]
        return first.n_columns if isinstance(first, Trees) else len(first.first_piece) - 1

    @property
    def n_classes(self) -> int:
        return len(self.scores) if self.cuts is None else len(self.cuts) + 1

    @property
    def unbounded(self) -> bool:  # type: ignore[override]
        return not self.layers

    @property
    def name(self) -> str:
        return "composite" if self.layers else "trees"

    @property
    def separable(self) -> bool:
        return self.additive and not self.ensembles

    def __getstate__(self) -> dict[str, Any]:
        """What engines have built is not pickled: a copy builds it again."""
        return vars(self) | {"_shared": {}}

    def shared(self, make: Callable[[Composite], T]) -> T:
        """What `make` gives, made once for all forms with these scores. It must ignore the cuts."""
        if (key := (make, self.scores)) not in self._shared:
            self._shared[key] = make(self)
        return cast(T, self._shared[key])

    @cached_property
    def sloped(self) -> Bools:
        """The columns in which some term is not a step function."""
        return self._columns_where(lambda layer: layer.slope.any(axis=1) & (layer.low < layer.high))

    @cached_property
    def tested(self) -> Bools:
        terms = self._columns_where(lambda layer: layer.offset.any(1) | layer.slope.any(1))
        return np.asarray(np.any([terms, *(trees.tested for trees in self.ensembles)], axis=0))

    def _columns_where(self, marked: Callable[[FirstLayer], Any]) -> Bools:
        columns = np.zeros(self.n_columns, dtype=np.bool_)
        for layer in self.layers:
            columns |= np.diff(np.append(0, marked(layer).cumsum())[layer.first_piece]) > 0
        return columns

    @property
    def description(self) -> str:
        parts = [counted(sum(t.n_trees for t in self.ensembles), "tree")] * bool(self.ensembles)
        parts += [counted(len(self.layers), "sum") + " of terms"] * bool(self.layers)
        return f"A model made of {' and '.join(parts)}, read exactly"

    @property
    def content(self) -> list[Any]:
        steps = steps_of(self.scores)
        numbers = {each: at for at, each in enumerate([*self.members, *steps])}

        def wiring(step: Score) -> Iterator[int]:
            parts = (step.member,) if isinstance(step, Raw) else step.parts
            return (numbers[part] for part in parts)

        return [
            [trees.content for trees in self.ensembles],
            [
                [f.first_piece, f.low, f.high, f.curved, f.offset, f.slope, f.bias, f.curve_marks]
                for f in self.layers
            ],
            [[list(wiring(step)), step.content] for step in steps],
            [[numbers[score] for score in self.scores], self.cuts, self.rising],
        ]

    @property
    def sums(self) -> Sums:
        if self.cuts is None:
            margin = margin_across(range(self.n_classes), self.n_classes)
        else:
            margin = np.array([1.0 if self.rising else -1.0])
        return Sums(self.values, 1, self.n_classes, margin)

    def breakpoints(self, column: int) -> Floats | None:
        return None if self.sloped[column] else self.tops(column)[:-1]

    def tops(self, column: int) -> Floats:
        """The greatest value of each stretch on which every member's term is monotone and every
        tree is constant. The last is infinite."""
        tops = (trees.grid.tops[column] for trees in self.ensembles)
        return np.unique(np.concatenate([*tops, self.ends_of_pieces(column), [np.inf]]))

    def ends_of_pieces(self, column: int) -> Floats:
        """The finite values that are the last of some term's piece, or the last before one."""
        ends = [_NONE]
        for layer in self.layers:
            pieces = slice(*layer.first_piece[column : column + 2])
            with np.errstate(over="ignore"):
                ends += [np.nextafter(layer.low[pieces], -np.inf), layer.high[pieces]]
        found = np.unique(np.concatenate(ends))
        return np.asarray(found[np.isfinite(found)])

    def tells_apart(self, rows: Floats, rounded: Floats) -> bool:
        return bool(self.layers) or any(t.tells_apart(rows, rounded) for t in self.ensembles)

    def ends(self, rows: Floats) -> Ends:
        """Between these lie the library's own scores of coded rows: a column for each score."""
        return ends_of(self.scores, rows)

    def values(self, rows: Floats) -> Floats:
        """The scores of coded rows, up to rounding."""
        low, high = self.ends(rows)
        return low / 2 + high / 2

    def sure_classes(self, rows: Floats) -> Ints:
        """The class of each coded row, or `UNSURE` where rounding could change it."""
        return self.classes_from(partial(_member_ends, rows=rows))

    def classes_from(self, of_member: Callable[[Member], Ends]) -> Ints:
        """As `sure_classes`, for a caller that has a quicker way to the ends of a member's sums."""
        low, high = _ends_from(self.scores, of_member)
        if self.cuts is None:
            beaten = (high < low.max(axis=1, keepdims=True)).sum(axis=1)
            return np.where(beaten == self.n_classes - 1, low.argmax(axis=1), UNSURE)
        above = (low > self.cuts + self.cut_errors).sum(axis=1)
        below = (high < self.cuts - self.cut_errors).sum(axis=1)
        return np.where(above + below == len(self.cuts), above if self.rising else below, UNSURE)

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        pieces = [rows[block] for block in blocks(len(rows), _ROWS_PER_CALL)]
        if not pieces:
            return np.empty(0, dtype=np.int64)
        labels = np.concatenate(map_threads(self.sure_classes, pieces, n_threads))
        if (unsure := labels == UNSURE).any():
            labels[unsure] = self.black_box.predict(rows[unsure])
        return labels

    def recut(self, cuts: Floats, black_box: BlackBox) -> Form:
        if self.composite_at is None:
            return replace(self, cuts=cuts, black_box=black_box)
        other = self.composite_at(cuts)
        return replace(other, black_box=black_box, tried=self.tried, _shared=self._shared)
