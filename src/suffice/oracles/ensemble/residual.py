"""What is left of the trees inside a region, packed for quick passes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import NO_TEST, Indices, Layout, Record, indices, record
from suffice.oracles.ensemble.margin import Margin, leaf_lead, needed_lead, scores_of
from suffice.oracles.ensemble.region import BOTH, Region
from suffice.runtime.arrays import Floats, Int32s
from suffice.runtime.jit import kernel


DEAD = -(2.0**40)
"""The lead of a dead node: finite, but more than all other trees can make up for."""


class Residual(NamedTuple):
    """The forks are the nodes whose test the region leaves open; parents come first.

    A slot holds a fork or a leaf. Roots take the first slots, then the children of each fork.
    """

    slot: Indices
    """For each fork, as are the next two."""
    test: Indices
    node: Indices
    lead: Floats
    """For each slot, the greatest lead of a leaf under it."""
    queue_node: Indices
    queue_slot: Indices
    size: Record


def new_residual(layout: Layout) -> Residual:
    n_nodes = len(layout.test)
    return Residual(
        slot=indices(n_nodes // 2 + 1),
        test=indices(n_nodes // 2 + 1),
        node=indices(n_nodes // 2 + 1),
        lead=np.empty(n_nodes),
        queue_node=indices(n_nodes + 2),
        queue_slot=indices(n_nodes + 2),
        size=record(roots=np.uint32, forks=np.uint32, visited=np.int64, need=np.float64),
    )


@kernel
def gather(
    layout: Layout,
    margin: Margin,
    roots: Int32s,
    region: Region,
    residual: Residual,
    rival: int,
    opponent: int,
) -> bool:
    """Build the residual for a pair of classes. False if even its best leaves fall short."""
    added, subtracted = scores_of(margin, rival, opponent)
    nodes, slots, lead = residual.queue_node, residual.queue_slot, residual.lead
    n_roots, width = 0, margin.values.shape[1]
    for root in roots:
        first = margin.first_score[root]
        if first <= added < first + width or first <= subtracted < first + width:
            nodes[n_roots], slots[n_roots] = root, n_roots
            n_roots += 1

    # Breadth first, writing every outcome and keeping what applies: jumps here are unpredictable.
    head, tail, n_forks, n_leaves = np.uint32(0), np.uint32(n_roots), np.uint32(0), np.uint32(0)
    while head < tail:
        node, slot = nodes[head], slots[head]
        head = np.uint32(head + 1)
        test = layout.test[node]
        sides = region.sides[test] * (not region.dead[node])
        forks = sides == BOTH
        residual.slot[n_forks], residual.test[n_forks], residual.node[n_forks] = slot, test, node
        nodes[n_leaves], slots[n_leaves] = node, slot
        child_slot = n_roots + 2 * n_forks
        nodes[tail] = layout.children[2 * node + (sides == 2)]
        slots[tail] = child_slot if forks else slot
        nodes[tail + 1], slots[tail + 1] = layout.children[2 * node + 1], child_slot + 1
        tail = np.uint32(tail + (sides != 0) + forks)
        n_forks = np.uint32(n_forks + forks)
        n_leaves = np.uint32(n_leaves + (sides == 0))

    grain = 2.0**40 if n_roots else 0.0
    for position in range(n_leaves):
        node = nodes[position]
        if region.dead[node]:
            lead[slots[position]] = DEAD
        else:
            lead[slots[position]] = leaf_lead(margin, node, added, subtracted)
            grain = min(grain, margin.grain[node])
    for fork in range(n_forks - 1, -1, -1):
        left = np.uint32(n_roots + 2 * fork)
        lead[residual.slot[np.uint32(fork)]] = max(lead[left], lead[left + 1])
    best = 0.0
    for root in range(n_roots):
        best += lead[root]

    size = residual.size
    size.roots, size.forks, size.visited = n_roots, n_forks, tail
    size.need = needed_lead(margin, rival, opponent, grain) - (0 if n_roots else 1)
    return bool(best >= size.need)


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
        size=record(columns=np.uint32),
    )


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
    n_columns, n_options = 0, np.uint32(0)
    for column in range(len(point)):
        if not asked[n_tests + column]:
            continue
        asked[n_tests + column] = 0
        first, lowest = n_options, np.int64(layout.first_cell[column])
        wanted = lowest + point[column]
        while not region.open[lowest]:
            lowest += 1
        options.test[first], options.sign[first] = NO_TEST, 0.0
        options.top[first] = layout.first_cell[column + 1] - 1
        n_options = np.uint32(n_options + 1)
        for step in range(layout.first_step[column], layout.first_step[column + 1]):
            test, top = layout.step_test[step], layout.step_cell[step]
            if top < lowest:
                break
            options.test[n_options], options.top[n_options] = test, top
            options.sign[n_options] = layout.step_sign[step]
            n_options = np.uint32(n_options + asked[test])

        chosen, distance = np.int64(first), len(region.open)
        for option in range(first, n_options):
            floor = options.top[option + 1] + 1 if option + 1 < n_options else lowest
            cell = np.int64(options.top[option])
            if floor <= wanted <= cell and region.open[wanted]:
                cell = wanted
            while cell >= floor and not region.open[cell]:
                cell -= 1
            options.cell[option] = max(cell, 0)
            options.barred[option] = 0.0 if cell >= floor else -np.inf
            if cell >= floor and abs(cell - wanted) < distance:
                chosen, distance = np.int64(option), abs(cell - wanted)
        for option in range(first, chosen + 1):
            options.left[options.test[option]] += options.sign[option]
        options.column[n_columns], options.first[n_columns] = column, first
        options.chosen[n_columns] = chosen
        n_columns += 1
    options.first[n_columns] = n_options
    options.size.columns = n_columns
    for fork in range(residual.size.forks):
        asked[residual.test[fork]] = 0
