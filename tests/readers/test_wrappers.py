import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from suffice.errors import InputError
from tests.readers.fitting import assert_read_exactly, cat, lgb, numbers, opened, xgb

FOREST = RandomForestClassifier(10, random_state=0)
MODELS = {
    "tree": lambda: DecisionTreeClassifier(max_depth=3),
    "forest": lambda: clone(FOREST),
    "vote": lambda: VotingClassifier([("a", FOREST), ("b", FOREST)], voting="soft", weights=[1, 2]),
    "classic": lambda: GradientBoostingClassifier(n_estimators=5, loss="exponential"),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=4),
    "adaboost": lambda: AdaBoostClassifier(n_estimators=6),
    "xgboost": xgb,
    "lightgbm": lambda: lgb(sigmoid=0.6),
    "catboost": cat,
}


def a_reached_level(scores):
    """A score that rows really have, so that equality with the threshold matters."""
    distinct = np.unique(scores)
    return float(distinct[len(distinct) // 2])


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_a_threshold_on_the_probability(name, positive):
    X, y = numbers()
    inner = MODELS[name]().fit(X, y)
    level = a_reached_level(inner.predict_proba(X)[:, positive])
    for threshold in (level, float(np.nextafter(level, 1))):
        model = FixedThresholdClassifier(inner, threshold=threshold, pos_label=positive)
        assert_read_exactly(model, X)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("name", ["classic", "histogram", "adaboost"])
def test_a_threshold_on_the_margin(name, positive):
    X, y = numbers()
    inner = MODELS[name]().fit(X, y)
    level = a_reached_level(inner.decision_function(X)) * (1 if positive else -1)
    model = FixedThresholdClassifier(
        inner, threshold=level, pos_label=positive, response_method="decision_function"
    )
    assert_read_exactly(model, X)


@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
@pytest.mark.parametrize("positive", ["no", "yes"])
def test_a_threshold_on_a_linear_model(positive, method):
    X, y = numbers()
    model = FixedThresholdClassifier(
        LogisticRegression(), threshold=0.3, pos_label=positive, response_method=method
    )
    context = opened(model.fit(X, np.array(["no", "yes"])[y]), X)
    assert context.form.name == "linear"
    labels = context.classes.decode(context.form.sure_classes(X))
    np.testing.assert_array_equal(labels, model.predict(X))


@pytest.mark.parametrize("threshold", [0.0, 1.5])
def test_a_threshold_that_every_row_or_none_meets(threshold):
    X, y = numbers()
    context = opened(FixedThresholdClassifier(xgb(), threshold=threshold).fit(X, y), X)
    assert context.form.name == "trees"
    assert set(context.predictions) == {int(threshold == 0)}


def test_wrappers_around_and_inside_pipelines():
    X, y = numbers()
    moved = FixedThresholdClassifier(make_pipeline(MinMaxScaler(), FOREST), threshold=0.9)
    search = GridSearchCV(moved, {"threshold": [0.2, 0.7]}, cv=2)
    inner = make_pipeline("passthrough", StandardScaler(), search).fit(X, y)
    assert_read_exactly(inner, X)
    assert_read_exactly(FrozenEstimator(inner), X)
    outer = TunedThresholdClassifierCV(FrozenEstimator(inner), cv="prefit", refit=False)
    assert_read_exactly(outer.fit(X, y), X)


def test_a_search_around_a_tuned_threshold():
    X, y = numbers()
    tuned = TunedThresholdClassifierCV(xgb(), scoring="f1", cv=2, thresholds=9)
    search = RandomizedSearchCV(tuned, {"estimator__max_depth": [2]}, n_iter=1, cv=2)
    assert_read_exactly(search.fit(X, y), X, [np.nan])


def test_a_search_that_was_not_refitted():
    X, y = numbers()
    search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [2]}, cv=2, refit=False)
    with pytest.raises(InputError, match="refit=False"):
        opened(search.fit(X, y), X)


def test_nesting_has_a_limit():
    X, y = numbers()
    model = DecisionTreeClassifier(max_depth=2).fit(X, y)
    for _ in range(3):
        model = make_pipeline(model)
    assert_read_exactly(model, X)
    for _ in range(30):
        model = make_pipeline(model)
    with pytest.raises(InputError, match="nested more than 32 deep"):
        opened(model, X)
