"""One column, as a two-way map between the user's values and float64 codes.

A column is immutable. To code a value that its type cannot hold, make a widened one.
"""

from __future__ import annotations

import math
import numbers
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from suffice.errors import InputError, unknown
from suffice.runtime.arrays import Floats
from suffice.runtime.scalars import is_missing
from suffice.schema import dates
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

Kind: TypeAlias = Literal["number", "integer", "boolean", "category"]

_EXACT_INTEGERS = 2**53
_EXACT_DECIMALS = 1e15
_FEW_LEVELS = 16
_PYTHON_TYPES = {"number": float, "integer": int, "boolean": bool}


class MisfitError(Exception):
    """The column cannot hold a value until it is widened (see `Column.widened`)."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    dtype: Any
    """The pandas or NumPy dtype in which the model is handed this column."""
    levels: tuple[Any, ...] = ()
    blank: Any = np.nan
    """How an object column spells a missing value: encoders tell None from NaN."""
    unread: bool = False
    """The model never reads this category, so every value has code 0 (see `holding`)."""
    step: str | None = None
    """What lies between neighbouring values, if its type tells (see `typed`): "level" for ordered
    categories, a unit such as "day" for dates, or "decimal" for decimal numbers."""
    digits: tuple[int, int] | None = None
    """If its decimals have a fixed width: how many digits in all, and how many after the point."""

    @classmethod
    def of(cls, name: str, values: pd.Series[Any]) -> Column:
        dtype = values.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return cls(name, "category", dtype, tuple(dtype.categories.tolist()))
        gaps = values[values.isna()] if dtype == np.dtype(object) else values[:0]
        blank = gaps.iloc[0] if len(gaps) else np.nan
        kind = _kind_of(name, values)
        return cls(name, kind, dtype, _levels_of(name, values) if kind == "category" else (), blank)

    def typed(self, values: pd.Series[Any], native: Any, order: Sequence[Any] | None) -> Column:
        """With what its type says beyond its kind: that it has an order, dates or decimals.

        `native` is the table library's own type, and `order` the levels if that orders them.
        """
        if order is not None:
            return replace(self, kind="category", levels=tuple(order), step="level")
        if self.kind == "number" and pd.api.types.infer_dtype(values) == "decimal":
            digits = (native.precision, native.scale) if hasattr(native, "scale") else None
            return replace(self, step="decimal", digits=digits)
        if not isinstance(self.dtype, pd.CategoricalDtype) and dates.are_dates(self.levels):
            return replace(self, levels=tuple(sorted(self.levels)), step=dates.KNOWN)
        return self

    def on_calendar(self) -> Column:
        """These dates, with every step between them."""
        levels, step = dates.calendar(self.levels)
        return replace(self, levels=tuple(levels), step=step)

    # What kind of values it has.

    @property
    def whole(self) -> bool:
        """Whether the coded values are whole numbers."""
        return self.kind != "number"

    @property
    def dated(self) -> bool:
        """Whether the levels are dates, durations or periods, a `step` apart."""
        return self.kind == "category" and self.step not in (None, "level") and not self.unread

    @property
    def numeric(self) -> bool:
        """Whether the difference of two codes tells how far apart their values are."""
        return self.kind in ("number", "integer") or self.dated

    @property
    def ordered(self) -> bool:
        """Whether a greater code stands for a greater value."""
        declared = self.step is not None or getattr(self.dtype, "ordered", False)
        return self.kind != "category" or bool(declared)

    @property
    def is_narrow(self) -> bool:
        """Whether coding rounds a float64."""
        return self.kind == "number" and self.storage.itemsize < 8

    @cached_property
    def unit(self) -> float:
        """How many days one step of dates has, on average; 1 for any other column."""
        if not self.dated or len(self.levels) < 2:
            return 1.0
        return dates.days_between(self.levels[0], self.levels[-1]) / (len(self.levels) - 1)

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The NumPy dtype that bounds the precision and range of the coded values."""
        dtype = getattr(self.dtype, "numpy_dtype", self.dtype)
        kinds = {"number": "f", "integer": "iu", "boolean": "b", "category": ""}[self.kind]
        if isinstance(dtype, np.dtype) and dtype.kind in kinds:
            return dtype
        return np.dtype(np.int64 if self.whole else np.float64)

    # Which codes it can hold.

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The least and the greatest finite coded value."""
        if self.kind == "category":
            return 0.0, 0.0 if self.unread else len(self.levels) - 1.0
        if self.kind == "boolean":
            return 0.0, 1.0
        if self.kind == "integer":
            limits = np.iinfo(self.storage)
            return float(max(limits.min, -_EXACT_INTEGERS)), float(min(limits.max, _EXACT_INTEGERS))
        largest = min(float(np.finfo(self.storage).max), sys.float_info.max)
        if self.digits is not None:
            largest = float(self.floor(10.0 ** (self.digits[0] - self.digits[1]) * (1 - 1e-15)))
        return -largest, largest

    @property
    def float32_extent(self) -> tuple[float, float]:
        """The part of `extent` that libraries accept, since many compute in float32."""
        return max(self.extent[0], -FLOAT32_MAX), min(self.extent[1], FLOAT32_MAX)

    def floor(self, values: ArrayLike) -> Floats:
        """The greatest value that the column's type holds at or below each of `values`."""
        wanted = np.asarray(values, dtype=np.float64)
        if self.whole:
            return np.asarray(np.floor(wanted))
        if self.digits is not None:
            scale = 10.0 ** self.digits[1]
            coarse = np.abs(wanted) < _EXACT_DECIMALS / scale
            units = np.round(np.where(coarse, wanted, 0.0) * scale)
            return np.where(coarse, (units - (units / scale > wanted)) / scale, wanted)
        if self.storage.itemsize >= 8:
            return wanted
        with np.errstate(over="ignore"):
            near = wanted.astype(self.storage)
            below = np.nextafter(near, self.storage.type(-np.inf))
        return np.where(near > wanted, below, near).astype(np.float64)

    def ceil(self, values: ArrayLike) -> Floats:
        """The least value that the column's type holds at or above each of `values`."""
        return np.asarray(0.0 - self.floor(np.negative(values)))

    def tightened(self, values: ValueSet) -> ValueSet:
        """The same values, in the fewest intervals, with ends that the column can hold."""
        if not values.spans:
            return values
        lows, highs = np.array(values.spans).T
        lows, highs = self.ceil(lows), self.floor(highs)
        if self.whole or self.digits is not None:
            lows, highs = np.maximum(lows, self.extent[0]), np.minimum(highs, self.extent[1])
        lows, highs = lows[lows <= highs], highs[lows <= highs]
        if not len(lows):
            return ValueSet((), values.missing)
        apart = lows[1:] > self.ceil(np.nextafter(highs[:-1], np.inf))
        lows, highs = lows[np.append(True, apart)], highs[np.append(apart, True)]
        return ValueSet(tuple(zip(lows.tolist(), highs.tolist(), strict=True)), values.missing)

    # From values to codes.

    def code(self, value: Any) -> float:
        """One value, coded. Raises `MisfitError` if the column must be widened to hold it."""
        if self.kind == "category":
            return 0.0 if self.unread else self._level_code(value)
        number = self._number(value)
        if math.isnan(number):
            nullable = not isinstance(self.dtype, np.dtype) or self.dtype.kind in "fO"
            if self.whole and not nullable:
                raise MisfitError
        elif self.whole or self.digits is not None:
            held = number.is_integer() if self.whole else self.floor(number) == number
            if not (held and self.extent[0] <= number <= self.extent[1]):
                raise MisfitError
        elif self.is_narrow:
            with np.errstate(over="ignore"):
                return float(self.storage.type(number))
        return number

    def encode(self, values: pd.Series[Any]) -> Floats:
        """Many values, coded. Raises `MisfitError` as `code` does."""
        if self.unread:
            return np.zeros(len(values))
        typed = self.kind != "category" and self.dtype.kind in ("iub" if self.whole else "f")
        if typed and values.dtype == self.dtype:
            return values.to_numpy(dtype=np.float64, na_value=np.nan)
        positions, distinct = pd.factorize(values)
        blank = self.code(None) if (positions < 0).any() else np.nan
        return np.array([*map(self.code, distinct.tolist()), blank])[positions]

    def holds(self, value: Any) -> bool:
        """Whether the value can be coded without widening the column."""
        try:
            self.code(value)
        except MisfitError:
            return False
        return True

    def level(self, value: Any) -> Any:
        """A value as the column spells it: a date may be given as text, or in another type."""
        if not self.dated or is_missing(value):
            return value
        try:
            return dates.like(value, self.levels[0])
        except (OverflowError, ValueError):
            raise InputError(
                f"Column {self.name!r} holds values such as {str(self.levels[0])!r}, but got "
                f"{value!r}. Pass one of that kind, or write it in that way."
            ) from None

    def between(self, low: Any, high: Any) -> ValueSet:
        """The codes from one of its ordered levels to another. An infinity is no bound."""
        first, last = self.extent
        if low != -math.inf and not self.unread:
            first = bisect_left(self.levels, self.level(low)) if self.dated else self._rank(low)
        if high != math.inf and not self.unread:
            last = (
                bisect_right(self.levels, self.level(high)) - 1 if self.dated else self._rank(high)
            )
        return ValueSet.between(float(first), float(last))

    def _rank(self, level: Any) -> float:
        if is_missing(level) or not self.holds(level):
            raise unknown(f"value of {self.name!r}:", level, self.levels)
        return self.code(level)

    def _level_code(self, value: Any) -> float:
        try:
            return self._codes[value]
        except KeyError:
            if is_missing(value):
                return math.nan
            if self.dated and (level := self.level(value)) in self._codes:
                return self._codes[level]
            raise MisfitError from None
        except TypeError:
            raise _not_scalar(self.name) from None

    def _number(self, value: Any) -> float:
        if isinstance(value, (float, int, numbers.Number, np.bool_)):
            try:
                return float(value)  # type: ignore[arg-type]
            except OverflowError:
                raise InputError(
                    f"Column {self.name!r} got a number that no float holds. Pass a smaller one."
                ) from None
        if is_missing(value):
            return math.nan
        raise InputError(
            f"Column {self.name!r} holds {self.kind}s, but got {value!r}. "
            f"Pass {'True or False' if self.kind == 'boolean' else 'a number'}."
        )

    @cached_property
    def _codes(self) -> dict[Any, float]:
        return {level: float(code) for code, level in enumerate(self.levels)}

    # From codes to values.

    def value(self, code: float) -> Any:
        """The plain Python value of a code; None where it is missing."""
        if math.isnan(code) or (self.unread and not self.levels):
            return None
        if self.kind == "category":
            return self.levels[int(code)]
        return _PYTHON_TYPES[self.kind](code)

    def decode(self, codes: Floats) -> Any:
        """Coded values as an array of the column's dtype."""
        if self.kind == "category":
            positions = np.where(np.isnan(codes) | (not self.levels), -1, codes).astype(np.int64)
            if not isinstance(self.dtype, pd.CategoricalDtype):
                return self._level_array.take(positions)
            if self.unread:
                return pd.Categorical([self.value(0)] * len(codes), dtype=self.dtype)
            return pd.Categorical.from_codes(positions, dtype=self.dtype)
        if self.step == "decimal":
            cells = [None if c != c else self._decimal(c) for c in codes.tolist()]
            if self.dtype != np.dtype(object):
                return pd.array(cells, dtype=self.dtype)
            return np.where(np.isnan(codes), self.blank, np.array(cells, dtype=object))
        if self.dtype == np.dtype(object):
            return np.array([self.blank if c != c else self.value(c) for c in codes], dtype=object)
        if isinstance(self.dtype, np.dtype):
            return codes.astype(self.dtype)
        return pd.array(codes, dtype="Float64").astype(self.dtype)

    def ends(self, span: tuple[float, float]) -> tuple[Any, Any]:
        """The values at the ends of a range of codes. An infinity stays."""
        low, high = (end if math.isinf(end) else self.value(end) for end in span)
        return low, high

    def _decimal(self, code: float) -> Decimal:
        return Decimal(repr(code) if self.digits is None else f"{code:.{max(0, self.digits[1])}f}")

    @cached_property
    def _level_array(self) -> Any:
        """The levels and then the missing value, so that position -1 decodes to missing."""
        blank = self.blank if self.dtype == np.dtype(object) else None
        values = pd.Series([*self.levels, blank], dtype=self.dtype)
        return values.to_numpy() if isinstance(self.dtype, np.dtype) else values.array

    # Columns that hold other values.

    def widened(self, values: Iterable[Any], by_model: bool = False) -> Column:
        """A column that also holds `values`. Codes keep their meaning, but for those of dates."""
        misfits = [value for value in values if not self.holds(value)]
        if not misfits:
            return self
        if self.dated:
            more = replace(self, levels=tuple(sorted({*self.levels, *map(self.level, misfits)})))
            return more if self.step == dates.KNOWN else more.on_calendar()
        if self.kind == "category":
            self._refuse_codes([] if by_model else misfits)
            return self._with_levels((*self.levels, *dict.fromkeys(misfits)))
        if all(map(is_missing, misfits)):
            return replace(self, dtype=np.dtype(np.float64))
        if self.kind == "boolean":
            raise InputError(
                f"Column {self.name!r} holds booleans, but got {misfits[0]!r}. Pass True or False."
            )
        if self.step == "decimal":
            return replace(self, dtype=np.dtype(object), digits=None)
        return replace(self, kind="number", dtype=np.dtype(np.float64))

    def holding(self, value: Any) -> Column:
        """This category as one that the model never reads, with `value` for its only code."""
        if not isinstance(value, Hashable):
            raise _not_scalar(self.name)
        held = replace(self._with_levels(() if is_missing(value) else (value,)), unread=True)
        listed = self.dtype.categories if isinstance(self.dtype, pd.CategoricalDtype) else ()
        keeps_dtype = 0 < len(listed) <= _FEW_LEVELS and (not held.levels or value in listed)
        return replace(held, dtype=self.dtype) if keeps_dtype else held

    def _with_levels(self, levels: tuple[Any, ...]) -> Column:
        return replace(self, levels=levels, dtype=dtype_holding(self.dtype, levels))

    def _refuse_codes(self, values: list[Any]) -> None:
        """Numbers among named levels are ambiguous: a booster would read them as codes."""
        code = next((value for value in values if isinstance(value, numbers.Real)), None)
        named = self.levels and all(isinstance(level, str) for level in self.levels)
        if code is not None and named and isinstance(self.dtype, pd.CategoricalDtype):
            raise InputError(
                f"Column {self.name!r} holds names such as {self.levels[0]!r}, but got the number "
                f"{code!r}. Pass the name of the category, not its code."
            )


