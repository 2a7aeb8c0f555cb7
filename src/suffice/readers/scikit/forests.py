"""scikit-learn's decision trees and forests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import ARGMAX, Vote
from suffice.readers.feeds import Feed
from suffice.readers.lowering import lower
from suffice.schema.floats import float32_cut


def read_forest(model: Any, feeds: Sequence[Feed], n_columns: int) -> Trees:
    """The mean of the leaves' class fractions, summed in stored order."""
    trees = [member.tree_ for member in getattr(model, "estimators_", [model])]
    vote = Vote(
        values=np.concatenate([tree.value[:, 0, :] for tree in trees]),
        first_score=np.zeros(len(trees), dtype=np.int64),
        base=np.zeros(len(model.classes_)),
        rule=ARGMAX,
        divisor=float(len(trees)),
    )
    splits = Splits.concatenate([splits_of(tree) for tree in trees])
    return Trees(lower(splits, [feed.numeric() for feed in feeds]), vote, n_columns)


def splits_of(tree: Any) -> Splits:
    """Inputs are rounded to float32, then compared with a float64 threshold."""
    return Splits(
        roots=np.zeros(1, dtype=np.int64),
        column=np.where(tree.children_left < 0, LEAF, tree.feature),
        left=tree.children_left,
        right=tree.children_right,
        threshold=float32_cut(tree.threshold),
        missing_left=tree.missing_go_to_left.astype(np.bool_),
        stated=tree.threshold,
        set_index=np.full(tree.node_count, NO_SET),
    )
