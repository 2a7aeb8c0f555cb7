"""The choices that a residual leaves to each column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import (
    NO_TEST,
    Indices,
    Layout,
    Record,
    indices,
    record,
    signed,
    unsigned,
)
from suffice.oracles.ensemble.region import Region
from suffice.oracles.ensemble.residual import Residual
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import inlined, kernel

_SIZE = record(columns=np.uint32)


class Options(NamedTuple):
    """The choices that the forks tell apart: for each column, runs of cells from the top down.

    An option starts at a step of a test. Going down to it adds `sign` to that test's `left`.
    """

    column: Indices
    """For each column that has a fork, as are the next two."""
    first: Indices
    chosen: Indices
    test: Indices
    """For each option, as are the next four."""
    sign: Floats
    top: Indices
    cell: Indices
    """An open cell of the run, if it has one."""
    barred: Floats
    """Minus infinity if it has none, else zero."""
    left: Floats
    """For each test: 1 if the chosen option goes left, else 0."""
    asked: Indices
    """Scratch, for each test and then each column: whether a fork asks it."""
    size: Record


def new_options(layout: Layout) -> Options:
    n_columns, n_tests = len(layout.first_cell) - 1, len(layout.test_column)
    n_options = len(layout.step_cell) + n_columns + 1
    return Options(
        column=indices(n_columns),
        first=indices(n_columns + 1),
        chosen=indices(n_columns),
        test=indices(n_options),
        sign=np.empty(n_options),
        top=indices(n_options),
        cell=indices(n_options),
        barred=np.empty(n_options),
        left=np.zeros(n_tests),
        asked=np.zeros(n_tests + n_columns, dtype=np.uint32),
        size=_SIZE.copy(),
    )


@inlined
def choose(options: Options, position: int, option: int) -> None:
    """Change the option of the column at this position."""
    before = options.chosen[position]
    direction = 1.0 if option > before else -1.0
    for passed in range(min(before, option) + 1, max(before, option) + 1):
        options.left[options.test[passed]] += direction * options.sign[passed]
    options.chosen[position] = option


@kernel
def list_options(
    layout: Layout, region: Region, residual: Residual, options: Options, point: Int32s
) -> None:
    """List the options, and choose those nearest to `point`, a cell within each column."""
    asked, n_tests = options.asked, len(options.left)
    for fork in range(residual.size.forks):
        test = residual.test[fork]
        asked[test] = asked[n_tests + layout.test_column[test]] = 1
        options.left[test] = 0
    options.first[0] = position = 0
    for column in range(len(point)):
        if asked[n_tests + column]:
            asked[n_tests + column] = 0
            first, wanted = options.first[position], layout.first_cell[column] + point[column]
            end = _list_runs(layout, region, options, column, first)
            options.column[position], options.first[position + 1] = column, end
            options.chosen[position] = first
            nearest = _pick_cells(region, options, position, layout.first_cell[column], wanted)
            choose(options, position, nearest)
            position += 1
    options.size.columns = position
    for fork in range(residual.size.forks):
        asked[residual.test[fork]] = 0


@inlined
def _list_runs(layout: Layout, region: Region, options: Options, column: int, first: int) -> int:
    """List a column's options from `first` on, and return where they end."""
    lowest = signed(layout.first_cell[column])
    while not region.open[lowest]:
        lowest += 1
    options.test[first], options.sign[first] = NO_TEST, 0.0
    options.top[first] = layout.first_cell[column + 1] - 1
    end = unsigned(first + 1)
    for step in range(layout.first_step[column], layout.first_step[column + 1]):
        test, top = layout.step_test[step], layout.step_cell[step]
        if top < lowest:
            break
        options.test[end], options.top[end], options.sign[end] = test, top, layout.step_sign[step]
        end = unsigned(end + options.asked[test])
    return signed(end)


@inlined
def _pick_cells(region: Region, options: Options, position: int, bottom: int, wanted: int) -> int:
    """Give each option of a column an open cell, and return the one nearest to `wanted`."""
    first, floor = signed(options.first[position]), signed(bottom)
    nearest, distance = first, len(region.open)
    for option in range(options.first[position + 1] - 1, first - 1, -1):
        cell = top = signed(options.top[option])
        if floor <= wanted <= top and region.open[wanted]:
            cell = wanted
        while cell >= floor and not region.open[cell]:
            cell -= 1
        options.cell[option] = max(cell, 0)
        options.barred[option] = 0.0 if cell >= floor else -np.inf
        if cell >= floor and abs(cell - wanted) < distance:
            nearest, distance = option, abs(cell - wanted)
        floor = top + 1
    return nearest
