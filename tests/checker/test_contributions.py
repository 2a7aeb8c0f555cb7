"""The checker's own Shapley values against their definition, and forged notices."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier

from suffice import Bands, Explainer, Output, Product, verify
from suffice.checker.probabilities.losses import experiment_for
from suffice.checker.shapley.notices import MeanScore
from suffice.questions.reasons.spec import SUFFICIENT
from tests.values.brute import Truth, fitted, subsets

pytestmark = pytest.mark.filterwarnings("ignore")


@cache
def scored(seed, form):
    """A model, its data, the scale on which it adds up, and its score on that scale."""
    forest, X = fitted(seed, "forest", missing=form != "linear")
    y = forest.predict(X)
    if form == "forest":
        return forest, X, "probability", forest.predict_proba
    boosted = HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=2, max_depth=4)
    model = (LogisticRegression() if form == "linear" else boosted).fit(X, y == y[0])
    return model, X, "log-odds", lambda rows: logit(model.predict_proba(rows))


@settings(max_examples=20)
@given(
    seed=st.integers(0, 3),
    form=st.sampled_from(["forest", "boosted", "linear"]),
    distribution=st.sampled_from(["independent", "marginal"]),
    groups=st.sampled_from([None, {"ab": ["a", "b"]}]),
    at=st.integers(0, 29),
)
def test_exact_values_follow_the_definition(seed, form, distribution, groups, at):
    (model, X, scale, score), row = scored(seed, form), scored(seed, form)[1].iloc[at]
    truth = Truth(model, X, distribution, groups, row)
    donors, shares = np.array(list(truth.donors), float), np.array(list(truth.donors.values()))
    own = score(X.iloc[[at]])[0]
    column = own.argmax() if len(own) > 2 else 1

    def mean(kept):
        held = np.isin(range(4), [c for name in kept for c in truth.columns[name]])
        rows = pd.DataFrame(np.where(held, row, donors), columns=X.columns)
        return np.average(score(rows)[:, column], weights=shares)

    means, n = {kept: mean(kept) for kept in subsets(truth.features)}, len(truth.features)
    context = Explainer(model, X, distribution=distribution, groups=groups)._context
    query = SUFFICIENT.query(context, row, size=1)
    found = MeanScore(query, experiment_for(query), scale).values(0)
    for name, value in zip(context.features.names, found.shapley, strict=True):
        rests = [kept for kept in means if name not in kept]
        gains = [(means[k | {name}] - means[k]) / n / math.comb(n - 1, len(k)) for k in rests]
        assert value == pytest.approx(sum(gains), abs=1e-7)
    assert (found.origin, found.error) == (pytest.approx(means[frozenset()], abs=1e-7), 0)


X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=list("abcde"))
Y = 2 * X.a + X.b * (X.c + 1) - X.d
ROW = {"a": 1.5, "b": 1.0, "c": 0.5, "d": 1.0, "e": 0.0}


@cache
def model_of(name):
    boosted = HistGradientBoostingClassifier(max_iter=10, max_depth=3)
    if name == "boosted":
        return boosted.fit(X, Y > 1)
    if name == "three classes":
        return boosted.fit(X, np.digitize(Y, [-1, 1]))
    if name == "middle grade":
        return Bands(model_of("boosted"), [0.1, 0.999])
    if name.startswith("isotonic"):
        inner = FrozenEstimator(model_of(name.split()[1]))
        return Bands(CalibratedClassifierCV(inner, method="isotonic").fit(X, Y > 1), [0.3])
    if name.endswith("loss"):
        return Bands(Product([Output(model_of("boosted"), name == "loss"), -1000]), [-300])
    if name == "against the rest":
        return OneVsRestClassifier(boosted).fit(X, np.digitize(Y, [-1, 1]))
    if name == "labels":
        return lambda rows: model_of("linear").predict(rows)
    if name == "poisson":
        return PoissonRegressor().fit(X, np.exp(Y / 3))
    network = MLPClassifier((4,), solver="lbfgs", max_iter=20, random_state=0)
    forest = RandomForestClassifier(5, random_state=0)
    return {"linear": LogisticRegression(), "network": network, "forest": forest}[name].fit(
        X, Y > 1
    )


@pytest.mark.parametrize(
    ("name", "distribution"),
    [
        ("three classes", "marginal"),
        ("middle grade", "uniform"),
        ("isotonic boosted", "independent"),
        ("isotonic linear", "marginal"),
        ("loss", "independent"),
        ("no loss", "marginal"),
        ("poisson", "independent"),
        ("forest", "independent"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("network", "independent"),
                ("against the rest", "independent"),
                ("labels", "marginal"),
                ("linear", "uniform"),
                ("boosted", "conditional"),
                ("boosted", "empirical"),
            ]
        ),
    ],
)
def test_a_true_notice_verifies_and_one_with_other_amounts_does_not(name, distribution):
    model, within = model_of(name), 0.5 if name == "poisson" else None
    reason = Explainer(model, X, distribution=distribution).sufficient(ROW, size=2, within=within)
    verdict = verify(reason.to_dict(), model, X, time_limit=None)
    assert verdict.ok, str(verdict)
    doubled = {name: 2 * amount for name, amount in reason.contributions.items()}
    assert refuted(reason.to_dict() | {"contributions": doubled}, model) == {"contributions"}


def refuted(saved, model):
    return {c.name for c in verify(saved, model, X).claims if c.status == "refuted"}


@cache
def notice(**options):
    return Explainer(model_of("boosted"), X).sufficient(ROW, size=2, **options).to_dict()


@pytest.mark.parametrize(
    ("part", "change", "claim"),
    [
        ("contributions", lambda x: x | {"b": x["b"] * 1.01}, "contributions"),
        ("contributions", lambda x: x | {"c": 1.0}, "features"),
        ("contributions", lambda x: None, "features"),
        ("reference", lambda x: x | {"mean": x["mean"] + 0.01}, "contributions"),
        ("reference", lambda x: x | {"own": x["own"] + 0.01}, "contributions"),
        ("reference", lambda x: x | {"scale": "log score"}, "contributions"),
        ("reference", lambda x: x | {"of": False}, "contributions"),
        ("reference", lambda x: x | {"error": -1}, "contributions"),
        ("ranked", lambda x: x[::-1], "pushes"),
        ("estimate", lambda x: x | {"value": 0.2, "low": 0.1, "high": 0.3}, "sufficient"),
    ],
)
def test_a_forged_field_is_refuted(part, change, claim):
    saved = notice()
    assert saved["ranked"] == ["a", "b"]
    assert claim in refuted(saved | {part: change(saved[part])}, model_of("boosted"))


@pytest.mark.parametrize("only", [("b",), ("d",)])
def test_a_notice_that_hides_the_greatest_push_is_refuted(only):
    saved = notice(only=only)
    assert saved["features"] == ["b"] * (only == ("b",))
    assert verify(saved, model_of("boosted"), X).ok
    forged = saved | {"question": saved["question"] | {"only": None}}
    assert refuted(forged, model_of("boosted")) == {"pushes"}


def test_a_notice_that_stops_short_is_refuted():
    saved = notice(only=("a",))
    forged = saved | {"question": saved["question"] | {"only": None}}
    assert refuted(forged, model_of("boosted")) == {"pushes"}


def test_a_favourable_feature_is_refuted():
    saved = notice(only=("d",))
    query = SUFFICIENT.query(Explainer(model_of("boosted"), X)._context, ROW, size=1)
    amount = MeanScore(query, experiment_for(query), "log-odds").values(0).shapley[3]
    forged = saved | {"features": ["d"], "ranked": ["d"], "contributions": {"d": amount}}
    assert refuted(forged, model_of("boosted")) & {"pushes", "contributions"} == {"pushes"}
    rough = {"contributions": {"d": 0.1}, "reference": saved["reference"] | {"error": 9.0}}
    assert "pushes" in refuted(forged | rough, model_of("boosted"))
