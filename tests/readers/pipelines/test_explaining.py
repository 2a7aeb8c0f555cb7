"""Whole pipelines, through the front door."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.readers.pipelines.cases import TRANSFORMERS, Case, loans

ESTIMATORS = {
    "forest": lambda: RandomForestClassifier(5, max_depth=5, random_state=0),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=3),
    "xgboost": lambda: pytest.importorskip("xgboost").XGBClassifier(n_estimators=4, max_depth=4),
    "lightgbm": lambda: pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=4, verbose=-1),
    "logistic": lambda: LogisticRegression(),
}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("transformer", "estimator"),
    [
        ("mixed", "forest"),
        ("mixed weighted", "logistic"),
        ("mixed sparse", "xgboost"),
        ("mixed sparse", "lightgbm"),
        ("sparse imputed", "xgboost"),
        ("one-hot strict", "forest"),
        ("one-hot strict", "logistic"),
        ("bins", "logistic"),
        ("log", "forest"),
        ("quantile normal", "histogram"),
        ("root falling", "xgboost"),
        ("ordinal pooled", "lightgbm"),
        ("target", "histogram"),
    ],
)
def test_the_library_confirms_predictions_and_witnesses(transformer, estimator):
    table, labels = loans()
    model = make_pipeline(TRANSFORMERS[transformer](), ESTIMATORS[estimator]()).fit(table, labels)
    explainer = suffice.Explainer(model, table)
    assert explainer.form == ("linear" if estimator == "logistic" else "trees")
    read = Case.of(model[0], table)
    rows = read.schema.decode(read.probes(np.random.default_rng(0)))
    np.testing.assert_array_equal(explainer.predict(rows), model.predict(rows))
    reason = explainer.sufficient(table.iloc[0])
    assert (model.predict(reason.witnesses) != reason.prediction).all()


def test_conditions_are_in_the_users_units_and_exact():
    table = pd.DataFrame({"income": [0.1, 0.6, 9.3]})
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(table, [0, 1, 1])
    (condition,) = suffice.Explainer(model, table).sufficient(table.iloc[0]).conditions
    top = condition.ranges[0][1]
    assert top == pytest.approx(0.35)
    assert model.predict(pd.DataFrame({"income": [top, np.nextafter(top, 1)]})).tolist() == [0, 1]


def test_numbers_that_an_encoder_refuses_are_outside_the_domain():
    table = pd.DataFrame({"rooms": [1, 2, 5, 5]})
    model = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(table, [0, 1, 0, 0])
    explainer = suffice.Explainer(model, table)
    (domain,) = explainer.sufficient([2]).domain
    assert [rooms for rooms in range(-2, 9) if domain.holds(rooms)] == [1, 2, 5]
    with pytest.raises(suffice.InputError, match="unknown categories"):
        explainer.sufficient([3])


def test_a_step_that_mixes_columns_makes_a_black_box():
    table = np.random.default_rng(0).normal(size=(40, 3))
    model = make_pipeline(PCA(), DecisionTreeClassifier()).fit(table, table[:, 0] > 0)
    with pytest.warns(suffice.SufficeWarning, match="PCA"):
        assert suffice.Explainer(model, table).form == "black box"
