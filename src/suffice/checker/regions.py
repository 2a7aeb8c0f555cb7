"""Turns an answer's conditions and rows back into coded values, and refutes any that do not fit."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from suffice.checker.failures import RefutedError
from suffice.distributions.binning import row_numbers
from suffice.errors import InputError
from suffice.results.condition import ONE_HOT, Condition
from suffice.results.formats.tables import save_table
from suffice.results.formats.values import save_value
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column, MisfitError
from suffice.schema.domain import Domain
from suffice.schema.dummies import is_one_hot
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

_ACCEPTED = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX, missing=True)
"""The numbers that models accept. A range without a bound claims nothing beyond them."""


class SplitSide(NamedTuple):
    """The values of a column that answer one of a tree's tests as the explained row does."""

    position: int
    values: ValueSet
    can_be_missing: bool


def narrowed(domain: Domain, conditions: Iterable[Condition]) -> Domain:
    """The part of the domain that meets all the conditions."""
    box, combinations = list(domain.box), dict(domain.combinations)
    for condition in conditions:
        positions = _positions(domain, condition)
        if len(positions) == 1:
            column = domain.schema.columns[positions[0]]
            box[positions[0]] = column.tightened(box[positions[0]] & _values(column, condition))
        else:
            feature = int(domain.features.of_column[positions[0]])
            rows = combinations[feature]
            combinations[feature] = rows[_among(rows, _combinations(domain, condition))]
    return replace(domain, combinations=combinations).within(tuple(box))


def exceeds(condition: Condition, domain: Domain) -> bool:
    """Whether the condition admits a value that the domain lacks."""
    positions = _positions(domain, condition)
    if len(positions) > 1:
        known = domain.combinations[int(domain.features.of_column[positions[0]])]
        return not _among(_combinations(domain, condition), known).all()
    column = domain.schema.columns[positions[0]]
    beyond = _values(column, condition) & _ACCEPTED & ~domain.box[positions[0]]
    return not column.tightened(beyond).empty


def is_side(condition: Condition, domain: Domain, side: SplitSide) -> bool:
    """Whether the condition is on the column of a test, and stays on this side of it."""
    if _positions(domain, condition) != (side.position,):
        return False
    column = domain.schema.columns[side.position]
    return column.tightened(_values(column, condition) & _ACCEPTED & ~side.values).empty


def check_wording(
    condition: Condition, domain: Domain, row: Floats | None, side: SplitSide | None = None
) -> None:
    """The fields that say how a condition prints must not make it say anything else."""
    positions = _positions(domain, condition)
    columns = [domain.schema.columns[position] for position in positions]
    own = [None if row is None else domain.schema.columns[p].value(row[p]) for p in positions]
    if save_value(condition.value) != save_value(tuple(own) if own[1:] else own[0]):
        raise RefutedError(f"The value quoted for {condition.feature!r} is not the row's.")
    if own[1:]:
        every = domain.combinations[int(domain.features.of_column[positions[0]])]
        dtype = ONE_HOT if is_one_hot(columns, every) else None
        rest = every[~_among(every, _combinations(domain, condition))]
        others = _combinations(domain, replace(condition, values=condition.others))
        is_rest = bool(_among(rest, others).all() and _among(others, rest).all())
    else:
        column, whole = columns[0], domain.box[positions[0]]
        if side is not None:
            whole = ValueSet.between(*column.extent, side.can_be_missing)
        dtype = column.storage.name if column.kind in ("number", "integer") else None
        left_out = column.tightened(ValueSet.of(_code(column, v) for v in condition.others))
        is_rest = not dtype and left_out == column.tightened(whole & ~_values(column, condition))
    if condition.dtype not in (None, dtype):
        raise RefutedError(f"{condition.feature!r} does not have the dtype {condition.dtype!r}.")
    if condition.others and not is_rest:
        raise RefutedError(f"The values left out of {condition.feature!r} are not the rest.")


def contains(domain: Domain, row: Floats) -> bool:
    inside = all(map(ValueSet.has, domain.box, row.tolist())) and domain.can_occur(row[None])[0]
    return bool(inside) and all(
        _among(row[None, domain.features.columns[feature]], rows).all()
        for feature, rows in domain.combinations.items()
    )


def same_values(one: Domain, other: Domain) -> bool:
    """Whether `other`, which is a part of `one`, is all of it."""
    boxes = zip(one.schema.columns, one.box, other.box, strict=True)
    return all(column.tightened(a & ~b).empty for column, a, b in boxes) and all(
        len(rows) == len(other.combinations[f]) for f, rows in one.combinations.items()
    )


