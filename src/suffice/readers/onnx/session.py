"""Preimages an ONNX model on onnxruntime, whose answers count as the model's own."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.errors import InputError, summary
from suffice.readers import interface
from suffice.readers.cutoff import nothing_to_cut, uncertain_labels
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.runtime.extras import require
from suffice.schema.containers import open_table

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_LABELS = ("tensor(int64)", "tensor(int32)", "tensor(string)", "tensor(bool)")
_CLASSIFIERS = ("TreeEnsembleClassifier", "LinearClassifier", "SVMClassifier")
_PASSING = ("Identity", "Cast", "Reshape", "Squeeze", "Flatten")


def interface_of(model: Any, level: float | None = None) -> Interface:
    """Of a `ModelProto` or an `InferenceSession`, whose one score may be cut at `level`."""
    run = _Inference(model, level)
    inputs, output = run.session.get_inputs(), run.output
    if not inputs:
        raise InputError("The ONNX model has no input. Pass a classifier of rows.")
    last = None if is_a(model, "InferenceSession") else source_of(model.graph, output.name)
    if level is None and last is not None and last.op_type.endswith("Regressor"):
        raise interface.regressor("The ONNX model")
    classes = () if last is None else _classes(model, last, output)
    widths = [_width(each) for each in inputs]
    by_name = len(inputs) > 1 and set(widths) == {1}
    return Interface(
        call=run,
        names=tuple(each.name for each in inputs) if by_name else None,
        width=None if None in widths else sum(filter(None, widths)),
        classes=classes if level is None else (0, 1),
        respell=_identifier,
    )


def refuse(*_: Any) -> NoReturn:
    """The reader of an `InferenceSession`."""
    raise UnreadableError("it does not show its graph; pass the model that onnx.load gives")


def source_of(graph: Any, name: str) -> Any:
    """The node that works out a tensor, behind those that only pass it on; None for an input."""
    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(name)
    for _ in makers:
        if node is not None and node.op_type in _PASSING:
            node = makers.get(node.input[0])
    return node


def attributes_of(node: Any) -> dict[str, Any]:
    import onnx

    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def label_output(model: Any) -> Any:
    """The output that the labels are taken from."""
    return _Inference(model).output


def gives_labels(output: Any) -> bool:
    return output.type in _LABELS


@dataclass(eq=False)
class _Inference:
    model: Any
    level: float | None = None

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

    def __call__(self, table: Any) -> NDArray[Any]:
        result = self._output_for(open_table(table)[0])
        several = result.size > len(result)
        if self.level is not None and (several or gives_labels(self.output)):
            raise nothing_to_cut("The ONNX model")
        if gives_labels(self.output):
            return result
        if several:
            return np.asarray(result.argmax(axis=-1))
        if self.level is None and not self._ends_in_sigmoid:
            raise uncertain_labels("The ONNX model")
        level = 0.5 if self.level is None else self.level
        return (result.astype(np.float64).ravel() > level).astype(np.int64)

    @cached_property
    def _ends_in_sigmoid(self) -> bool:
        if is_a(self.model, "InferenceSession"):
            return False
        last = source_of(self.model.graph, self.output.name)
        return last is not None and bool(last.op_type == "Sigmoid")

    def _output_for(self, frame: pd.DataFrame) -> NDArray[Any]:
        """An export may fix the number of rows in a call; the last call is then filled up."""
        stated = next(iter(self.session.get_inputs()[0].shape), None)
        size = stated if isinstance(stated, int) and stated > 0 else len(frame)
        tensors, outputs = self._tensors(frame), []
        for start in range(0, len(frame), size):
            rows = np.arange(start, start + size) % len(frame)
            batch = {name: tensor[rows] for name, tensor in tensors.items()}
            outputs.append(self.session.run([self.output.name], batch)[0])
        return np.concatenate(outputs)[: len(frame)]

    def _tensors(self, frame: pd.DataFrame) -> dict[str, NDArray[Any]]:
        """Each input takes as many of the columns as it is wide, in turn."""
        tensors, start = {}, 0
        for each in self.session.get_inputs():
            width, kind = _width(each) or frame.shape[1], each.type[len("tensor(") : -1]
            columns = frame.iloc[:, start : start + width]
            if kind in ("float", "double"):
                with np.errstate(over="ignore"):
                    tensor = columns.to_numpy(_DTYPES[kind], na_value=np.nan)
            else:
                tensor = columns.to_numpy(_DTYPES.get(kind, kind))
            tensors[each.name] = tensor.ravel() if len(each.shape) == 1 else tensor
            start += width
        return tensors

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "level": self.level}


def _width(tensor: Any) -> int | None:
    if len(tensor.shape) == 1:
        return 1
    return tensor.shape[-1] if tensor.shape and isinstance(tensor.shape[-1], int) else None


def _identifier(name: str) -> str:
    """As skl2onnx names the input that it makes of a column."""
    return re.sub(r"^(?=\d)|[^\w+]", "_", name)


def _classes(model: Any, last: Any, output: Any) -> tuple[Any, ...]:
    """The labels in the order of the scores, if the graph tells them."""
    import onnx

    if last.op_type in _CLASSIFIERS:
        given = attributes_of(last)
        numbers = given.get("classlabels_int64s", given.get("classlabels_ints", ()))
        return tuple(numbers) or tuple(name.decode() for name in given["classlabels_strings"])
    if last.op_type in ("ArrayFeatureExtractor", "Gather"):
        stored = [each for each in model.graph.initializer if each.name == last.input[0]]
        return tuple(onnx.numpy_helper.to_array(stored[0]).ravel().tolist()) if stored else ()
    if last.op_type != "ArgMax" and gives_labels(output):
        return ()
    scores = last.input[0] if last.op_type == "ArgMax" else output.name
    shaped = onnx.shape_inference.infer_shapes(model).graph
    for tensor in (*shaped.value_info, *shaped.output):
        dimensions = tensor.type.tensor_type.shape.dim
        if tensor.name == scores and dimensions:
            width = dimensions[-1].dim_value if len(dimensions) > 1 else 1
            return tuple(range(max(2, width))) if width else ()
    return ()
