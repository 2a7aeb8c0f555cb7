"""Rewrites tests on an estimator's inputs as tests on the user's columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.readers.preimages import Preimages
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Bools, Ints
from suffice.runtime.threads import blocks
from suffice.schema.valueset import ValueSet

_RUNS_PER_BLOCK = 2_000_000


def pull_back(splits: Splits, transforms: Sequence[ColumnTransform]) -> Splits:
    """The same trees, with `column` naming the user's column in place of the input.

    Nodes keep their numbers. A test that is still a threshold stays one, in the column's units,
    with its children swapped if the input falls as the column rises.
    """
    columns = np.array([*(transform.column for transform in transforms), LEAF])
    if all(transform.is_direct for transform in transforms):
        return replace(splits, column=columns[splits.column])
    rewriter = _Rewriter(splits)
    inner = np.flatnonzero(splits.column != LEAF)
    inner = inner[np.argsort(splits.column[inner], kind="stable")]
    starts = np.searchsorted(splits.column[inner], np.arange(1, len(transforms)))
    for transform, nodes in zip(transforms, np.split(inner, starts), strict=True):
        if len(nodes) and not transform.is_direct:
            plain = splits.set_index[nodes] == NO_SET
            rewriter.rewrite_thresholds(transform, nodes[plain])
            rewriter.rewrite_sets(transform, nodes[~plain])
    sets = [*splits.sets, *rewriter.added]
    return replace(rewriter.new, column=columns[splits.column], sets=sets)


class _Rewriter:
    def __init__(self, old: Splits) -> None:
        fields = ("left", "right", "threshold", "missing_left", "stated", "set_index")
        self.old = old
        self.new = replace(old, **{name: getattr(old, name).copy() for name in fields})
        self.added: dict[ValueSet, int] = {}
        """The new sets, numbered after the old ones."""

    def rewrite_thresholds(self, transform: ColumnTransform, nodes: Ints) -> None:
        thresholds, rank = np.unique(self.old.threshold[nodes], return_inverse=True)
        keys, tests = np.unique(2 * rank + self.old.missing_left[nodes], return_inverse=True)
        pieces = transform.monotone_around(thresholds).pieces
        for block in blocks(len(keys), max(1, _RUNS_PER_BLOCK // len(pieces.highs))):
            wanted, missing = thresholds[keys[block] // 2], keys[block] % 2 == 1
            left = pieces.at_most(wanted, missing)
            if not np.isnan(transform.at_missing):
                missing = transform.at_missing <= wanted
            here = (block.start <= tests) & (tests < block.stop)
            self._rewrite(transform, nodes[here], tests[here] - block.start, left, missing)

    def rewrite_sets(self, transform: ColumnTransform, nodes: Ints) -> None:
        distinct: dict[ValueSet, int] = {}
        tests = [distinct.setdefault(self.old.left_values(n), len(distinct)) for n in nodes]
        if tests:
            missing = np.array([values.has(transform.at_missing) for values in distinct])
            left = transform.preimages(list(distinct))
            self._rewrite(transform, nodes, np.array(tests), left, missing)

    def _rewrite(
        self, transform: ColumnTransform, nodes: Ints, tests: Ints, left: Preimages, missing: Bools
    ) -> None:
        """Gives each node its test, of which `left` and `missing` tell what goes left."""
        old, new = self.old, self.new
        flips = left.passes[:, :-1] != left.passes[:, 1:]
        is_threshold = (flips.sum(axis=1) <= 1) & (transform.source.kind != "category")
        set_index = np.full(len(missing), NO_SET)
        for test in np.flatnonzero(~is_threshold).tolist():
            values = left.values(test, missing=False)
            set_index[test] = self.added.setdefault(values, len(old.sets) + len(self.added))
        swapped = (is_threshold & ~left.passes[:, 0])[tests]
        first_flip = np.where(flips, left.tops[:, :-1], np.inf).min(axis=1, initial=np.inf)[tests]
        new.set_index[nodes] = set_index[tests]
        new.missing_left[nodes] = missing[tests] != swapped
        new.left[nodes] = np.where(swapped, old.right[nodes], old.left[nodes])
        new.right[nodes] = np.where(swapped, old.left[nodes], old.right[nodes])
        new.threshold[nodes] = first_flip
        # A threshold that the pipeline leaves in place keeps the model's own, shorter, figure.
        in_place = (first_flip == transform.source.floor(old.threshold[nodes])) & ~swapped
        in_place &= old.set_index[nodes] == NO_SET
        new.stated[nodes] = np.where(in_place, old.stated[nodes], first_flip)
