import re
import subprocess
import sys
import warnings

import cloudpickle
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import xgboost
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.errors import InputError, SufficeWarning, UnsupportedError
from suffice.models.layers import Layer
from suffice.readers import ensemble
from suffice.readers.nesting import NEWEST_TESTED, untested_notes
from tests.readers.fitting import (
    TOWNS,
    assert_read_exactly,
    black_box_cause,
    cat,
    lgb,
    numbers,
    opened,
    towns,
    xgb,
)

X, y = numbers()
FRAME = pd.DataFrame(X, columns=["age", "net income", "debt", "town"])
BOTH = np.column_stack([y, 1 - y])


def tree():
    return DecisionTreeClassifier(max_depth=3, random_state=0)


class Rule:
    def predict(self, rows):
        return np.where(rows[:, 0] > 0, "yes", "no")


class StatelessRule(Rule, ClassifierMixin, BaseEstimator):
    pass


class Renamed(DecisionTreeClassifier):
    pass


class Overruled(DecisionTreeClassifier):
    def predict(self, rows):
        return np.where(rows[:, 0] == 12345, 1, super().predict(rows))


@pytest.mark.parametrize("model", [Rule(), StatelessRule(), Rule().predict])
def test_a_function_or_a_model_of_another_library_is_a_black_box_without_a_warning(model):
    context = opened(model, X)
    assert (context.form.name, context.form.cause) == ("black box", None)
    np.testing.assert_array_equal(context.classes.decode(context.predictions), Rule().predict(X))


@pytest.mark.parametrize(
    ("model", "part"),
    [
        (KNeighborsClassifier(), "KNeighborsClassifier"),
        (CalibratedClassifierCV(KNeighborsClassifier(), cv=2), "member KNeighborsClassifier"),
        (make_pipeline(PCA(2), tree()), "PCA"),
        (Overruled(max_depth=2), "Overruled has a predict of its own"),
    ],
)
def test_a_model_that_cannot_be_read_names_the_part_at_fault(model, part):
    assert part in black_box_cause(model.fit(X, y), X)


def test_an_exact_question_is_refused_with_the_cause():
    with pytest.warns(SufficeWarning, match="linear_tree"):
        explainer = suffice.Explainer(lgb(linear_tree=True).fit(X, y), X)
    with pytest.raises(UnsupportedError, match="linear_tree"):
        explainer.sufficient(X[0])


def test_a_subclass_that_predicts_as_its_parent_is_read():
    assert_read_exactly(Renamed(max_depth=3).fit(X, y), X)


@pytest.mark.parametrize("kind", [KeyError, ZeroDivisionError, RuntimeError])
def test_an_unexpected_error_in_a_reader_is_our_fault(kind, monkeypatch):
    def fail(*_):
        raise kind("unforeseen")

    monkeypatch.setattr(Layer, "of", fail)
    cause = black_box_cause(LogisticRegression().fit(X, y), X)
    assert re.search(rf"{kind.__name__}: .*, at suffice\.readers\.scikit\.networks:\d+", cause)
    assert "bug in suffice: please report" in cause
    assert "cannot be read" not in cause


def test_a_newer_library_is_noted_wherever_it_is_in_the_model(monkeypatch):
    members = [("a", tree()), ("b", make_pipeline(StandardScaler(), lgb()))]
    model = make_pipeline(StandardScaler(), VotingClassifier(members)).fit(X, y)
    for library in (sklearn, lightgbm, xgboost):
        major, minor = NEWEST_TESTED[library.__name__][1]
        monkeypatch.setattr(library, "__version__", f"{major}.{minor}.99")
    assert untested_notes(model) == ()
    for library in (lightgbm, xgboost):
        monkeypatch.setattr(library, "__version__", "10.0rc1")
    (note,) = untested_notes(model)
    assert note.startswith("LightGBM 10.0rc1 is newer than 4.")
    monkeypatch.setattr(sklearn, "__version__", "1.100.dev0")
    assert [note.split()[0] for note in untested_notes(model)] == ["scikit-learn", "LightGBM"]
    assert untested_notes(model.predict) == ()


@pytest.mark.parametrize("make", [tree, xgb, lgb, cat])
def test_a_model_over_the_size_limit_is_refused(make, monkeypatch):
    monkeypatch.setattr(ensemble, "MAX_NODES", 10)
    with pytest.raises(InputError, match="nodes, over the limit of 10"):
        opened(make().fit(X, y), X)


def test_a_module_with_a_predict_of_its_own_is_called_through_it():
    torch = pytest.importorskip("torch")

    class Deciding(Rule, torch.nn.Linear):
        pass

    assert "Deciding has a predict of its own" in black_box_cause(Deciding(4, 2), X)


def test_the_levels_known_to_the_members_of_a_vote():
    data, labels = towns()
    encode = make_column_transformer((OrdinalEncoder(), ["town"]), remainder="passthrough")
    model = VotingClassifier([("a", make_pipeline(encode, tree()))]).fit(data, labels)
    few = data[data.town == "Oslo"].astype({"town": object})
    assert set(assert_read_exactly(model, few).schema.columns[3].levels) == set(TOWNS)


