import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.readers.registry import interface_of
from tests.readers.fitting import (
    assert_read_exactly,
    awkward_rows,
    black_box_cause,
    numbers,
    opened,
)
from tests.readers.graphs import second_probability, session_of

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
ODD = (np.nan, np.inf, -np.inf)
MODELS = {
    "tree": lambda: DecisionTreeClassifier(max_depth=4),
    "forest": lambda: RandomForestClassifier(6, random_state=0),
    "boosted": lambda: GradientBoostingClassifier(n_estimators=6, learning_rate=0.4),
    "scaled": lambda: make_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=4)),
}


def runtime_labels(model, dtype=np.float32):
    return lambda table: session_of(model).run(None, {"X": np.asarray(table, dtype)})[0]


@pytest.mark.parametrize("labels", [[7, 3], ["b", "c", "a"]], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_exported_models(name, labels):
    X, y = numbers(len(labels))
    model = to_onnx(MODELS[name]().fit(X, np.array(labels)[y]), X[:1].astype(np.float32))
    assert_read_exactly(model, X, ODD, runtime_labels(model))


def test_an_input_for_each_column_is_matched_by_name():
    X, y = numbers()
    frame = pd.DataFrame(X.astype(np.float32), columns=["age", "net income", "debt", "town"])
    scale = make_column_transformer((StandardScaler(), [2, 0]), remainder="passthrough")
    model = to_onnx(make_pipeline(scale, MODELS["tree"]()).fit(frame, y), frame[:1])

    def labels(table):
        inputs = {name.replace(" ", "_"): table[[name]].to_numpy() for name in table}
        return session_of(model).run(None, inputs)[0]

    assert_read_exactly(model, frame.iloc[:, ::-1], ODD, labels)


def stumps(rng, classes, scored, negative, base, double):
    """Five stumps, whose nodes are not numbered in the order in which they are listed."""
    trees, leaves = np.repeat(range(5), 3).tolist(), [(t, n) for t in range(5) for n in (0, 4)]
    weighted = [(tree, node, c) for tree, node in leaves for c in scored]
    choices = [0.0, 0.1, 0.125, 0.2, 0.25] + [-0.1, -0.3] * negative
    node = helper.make_node(
        "TreeEnsembleClassifier",
        ["X"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        nodes_treeids=trees,
        nodes_nodeids=[2, 0, 4] * 5,
        nodes_featureids=rng.integers(4, size=15).tolist(),
        nodes_modes=[each for mode in rng.choice(MODES, 5) for each in (str(mode), "LEAF", "LEAF")],
        nodes_values=rng.choice([0.0, 0.1, 2.0], 15).tolist(),
        nodes_truenodeids=[4, 0, 0] * 5,
        nodes_falsenodeids=[0, 0, 0] * 5,
        nodes_missing_value_tracks_true=rng.integers(2, size=15).tolist(),
        class_treeids=[each[0] for each in weighted],
        class_nodeids=[each[1] for each in weighted],
        class_ids=[each[2] for each in weighted],
        class_weights=rng.choice(choices, len(weighted)).tolist(),
        classlabels_int64s=list(range(classes)),
        post_transform=str(rng.choice(["NONE", "LOGISTIC"])),
        **({"base_values": rng.choice([0.1, -0.2], base).tolist()} if base else {}),
    )
    kind = TensorProto.DOUBLE if double else TensorProto.FLOAT
    inputs = [helper.make_tensor_value_info("X", kind, [None, 4])]
    outputs = [helper.make_tensor_value_info("label", TensorProto.INT64, [None])]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "stumps", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


@pytest.mark.parametrize(
    ("classes", "scored", "base"),
    [(2, [0], 0), (2, [1], 0), (2, [0], 1), (3, [0, 1, 2], 0), (3, [0, 1, 2], 3)],
    ids=str,
)
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), negative=st.booleans(), double=st.booleans())
def test_every_kind_of_test_and_weight(classes, scored, base, seed, negative, double):
    model = stumps(np.random.default_rng(seed), classes, scored, negative, base, double)
    context = opened(model, numbers(rows=30)[0])
    rows = awkward_rows(context, ODD, count=300)
    expected = runtime_labels(model, np.float64 if double else np.float32)(rows)
    np.testing.assert_array_equal(context.predict(rows), expected)


def test_a_class_that_may_get_no_score_makes_a_black_box():
    model = stumps(np.random.default_rng(0), 3, [0, 2], negative=True, base=0, double=False)
    assert "no score for a class" in black_box_cause(model, numbers(rows=30)[0])


