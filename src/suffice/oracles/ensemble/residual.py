"""What is left of the trees inside a region, packed for quick passes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import Indices, Layout, Record, indices, record, unsigned
from suffice.oracles.ensemble.margin import Margin, leaf_lead, needed_lead, scores_of
from suffice.oracles.ensemble.region import BOTH, Region
from suffice.runtime.arrays import Floats
from suffice.runtime.jit import kernel

DEAD = -(2.0**40)
"""The lead of a dead node: finite, but more than all other trees can make up for."""

_SIZE = record(
    roots=np.uint32, forks=np.uint32, leaves=np.uint32, visited=np.int64, need=np.float64
)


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
    """Scratch, which ends up starting with the leaves; the next has their slots."""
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
        size=_SIZE.copy(),
    )


@kernel
def gather(
    layout: Layout,
    margin: Margin,
    region: Region,
    residual: Residual,
    rival: int,
    opponent: int,
) -> bool:
    """Build the residual for a pair of classes. False if even its best leaves fall short."""
    added, subtracted = scores_of(margin, rival, opponent)
    nodes, slots, lead = residual.queue_node, residual.queue_slot, residual.lead
    n_roots, width = 0, margin.values.shape[1]
    for root in layout.roots:
        first = margin.first_score[root]
        if first <= added < first + width or first <= subtracted < first + width:
            nodes[n_roots], slots[n_roots] = root, n_roots
            n_roots += 1

    # Breadth first, writing every outcome and keeping what applies: jumps here are unpredictable.
    head, tail, n_forks, n_leaves = unsigned(0), unsigned(n_roots), unsigned(0), unsigned(0)
    while head < tail:
        node, slot = nodes[head], slots[head]
        head = unsigned(head + 1)
        test = layout.test[node]
        sides = region.sides[test] * (not region.dead[node])
        forks = sides == BOTH
        residual.slot[n_forks], residual.test[n_forks], residual.node[n_forks] = slot, test, node
        nodes[n_leaves], slots[n_leaves] = node, slot
        child_slot = n_roots + 2 * n_forks
        nodes[tail] = layout.children[2 * node + (sides == 2)]
        slots[tail] = child_slot if forks else slot
        nodes[tail + 1], slots[tail + 1] = layout.children[2 * node + 1], child_slot + 1
        tail = unsigned(tail + (sides != 0) + forks)
        n_forks = unsigned(n_forks + forks)
        n_leaves = unsigned(n_leaves + (sides == 0))

    grain = 2.0**40 if n_roots else 0.0
    for position in range(n_leaves):
        node = nodes[position]
        if region.dead[node]:
            lead[slots[position]] = DEAD
        else:
            lead[slots[position]] = leaf_lead(margin, node, added, subtracted)
            grain = min(grain, margin.grain[node])
    for fork in range(n_forks - 1, -1, -1):
        left = unsigned(n_roots + 2 * fork)
        lead[residual.slot[unsigned(fork)]] = max(lead[left], lead[left + 1])
    best = 0.0
    for root in range(n_roots):
        best += lead[root]

    size = residual.size
    size.roots, size.forks, size.leaves, size.visited = n_roots, n_forks, n_leaves, tail
    size.need = needed_lead(margin, rival, opponent, grain) - (0 if n_roots else 1)
    return bool(best >= size.need)
