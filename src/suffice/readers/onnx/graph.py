"""An ONNX graph: which node makes each tensor, which tensors are stored, and what is known."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.runtime.arrays import Floats

DTYPES: dict[int, Any] = {
    1: np.float32,
    2: np.uint8,
    6: np.int32,
    7: np.int64,
    8: str,
    11: np.float64,
}
"""By ONNX's numbers for them, the element types that are read."""
FLOATS = (np.float32, np.float64)
RESHAPING = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_WINDOW = "auto_pad dilations kernel_shape pads strides"
_ATTRIBUTES = {
    "ai.onnx": {
        **dict.fromkeys(("Identity", *ARITHMETIC, "MatMul", "Where"), ""),
        **dict.fromkeys(("Relu", "PRelu", "Sigmoid", "Exp", "Neg", "Sum"), ""),
        **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "Slice"), ""),
        **dict.fromkeys(
            ("ReduceMean", "ReduceSum", "ReduceMax"), "axes keepdims noop_with_empty_axes"
        ),
        "AveragePool": f"{_WINDOW} ceil_mode count_include_pad",
        "Clip": "min max",
        "ConstantOfShape": "value",
        "Conv": f"{_WINDOW} group",
        "Dropout": "ratio seed",
        "MaxPool": f"{_WINDOW} ceil_mode storage_order",
        "Pad": "mode pads value",
        "Shape": "start end",
        "Split": "axis split num_outputs",
        "Transpose": "perm",
        **dict.fromkeys(("Flatten", "Concat", "Gather", "Softmax", "LogSoftmax"), "axis"),
        **dict.fromkeys(("Squeeze", "Unsqueeze"), "axes"),
        "ArgMax": "axis keepdims select_last_index",
        "BatchNormalization": "epsilon momentum spatial training_mode",
        "Cast": "to saturate round_mode",  # The last two concern 8-bit floats only.
        "Gemm": "alpha beta transA transB",
        "LeakyRelu": "alpha",
        "Reshape": "allowzero",
    },
    "ai.onnx.ml": {
        "ArrayFeatureExtractor": "",
        "Imputer": (
            "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"
        ),
        "LabelEncoder": (
            "keys_floats keys_int64s keys_strings values_floats values_int64s values_strings "
            "default_float default_int64 default_string"
        ),
        "LinearClassifier": (
            "classlabels_ints classlabels_strings coefficients intercepts multi_class "
            "post_transform"
        ),
        "LinearRegressor": "coefficients intercepts post_transform targets",
        "OneHotEncoder": "cats_int64s cats_strings zeros",
        "Scaler": "offset scale",
    },
}
"""By domain, the operators that are read, with the attributes whose effect is known."""


class Graph:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.makers = {output: node for node in model.graph.node for output in node.output}
        self._stored = {each.name: each for each in model.graph.initializer}
        self.inputs = {
            each.name: each.type.tensor_type
            for each in model.graph.input
            if each.name not in self._stored
        }

    def version(self, domain: str) -> int:
        return max(int(each.version) for each in self.model.opset_import if each.domain == domain)

    def source_of(self, name: str, passing: Collection[str] = (*RESHAPING, "Cast")) -> Any:
        """The node that works out a tensor, behind those that pass it on; None for an input."""
        node = self.makers.get(name)
        for _ in self.makers:
            if node is None or node.op_type not in passing:
                break
            node = self.makers.get(node.input[0])
        return node

    def stored(self, name: str) -> NDArray[Any] | None:
        """The value of a tensor, if it is stored in the model."""
        import onnx

        node, tensor = self.makers.get(name), self._stored.get(name)
        if node is not None and node.op_type == "Constant":
            ((kind, tensor),) = attributes_of(node).items()
            if kind != "value":
                return np.array(tensor) if kind.startswith(("value_int", "value_float")) else None
        elif node is not None and node.op_type == "Identity":
            tensor = self._stored.get(node.input[0])
        return None if tensor is None else onnx.numpy_helper.to_array(tensor)

    def constant(self, name: str) -> Floats | None:
        """A stored tensor of numbers."""
        value = self.stored(name)
        return None if value is None or value.dtype == object else value.astype(np.float64)

    def varying_input(self, node: Any) -> str:
        """The one input of a node that comes from the rows."""
        sources = node.input[:1] if node.op_type in RESHAPING else node.input
        varying = [each for each in sources if each and self.stored(each) is None]
        if len(varying) != 1:
            raise UnreadableError(f"its {node.op_type} is not part of a plain chain of layers")
        return str(varying[0])

    def reshaped(self, node: Any, row: NDArray[Any], second: Any = None) -> NDArray[Any]:
        """What one of `RESHAPING` makes of a batch of one row. Its values keep their order.

        `second` is its second input, if that was worked out.
        """
        given, kind = attributes_of(node), node.op_type
        if second is None:
            second = self.stored(node.input[1]) if len(node.input) > 1 else given.get("axes")
        if kind == "Flatten":
            result = row.reshape(math.prod(row.shape[: given.get("axis", 1)]), -1)
        elif kind == "Identity":
            result = row
        elif kind == "Reshape" and second is not None:
            sizes = [size or row.shape[axis] for axis, size in enumerate(second.tolist())]
            # The first size may be a fixed number of rows.
            result = row.reshape(1 if -1 in sizes[1:] else -1, *sizes[1:])
        elif kind == "Unsqueeze" and second is not None:
            result = np.expand_dims(row, tuple(second))
        elif kind == "Squeeze":
            axes = (
                [k for k in range(1, row.ndim) if row.shape[k] == 1] if second is None else second
            )
            result = row.squeeze(tuple(axes))
        else:  # A shape that is worked out from the number of rows.
            result = row.reshape(1, -1)
        return result


def attributes_of(node: Any) -> dict[str, Any]:
    import onnx

    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def require_known_node(node: Any) -> None:
    """Refuse a node that has the name of an operator that is read, but may do something else."""
    for domain, operators in _ATTRIBUTES.items():
        if node.op_type in operators:
            require_known(f"{node.op_type}'s domain", [node.domain or "ai.onnx"], domain)
            attributes = [each.name for each in node.attribute]
            require_known(f"{node.op_type}'s attribute", attributes, operators[node.op_type])


def for_each_value(constant: Any, row: NDArray[Any]) -> NDArray[Any]:
    """A constant, broadcast over a batch of one row."""
    shape = np.broadcast_shapes(np.shape(constant), row.shape)
    if math.prod(shape) != row.size:
        raise UnreadableError("it combines a layer with a constant of another shape")
    return np.broadcast_to(constant, shape).ravel()
