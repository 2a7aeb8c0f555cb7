"""Counts again how much of the data meets each condition."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from suffice.checker.claims import Check
from suffice.checker.failures import RefutedError
from suffice.checker.regions import narrowed
from suffice.context.context import Context
from suffice.results.condition import Condition
from suffice.runtime.arrays import Bools


def share_checks(conditions: Sequence[Condition] | None, context: Context) -> Iterator[Check]:
    """One check, unless no share is quoted."""
    quoted = [condition for condition in conditions or () if condition.share is not None]
    if quoted:
        yield Check("shares", partial(_shares, quoted, context))


def _shares(conditions: Sequence[Condition], context: Context) -> str:
    for condition in conditions:
        met = np.count_nonzero(_meeting(condition, context))
        if not math.isclose(condition.share or 0.0, met / len(context.data), rel_tol=1e-12):
            raise RefutedError(
                f"{condition} is met by {met:,} of the {len(context.data):,} rows, which is not "
                f"a share of {condition.share}."
            )
    return "Each condition is met by the share of the data that it quotes."


def _meeting(condition: Condition, context: Context) -> Bools:
    # This also refutes a condition on columns or values that do not exist.
    part = narrowed(context.domain, [condition])
    position = context.schema.position(condition.columns[0])
    if len(condition.columns) > 1:
        return part.has_each(int(context.features.of_column[position]), context.data)
    # A tree's test is free of the stated domain, so `part` would count too few.
    column, cells = context.schema.columns[position], context.data[:, position]
    met = np.isin(cells, [column.code(value) for value in condition.values]) | condition.unread
    runs = [span for ends in condition.runs for span in column.between(*ends).spans]
    for low, high in (*condition.ranges, *runs):
        met |= (low <= cells) & (cells <= high)
    return met | (np.isnan(cells) & condition.missing)
