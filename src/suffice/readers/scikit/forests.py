"""scikit-learn's decision trees and forests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.vote import ARGMAX, Vote
from suffice.readers.ensemble import Ensemble, Inputs, check_size
from suffice.schema.floats import float32_cut


def read_forest(model: Any, inputs: Inputs) -> Ensemble:
    """The mean of the leaves' class fractions, summed in stored order."""
    trees = [member.tree_ for member in getattr(model, "estimators_", [model])]
    splits = splits_of(trees)
    vote = Vote(
        values=np.concatenate([tree.value[:, 0, :] for tree in trees]),
        first_score=np.zeros(len(trees), dtype=np.int64),
        base=np.zeros(len(model.classes_)),
        rule=ARGMAX,
        divisor=float(len(trees)),
    )
    return Ensemble(splits, vote, inputs.feeds, averages=True)


def splits_of(trees: Sequence[Any]) -> Splits:
    """Inputs are rounded to float32, then compared with a float64 threshold."""
    sizes = np.array([tree.node_count for tree in trees])
    check_size(int(sizes.sum()), trees[0].max_n_classes)

    def joined(name: str) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees])

    roots = np.cumsum(sizes) - sizes
    first, left, stated = np.repeat(roots, sizes), joined("children_left"), joined("threshold")
    return Splits(
        roots=roots,
        column=np.where(left < 0, LEAF, joined("feature")),
        left=np.where(left < 0, LEAF, first + left),
        right=np.where(left < 0, LEAF, first + joined("children_right")),
        threshold=float32_cut(stated),
        missing_left=joined("missing_go_to_left").astype(np.bool_),
        stated=stated,
        set_index=np.full(len(left), NO_SET),
    )
