import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from suffice import Bands, Explainer
from suffice.errors import InputError
from suffice.models.splits import LEAF
from tests.readers.fitting import (
    TOWNS,
    assert_read_exactly,
    awkward_rows,
    black_box_cause,
    numbers,
    opened,
    towns,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:Missing values detected", "ignore:For multiclass", "ignore:Interactions with 3"
)
ODD = (np.nan, np.inf, -np.inf, 1e39)


def ebm(kind=ExplainableBoostingClassifier, **options):
    small = {"max_rounds": 12, "smoothing_rounds": 3, "interaction_smoothing_rounds": 2}
    small |= {"max_bins": 24, "max_interaction_bins": 8, "learning_rate": 0.2}
    return kind(
        **small | {"interactions": [(0, 1), (1, 3)], "outer_bags": 1, "n_jobs": 1} | options
    )


def assert_same_sums(model, data, odd=ODD):
    context = assert_read_exactly(model, data, odd)
    rows = np.vstack([context.data, awkward_rows(context, odd)])
    expected = model.decision_function(context.schema.decode(rows))
    np.testing.assert_array_equal(context.form.scores(rows), expected.reshape(len(rows), -1))
    return context


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_main_and_pair_terms_with_missing_values(classes, dtype):
    X, y = numbers(classes, missing=True)
    assert_same_sums(ebm().fit(X.astype(dtype), y), X.astype(dtype))


def test_a_term_of_three_features():
    X, y = numbers()
    model = ebm(interactions=[(0, 1, 3)]).fit(X, y)
    assert (0, 1, 3) in model.term_features_
    assert_same_sums(model, X)


@pytest.mark.parametrize(
    ("ordered", "dtype"), [(False, "category"), (True, object), (False, "str")]
)
def test_categories_that_are_unseen_missing_or_absent_from_the_data(ordered, dtype):
    X, y = towns(ordered=ordered)
    X.loc[::9, "town"] = np.nan
    model = ebm().fit(X, np.array(["no", "yes"])[y])
    model.term_scores_[3][-1] = 0.37  # Fitting leaves the score of an unseen level at zero.
    data = X.assign(town=X.town.astype(object).replace("Riga", "Nice").astype(dtype))
    context = assert_same_sums(model, data)
    assert set(context.schema.columns[3].levels) == {*TOWNS, "Nice"}


@pytest.mark.parametrize("dtype", [int, float, bool, "category"])
def test_numbers_as_categories(dtype):
    X, y = numbers()
    X = pd.DataFrame(X, columns=list("abcd")).astype({"c": np.float32, "d": int})
    X = X.astype({"d": dtype})
    model = ebm(feature_types=[None, None, "nominal", "nominal"]).fit(X, y)
    assert_same_sums(model, X, ())


def test_a_category_that_the_model_takes_for_a_number():
    X, y = towns(levels=["1", "2.5", "3", "10"])
    model = ebm(feature_types=["continuous"] * 4).fit(X.astype({"town": float}), y)
    assert_same_sums(model, X.assign(town=["none", *X.town[1:]]))


def test_a_known_level_that_could_be_text_or_number_must_be_in_the_data():
    X, y = towns(levels=[30, 10, 20, 5])
    data = X[X.town != 20].astype({"town": int}).astype({"town": "category"})
    assert "'20' of column 'town'" in black_box_cause(ebm().fit(X, y), data)


def test_trees_are_balanced_and_merge_equal_neighbours():
    X, y = numbers()
    model = ebm(interactions=0).fit(X[:, :1], y)
    model.term_scores_[0][:] = np.arange(len(model.term_scores_[0])) // 3 - 3.5
    splits = assert_same_sums(model, X[:, :1]).form.splits
    assert (splits.column == LEAF).sum() == len(np.unique(model.term_scores_[0][:-1])) == 8
    assert splits.right[0] == 8


@pytest.mark.parametrize("objective", ["rmse", "poisson_deviance", "rmse_log"])
def test_regressors(objective):
    X, y = numbers(5, missing=True)
    model = ebm(ExplainableBoostingRegressor, objective=objective).fit(X, y + 1.0)
    scores = np.unique(model.predict(X))[::20]
    assert_read_exactly(Bands(model, np.union1d(scores, np.nextafter(scores, -np.inf))), X, ODD)


def test_cuts_on_the_probability_and_calibration():
    X, y = towns()
    model = ebm().fit(X, y)
    scores = np.unique(model.predict_proba(X)[:, 0])[::20]
    assert_read_exactly(Bands(model, np.union1d(scores, np.nextafter(scores, 0)), of=0), X, ODD)
    assert_read_exactly(CalibratedClassifierCV(FrozenEstimator(model)).fit(X, y), X, ODD)


def test_behind_a_pipeline():
    X, y = numbers(missing=True)
    X[:, 2] = X[:, 2] == 0  # Two values make a nominal feature.
    assert_read_exactly(make_pipeline(StandardScaler(), ebm()).fit(X, y), X, [np.nan])


def test_a_frame_for_a_model_fitted_on_an_array():
    X, y = numbers()
    assert_read_exactly(ebm().fit(X, y), pd.DataFrame(X, columns=list("abcd")))


def test_a_counterfactual():
    X, y = towns()
    model = ebm().fit(X, y)
    found = Explainer(model, X, n_threads=1).contrastive(X.iloc[0])
    assert model.predict(found.counterfactual)[0] != found.prediction


def test_what_is_refused():
    X, y = numbers()
    with pytest.raises(InputError, match="not fitted"):
        opened(ebm(), X)
    model = ebm().fit(X, y)
    model.link_ = "probit"
    assert "link 'probit'" in black_box_cause(model, X)