def test_an_export_with_a_fixed_number_of_rows():
    X, y = numbers(rows=50)
    model = to_onnx(MODELS["tree"]().fit(X, y), X[:1].astype(np.float32))
    expected = runtime_labels(model)(X)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 7
    np.testing.assert_array_equal(opened(model, X).black_box.predict(X), expected)


def test_an_operator_that_mixes_columns_makes_a_black_box():
    X, y = numbers()
    fitted = make_pipeline(Normalizer(), MODELS["tree"]()).fit(X, y)
    assert "Normalizer" in black_box_cause(to_onnx(fitted, X[:1].astype(np.float32)), X)


def test_a_session_is_a_black_box_and_a_model_can_be_pickled():
    X, y = numbers()
    model = to_onnx(MODELS["tree"]().fit(X, y), X[:1].astype(np.float32))
    assert "onnx.load" in black_box_cause(session_of(model), X)
    copy = cloudpickle.loads(cloudpickle.dumps(opened(model, X)))
    np.testing.assert_array_equal(copy.black_box.predict(X), runtime_labels(model)(X))


def assert_cut_exactly(model, X, scores, of=None):
    """At cuts on the model's own scores, and one float below them."""
    own = np.unique(scores(X))
    own = own[:-1][:: len(own) // 4 + 1]
    for cuts in (own, np.nextafter(own, -np.inf), np.nextafter(own.astype(float), -np.inf)):
        bands = suffice.Bands(model, cuts, of=of)
        assert_read_exactly(bands, X, ODD, lambda rows, at=cuts: np.searchsorted(at, scores(rows)))


def with_ending(model, kind, *constants):
    trees, names = model.graph.node[-1], [f"constant{k}" for k in range(len(constants))]
    model.graph.node.append(helper.make_node(kind, ["sum", *names], trees.output))
    trees.output[0] = "sum"
    for name, value in zip(names, constants, strict=True):
        model.graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, [1], [value]))
    return model


def averaged(model):
    model.graph.node[-1].attribute.append(helper.make_attribute("aggregate_function", "AVERAGE"))
    return model


@pytest.mark.parametrize(
    ("kind", "dtype", "change"),
    [
        (RandomForestRegressor, np.float32, lambda model: model),
        (GradientBoostingRegressor, np.float32, averaged),
        (GradientBoostingRegressor, np.float32, lambda model: with_ending(model, "Div", -0.3)),
        (GradientBoostingRegressor, np.float64, lambda model: model),
    ],
)
def test_regressors(kind, dtype, change):
    X = numbers()[0]
    fitted = kind(n_estimators=7, max_depth=3, random_state=0).fit(X, X[:, 0] + X[:, 3])
    model = change(to_onnx(fitted, X[:1].astype(dtype)))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    assert interface_of(model).regressor
    assert_cut_exactly(model, X, lambda rows: runtime_labels(model, dtype)(rows).ravel())


@pytest.mark.parametrize("kind", ["Exp", "Sigmoid"])
def test_an_ending_that_is_not_monotone_to_the_last_bit_makes_a_black_box(kind):
    X, y = numbers()
    model = to_onnx(RandomForestRegressor(2).fit(X, y), X[:1].astype(np.float32))
    assert "not monotone" in black_box_cause(suffice.Bands(with_ending(model, kind), 0.6), X)


def test_dividing_by_the_sum_makes_a_black_box():
    X, y = numbers()
    model = to_onnx(RandomForestRegressor(2).fit(X, y + 1), X[:1].astype(np.float32))
    with_ending(model, "Div", 2.0).graph.node[-1].input.reverse()
    assert "divides by the sum" in black_box_cause(suffice.Bands(model, 1.5), X)


@pytest.mark.parametrize(("name", "classes"), [("forest", 2), ("forest", 3), ("boosted", 2)])
def test_bands_on_a_probability(name, classes):
    X, y = numbers(classes)
    model = to_onnx(MODELS[name]().fit(X, y), X[:1].astype(np.float32))

    def scores(rows):
        return second_probability(model, {"X": rows.astype(np.float32)})

    assert_cut_exactly(model, X, scores, of=1)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("of", [0, 1])
@pytest.mark.parametrize(("link", "base"), [("LOGISTIC", 1), ("NONE", 0)])
def test_bands_on_either_class(link, base, of, double):
    model = stumps(np.random.default_rng(1), 2, [0], link == "LOGISTIC", base, double)
    next(x for x in model.graph.node[0].attribute if x.name == "post_transform").s = link.encode()
    model.graph.output.append(helper.make_tensor_value_info("scores", TensorProto.FLOAT, None))
    session, dtype = session_of(model), np.float64 if double else np.float32

    def scores(rows):
        return session.run(None, {"X": rows.astype(dtype)})[1][:, of]

    assert_cut_exactly(model, numbers(rows=60)[0], scores, of)
