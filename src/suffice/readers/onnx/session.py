"""Runs an ONNX model on onnxruntime, whose answers count as the model's own.

The graph tells what its outputs are: labels, probabilities, logits or a regressor's numbers.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from suffice.errors import InputError, summary
from suffice.readers.circuit import uncertain_labels
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.readers.onnx.columns import Shapes, known_levels
from suffice.readers.onnx.graph import RESHAPING, Graph, attributes_of
from suffice.runtime.extras import require
from suffice.schema.containers import open_table

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}

_LABELS = ("tensor(int64)", "tensor(int32)", "tensor(string)", "tensor(bool)")
_CLASSIFIERS = ("TreeEnsembleClassifier", "LinearClassifier", "SVMClassifier")
_LAYERS = ("MatMul", "Gemm", "Conv", "BatchNormalization")


def interface_of(model: Any) -> Interface:
    """Of a `ModelProto` or an `InferenceSession`."""
    run = Inference(model)
    inputs = run.session.get_inputs()
    if not inputs:
        raise InputError("The ONNX model has no input. Pass a classifier of rows.")
    widths = [_size(each) for each in inputs]
    width = None if None in widths else sum(filter(None, widths))
    by_name = len(inputs) > 1 and set(widths) == {1}
    plain = Interface(
        call=run,
        names=tuple(each.name for each in inputs) if by_name else None,
        width=width,
        shape=tuple(inputs[0].shape[1:]) if widths == [width] and width else (),
        classes=() if run.graph is None else _classes_of(run.graph, run.output),
        levels=known_levels(run.graph, run.shapes(width)) if run.graph and width else {},
        respell=_identifier,
        float32=run.output.type == "tensor(float)",
    )
    size = _n_numbers(run)
    if size == 1 and not run.ends_in_sigmoid:
        plain = replace(plain, call=run.numbers, classes=(), regressor=True)
    elif size != 1 and (found := run.probabilities) and plain.classes:
        return replace(
            plain, score=partial(run.class_probabilities, found.output, found.keys, found.link)
        )
    if gives_labels(run.output) or size not in (1, None):
        return plain
    return replace(plain, score=run.numbers, one_output=True)


def refuse(*_: Any) -> NoReturn:
    """The reader of an `InferenceSession`."""
    raise UnreadableError("it does not show its graph; pass the model that onnx.load gives")


@dataclass(eq=False)
class Inference:
    model: Any

    @cached_property
    def graph(self) -> Graph | None:
        return None if is_a(self.model, "InferenceSession") else Graph(self.model)

    @cached_property
    def session(self) -> Any:
        if is_a(self.model, "InferenceSession"):
            return self.model
        runtime = require("onnxruntime", "onnx", "An ONNX model")
        options = runtime.SessionOptions()
        # On several threads, the order in which trees are summed depends on the number of rows.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            return runtime.InferenceSession(
                self.model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:
            raise InputError(
                f"onnxruntime cannot load the model ({summary(error)}). Export it again, with "
                "an opset that this onnxruntime supports."
            ) from error

    @cached_property
    def output(self) -> Any:
        """The first output of labels or, if there is none, the first of all."""
        outputs = self.session.get_outputs()
        return next((output for output in outputs if gives_labels(output)), outputs[0])

    @cached_property
    def last(self) -> Any:
        """The node that works out `output`, if the graph is known."""
        return self.graph and self.graph.source_of(self.output.name)

    @property
    def ends_in_sigmoid(self) -> bool:
        return self.last is not None and bool(self.last.op_type == "Sigmoid")

    @property
    def probabilities(self) -> Probabilities | None:
        return _probabilities_of(self.graph, self.session.get_outputs()) if self.graph else None

    def shapes(self, *row: int) -> Shapes:
        """Each input takes as many of the columns as it holds values for a row, in turn. One that
        does not state its sizes takes the whole `row`."""
        inputs = self.session.get_inputs()
        return [tuple(x.shape[1:]) if _size(x) else row for x in inputs]

    def __call__(self, table: Any) -> NDArray[Any]:
        result = self._run(self.output.name, table)
        if gives_labels(self.output):
            return result
        if result.shape[1] > 1:
            return np.asarray(result.argmax(axis=1))
        if not self.ends_in_sigmoid:
            raise uncertain_labels("The ONNX model")
        return (result[:, 0] > 0.5).astype(np.int64)

    def numbers(self, table: Any) -> NDArray[Any]:
        result = self._run(self.output.name, table)
        return result[:, 0] if result.shape[1] == 1 else result

    def class_probabilities(
        self, output: str, keys: tuple[Any, ...], link: str, table: Any
    ) -> NDArray[Any]:
        """The probability of each class. The arguments are fields of `Probabilities`."""
        result = self._run(output, table)
        if keys:
            result = np.array([[row[key] for key in keys] for row in result[:, 0]])
        return softmax(result.astype(np.float64), axis=1) if link == "none" else result

    def _run(self, output: str, table: Any) -> NDArray[Any]:
        """An export may fix the number of rows in a call; the last call is then filled up."""
        row = table.shape[1:] if isinstance(table, np.ndarray) and table.ndim > 2 else ()
        frame = open_table(table.reshape(len(table), -1) if row else table)[0]
        stated = next(iter(self.session.get_inputs()[0].shape), None)
        size = stated if isinstance(stated, int) and stated > 0 else len(frame)
        tensors, outputs = self._tensors(frame, self.shapes(*row or frame.shape[1:])), []
        for start in range(0, len(frame), size):
            rows = np.arange(start, start + size) % len(frame)
            batch = {name: tensor[rows] for name, tensor in tensors.items()}
            outputs.append(np.reshape(self.session.run([output], batch)[0], (size, -1)))
        return np.concatenate(outputs)[: len(frame)]

    def _tensors(self, frame: pd.DataFrame, shapes: Shapes) -> dict[str, NDArray[Any]]:
        tensors, start = {}, 0
        for each, shape in zip(self.session.get_inputs(), shapes, strict=True):
            kind = each.type[len("tensor(") : -1]
            columns = frame.iloc[:, start : start + math.prod(shape)]
            if kind in ("float", "double"):
                with np.errstate(over="ignore"):
                    tensor = columns.to_numpy(_DTYPES[kind], na_value=np.nan)
            else:
                tensor = columns.to_numpy(_DTYPES.get(kind, kind))
            tensors[each.name] = tensor.reshape(len(frame), *shape)
            start += math.prod(shape)
        return tensors

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model}


def _n_numbers(run: Inference) -> int | None:
    """How many numbers it gives for a row, if it gives no labels and tells."""
    if gives_labels(run.output):
        return None
    if run.last is None or not run.last.op_type.endswith("Regressor"):
        return _size(run.output)
    given = attributes_of(run.last)
    if given.get("n_targets", given.get("targets", 1)) > 1:
        raise InputError(
            "The ONNX model predicts several targets for each row. Export one at a time."
        )
    return 1


def _size(tensor: Any) -> int | None:
    """The number of values that an input or output holds for each row."""
    known = tensor.shape and all(isinstance(size, int) for size in tensor.shape[1:])
    return math.prod(tensor.shape[1:]) if known else None


def _identifier(name: str) -> str:
    """As skl2onnx names the input that it makes of a column."""
    return re.sub(r"^(?=\d)|[^\w+]", "_", name)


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


def _probabilities_of(graph: Graph, outputs: list[Any]) -> Probabilities | None:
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


def _classes_of(graph: Graph, output: Any) -> tuple[Any, ...]:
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
