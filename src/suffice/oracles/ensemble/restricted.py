"""The ensemble restricted to a region: what is left of its trees, packed for quick passes."""

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import Indices, Record, SplitLayout, indices, record, unsigned
from suffice.oracles.ensemble.margin import ScaledVote, leaf_margin, needed_margin, scores_of
from suffice.oracles.ensemble.region import BOTH, Subgrid
from suffice.runtime.arrays import Floats
from suffice.runtime.jit import by_reference, kernel

DEAD = -(2.0**40)
"""The margin of a dead node: finite, but more than all other trees can make up for."""

_SIZE = record(
    roots=np.uint32, forks=np.uint32, leaves=np.uint32, visited=np.int64, need=np.float64
)


@by_reference
class Restricted(NamedTuple):
    """The forks are the nodes whose test the region leaves open; parents come first.

    A slot holds a fork or a leaf. Roots take the first slots, then the children of each fork.
    """

    slot: Indices
    """For each fork, as are the next two."""
    test: Indices
    node: Indices
    margin: Floats
    """For each slot, the greatest margin of a leaf under it."""
    leaf_node: Indices
    """For each leaf, as is the next. The nodes still to visit queue up behind them."""
    leaf_slot: Indices
    size: Record


def new_restricted(layout: SplitLayout) -> Restricted:
    n_nodes = len(layout.test)
    return Restricted(
        slot=indices(n_nodes // 2 + 1),
        test=indices(n_nodes // 2 + 1),
        node=indices(n_nodes // 2 + 1),
        margin=np.empty(n_nodes),
        leaf_node=indices(n_nodes + 2),
        leaf_slot=indices(n_nodes + 2),
        size=_SIZE.copy(),
    )


@kernel
def restrict_trees(
    layout: SplitLayout,
    scaled: ScaledVote,
    region: Subgrid,
    restricted: Restricted,
    rival: int,
    opponent: int,
) -> bool:
    """Fill `restricted` for a pair of classes. False if even its best leaves fall short."""
    added, subtracted = scores_of(scaled, rival, opponent)
    nodes, slots, margin = restricted.leaf_node, restricted.leaf_slot, restricted.margin
    n_roots, width = 0, scaled.values.shape[1]
    for root in layout.roots:
        first = scaled.first_score[root]
        if first <= added < first + width or first <= subtracted < first + width:
            nodes[n_roots], slots[n_roots] = root, n_roots
            n_roots += 1

    # Breadth first, writing every case and keeping what applies: jumps here are unpredictable.
    head, tail, n_forks, n_leaves = unsigned(0), unsigned(n_roots), unsigned(0), unsigned(0)
    while head < tail:
        node, slot = nodes[head], slots[head]
        head = unsigned(head + 1)
        test = layout.test[node]
        sides = region.sides[test] * (not region.dead[node])
        forks = sides == BOTH
        restricted.slot[n_forks], restricted.node[n_forks] = slot, node
        restricted.test[n_forks] = test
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
            margin[slots[position]] = DEAD
        else:
            margin[slots[position]] = leaf_margin(scaled, node, added, subtracted)
            grain = min(grain, scaled.grain[node])
    for fork in range(n_forks - 1, -1, -1):
        left = unsigned(n_roots + 2 * fork)
        margin[restricted.slot[unsigned(fork)]] = max(margin[left], margin[left + 1])
    best = 0.0
    for root in range(n_roots):
        best += margin[root]

    size = restricted.size
    size.roots, size.forks, size.leaves, size.visited = n_roots, n_forks, n_leaves, tail
    size.need = needed_margin(scaled, rival, opponent, grain) - (0 if n_roots else 1)
    return bool(best >= size.need)
