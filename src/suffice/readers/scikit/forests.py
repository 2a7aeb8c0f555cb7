"""scikit-learn's decision trees and forests, isolation forests included."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers.cuts import cut_where
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    Quotient,
    SetSplits,
    check_size,
    set_bits,
)
from suffice.readers.interface import UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.scikit.categories import categories_of, encoded
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_NODE_FIELDS = (
    "left_child right_child feature threshold impurity n_node_samples weighted_n_node_samples "
    "missing_go_to_left split_kind left_cat_bitset"
)
_NUMERIC, _BITSET, _HASH = 0, 1, 2  # Values of `split_kind`.


def read_forest(model: Any, inputs: Inputs) -> Ensemble:
    """The mean of the leaves' class fractions or values, summed in stored order."""
    trees = [member.tree_ for member in getattr(model, "estimators_", [model])]
    splits = splits_of(trees, categories_of(model))
    values = np.concatenate([tree.value[:, 0, :] for tree in trees])
    vote = Vote(values, np.zeros(len(trees), dtype=np.int64), np.zeros(values.shape[1]), CUT)
    transforms = list((dict(enumerate(inputs.transforms)) | encoded(model, inputs)).values())
    if is_a(model, "RegressorMixin"):
        return Ensemble(splits, vote, transforms, {"predict": Quotient(len(trees))})
    vote = vote._replace(rule=ARGMAX, divisor=float(len(trees)))
    return Ensemble(splits, vote, transforms, averages=True)


def read_isolation_forest(model: Any, inputs: Inputs) -> Ensemble:
    """A row is an outlier, the first class, where the sum of its path lengths is short."""
    trees = [member.tree_ for member in model.estimators_]
    splits = splits_of(trees, {})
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


def splits_of(trees: Sequence[Any], categories: Mapping[int, Sequence[Any]]) -> Splits:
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
