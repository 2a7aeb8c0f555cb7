"""Reads constraints and derived columns, and checks the data and rows against them."""

import graphlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, listed, option, unknown, warn
from suffice.results.option_checks import mapping
from suffice.results.text import counted, shown
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.containers import PandasContainer
from suffice.schema.derivation import Derivation, Derived
from suffice.schema.expressions import Expression
from suffice.schema.formulas import Arithmetic, Constraint, Formula, ValueOf
from suffice.schema.table import Schema

MAX_EXPRESSIONS = 1000
_AGREEMENT = 1e-6
"""The relative error of a few steps in float32."""


def formulas_of(derived: Mapping[Any, str] | None) -> dict[str, Expression]:
    """By derived column, each after those that it uses."""
    given = mapping("derived", derived, '{"usage": "bill / limit"}')
    _check_count(len(given), "derived")
    parsed = {str(n): Expression(text, f"The formula of {n!r}") for n, text in given.items()}
    uses = {name: [n for n in each.names if n in parsed] for name, each in parsed.items()}
    try:
        return {name: parsed[name] for name in graphlib.TopologicalSorter(uses).static_order()}
    except graphlib.CycleError as error:
        raise InputError(
            f"The derived columns {listed(error.args[1][1:])} are defined by themselves. Write "
            "each in terms of other columns."
        ) from None


def deriving(
    schema: Schema, frame: pd.DataFrame, inputs: Sequence[str], formulas: Mapping[str, Expression]
) -> Schema:
    """The schema of the sources, with the columns that follow from them as the data shows."""
    for name in formulas:
        if name not in inputs and not any(name in other.names for other in formulas.values()):
            raise unknown("input of the model, in derived:", name, inputs)
    columns, rows = list(schema.columns), schema.encode(frame)
    derived = []
    for name, expression in formulas.items():
        wide = Expression(expression.text, f"The formula of {name!r}", False).formula(columns)
        formula = expression.formula(columns) if schema.typed else wide
        if not formula.columns:
            raise InputError(f"The formula of {name!r} uses no column. Name its sources in it.")
        narrow = getattr(formula, "precision", np.float64) is not np.float64
        narrow = Column.of(name, frame[name]).is_narrow if name in frame else narrow
        column = Column(name, "number", np.dtype(np.float32 if narrow else np.float64))
        stored = _numbers(name, frame[name]) if name in frame else formula(rows)
        # The data may show that its own column was worked out in float64.
        each = max(
            (Derived(column, expression.text, way) for way in dict.fromkeys([formula, wide])),
            key=lambda way: np.count_nonzero(way(rows)[0] == stored),
        )
        each = replace(each, stand_ins=_stand_ins(each, rows, stored))
        values = each(rows)[0]
        if not (agreeing := agree(values, stored)).all():
            first = int(agreeing.argmin())
            raise InputError(
                f"Column {name!r} is not {each.text} in {counted(int((~agreeing).sum()), 'row')} "
                f"of the data: row {first} has {_cell(stored[first])}, where the formula gives "
                f"{_cell(values[first])}. Correct the formula, or recompute the column unrounded"
                f"{' and in wider integers' * any(expression.small_integers(columns))}."
            )
        columns.append(column)
        rows = np.column_stack([rows, values])
        derived.append(each)
    names = [column.name for column in columns]
    derivation = Derivation(tuple(derived), tuple(map(names.index, inputs)))
    container = schema.container
    if isinstance(container, PandasContainer):  # The data may lack them.
        container = PandasContainer({name: name for name in formulas} | dict(container.labels))
    return replace(schema, derivation=derivation, container=container)


def agree(values: Floats, stored: Floats) -> Bools:
    return np.isclose(values, stored, rtol=_AGREEMENT, atol=1e-12, equal_nan=True)


def constraints_of(given: Iterable[str] | str | None, schema: Schema) -> tuple[Constraint, ...]:
    if isinstance(given, Mapping) or not isinstance(given, Iterable | None):
        raise InputError(f"constraints is {given!r}. Give a list such as ['bill <= limit'].")
    texts = [given] if isinstance(given, str) else [] if given is None else list(given)
    _check_count(len(texts), "constraints")
    parsed = (Expression(text, f"Constraint {n}", schema.typed) for n, text in enumerate(texts, 1))
    return tuple(Constraint(e.text, e.predicate(schema.extended_columns)) for e in parsed)


