"""Cut-offs, grades and calibration are placed to the last bit of the library's own arithmetic."""

import pickle
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import suffice

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 3)).round(2), columns=[*"abc"])
AMOUNT = X.a + X.b * X.c + RNG.normal(size=300)
Y = (AMOUNT > 0.3).astype(int)
PROBES = pd.concat([X, pd.DataFrame(RNG.normal(size=(2000, 3)).clip(-2, 2), columns=X.columns)])
CORES = {
    "forest": lambda: RandomForestClassifier(7, max_depth=3, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=8, random_state=0),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=8),
    "xgboost": lambda: XGBClassifier(n_estimators=8, max_depth=2, n_jobs=1),
    "lightgbm": lambda: LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1),
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
}


@cache
def fitted(core, method=None):
    if method is None:
        return CORES[core]().fit(X, Y)
    return CalibratedClassifierCV(FrozenEstimator(fitted(core)), method=method, cv=2).fit(X, Y)


def assert_exact(model):
    with warnings.catch_warnings(action="error", category=suffice.SufficeWarning):
        explainer = suffice.Explainer(model, X)
    assert explainer.form != "black box"
    agrees = explainer.predict(PROBES) == model.predict(PROBES)
    if explainer.form == "linear" and isinstance(model, suffice.Bands):
        # Its last bits depend on the batch, so a row on a cut has no class of its own.
        agrees |= np.isclose(model.scores(PROBES)[:, None], model.cuts, 1e-13, 0).any(axis=1)
    assert agrees.all()
    return explainer


def cuts_around(scores):
    """On two of the model's own scores, and one float below two others."""
    on = np.quantile(scores.astype(float), [0.2, 0.4, 0.6, 0.8], method="nearest")
    return np.unique([on[0], np.nextafter(on[1], -np.inf), on[2], np.nextafter(on[3], -np.inf)])


@pytest.mark.parametrize("of", [0, 1])
@pytest.mark.parametrize("method", [None, "sigmoid", "isotonic"])
@pytest.mark.parametrize("core", CORES)
def test_cuts_on_and_beside_the_models_own_probabilities(core, method, of):
    model = fitted(core, method)
    scores = model.predict_proba(X)[:, of]
    bands = suffice.Bands(model, cuts_around(scores), of=of)
    assert (bands.predict(X) == (scores[:, None] > np.array(bands.cuts)).sum(axis=1)).all()
    if method == "isotonic" and steps_back(model):
        with pytest.warns(suffice.SufficeWarning, match="not monotone"):
            suffice.Explainer(bands, X)
    else:
        assert_exact(bands)


def steps_back(model):
    """In float32, newer SciPy's interpolation wavers by a last bit where it should be flat."""
    (calibrator,) = model.calibrated_classifiers_[0].calibrators
    return (np.diff(calibrator.predict(np.linspace(0, 1, 10_000))) < 0).any()


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("core", CORES)
def test_a_calibrated_model_gets_a_counterfactual_that_verifies(core, method):
    model = fitted(core, method)
    reason = assert_exact(model).contrastive(X.iloc[0])
    assert model.predict(reason.counterfactual) != reason.prediction
    assert suffice.verify(reason, model, X).ok


def test_calibration_without_an_ensemble_and_under_a_threshold():
    model = CalibratedClassifierCV(LinearSVC(), cv=2, ensemble=False).fit(X, Y)
    assert_exact(model)
    assert_exact(FixedThresholdClassifier(FrozenEstimator(model), threshold=0.2).fit(X, Y))


def test_one_class_of_a_forest_of_three():
    model = CORES["forest"]().fit(X, pd.cut(AMOUNT, 3, labels=[*"xyz"]))
    assert_exact(suffice.Bands(model, cuts_around(model.predict_proba(X)[:, 1]), of="y"))


@pytest.mark.parametrize("core", [RandomForestRegressor(5, max_depth=3), LinearRegression()])
@pytest.mark.parametrize(
    "scaling",
    [
        {"func": np.log, "inverse_func": np.exp},
        {"func": np.negative, "inverse_func": np.negative},
        {"transformer": StandardScaler()},
    ],
)
def test_a_transformed_target(core, scaling):
    model = TransformedTargetRegressor(core, **scaling).fit(X, np.exp(AMOUNT / 2))
    assert_exact(suffice.Bands(model, cuts_around(model.predict(X))))


def test_an_inverse_that_is_not_monotone_is_not_read():
    model = TransformedTargetRegressor(LinearRegression(), func=np.sqrt, inverse_func=np.square)
    with pytest.warns(suffice.SufficeWarning, match="not monotone"):
        suffice.Explainer(suffice.Bands(model.fit(X, AMOUNT**2), [1]), X)


def test_bands_pickle_and_take_a_function():
    bands = pickle.loads(pickle.dumps(suffice.Bands(fitted("forest"), 0.2, ["accept", "decline"])))
    assert set(bands.predict(X)) == {"accept", "decline"}
    assert suffice.Bands(lambda rows: rows.a, [0]).predict(X).tolist() == (X.a > 0).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cuts": [0.5, 0.2]}, "rising order"),
        ({"cuts": [0.2, 0.2]}, "rising order"),
        ({"cuts": [np.nan]}, "finite numbers"),
        ({"cuts": [np.inf]}, "finite numbers"),
        ({"cuts": []}, "finite numbers"),
        ({"cuts": "0.2"}, "finite numbers"),
        ({"cuts": [0.2], "labels": ["one"]}, "has 1 for 2 bands"),
        ({"cuts": [0.2], "labels": ["same", "same"]}, "a label of its own"),
        ({"cuts": [0.2], "of": 7}, "Unknown class 7"),
    ],
)
def test_bad_bands_are_refused(options, message):
    with pytest.raises(suffice.InputError, match=message):
        suffice.Bands(fitted("forest"), **options)


def test_a_model_without_the_score_is_refused():
    with pytest.raises(suffice.InputError, match="no probability to cut"):
        suffice.Bands(LinearSVC().fit(X, Y), [0.2])
    with pytest.raises(suffice.InputError, match="Name the one whose probability"):
        suffice.Bands(LogisticRegression().fit(X, np.arange(300) % 3), [0.2])
    with pytest.raises(suffice.InputError, match="one number, not classes"):
        suffice.Bands(LinearRegression().fit(X, AMOUNT), [0.2], of=1)


@pytest.mark.parametrize("core", ["lightgbm", "logistic"])
def test_bands_leave_out_the_columns_that_the_model_does_not_take(core):
    named = X.rename(columns={"a": "loan amount"})
    bands = suffice.Bands(CORES[core]().fit(named, Y), [0.3])
    wider = named.assign(id="A7").iloc[:, ::-1]
    assert (bands.scores(wider) == bands.scores(named)).all()
