"""ONNX's TreeEnsembleClassifier, as onnxruntime evaluates it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    SetSplits,
    check_size,
    cut_where,
    float32_below,
)
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.readers.onnx.session import attributes_of, label_output, source_of
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_FLOAT, _DOUBLE = 1, 11  # ONNX's numbers for these element types.
_MODES = (
    b"LEAF",
    b"BRANCH_LEQ",
    b"BRANCH_GT",
    b"BRANCH_LT",
    b"BRANCH_GTE",
    b"BRANCH_EQ",
    b"BRANCH_NEQ",
)
_OPERATORS = {
    "TreeEnsembleClassifier": (
        "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
        "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
        "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
        "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
        "nodes_values_as_tensor post_transform"
    ),
    "Scaler": "offset scale",
    "Cast": "to saturate round_mode",  # The last two concern 8-bit floats only.
    "Concat": "axis",
    "Identity": "",
}
"""The attributes known of each."""

Attributes = dict[str, Any]


def has_trees(model: Any) -> bool:
    return any(node.op_type.startswith("TreeEnsemble") for node in model.graph.node)


def read(model: Any, inputs: Inputs) -> Ensemble:
    node = source_of(model.graph, label_output(model).name)
    if node is None or node.op_type != "TreeEnsembleClassifier":
        raise UnreadableError("its labels do not come straight from a TreeEnsembleClassifier")
    transforms, float32 = _InputTracer(model.graph, inputs.transforms).trace(node.input[0])
    given = _known_attributes(node)
    link = given.get("post_transform", b"NONE").decode()
    require_known("post_transform", [link], "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT")
    check_size(len(given["nodes_nodeids"]))
    numbering = _Numbering(given)
    splits, kept = _splits(given, numbering, float32).reachable()
    vote = _vote(given, numbering, float32)
    vote = vote._replace(values=vote.values[kept])
    base = _numbers(given, "base_values")
    if vote.rule == CUT:
        return Ensemble(splits, _with_binary_cut(vote, given, base), transforms)
    if base.any():  # It is added last.
        vote = vote._replace(base=base).staged(splits.roots, [len(splits.roots)], [1], [1])
    return Ensemble(splits, vote, transforms)


def _known_attributes(node: Any) -> Attributes:
    require_known("operator domain", [node.domain or "ai.onnx"], "ai.onnx ai.onnx.ml")
    given = attributes_of(node)
    require_known(f"{node.op_type} attribute", given, _OPERATORS[node.op_type])
    return given


class _InputTracer:
    """Follows the user's columns through the operators that come before the trees."""

    def __init__(self, graph: Any, transforms: Sequence[ColumnTransform]) -> None:
        self._makers = {output: node for node in graph.node for output in node.output}
        constants = {each.name for each in graph.initializer}
        self._inputs = [each for each in graph.input if each.name not in constants]
        self._transforms = [transform.numeric() for transform in transforms]

    def trace(self, name: str) -> tuple[list[ColumnTransform], bool]:
        """The columns of a tensor, and whether they have yet to be rounded to float32."""
        node = self._makers.get(name)
        if node is None:
            return self._input(name)
        if node.op_type not in ("Identity", "Cast", "Scaler", "Concat"):
            raise UnreadableError(f"the operator {node.op_type} comes before its trees")
        given = _known_attributes(node)
        if node.op_type == "Concat":
            require_known("Concat axis", [given["axis"]], "1 -1")
            parts = [self.trace(each) for each in node.input]
            return [transform for transforms, _ in parts for transform in transforms], parts[0][1]
        transforms, float32 = self.trace(node.input[0])
        if node.op_type == "Identity" or given.get("to") == (_FLOAT if float32 else _DOUBLE):
            return transforms, float32
        if node.op_type == "Cast" and given["to"] != _FLOAT:
            raise UnreadableError("it casts its input to another type than float before its trees")
        if node.op_type == "Scaler":
            offsets, scales = (
                np.broadcast_to(given[key], len(transforms)) for key in ("offset", "scale")
            )
            kind = np.float32 if float32 else np.float64
            transforms = [
                _scaled(*each, kind) for each in zip(transforms, offsets, scales, strict=True)
            ]
        return transforms, True

    def _input(self, name: str) -> tuple[list[ColumnTransform], bool]:
        position = [each.name for each in self._inputs].index(name)
        kind = self._inputs[position].type.tensor_type.elem_type
        if kind not in (_FLOAT, _DOUBLE) or len(self._inputs) not in (1, len(self._transforms)):
            raise UnreadableError(f"its input {name!r} is neither all columns nor one, as floats")
        columns = self._transforms if len(self._inputs) == 1 else [self._transforms[position]]
        return columns, kind == _FLOAT


def _scaled(transform: ColumnTransform, offset: float, scale: float, kind: Any) -> ColumnTransform:
    return transform.then(lambda values: (values.astype(kind) - kind(offset)) * kind(scale))


class _Numbering:
    """ONNX names a node by its tree and its number in it; here it is its place in the lists."""

    def __init__(self, given: Attributes) -> None:
        self.trees = np.array(given["nodes_treeids"], dtype=np.int64)
        keys = self.trees << 32 | np.array(given["nodes_nodeids"], dtype=np.int64)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        self.roots = np.flatnonzero(np.append(True, self.trees[1:] != self.trees[:-1]))
        if len(self.roots) != len(np.unique(self.trees)):
            raise UnreadableError("the nodes of its trees are listed out of order")

    def places(self, trees: Any, nodes: Any) -> Ints:
        keys = np.array(trees, dtype=np.int64) << 32 | np.array(nodes, dtype=np.int64)
        return np.asarray(self._order.take(np.searchsorted(self._keys, keys), mode="clip"))


