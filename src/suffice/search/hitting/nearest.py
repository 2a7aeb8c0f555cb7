"""Distances between families of sets. Two sets are as far apart as their symmetric difference."""

from collections import deque

import numpy as np

from suffice.runtime.arrays import Ints, Words
from suffice.runtime.bitsets import BitsetMatrix
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import inlined, kernel
from suffice.runtime.progress import Progress
from suffice.runtime.threads import blocks
from suffice.search.hitting.families import HittingSets, ListedSets, SetFamily
from suffice.search.hitting.maxsat import WeightedFormula
from suffice.search.hitting.zdd import EMPTY_SET, NOTHING, ZDD

MAX_PAIRS = 2_000_000
"""How many pairs of nodes a walk over two ZDDs may visit."""
_WORDS_PER_CALL = 4_000_000
_PAIRS_PER_CHECK = 4096
_ZDD_SHARE = 0.5


def least_distance(a: SetFamily, b: SetFamily, deadline: Deadline) -> int:
    """The least distance between a set of each. Neither is empty, and neither need be listed."""
    if isinstance(a, ListedSets) and isinstance(b, ListedSets):
        return int(min(part.min() for part in _nearest_by_block(a.sets, b.sets, deadline)))
    zdds = _aligned(a, b, deadline.share(_ZDD_SHARE))
    walked = None if zdds is None else _walk(*zdds, deadline)
    return _solve(a, b, deadline) if walked is None else walked


def hausdorff_distance(a: BitsetMatrix, b: BitsetMatrix, deadline: Deadline) -> int:
    """The furthest that a set of either is from the nearest set of the other."""
    parts = [*_nearest_by_block(a, b, deadline), *_nearest_by_block(b, a, deadline)]
    return int(max(part.max() for part in parts))


def mean_distance(a: SetFamily, b: SetFamily, deadline: Deadline) -> float:
    """The mean over all pairs of a set of each. It needs only how often each unit occurs."""
    n_a, n_b = a.count(deadline), b.count(deadline)
    counts = zip(a.unit_counts(deadline), b.unit_counts(deadline), strict=True)
    return sum(in_a * (n_b - in_b) + in_b * (n_a - in_a) for in_a, in_b in counts) / (n_a * n_b)


def _nearest_by_block(a: BitsetMatrix, b: BitsetMatrix, deadline: Deadline) -> list[Ints]:
    """For each set of `a`, its distance from the nearest set of `b`."""
    support = np.union1d(a.support, b.support)
    ours, theirs = a.over(support), b.over(support)
    parts = []
    with Progress("Comparing reasons", len(ours)) as progress:
        for block in blocks(len(ours), _WORDS_PER_CALL // theirs.size + 1):
            if block.start:
                deadline.check()
            parts.append(_nearest(ours[block], theirs))
            progress.advance(len(parts[-1]))
    return parts


@kernel
def _nearest(ours: Words, theirs: Words) -> Ints:
    nearest = np.full(len(ours), 64 * ours.shape[1], dtype=np.int64)
    for row in range(len(ours)):
        for other in range(len(theirs)):
            distance = 0
            for word in range(ours.shape[1]):
                distance += _bit_count(ours[row, word] ^ theirs[other, word])
            nearest[row] = min(nearest[row], distance)
            if distance == 0:
                break
    return nearest


@inlined
def _bit_count(word: np.uint64) -> int:
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


def _aligned(a: SetFamily, b: SetFamily, deadline: Deadline) -> tuple[ZDD, ZDD] | None:
    """ZDDs of both whose levels mean the same, if they can be had."""
    if not isinstance(a, HittingSets):
        a, b = b, a
    if not isinstance(a, HittingSets) or (ours := a.zdd(deadline)) is None:
        return None
    if isinstance(b, ListedSets):
        others = sorted(set(b.sets.support.tolist()).difference(ours.order))
        return ours, ZDD.of(b.sets, [*ours.order, *others])
    if isinstance(b, HittingSets) and b.family.order == ours.order:
        theirs = b.zdd(deadline)
        return None if theirs is None else (ours, theirs)
    return None


def _walk(a: ZDD, b: ZDD, deadline: Deadline) -> int | None:
    """The shortest way down both at once; a step costs 1 if just one of them takes its unit."""
    ours, theirs = a.nodes.tolist(), b.nodes.tolist()
    waiting, seen = deque([(0, a.root, b.root)]), set[tuple[int, int]]()
    while len(seen) < MAX_PAIRS:
        distance, node, other = waiting.popleft()
        if node == other == EMPTY_SET:
            return distance
        if (node, other) in seen:
            continue
        seen.add((node, other))
        if len(seen) % _PAIRS_PER_CHECK == 0:
            deadline.check()
        level = min(ours[node][0], theirs[other][0])
        children = ours[node][1:] if ours[node][0] == level else (node, NOTHING)
        others = theirs[other][1:] if theirs[other][0] == level else (other, NOTHING)
        for taken, child in enumerate(children):
            if child != NOTHING and others[taken] != NOTHING:
                waiting.appendleft((distance, child, others[taken]))
            if child != NOTHING and others[not taken] != NOTHING:
                waiting.append((distance + 1, child, others[not taken]))
    return None


def _solve(a: SetFamily, b: SetFamily, deadline: Deadline) -> int:
    """By MaxSAT: each side's own weights come first, and agreement between them breaks ties."""
    formula = WeightedFormula()
    ours, theirs = a.encode(formula, a.size + 1), b.encode(formula, a.size + 1)
    for unit in sorted(ours.keys() | theirs.keys()):
        differs = formula.variable()
        formula.gains[differs] = -1
        for one, other in ((ours, theirs), (theirs, ours)):
            if unit in one:
                in_other = [other[unit]] if unit in other else []
                formula.hard.append([differs, -one[unit], *in_other])
    first, second = next(formula.optima([ours, theirs], deadline))
    return len(first ^ second)
