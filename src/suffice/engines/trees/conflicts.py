"""The minimal contrastive sets of a decision of one tree.

A leaf's conflict with a row is the set of features on which its path turns away from the row.
Changing just those features reaches the leaf, if any row of the domain does. So the minimal
conflicts of the rival leaves are the minimal contrastive sets, and they settle every exact
question.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from suffice.models.grid import run_starts
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import inlined, kernel
from suffice.schema.domain import Domain, distinct_rows
from suffice.search import Subset

_NONE = -1


@dataclass(frozen=True, eq=False)
class Conflicts:
    """A tree, with what no row can reach marked out."""

    trees: Trees
    n_units: int
    unit_of_node: Ints
    reachable: Bools

    @classmethod
    def of_features(cls, trees: Trees, domain: Domain) -> Conflicts:
        """With features for units, each ranging over its part of the domain."""
        features, column = domain.features, trees.splits.column
        unit_of_node = np.where(column == LEAF, _NONE, features.of_column[column])
        tested = set(unit_of_node.tolist())
        choices = [
            _choices(trees, domain, feature) if feature in tested else np.empty((len(columns), 0))
            for feature, columns in enumerate(features.columns)
        ]
        by_column = {
            column: cells
            for columns, table in zip(features.columns, choices, strict=True)
            for column, cells in zip(columns, table, strict=True)
        }
        runs = [by_column[column] for column in range(trees.n_columns)]
        ways = _Ways(
            cells=np.concatenate(runs).astype(np.int32),
            column_start=run_starts([len(run) for run in runs]),
            unit_start=run_starts([table.shape[1] for table in choices]),
        )
        return cls(trees, len(features), unit_of_node, _reachable(trees.nodes, unit_of_node, ways))

    @classmethod
    def of_tests(cls, trees: Trees, test_of_node: Ints, as_tests: Trees, n_tests: int) -> Conflicts:
        """With tests for units, each free of the others. `as_tests` has a 0/1 column for each."""
        both = as_tests.grid.cells(np.array([[0.0], [1.0]]).repeat(as_tests.n_columns, axis=1))
        starts = run_starts([2] * as_tests.n_columns)
        ways = _Ways(both.T.flatten(), starts, starts)
        return cls(trees, n_tests, test_of_node, _reachable(as_tests.nodes, test_of_node, ways))

    def minimal(self, row: Floats, outcome: Outcome) -> list[Subset]:
        """The minimal sets of units whose change can lead to the outcome, shortest first."""
        trees = self.trees
        units, starts = _minimal_conflicts(
            trees.nodes,
            trees.leaf_classes,
            self.unit_of_node,
            self.reachable,
            trees.grid.cells(row[None])[0],
            outcome.met(np.arange(trees.n_classes)),
            self.n_units,
        )
        flat = units.tolist()
        return [frozenset(flat[start:end]) for start, end in pairwise(starts.tolist())]

    def path(self, row: Floats) -> Subset:
        """The units that the row's own path tests."""
        return frozenset(self.unit_of_node[path_of(self.trees, row)].tolist())


def path_of(tree: Trees, row: Floats) -> Bools:
    """The inner nodes that the row passes."""
    return _path(tree.nodes, tree.grid.cells(row[None])[0])


class _Ways(NamedTuple):
    """The ways in which each unit can be set, as far as the tree tells them apart."""

    cells: Int32s
    """Column after column, its cell in each of the ways of its unit."""
    column_start: Ints
    unit_start: Ints
    """Where each unit's run would start if the ways of all units stood in a line."""


def _choices(trees: Trees, domain: Domain, feature: int) -> Int32s:
    """The cells that a feature can be in: a row for each of its columns."""
    grid, columns = trees.grid, domain.features.columns[feature]
    if feature in domain.combinations:
        values = domain.combinations[feature].T
        cells = [grid.column_cells(c, held) for c, held in zip(columns, values, strict=True)]
        return distinct_rows(np.array(cells, dtype=np.float64).T).T.astype(np.int32)
    # Where a cell meets the domain, the least value that they share starts one or the other.
    (column,) = columns
    allowed = domain.box[column]
    with np.errstate(over="ignore"):
        firsts = domain.schema.columns[column].ceil(np.nextafter(grid.tops[column][:-1], np.inf))
    values = np.concatenate([firsts, [low for low, _ in allowed.spans], [np.nan]])
    return np.unique(grid.column_cells(column, values[allowed.has_each(values)]))[None]


