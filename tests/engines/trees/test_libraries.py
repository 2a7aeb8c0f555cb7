"""Reasons for fitted models, checked by the library's own `predict`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn import ensemble
from sklearn.datasets import load_breast_cancer, load_digits
from xgboost import XGBClassifier

from suffice import Explainer

MODELS = {
    "forest": lambda: ensemble.RandomForestClassifier(10, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(10, random_state=0),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=20, random_state=0),
    "soft vote": lambda: ensemble.VotingClassifier(
        [(name, MODELS[name]()) for name in ("forest", "extra trees")], voting="soft"
    ),
    "xgboost": lambda: XGBClassifier(n_estimators=20, n_jobs=1),
    "lightgbm": lambda: LGBMClassifier(n_estimators=20, min_child_samples=3, verbose=-1, n_jobs=1),
}
LEVELS = [0, 1, 2, 3]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", MODELS)
def test_reasons_hold_on_the_whole_grid(name, n_classes):
    rng = np.random.default_rng(0)
    grid = pd.DataFrame(itertools.product(LEVELS, repeat=6), columns=list("abcdef"))
    data = grid.sample(200, random_state=0)
    score = data @ np.array([3, -2, 2, 1, -1, 0]) + rng.normal(scale=2, size=len(data))
    model = MODELS[name]().fit(data, pd.qcut(score, n_classes, labels=False))
    labels = model.predict(grid)
    explainer = Explainer(model, data, domain=dict.fromkeys(grid, LEVELS))
    for position in rng.integers(len(grid), size=4):
        row = grid.iloc[position]
        reason = explainer.sufficient(row)
        same = (grid == row)[list(reason.features)]
        assert reason.minimality in ("subset", "minimum")
        assert (labels[same.all(axis=1)] == labels[position]).all()
        for feature in reason.features:
            assert (labels[same.drop(columns=feature).all(axis=1)] != labels[position]).any()
        assert (model.predict(reason.witnesses) != labels[position]).all()

        target = (labels[position] + 1) % n_classes
        flip = explainer.contrastive(row, target=target, method="minimum")
        assert model.predict(flip.counterfactual)[0] == target
        assert len(flip.features) == (grid != row)[labels == target].sum(axis=1).min()


@pytest.mark.parametrize("name", ["forest", "xgboost"])
def test_witnesses_on_many_columns_with_missing_values(name):
    X, y = load_digits(n_class=3, return_X_y=True)
    rng = np.random.default_rng(0)
    X[rng.random(X.shape) < 0.05] = np.nan
    model = MODELS[name]().fit(X, y)
    explainer = Explainer(model, X)
    for row in X[:3]:
        reason = explainer.sufficient(row)
        kept = [explainer.features.index(feature) for feature in reason.features]
        assert (model.predict(reason.witnesses) != reason.prediction).all()
        for column, witness in zip(kept, reason.witnesses, strict=True):
            others = [other for other in kept if other != column]
            np.testing.assert_array_equal(witness[others], row[others])
        spliced = rng.permuted(X, axis=0)
        spliced[:, kept] = row[kept]
        assert (model.predict(spliced) == reason.prediction).all()


def test_the_order_of_removal_gives_smaller_reasons_than_the_order_of_columns():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    explainer = Explainer(XGBClassifier(n_jobs=1).fit(X, y), X)
    in_column_order = {name: len(X.columns) - position for position, name in enumerate(X)}

    def total_size(**options):
        return sum(len(explainer.sufficient(X.iloc[i], **options).features) for i in range(20))

    assert total_size() < 0.85 * total_size(cost=in_column_order)


def test_answers_do_not_depend_on_earlier_questions():
    X, y = load_breast_cancer(return_X_y=True)
    model = MODELS["forest"]().fit(X, y)
    used = Explainer(model, X)
    for row in X[1:4]:
        used.sufficient(row)
    first, again = Explainer(model, X).sufficient(X[0]), used.sufficient(X[0])
    assert first.features == again.features
    np.testing.assert_array_equal(first.witnesses, again.witnesses)
