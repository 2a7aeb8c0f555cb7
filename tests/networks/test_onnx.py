import numpy as np
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import LinearSVC

import suffice
from tests.networks.brute import assert_read_exactly, fit, labelled_rows


def labels_of(graph):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return lambda rows: session.run(None, {"X": rows})[0].ravel()


def perceptron(**options):
    return MLPClassifier((10, 8), solver="lbfgs", max_iter=30, random_state=0, **options)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("model", "form", "dtype"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), "linear", np.float32),
        (make_pipeline(StandardScaler(), LogisticRegression()), "linear", np.float64),
        (LinearSVC(), "linear", np.float32),
        (SGDClassifier(random_state=0), "linear", np.float32),
        (make_pipeline(MinMaxScaler(), perceptron()), "network", np.float32),
        (make_pipeline(MinMaxScaler(), perceptron()), "network", np.float64),
    ],
)
def test_exports_of_scikit_learn_are_read_exactly(model, form, n_classes, dtype):
    X, y = labelled_rows(n_classes, dtype)
    options = {"zipmap": False} if dtype == np.float64 else None
    graph = to_onnx(fit(model, X, 10 * y + 3), X[:1], options=options)
    assert_read_exactly(graph, X, labels_of(graph), form)


def test_an_input_for_each_column_is_matched_by_name():
    X, y = labelled_rows(3, np.float32)
    table = pd.DataFrame(X, columns=list("abcd"))
    columns = make_column_transformer((StandardScaler(), list("dabc")))
    model = fit(make_pipeline(columns, perceptron()), table, np.array(list("xyz"))[y])
    explainer = suffice.Explainer(to_onnx(model, table[:1]), table)
    assert explainer.form == "network"
    reason = explainer.sufficient(table.iloc[0])
    assert reason.prediction == model.predict(table)[0]
    assert reason.prediction not in model.predict(reason.witnesses)


def graph_of(nodes, **constants):
    stored = [numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 4])]
    outputs = [helper.make_tensor_value_info("label", TensorProto.INT64, None)]
    graph = helper.make_graph(nodes, "model", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_every_attribute_of_gemm_and_argmax_counts():
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Sub", ["centre", "X"], ["moved"]),
        helper.make_node("Gemm", ["moved", "W", "b"], ["z"], alpha=-3.0, beta=0.5, transB=1),
        helper.make_node("Relu", ["z"], ["a"]),
        helper.make_node("Gemm", ["a", "V"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["label"], axis=1, select_last_index=1),
    ]
    shapes = {"centre": 4, "W": (16, 4), "b": 16, "V": (16, 3)}
    graph = graph_of(nodes, **{name: rng.normal(size=shape) for name, shape in shapes.items()})
    assert_read_exactly(graph, labelled_rows(2, np.float32)[0], labels_of(graph), "network")


@pytest.mark.parametrize("last", [0, 1])
def test_a_tie_goes_as_argmax_says(last):
    nodes = [
        helper.make_node("MatMul", ["X", "W"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["label"], axis=1, select_last_index=last),
    ]
    explainer = suffice.Explainer(graph_of(nodes, W=np.eye(4)[:, :2]), np.eye(4, dtype=int))
    reason = explainer.sufficient(np.eye(4, dtype=int)[last])
    assert (reason.prediction, len(reason.features), reason.undecided) == (last, 1, ())


def test_a_class_named_for_nan_scores_is_not_passed_over():
    X, y = labelled_rows(2, np.float32)
    graph = to_onnx(fit(LogisticRegression(), X, y), X[:1])
    X[5, 2] = np.nan
    with pytest.raises(suffice.UnsupportedError, match="names a class when 'x2' is nan"):
        suffice.Explainer(graph, X).sufficient(X[0])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (perceptron(activation="tanh"), "operator Tanh"),
        (perceptron(activation="logistic"), "sigmoid to several"),
        (make_pipeline(Normalizer(), LogisticRegression()), "operator Normalizer"),
    ],
)
def test_other_graphs_are_black_boxes_that_name_the_cause(model, cause):
    X, y = labelled_rows(2, np.float32)
    with pytest.warns(suffice.SufficeWarning, match=cause):
        assert suffice.Explainer(to_onnx(fit(model, X, y), X[:1]), X).form == "black box"
