"""ONNX's linear models and ReLU networks: each operator is translated to a rule of `operations`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from suffice.models.form import BlackBox
from suffice.models.network import Network
from suffice.readers import operations as ops
from suffice.readers.circuit import Circuit, Tensor, row_shape, varies
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.readers.onnx.columns import PREPARING, TRACED, trace
from suffice.readers.onnx.graph import (
    ARITHMETIC,
    DTYPES,
    FLOATS,
    RESHAPING,
    Graph,
    attributes_of,
    require_known_node,
)
from suffice.readers.onnx.session import Inference, Probabilities, gives_labels, second_of_a_pair

_Attributes = dict[str, Any]
_ABSENT: list[Any] = [None] * 3


def read(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    run = Inference(model)
    graph, labelled = run.graph, gives_labels(run.output)
    assert graph is not None
    for node in model.graph.node:
        require_known_node(node)
    scores = _scores_behind(graph, run.output.name) if labelled else run.output.name
    steps, sources = _steps_to(graph, scores)
    shapes = run.shapes(*row_shape(inputs))
    traced = {name: trace(graph, shapes, inputs.transforms, name) for name in sources}
    circuit = Circuit(_precision(graph, steps, {x.dtype for x in traced.values()}))
    values = {
        name: circuit.inputs(x.cells.ravel().tolist()).reshape(x.cells.shape)
        for name, x in traced.items()
    }
    for node in steps:
        given = [values[name] if name in values else _stored(graph, name) for name in node.input]
        results = _follow(circuit, graph, node, given)
        results = results if isinstance(results, list) else [results]
        values.update(zip(node.output, map(np.asarray, results), strict=False))
    scale = _logistic_scale(graph, run.probabilities, scores, circuit, values[scores])
    network = circuit.network(values[scores], black_box, scale)
    if not labelled:
        own = run.numbers(inputs.sample).astype(np.float64)
        circuit.check(network, inputs.data[: len(own)], own.reshape(len(own), -1))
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


def _steps_to(graph: Graph, name: str) -> tuple[list[Any], list[str]]:
    """The nodes that work out a tensor, in order, and the prepared columns that they start from."""
    prepared = set(graph.inputs)
    for node in graph.model.graph.node:
        given = node.input[:1] if node.op_type in RESHAPING else node.input
        varying = [x for x in given if graph.stored(x) is None] if node.op_type in TRACED else []
        joins = node.op_type in ARITHMETIC and len(varying) > 1
        if (varying or node.op_type == "LabelEncoder") and not joins and prepared >= {*varying}:
            prepared.update(node.output)
    made = [x for x, node in graph.makers.items() if x in prepared and node.op_type in PREPARING]
    sources = [*graph.inputs, *made]
    steps: list[Any] = []
    needed = {name}
    for node in reversed(graph.model.graph.node):
        wanted = [x for x in node.output if x and x in needed and x not in sources]
        if wanted and graph.stored(wanted[0]) is None:
            if node.op_type == "LinearClassifier":
                _require_raw_scores(node, wanted[0], last=not steps)
            steps.append(node)
            needed.update(node.input)
    for node in reversed(steps):
        if node.op_type not in (*_RULES, *RESHAPING):
            raise UnreadableError(f"its operator {node.op_type} is neither linear nor ReLU")
    return steps[::-1], [x for x in sources if x in needed]


def _precision(graph: Graph, steps: list[Any], given: set[Any]) -> Any:
    """The coarsest type that anything is computed in."""
    sizes = {""}
    for node in steps:
        fixed = all(x in sizes or graph.stored(x) is not None for x in node.input)
        sizes.update(node.output if fixed or node.op_type == "Shape" else ())
    steps = [node for node in steps if node.output[0] not in sizes]
    casts = [DTYPES.get(attributes_of(node)["to"]) for node in steps if node.op_type == "Cast"]
    first = next((x for x in steps if x.op_type not in (*RESHAPING, "Transpose")), None)
    converted = first is not None and (first.op_type == "Cast" or first.domain == "ai.onnx.ml")
    kinds = {*casts, *(x for x in given if not (converted and np.issubdtype(x, np.integer)))}
    if not kinds <= {np.float32, np.float64}:
        raise UnreadableError("it computes in a type other than float or double")
    # The operators for classical models have float32 outputs, whatever their inputs.
    classical = any(node.domain == "ai.onnx.ml" for node in steps)
    return np.float32 if classical or np.float32 in kinds else np.float64


def _logistic_scale(
    graph: Graph, found: Probabilities | None, scores: str, circuit: Circuit, x: Tensor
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
    if x.size != 2 or not (follows or found.node is last):
        return None
    if found.link == "logistic":
        return 0.5 if circuit.mirrored(x) else None
    return 1.0


def _require_raw_scores(classifier: Any, output: str, last: bool) -> None:
    """Its label follows its scores before `post_transform`, and cannot be computed with."""
    link = attributes_of(classifier).get("post_transform", b"NONE")
    if not (last if output == classifier.output[0] else link == b"NONE"):
        raise UnreadableError("it goes on from the label or probabilities of a LinearClassifier")


def _stored(graph: Graph, name: str) -> Any:
    value = graph.stored(name)
    if name and value is None:
        raise UnreadableError(f"it uses {name!r}, a further output of an operator")
    return value.astype(np.float64) if value is not None and value.dtype.kind == "f" else value


def _follow(circuit: Circuit, graph: Graph, node: Any, inputs: list[Any]) -> Any:
    """The same rules work out shapes and other constants, but for those that need a tensor."""
    kind, given = node.op_type, attributes_of(node)
    if kind == "Reshape" and not varies(inputs[0]):
        return inputs[0].reshape([n or inputs[0].shape[k] for k, n in enumerate(inputs[1])])
    if kind in RESHAPING:
        return graph.reshaped(node, *inputs)
    if kind not in _ON_CONSTANTS and not any(map(varies, inputs)):
        raise UnreadableError(f"it works out a constant with the operator {kind}")
    if kind == "Split":
        given.setdefault("num_outputs", len(node.output))
    result = _RULES[kind](circuit, given, *inputs)
    # The runtime rounds the constants that it works out.
    is_number = kind in ARITHMETIC and result.dtype.kind == "f"
    return np.float64(circuit.dtype(result)) if is_number else result


def _gemm(c: Circuit, given: _Attributes, x: Any, weights: Any, bias: Any = None) -> Tensor:
    if given.get("transA") or varies(weights):
        raise UnreadableError("it multiplies matrices in an order that mixes rows")
    weights = given.get("alpha", 1.0) * (weights.T if given.get("transB") else weights)
    if bias is not None and given.get("beta", 1.0) != 1:
        bias = ops.multiply(c, bias, given["beta"])
    return ops.linear(c, x, weights, bias)


def _linear_model(c: Circuit, given: _Attributes, x: Tensor) -> list[Tensor]:
    """A classifier's scores stand for its label too."""
    weights = np.reshape(given["coefficients"], (-1, x.size)).T
    return [ops.linear(c, x.reshape(1, -1), weights, given.get("intercepts"))] * 2


