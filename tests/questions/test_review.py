"""Dependence, ignoring and monotonicity against brute force."""

import json
import pickle
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer
from xgboost import XGBClassifier

from suffice import Bands, Check, Explainer, InputError, NoReasonError, verify
from suffice.engines import pairs
from suffice.questions.checks import solver as checks
from tests.checker.test_exact import programs_only
from tests.engines.constraints.brute import FORMS, SETTINGS, SMOOTH, world_of
from tests.small import cart, grid, linear

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WORLDS = st.builds(
    world_of, st.sampled_from([*FORMS, *SMOOTH]), st.sampled_from(list(SETTINGS)), st.just(0)
)
GRID = grid(a=range(6), b=range(5), c=range(4), d=range(2))
MODELS = {
    "forest": lambda: RandomForestClassifier(3, max_depth=2, random_state=0),
    "xgboost": lambda: XGBClassifier(n_estimators=8, max_depth=2, n_jobs=1),
    "linear": LogisticRegression,
    "binned": lambda: make_pipeline(KBinsDiscretizer(3, strategy="uniform"), LogisticRegression()),
    "network": lambda: MLPClassifier((3,), solver="lbfgs", max_iter=30, random_state=0),
}


def saved(answer):
    return json.loads(json.dumps(answer.to_dict(), allow_nan=False))


def depending(world, features):
    """For each row, whether another that differs only in these features has another class."""
    keys = [
        world.codes[c]
        for name in world.columns
        if name not in features
        for c in world.columns[name]
    ]
    return pd.Series(world.labels).groupby(keys or [world.codes.a * 0]).transform("nunique") > 1


@settings(max_examples=40)
@given(WORLDS, st.data())
def test_dependence_is_that_of_brute_force(world, data):
    features = data.draw(st.sampled_from([s for s in world.subsets if 0 < len(s) < 3]))
    found = world.explainer.dependence(features)
    assert list(found.depends) == list(depending(world, features))
    assert list(found.prediction) == list(world.labels)
    assert found.summary.rows.sum() == found.depends.sum()
    for at in np.flatnonzero(found.depends)[:3]:
        columns = [column for name in features for column in world.columns[name]]
        same = world.agreeing(at, set(world.columns) - features)
        for column in columns:
            new = found[f"changed_{column}"][at]
            same = same & (world.rows[column].isna() if pd.isna(new) else world.rows[column] == new)
        assert list(world.labels[same]) == [found.changed_prediction[at]] != [world.labels[at]]


@settings(max_examples=40)
@given(WORLDS, st.booleans(), st.data())
def test_ignoring_is_that_of_brute_force(world, searching, data):
    features = data.draw(st.sampled_from([s for s in world.subsets if 0 < len(s) < 3]))
    with (
        nullcontext() if searching else mock.patch.object(pairs, "_likely_pair", return_value=None)
    ):
        check = world.explainer.ignores(features)
    assert check.holds == (not depending(world, features).any())
    if not check:
        first, second = (world.position(check.counterexample.iloc[[at]]) for at in (0, 1))
        assert world.agreeing(first, set(world.columns) - features)[second]
        assert check.predictions == tuple(world.labels[[first, second]])
    assert verify(saved(check), world.explained, world.rows).ok


@settings(max_examples=60)
@given(st.sampled_from(list(MODELS)), st.integers(0, 30), st.sampled_from([2, 3]), st.data())
def test_monotonicity_is_that_of_brute_force(name, seed, n_classes, data):
    rng = np.random.default_rng(seed)
    score = GRID.a - GRID.b + (GRID.c - 1.5) ** 2 * rng.integers(2) + rng.normal(size=len(GRID))
    model = MODELS[name]().fit(GRID, pd.qcut(score, n_classes, labels=False))
    feature, of = data.draw(st.sampled_from(list(GRID))), data.draw(st.integers(0, n_classes - 1))
    increasing, scores = data.draw(st.booleans()), model.predict_proba(GRID)[:, of]
    steps = np.diff(scores.reshape(6, 5, 4, 2), axis=list(GRID).index(feature))
    holds = (steps * (1 if increasing else -1)).min() > -1e-9
    explained = Bands(model, [0.3], of=of) if n_classes == 2 and data.draw(st.booleans()) else model
    # Few rows, so that a counterexample must often be found away from them.
    few = GRID.iloc[[0, -1]]
    explainer = Explainer(explained, few, domain={n: (0, int(GRID[n].max())) for n in GRID})
    check = explainer.monotone(feature, of=of, increasing=increasing)
    assert check.holds == holds
    if not holds:
        low, high = model.predict_proba(check.counterexample)[:, of]
        assert check.fall == pytest.approx((low - high) * (1 if increasing else -1))
        assert check.counterexample.diff().iloc[1].gt(0).tolist() == [n == feature for n in GRID]
    assert verify(saved(check), explained, few).ok
    forged = saved(check) | {"holds": True, "counterexample": None, "predictions": []}
    assert verify(forged, explained, few).ok == holds


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(0, 1000), st.sampled_from(list(GRID)))
def test_trees_are_decided_without_enumeration(seed, feature):
    """A strong trend with a little noise: single trees fall, where their sum may not."""
    target = GRID @ np.array([3, 1, 0.3, 1]) + np.random.default_rng(seed).normal(size=len(GRID))
    model = GradientBoostingRegressor(n_estimators=25, max_depth=3, random_state=0).fit(
        GRID, target
    )
    steps = np.diff(model.predict(GRID).reshape(6, 5, 4, 2), axis=list(GRID).index(feature))
    few = GRID.iloc[:1]
    with mock.patch.object(checks, "_by_enumeration", None):
        check = Explainer(model, few).monotone(feature)
    assert check.holds == (steps.min() > -1e-9)
    forged = saved(check) | {"holds": True, "counterexample": None, "predictions": []}
    assert verify(forged, model, few).ok == check.holds


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    sex = rng.choice(["female", "male"], 2000)
    data = pd.DataFrame({"income": rng.uniform(20, 80, 2000), "male": sex == "male"})
    data["hours"], data["noise"] = rng.normal(30 + 10 * data.male, 3), rng.random(2000)
    return cart(
        data[["income", "male"]].assign(hours=0, noise=0), data.income + 10 * data.male > 60
    ), data


