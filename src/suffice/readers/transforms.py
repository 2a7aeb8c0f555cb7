"""How each input of an estimator follows from one of the user's columns.

A pipeline is read as a `ColumnTransform` for each of its outputs: a piecewise monotone function of
one column. The reader of a step takes a `FittedStep`, and composes its inputs with what it does.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from suffice.readers.interface import UnreadableError
from suffice.readers.preimages import Function, MonotonePieces, Preimages
from suffice.runtime.arrays import Floats
from suffice.runtime.scalars import is_missing, plain
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

IF_COLUMNWISE = "If it treats each column alone, wrap it in suffice.columnwise"
PRESENT = ValueSet.between(-np.inf, np.inf)
MISSING = ~PRESENT
IN_RANGE = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX)


def _unchanged(values: Floats) -> Floats:
    return values


@dataclass(frozen=True, eq=False)
class ColumnTransform:
    """One input of an estimator, as a function of one coded column."""

    column: int
    source: Column
    name: str
    dtype: Any
    """The dtype in which the estimator receives it."""
    apply: Function = _unchanged
    """From a vector of coded values to the input's values, with NaN for missing on both sides."""
    breaks: tuple[float, ...] = ()
    """For a numeric source, the upper ends of the pieces where `apply` is monotone or all NaN."""
    affine: bool = True
    """Whether `apply` is a straight line on each piece, but for rounding."""
    levels: tuple[Any, ...] | None = None
    """While the input is still a category, `apply` gives indices into these."""
    blank: Any = math.nan
    """How a missing value is spelt: imputers and encoders tell None from NaN."""
    stored: ColumnTransform | None = None
    """In a sparse matrix, the transform that is zero just where this one's entries are absent."""
    accepted: Mapping[int, ValueSet] = field(default_factory=dict)
    """By column, the values that the pipeline behind it takes. See `accepted_values`."""

    @property
    def is_direct(self) -> bool:
        """Whether the input is the user's number, untouched."""
        return self.apply is _unchanged and self.source.kind != "category"

    @property
    def sparse(self) -> bool:
        """Whether it arrives in a sparse matrix."""
        return self.stored is not None

    @cached_property
    def pieces(self) -> MonotonePieces:
        return MonotonePieces(self.apply, self.source, np.array(self.breaks))

    def broken_at(self, thresholds: Sequence[float]) -> ColumnTransform:
        """The same input, cut into pieces of which none crosses any of the thresholds."""
        if self.source.kind == "category" or not len(thresholds):
            return self
        wanted = np.array(thresholds, dtype=np.float64)
        ends = self.source.floor(wanted) if self.is_direct else self.pieces.preimage_ends(wanted)[1]
        return self._with_breaks(ends.tolist())

    def monotone_around(self, thresholds: Floats) -> ColumnTransform:
        """With a break wherever rounding makes a curve cross a threshold more than once."""
        if self.affine or self.source.kind == "category":
            return self
        return self._with_breaks(self.pieces.reversals(thresholds).tolist())

    def preimages(self, tests: Sequence[ValueSet]) -> Preimages:
        """Where the input lies in each of these sets."""
        ends = {end for test in tests for span in test.spans for end in edges_of(*span)}
        pieces = self.broken_at(sorted(ends)).pieces
        passes = np.array([test.has_each(pieces.at_highs) for test in tests])
        return Preimages(np.broadcast_to(pieces.highs, passes.shape), passes)

    def preimage(self, values: ValueSet) -> ValueSet:
        """The coded values at which the input lies in `values`."""
        return self.preimages([values]).values(0, values.has(self.at_missing))

    @cached_property
    def at_missing(self) -> float:
        """The input's value when the column's is missing."""
        return float(self.apply(np.array([np.nan]))[0])

    def then(
        self, function: Callable[[Floats], ArrayLike], breaks: Sequence[float] = ()
    ) -> ColumnTransform:
        """Followed by a function that is monotone between `breaks`, each the end of a piece."""
        before = self.apply

        def apply(values: Floats) -> Floats:
            with np.errstate(all="ignore"):
                return np.asarray(function(before(values)), dtype=np.float64)

        return replace(self.broken_at(breaks), apply=apply, levels=None)

    def stepwise(self, tops: Floats, values: Floats, missing: float) -> ColumnTransform:
        """Followed by a step function: `values[i]` up to `tops[i]`, and the last value beyond."""

        def step(found: Floats) -> Floats:
            return np.where(np.isnan(found), missing, values[np.searchsorted(tops, found)])

        return replace(self.then(step, tops.tolist()), affine=True)

    def recoded(
        self, codes: Mapping[Any, float], other: float, missing: float = np.nan
    ) -> ColumnTransform:
        """Levels, or numbers, turned into `codes`; those that it lacks become `other`."""
        if self.levels is not None:
            table = np.array([*(codes.get(level, other) for level in self.levels), missing])
            return self.then(partial(look_up_codes, table))
        known = sorted(level for level in codes if is_number(level))
        values = np.full(2 * len(known) + 1, other, dtype=np.float64)
        values[1::2] = [codes[level] for level in known]
        tops = np.array([edges_of(float(level), float(level)) for level in known]).ravel()
        return self.stepwise(tops, values, missing)

    def looked_up(
        self, categories: Sequence[Any], codes: Sequence[float], unknown: float
    ) -> ColumnTransform:
        """As scikit-learn's encoders code it: None and NaN may each be among the categories."""
        table, missing = {}, unknown
        for level, code in zip(categories, codes, strict=True):
            if not is_missing(level):
                table[level] = code
            elif (level is None) == (self.blank is None):
                missing = code
        return self.recoded(table, unknown, missing)

    def numeric(self) -> ColumnTransform:
        """As an estimator that wants numbers sees it: levels that are numbers count as such."""
        if self.levels is None:
            return self
        if not all(map(is_number, self.levels)):
            raise UnreadableError(f"column {self.source.name!r} reaches it as text")
        return self.recoded({level: float(level) for level in self.levels}, np.nan)

    def absent_as_missing(self) -> ColumnTransform:
        """As XGBoost sees it: an entry that a sparse matrix leaves out is missing, not zero."""
        if self.stored is None:
            return self
        before, stored = self.apply, self.stored.broken_at(edges_of(0.0, 0.0))
        return replace(
            self._with_breaks(stored.breaks),
            apply=lambda values: np.where(stored.apply(values) == 0, np.nan, before(values)),
            stored=None,
        )

    def _with_breaks(self, breaks: Sequence[float]) -> ColumnTransform:
        return replace(self, breaks=tuple(sorted({*self.breaks, *breaks}))) if breaks else self


