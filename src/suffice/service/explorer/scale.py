"""The stops of a feature's scale: values to try, each with the line of a `WhatIf` that holds it."""

import math
from bisect import bisect_left, bisect_right
from itertools import groupby
from typing import Any

import numpy as np

from suffice.context.context import Context
from suffice.questions.what_if.answer import Line, WhatIf
from suffice.results.condition import Condition
from suffice.results.numbers import rounded_towards
from suffice.schema.column import Column

_STOPS = 61
Stop = tuple[Any, Line]


def stops_of(found: WhatIf, context: Context) -> tuple[list[Stop], list[Stop]]:
    """Those along a slider, and those that are only listed: levels, and the missing value."""
    lines = found.lines
    spanning = [
        x for x in lines if (x.condition.ranges or x.condition.runs) and not x.condition.values
    ]
    listed = [
        (value, x) for x in lines for value in x.condition.values + (None,) * x.condition.missing
    ]
    if not spanning:
        return [], listed
    at = context.schema.position(lines[0].condition.columns[0])
    column, seen = context.schema.columns[at], context.observed[at]
    if not found.exhaustive or not context.engine.stepwise:
        ends = [(x.condition.ranges or x.condition.runs)[0] for x in spanning]
        if all(low == high for low, high in ends):
            return [(low, line) for (low, _), line in zip(ends, spanning, strict=True)], listed
    spans = [_span(line.condition, column) for line in spanning]
    # The data's values spread the stops. More lie on both sides of each turn, so none is missed.
    codes = set(seen[np.linspace(0, len(seen) - 1, min(len(seen), _STOPS)).astype(int)].tolist())
    for _, run in groupby(zip(spanning, spans, strict=True), lambda pair: pair[0].prediction):
        held = [span for _, span in run]
        codes |= set() if context.regressor else _short_ends(held[0][0], held[-1][1], column)
    grid = sorted(codes)
    return [
        (column.value(code), line)
        for line, (low, high) in zip(spanning, spans, strict=True)
        for code in grid[bisect_left(grid, low) : bisect_right(grid, high)]
    ], listed


def _span(condition: Condition, column: Column) -> tuple[float, float]:
    ends = (condition.ranges or condition.runs)[0]
    low, high = (x if isinstance(x, int | float) else column.code(x) for x in ends)
    return low, high


def _short_ends(low: float, high: float, column: Column) -> set[float]:
    pairs = ((float(low), high), (float(high), low))
    return {
        column.code(rounded_towards(*x)) if not column.whole else x[0]
        for x in pairs
        if math.isfinite(x[0])
    }
