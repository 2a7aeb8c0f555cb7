"""scikit-learn's gradient boosting, of the classic and of the histogram kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers.ensemble import Ensemble, Inputs, Quotient, SetSplits, check_size, set_bits
from suffice.readers.interface import UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.scikit.categories import encoded
from suffice.readers.scikit.forests import splits_of
from suffice.readers.transforms import ColumnTransform
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.schema.valueset import ValueSet

_NODE_FIELDS = (
    "value count feature_idx num_threshold missing_go_to_left left right gain depth is_leaf "
    "bin_threshold is_categorical bitset_idx"
)


def read_gradient_boosting(model: Any, inputs: Inputs) -> Ensemble:
    start = model.init_
    dummy = is_a(start, "DummyClassifier", "DummyRegressor")
    if start != "zero" and not (dummy and start.strategy != "stratified"):
        raise UnreadableError(f"its init, a {type(start).__name__}, varies from row to row")
    base = internals.initial_scores(model, np.zeros((1, model.n_features_in_), np.float32))[0]
    trees = [member.tree_ for member in model.estimators_.ravel()]
    splits = splits_of(trees, {})
    values = model.learning_rate * np.concatenate([tree.value[:, 0, :] for tree in trees])
    # A margin of exactly 0 goes to the second class.
    return _boosted(model, splits, values, base, inputs.transforms, cut=np.nextafter(0, -1))


def read_histogram_boosting(model: Any, inputs: Inputs) -> Ensemble:
    trees = internals.histogram_trees(model)
    sizes = np.array([len(tree.nodes) for tree in trees])
    check_size(int(sizes.sum()))
    nodes = np.concatenate([tree.nodes for tree in trees])
    require_known("node field", nodes.dtype.names or (), _NODE_FIELDS)
    roots, tree_of = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(trees)), sizes)
    leaf = nodes["is_leaf"] > 0
    tests = SetSplits(len(nodes))
    for node in np.flatnonzero(~leaf & (nodes["is_categorical"] > 0)).tolist():
        bitset = trees[tree_of[node]].raw_left_cat_bitsets[nodes["bitset_idx"][node]]
        tests.send_left(node, ValueSet.of(set_bits(bitset)))
    threshold = np.ascontiguousarray(nodes["num_threshold"])
    splits = Splits(
        roots=roots,
        column=np.where(leaf, LEAF, nodes["feature_idx"].astype(np.int64)),
        left=np.where(leaf, LEAF, roots[tree_of] + nodes["left"]),
        right=np.where(leaf, LEAF, roots[tree_of] + nodes["right"]),
        threshold=threshold,
        missing_left=nodes["missing_go_to_left"] > 0,
        stated=threshold,
        set_index=tests.index,
        sets=tests.sets,
    )
    values, base = nodes["value"][:, None].copy(), internals.histogram_baseline(model)
    first = encoded(model, inputs)  # Categorical inputs move to the front.
    rest = [transform for j, transform in enumerate(inputs.transforms) if j not in first]
    return _boosted(model, splits, values, base, [*first.values(), *rest], cut=0.0)


def _boosted(
    model: Any,
    splits: Splits,
    values: Floats,
    base: Floats,
    transforms: Sequence[ColumnTransform],
    cut: float,
) -> Ensemble:
    """Each iteration has a tree for each score."""
    first_score = np.arange(len(splits.roots)) % len(base)
    vote = Vote(values, first_score, np.array(base, dtype=np.float64), ARGMAX)
    if len(base) > 1:
        return Ensemble(splits, vote, transforms)
    if is_a(model, "RegressorMixin"):
        link = internals.loss_link(model)
        predict = Quotient() if is_a(link, "IdentityLink") else link.inverse
        return Ensemble(splits, vote._replace(rule=CUT), transforms, {"predict": predict})
    links = {"predict_proba": internals.probability_link(model), "decision_function": np.asarray}
    return Ensemble(splits, vote._replace(rule=CUT, cuts=np.array([cut])), transforms, links)
