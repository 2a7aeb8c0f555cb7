import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from tests.readers.fitting import (
    TOWNS,
    assert_read_exactly,
    assert_same_scores,
    black_box_cause,
    numbers,
    opened,
    towns,
)


def tree(depth=None, seed=0):
    return DecisionTreeClassifier(max_depth=depth, max_features=2, random_state=seed)


def forest(size=4, **options):
    return RandomForestClassifier(size, random_state=size, **options)


def voting(*members, **options):
    return VotingClassifier([(f"m{i}", member) for i, member in enumerate(members)], **options)


TAKE_NAN = {
    "tree": tree(),
    "extra tree": ExtraTreeClassifier(max_depth=5, class_weight="balanced", random_state=0),
    "forest": forest(),
    "shallow forest": forest(7, max_depth=3),
    "extra trees": ExtraTreesClassifier(6, random_state=0),
    "bagging": BaggingClassifier(n_estimators=6, max_features=3, random_state=0),
    "bagging, repeated columns": BaggingClassifier(
        tree(3), bootstrap_features=True, random_state=0
    ),
    "bagging forests": BaggingClassifier(forest(3), 4, random_state=0),
    "bagging pipelines": BaggingClassifier(
        make_pipeline(StandardScaler(), tree()), 6, max_samples=5, random_state=0
    ),
    "hard vote": voting(tree(2), tree(3, 1), tree(5, 2), tree(None, 3)),
    "weighted hard vote": voting(
        tree(2), "drop", tree(4, 1), tree(6, 2), weights=[0.1, 9, 0.2, 0.3]
    ),
    "soft vote": voting(tree(2), tree(None, 1), tree(None, 2), voting="soft", weights=[3, 1, 1]),
    "soft vote of forests": voting(forest(10), forest(5), tree(), voting="soft", weights=[3, 2, 1]),
    "vote of wrappers": voting(
        make_pipeline(StandardScaler(), tree(4)),
        GridSearchCV(forest(3), {"max_depth": [3]}, cv=2),
        voting="soft",
    ),
}
BOOSTED = {
    "classic": GradientBoostingClassifier(n_estimators=8, learning_rate=0.3),
    "from zero": GradientBoostingClassifier(n_estimators=5, init="zero"),
    "stopped": GradientBoostingClassifier(learning_rate=1.0, n_iter_no_change=2, random_state=0),
    "histogram": HistGradientBoostingClassifier(max_iter=6, learning_rate=0.4),
    "histogram, stopped": HistGradientBoostingClassifier(
        learning_rate=1.0, early_stopping=True, n_iter_no_change=2, random_state=0
    ),
}


@pytest.mark.parametrize(("classes", "missing"), [(2, False), (3, True)])
@pytest.mark.parametrize("name", TAKE_NAN)
def test_trees_forests_and_committees(name, classes, missing):
    X, y = numbers(classes, missing=missing)
    model = clone(TAKE_NAN[name]).fit(X, np.array(["yes", "no", "maybe"])[y])
    assert_read_exactly(model, X, [np.nan])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", BOOSTED)
def test_gradient_boosting(name, classes):
    histogram = name.startswith("histogram")
    X, y = numbers(classes, missing=histogram)
    model = clone(BOOSTED[name]).fit(X, y)
    context = assert_read_exactly(model, X, [np.nan, np.inf, -np.inf] if histogram else [])
    assert_same_scores(context, model.decision_function)


def test_a_margin_of_zero_goes_to_the_second_class_in_classic_boosting_only():
    X, y = np.ones((20, 1)), np.arange(20) % 2
    classic, histogram = GradientBoostingClassifier(), HistGradientBoostingClassifier(max_iter=3)
    assert opened(classic.fit(X, y), X).predictions[0] == 1
    assert opened(histogram.fit(X, y), X).predictions[0] == 0


def test_only_a_constant_start_is_read():
    X, y = numbers()
    constant = GradientBoostingClassifier(n_estimators=5, init=DummyClassifier(strategy="uniform"))
    assert_read_exactly(constant.set_params(loss="exponential").fit(X, y), X)
    varying = GradientBoostingClassifier(n_estimators=5, init=LogisticRegression()).fit(X, y)
    assert "init, a LogisticRegression" in black_box_cause(varying, X)


@pytest.mark.parametrize("dtype", ["category", object])
def test_histogram_boosting_with_named_categories(dtype):
    X, y = towns(3)
    X = X.assign(town=X.town.where(np.arange(len(X)) % 9 > 0).astype(dtype))
    model = HistGradientBoostingClassifier(max_iter=6, categorical_features=["town"]).fit(X, y)
    data = X.assign(town=pd.Series(np.resize(["Nice", "Bern"], len(X)), dtype=dtype))
    context = assert_read_exactly(model, data, [np.nan])
    assert set(context.schema.columns[3].levels) == {*TOWNS, "Nice"}


def test_histogram_boosting_with_numbers_as_categories():
    X, y = numbers()
    model = HistGradientBoostingClassifier(max_iter=6, categorical_features=[2, 3]).fit(X, y)
    assert_same_scores(assert_read_exactly(model, X, [np.nan, 0.1, 4]), model.decision_function)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("depth", [1, 3])
def test_adaboost(depth, classes):
    X, y = numbers(classes)
    model = AdaBoostClassifier(tree(depth), n_estimators=9, learning_rate=0.7, random_state=0)
    assert_read_exactly(model.fit(X, np.array(["yes", "no", "maybe"])[y]), X)


def test_adaboost_with_more_weights_than_trees():
    X, y = numbers()
    model = AdaBoostClassifier(tree(), n_estimators=5, random_state=0).fit(X, y)
    assert assert_read_exactly(model, X).form.n_trees < len(model.estimator_weights_)


def test_bagging_sums_the_members_of_each_job_first():
    X, y = numbers(3)
    with joblib.parallel_config(backend="threading"):
        model = BaggingClassifier(tree(2), 9, n_jobs=2, random_state=0).fit(X, y)
        assert assert_read_exactly(model, X).form.vote.stages.ends.tolist() == [5, 9]


def test_a_soft_vote_of_forests_rounds_each_forest_apart():
    X, y = numbers()
    model = voting(forest(10), forest(30), voting="soft", weights=[0.1, 0.3])
    model.fit(X, np.random.default_rng(0).permutation(y))
    context = assert_read_exactly(model, X)
    rows = numbers(rows=3000, seed=1)[0]
    assert np.isclose(model.predict_proba(rows)[:, 0], 0.5).sum() > 20
    np.testing.assert_array_equal(context.predict(rows), model.predict(rows))


def test_a_hard_vote_counts_the_label_of_a_moved_threshold():
    X, y = numbers()
    moved = FixedThresholdClassifier(tree(3), threshold=0.1)
    assert_read_exactly(voting(moved, tree(2, 1), weights=[2, 1]).fit(X, y), X)


@pytest.mark.parametrize(
    ("model", "part"),
    [
        (voting(tree(), forest()), "RandomForestClassifier, which is no single tree"),
        (voting(tree(), LogisticRegression()), "member LogisticRegression"),
    ],
)
def test_a_committee_that_is_no_sum_of_leaves_is_a_black_box(model, part):
    X, y = numbers()
    assert part in black_box_cause(clone(model).fit(X, y), X)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8, bool])
def test_data_of_other_dtypes(dtype):
    X, y = numbers()
    X = (X > 0 if dtype is bool else X).astype(dtype)
    assert_read_exactly(forest().fit(X, y), X)
