"""Two sums of trees as one ensemble with two scores, in which what they share cancels.

A bound that takes each tree by itself is of no use for a difference, unless a leaf holds the values
of both sums. So the two trees of a pair are walked in step for as long as they make the same tests.
Where they part, the first goes on alone, and a second copy of the way there takes the other.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suffice.engines.base import ColumnTypes
from suffice.engines.trees.bounds import weighted_sum
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import ARGMAX, Vote
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.table import Schema
from suffice.schema.valueset import Box

MOST_NODES = 1_000_000


class Summand(NamedTuple):
    """`weights @ trees.scores`, on some columns of a longer row."""

    trees: Trees
    weights: Floats
    columns: Ints

    @property
    def leaves(self) -> Floats:
        values = weighted_sum(self.trees, self.weights)[0].vote.values[:, 0]
        return np.where(self.trees.splits.column == LEAF, values, 0.0)

    @property
    def error(self) -> float:
        """How far the library's rounding can take it from the sum of its leaves."""
        return float(np.abs(self.weights).sum()) * self.trees.rounding_error


def paired(first: Summand, second: Summand, schema: Schema, box: Box) -> Trees | None:
    """In the box, its scores are the two sums. None if it would have over `MOST_NODES`."""
    sources = [
        replace(s.trees.splits, column=np.append(s.columns, LEAF)[s.trees.splits.column])
        for s in (first, second)
    ]
    both = Splits.concatenate([*sources, _lone_leaf()])
    zero = len(both.column) - 1
    worth = np.concatenate([first.leaves, second.leaves, [0.0]])
    tests = _test_numbers(both, first.trees is second.trees, schema, box)

    count = max(first.trees.n_trees, second.trees.n_trees)
    a, b = np.full((2, count), zero)
    a[: first.trees.n_trees], b[: second.trees.n_trees] = np.split(
        both.roots[:-1], [first.trees.n_trees]
    )
    # `copy` marks the second copy until it parts, and `behind` a second tree that owes a test.
    a, b, tree = np.tile(a, 2), np.tile(b, 2), np.arange(2 * count)
    copy, behind, levels, size = tree >= count, np.zeros(2 * count, np.bool_), [], 0
    while len(tree):
        inner = (both.column[a] != LEAF) & (both.column[b] != LEAF)
        same = inner & (tests[a] == tests[b]) & ~behind
        apart, over = inner & ~same & ~behind, copy & ~inner & ~behind
        a, b = np.where(apart & copy | over, zero, a), np.where(apart & ~copy | over, zero, b)
        together, copy = same & (both.column[a] == both.column[b]), copy & ~apart
        moves_a = (both.column[a] != LEAF) & ~behind
        moves_b = (both.column[b] != LEAF) & (~moves_a | together)
        forks = moves_a | moves_b
        size += len(tree)
        if size > MOST_NODES:
            return None
        left = np.where(forks, size + np.cumsum(forks) - 1, LEAF)
        right = np.where(forks, left + forks.sum(), LEAF)
        levels.append((tree, np.where(moves_a, a, b), left, right, worth[a], worth[b]))
        a, b = (
            np.concatenate(
                [np.where(moves, side[at], at)[forks] for side in (both.left, both.right)]
            )
            for at, moves in ((a, moves_a), (b, moves_b))
        )
        tree, copy, behind = (np.tile(x[forks], 2) for x in (tree, copy, same & ~together))

    tree, source, left, right, *values = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(tree, kind="stable")
    numbers, source = np.append(np.argsort(order), LEAF), source[order]
    splits = Splits(
        roots=numbers[: 2 * count],
        column=both.column[source],
        left=numbers[left[order]],
        right=numbers[right[order]],
        threshold=both.threshold[source],
        missing_left=both.missing_left[source],
        stated=both.stated[source],
        set_index=both.set_index[source],
        sets=both.sets,
    )
    base = np.array([s.weights @ s.trees.vote.base for s in (first, second)])
    splits, leaves = contracted(splits, np.column_stack(values)[order])
    return Trees(splits, Vote(leaves, np.zeros(2 * count, np.int64), base, ARGMAX), len(box))


def contracted(splits: Splits, values: Floats) -> tuple[Splits, Floats]:
    """With one leaf in place of each subtree whose leaves are all equal."""
    column, values = splits.column.copy(), values.copy()
    for level in reversed(splits.inner_levels()):
        left, right = splits.left[level], splits.right[level]
        equal = (column[left] == LEAF) & (column[right] == LEAF)
        equal &= (values[left] == values[right]).all(axis=1)
        column[level[equal]], values[level[equal]] = LEAF, values[left[equal]]
    left, right = (np.where(column == LEAF, LEAF, side) for side in (splits.left, splits.right))
    kept, nodes = replace(splits, column=column, left=left, right=right).reachable()
    return kept, values[nodes]


def _lone_leaf() -> Splits:
    leaf, zero = np.array([LEAF]), np.zeros(1)
    return Splits(np.array([0]), leaf, leaf, leaf, zero, zero > 0, zero, np.array([NO_SET]))


def _test_numbers(both: Splits, is_copy: bool, schema: Schema, box: Box) -> Ints:
    """Equal for the nodes whose tests part the box alike. A column and its copy count as one."""
    column = both.column
    if is_copy:
        column = np.append(np.tile(column[: len(column) // 2], 2), LEAF)
    distinct = {values.spans: number for number, values in enumerate(both.sets)}
    sets = np.array([*(distinct[values.spans] for values in both.sets), NO_SET])[both.set_index]
    threshold = np.where(sets == NO_SET, ColumnTypes(schema).floor(both.threshold, column), 0.0)
    missing_left = both.missing_left & np.array([values.missing for values in box])[column]
    numbers = np.zeros(len(column), np.int64)
    for part in (threshold, column, sets, missing_left):
        found, codes = np.unique(part, return_inverse=True)
        numbers = np.unique(numbers * len(found) + codes, return_inverse=True)[1]
    return numbers