@pytest.mark.parametrize(
    "make",
    [
        tree,
        xgb,
        lgb,
        cat,
        xgboost.Booster,
        lambda: make_pipeline(StandardScaler(), tree()),
        lambda: GridSearchCV(tree(), {"max_depth": [1]}),
        lambda: TunedThresholdClassifierCV(tree()),
    ],
)
def test_an_unfitted_model(make):
    with pytest.raises(InputError, match="is not fitted"):
        opened(make(), X)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: LinearRegression().fit(X, y),
        lambda: make_pipeline(StandardScaler(), LinearRegression()).fit(X, y),
        lambda: xgboost.XGBRegressor(n_estimators=2).fit(X, y),
        lambda: xgboost.train({}, xgboost.DMatrix(X, y), 2),
        lambda: lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(X, y),
        lambda: lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, y), 2),
    ],
)
def test_a_regressor_is_known_as_one(fit):
    model = fit()
    assert opened(suffice.Bands(model, 0.5), X).form.name in ("trees", "linear")
    with pytest.raises(InputError, match="gives one number, not classes"):
        suffice.Bands(model, 0.5, of=1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "make",
    [
        tree,
        lambda: RandomForestClassifier(2),
        lambda: MultiOutputClassifier(LogisticRegression()),
        lambda: MLPClassifier(2, max_iter=2),
        RidgeClassifier,
        xgb,
        lambda: cat(loss_function="MultiLogloss"),
    ],
)
def test_a_model_with_several_outputs(make):
    with pytest.raises(InputError, match="several outputs"):
        opened(make().fit(X, BOTH), X)


@pytest.mark.parametrize(
    ("thing", "remedy"),
    [
        (None, "Pass a fitted classifier"),
        (StandardScaler().fit(X), "Pass a fitted classifier"),
        (xgboost.DMatrix(X), "Pass a fitted classifier"),
        ("model.skops", "load_model"),
        (FRAME, "model first"),
        (FRAME.rename(columns={"age": "predict"}), "model first"),
        (DecisionTreeClassifier, "is a class"),
    ],
)
def test_a_thing_that_is_no_model(thing, remedy):
    with pytest.raises(InputError, match=remedy):
        opened(thing, X)


def test_data_that_the_model_refuses_is_an_error_wherever_it_is():
    data = np.vstack([X, [[np.nan, 0, 0, 0]]])
    with pytest.raises(InputError, match=r"predict failed.*NaN"):
        opened(GradientBoostingClassifier(n_estimators=2).fit(X, y), data)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_a_row_that_the_model_refuses_is_not_explained(value):
    explainer = suffice.Explainer(GradientBoostingClassifier(n_estimators=2).fit(X, y), X)
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match="predict"):
        explainer.predict(np.array([[value, 0, 0, 0]]))


@pytest.mark.parametrize("classes", [2, 3])
def test_boosters_give_the_labels_of_their_classifiers(classes):
    data, labels = towns(classes)
    first, second = xgb(enable_categorical=True).fit(data, labels), lgb().fit(data, labels)
    assert_read_exactly(first.get_booster(), data, [np.nan], first.predict)
    assert_read_exactly(second.booster_, data, [np.nan], second.predict)


@pytest.mark.parametrize(
    "make", [tree, xgb, lgb, cat, lambda: make_pipeline(StandardScaler(), lgb())]
)
@pytest.mark.parametrize(
    ("fitted_on", "given"),
    [(FRAME, X), (X, FRAME), (FRAME, pl.from_pandas(FRAME))],
    ids=["array", "frame", "polars"],
)
def test_another_container_than_in_training_raises_no_warning(make, fitted_on, given):
    model = make().fit(fitted_on, y)
    context = opened(model, given)
    assert context.form.name == "trees"
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(context.predictions, model.predict(fitted_on))


def test_the_users_own_calls_still_warn_about_names():
    model = tree().fit(FRAME, y)
    with warnings.catch_warnings(record=True, action="always") as caught:
        suffice.Explainer(model, X)
        assert not caught
        model.predict(X)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "fit",
    [
        lambda: make_pipeline(StandardScaler(), tree()).fit(X, y),
        lambda: xgb().fit(X, y).get_booster(),
        lambda: lgb().fit(X, y).booster_,
        lambda: cat().fit(X, y),
    ],
)
def test_a_subject_survives_pickling(fit):
    context = opened(fit(), X)
    copy = cloudpickle.loads(cloudpickle.dumps(context))
    np.testing.assert_array_equal(copy.black_box.predict(X), context.predictions)
    np.testing.assert_array_equal(copy.predict(X), context.predictions)


def test_no_library_is_imported_unless_the_model_needs_it():
    script = """
import sys, suffice
from sklearn.tree import DecisionTreeClassifier
suffice.Explainer(DecisionTreeClassifier().fit([[0], [1]], [0, 1]), [[0], [1]])
print(*{"xgboost", "lightgbm", "catboost", "onnx", "onnxruntime", "torch"} & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not run.stdout.strip()


@pytest.mark.parametrize("module", ["suffice.explainer", "suffice.questions.reasons.answer"])
def test_a_module_can_be_the_first_that_is_imported(module):
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
