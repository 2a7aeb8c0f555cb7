"""What users get where a search is long: a shorter plan, and whatever is known when it stops."""

import itertools
import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import suffice
from suffice.engines import widening
from suffice.engines.trees import minimum
from suffice.engines.trees import widening as tree_widening
from suffice.service.bodies import respelled
from tests.clock import FakeClock

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = [f"x{j}" for j in range(9)]
LEVELS = pd.DataFrame(np.random.default_rng(0).integers(4, size=(900, 9)), columns=NAMES)
ROW = dict.fromkeys(NAMES, 0)


@pytest.fixture(scope="module")
def booster():
    """The first step of each column is worth most, so the nearest plan takes many of those."""
    data = pd.concat([LEVELS * (np.random.default_rng(1).random(LEVELS.shape) < 0.7), LEVELS])
    score = np.array([0, 2, 3, 4])[data].sum(axis=1)
    model = GradientBoostingClassifier(n_estimators=150, max_depth=1, learning_rate=0.5)
    return model.fit(data, score > 13), data


@pytest.fixture(scope="module")
def forest():
    flags = LEVELS > 1
    model = RandomForestClassifier(9, max_depth=5, random_state=0)
    return suffice.Explainer(model.fit(flags, flags.iloc[:, :8].sum(axis=1) > 3), flags), flags


@pytest.fixture(scope="module")
def plan(booster):
    return suffice.Explainer(*booster).recourse(ROW, effort=dict.fromkeys(NAMES, 1))


def test_a_long_plan_comes_with_the_nearest_of_few_changes(booster, plan):
    rows = np.array(list(itertools.product(range(4), repeat=9)))
    rows = rows[(rows > 0).sum(axis=1) <= 4]
    rows = rows[booster[0].predict(pd.DataFrame(rows, columns=NAMES))]
    assert len(plan.features) >= 6
    assert len(plan.shorter.features) == 4
    assert plan.shorter.optimal
    assert plan.shorter.distance == rows.sum(axis=1).min()
    assert f"by at most 4 changes (distance {plan.shorter.distance:g}, proved closest" in str(plan)
    assert all(advice in str(plan) for advice in plan.shorter.advice)


def test_beside_a_shorter_plan_the_score_says_whose_it_is(booster):
    explainer = suffice.Explainer(suffice.Bands(booster[0], [0.5]), booster[1])
    plan = explainer.recourse(ROW, effort=dict.fromkeys(NAMES, 1))
    assert "At the nearest values of the first plan, it predicts" in str(plan)
    assert "At the nearest such values, it predicts" in str(plan.shorter)


def test_a_shorter_plan_is_saved_and_verified(booster, plan):
    for copy in (suffice.Plan.from_dict(plan.to_dict()), pickle.loads(pickle.dumps(plan))):
        assert str(copy) == str(plan)
    assert {claim.status for claim in suffice.verify(plan, *booster).claims} == {"confirmed"}
    for forged, name in [
        ({"distance": plan.shorter.distance + 1}, "shorter: distance"),
        ({"question": replace(plan.shorter.question, size=3)}, "shorter: counterfactual"),
        ({"question": replace(plan.shorter.question, exclude=("x0",))}, "shorter"),
    ]:
        verdict = suffice.verify(replace(plan, shorter=replace(plan.shorter, **forged)), *booster)
        assert name in [claim.name for claim in verdict.claims if claim.status == "refuted"]


def test_a_reason_says_when_its_widening_stopped_short(booster, monkeypatch):
    explainer, row = suffice.Explainer(*booster), dict.fromkeys(NAMES, 3)
    assert "stopped short" not in str(explainer.sufficient(row))
    monkeypatch.setattr(widening, "_WORK_PER_SECOND", 1)
    monkeypatch.setattr(tree_widening, "WORK_PER_CALL", 1)
    reason = suffice.Reason.from_dict(explainer.sufficient(row).to_dict())
    assert reason.may_widen
    assert "stopped short" in str(reason)
    assert {claim.status for claim in suffice.verify(reason, *booster).claims} == {"confirmed"}
    assert not explainer.sufficient(row, time_limit=None).may_widen


def test_hitting_sets_prove_a_minimum_that_bounding_does_not(forest, monkeypatch):
    explainer, flags = forest
    monkeypatch.setattr(minimum, "_FIRST_TURN", 1)
    clock, rounds = FakeClock(monkeypatch), Counter()

    def stuck(model, search, state, until):
        search.state["work"] += 10**6
        rounds[clock.tick] += 1
        return minimum.SEARCHING

    monkeypatch.setattr(minimum, "_next_reason", stuck)
    for row in flags.head(5).to_dict("records"):
        found = set()
        for clock.tick in 1e-7, 0.01:  # A slow machine takes the same turns as a fast one.
            reason = explainer.sufficient(row, method="minimum", time_limit=None)
            found.add((reason.features, reason.minimality))
        assert found == {(reason.features, "minimum")}
        assert len(reason.features) == min(map(len, explainer.reasons(row).feature_sets()))
    assert rounds[1e-7] == rounds[0.01] > 0


def errors_at_rising_limits(question, row):
    for limit in 1.5 ** np.arange(4, 40):
        try:
            question(row, time_limit=limit)
        except suffice.TimeLimitError as error:
            if error.so_far is not None:
                yield pickle.loads(pickle.dumps(error))
        else:
            return


def test_a_count_that_runs_out_of_time_has_the_reasons_so_far(forest, monkeypatch):
    explainer, row = forest[0], dict.fromkeys(NAMES, True)
    every = set(explainer.reasons(row).feature_sets())
    FakeClock(monkeypatch, tick=1)
    *_, error = errors_at_rising_limits(explainer.count, row)
    assert 1 < len(error.so_far) <= len(every)
    assert set(error.so_far.feature_sets()) <= every
    assert f"There are at least {len(error.so_far)};" in str(error)
    assert respelled(str(error)).endswith(f"at least {len(error.so_far)}. Raise time_limit.")


def test_relevance_that_runs_out_of_time_has_the_roles_so_far(forest, monkeypatch):
    explainer, row = forest[0], dict.fromkeys(NAMES, True)
    roles = explainer.relevance(row)
    FakeClock(monkeypatch, tick=1)
    errors = list(errors_at_rising_limits(explainer.relevance, row))
    for error in errors:
        assert all(role in (roles[name], "undecided") for name, role in error.so_far.items())
        assert f"{list(error.so_far.values()).count('undecided')} undecided (" in str(error)
    assert "relevant" in errors[-1].so_far.values()
    assert respelled(str(errors[-1])).endswith("). Raise time_limit.")