def test_dependence_sums_up_by_group_and_names_proxies(loans):
    model, data = loans
    found = Explainer(model, data).dependence(["male"])
    between = data.income.between(50, 60)
    assert (found.depends != between).mean() < 0.01
    assert list(found.proxies.index) == ["hours"]
    assert set(map(tuple, found.summary[["group", "from", "to"]].to_numpy())) == {
        ("male = True", True, False),
        ("male = False", False, True),
    }
    assert f"depends on male for {found.depends.sum()} of 2,000 rows" in str(found)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    assert type(found.head()) is pd.DataFrame
    assert len(saved(found)["rows"]) == found.depends.sum()
    assert list(Explainer(model, data).dependence("male", data[5:7]).index) == [5, 6]


def test_a_black_box_is_searched_and_nothing_more_is_claimed(loans):
    model, data = loans
    explainer = Explainer(lambda rows: model.predict(rows), data)
    assert explainer.ignores(["male"]).holds is False
    assert explainer.monotone("income", increasing=False).holds is False
    for check in (explainer.ignores(["noise"]), explainer.monotone("income")):
        assert (check.holds, bool(check)) == (None, False)
        assert str(Check.from_dict(saved(check))).startswith("Neither proved nor refuted")
    assert explainer.dependence(["noise"]).depends.isna().all()
    assert explainer.dependence(["male"]).depends.notna().all()


def test_a_counterexample_is_a_real_row_where_it_can_be(loans):
    model, data = loans
    explainer = Explainer(model, data)
    assert len(explainer.ignores(["male"]).counterexample.merge(data)) == 1
    with pytest.raises(NoReasonError) as caught:
        explainer.sufficient(exclude=["male"])
    assert len(set(model.predict(caught.value.counterexample))) == 2
    (failure,) = explainer.batch(
        data[data.income.between(52, 58)][:1], exclude=["male"], errors="record"
    )
    assert failure.to_dict()["counterexample"][0]["income"] == failure.counterexample.income[0]


@pytest.mark.parametrize(("weight", "holds"), [(0.0, True), (0.01, False)])
def test_a_linear_model_is_decided_on_real_numbers(weight, holds):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 2)), columns=["a", "b"])
    assert Explainer(linear(data, [1, weight], 0), data).ignores(["b"]).holds is holds
    assert Explainer(linear(data, [1, 1], 50), data).ignores(["b"]).holds is True


def test_a_false_claim_of_ignoring_is_refuted(loans):
    model, data = loans
    check = saved(Explainer(model, data).ignores(["noise"]))
    with programs_only():
        assert verify(check, model, data).ok
        assert verify(check | {"features": ["male"]}, model, data).refuted


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda explainer: explainer.monotone("kind", of=0), "no order"),
        (lambda explainer: explainer.monotone("a"), "Name the one"),
        (lambda explainer: explainer.monotone("aa", of=0), "Did you mean 'a'"),
        (lambda explainer: explainer.ignores([]), "Name at least one"),
        (lambda explainer: explainer.dependence(["kin"]), "Did you mean 'kind'"),
    ],
)
def test_bad_questions_are_refused(ask, cause):
    with pytest.raises(InputError, match=cause):
        ask(world_of("tree", "order", 0).explainer)
