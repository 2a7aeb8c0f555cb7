"""scikit-learn's decision trees, forests, isolation forests and gradient boosting."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers.cutoffs import cut_where
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    Quotient,
    SetSplits,
    check_size,
    is_arrow,
    set_bits,
)
from suffice.readers.interface import UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.transforms import ColumnTransform, levels_in
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.runtime.scalars import is_missing
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_NODE_FIELDS = (
    "left_child right_child feature threshold impurity n_node_samples weighted_n_node_samples "
    "missing_go_to_left split_kind left_cat_bitset"
)
_NUMERIC, _BITSET, _HASH = 0, 1, 2  # Values of `split_kind`.

_HISTOGRAM_NODE_FIELDS = (
    "value count feature_idx num_threshold missing_go_to_left left right gain depth is_leaf "
    "bin_threshold is_categorical bitset_idx"
)


def read_forest(model: Any, inputs: Inputs) -> Ensemble:
    """The mean of the leaves' class fractions or values, summed in stored order."""
    trees = [member.tree_ for member in getattr(model, "estimators_", [model])]
    splits = _splits_of(trees, _categories_of(model))
    target = inputs.target or 0
    width = trees[0].n_classes[target]
    values = np.concatenate([tree.value[:, target, :width] for tree in trees])
    vote = Vote(values, np.zeros(len(trees), dtype=np.int64), np.zeros(width), CUT)
    transforms = list((dict(enumerate(inputs.transforms)) | _encoded(model, inputs)).values())
    if is_a(model, "RegressorMixin"):
        return Ensemble(splits, vote, transforms, {"predict": Quotient(len(trees))})
    vote = vote._replace(rule=ARGMAX, divisor=float(len(trees)))
    return Ensemble(splits, vote, transforms, averages=True)


def read_isolation_forest(model: Any, inputs: Inputs) -> Ensemble:
    """A row is an outlier, the first class, where the sum of its path lengths is short."""
    trees = [member.tree_ for member in model.estimators_]
    splits = _splits_of(trees, {})
    if trees[0].n_features != model.n_features_in_:
        parts = zip(
            model.estimators_features_, np.split(splits.column, splits.roots[1:]), strict=True
        )
        columns = [np.append(features, LEAF)[column] for features, column in parts]
        splits = replace(splits, column=np.concatenate(columns))
    lengths, expected = internals.isolation_path_lengths(model)

    def decision(sums: Floats) -> Floats:
        ratios = sums / (len(trees) * expected) if expected else np.ones_like(sums)
        return np.asarray(-(2**-ratios) - model.offset_)

    vote = Vote(lengths[:, None], np.zeros(len(trees), dtype=np.int64), np.zeros(1), CUT)
    vote = cut_where(vote, lambda sums: decision(sums) >= 0)
    # `Bands` asks a model with one output for "predict", which here stands for its score.
    return Ensemble(splits, vote, inputs.transforms, {"predict": decision})


def read_gradient_boosting(model: Any, inputs: Inputs) -> Ensemble:
    start = model.init_
    dummy = is_a(start, "DummyClassifier", "DummyRegressor")
    if start != "zero" and not (dummy and start.strategy != "stratified"):
        raise UnreadableError(f"its init, a {type(start).__name__}, varies from row to row")
    base = internals.initial_scores(model, np.zeros((1, model.n_features_in_), np.float32))[0]
    trees = [member.tree_ for member in model.estimators_.ravel()]
    splits = _splits_of(trees, {})
    values = model.learning_rate * np.concatenate([tree.value[:, 0, :] for tree in trees])
    # A margin of exactly 0 goes to the second class.
    return _boosted(model, splits, values, base, inputs.transforms, cut=np.nextafter(0, -1))


def read_histogram_boosting(model: Any, inputs: Inputs) -> Ensemble:
    trees = internals.histogram_trees(model)
    sizes = np.array([len(tree.nodes) for tree in trees])
    check_size(int(sizes.sum()))
    nodes = np.concatenate([tree.nodes for tree in trees])
    require_known("node field", nodes.dtype.names or (), _HISTOGRAM_NODE_FIELDS)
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
    first = _encoded(model, inputs)  # Categorical inputs move to the front.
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
    vote = vote._replace(rule=CUT, cuts=np.array([cut]))
    return Ensemble(splits, vote, transforms, links, scale=1.0 + (model.loss == "exponential"))


