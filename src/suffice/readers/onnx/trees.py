"""ONNX's TreeEnsembleClassifier and TreeEnsembleRegressor, as onnxruntime evaluates them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers.cutoffs import cut_where
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    Link,
    SetSplits,
    check_size,
    float32_below,
)
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.readers.onnx.columns import trace
from suffice.readers.onnx.graph import (
    ARITHMETIC,
    DTYPES,
    FLOATS,
    RESHAPING,
    Graph,
    attributes_of,
    require_known_node,
)
from suffice.readers.onnx.session import Inference, gives_labels
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_MODES = (
    b"LEAF",
    b"BRANCH_LEQ",
    b"BRANCH_GT",
    b"BRANCH_LT",
    b"BRANCH_GTE",
    b"BRANCH_EQ",
    b"BRANCH_NEQ",
)
_TREES = (
    "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates "
    "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
    "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform"
)
_OPERATORS = {
    "TreeEnsembleClassifier": (
        f"{_TREES} class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
        "classlabels_int64s classlabels_strings"
    ),
    "TreeEnsembleRegressor": (
        f"{_TREES} target_ids target_nodeids target_treeids target_weights "
        "target_weights_as_tensor n_targets aggregate_function"
    ),
}
"""The attributes known of each."""

Attributes = dict[str, Any]


def has_trees(model: Any) -> bool:
    return any(node.op_type.startswith("TreeEnsemble") for node in model.graph.node)


def read(model: Any, inputs: Inputs) -> Ensemble:
    run = Inference(model)
    graph, labelled = run.graph, gives_labels(run.output)
    assert graph is not None
    node, ending = (run.last, []) if labelled else _behind_ending(graph, run.output.name)
    wanted = "TreeEnsembleClassifier" if labelled else "TreeEnsembleRegressor"
    if node is None or node.op_type != wanted:
        raise UnreadableError(f"its output does not come straight from a {wanted}")
    shapes = run.shapes(len(inputs.transforms))
    cells, dtype = trace(graph, shapes, inputs.transforms, node.input[0])
    transforms, float32 = cells.ravel().tolist(), dtype is not np.float64
    require_known("operator domain", [node.domain or "ai.onnx"], "ai.onnx ai.onnx.ml")
    given = attributes_of(node)
    require_known(f"{wanted} attribute", given, _OPERATORS[wanted])
    known = "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT" if labelled else "NONE"
    require_known("post_transform", [given.get("post_transform", b"NONE").decode()], known)
    check_size(len(given["nodes_nodeids"]))
    numbering = _Numbering(given)
    splits, kept = _splits(given, numbering, float32).reachable()
    vote = (_vote if labelled else _sum)(given, numbering, float32)
    ensemble = Ensemble(splits, vote._replace(values=vote.values[kept]), transforms)
    if not labelled:
        links = {"predict": _prediction(given, vote, ending)}
        return replace(ensemble, links=links, scale=1 / _divisor(given, vote), bias=_base(given))
    found = run.probabilities
    own = found is not None and found.node is node and not found.normalised
    return _classifier(ensemble, given, found.link if found and own else None)


def _classifier(ensemble: Ensemble, given: Attributes, link: str | None) -> Ensemble:
    """`link` is that of the probabilities, if they come straight from the trees."""
    vote, roots, base = ensemble.vote, ensemble.splits.roots, _numbers(given, "base_values")
    if vote.rule != CUT:
        if base.any():  # It is added last.
            vote = vote._replace(base=base).staged(roots, [len(roots)], [1], [1])
        return replace(ensemble, vote=vote, averages=link == "shares" and vote.float32)
    kind: Any = np.float32 if vote.float32 else np.float64

    def probabilities(sums: Floats) -> NDArray[Any]:
        scores = sums.astype(kind) + kind(base.sum())
        pair = np.column_stack([-scores if link == "logistic" else 1 - scores, scores])
        pair = pair.astype(np.float32)
        if link != "logistic":
            return np.asarray(pair)
        larger = expit(np.abs(pair))
        return np.asarray(np.where(pair < 0, 1 - larger, larger))

    links = {"predict_proba": probabilities} if link else {}
    return replace(
        ensemble, vote=_with_binary_cut(vote, given, base), links=links, bias=_base(given)
    )


def _behind_ending(graph: Graph, name: str) -> tuple[Any, list[Link]]:
    """The node behind the steps that follow a regressor's trees, and those steps in order."""
    ending: list[Link] = []
    while (node := graph.makers.get(name)) and not node.op_type.startswith("TreeEnsemble"):
        require_known_node(node)
        if node.op_type not in RESHAPING:
            ending.insert(0, _monotone_step(graph, node))
        name = graph.varying_input(node)
    return node, ending


def _monotone_step(graph: Graph, node: Any) -> Link:
    kind, constants = node.op_type, [graph.stored(name) for name in node.input]
    if kind == "Cast" and (dtype := DTYPES.get(attributes_of(node)["to"])) in FLOATS:
        return lambda values: values.astype(dtype)
    if kind == "Div" and constants[1] is None:
        raise UnreadableError("it divides by the sum of its trees")
    if kind in ARITHMETIC and all(each is None or each.size == 1 for each in constants):
        return lambda x: ARITHMETIC[kind](*(x if c is None else c.ravel() for c in constants))
    if kind in ("Exp", "Sigmoid"):
        raise UnreadableError(
            f"onnxruntime's {kind} after its trees is not monotone in its last bits; export it "
            f"without the {kind}, and cut the sum with suffice.Bands"
        )
    raise UnreadableError(f"the operator {kind} follows its trees")


def _divisor(given: Attributes, vote: Vote) -> int:
    aggregate = given.get("aggregate_function", b"SUM").decode()
    require_known("aggregate function", [aggregate], "SUM AVERAGE")
    return len(vote.first_score) if aggregate == "AVERAGE" else 1


def _base(given: Attributes) -> float:
    return float(_numbers(given, "base_values").sum())


def _prediction(given: Attributes, vote: Vote, ending: list[Link]) -> Link:
    kind: Any = np.float32 if vote.float32 else np.float64
    divisor, base = kind(_divisor(given, vote)), kind(_base(given))

    def predict(sums: Floats) -> NDArray[Any]:
        values = (sums.astype(kind) / divisor + base).astype(np.float32)
        for step in ending:
            values = step(values)
        return np.asarray(values)

    return predict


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


def _sum(given: Attributes, numbering: _Numbering, float32: bool) -> Vote:
    """The vote of a regressor."""
    leaves = numbering.places(given["target_treeids"], given["target_nodeids"])
    several = given.get("n_targets", 1) > 1 or len(_numbers(given, "base_values")) > 1
    if several or len(np.unique(leaves)) < len(leaves):
        raise UnreadableError("a leaf has several weights")
    values, weights = np.zeros((len(numbering.trees), 1)), _numbers(given, "target_weights")
    values[leaves, 0] = weights.astype(np.float32) if float32 else weights
    return Vote(values, np.zeros(len(numbering.roots), dtype=np.int64), np.zeros(1), CUT, float32)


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