def check_owners(
    conditions: Iterable[Condition], domain: Domain, names: Iterable[str], in_order: bool = True
) -> None:
    """One condition for each of these features, on that feature's columns."""
    owned = dict(zip(domain.features.names, domain.features.columns, strict=True))
    due = [(name, tuple(domain.schema.names[at] for at in owned[name])) for name in names]
    given = [(condition.feature, condition.columns) for condition in conditions]
    if given != due and (in_order or sorted(given) != sorted(due)):
        raise RefutedError(f"There is not one condition for each feature{', in order' * in_order}.")


def coded_rows(domain: Domain, table: Any) -> Floats:
    """The rows that an answer quotes, whose derived columns must follow from the others."""
    schema = domain.schema
    try:
        rows = schema.encode(schema.select(table))
    except (MisfitError, InputError):
        raise RefutedError("It has a value that the data's columns cannot hold.") from None
    if schema.derivation is not None and save_table(table) != save_table(schema.decode(rows)):
        raise RefutedError("Its derived columns do not follow from the others.", rows)
    return rows


def coded_row(domain: Domain, table: Any, beside: Iterable[str]) -> Floats:
    """A counterfactual. It is printed beside the explained row, whose columns are `beside`."""
    rows = coded_rows(domain, table)
    if len(rows) != 1:
        raise RefutedError(f"It has {len(rows)} rows, not one.")
    by_name = domain.schema.derivation is None and domain.schema.images is None
    if by_name and list(save_table(table)[0]) != list(beside):
        raise RefutedError("Its columns are not those of the row, in their order.")
    return np.asarray(rows[0])


def _positions(domain: Domain, condition: Condition) -> tuple[int, ...]:
    names = domain.schema.names
    positions = tuple(names.index(name) for name in condition.columns if name in names)
    if len(positions) != len(condition.columns) or not (
        len(positions) == 1 or positions in domain.features.columns
    ):
        raise RefutedError(f"The condition on {condition.feature!r} names the wrong columns.")
    return positions


def _values(column: Column, condition: Condition) -> ValueSet:
    if condition.unread:
        if not column.unread:
            raise RefutedError(f"Column {column.name!r} is called unread, but it is not.")
        return ValueSet.between(*column.extent)
    if condition.ranges and column.kind == "category":
        raise RefutedError(f"The condition on {column.name!r} gives categories a range.")
    listed = ValueSet.of(_code(column, value) for value in condition.values)
    return listed | ValueSet.joining(
        [*condition.ranges, *_runs(column, condition)], condition.missing
    )


def _runs(column: Column, condition: Condition) -> list[tuple[float, float]]:
    """Ranges of ordered categories. Each end must be a level, or a range would claim too much."""
    if not condition.runs:
        return []
    if column.kind != "category" or not column.ordered:
        raise RefutedError(f"The condition on {column.name!r} gives an order that it lacks.")
    runs = [
        (
            column.extent[0] if low == -math.inf and not column.dated else _code(column, low),
            column.extent[1] if high == math.inf and not column.dated else _code(column, high),
        )
        for low, high in condition.runs
    ]
    listed = ValueSet.of(_code(column, value) for value in condition.values)
    is_same = column.tightened(listed) == column.tightened(ValueSet.joining(runs))
    if not is_same if condition.values else not column.dated:
        raise RefutedError(f"The range of {column.name!r} is not that of its values.")
    return runs


def _combinations(domain: Domain, condition: Condition) -> Floats:
    columns = [domain.schema.columns[position] for position in _positions(domain, condition)]
    if condition.ranges or condition.runs or condition.missing or condition.unread:
        raise RefutedError(f"The condition on {condition.feature!r} is not a list of combinations.")
    if not all(isinstance(v, tuple) and len(v) == len(columns) for v in condition.values):
        raise RefutedError(f"The condition on {condition.feature!r} lacks a value for a column.")
    coded = [list(map(_code, columns, values)) for values in condition.values]
    return np.array(coded).reshape(-1, len(columns))


def _code(column: Column, value: Any) -> float:
    try:
        return column.code(value)
    except (MisfitError, InputError, OverflowError):
        raise RefutedError(f"Column {column.name!r} never holds {value!r}.") from None


def _among(rows: Floats, others: Floats) -> Bools:
    """Which of `rows` occur in `others`."""
    numbers = row_numbers(np.vstack([rows, others]))
    return np.isin(numbers[: len(rows)], numbers[len(rows) :])
