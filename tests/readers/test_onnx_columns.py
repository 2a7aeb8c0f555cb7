import itertools

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler

import suffice
from suffice.models.network import UNSURE
from tests.engines.networks.brute import fit
from tests.readers.fitting import (
    TOWNS,
    around,
    assert_read_exactly,
    black_box_cause,
    numbers,
    opened,
)
from tests.readers.graphs import session_of

MODELS = {
    "trees": lambda: RandomForestClassifier(4, max_depth=6, max_features=None, random_state=0),
    "linear": LogisticRegression,
    "network": lambda: MLPClassifier((6,), solver="lbfgs", max_iter=20, random_state=0),
}
STEPS = {
    "one-hot": lambda: [
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town", "home"]),
        (OneHotEncoder(drop="first", handle_unknown="ignore"), ["rooms"]),
    ],
    "ordinal": lambda: [
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["home", "town"]),
        (OrdinalEncoder(), ["rooms"]),
        (make_pipeline(SimpleImputer(), MinMaxScaler()), ["income", "age"]),
    ],
    "imputed": lambda: [
        (
            make_pipeline(
                SimpleImputer(missing_values="?", strategy="most_frequent"),
                OneHotEncoder(handle_unknown="ignore"),
            ),
            ["town", "home"],
        ),
        (SimpleImputer(), ["age", "income"]),
        (StandardScaler(), ["rooms"]),
    ],
}


def loans():
    X, y = numbers(missing=True)
    table = pd.DataFrame(X[:, :2], columns=["age", "income"], dtype=np.float32)
    homes = np.array(["own", "?", "rent"])[np.sign(X[:, 2]).astype(int)]
    towns = np.array(TOWNS)[X[:, 3].astype(int) % len(TOWNS)]
    table = table.assign(town=towns, home=homes, rooms=X[:, 3].astype(int) % 3)
    return table.astype({"town": object, "home": object}), y


def exported(steps, form):
    table, y = loans()
    pipeline = make_pipeline(make_column_transformer(*steps), MODELS[form]())
    return to_onnx(fit(pipeline, table, y), table[:1]), table


def labels_of(model):
    session = session_of(model)

    def labels(table):
        return session.run(None, {x.name: table[[x.name]].to_numpy() for x in session.get_inputs()})

    return lambda table: labels(table)[0]


@pytest.mark.parametrize("form", MODELS)
@pytest.mark.parametrize("steps", STEPS)
def test_column_transformers_are_read_exactly(steps, form):
    model, table = exported(STEPS[steps](), form)
    table.loc[0, "town"], table.loc[1, "town"] = "Nowhere", None
    values = [[-1, 0, np.nan], [-30, 20, np.nan], [*TOWNS, "Nowhere", None], ["own", "?", "rent"]]
    grid = pd.DataFrame(itertools.product(*values, range(-1, 4)), columns=table.columns)
    grid, context = grid.astype(table.dtypes), opened(model, table)
    assert context.form.name == form
    rows, expected = context.schema.encode(grid), labels_of(model)(grid)
    if form == "trees":
        assert_read_exactly(model, table, predict=labels_of(model))
    else:
        assert (context.form.sure_classes(rows) != UNSURE).mean() > 0.95
    np.testing.assert_array_equal(context.predict(rows), expected)


@pytest.mark.parametrize("steps", STEPS)
def test_the_levels_that_the_graph_knows_enter_the_domain(steps):
    model, table = exported(STEPS[steps](), "linear")
    schema = opened(model, table[table.town.isin(TOWNS[:2]) & (table.home == "own")]).schema
    assert set(schema.columns[schema.position("town")].levels) == set(TOWNS)
    homes = {"own", "rent"} if steps == "imputed" else {"own", "rent", "?"}
    assert set(schema.columns[schema.position("home")].levels) == homes


@pytest.mark.parametrize("form", ["trees", "linear"])
def test_answers_keep_to_the_values_that_an_encoder_takes(form):
    steps = [(OneHotEncoder(), ["town", "home"]), (OneHotEncoder(), ["rooms"])]
    model, table = exported(steps, form)
    explainer = suffice.Explainer(model, table)
    reason = explainer.sufficient(table.iloc[0])
    assert (explainer.form, len(reason.witnesses) > 0) == (form, True)
    assert reason.prediction not in labels_of(model)(reason.witnesses)
    with pytest.raises(suffice.InputError, match="Unknown Category"):
        explainer.sufficient({**table.iloc[0], "rooms": 7})


@pytest.mark.parametrize("form", ["trees", "linear"])
def test_a_float_is_rounded_and_cut_towards_zero_before_it_is_encoded(form):
    X, y = numbers()
    steps = (OneHotEncoder(handle_unknown="ignore"), [3]), (StandardScaler(), [1, 0])
    pipeline = fit(make_pipeline(make_column_transformer(*steps), MODELS[form]()), X, y)
    model = to_onnx(pipeline, X[:1].astype(np.float32))
    values = np.append(around(np.arange(-1.0, 8)), np.nan)
    rows = np.repeat(X[:20], len(values), axis=0)
    rows[:, 3] = np.tile(values, 20)
    context = opened(model, X)
    assert context.form.name == form
    expected = session_of(model).run(None, {"X": rows.astype(np.float32)})[0]
    np.testing.assert_array_equal(context.predict(rows), expected)


def before_trees(*nodes):
    X, y = numbers()
    model = to_onnx(MODELS["trees"]().fit(X, y), X[:1].astype(np.float32))
    model.graph.node[0].input[0] = "prepared"
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    return model, X


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        ("Imputer", {"imputed_value_floats": [3.0, -40, 0, 4], "replaced_value_float": 0.1}),
        ("LabelEncoder", {"keys_floats": [0.1, 1, np.nan], "values_floats": [0.0, 4, 2]}),
    ],
)
@pytest.mark.parametrize("version", [2, 4])
def test_floats_are_matched_as_onnxruntime_rounds_them(kind, given, version):
    model, X = before_trees(
        helper.make_node(kind, ["X"], ["prepared"], None, None, "ai.onnx.ml", **given)
    )
    next(x for x in model.opset_import if x.domain == "ai.onnx.ml").version = version
    rows = np.random.default_rng(0).choice([*around(np.array([0.1, 1])), np.nan, 5], (2000, 4))
    context, expected = opened(model, X), session_of(model).run(None, {"X": np.float32(rows)})[0]
    assert (context.form.name, set(expected)) == ("trees", {0, 1})
    np.testing.assert_array_equal(context.predict(rows), expected)


def test_numbers_that_are_cut_down_and_not_encoded_make_a_black_box():
    model, X = before_trees(
        helper.make_node("Cast", ["X"], ["whole"], to=TensorProto.INT64),
        helper.make_node("Cast", ["whole"], ["prepared"], to=TensorProto.FLOAT),
    )
    assert "down to whole numbers" in black_box_cause(model, X)


@pytest.mark.parametrize("regressor", [Ridge(), RandomForestRegressor(3, random_state=0)])
def test_a_regressor_is_explained_within_a_distance(regressor):
    table, y = loans()
    pipeline = make_pipeline(make_column_transformer(*STEPS["one-hot"]()), regressor)
    model, table = to_onnx(pipeline.fit(table, y), table[:1]), table.dropna()
    reason = suffice.Explainer(model, table).sufficient(table.iloc[0], within=0.1)
    moves = labels_of(model)(reason.witnesses).astype(float) - labels_of(model)(table[:1])
    assert len(moves) == len(reason.features) > 0
    assert (np.abs(moves) > 0.1).all()
