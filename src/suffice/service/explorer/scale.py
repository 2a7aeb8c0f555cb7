"""The stops of a feature's scale: values to try, each with the line of a `WhatIf` that holds it."""

import math
from bisect import bisect_left, bisect_right
from itertools import groupby
from typing import Any

import numpy as np

from suffice.context.context import Context
from suffice.questions.what_if.answer import Line, WhatIf
from suffice.results.numbers import rounded_towards
from suffice.schema.column import Column

_STOPS = 61
Stop = tuple[Any, Line]


def stops_of(found: WhatIf, context: Context) -> tuple[list[Stop], list[Stop]]:
    """Those along a slider, and those that are only listed: levels, and the missing value."""
    pairs = [(line.condition, line) for line in found.lines]
    listed = [(value, line) for c, line in pairs for value in c.values + (None,) * c.missing]
    spans = [(span, line) for c, line in pairs for span in c.ranges + c.runs if not c.values]
    if all(low == high for (low, high), _ in spans):
        return [(low, line) for (low, _), line in spans], listed
    at = context.schema.position(pairs[0][0].columns[0])
    column, seen = context.schema.columns[at], context.observed[at]
    coded = [([_code(column, end) for end in span], line) for span, line in spans]
    # The data's values spread the stops. More lie on both sides of each turn, so none is missed.
    codes = set(seen[np.linspace(0, len(seen) - 1, min(len(seen), _STOPS)).astype(int)].tolist())
    for _, run in groupby(coded, lambda pair: context.regressor or pair[1].prediction):
        low, *_, high = (end for span, _ in run for end in span)
        ends = filter(math.isfinite, (rounded_towards(low, high), rounded_towards(high, low)))
        codes |= {column.code(end) if column.is_narrow else end for end in ends}
    grid = sorted(codes)
    return [
        (column.value(code), line)
        for (low, high), line in coded
        for code in grid[bisect_left(grid, low) : bisect_right(grid, high)]
    ], listed


def _code(column: Column, end: Any) -> float:
    """A range of dates has an infinity where it is open."""
    return float(end) if isinstance(end, int | float) else column.code(end)