def against_overflow(
    constraints: Sequence[Constraint], schema: Schema, data: Floats
) -> tuple[Constraint, ...]:
    """Adds constraints against the rows in which pandas' small integers would overflow.

    One is added where values in the data's ranges can do that together, but no row of it does.
    """
    rows, texts = schema.extended(data), [each.text for each in constraints]
    for name, text in [*((None, text) for text in texts), *schema.formulas.items()]:
        parts = Expression(text, "It").small_integers(schema.extended_columns)
        for part, formula, dtype in parts:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            least, most = _interval_of(formula, rows)
            part = f"`{name}`" if name and part == text and formula.affine is None else part
            can_say = formula.affine is not None or part == f"`{name}`"
            values = formula(rows)
            if (
                can_say
                and (least < low or most > high)
                and not ((values < low) | (values > high)).any()
            ):
                texts.append(f"not (({part}) < {low} or ({part}) > {high})")
    added = [text for text in dict.fromkeys(texts) if text not in texts[: len(constraints)]]
    return (*constraints, *constraints_of(added, schema))


def _interval_of(formula: Formula, rows: Floats) -> tuple[float, float]:
    """Bounds on a formula over the columns' ranges, by interval arithmetic."""
    if isinstance(formula, Arithmetic):
        corners = itertools.product(
            _interval_of(formula.left, rows), _interval_of(formula.right, rows)
        )
        values = Arithmetic(ValueOf(0), formula.sign, ValueOf(1))(np.array(list(corners)))
    else:
        values = formula(rows)
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))


def warn_of_violations(constraints: Sequence[Constraint], schema: Schema, data: Floats) -> None:
    rows, kept = schema.extended(data), np.ones(len(data), dtype=np.bool_)
    violations = []
    for text, predicate in constraints:
        met = predicate(rows)
        kept &= met
        if not met.all():
            advice = _on_missing(Constraint(text, predicate), schema, rows[~met])
            violations.append(
                f"{text!r} is broken by {counted(int((~met).sum()), 'row')} of {len(data):,} "
                f"(the first is row {met.argmin()}).{advice}"
            )
    if not kept.any():
        raise InputError(
            f"No row of the data meets the constraints. {' '.join(violations)} Correct them."
        )
    for violation in violations:
        warn(f"The constraint {violation} Exact answers do not hold for such rows.")


def check_occurs(constraints: Sequence[Constraint], schema: Schema, row: Floats) -> None:
    """Refuses a row that violates a constraint, or for which a derived column is undefined."""
    rows = schema.extended(row[None])
    for constraint in constraints:
        if not constraint.predicate(rows)[0]:
            values = _values(constraint.predicate.columns, schema, rows[0])
            raise InputError(
                f"The row breaks the constraint {constraint.text!r}: it has {values}."
                f"{_on_missing(constraint, schema, rows)} Correct the row, or loosen "
                + option("constraints")
                + "."
            )
    for each in () if schema.derivation is None else schema.derivation.derived:
        if not each(rows)[1][0]:
            raise InputError(
                f"With {_values(each.formula.columns, schema, rows[0])}, {each.text} divides by "
                "zero or overflows, as no row of the data does. Correct the row, or add such a "
                f"row to the data, with the value that {each.column.name!r} then has."
            )


def _values(positions: Iterable[int], schema: Schema, row: Floats) -> str:
    columns = [(schema.extended_columns[at], row[at]) for at in sorted(positions)]
    return ", ".join(f"{c.name!r} = {shown(c.value(code))}" for c, code in columns)


def _on_missing(constraint: Constraint, schema: Schema, rows: Floats) -> str:
    gaps = [at for at in sorted(constraint.predicate.columns) if np.isnan(rows[:, at]).any()]
    if not gaps:
        return ""
    name = schema.extended_columns[gaps[0]].name
    name = name if name.isidentifier() else f"`{name}`"
    return f" A missing value fails a comparison; to allow it, add 'or {name} != {name}'."


def _stand_ins(derived: Derived, rows: Floats, stored: Floats) -> tuple[float | None, ...]:
    """`Derived.stand_ins`: the first value that the data has for each undefined result."""
    cases = derived.undefined(rows)
    return tuple(float(stored[where][0]) if where.any() else None for where in cases)


def _numbers(name: str, values: "pd.Series[Any]") -> Floats:
    column = Column.of(name, values)
    if column.kind == "category":
        raise InputError(
            f"Column {name!r} holds categories, so no formula gives it. Derive only numbers."
        )
    return column.encode(values)


def _cell(value: float) -> str:
    return shown(None if np.isnan(value) else float(value))


def _check_count(count: int, name: str) -> None:
    if count > MAX_EXPRESSIONS:
        raise InputError(
            f"{name} has {count:,} expressions, over the limit of {MAX_EXPRESSIONS:,}. Give fewer."
        )