@kernel
def _reachable(nodes: Nodes, unit_of_node: Ints, ways: _Ways) -> Bools:
    """Walks down with the ways that each unit has left, partitioning them as quicksort does."""
    reachable = np.zeros(len(nodes.column), dtype=np.bool_)
    order = np.arange(ways.unit_start[-1])
    first, end = ways.unit_start[:-1].copy(), ways.unit_start[1:].copy()
    # Each entry narrows a unit to a run of `order` and visits a node; with no node, it restores.
    waiting: list[Any] = [(np.int64(nodes.roots[0]), 0, first[0], end[0])]
    while waiting:
        node, unit, low, high = waiting.pop()
        first[unit], end[unit] = low, high
        if node == _NONE:
            continue
        reachable[node] = True
        if nodes.column[node] == LEAF:
            continue
        unit = unit_of_node[node]
        low, middle, high = first[unit], first[unit], end[unit]
        shift = ways.column_start[nodes.column[node]] - ways.unit_start[unit]
        for place in range(low, high):
            if goes_left(nodes, node, ways.cells[shift + order[place]]):
                order[place], order[middle] = order[middle], order[place]
                middle += 1
        waiting.append((_NONE, unit, low, high))
        if middle < high:
            waiting.append((np.int64(nodes.right[node]), unit, middle, high))
        if low < middle:
            waiting.append((np.int64(nodes.left[node]), unit, low, middle))
    return reachable


class _Detours(NamedTuple):
    """Turns away from the row that change one more unit. With its ancestors, each is a set."""

    node: Ints
    unit: Ints
    parent: Ints
    changed: Bools
    """By unit, whether the detour in hand changes it."""
    last_found: Ints
    """By unit, the latest conflict whose last detour changes it."""
    earlier_found: Ints
    """By conflict, the one before it with the same last unit."""


@kernel
def _minimal_conflicts(
    nodes: Nodes,
    leaf_classes: Ints,
    unit_of_node: Ints,
    reachable: Bools,
    cells: Int32s,
    is_rival: Bools,
    n_units: int,
) -> tuple[Ints, Ints]:
    """Takes detours in order of size, and drops those that hold a conflict already found."""
    room = len(leaf_classes)
    detours = _Detours(
        np.empty(room, dtype=np.int64),
        np.empty(room, dtype=np.int64),
        np.empty(room, dtype=np.int64),
        np.zeros(n_units, dtype=np.bool_),
        np.full(n_units, _NONE, dtype=np.int64),
        np.empty(room, dtype=np.int64),
    )
    found, waiting = np.empty(room, dtype=np.int64), np.empty(room, dtype=np.int64)
    detours.node[0] = nodes.roots[0]
    detour, n_detours, n_found = 0, 1, 0
    while detour < n_detours:
        _mark(detours, detour, True)
        waiting[0] = detours.node[detour]
        n_waiting = 0 if _holds_a_conflict(detours, detour) else 1
        while n_waiting:
            n_waiting -= 1
            node = waiting[n_waiting]
            if nodes.column[node] == LEAF:
                if is_rival[leaf_classes[node]]:
                    _record(detours, detour)
                    found[n_found] = detour
                    n_found, n_waiting = n_found + 1, 0
                continue
            along, away = nodes.right[node], nodes.left[node]
            if goes_left(nodes, node, cells[nodes.column[node]]):
                along, away = away, along
            if reachable[along]:
                waiting[n_waiting] = along
                n_waiting += 1
            if reachable[away] and detours.changed[unit_of_node[node]]:
                waiting[n_waiting] = away
                n_waiting += 1
            elif reachable[away]:
                detours.node[n_detours], detours.parent[n_detours] = away, detour
                detours.unit[n_detours] = unit_of_node[node]
                n_detours += 1
        _mark(detours, detour, False)
        detour += 1
    return _spelled_out(detours, found[:n_found])


@inlined
def _mark(detours: _Detours, detour: int, changed: bool) -> None:
    while detour:
        detours.changed[detours.unit[detour]] = changed
        detour = detours.parent[detour]


@inlined
def _record(detours: _Detours, detour: int) -> None:
    unit = detours.unit[detour]
    detours.earlier_found[detour] = detours.last_found[unit]
    detours.last_found[unit] = detour


@inlined
def _holds_a_conflict(detours: _Detours, detour: int) -> bool:
    holds = False
    while detour and not holds:
        conflict = detours.last_found[detours.unit[detour]]
        while conflict != _NONE and not holds:
            step = conflict
            while step and detours.changed[detours.unit[step]]:
                step = detours.parent[step]
            holds, conflict = step == 0, detours.earlier_found[conflict]
        detour = detours.parent[detour]
    return holds


@kernel
def _spelled_out(detours: _Detours, found: Ints) -> tuple[Ints, Ints]:
    """The units of all conflicts in a line, and where each starts."""
    starts = np.zeros(len(found) + 1, dtype=np.int64)
    for conflict in range(len(found)):
        step, end = found[conflict], starts[conflict]
        while step:
            step, end = detours.parent[step], end + 1
        starts[conflict + 1] = end
    units = np.empty(starts[-1], dtype=np.int64)
    for conflict in range(len(found)):
        step = found[conflict]
        for place in range(starts[conflict], starts[conflict + 1]):
            units[place], step = detours.unit[step], detours.parent[step]
    return units, starts


@kernel
def _path(nodes: Nodes, cells: Int32s) -> Bools:
    on_path = np.zeros(len(nodes.column), dtype=np.bool_)
    node = nodes.roots[0]
    while nodes.column[node] != LEAF:
        on_path[node] = True
        left = goes_left(nodes, node, cells[nodes.column[node]])
        node = nodes.left[node] if left else nodes.right[node]
    return on_path
