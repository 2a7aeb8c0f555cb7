"""A part of the domain as `Condition`s, in the user's own values."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from suffice.results.condition import ONE_HOT, Condition
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.dummies import is_one_hot
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

_FAR = 1e9


def as_conditions(
    part: Domain, domain: Domain, row: Floats | None, features: Iterable[int]
) -> tuple[Condition, ...]:
    """The values that these features have in a part of the domain, in the user's terms."""
    return tuple(_condition(part, domain, row, feature) for feature in features)


def with_shares(
    conditions: Iterable[Condition], part: Domain, data: Floats
) -> tuple[Condition, ...]:
    """The conditions of a part of the domain, each with the share of the data that meets it."""
    features = part.features
    return tuple(
        replace(c, share=float(part.has_each(features.names.index(c.feature), data).mean()))
        for c in conditions
    )


def with_share(condition: Condition, schema: Schema, data: Floats) -> Condition:
    """For a condition on one column that is no part of a domain, as a tree's test is not."""
    position = schema.position(condition.columns[0])
    column = schema.columns[position]
    runs = [span for ends in condition.runs for span in column.between(*ends).spans]
    listed = ValueSet.of(map(column.code, condition.values))
    values = listed | ValueSet.joining([*condition.ranges, *runs], condition.missing)
    return replace(condition, share=float(values.has_each(data[:, position]).mean()))


def _condition(part: Domain, domain: Domain, row: Floats | None, feature: int) -> Condition:
    positions = part.features.columns[feature]
    columns = [part.schema.columns[position] for position in positions]
    own = [None if row is None else part.schema.columns[p].value(row[p]) for p in positions]
    name, names = part.features.names[feature], tuple(column.name for column in columns)
    if len(columns) > 1:
        inside, every = (_combinations(columns, each.values(feature)) for each in (part, domain))
        dtype = ONE_HOT if is_one_hot(columns, domain.values(feature)) else None
        return Condition(name, names, tuple(own), (), inside, False, dtype, _others(inside, every))
    column, values = columns[0], part.box[positions[0]]
    if column.unread:
        return Condition(name, names, own[0], missing=True, unread=True)
    dtype = column.storage.name if column.kind in ("number", "integer") else None
    scattered = len(values.spans) > 1 and all(low == high for low, high in values.spans)
    if column.dated and not scattered:
        runs = tuple(map(column.ends, column.tightened(values).spans))
        return Condition(name, names, own[0], missing=values.missing, runs=runs)
    if dtype is None or scattered:
        inside = tuple(map(column.value, part.values(feature)[:, 0].tolist()))
        every = () if dtype else tuple(map(column.value, domain.values(feature)[:, 0].tolist()))
        listed = tuple(value for value in inside if value is not None)
        others = _others(inside, every)
        runs = () if dtype else _run(column, values)
        return Condition(name, names, own[0], (), listed, values.missing, dtype, others, runs=runs)
    ranges = _opened(column, values, domain.box[positions[0]]).spans
    return Condition(name, names, own[0], ranges, missing=values.missing, dtype=dtype)


def _run(column: Column, values: ValueSet) -> tuple[tuple[Any, Any], ...]:
    """The range of some ordered levels that follow each other, open where it has the last."""
    spans = column.tightened(values).spans
    if not column.ordered or len(spans) != 1 or spans[0] == column.extent:
        return ()
    (low, high), (first, last) = spans[0], column.extent
    opened = -math.inf if low == first else low, math.inf if high == last else high
    return (column.ends(opened),) if low < high else ()


def _combinations(columns: list[Column], rows: Floats) -> tuple[tuple[Any, ...], ...]:
    return tuple(tuple(map(Column.value, columns, codes)) for codes in rows.tolist())


def _others(inside: tuple[Any, ...], every: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values that are left out, if they are the shorter list."""
    held = set(inside)
    return tuple(v for v in every if v not in held) if len(every) < 2 * len(held) else ()


def _opened(column: Column, values: ValueSet, domain: ValueSet) -> ValueSet:
    """An end at the far limit of the column's type, or of what models accept, is no bound."""
    least, greatest = column.float32_extent
    for edge, infinity in ((least, -math.inf), (greatest, math.inf)):
        if abs(edge) > _FAR and values.has(edge) and values.has(infinity) == domain.has(infinity):
            values |= ValueSet.between(min(edge, infinity), max(edge, infinity))
    return values
