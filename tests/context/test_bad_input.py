"""Each mistake gets an error that names its cause."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.small import cart, grid

DATA = pd.DataFrame({"age": np.arange(20), "debt": np.arange(20) % 3 / 2})
MODEL = DecisionTreeClassifier().fit(DATA, DATA["age"] > 9)
ROW = DATA.iloc[0]


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (MODEL, DATA[["age"]], {}, "lacks the model's columns 'debt'"),
        (MODEL, DATA[["age", "debt", "age"]], {}, "duplicate columns: 'age'"),
        (MODEL, DATA[:0], {}, "empty"),
        (MODEL, "data.csv", {}, "not a table"),
        (MODEL, np.zeros((3, 5)), {}, "takes 2 columns"),
        (MODEL, DATA, {"domain": {"aeg": (0, 1)}}, "Did you mean 'age'"),
        (MODEL, DATA, {"domain": {"age": (3, 1)}}, "low <= high"),
        (MODEL, DATA, {"domain": {"age": (0.2, 0.8)}}, "holds none"),
        (MODEL, DATA, {"domain": {"age": 3}}, "list of values"),
        (MODEL, DATA, {"domain": {"age": ["old"]}}, "Pass a number"),
        (MODEL, DATA, {"groups": {"a": ["age"], "b": ["age"]}}, "both groups"),
        (MODEL, DATA, {"groups": {"age": ["debt"]}}, "name of a column"),
        (MODEL, DATA, {"distribution": "normal"}, "Unknown distribution"),
        (MODEL, DATA, {"n_threads": 0}, "n_threads"),
        (MODEL, DATA, {"random_state": -1}, "random_state"),
        (lambda rows: 1 / 0, DATA, {}, "predict failed .ZeroDivisionError"),
        (lambda rows: [0], DATA, {}, "one label for each row"),
    ],
)
def test_explainer(model, data, options, message):
    with pytest.raises(suffice.InputError, match=message):
        suffice.Explainer(model, data, **options)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"age": 1}, {}, "lacks the columns 'debt'"),
        ([1, 2, 3], {}, "has 3 values"),
        (DATA, {}, "Expected one row"),
        (3, {}, "not a row"),
        ({"age": "old", "debt": 0}, {}, "Pass a number"),
        (ROW, {"delta": 1.5}, "delta is 1.5"),
        (ROW, {"delta": float("nan")}, "delta is nan"),
        (ROW, {"relative": True}, "Pass a delta"),
        (ROW, {"method": "smallest"}, "Unknown method"),
        (ROW, {"exclude": ["dept"]}, "Did you mean 'debt'"),
        (ROW, {"cost": {"age": -1}}, "cost of 'age'"),
        (ROW, {"cost": {"sex": 1}}, "Unknown feature 'sex'"),
        (ROW, {"confidence": 1}, "confidence"),
        (ROW, {"time_limit": -1}, "time_limit"),
        (ROW, {"target": "maybe"}, "Unknown class 'maybe'"),
        (ROW, {"target": False}, "already classified"),
        (None, {"epsilon": 0.1}, "Pass a row"),
        (None, {"unit": "split"}, "Pass a row"),
    ],
)
def test_question(row, options, message):
    with pytest.raises(suffice.InputError, match=message):
        suffice.Explainer(MODEL, DATA).contrastive(row, **options)


@pytest.mark.parametrize("target", [[1, 2], {1, 2}, np.array([1, 2])], ids=str)
def test_several_targets_get_a_clear_error(target):
    X = grid(a=[0, 1, 2], b=[0, 1])
    with pytest.raises(suffice.InputError):
        suffice.Explainer(cart(X, X.a), X).contrastive(X.iloc[0], target=target)


def test_ragged_rows_get_a_clear_error():
    X = grid(a=[0.0, 1.0], b=[0.0, 1.0]).to_numpy()
    with pytest.raises(suffice.InputError):
        suffice.Explainer(cart(X, X[:, 0]), X).sufficient([[0.0, 1.0], [1.0]])
