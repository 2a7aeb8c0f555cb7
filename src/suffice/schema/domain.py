"""The domain of exact questions: the values over which the free features range."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.errors import InputError, UnsupportedError, option
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.features import Features
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.formulas import Constraint
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet

MAX_ENUMERATED = 1_000_000


@dataclass(frozen=True, eq=False)
class Domain:
    schema: Schema
    features: Features
    box: Box
    """The values of each column, tightened to what its type can hold."""
    combinations: Mapping[int, Floats]
    """For each group, the rows of values that it ranges over. A patch of an image has none: each
    of its columns varies by itself."""
    constraints: tuple[Constraint, ...] = ()
    """They narrow the product of the features' values, as do the schema's derived columns."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        features: Features,
        data: Floats,
        stated: Mapping[str, Any],
        accepted: Mapping[int, ValueSet],
        *,
        unbounded: bool,
        constraints: tuple[Constraint, ...] = (),
    ) -> Domain:
        """The user's `stated` domain; elsewhere the data's range, or every number.

        Only the values that the model's pipeline has `accepted`, or the data has, come by default.
        """
        if (images := schema.images) is not None:
            common = stated_set(schema.columns[0], (images.low, images.high), data[:0])
            box = tuple(
                _accepted_part(column, common, accepted.get(j), data[:, j])
                for j, column in enumerate(schema.columns)
            )
            return cls(schema, features, box, {})
        box = tuple(
            stated_set(column, stated[column.name], values)
            if column.name in stated
            else _accepted_part(
                column, _default(column, values, unbounded), accepted.get(position), values
            )
            for position, (column, values) in enumerate(zip(schema.columns, data.T, strict=True))
        )
        combinations = {
            feature: distinct_rows(data[:, columns])
            for feature, columns in enumerate(features.columns)
            if len(columns) > 1
        }
        domain = cls(schema, features, box, combinations, constraints).within(box)
        for feature, rows in domain.combinations.items():
            if not len(rows):
                raise InputError(
                    f"No row of the data puts group {features.names[feature]!r} inside the "
                    "domain. Widen the domain of its columns."
                )
        return domain

    @property
    def is_product(self) -> bool:
        """Whether every choice of a value for each feature is a row that can occur."""
        return not self.constraints and self.schema.derivation is None

    @property
    def is_box(self) -> bool:
        """Whether every row of `box` can occur: it is a product, and has no groups."""
        return self.is_product and not self.combinations

    @property
    def has_patches(self) -> bool:
        """Whether some feature has several columns that vary each by itself."""
        return self.schema.images is not None and len(self.features) < len(self.box)

    @property
    def by_column(self) -> Domain:
        """The same rows, with a feature for each column of a patch."""
        return replace(self, features=Features.of(self.schema, {})) if self.has_patches else self

    def can_occur(self, rows: Floats) -> Bools:
        """Which coded rows meet the constraints, and have derived values that are defined."""
        occurs = np.ones(len(rows), dtype=np.bool_)
        if self.schema.derivation is not None:
            rows, occurs = self.schema.derivation.extended(rows)
        for constraint in self.constraints:
            occurs &= constraint.predicate(rows)
        return occurs

    def within(self, box: Box) -> Domain:
        """This domain with another box, and only the groups' combinations that lie inside it."""
        combinations = {
            feature: rows_inside(rows, [box[c] for c in self.features.columns[feature]])
            for feature, rows in self.combinations.items()
        }
        return replace(self, box=box, combinations=combinations)

    def including(self, row: Floats, stated: Collection[str]) -> Domain:
        """Widened to the row. A column in `stated` gains the row's value, but none between."""
        lows, highs = self._first_spans
        doubtful = (~((lows <= row) & (row <= highs))).nonzero()[0].tolist()
        outside = [position for position in doubtful if not self.box[position].has(row[position])]
        if not outside and not self.combinations:
            return self
        box = list(self.box)
        for position in outside:
            column = self.schema.columns[position]
            values = box[position] | ValueSet.point(float(row[position]))
            if column.kind != "category" and column.name not in stated:
                values |= _bridge(box[position], float(row[position]))
            box[position] = column.tightened(values)
        combinations = {
            feature: distinct_rows(np.vstack([rows, row[list(self.features.columns[feature])]]))
            for feature, rows in self.combinations.items()
        }
        return replace(self, box=tuple(box), combinations=combinations)

    def around(self, row: Floats, radii: Floats) -> Domain:
        """The part within `radii` of the row. A column whose radius is infinite stays whole."""
        box, columns, (lows, highs) = list(self.box), self.schema.columns, self._first_spans
        left = ~np.isinf(radii)
        simple = left & self._one_span & (lows <= row) & (row <= highs)
        for alike in self.schema.plain_numbers:  # Most columns are done here, all at once.
            at, column = alike[simple[alike]], columns[alike[0]]
            low = column.ceil(np.maximum(lows[at], row[at] - radii[at]))
            high = column.floor(np.minimum(highs[at], row[at] + radii[at]))
            for j, start, end in zip(at.tolist(), low.tolist(), high.tolist(), strict=True):
                box[j] = ValueSet.between(start, end)
            left[at] = False
        for j in np.flatnonzero(left).tolist():
            value, radius = float(row[j]), float(radii[j])
            near = ValueSet.between(value - radius, value + radius) | ValueSet.point(value)
            box[j] = columns[j].tightened(box[j] & near)
        return self.within(tuple(box))

    def fixing(self, row: Floats, features: Collection[int]) -> Box:
        """The box in which these features keep the row's values."""
        box, values = list(self.box), row.tolist()
        for column in self.features.columns_of(features):
            box[column] = ValueSet.point(values[column])
        return tuple(box)

    def has_each(self, feature: int, rows: Floats) -> Bools:
        """In which rows the feature has one of its values."""
        columns = list(self.features.columns[feature])
        if feature not in self.combinations:
            return np.asarray(np.all([self.box[j].has_each(rows[:, j]) for j in columns], axis=0))
        return np.isin(_keys(rows[:, columns]), _keys(self.combinations[feature]))

    def has_all(self, rows: Floats) -> Bools:
        """In which rows every feature has one of its values. They may still break a constraint."""
        return np.asarray(np.all([self.has_each(f, rows) for f in self.features.all], axis=0))

    @cached_property
    def _first_spans(self) -> Floats:
        return np.array([(*values.spans, (1.0, 0.0))[0] for values in self.box]).T.copy()

    @cached_property
    def _one_span(self) -> Bools:
        return np.array([len(values.spans) == 1 for values in self.box])

    @cached_property
    def sizes(self) -> tuple[float, ...]:
        """How many values each feature has; infinite for a range of real numbers."""
        counts = list(map(_count, self.schema.columns, self.box))
        return tuple(
            len(self.combinations[feature])
            if feature in self.combinations
            else math.prod(counts[j] for j in columns)
            for feature, columns in enumerate(self.features.columns)
        )

    @property
    def n_points(self) -> float:
        return math.prod(map(float, self.sizes))

    @property
    def enumerable(self) -> bool:
        return self.n_points <= MAX_ENUMERATED

    def values(self, feature: int) -> Floats:
        """Every value of a feature of finite size: a row for each, a column for each column."""
        if feature in self.combinations:
            return self.combinations[feature]
        first, *others = (self.box[j] for j in self.features.columns[feature])
        if not others:
            return _listed(first)[:, None]
        if self.sizes[feature] > MAX_ENUMERATED:
            raise UnsupportedError(
                "This needs every value of a patch, and there are too many. Ask sufficient(image) "
                "or contrastive(image), of a network or with " + option("delta") + "."
            )
        return np.array(list(product(*map(_listed, (first, *others))))).reshape(-1, 1 + len(others))


