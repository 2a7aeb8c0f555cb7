"""What the outputs of an ONNX graph certainly are: labels, probabilities or logits."""

import math
from typing import Any, NamedTuple

from suffice.readers.onnx.graph import RESHAPING, Graph, attributes_of

_LABELS = ("tensor(int64)", "tensor(int32)", "tensor(string)", "tensor(bool)")
_CLASSIFIERS = ("TreeEnsembleClassifier", "LinearClassifier", "SVMClassifier")
_LAYERS = ("MatMul", "Gemm", "BatchNormalization")


class Probabilities(NamedTuple):
    """An output from which the probability of each class follows."""

    output: str
    node: Any
    """The node that gives them."""
    link: str
    """How it does: "softmax", "logistic", "pair", "shares" or, if they are logits, "none"."""
    normalised: bool
    """Whether they are then divided by their sum."""
    keys: tuple[Any, ...]
    """In order, if each row's come as a dict."""


def gives_labels(output: Any) -> bool:
    return output.type in _LABELS


def probabilities_of(graph: Graph, outputs: list[Any]) -> Probabilities | None:
    """Of the first of a session's outputs that holds no labels."""
    output = next((each.name for each in outputs if not gives_labels(each)), "")
    node, keys = graph.source_of(output, RESHAPING), ()
    if node is not None and node.op_type == "ZipMap":
        node, keys = graph.source_of(node.input[0], RESHAPING), _labels(node)
    normalised = node is not None and _normalises(graph, node)
    node = graph.source_of(node.input[0], RESHAPING) if normalised else node
    link = None if node is None else _link(graph, node)
    if link == "none" and (normalised or any(map(gives_labels, outputs))):
        return None  # Beside labels, they may be the margins of a support vector machine.
    if link is None or (node.op_type == "Sigmoid" and not normalised):
        return None
    return Probabilities(output, node, link, normalised, keys)


def _normalises(graph: Graph, node: Any) -> bool:
    if node.op_type == "Normalizer":
        return bool(attributes_of(node).get("norm") == b"L1")
    total = graph.makers.get(node.input[1]) if node.op_type == "Div" else None
    if total is None or total.op_type != "ReduceSum":
        return False
    axes = (
        graph.stored(total.input[1]) if len(total.input) > 1 else attributes_of(total).get("axes")
    )
    summed = graph.source_of(total.input[0], ["Abs"])
    across = axes is not None and list(axes) in ([1], [-1])
    return across and summed is graph.makers.get(node.input[0])


def _link(graph: Graph, node: Any) -> str | None:
    kind, given = node.op_type, attributes_of(node)
    if kind == "SVMClassifier":
        return "shares" if given.get("prob_a") else None
    if kind in _CLASSIFIERS:
        stated = given.get("post_transform", b"NONE").decode().lower()
        if kind == "LinearClassifier":
            whole = len(given.get("intercepts", ())) == len(_labels(node))
            return stated if whole and stated in ("softmax", "logistic") else None
        return _link_of_trees(given, stated, len(_labels(node)))
    if kind == "Concat":
        second = second_of_a_pair(graph, node)
        return "pair" if second and graph.makers[second].op_type == "Sigmoid" else None
    if kind == "Add":
        sources = map(graph.makers.get, node.input)
        return "none" if any(x is not None and x.op_type in _LAYERS for x in sources) else None
    links = dict.fromkeys((*_LAYERS, "LogSoftmax"), "none")
    return (links | {"Softmax": "softmax", "Sigmoid": "logistic"}).get(kind)


def _link_of_trees(given: dict[str, Any], stated: str, n_classes: int) -> str | None:
    scored = set(given.get("class_ids", ()))
    if n_classes == 2 and scored == {1}:  # onnxruntime then scores the first class zero.
        return None
    if stated == "logistic" or (stated == "softmax" and len(scored) > 1):
        return stated
    based = any(given.get("base_values", ())) or "base_values_as_tensor" in given
    plain = stated == "none" and not based
    return "shares" if plain and min(given.get("class_weights", [-1])) >= 0 else None


def second_of_a_pair(graph: Graph, pair: Any) -> str | None:
    """skl2onnx scores two classes as `(1 - sigmoid(m), sigmoid(m))` or as `(-m, m)`."""
    if pair is None or pair.op_type != "Concat" or len(pair.input) != 2:
        return None
    if attributes_of(pair)["axis"] not in (1, -1):
        return None
    first, second = (graph.makers.get(name) for name in pair.input)
    if first is None or second is None or pair.input[1] not in first.input:
        return None
    numbers = [c.ravel().tolist() for c in map(graph.constant, first.input) if c is not None]
    wanted = ("Sub", [[1]]) if second.op_type == "Sigmoid" else ("Mul", [[-1]])
    in_order = first.op_type == "Mul" or first.input[1] == pair.input[1]
    return str(pair.input[1]) if (first.op_type, numbers) == wanted and in_order else None


def classes_of(graph: Graph, output: Any) -> tuple[Any, ...]:
    """The labels in the order of the scores, if the graph tells them."""
    import onnx

    last = graph.source_of(output.name)
    if last is None:
        return ()
    if last.op_type in _CLASSIFIERS:
        return _labels(last)
    if last.op_type in ("ArrayFeatureExtractor", "Gather"):
        stored = graph.stored(last.input[0])
        return () if stored is None else tuple(stored.ravel().tolist())
    if last.op_type != "ArgMax" and gives_labels(output):
        return ()
    scores = last.input[0] if last.op_type == "ArgMax" else output.name
    shaped = onnx.shape_inference.infer_shapes(graph.model).graph
    for tensor in (*shaped.value_info, *shaped.output):
        dimensions = tensor.type.tensor_type.shape.dim
        if tensor.name == scores and dimensions:
            width = math.prod(each.dim_value for each in dimensions[1:])
            return tuple(range(max(2, width))) if width else ()
    return ()


def _labels(node: Any) -> tuple[Any, ...]:
    given = attributes_of(node)
    numbers = given.get("classlabels_int64s", given.get("classlabels_ints", ()))
    return tuple(numbers) or tuple(name.decode() for name in given["classlabels_strings"])