def dtype_holding(dtype: Any, levels: Sequence[Any]) -> Any:
    """The dtype of a category itself if it can hold these levels, and otherwise one that can."""
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.CategoricalDtype(list(levels), ordered=dtype.ordered)
    if pd.api.types.is_string_dtype(dtype) and all(isinstance(level, str) for level in levels):
        return dtype
    with suppress(ArithmeticError, NotImplementedError, TypeError, ValueError):
        if pd.Series(levels, dtype=dtype).tolist() == list(levels):
            return dtype
    return np.dtype(object)


def _kind_of(name: str, values: pd.Series[Any]) -> Kind:
    inferred = pd.api.types.infer_dtype(values, skipna=True)
    if inferred == "boolean":
        return "boolean"
    if inferred in ("floating", "mixed-integer-float", "decimal"):
        return "number"
    if inferred != "integer":
        return "category"
    present = values.dropna()
    if len(present) and max(int(present.max()), -int(present.min())) > _EXACT_INTEGERS:
        raise InputError(
            f"Column {name!r} holds integers beyond 2**53, which floats cannot tell apart. "
            "Convert it to float or to a category."
        )
    return "integer"


def _levels_of(name: str, values: pd.Series[Any]) -> tuple[Any, ...]:
    try:
        levels = values.dropna().unique().tolist()
    except TypeError:
        raise _not_scalar(name) from None
    # Sorted, so that answers do not depend on the order of the rows.
    return tuple(sorted(levels, key=lambda level: (type(level).__name__, str(level))))


def _not_scalar(name: str) -> InputError:
    return InputError(
        f"Column {name!r} holds lists or other compound values. Give each cell a single value."
    )
