"""Checks the indices and counts in loaded trees, which compiled code follows without looking.

A bad index would crash or hang the process at the first `predict`. Each check raises ValueError.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sized
from itertools import pairwise
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suffice.files import paths, ubjson
from suffice.readers.interface import is_a, library_of, package_of
from suffice.runtime import internals

_BITSET_WORDS = 8
_MAX_COUNT = _XGBOOST_CATEGORIES = 2**24
_LIGHTGBM_SPLIT_FIELDS = {
    *("left_child", "right_child", "split_feature", "split_gain", "threshold", "decision_type"),
    *("internal_value", "internal_weight", "internal_count"),
}
_LIGHTGBM_LEAF_FIELDS = {"leaf_value", "leaf_weight", "leaf_count", "leaf_const", "num_features"}
_GROWING_OPERATORS = {"ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Tile"}
_SCIKIT_COUNTS = ("n_features_in_", "n_outputs_", "n_classes_", "n_trees_per_iteration_")


def check_within(model: Any) -> None:
    """Check every tree that a loaded object holds, however deep."""
    for part in _parts(model):
        library = library_of(part)
        for name in _SCIKIT_COUNTS if library == "sklearn" else ():
            if isinstance(count := getattr(part, "__dict__", {}).get(name), Integral):
                _check_size(int(count) or 1, f"as {name}")
        for kind, check in _CHECKS.items():
            if is_a(part, kind):
                check(part)
        if package_of(type(part)) == "scipy":
            _check_scipy(part)


def check_onnx(model: Any) -> None:
    """A few bytes can declare a tensor of any size, which the runtime would then fill."""
    import onnx

    graph = model.graph
    if not (graph.node and model.opset_import):
        raise ValueError("it has no graph or no operator set")
    if model.ir_version > onnx.IR_VERSION:
        raise ValueError(f"it has IR version {model.ir_version}; onnx knows {onnx.IR_VERSION}")
    if any(node.op_type in _GROWING_OPERATORS for node in graph.node):
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = [tensor.dims for tensor in (*graph.initializer, *graph.sparse_initializer)]
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes.append([axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim])
    for shape in shapes:
        if math.prod(shape) > paths.MAX_CELLS and math.prod(shape) > model.ByteSize():
            raise ValueError(f"it declares a tensor of shape {list(shape)}")


def check_xgboost(saved: Mapping[str, Any]) -> None:
    learner = saved["learner"]
    sizes = learner["learner_model_param"]
    booster = learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    n_columns = int(sizes["num_feature"])
    _check_size(outputs, "classes")
    _check_size(n_columns, "columns")
    if "weights" in model:
        _check_count(model["weights"], (n_columns + 1) * outputs, "weights")
        return
    trees = model["trees"]
    _check_count(trees, int(model["gbtree_model_param"]["num_trees"]), "trees")
    _check_size(int(model["gbtree_model_param"].get("num_parallel_tree", 1)), "trees in a round")
    _check_count(model["tree_info"], len(trees), "classes of trees")
    _check_count(booster.get("weight_drop", trees), len(trees), "weights of trees")
    _check_range(model["tree_info"], outputs, "class")
    _check_offsets(model.get("iteration_indptr", [0, len(trees)]), len(trees), "trees")
    if sorted(tree["id"] for tree in trees) != list(range(len(trees))):
        raise ValueError("its trees are not numbered in turn")
    for tree in trees:
        _check_xgboost_tree(tree, n_columns, outputs)
    if len(model.get("cats", {}).get("enc", ())):
        _check_xgboost_levels(model["cats"])


def _check_xgboost_tree(tree: Mapping[str, Any], n_columns: int, outputs: int) -> None:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    _check_count(left, int(tree["tree_param"]["num_nodes"]), "nodes in a tree")
    if int(tree["tree_param"].get("size_leaf_vector", 1)) not in (0, 1, outputs):
        raise ValueError("a tree has another number of scores than its ensemble")
    splits = left != -1
    _check_children(left[splits], right[splits], len(left))
    _check_range(np.array(tree["split_indices"])[splits], n_columns)
    _check_range(tree["parents"][1:], len(left), "node")
    categorical = np.flatnonzero(tree.get("split_type", []))
    if len(categorical) or len(tree.get("categories_nodes", [])):
        if not np.array_equal(tree["categories_nodes"], categorical):
            raise ValueError("a tree has sets of categories at other nodes than it records")
        starts, counts = tree["categories_segments"], tree["categories_sizes"]
        _check_count(counts, len(categorical), "sets of categories in a tree")
        ends = np.cumsum([0, *counts])
        _check_offsets(ends, len(tree["categories"]), "categories in a tree")
        if not np.array_equal(starts, ends[:-1]):
            raise ValueError("a tree has a malformed set of categories")
        _check_range(tree["categories"], _XGBOOST_CATEGORIES, "category")


def _check_xgboost_levels(saved: Mapping[str, Any]) -> None:
    segments, order = saved["feature_segments"], saved["sorted_idx"]
    _check_count(segments, len(saved["enc"]) + 1, "lists of categories")
    _check_offsets(segments, len(order), "categories")
    for levels, (start, end) in zip(saved["enc"], pairwise(segments), strict=True):
        _check_range(order[start:end], end - start, "category")
        offsets = levels.get("offsets", ())
        _check_count(offsets[1:] if len(offsets) else levels["values"], end - start, "categories")
        _check_range(offsets, len(levels["values"]) + 1, "letter")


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
    n_scores = int(settings["num_class"])
    _check_size(n_scores, "classes")
    repeated = re.findall(r"num_class:(\S+)", settings.get("objective", ""))
    if {int(settings.get("num_tree_per_iteration", n_scores)), *map(int, repeated)} != {n_scores}:
        raise ValueError("it has another number of trees in a round than it has scores")
    if len(blocks) % n_scores:
        raise ValueError(f"its {len(blocks):,} trees do not make rounds of {n_scores:,}")
    for tree in map(_fields, blocks):
        _check_lightgbm_tree(tree, int(settings["max_feature_idx"]) + 1)


def _check_lightgbm_tree(tree: Mapping[str, str], n_columns: int) -> None:
    def integers(key: str) -> np.ndarray[Any, Any]:
        return np.array(tree[key].split(), dtype=np.int64)

    n_splits, n_sets = int(tree["num_leaves"]) - 1, int(tree["num_cat"])
    for key in _LIGHTGBM_SPLIT_FIELDS & tree.keys():
        _check_count(tree[key].split(), n_splits, "nodes in a tree")
    for key in _LIGHTGBM_LEAF_FIELDS & tree.keys() if n_splits else ["leaf_value"]:
        _check_count(tree[key].split(), n_splits + 1, "leaves in a tree")
    # Leaf i is stored as ~i. Here the leaves are numbered after the splits.
    sides = integers("left_child"), integers("right_child")
    left, right = (np.where(side < 0, n_splits + ~side, side) for side in sides)
    _check_children(left, right, 2 * n_splits + 1)
    _check_range(integers("split_feature"), n_columns)
    bitsets = np.array(tree["threshold"].split(), dtype=float)[integers("decision_type") & 1 == 1]
    _check_range(bitsets, n_sets, "category set")
    if n_sets:
        _check_count(integers("cat_boundaries")[1:], n_sets, "sets of categories in a tree")
        n_words = len(tree["cat_threshold"].split())
        _check_offsets(integers("cat_boundaries"), n_words, "categories in a tree")
    if int(tree.get("is_linear", 0)) and "leaf_features" in tree:
        ends = np.cumsum([0, *integers("num_features")])
        for key in ("leaf_features", "leaf_coeff"):
            _check_offsets(ends, len(tree[key].split()), "coefficients in a tree")
        _check_range(integers("leaf_features"), n_columns)


def _fields(block: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in block.splitlines() if "=" in line)


def _parts(model: Any) -> Iterator[Any]:
    waiting, seen = [model], {}
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, (str, bytes, int, float, type, ModuleType)):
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


def _check_scipy(part: Any) -> None:
    if type(part).__name__ in ("BSpline", "_BSpline"):
        type(part)(part.t, part.c, part.k)  # Its constructor checks the counts.
    elif hasattr(part, "check_format"):
        part.check_format(full_check=True)


def _check_booster(booster: Any) -> None:
    if library_of(booster) == "xgboost":
        check_xgboost(ubjson.parse(bytes(booster.save_raw("ubj"))))
    else:
        check_lightgbm(booster.model_to_string(num_iteration=-1))


def _check_decision_tree(model: Any) -> None:
    if hasattr(model, "tree_"):
        _check_range(model.tree_.feature[model.tree_.children_left != -1], model.n_features_in_)


def _check_neighbours(tree: Any) -> None:
    """Node i has the children 2i + 1 and 2i + 2, and holds a run of the rows."""
    rows, order, nodes, bounds = tree.get_arrays()
    _check_count(order, len(rows), "rows in a tree")
    _check_range(order, len(rows), "row")
    _check_range([nodes["idx_start"], nodes["idx_end"]], len(rows) + 1, "row")
    _check_range([0, *(2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2)], len(nodes), "node")
    if bounds.shape != (2 if is_a(tree, "KDTree") else 1, len(nodes), rows.shape[1]):
        raise ValueError("a tree has other bounds than nodes")


def _check_scikit_tree(tree: Any) -> None:
    if not 0 < tree.node_count <= tree.capacity:
        raise ValueError("a tree has another number of nodes than it records")
    splits = tree.children_left != -1
    _check_children(tree.children_left[splits], tree.children_right[splits], tree.node_count)
    _check_range(tree.feature[splits], tree.n_features)


def _check_gradient_boosting(model: Any) -> None:
    """Its own loop walks the trees, past the checks that each would make of its input."""
    if not hasattr(model, "estimators_"):
        return
    n_scores = 1 if len(getattr(model, "classes_", ())) <= 2 else len(model.classes_)
    if model.estimators_.shape[1] != n_scores:
        raise ValueError("it has another number of trees in a round than it has scores")
    for member in model.estimators_.ravel():
        if not is_a(member.tree_, "Tree") or member.tree_.n_features != model.n_features_in_:
            raise ValueError("a tree has other columns than its ensemble")


def _check_histogram_boosting(model: Any) -> None:
    for tree in internals.histogram_trees(model):
        splits = tree.nodes[tree.nodes["is_leaf"] == 0]
        _check_children(splits["left"], splits["right"], len(tree.nodes))
        _check_range(splits["feature_idx"], model.n_features_in_)
        sets = splits[splits["is_categorical"] != 0]
        if len(sets):
            bitsets = tree.raw_left_cat_bitsets
            _check_range(sets["bitset_idx"], len(bitsets), "category set")
            categorical = internals.histogram_categoricals(model)[sets["feature_idx"]]
            if bitsets.shape[1] != _BITSET_WORDS or not categorical.all():
                raise ValueError("a tree has a malformed set of categories")


_CHECKS = {
    "Tree": _check_scikit_tree,
    "BaseDecisionTree": _check_decision_tree,
    "BaseGradientBoosting": _check_gradient_boosting,
    "BaseHistGradientBoosting": _check_histogram_boosting,
    "KDTree": _check_neighbours,
    "BallTree": _check_neighbours,
    "Booster": _check_booster,
    "ModelProto": check_onnx,
}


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


def _check_count(items: Sized, recorded: int, what: str) -> None:
    if len(items) != recorded:
        raise ValueError(f"it records {recorded:,} {what}, but holds {len(items):,}")


def _check_offsets(offsets: ArrayLike, count: int, what: str) -> None:
    """Whether offsets cut `count` things into runs."""
    values = np.asarray(offsets, dtype=np.int64)
    if not len(values) or values[0] or values[-1] != count or (np.diff(values) < 0).any():
        raise ValueError(f"it records other {what} than the {count:,} that it holds")


def _check_size(count: int, what: str) -> None:
    """For a count with nothing in the file to compare it with, for which memory is set aside."""
    if not 0 < count <= _MAX_COUNT:
        raise ValueError(f"it records {count:,} {what}, outside 1 to {_MAX_COUNT:,}")
