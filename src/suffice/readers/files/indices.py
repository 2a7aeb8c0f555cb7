"""Checks the indices in loaded trees, which compiled code follows without looking.

A bad index would crash or hang the process at the first `predict`. Each check raises ValueError.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suffice.readers.files import ubjson
from suffice.readers.interface import is_a, library_of

_BITSET_WORDS = 8


def check_within(model: Any) -> None:
    """Check every tree that a loaded object holds, however deep."""
    for part in _parts(model):
        library = library_of(part)
        if is_a(part, "Tree"):
            _check_scikit_tree(part)
        elif is_a(part, "BaseGradientBoosting") and hasattr(part, "estimators_"):
            _check_gradient_boosting(part)
        elif is_a(part, "BaseHistGradientBoosting") and hasattr(part, "_predictors"):
            _check_histogram_boosting(part)
        elif is_a(part, "Booster") and library == "xgboost":
            check_xgboost(ubjson.parse(bytes(part.save_raw("ubj"))))
        elif is_a(part, "Booster") and library == "lightgbm":
            check_lightgbm(part.model_to_string(num_iteration=-1))
        if is_a(part, "BaseDecisionTree") and hasattr(part, "tree_"):
            _check_range(part.tree_.feature[part.tree_.children_left != -1], part.n_features_in_)


def check_xgboost(saved: Mapping[str, Any]) -> None:
    learner = saved["learner"]
    sizes = learner["learner_model_param"]
    booster = learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    _check_range(model.get("tree_info", []), outputs, "class")
    for tree in model.get("trees", []):
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        splits = left != -1
        _check_children(left[splits], right[splits], len(left))
        _check_range(np.array(tree["split_indices"])[splits], int(sizes["num_feature"]))
        _check_range(tree["parents"][1:], len(left), "node")


def check_lightgbm(text: str) -> None:
    trees, end, _ = text.partition("\nend of trees")
    if not end:
        raise ValueError("it stops before the end of its trees")
    header, *blocks = re.split(r"\n(?=Tree=)", trees)
    settings = _fields(header)
    # LightGBM jumps to each tree by these sizes, and aborts the process if it lands elsewhere.
    sizes = [int(size) for size in settings.get("tree_sizes", "").split()]
    if sizes and sizes != [len(block) + 1 for block in blocks]:
        raise ValueError("its trees are not of the sizes that it records")
    for tree in map(_fields, blocks):
        n_splits = int(tree["num_leaves"]) - 1
        left, right, columns, kinds = (
            np.array(tree[key].split(), dtype=np.int64)
            for key in ("left_child", "right_child", "split_feature", "decision_type")
        )
        if {len(left), len(right), len(columns), len(kinds)} != {n_splits}:
            raise ValueError("a tree has another number of nodes than it records")
        # Leaf i is stored as ~i. Here the leaves are numbered after the splits.
        left, right = (np.where(side < 0, n_splits + ~side, side) for side in (left, right))
        _check_children(left, right, 2 * n_splits + 1)
        _check_range(columns, int(settings["max_feature_idx"]) + 1)
        bitsets = np.array(tree["threshold"].split(), dtype=float)[kinds & 1 == 1]
        _check_range(bitsets, int(tree["num_cat"]), "category set")


def _fields(block: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in block.splitlines() if "=" in line)


def _parts(model: Any) -> Iterator[Any]:
    waiting, seen = [model], {}
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, (str, bytes, int, float, type)):
            continue
        seen[id(part)] = part
        yield part
        if isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, (list, tuple, set)):
            waiting += part
        elif isinstance(part, np.ndarray) and part.dtype == object:
            waiting += part.ravel().tolist()
        waiting += getattr(part, "__dict__", {}).values()


def _check_scikit_tree(tree: Any) -> None:
    if not 0 < tree.node_count <= tree.capacity:
        raise ValueError("a tree has another number of nodes than it records")
    splits = tree.children_left != -1
    _check_children(tree.children_left[splits], tree.children_right[splits], tree.node_count)
    _check_range(tree.feature[splits], tree.n_features)


def _check_gradient_boosting(model: Any) -> None:
    """Its own loop walks the trees, past the checks that each would make of its input."""
    n_scores = 1 if len(getattr(model, "classes_", ())) <= 2 else len(model.classes_)
    if model.estimators_.shape[1] != n_scores:
        raise ValueError("it has another number of trees in a round than it has scores")
    for member in model.estimators_.ravel():
        if not is_a(member.tree_, "Tree") or member.tree_.n_features != model.n_features_in_:
            raise ValueError("a tree has other columns than its ensemble")


def _check_histogram_boosting(model: Any) -> None:
    for tree in (tree for trees in model._predictors for tree in trees):
        splits = tree.nodes[tree.nodes["is_leaf"] == 0]
        _check_children(splits["left"], splits["right"], len(tree.nodes))
        _check_range(splits["feature_idx"], model.n_features_in_)
        sets = splits[splits["is_categorical"] != 0]
        if len(sets):
            bitsets = tree.raw_left_cat_bitsets
            _check_range(sets["bitset_idx"], len(bitsets), "category set")
            categorical = model._bin_mapper.is_categorical_[sets["feature_idx"]]
            if bitsets.shape[1] != _BITSET_WORDS or not categorical.all():
                raise ValueError("a tree has a malformed set of categories")


def _check_children(left: ArrayLike, right: ArrayLike, n_nodes: int) -> None:
    """If no node has two parents and the root has none, every walk from the root ends."""
    children = np.concatenate([left, right]).astype(np.int64)
    _check_range(children, n_nodes, "node")
    if not n_nodes or (children == 0).any() or len(np.unique(children)) < len(children):
        raise ValueError("the nodes of a tree do not form a tree")


def _check_range(indices: ArrayLike, count: int, what: str = "column") -> None:
    values = np.asarray(indices)
    outside = values[~((values >= 0) & (values < count))]
    if len(outside):
        raise ValueError(f"a tree refers to {what} {outside[0]}, but there are only {count}")