def _splits_of(trees: Sequence[Any], categories: Mapping[int, Sequence[Any]]) -> Splits:
    """Inputs are rounded to float32, then compared with a float64 threshold."""
    sizes = np.array([tree.node_count for tree in trees])
    check_size(int(sizes.sum()), trees[0].max_n_classes)
    fields = trees[0].__getstate__()["nodes"].dtype.names
    require_known("node field", fields, _NODE_FIELDS)

    def joined(name: str) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees])

    roots = np.cumsum(sizes) - sizes
    first, left, stated = np.repeat(roots, sizes), joined("children_left"), joined("threshold")
    tests = SetSplits(len(left))
    if "split_kind" in fields:
        for root, tree in zip(roots.tolist(), trees, strict=True):
            for node, codes in _category_tests(tree, categories).items():
                tests.send_left(root + node, codes)
    return Splits(
        roots=roots,
        column=np.where(left < 0, LEAF, joined("feature")),
        left=np.where(left < 0, LEAF, first + left),
        right=np.where(left < 0, LEAF, first + joined("children_right")),
        threshold=float32_cut(stated),
        missing_left=joined("missing_go_to_left").astype(np.bool_),
        stated=stated,
        set_index=tests.index,
        sets=tests.sets,
    )


def _category_tests(tree: Any, categories: Mapping[int, Sequence[Any]]) -> dict[int, ValueSet]:
    """By node, the codes that go left."""
    nodes, tests = tree.__getstate__()["nodes"], {}
    inner, kinds = nodes["left_child"] >= 0, nodes["split_kind"]
    require_known("split_kind", np.unique(kinds[inner]), f"{_NUMERIC} {_BITSET} {_HASH}")
    for node in np.flatnonzero(inner & (kinds != _NUMERIC)).tolist():
        feature, words = nodes["feature"][node], nodes["left_cat_bitset"][node]
        if feature not in categories:
            raise UnreadableError("it splits on categories, but does not hold their encoder")
        hashed = kinds[node] == _HASH
        codes = _odd_hashes(words[0], len(categories[feature])) if hashed else set_bits(words)
        tests[node] = ValueSet.of(codes)
    return tests


def _odd_hashes(seed: np.uint32, n_codes: int) -> list[int]:
    """The codes that a randomised tree sends left, by scikit-learn's `mix_uint32`."""
    mixed = np.arange(n_codes, dtype=np.uint32) ^ seed
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x7FEB352D)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x846CA68B)
    return np.flatnonzero((mixed ^ mixed >> 16) & 1).tolist()


def known_levels(model: Any) -> dict[str | int, tuple[Any, ...]]:
    return {
        position: tuple(level for level in categories if not is_missing(level))
        for position, categories in _categories_of(model).items()
    }


def _categories_of(model: Any) -> dict[int, list[Any]]:
    """For each categorical input, the categories of the model's own encoder, in code order."""
    preprocessor = internals.category_preprocessor(model)
    if preprocessor is None:
        return {}
    positions = np.flatnonzero(model.is_categorical_).tolist()
    known = preprocessor.transformers_[0][1].categories_
    return {position: levels_in(each) for position, each in zip(positions, known, strict=True)}


def _encoded(model: Any, inputs: Inputs) -> dict[int, ColumnTransform]:
    """The categorical inputs. None has a code of its own; an unseen category counts as missing."""
    transforms = {}
    for position, categories in _categories_of(model).items():
        transform = inputs.transforms[position]
        if is_arrow(inputs.sample) and transform.levels is not None:
            transform = replace(transform, blank=None)
        codes = [
            np.nan if level is not None and is_missing(level) else float(code)
            for code, level in enumerate(categories)
        ]
        transforms[position] = transform.looked_up(categories, codes, np.nan)
    return transforms
