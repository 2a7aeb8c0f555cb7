"""The intervals of cells that a restricted ensemble tells apart."""

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import (
    NO_TEST,
    Indices,
    Record,
    SplitLayout,
    indices,
    record,
    signed,
    unsigned,
)
from suffice.oracles.ensemble.region import Subgrid
from suffice.oracles.ensemble.restricted import Restricted
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import by_reference, inlined, kernel

_SIZE = record(columns=np.uint32)


@by_reference
class Intervals(NamedTuple):
    """For each column, the runs of cells that no fork tells apart, from the top down.

    An interval starts at a step of a test. Going down to it adds `sign` to that test's `left`.
    """

    column: Indices
    """For each column that has a fork, as are the next two."""
    first: Indices
    chosen: Indices
    test: Indices
    """For each interval, as are the next four."""
    sign: Floats
    top: Indices
    cell: Indices
    """An open cell of the run, if it has one."""
    barred: Floats
    """Minus infinity if it has none, else zero."""
    left: Floats
    """For each test: 1 if the chosen interval goes left, else 0."""
    asked: Indices
    """For each test and then each column, whether a fork asks it; all 0 between calls."""
    size: Record


def new_intervals(layout: SplitLayout) -> Intervals:
    n_columns, n_tests = len(layout.first_cell) - 1, len(layout.test_column)
    n_intervals = len(layout.step_cell) + n_columns + 1
    return Intervals(
        column=indices(n_columns),
        first=indices(n_columns + 1),
        chosen=indices(n_columns),
        test=indices(n_intervals),
        sign=np.empty(n_intervals),
        top=indices(n_intervals),
        cell=indices(n_intervals),
        barred=np.empty(n_intervals),
        left=np.zeros(n_tests),
        asked=np.zeros(n_tests + n_columns, dtype=np.uint32),
        size=_SIZE.copy(),
    )


@inlined
def choose(intervals: Intervals, position: int, interval: int) -> None:
    """Change the interval of the column at this position."""
    before = intervals.chosen[position]
    direction = 1.0 if interval > before else -1.0
    for passed in range(min(before, interval) + 1, max(before, interval) + 1):
        intervals.left[intervals.test[passed]] += direction * intervals.sign[passed]
    intervals.chosen[position] = interval


@kernel
def list_intervals(
    layout: SplitLayout,
    region: Subgrid,
    restricted: Restricted,
    intervals: Intervals,
    point: Int32s,
) -> None:
    """List the intervals, and choose those nearest to `point`, a cell within each column."""
    asked, n_tests = intervals.asked, len(intervals.left)
    for fork in range(restricted.size.forks):
        test = restricted.test[fork]
        asked[test] = asked[n_tests + layout.test_column[test]] = 1
        intervals.left[test] = 0
    intervals.first[0] = position = 0
    for column in range(len(point)):
        if asked[n_tests + column]:
            asked[n_tests + column] = 0
            first, wanted = intervals.first[position], layout.first_cell[column] + point[column]
            end = _list_runs(layout, region, intervals, column, first)
            intervals.column[position], intervals.first[position + 1] = column, end
            intervals.chosen[position] = first
            nearest = _pick_cells(region, intervals, position, layout.first_cell[column], wanted)
            choose(intervals, position, nearest)
            position += 1
    intervals.size.columns = position
    for fork in range(restricted.size.forks):
        asked[restricted.test[fork]] = 0


@inlined
def _list_runs(
    layout: SplitLayout, region: Subgrid, intervals: Intervals, column: int, first: int
) -> int:
    """List a column's intervals from `first` on, and return where they end."""
    lowest = signed(layout.first_cell[column])
    while not region.open[lowest]:
        lowest += 1
    intervals.test[first], intervals.sign[first] = NO_TEST, 0.0
    intervals.top[first] = layout.first_cell[column + 1] - 1
    end = unsigned(first + 1)
    for step in range(layout.first_step[column], layout.first_step[column + 1]):
        test, top = layout.step_test[step], layout.step_cell[step]
        if top < lowest:
            break
        intervals.test[end], intervals.top[end] = test, top
        intervals.sign[end] = layout.step_sign[step]
        end = unsigned(end + intervals.asked[test])
    return signed(end)


@inlined
def _pick_cells(
    region: Subgrid, intervals: Intervals, position: int, bottom: int, wanted: int
) -> int:
    """Give each interval of a column an open cell, and return the one nearest to `wanted`."""
    first, floor = signed(intervals.first[position]), signed(bottom)
    nearest, distance = first, len(region.open)
    for interval in range(intervals.first[position + 1] - 1, first - 1, -1):
        cell = top = signed(intervals.top[interval])
        if floor <= wanted <= top and region.open[wanted]:
            cell = wanted
        while cell >= floor and not region.open[cell]:
            cell -= 1
        intervals.cell[interval] = max(cell, 0)
        intervals.barred[interval] = 0.0 if cell >= floor else -np.inf
        if cell >= floor and abs(cell - wanted) < distance:
            nearest, distance = interval, abs(cell - wanted)
        floor = top + 1
    return nearest
