"""Tiny seeded convolutional networks in ONNX, which take a flat table of pixels."""

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

KINDS = ("plain", "normalised", "average", "max", "residual", "everything")


class Builder:
    """`net.Relu(x)` adds a node, and gives the name of its output. Arrays are stored."""

    def __init__(self, seed=0):
        self.rng, self.nodes, self.stored = np.random.default_rng(seed), [], []

    def __getattr__(self, kind):
        def add(*inputs, **attributes):
            names = [x if isinstance(x, str) else self.store(x) for x in inputs]
            self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add

    def store(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        self.stored.append(numpy_helper.from_array(value, f"c{len(self.stored)}"))
        return self.stored[-1].name

    def weights(self, *shape):
        return self.rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:]))

    def conv(self, x, n_in, n_out, size, **attributes):
        bias = self.rng.normal(size=n_out) / 5
        return self.Conv(x, self.weights(n_out, n_in, size, size), bias, **attributes)

    def normalised(self, x, channels):
        scale, variance = self.rng.uniform(0.5, 1.5, (2, channels))
        shift, mean = self.rng.normal(size=(2, channels)) / 5
        return self.BatchNormalization(x, scale, shift, mean, variance)

    def model(self, output, shape, opset=19):
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [None, *shape])
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [image], [result], self.stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        model.ir_version = 10
        return onnx.shape_inference.infer_shapes(model)

    def classifier(self, x, shape, n_classes=3):
        """With a last layer under which every class is common."""
        x = self.Flatten(x)
        hidden = outputs(self.model(x, shape), pixels(shape))
        weights = self.weights(n_classes, hidden.shape[1])
        return self.model(self.Gemm(x, weights, -weights @ hidden.mean(axis=0), transB=1), shape)


def pixels(shape=(1, 4, 4), n_rows=60, seed=0):
    """Images with values in [0, 1], as a flat table."""
    values = np.random.default_rng(seed).random((n_rows, np.prod(shape)), dtype=np.float32)
    return pd.DataFrame(values).add_prefix("p")


def outputs(model, rows):
    """What onnxruntime gives for flat rows."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    images = np.asarray(rows, np.float32).reshape(-1, *session.get_inputs()[0].shape[1:])
    return session.run(None, {"image": images})[0]


def tiny_network(kind="everything", seed=0, shape=(1, 4, 4), n_classes=3):
    """One of `KINDS`, for images of `shape`, which has the channels first."""
    net = Builder(seed)
    x = net.conv("image", shape[0], 2, 2)
    x = net.Relu(net.normalised(x, 2) if kind in ("normalised", "everything") else x)
    if kind in ("residual", "everything"):
        inner = net.Relu(net.conv(x, 2, 1, 1))
        x = net.Relu(net.Add(net.conv(inner, 1, 2, 3, pads=[1] * 4), x))
    if kind in ("max", "everything"):
        x = net.MaxPool(x, kernel_shape=[2, 2])
    if kind in ("average", "everything"):
        x = net.AveragePool(x, kernel_shape=[2, 1])
    return net.classifier(x, shape, n_classes)
