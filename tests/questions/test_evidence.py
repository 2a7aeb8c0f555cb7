"""Conditions, witnesses and counterfactuals, checked with the model's own predict."""

import pickle
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.questions.brute import indices, problems
from tests.small import cart


def meets(table, condition):
    columns = table[list(condition.columns)].to_numpy(dtype=object)
    return np.array([condition.holds(row if len(row) > 1 else row[0]) for row in columns])


@settings(max_examples=40)
@given(problems, indices)
def test_conditions_hold_together_and_cannot_be_widened(problem, index):
    reason = problem.explainer.sufficient(problem.grid.iloc[index])
    met = np.array([meets(problem.grid, c) for c in reason.conditions]).reshape(
        -1, len(problem.grid)
    )
    same = problem.labels == problem.labels[index]
    assert [condition.feature for condition in reason.conditions] == list(reason.features)
    assert met[:, index].all()
    assert same[met.all(axis=0)].all()
    for position, condition in enumerate(reason.conditions):
        others = np.delete(met, position, axis=0).all(axis=0)
        for outsider in neighbours(problem, condition, met[position]):
            assert not same[others & problem.agreeing(outsider, [condition.feature])].all()


def neighbours(problem, condition, inside):
    """Rows whose value is the next one that the condition could take in."""
    outside = problem.grid[~inside].drop_duplicates(list(condition.columns))
    if condition.values:
        return outside.index
    if not condition.ranges:
        return []
    values = outside[condition.feature]
    below = values[values < condition.ranges[0][0]].nlargest(1)
    above = values[values > condition.ranges[-1][1]].nsmallest(1)
    return [*below.index, *above.index, *values.index[values.isna()]]


@given(problems, indices)
def test_each_witness_shows_its_feature_needed(problem, index):
    reason = problem.explainer.sufficient(problem.grid.iloc[index])
    assert reason.witnesses.dtypes.equals(problem.grid.dtypes)
    for feature, (_, witness) in zip(reason.features, reason.witnesses.iterrows(), strict=True):
        other = problem.index_of(witness)
        assert problem.agreeing(index, set(reason.features) - {feature})[other]
        assert problem.labels[other] != problem.labels[index]


@given(problems, indices)
def test_counterfactual_changes_only_the_reason(problem, index):
    if len(set(problem.labels)) > 1:
        reason = problem.explainer.contrastive(problem.grid.iloc[index])
        other = problem.index_of(reason.counterfactual.iloc[0])
        assert problem.agreeing(index, set(problem.features) - set(reason.features))[other]
        assert reason.counterfactual_prediction == problem.labels[other] != reason.prediction


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"income": rng.integers(10, 90, 400) * 1000, "sex": rng.random(400) < 0.5})
    granted = np.where((data["income"] > 35_000) & (data["sex"] | (data["income"] > 60_000)), 1, 0)
    model = DecisionTreeClassifier(random_state=0).fit(data, granted)
    return suffice.Explainer(model, data), model


def test_conditions_and_counterfactuals_are_in_a_persons_terms(loans):
    explainer, _ = loans
    row = {"income": 20_000, "sex": True}
    assert [str(c) for c in explainer.sufficient(row).conditions] == ["income <= 35,500"]
    assert explainer.contrastive(row).counterfactual["income"].tolist() == [36_000]
    assert "would predict 1 with income = 36,000 (now 20,000)" in str(explainer.contrastive(row))


def test_a_decision_that_needs_an_excluded_feature_carries_the_counterexample(loans):
    explainer, model = loans
    with pytest.raises(suffice.NoReasonError, match="without sex: with sex = False") as caught:
        explainer.sufficient({"income": 50_000, "sex": True}, exclude=["sex"])
    assert caught.value.counterexample.to_dict("records") == [{"income": 50_000, "sex": False}]
    assert model.predict(caught.value.counterexample) == [0]


def test_epsilon_confines_the_question_and_is_stated(loans):
    explainer, _ = loans
    row = {"income": 20_000, "sex": True}
    reason = explainer.sufficient(row, epsilon=0.1)
    assert reason.features == ()
    assert str(reason.domain[0]) == "12,100 <= income <= 27,900"
    assert "within 10%" in str(reason)
    assert explainer.sufficient(row, epsilon=0.2).features == ("income",)
    with pytest.raises(suffice.NoReasonError, match="raise epsilon"):
        explainer.contrastive(row, epsilon=0.1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_conditions_hold_at_their_very_ends_and_as_printed(dtype):
    X, y = load_breast_cancer(return_X_y=True)
    X = X[:, :8].astype(dtype)
    model = RandomForestClassifier(7, max_depth=4, random_state=0).fit(X, y)
    explainer, rng = suffice.Explainer(model, X), np.random.default_rng(0)
    for row in X[::100]:
        reason = pickle.loads(pickle.dumps(explainer.sufficient(row)))
        probes = rng.permuted(X, axis=0)
        for condition in reason.conditions:
            ((low, high),) = condition.ranges
            probes[:, int(condition.feature[1:])] = rng.choice(
                np.clip([low, high], -1e9, 1e9), len(X)
            )
            near = [
                np.nextafter(dtype(end), dtype(far))
                for end, far in ((low, -np.inf), (high, np.inf))
            ]
            if digits := re.search(r"taken to (\d+) significant", str(reason)):
                near = [
                    dtype(Context(int(digits[1]), way).plus(Decimal(float(value))))
                    for value, way in zip(near, (ROUND_FLOOR, ROUND_CEILING), strict=True)
                ]
            near.append(dtype(condition.value))  # NumPy compares these at the column's precision.
            printed = [
                eval(str(condition).replace(",", ""), {condition.feature: value}) for value in near
            ]
            assert printed[2]
            assert not any(
                p and not condition.holds(v)
                for p, v in zip(printed, near, strict=True)
                if np.isfinite(v)
            )
        assert (model.predict(probes) == reason.prediction).all()
        assert reason.witnesses.dtype == dtype
        assert (model.predict(reason.witnesses) != reason.prediction).all()


def test_a_black_box_on_a_large_domain_is_refused_with_the_remedy():
    X, _ = load_breast_cancer(return_X_y=True)
    explainer = suffice.Explainer(lambda rows: rows[:, 0] > 14, X)
    with pytest.raises(suffice.UnsupportedError, match="Pass delta"):
        explainer.sufficient(X[0])


def test_a_missing_value_is_widened_as_far_as_it_holds():
    X = pd.DataFrame({"a": [np.nan, np.nan, 0, 1, 2, 3, 4, 5]})
    model = cart(X, [1, 1, 1, 1, 0, 0, 0, 0])
    (condition,) = suffice.Explainer(model, X).sufficient(X.iloc[0]).conditions
    assert condition.holds(None)
    assert condition.holds(0.0), str(condition)
