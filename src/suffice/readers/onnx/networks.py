"""ONNX's linear models and ReLU networks, as skl2onnx and PyTorch write them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import Network
from suffice.readers.chain import Chain, require_row
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.readers.onnx.columns import PREPARING, trace
from suffice.readers.onnx.graph import (
    ARITHMETIC,
    DTYPES,
    RESHAPING,
    Graph,
    attributes_of,
    for_each_value,
    require_known_node,
)
from suffice.readers.onnx.session import Inference, Probabilities, gives_labels, second_of_a_pair
from suffice.runtime.arrays import Floats


def read(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    run = Inference(model)
    graph, labelled = run.graph, gives_labels(run.output)
    assert graph is not None
    for node in model.graph.node:
        require_known_node(node)
    scores = _scores_behind(graph, run.output.name) if labelled else run.output.name
    steps, source = _steps_to(graph, scores)
    cells, dtype = trace(graph, run.shapes(len(inputs.transforms)), inputs.transforms, source)
    chain = Chain(cells.ravel().tolist(), _precision(steps, dtype))
    row: Floats = np.empty(cells.shape)
    for node in steps:
        if node.op_type in RESHAPING:
            row = graph.reshaped(node, row)
            continue
        _follow(chain, node, [graph.constant(name) for name in node.input], row)
        if chain.width != row.size:
            row = np.empty((*(row.shape[:-1] if row.shape[-1] == row.size else [1]), chain.width))
    scale = _logistic_scale(graph, run.probabilities, scores, chain)
    network = chain.network(black_box, scale)
    return replace(network, output=None) if labelled and scale is None else network


def _scores_behind(graph: Graph, label: str) -> str:
    """The tensor of scores from which the labels are picked."""
    node = graph.source_of(label)
    if node is not None and node.op_type in ("ArrayFeatureExtractor", "Gather"):
        node = graph.source_of(node.input[1])
    if node is None:
        raise UnreadableError("its output does not depend on any layer")
    if node.op_type == "LinearClassifier":
        return str(node.output[0])
    if node.op_type != "ArgMax":
        raise UnreadableError(f"its labels come from the operator {node.op_type}")
    if attributes_of(node).get("axis", 0) not in (1, -1):
        raise UnreadableError("its ArgMax does not run over the classes")
    return second_of_a_pair(graph, graph.makers.get(node.input[0])) or str(node.input[0])


def _steps_to(graph: Graph, name: str) -> tuple[list[Any], str]:
    """The chain of nodes that ends in a tensor, and the prepared columns that it starts from."""
    steps: list[Any] = []
    while (node := graph.makers.get(name)) is not None and node.op_type not in PREPARING:
        if node.op_type == "LinearClassifier":
            _require_raw_scores(node, name, last=not steps)
        steps.append(node)
        name = graph.varying_input(node)
    return steps[::-1], name


def _precision(steps: list[Any], given: Any) -> Any:
    """The coarsest type that anything is computed in."""
    casts = [DTYPES.get(attributes_of(node)["to"]) for node in steps if node.op_type == "Cast"]
    first = next((x for x in steps if x.op_type not in RESHAPING), None)
    converted = first is not None and (first.op_type == "Cast" or first.domain == "ai.onnx.ml")
    kinds = {*casts, *([] if converted and np.issubdtype(given, np.integer) else [given])}
    if not kinds <= {np.float32, np.float64}:
        raise UnreadableError("it computes in a type other than float or double")
    # The operators for classical models have float32 outputs, whatever their inputs.
    classical = any(node.domain == "ai.onnx.ml" for node in steps)
    return np.float32 if classical or np.float32 in kinds else np.float64


def _logistic_scale(
    graph: Graph, found: Probabilities | None, scores: str, chain: Chain
) -> float | None:
    """For two classes whose probabilities follow from the margin of `scores`."""
    if found is None:
        return None
    if found.link == "pair":
        return 1.0 if found.node.input[1] == scores else None
    last = graph.source_of(scores, RESHAPING)
    follows = (
        last is not None
        and found.node.op_type in ("Softmax", "Sigmoid")
        and last.op_type != "Softmax"
        and graph.source_of(found.node.input[0], RESHAPING) is last
    )
    if chain.width != 2 or not (follows or found.node is last):
        return None
    if found.link == "logistic":
        return 0.5 if chain.mirrored else None
    return 1.0


def _require_raw_scores(classifier: Any, output: str, last: bool) -> None:
    """Its label follows its scores before `post_transform`, and cannot be computed with."""
    link = attributes_of(classifier).get("post_transform", b"NONE")
    if not (last if output == classifier.output[0] else link == b"NONE"):
        raise UnreadableError("it goes on from the label or probabilities of a LinearClassifier")


def _follow(chain: Chain, node: Any, constants: list[Any], row: NDArray[Any]) -> None:
    """`constants` has the node's inputs, with None for the one that is shaped as `row`."""
    kind, given = node.op_type, attributes_of(node)
    if kind in ARITHMETIC:
        sides = (None if each is None else for_each_value(each, row) for each in constants)
        chain.combine(kind.lower(), *sides)
    elif kind in ("MatMul", "Gemm"):
        chain.affine(_product(given, constants, chain.dtype))
    elif kind in ("LinearClassifier", "LinearRegressor"):
        if kind == "LinearRegressor":
            require_known("post_transform", [given.get("post_transform", b"NONE").decode()], "NONE")
        intercepts = given.get("intercepts", 0.0)
        weights = np.reshape(given["coefficients"], (-1, chain.width)).T
        chain.affine(Layer.of(weights, intercepts, chain.dtype))
    elif kind == "Scaler":
        chain.rescale(1.0, np.negative(given["offset"]))
        chain.rescale(given["scale"], 0.0)
    elif kind == "BatchNormalization" and not given.get("training_mode"):
        scale, shift, mean, variance = constants[1:]
        chain.normalise(mean, variance + given.get("epsilon", 1e-5), scale, shift)
    elif kind != "Cast":
        _activate(chain, kind, given, constants, row)


def _activate(
    chain: Chain, kind: str, given: dict[str, Any], constants: list[Any], row: NDArray[Any]
) -> None:
    if kind == "Clip" and constants[0] is None:
        low, high = [*constants[1:], None, None][:2]
        chain.clamp(
            -math.inf if low is None else low.item(), math.inf if high is None else high.item()
        )
    elif kind == "Relu":
        chain.relu()
    elif kind == "LeakyRelu":
        chain.leaky_relu(given.get("alpha", 0.01))
    elif kind == "PRelu" and constants[0] is None:
        chain.leaky_relu(for_each_value(constants[1], row))
    elif kind == "Sigmoid":
        chain.sigmoid()
    elif kind == "Exp":
        chain.exp()
    elif kind in ("Softmax", "LogSoftmax") and row.shape[given.get("axis", -1)] == row.size:
        chain.softmax()
    else:
        raise UnreadableError(f"its operator {kind} is neither linear nor ReLU")


def _product(given: dict[str, Any], constants: list[Any], dtype: Any) -> Layer:
    rows, weights, bias = [*constants, None][:3]
    if rows is not None or weights is None or weights.ndim > 2 or given.get("transA"):
        raise UnreadableError("it multiplies matrices in an order that mixes rows")
    weights = weights.reshape(len(weights), -1)
    weights = given.get("alpha", 1.0) * (weights.T if given.get("transB") else weights)
    bias = 0.0 if bias is None else given.get("beta", 1.0) * bias
    require_row(bias, weights.shape[1])
    return Layer.of(weights, bias, dtype)