@dataclass(frozen=True)
class Trials:
    """By column, the values at which a user's own steps were run. Only these are certain."""

    stated: Mapping[int, ValueSet] = field(default_factory=dict)
    """The user's domain. Where it is small, all of it is tried."""
    tried: dict[int, Floats] = field(default_factory=dict)

    def record(self, column: int, values: Floats) -> None:
        """Behind several steps, only the values that each was run on count."""
        self.tried[column] = np.intersect1d(self.tried.get(column, values), values)


@dataclass(frozen=True)
class FittedStep:
    """What the reader of one transformer is given."""

    step: Any
    transforms: Sequence[ColumnTransform]
    """Its inputs."""
    dtypes: Sequence[Any]
    """The dtype of each output, as the step really gave it: that is the dtype it computes in."""
    accepted: dict[int, ValueSet]
    """By column, what the steps so far take. The whole pipeline shares it."""
    sample: Any = None
    """A few rows as it takes them."""
    output: Any = None
    """What it makes of those."""
    data: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """The user's coded rows, before any pipeline."""
    trials: Trials = field(default_factory=Trials)

    def require(self, transform: ColumnTransform, allowed: ValueSet) -> None:
        """Notes that the step refuses the values that put `transform` outside `allowed`."""
        self._narrow(transform.column, transform.preimage(allowed))

    def require_finite(self, before: ColumnTransform, after: ColumnTransform) -> None:
        """Notes that what follows refuses a number that overflowed or became undefined."""
        self._narrow(before.column, after.preimage(IN_RANGE) | before.preimage(MISSING))

    def _narrow(self, column: int, values: ValueSet) -> None:
        if not (~values).empty:
            self.accepted[column] = values & self.accepted.get(column, values)


def identity_transforms(schema: Schema) -> list[ColumnTransform]:
    """The inputs of a model that takes the user's columns as they are."""
    sparse = isinstance(schema.container, ArrayContainer) and schema.container.sparse

    def identity(j: int, c: Column) -> ColumnTransform:
        levels = c.levels if c.kind == "category" else None
        same = ColumnTransform(j, c, c.name, c.dtype, levels=levels, blank=c.blank)
        return replace(same, stored=same) if sparse else same

    return [identity(j, column) for j, column in enumerate(schema.columns)]


def accepted_values(transforms: Iterable[ColumnTransform]) -> dict[int, ValueSet]:
    """For the columns of which a pipeline refuses some values, those that it takes."""
    accepted: dict[int, ValueSet] = {}
    for limits in {id(transform.accepted): transform.accepted for transform in transforms}.values():
        for column, values in limits.items():
            accepted[column] = values & accepted.get(column, values)
    return accepted


def look_up_codes(table: Floats, codes: Floats) -> Floats:
    """The entry for each code. The last entry is that of a missing value."""
    return table[np.where(np.isnan(codes), -1, codes).astype(np.int64)]


def edges_of(low: float, high: float) -> tuple[float, float]:
    """The two breaks that set the closed interval apart from what lies below and above it."""
    return math.nextafter(low, -math.inf), high


def levels_in(categories: NDArray[Any]) -> list[Any]:
    """An encoder's, as Python values. For dates, `tolist` may give counts of nanoseconds."""
    return list(map(plain, categories) if categories.dtype.kind in "mM" else categories.tolist())


def is_number(value: Any) -> bool:
    return isinstance(value, (numbers.Real, np.bool_)) and not math.isnan(value)


def number_type(dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype of the numbers in a column; Python's own count as float64."""
    plain = getattr(dtype, "numpy_dtype", dtype)
    return plain if isinstance(plain, np.dtype) and plain.kind in "fiub" else np.dtype(np.float64)