def _numbers(given: Attributes, name: str) -> Floats:
    import onnx

    tensor = given.get(f"{name}_as_tensor")
    values = given.get(name, ()) if tensor is None else onnx.numpy_helper.to_array(tensor)
    return np.array(values, dtype=np.float64).ravel()


def _splits(given: Attributes, numbering: _Numbering, float32: bool) -> Splits:
    """Each mode is one of three tests (at most, below, equal), or its opposite."""
    modes = map(bytes.decode, set(given["nodes_modes"]))
    require_known("node mode", modes, b" ".join(_MODES).decode())
    mode = np.array([_MODES.index(each) for each in given["nodes_modes"]])
    leaf, opposite, test = mode == 0, mode % 2 == 0, (mode - 1) // 2
    stated = _numbers(given, "nodes_values")
    at_most = float32_cut(stated.astype(np.float32)) if float32 else stated
    below = float32_below(stated) if float32 else np.nextafter(stated, -np.inf)
    tests = SetSplits(len(mode))
    for node in np.flatnonzero(test == 2).tolist():
        equal = ValueSet.between(float(np.nextafter(below[node], np.inf)), float(at_most[node]))
        tests.send_left(node, equal)
    true, false = (
        numbering.places(numbering.trees, given[key])
        for key in ("nodes_truenodeids", "nodes_falsenodeids")
    )
    tracks_true = np.array(given.get("nodes_missing_value_tracks_true") or [0] * len(mode)) > 0
    missing_true = tracks_true | (mode == _MODES.index(b"BRANCH_NEQ"))
    splits = Splits(
        roots=numbering.roots,
        column=np.where(leaf, LEAF, given["nodes_featureids"]),
        left=np.where(leaf, LEAF, np.where(opposite, false, true)),
        right=np.where(leaf, LEAF, np.where(opposite, true, false)),
        threshold=np.where(test == 0, at_most, below),
        missing_left=missing_true != opposite,
        stated=stated,
        set_index=tests.index,
        sets=tests.sets,
    )
    if np.bincount(np.concatenate([splits.roots, true[~leaf], false[~leaf]])).max() > 1:
        raise UnreadableError("its trees share nodes")
    return splits


def _vote(given: Attributes, numbering: _Numbering, float32: bool) -> Vote:
    n_classes = len(given.get("classlabels_int64s") or given["classlabels_strings"])
    leaves = numbering.places(given["class_treeids"], given["class_nodeids"])
    classes, weights = np.array(given["class_ids"]), _numbers(given, "class_weights")
    if len(np.unique(leaves * n_classes + classes)) < len(leaves):
        raise UnreadableError("a leaf has several weights for one class")
    if n_classes == 2:
        if len(np.unique(classes)) > 1:
            raise UnreadableError("it has two classes and a score for each")
        classes = np.zeros_like(classes)
    first_score = np.zeros(len(numbering.roots), dtype=np.int64)
    tree_of = np.searchsorted(numbering.roots, leaves, side="right") - 1
    if n_classes > 2 and (weights <= 0).any() and not len(_numbers(given, "base_values")):
        _require_all_scored(numbering, given, tree_of * n_classes + classes, n_classes)
    first_score[tree_of] = classes
    if (first_score[tree_of] != classes).any():  # Some tree serves several classes.
        first_score[:] = 0
        width = n_classes
    else:
        width = 1
    check_size(len(numbering.trees), width)
    values = np.zeros((len(numbering.trees), width))
    values[leaves, classes - first_score[tree_of]] = (
        weights.astype(np.float32) if float32 else weights
    )
    if n_classes == 2:
        return Vote(values, first_score, np.zeros(1), CUT, float32)
    return Vote(values, first_score, np.zeros(n_classes), ARGMAX, float32)


def _require_all_scored(
    numbering: _Numbering, given: Attributes, pairs: Ints, classes: int
) -> None:
    """A class that no reached leaf names cannot win, whereas a score of zero could."""
    n_leaves = np.add.reduceat(np.array(given["nodes_modes"]) == b"LEAF", numbering.roots)
    naming = np.bincount(pairs, minlength=len(n_leaves) * classes).reshape(-1, classes)
    if not (naming == n_leaves[:, None]).any(axis=0).all():
        raise UnreadableError("some rows may get no score for a class")


def _with_binary_cut(vote: Vote, given: Attributes, base: Floats) -> Vote:
    """Weights that are never negative are taken for probabilities, whatever `post_transform`."""
    if len(base) > 1 or (base.any() and given["class_ids"][0] != 0):
        raise UnreadableError("its base values are not those of its one score")
    level = 0.0 if (_numbers(given, "class_weights") < 0).any() else 0.5
    kind: Any = np.float32 if vote.float32 else np.float64

    def second_class(sums: Floats) -> NDArray[np.bool_]:
        return np.asarray(sums.astype(kind) + kind(base.sum()) > level)

    return cut_where(vote, second_class)
