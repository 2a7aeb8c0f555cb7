"""The variance and KL losses, against the definition on every point of a small domain."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from suffice import (
    Bands,
    Empirical,
    Explainer,
    InputError,
    Sampler,
    UnsupportedError,
    verify,
)

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.choice(3, (200, 4), p=[0.5, 0.3, 0.2]), columns=list("abcd"), dtype=float)
AMOUNT = 1 + 2 * DATA.a + DATA.b * DATA.c + RNG.random(200)
WIDE = pd.DataFrame(RNG.normal(size=(300, 8)), columns=list("abcdefgh"))
WIDE_AMOUNT = 3 * WIDE.a + 2 * WIDE.b * WIDE.c + WIDE.d + 20
GRID = pd.DataFrame(itertools.product([0.0, 1.0, 2.0], repeat=4), columns=list("abcd"))
SETS = [list(names) for size in range(5) for names in itertools.combinations("abcd", size)]


def formula(rows):
    return np.exp(rows.a / 2) + rows.b * rows.c / 7 + rows.d / 11


def boosted(**options):
    return XGBRegressor(n_estimators=8, max_depth=3, n_jobs=1, **options)


@cache
def fitted(name):
    """A model, and the function that gives its scores."""
    if name == "function":
        return formula, formula
    if name == "bands":
        forest = fitted("forest")[0]
        return Bands(forest, 0.3, of=2), lambda rows: fitted("forest")[1](rows)[:, 2]
    regressors = {
        "boosted": boosted(),
        "poisson": boosted(objective="count:poisson"),
        "tree": DecisionTreeRegressor(random_state=0),
        "linear": LinearRegression(),
        "log-linear": PoissonRegressor(),
        "transformed": TransformedTargetRegressor(boosted(), func=np.log, inverse_func=np.exp),
    }
    if name in regressors:
        return regressors[name].fit(DATA, AMOUNT), regressors[name].predict
    if name == "forest":
        model = RandomForestClassifier(4, max_depth=3, random_state=0)
        return model.fit(DATA, np.digitize(AMOUNT, [2.5, 5])), model.predict_proba
    model = GradientBoostingClassifier(n_estimators=5, learning_rate=1, random_state=0)
    return model.fit(DATA, AMOUNT > 4), model.predict_proba


def truth(name, kept, loss="variance", rows=GRID):
    """Under independence on the grid; on any other rows, with each as likely as the next."""
    scores = np.asarray(fitted(name)[1](rows), float).reshape(len(rows), -1)
    if loss == "kl" and scores.shape[1] == 1:
        scores = np.hstack([scores, 1 - scores])
    weights = np.ones(len(rows))
    for column in rows if rows is GRID else ():
        weights *= rows[column].map(DATA[column].value_counts()).to_numpy()

    def left(columns):
        cells = rows[columns].to_numpy()
        alike = (cells[:, None] == cells).all(axis=2) * weights
        means = alike @ scores / alike.sum(axis=1, keepdims=True)
        if loss == "variance":
            return weights @ ((scores - means) ** 2).sum(axis=1)
        ratios = np.divide(scores, means, out=np.ones_like(means), where=scores > 0)
        return weights @ (scores * np.log(ratios)).sum(axis=1)

    return 1 - left(kept) / left([])


REGRESSORS = ["boosted", "poisson", "tree", "linear", "log-linear", "transformed", "function"]
CLASSIFIERS = ["forest", "sigmoid", "bands"]
CASES = [(name, "variance") for name in REGRESSORS + CLASSIFIERS] + [(n, "kl") for n in CLASSIFIERS]


@pytest.mark.parametrize(("name", "loss"), CASES)
def test_values_under_independence_are_those_of_the_definition(name, loss):
    explainer = Explainer(fitted(name)[0], DATA)
    for kept in SETS[::2]:
        expected, rest = truth(name, kept, loss), sorted(set("abcd") - set(kept))
        found = explainer.value(kept, loss=loss)
        assert not found.sampled
        assert found.value == pytest.approx(expected, abs=1e-6)
        lost = explainer.value(rest, kind="contrastive", loss=loss)
        assert lost.value == pytest.approx(1 - expected, abs=1e-6)


@pytest.mark.parametrize(("name", "loss"), [("boosted", "variance"), ("forest", "kl")])
def test_values_on_real_rows_are_those_of_the_definition(name, loss):
    explainer = Explainer(fitted(name)[0], DATA, distribution="empirical")
    for kept in SETS:
        found = explainer.value(kept, loss=loss)
        assert found.value == pytest.approx(truth(name, kept, loss, DATA), abs=1e-9)


@pytest.mark.parametrize("distribution", ["independent", "empirical"])
@pytest.mark.parametrize(
    ("name", "loss"), [("boosted", "variance"), ("linear", "variance"), ("forest", "kl")]
)
def test_the_minimum_is_the_least_set_and_verifies(name, loss, distribution):
    model, rows = fitted(name)[0], GRID if distribution == "independent" else DATA
    explainer = Explainer(model, DATA, distribution=distribution)
    reason = explainer.sufficient(delta=0.8, method="minimum", loss=loss)
    least = min(len(kept) for kept in SETS if truth(name, kept, loss, rows) >= 0.8)
    assert (len(reason.features), reason.minimality, reason.marginal) == (least, "minimum", None)
    assert verify(reason.to_dict(), model, DATA).ok
    assert verify(explainer.contrastive(delta=0.8, loss=loss), model, DATA).ok


def test_lists_curves_and_sizes_use_the_variance_of_a_regressor():
    model = fitted("boosted")[0]
    explainer, values = Explainer(model, DATA), {tuple(s): truth("boosted", s) for s in SETS}
    enough = [set(kept) for kept, value in values.items() if value >= 0.2]
    minimal = [sorted(kept) for kept in enough if not any(other < kept for other in enough)]
    assert sorted(list(r.features) for r in explainer.reasons(delta=0.2)) == sorted(minimal)
    best = [max(v for kept, v in values.items() if len(kept) == size) for size in range(5)]
    assert explainer.curve().value.tolist() == pytest.approx(best, abs=1e-6)
    reason = explainer.sufficient(size=2, method="minimum")
    assert (reason.question.loss, reason.estimate.value) == ("variance", pytest.approx(best[2]))
    assert verify(reason, model, DATA).ok


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (boosted(), True),
        (LGBMRegressor(n_estimators=5, verbose=-1), True),
        (LinearRegression(), True),
        (
            XGBRegressor(n_estimators=15, objective="reg:gamma", min_child_weight=0, reg_lambda=0),
            False,
        ),
        (PoissonRegressor(), False),
    ],
)
def test_on_a_large_domain_only_plain_sums_are_exact(model, exact):
    data = WIDE.assign(c=WIDE.c.where(WIDE.e > -1)) if hasattr(model, "n_estimators") else WIDE
    model.fit(data, WIDE_AMOUNT)
    explainer = Explainer(model, data, groups={"pair": ["b", "h"]})
    reason = explainer.sufficient(delta=0.5)
    assert reason.estimate.sampled != exact
    assert ("confidence is approximate" in str(reason)) != exact
    if exact:
        assert verify(reason, model, data).ok


def test_trees_with_very_long_paths_agree_with_the_checker():
    data = np.eye(26)
    model = ExtraTreesRegressor(4, max_features=1, random_state=0).fit(data, np.arange(26.0) ** 2)
    reason = Explainer(model, data).sufficient(delta=0.5)
    assert not reason.estimate.sampled
    assert verify(reason, model, data).ok


def redraw_each(rows, fixed, rng):
    free = [name for name in rows if name not in fixed]
    return rows.assign(**{name: rng.choice([0.0, 1.0, 2.0], len(rows)) for name in free})


def test_a_sampled_reason_holds_and_verifies():
    explainer = Explainer(formula, DATA, distribution="marginal")
    reason = explainer.sufficient(delta=0.6)
    assert (reason.features, reason.estimate.sampled) == (("a",), True)
    assert (reason.baseline.high, reason.ceiling.low) == (0, 1)
    assert verify(reason, formula, DATA).ok
    forged = reason.to_dict()
    forged["features"] = ["b"]
    assert "refuted" in {claim.status for claim in verify(forged, formula, DATA).claims}


@pytest.mark.parametrize("skew", [0, 1])
def test_sampled_intervals_cover_the_truth(skew):
    """The Sobol index of `a` in a product of independent terms has a closed form."""

    def model(rows):
        return np.exp(skew * rows[:, 0]) * rows[:, 0] * (1 + rows[:, 1] / 2)

    data = np.random.default_rng(1).normal(size=(1100, 2))
    first, second = np.exp(skew * data[:, 0]) * data[:, 0], 1 + data[:, 1] / 2
    whole = np.mean(first**2) * np.mean(second**2) - (first.mean() * second.mean()) ** 2
    index = first.var() * second.mean() ** 2 / whole
    covered = 0
    for seed in range(25):
        explainer = Explainer(model, data, random_state=seed)
        found = explainer.value(explainer.features[:1], confidence=0.9)
        assert found.sampled
        assert found.high - found.low < 0.2
        covered += found.low <= index <= found.high
    assert covered >= 19  # Fewer has a chance of 1% at the stated confidence.


def test_a_users_sampler_gives_the_variance_too():
    found = Explainer(formula, GRID, distribution=Sampler(redraw_each)).value(["a"])
    assert found.low < truth("function", ["a"], rows=GRID.copy()) < found.high < found.low + 0.05


@pytest.mark.parametrize(("name", "loss"), [("boosted", "variance"), ("sigmoid", "kl")])
@pytest.mark.parametrize("forgery", ["value", "features", "loss", "bound"])
def test_a_forged_reason_is_refuted(name, loss, forgery):
    model = fitted(name)[0]
    saved = Explainer(model, DATA).sufficient(delta=0.8, method="minimum", loss=loss).to_dict()
    if forgery == "value":
        value = saved["estimate"]["value"] - 1e-4
        saved["estimate"] |= {"value": value, "low": value, "high": value}
    elif forgery == "features":
        saved["features"] = saved["features"][1:]
    elif forgery == "loss":
        del saved["question"]["loss"]
    else:
        saved["lower_bound"] += 1
    assert "refuted" in {claim.status for claim in verify(saved, model, DATA).claims}


def test_answers_say_what_is_measured():
    explainer = Explainer(fitted("bands")[0], DATA, feature_titles={"a": "Age"})
    share = f"{truth('bands', ['a']):.1%}"
    text = str(explainer.sufficient(delta=0.3, loss="variance"))
    assert f"Age accounts for {share} of the variance of the model's score" in text
    assert "the probability of 2 before it is cut" in text
    binned = Explainer(boosted().fit(WIDE, WIDE_AMOUNT), WIDE, distribution=Empirical(2))
    with pytest.warns(UserWarning, match="alone"):
        assert "matched in bins" in str(binned.sufficient(delta=1, relative=True))


@pytest.mark.parametrize("distribution", ["independent", "empirical", "marginal"])
@pytest.mark.parametrize("model", [DecisionTreeRegressor(), LinearRegression()])
def test_a_constant_score_has_no_shares(model, distribution):
    explainer = Explainer(model.fit(DATA, np.ones(200)), DATA, distribution=distribution)
    with pytest.raises(UnsupportedError, match="score is the same"):
        explainer.value(["a"])


def test_a_question_that_has_no_answer_names_cause_and_remedy():
    regressor, forest = (Explainer(fitted(name)[0], DATA) for name in ("boosted", "forest"))
    with pytest.raises(InputError, match=r"regressor.*variance with delta or size"):
        regressor.sufficient()
    with pytest.raises(InputError, match=r"needs an aim.*delta=0.9"):
        forest.contrastive(loss="kl")
    with pytest.raises(InputError, match=r"one number.*loss='variance'"):
        regressor.value(["a"], loss="kl")
    with pytest.raises(InputError, match=r"only labels.*CalibratedClassifierCV"):
        Explainer(LinearSVC().fit(DATA, AMOUNT > 4), DATA).curve(loss="variance")
    wide = RandomForestClassifier(5, random_state=0).fit(WIDE, WIDE_AMOUNT > 20)
    with pytest.raises(UnsupportedError, match=r"cannot be sampled.*distribution='empirical'"):
        Explainer(wide, WIDE).value(["a"], loss="kl")