def _listed(values: ValueSet) -> Floats:
    runs = [np.arange(low, high + 1) if low < high else [low] for low, high in values.spans]
    return np.concatenate([*runs, [np.nan] * values.missing])


def distinct_rows(rows: Floats) -> Floats:
    """The distinct rows, with all missing values alike."""
    _, first = np.unique(_canonical(rows).view(np.int64), axis=0, return_index=True)
    return rows[first]


def _canonical(rows: Floats) -> Floats:
    """With one spelling of zero, and one of the missing value."""
    return np.ascontiguousarray(np.where(np.isnan(rows), np.nan, rows + 0.0))


def _keys(rows: Floats) -> NDArray[np.void]:
    return _canonical(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()


def rows_inside(rows: Floats, box: Collection[ValueSet]) -> Floats:
    inside = [values.has_each(column) for values, column in zip(box, rows.T, strict=True)]
    return rows[np.all(inside, axis=0)]


def is_range(stated: object) -> bool:
    """Whether a column's stated domain is `(low, high)` rather than a list of values."""
    return isinstance(stated, tuple)


def stated_set(column: Column, stated: Any, observed: Floats, what: str = "domain") -> ValueSet:
    """A list of values, or a range, which holds the missing value if `observed` does."""
    if not is_range(stated):
        values = ValueSet.of(map(column.code, stated))
    elif not column.ordered:
        raise InputError(
            f"Column {column.name!r} holds categories, so its {what} cannot be a range. "
            "List its values instead."
        )
    elif column.kind == "category":
        values = column.between(*stated)
        values = values._replace(missing=bool(values.spans and np.isnan(observed).any()))
    elif not (low := max(stated[0], -FLOAT32_MAX)) <= (high := min(stated[1], FLOAT32_MAX)):
        values = ValueSet()
    else:
        values = ValueSet.between(float(low), float(high), bool(np.isnan(observed).any()))
    if column.tightened(values).empty:
        raise InputError(
            f"The {what} {stated!r} of column {column.name!r} holds none of its values. "
            "Give (low, high) with low <= high, or a list of values."
        )
    return column.tightened(values)


def _default(column: Column, observed: Floats, unbounded: bool) -> ValueSet:
    observed = np.ascontiguousarray(observed)  # A column of a table is slow to pass over.
    usual = np.isfinite(observed)
    unusual = ValueSet.of(np.unique(observed[~usual]))
    finite = observed if usual.all() else observed[usual]
    ends = (float(finite.min()), float(finite.max())) if len(finite) else (1.0, 0.0)
    seen = ValueSet.between(*ends) | unusual
    if column.kind in ("category", "boolean"):
        return column.tightened(ValueSet.between(*column.extent) | unusual)
    if unbounded:
        # Tree libraries refuse, or cannot tell apart, numbers beyond float32.
        return ValueSet.between(*column.float32_extent) | seen
    return seen


def _accepted_part(
    column: Column, values: ValueSet, accepted: ValueSet | None, observed: Floats
) -> ValueSet:
    if accepted is None:
        return values
    others = ValueSet.of(np.unique(observed[~accepted.has_each(observed)]))
    return column.tightened(values & accepted | others)


def _bridge(values: ValueSet, value: float) -> ValueSet:
    """The numbers from the nearer end of the set to a value beyond it."""
    ends = [end for span in values.spans for end in span if math.isfinite(end)]
    if not ends or not math.isfinite(value):
        return ValueSet()
    return ValueSet.between(value, ends[0]) | ValueSet.between(ends[-1], value)


def _count(column: Column, values: ValueSet) -> float:
    return values.missing + sum(
        1 if low == high else high - low + 1 if column.whole else math.inf
        for low, high in values.spans
    )
