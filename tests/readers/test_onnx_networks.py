import cloudpickle
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, SGDClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import LinearSVC

import suffice
from suffice.readers.registry import interface_of
from tests.engines.networks.brute import assert_read_exactly, fit, labelled_rows
from tests.readers.graphs import assert_bands_read_exactly, second_probability, session_of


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


def graph_of(nodes, output=TensorProto.INT64, shape=(None, 4), **constants):
    stored = [numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info("label", output, None)]
    graph = helper.make_graph(nodes, "model", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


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


node = helper.make_node
SCORE = node("MatMul", ["X", "w"], ["score"])
CONSTANTS = {"w": [[1], [-2], [0.5], [0]], "W": np.eye(4)[:, :2], "low": 0.01, "high": 0.99}


@pytest.mark.parametrize(
    ("ending", "level"),
    [
        ([node("Identity", ["score"], ["label"])], 0.0),
        ([node("Identity", ["score"], ["label"])], 0.3),
        ([node("Sigmoid", ["score"], ["p"]), node("Clip", ["p", "low", "high"], ["label"])], 0.7),
    ],
)
def test_an_uncertain_output_is_a_regressors_and_can_be_cut(ending, level):
    graph = graph_of([SCORE, *ending], TensorProto.FLOAT, **CONSTANTS)
    X, bands = labelled_rows(2, np.float32)[0], suffice.Bands(graph, [level])
    assert interface_of(graph).regressor

    def predict(rows):
        return (labels_of(graph)(rows).astype(float) > level).astype(int)

    assert_read_exactly(bands, X, predict, "linear")
    copy = cloudpickle.loads(cloudpickle.dumps(suffice.Explainer(bands, X)._context))
    assert (copy.black_box.predict(copy.data) == predict(X)).all()
    with pytest.warns(suffice.SufficeWarning, match="does not show its graph"):
        explainer = suffice.Explainer(suffice.Bands(session_of(graph), [level]), X)
    assert (explainer.predict(X) == predict(X)).all()


@pytest.mark.parametrize(
    ("model", "form", "dtype"),
    [
        (make_pipeline(StandardScaler(), Ridge()), "linear", np.float32),
        (make_pipeline(StandardScaler(), Ridge()), "linear", np.float64),
        (PoissonRegressor(), "linear", np.float32),
        (MLPRegressor(hidden_layer_sizes=6, max_iter=5, random_state=0), "network", np.float32),
    ],
)
def test_regressors_are_read_exactly(model, form, dtype):
    X = labelled_rows(2, dtype)[0]
    graph = to_onnx(fit(model, X, np.exp(X[:, 0] - X[:, 1])), X[:1])
    assert interface_of(graph).regressor
    assert_bands_read_exactly(graph, X, labels_of(graph)(X), form)


@pytest.mark.parametrize(
    ("model", "form", "dtype"),
    [
        (LogisticRegression(), "linear", np.float32),
        (LogisticRegression(), "linear", np.float64),
        (SGDClassifier(loss="log_loss", alpha=0.1, random_state=0), "linear", np.float32),
        (perceptron(alpha=3), "network", np.float32),
    ],
)
def test_bands_on_a_probability_are_read_exactly(model, form, dtype):
    X, y = labelled_rows(2, dtype)
    options = {"zipmap": False} if dtype == np.float64 else None
    graph = to_onnx(fit(model, X, y), X[:1], options=options)
    assert_bands_read_exactly(graph, X, second_probability(graph, {"X": X}), form)


@pytest.mark.parametrize("end", ["Identity", "Softmax", "LogSoftmax"])
def test_two_logits_give_their_softmax(end):
    nodes = [node("MatMul", ["X", "W"], ["z"]), node(end, ["z"], ["label"])]
    graph, X = graph_of(nodes, TensorProto.FLOAT, **CONSTANTS), labelled_rows(2, np.float32)[0]
    assert_bands_read_exactly(graph, X, 1 / (1 + np.exp(X[:, 0] - X[:, 1])), "linear")


def test_margins_are_not_cut_as_probabilities_nor_several_targets_as_one():
    X, y = labelled_rows(3, np.float32)
    for model in (LinearSVC(), SGDClassifier()):
        with pytest.raises(suffice.InputError, match="no probability to cut"):
            suffice.Bands(to_onnx(fit(model, X, y), X[:1]), [0.5], of=1)
    with pytest.raises(suffice.InputError, match="several targets"):
        suffice.Explainer(to_onnx(Ridge().fit(X, X[:, :2]), X[:1]), X)


@pytest.mark.parametrize(
    ("shape", "centre"),
    [((1, 1, 1, 4), (1, 1, 1, 4)), (("N", 1, 2, 2), (1, 2, 1)), ((1, 4, 1), (4, 1))],
)
def test_inputs_of_any_rank_take_flat_rows(shape, centre):
    rng, X = np.random.default_rng(0), labelled_rows(2, np.float32)[0]
    nodes = [
        node("Sub", ["X", "centre"], ["moved"]),
        node("Flatten", ["moved"], ["flat"], axis=1),
        node("MatMul", ["flat", "W"], ["product"]),
        node("Add", ["product", "b"], ["z"]),
        node("Relu", ["z"], ["a"]),
        node("MatMul", ["a", "V"], ["label"]),
    ]
    sizes = {"centre": centre, "W": (4, 9), "b": 9, "V": (9, 5)}
    constants = {name: rng.normal(size=size) for name, size in sizes.items()}
    graph = graph_of(nodes, TensorProto.FLOAT, shape, **constants)
    scores = labels_of(graph)

    def predict(rows):
        return np.array([scores(row.reshape(1, *shape[1:])).argmax() for row in rows])

    assert_read_exactly(graph, X, predict, "network")


def logistic_scores():
    given = {"coefficients": np.eye(4)[:2].ravel().tolist(), "intercepts": [0.0, 0.0]}
    given |= {"classlabels_ints": [0, 1], "post_transform": "LOGISTIC", "domain": "ai.onnx.ml"}
    return graph_of([node("LinearClassifier", ["X"], ["y", "label"], **given)], TensorProto.FLOAT)


def half_scores():
    nodes = [node("MatMul", ["X", "W"], ["z"]), node("Cast", ["z"], ["label"], to=10)]
    return graph_of(nodes, TensorProto.FLOAT16, **CONSTANTS)


def truncated_score():
    return graph_of([SCORE, node("Cast", ["score"], ["label"], to=7)], **CONSTANTS)


def own_relu():
    nodes = [node("MatMul", ["X", "W"], ["z"]), node("Relu", ["z"], ["label"], domain="own")]
    graph = graph_of(nodes, TensorProto.FLOAT, **CONSTANTS)
    body, opsets = [node("Abs", ["a"], ["b"])], graph.opset_import[:1]
    graph.functions.append(helper.make_function("own", "Relu", ["a"], ["b"], body, opsets))
    graph.opset_import.append(helper.make_opsetid("own", 1))
    return graph


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (logistic_scores, "probabilities of a LinearClassifier"),
        (half_scores, "other than float or double"),
        (truncated_score, "labels come from the operator MatMul"),
        (own_relu, "domain 'own'"),
    ],
)
def test_nodes_that_only_look_like_known_ones_are_refused(make, cause):
    with pytest.warns(suffice.SufficeWarning, match=cause):
        assert suffice.Explainer(make(), labelled_rows(2, np.float32)[0]).form == "black box"
