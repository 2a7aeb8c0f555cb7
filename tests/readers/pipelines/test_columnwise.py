"""The user's own steps, under `suffice.columnwise`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.readers.pipelines.applicants import CORES, applicants, assert_exact, assert_same_outputs
from tests.readers.pipelines.cases import Case

pytestmark = pytest.mark.filterwarnings("error::suffice.SufficeWarning")

NUMBERS = ["debt", "kids"]
SHAPES = {
    "capped": lambda X: X.clip(0.25, 2.5),
    "steps that no constant tells": lambda X: (X * 3.7 > 1.3) * 1.0 + (np.arcsinh(X) > 0.5),
    "one marker": lambda X: X.mask(X == 0.123456, -1.0),
    "straight": lambda X: (X - 0.3) / 1.7,
    "rounded": lambda X: (X * 10).round(),
    "curved": np.arcsinh,
    "turning": lambda X: (X - 0.4).abs(),
    "undefined below": lambda X: np.sqrt(X + 2),
}


class Grades(TransformerMixin, BaseEstimator):
    """Makes text of a number and of a category, and drops a column."""

    def fit(self, X, y=None):
        self.middle_ = X.debt.median()
        return self

    def transform(self, X):
        debt = np.where(X.debt > self.middle_, "high", np.where(X.debt == 0.0625, "odd", "low"))
        return pd.DataFrame({"kids": X.kids, "debt": debt, "job": X.job.str.upper()})


def marked(function):
    return suffice.columnwise(FunctionTransformer(function))


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_are_found_to_the_last_bit(shape):
    X, y = applicants()
    step = marked(SHAPES[shape]).fit(X[NUMBERS])
    if shape != "undefined below":
        assert_same_outputs(step, X[NUMBERS])
    debt = Case.of(step, X[NUMBERS]).transforms[0]
    assert debt.affine == (shape not in ("rounded", "curved", "turning", "undefined below"))
    assert_exact(
        make_pipeline(step, CORES["forest"]()).fit(X[NUMBERS], y), X[NUMBERS], debt=[0.123456]
    )


@pytest.mark.parametrize("shape", ["capped", "one marker", "straight", "curved"])
def test_shapes_before_a_linear_model(shape):
    X, y = applicants()
    model = make_pipeline(marked(SHAPES[shape]), CORES["logistic"]()).fit(X[NUMBERS], y)
    assert_exact(model, X[NUMBERS], debt=[0.123456])


@pytest.mark.parametrize("core", CORES)
def test_a_class_of_the_users_own(core):
    X, y = applicants()
    X.loc[3, "debt"] = 0.0625
    columns = make_column_transformer((OneHotEncoder(), ["debt", "job"]), remainder="passthrough")
    model = make_pipeline(Grades(), columns, CORES[core]()).fit(X, y)
    with pytest.warns(suffice.SufficeWarning, match="Grades step.*wrap it in suffice.columnwise"):
        suffice.Explainer(model, X)
    model.steps[0] = ("grades", suffice.columnwise(model[0]))
    assert_exact(model, X.drop(index=3), debt=[0.0625])


def test_it_clones_pickles_and_keeps_names():
    X, y = applicants()
    columns = make_column_transformer(
        (suffice.columnwise(OneHotEncoder(sparse_output=False)), ["job"]),
        (suffice.columnwise(StandardScaler()), NUMBERS),
    )
    model = clone(make_pipeline(columns, CORES["forest"]())).set_output(transform="pandas")
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert model[:-1].get_feature_names_out().tolist() == model[-1].feature_names_in_.tolist()
    assert model[-1].feature_names_in_[0] == "columnwise-1__job_a"
    assert_exact(model, X)


def test_arrays():
    X, y = applicants()
    X = X[NUMBERS].to_numpy(np.float32)
    model = make_pipeline(marked(lambda X: np.minimum(X, 0.7)), CORES["forest"]()).fit(X, y)
    assert_same_outputs(model[0], X)
    np.testing.assert_array_equal(suffice.Explainer(model, X).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (PCA(), "PCA is marked as columnwise, but it mixes columns"),
        (lambda X: X.assign(debt=X.debt * X.kids), "'debt' depends on 'debt'.*'kids'"),
        (lambda X: X.assign(both=(X.debt > 5) & (X.kids > 5)), "'both' depends on several"),
        (lambda X: X - X.mean(), "other rows of the batch"),
        (lambda X: X.rank(), "other rows of the batch"),
        (lambda X: pd.get_dummies(X, columns=["kids"]), "rows of the batch"),
    ],
)
def test_a_step_that_is_not_columnwise_is_refused(step, cause):
    X, y = applicants()
    step = marked(step) if callable(step) else suffice.columnwise(step)
    model = make_pipeline(step, DecisionTreeClassifier(max_depth=2)).fit(X[NUMBERS], y)
    with pytest.raises(suffice.InputError, match=cause):
        suffice.Explainer(model, X[NUMBERS])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (np.sin, "column 'debt' is not monotone"),
        (lambda X: X % 0.3, "column 'debt' is not monotone"),
        (lambda X: X**3 > 0.5, "column 'kids' has too fine a pattern"),  # Integers wrap around.
    ],
)
def test_a_shape_that_keeps_turning_is_a_black_box(function, cause):
    X, y = applicants()
    model = make_pipeline(marked(function), DecisionTreeClassifier(max_depth=2)).fit(X[NUMBERS], y)
    with pytest.warns(suffice.SufficeWarning, match=cause):
        assert suffice.Explainer(model, X[NUMBERS]).form == "black box"


@pytest.mark.parametrize(("step", "cause"), [(np.log, "FunctionTransformer"), (PCA, "a class")])
def test_only_a_transformer_can_be_marked(step, cause):
    with pytest.raises(suffice.InputError, match=cause):
        suffice.columnwise(step)


def test_a_curve_that_refuses_missing_values():
    X, y = applicants()
    step = suffice.columnwise(FunctionTransformer(np.arcsinh, validate=True))
    assert_exact(make_pipeline(step, CORES["forest"]()).fit(X[NUMBERS], y), X[NUMBERS])


def hidden_code(table):
    """Blanks a code that no constant, and no row of the data, tells of."""
    return table.mask(table == int("4" * 4), 0)


@pytest.fixture(scope="module")
def coded():
    X = pd.DataFrame({"pay": np.arange(1, 10) * 1000, "own": [True, False, False] * 3})
    step = make_column_transformer((marked(hidden_code), ["pay"]), remainder="passthrough")
    return make_pipeline(step, DecisionTreeClassifier()).fit(X, X.pay > 2500), X


def test_an_answer_over_untried_numbers_is_only_tested(coded):
    model, X = coded
    reason = suffice.Explainer(model, X).sufficient(X.iloc[5])
    assert reason.setting.tested == ("pay",)
    assert "Exact" not in str(reason)
    assert not suffice.verify(reason, model, X).ok


@pytest.mark.parametrize("values", [(0, 9000), [1000, 4000, 4444, 6000]])
def test_a_small_domain_is_tried_whole(coded, values):
    model, X = coded
    explainer = suffice.Explainer(model, X, domain={"pay": values})
    reason = explainer.sufficient(X.iloc[5])
    assert "Exact" in str(reason)
    assert not reason.conditions[0].holds(4444)
    assert suffice.verify(reason, model, X).ok
    assert explainer.sufficient({"pay": 12_345, "own": True}).setting.tested == ("pay",)


def test_categories_booleans_and_small_types_are_tried_whole():
    X = pd.DataFrame({"job": [*"abc"] * 4, "own": [True, False] * 6, "kids": np.int8(range(12))})
    step = marked(lambda X: X.assign(job=X.job == "b", kids=X.kids.mask(X.kids == int("101"), 0)))
    model = make_pipeline(step, DecisionTreeClassifier()).fit(X, X.kids > 5)
    reason = suffice.Explainer(model, X).sufficient(X.iloc[9])
    assert reason.setting.tested == ()
    assert not reason.conditions[0].holds(101)


def test_a_derived_column_behind_a_step_leaves_its_sources_tested():
    X = pd.DataFrame({"a": np.arange(12) % 4, "b": np.arange(12) // 4}).eval("total = a + b")
    step = make_column_transformer((marked(hidden_code), ["total"]), remainder="passthrough")
    model = make_pipeline(step, DecisionTreeClassifier()).fit(X, X.total > 2)
    reason = suffice.Explainer(model, X, derived={"total": "a + b"}).sufficient(X.iloc[0])
    assert reason.setting.tested == ("a", "b")


def test_a_step_that_mixes_one_combination_of_levels_is_refused():
    X = pd.DataFrame({name: [f"v{i}" for i in range(30)] for name in "abc"})

    def mixing(X):
        return X.eq("v3").assign(a=(X.a == "v3") | (X == ["v7", "v11", "v23"]).all(axis=1))

    model = make_pipeline(marked(mixing), DecisionTreeClassifier()).fit(X, X.a == "v3")
    with pytest.raises(suffice.InputError, match="mixes columns"):
        suffice.Explainer(model, X)


def test_a_step_gets_dates_in_their_own_dtype():
    X = pd.DataFrame({"opened": pd.date_range("2020-06-01", periods=30, freq="MS")})
    step = marked(lambda X: X.opened.dt.year.to_frame())
    model = make_pipeline(step, DecisionTreeClassifier()).fit(X, X.opened >= "2022")
    assert (suffice.Explainer(model, X).predict(X) == model.predict(X)).all()
