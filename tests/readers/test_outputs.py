"""What a model's outputs tell: whether they are labels or numbers, and whether they are random."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import suffice

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(8, size=(200, 3)), columns=[*"abc"])
Y = (X.a + RNG.normal(size=200) > 4).astype(int)


def amount(rows):
    rows = np.asarray(rows)
    return 10.3 * rows[:, 0] + 0.017 * rows[:, 1]


class Fitted:
    """Of a library that suffice does not know."""

    def __init__(self, function, **attributes):
        vars(self).update(attributes, function=function)

    def fit(self, rows, target):
        return self

    def predict(self, rows):
        return self.function(rows)


class Step(Fitted, BaseEstimator):
    def __init__(self):
        super().__init__(amount, fitted_=True)


NUMERIC = {
    "array": lambda: Fitted(amount),
    "column": lambda: Fitted(lambda rows: pd.DataFrame(amount(rows))),
    "objects": lambda: Fitted(lambda rows: amount(rows).astype(object)),
    "whole numbers": lambda: Fitted(lambda rows: 10 * rows.a),
    "function": lambda: amount,
    "pipeline": lambda: make_pipeline(FunctionTransformer(), Step()).fit(X, Y),
}


@pytest.mark.filterwarnings("ignore:The model is treated as a black box")
@pytest.mark.parametrize("kind", NUMERIC)
def test_any_predict_that_gives_numbers_takes_within_and_bands(kind):
    model, row = NUMERIC[kind](), {"a": 5, "b": 1, "c": 1}
    reason = suffice.Explainer(model, X).sufficient(row, within=1)
    assert (reason.features, reason.prediction) == (("a",), pytest.approx(51, abs=1))
    assert suffice.verify(reason, model, X).ok
    bands = suffice.Bands(model, [45])
    assert (suffice.Explainer(bands, X).predict(X) == (X.a > 4)).all()


@pytest.mark.parametrize("attributes", [{"predict_proba": None}, {"classes_": [0, 1]}])
def test_numbers_make_a_regressor_of_what_looks_like_a_classifier(attributes):
    model = Fitted(amount, **attributes)
    explainer = suffice.Explainer(model, X)
    assert explainer.sufficient(X.iloc[0], within=1).features == ("a",)
    with pytest.raises(suffice.InputError, match="function that returns"):
        suffice.Bands(model, [45])


def test_labels_of_such_a_model_stay_labels():
    explainer = suffice.Explainer(Fitted(lambda rows: np.where(rows.a > 4, "yes", "no")), X)
    assert explainer.sufficient(X.iloc[0]).features == ("a",)
    with pytest.raises(suffice.InputError, match="classifier"):
        explainer.sufficient(X.iloc[0], within=1)


def coins(rows):
    return RNG.random(len(rows))


RANDOM = {
    "every row": lambda rows: coins(rows) < 0.5,
    "seldom": lambda rows: (rows.a > 4) ^ (coins(rows) < 0.02),
    "a few rows": lambda rows: (rows.a == 7) & (rows.b == 0) & (coins(rows) < 0.5),
    "seeded anew": DummyClassifier(strategy="stratified", random_state=0).fit(X, Y).predict,
    "numbers": Fitted(lambda rows: 1e6 + amount(rows) + 0.01 * coins(rows)),
    "bands": suffice.Bands(lambda rows: amount(rows) + coins(rows), [45]),
}


@pytest.mark.parametrize("n_rows", [40, 200])
@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_predict_is_refused(kind, n_rows):
    data = pd.concat([X[:n_rows], pd.DataFrame({"a": [7], "b": [0], "c": [0]})])
    with pytest.raises(suffice.InputError, match="is random"):
        suffice.Explainer(RANDOM[kind], data)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_last_bits_that_vary_are_not_chance(dtype):
    def wavering(rows):
        scores = (1000 + amount(rows)).astype(dtype)
        return scores + np.spacing(scores) * RNG.integers(-4, 5, len(rows)).astype(dtype)

    assert suffice.Explainer(wavering, X).sufficient(X.iloc[0], within=1).features == ("a",)


@pytest.mark.parametrize("forest", [RandomForestClassifier, RandomForestRegressor])
def test_a_forest_on_several_threads_is_not_random(forest):
    model = forest(6, min_samples_leaf=3, n_jobs=3, random_state=0).fit(X, Y)
    assert suffice.Explainer(model.predict, X).predict(X) == pytest.approx(model.predict(X))
