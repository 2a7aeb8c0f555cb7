"""ONNX's linear classifiers and ReLU networks, as skl2onnx and PyTorch write them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import Network
from suffice.readers.chain import Chain, require_row
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.readers.onnx.session import attributes_of, gives_labels, label_output, source_of
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats

_DTYPES = {onnx.TensorProto.FLOAT: np.float32, onnx.TensorProto.DOUBLE: np.float64}
_RESHAPING = ("Identity", "Flatten", "Reshape", "Squeeze")
_ATTRIBUTES = {
    "ai.onnx": {
        **dict.fromkeys(("Identity", "Add", "Sub", "Mul", "Div", "MatMul"), ""),
        **dict.fromkeys(("Relu", "Sigmoid", "Clip"), ""),
        **dict.fromkeys(("Flatten", "Concat", "Gather", "Softmax", "LogSoftmax"), "axis"),
        "ArgMax": "axis keepdims select_last_index",
        "BatchNormalization": "epsilon momentum spatial training_mode",
        "Cast": "to saturate round_mode",
        "Gemm": "alpha beta transA transB",
        "Reshape": "allowzero",
        "Squeeze": "axes",
    },
    "ai.onnx.ml": {
        "ArrayFeatureExtractor": "",
        "LinearClassifier": (
            "classlabels_ints classlabels_strings coefficients intercepts multi_class "
            "post_transform"
        ),
        "Scaler": "offset scale",
    },
}
"""By domain, the operators that are read, with the attributes whose effect is known."""


def read(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    graph, output = _Graph(model.graph), label_output(model)
    for node in model.graph.node:
        _require_known(node)
    scores = graph.scores_behind(output.name) if gives_labels(output) else output.name
    steps, sources = graph.steps_to(scores)
    chain = Chain(graph.transforms_of(sources, inputs.transforms), graph.precision(steps, sources))
    for node in steps:
        _follow(chain, node, [graph.constant(name) for name in node.input])
    return chain.network(black_box, None)


def _require_known(node: Any) -> None:
    """Refuse a node that has the name of an operator that is read, but may do something else."""
    for domain, operators in _ATTRIBUTES.items():
        if node.op_type in operators:
            require_known(f"{node.op_type}'s domain", [node.domain or "ai.onnx"], domain)
            attributes = [each.name for each in node.attribute]
            require_known(f"{node.op_type}'s attribute", attributes, operators[node.op_type])


class _Graph:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._makers = {output: node for node in graph.node for output in node.output}
        self._stored = {each.name: each for each in graph.initializer}
        self._inputs = {each.name: each for each in graph.input if each.name not in self._stored}

    def scores_behind(self, label: str) -> str:
        """The tensor of scores from which the labels are picked."""
        node = source_of(self._graph, label)
        if node is not None and node.op_type in ("ArrayFeatureExtractor", "Gather"):
            node = source_of(self._graph, node.input[1])
        if node is None:
            raise UnreadableError("its output does not depend on any layer")
        if node.op_type == "LinearClassifier":
            return str(node.output[0])
        if node.op_type != "ArgMax":
            raise UnreadableError(f"its labels come from the operator {node.op_type}")
        if attributes_of(node).get("axis", 0) not in (1, -1):
            raise UnreadableError("its ArgMax does not run over the classes")
        return self._second_of_a_pair(node.input[0]) or str(node.input[0])

    def _second_of_a_pair(self, scores: str) -> str | None:
        """skl2onnx scores two classes as `(1 - sigmoid(m), sigmoid(m))` or as `(-m, m)`."""
        pair = self._makers.get(scores)
        if pair is None or pair.op_type != "Concat" or len(pair.input) != 2:
            return None
        if attributes_of(pair)["axis"] not in (1, -1):
            return None
        first, second = (self._makers.get(name) for name in pair.input)
        if first is None or second is None or pair.input[1] not in first.input:
            return None
        numbers = [c.ravel().tolist() for c in map(self.constant, first.input) if c is not None]
        wanted = ("Sub", [[1]]) if second.op_type == "Sigmoid" else ("Mul", [[-1]])
        in_order = first.op_type == "Mul" or first.input[1] == pair.input[1]
        return str(pair.input[1]) if (first.op_type, numbers) == wanted and in_order else None

    def steps_to(self, name: str) -> tuple[list[Any], list[str]]:
        """The chain of nodes that ends in a tensor, and the inputs that it starts from."""
        steps: list[Any] = []
        while (node := self._makers.get(name)) is not None and len(steps) <= len(self._makers):
            if node.op_type == "Concat" and attributes_of(node)["axis"] in (1, -1):
                return steps[::-1], list(node.input)
            if node.op_type == "LinearClassifier":
                _require_raw_scores(node, name, last=not steps)
            sources = node.input[:1] if node.op_type in _RESHAPING else node.input
            varying = [each for each in sources if each and self.constant(each) is None]
            if len(varying) != 1:
                raise UnreadableError(f"its {node.op_type} is not part of a plain chain of layers")
            steps.append(node)
            name = varying[0]
        return steps[::-1], [name]

    def transforms_of(
        self, inputs: list[str], transforms: Sequence[ColumnTransform]
    ) -> Sequence[ColumnTransform]:
        if not set(inputs) <= set(self._inputs):
            node = self._makers[next(name for name in inputs if name not in self._inputs)]
            raise UnreadableError(f"it prepares some of its columns with {node.op_type}")
        if inputs == list(self._inputs):
            return transforms
        if len(self._inputs) != len(transforms):
            raise UnreadableError("it takes several inputs, and not one for each column")
        return [transforms[list(self._inputs).index(name)] for name in inputs]

    def precision(self, steps: list[Any], inputs: list[str]) -> Any:
        """The coarsest type that anything is computed in."""
        kinds = [attributes_of(node)["to"] for node in steps if node.op_type == "Cast"]
        given = [self._inputs[name].type.tensor_type.elem_type for name in inputs]
        if not set(kinds + given) <= set(_DTYPES):
            raise UnreadableError("it computes in a type other than float or double")
        # The operators for classical models have float32 outputs, whatever their inputs.
        classical = any(node.domain == "ai.onnx.ml" for node in steps)
        return np.float32 if classical else _DTYPES[min(kinds + given)]

    def constant(self, name: str) -> Floats | None:
        """The value of a tensor, if it is stored in the model."""
        node, tensor = self._makers.get(name), self._stored.get(name)
        if node is not None and node.op_type == "Constant":
            tensor = attributes_of(node).get("value")
        elif node is not None and node.op_type == "Identity":
            tensor = self._stored.get(node.input[0])
        if tensor is None or tensor.data_type == onnx.TensorProto.STRING:
            return None
        return np.asarray(onnx.numpy_helper.to_array(tensor), dtype=np.float64)


def _require_raw_scores(classifier: Any, output: str, last: bool) -> None:
    """Its label follows its scores before `post_transform`, and cannot be computed with."""
    link = attributes_of(classifier).get("post_transform", b"NONE")
    if not (last if output == classifier.output[0] else link == b"NONE"):
        raise UnreadableError("it goes on from the label or probabilities of a LinearClassifier")


def _follow(chain: Chain, node: Any, constants: list[Any]) -> None:
    """`constants` has the node's inputs, with None for the one that comes from the row."""
    kind, given = node.op_type, attributes_of(node)
    if kind in ("Add", "Sub", "Mul", "Div"):
        _arithmetic(chain, kind, *constants)
    elif kind in ("MatMul", "Gemm"):
        chain.affine(_product(given, constants, chain.dtype))
    elif kind == "LinearClassifier":
        intercepts = given.get("intercepts", 0.0)
        weights = np.reshape(given["coefficients"], (-1, chain.width)).T
        chain.affine(Layer.of(weights, intercepts, chain.dtype))
    elif kind == "Scaler":
        chain.rescale(1.0, np.negative(given["offset"]))
        chain.rescale(given["scale"], 0.0)
    elif kind == "BatchNormalization" and not given.get("training_mode"):
        scale, shift, mean, variance = constants[1:]
        chain.normalise(mean, variance + given.get("epsilon", 1e-5), scale, shift)
    elif kind == "Clip" and constants[0] is None:
        low, high = [*constants[1:], None, None][:2]
        chain.clamp(
            -math.inf if low is None else low.item(), math.inf if high is None else high.item()
        )
    elif kind == "Relu":
        chain.relu()
    elif kind == "Sigmoid":
        chain.sigmoid()
    elif kind in ("Softmax", "LogSoftmax") and given.get("axis", -1) in (1, -1):
        chain.softmax()
    elif kind not in (*_RESHAPING, "Cast"):
        raise UnreadableError(f"its operator {kind} is neither linear nor ReLU")


def _arithmetic(chain: Chain, kind: str, left: Any, right: Any) -> None:
    constant = right if left is None else left
    if kind == "Add":
        chain.rescale(1.0, constant)
    elif kind == "Mul":
        chain.rescale(constant, 0.0)
    elif kind == "Sub":
        chain.rescale(*((1.0, -constant) if left is None else (-1.0, constant)))
    elif left is None and constant.all():
        chain.rescale(1 / constant, 0.0)
    else:
        raise UnreadableError("it divides by zero or by a value that varies")


def _product(given: dict[str, Any], constants: list[Any], dtype: Any) -> Layer:
    rows, weights, bias = [*constants, None][:3]
    if rows is not None or weights is None or weights.ndim > 2 or given.get("transA"):
        raise UnreadableError("it multiplies matrices in an order that mixes rows")
    weights = weights.reshape(len(weights), -1)
    weights = given.get("alpha", 1.0) * (weights.T if given.get("transB") else weights)
    bias = 0.0 if bias is None else given.get("beta", 1.0) * bias
    require_row(bias, weights.shape[1])
    return Layer.of(weights, bias, dtype)