def _linear_regressor(c: Circuit, given: _Attributes, x: Tensor) -> list[Tensor]:
    require_known("post_transform", [given.get("post_transform", b"NONE").decode()], "NONE")
    return _linear_model(c, given, x)


def _scaler(c: Circuit, given: _Attributes, x: Tensor) -> Tensor:
    centred = ops.rescale(c, x.ravel(), 1.0, np.negative(given["offset"]))
    return ops.rescale(c, centred, given["scale"]).reshape(x.shape)


def _normalisation(c: Circuit, given: _Attributes, x: Tensor, *constants: Any) -> Tensor:
    if given.get("training_mode") or any(map(varies, constants)):
        raise UnreadableError("its BatchNormalization is in training mode")
    scale, shift, mean, variance = constants
    return ops.normalise(c, x, mean, variance, scale, shift, given.get("epsilon", 1e-5))


def _dropout(c: Circuit, given: _Attributes, x: Tensor, _: Any = None, on: Any = None) -> Tensor:
    if on:
        raise UnreadableError("its Dropout drops units at random")
    return x


def _window(given: _Attributes, x: Tensor, sizes: Any = None) -> ops.Window:
    sizes = np.array(given.get("kernel_shape", sizes))
    ones = np.ones_like(sizes)
    strides, dilations = (np.array(given.get(name, ones)) for name in ("strides", "dilations"))
    before, after = np.reshape(given.get("pads", [0, 0] * len(sizes)), (2, -1))
    if (same := given.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        both = np.maximum((sizes - 1) * dilations - (np.array(x.shape[2:]) - 1) % strides, 0)
        before = (both + (same == b"SAME_LOWER")) // 2
        after = both - before
    return ops.Window(sizes, strides, dilations, before, after, bool(given.get("ceil_mode")))


def _conv(c: Circuit, given: _Attributes, x: Tensor, weights: Any, bias: Any = None) -> Tensor:
    window = _window(given, x, weights.shape[2:])
    return ops.convolve(c, x, window, weights, bias, given.get("group", 1))


def _reduction(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda c, given, x, axes=None: rule(
        c, x, given.get("axes", axes), given.get("keepdims", 1)
    )


def _pad(c: Circuit, given: _Attributes, x: Tensor, *more: Any) -> Tensor:
    pads, value, axes = [*more, *_ABSENT][:3]
    widths, mode = np.zeros((x.ndim, 2), np.int64), given.get("mode", b"constant").decode()
    widths[slice(None) if axes is None else axes] = np.reshape(given.get("pads", pads), (2, -1)).T
    return ops.pad(c, x, widths, mode, given.get("value", value))


def _slice(c: Circuit, given: _Attributes, x: Any, *more: Any) -> Any:
    starts, ends, axes, steps = [*more, *_ABSENT][:4]
    axes = ops.within_rows(x, range(len(starts)) if axes is None else axes)
    for k, axis in enumerate(axes):
        x = x[*[slice(None)] * axis, starts[k] : ends[k] : 1 if steps is None else steps[k]]
    return x


def _gather(c: Circuit, given: _Attributes, x: Any, places: Any) -> Any:
    if varies(places):
        raise UnreadableError("its Gather does not pick fixed columns")
    return x.take(places, *ops.within_rows(x, given.get("axis", 0)))


def _split(c: Circuit, given: _Attributes, x: Any, sizes: Any = None) -> list[Any]:
    (axis,), count = ops.within_rows(x, given.get("axis", 0)), given["num_outputs"]
    sizes = given.get("split", [-(-x.shape[axis] // count)] * count if sizes is None else sizes)
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _cast(c: Circuit, given: _Attributes, x: Any) -> Any:
    """Sizes stay whole numbers, so that the number of rows cannot get into a score."""
    kinds = FLOATS if x.dtype.kind == "f" else (np.int32, np.int64)
    if not varies(x) and DTYPES.get(given["to"]) not in kinds:
        raise UnreadableError("it casts a constant or a size to another kind of number")
    return x


def _divide(c: Circuit, given: _Attributes, a: Any, b: Any) -> Any:
    quotient = ops.divide(c, a, b)
    return quotient.astype(a.dtype) if a.dtype.kind == "i" else quotient


def _filled(c: Circuit, given: _Attributes, shape: Any) -> Any:
    import onnx

    return np.full(shape, onnx.numpy_helper.to_array(given["value"]) if given else 0.0)


_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Add": lambda c, _, a, b: ops.add(c, a, b),
    "Cast": _cast,
    "Concat": lambda c, given, *parts: ops.concatenate(c, parts, given["axis"]),
    "ConstantOfShape": _filled,
    "Div": _divide,
    "Gather": _gather,
    "Mul": lambda c, _, a, b: ops.multiply(c, a, b),
    "Neg": lambda c, _, x: ops.multiply(c, x, -1),
    "Shape": lambda c, given, x: np.array(x.shape)[given.get("start") : given.get("end")],
    "Slice": _slice,
    "Split": _split,
    "Sub": lambda c, _, a, b: ops.subtract(c, a, b),
    "Sum": lambda c, _, *terms: reduce(partial(ops.add, c), terms),
    "Transpose": lambda c, given, x: ops.transpose(c, x, given.get("perm", range(x.ndim)[::-1])),
}
_RULES: dict[str, Callable[..., Any]] = _ON_CONSTANTS | {
    "AveragePool": lambda c, given, x: ops.average_pool(
        c, x, _window(given, x), given.get("count_include_pad", 0)
    ),
    "BatchNormalization": _normalisation,
    "Clip": lambda c, given, x, low=None, high=None: ops.clamp(
        c, x, given.get("min", low), given.get("max", high)
    ),
    "Conv": _conv,
    "Dropout": _dropout,
    "Exp": lambda c, _, x: ops.exp(c, x),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda c, _, x: ops.mean(c, x, range(2, x.ndim), True),
    "GlobalMaxPool": lambda c, _, x: ops.largest(c, x, range(2, x.ndim), True),
    "LeakyRelu": lambda c, given, x: ops.leaky_relu(c, x, given.get("alpha", 0.01)),
    "LinearClassifier": _linear_model,
    "LinearRegressor": _linear_regressor,
    "LogSoftmax": lambda c, given, x: ops.softmax(c, x, given.get("axis", -1)),
    "MatMul": _gemm,
    "MaxPool": lambda c, given, x: ops.max_pool(c, x, _window(given, x)),
    "Pad": _pad,
    "PRelu": lambda c, _, x, slopes: ops.leaky_relu(c, x, slopes),
    "ReduceMax": _reduction(ops.largest),
    "ReduceMean": _reduction(ops.mean),
    "ReduceSum": _reduction(ops.total),
    "Relu": lambda c, _, x: c.relu(x),
    "Scaler": _scaler,
    "Sigmoid": lambda c, _, x: ops.sigmoid(c, x),
    "Softmax": lambda c, given, x: ops.softmax(c, x, given.get("axis", -1)),
}
"""By operator, a function of the circuit, the node's attributes and its inputs."""
