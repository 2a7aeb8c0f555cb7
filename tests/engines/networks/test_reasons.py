"""Exact questions on linear models and networks, through the public interface."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import suffice
from suffice.engines import widening
from suffice.engines.networks import search
from tests.clock import FakeClock
from tests.engines.networks.brute import changes, finite_case, fit, minimal, minimal_sufficient

CASES = {
    "seed": st.integers(0, 10_000),
    "hidden": st.sampled_from([(), (), (6,), (8, 5)]),
    "n_classes": st.integers(2, 3),
}


def as_sets(reasons):
    return {frozenset(reason.features) for reason in reasons}


@settings(max_examples=15)
@given(**CASES)
def test_reasons_of_both_kinds_agree_with_enumeration(seed, hidden, n_classes):
    model, table = finite_case(seed, hidden, n_classes)
    explainer, labels = suffice.Explainer(model, table), model.predict(table)
    rng = np.random.default_rng(seed)
    for position in rng.integers(len(table), size=2):
        row, conflicts = table.iloc[[position]], changes(table, labels, position)
        costs = dict(zip(table, rng.integers(0, 6, table.shape[1]).tolist(), strict=True))
        for kind, expected in (
            ("sufficient", minimal_sufficient(list(table), conflicts)),
            ("contrastive", minimal(conflicts)),
        ):
            ask = getattr(explainer, kind)
            assert as_sets(explainer.reasons(row, kind=kind)) == expected
            found = [ask(row, method=method) for method in ("shrink", "grow", "minimum")]
            cheapest = ask(row, method="minimum", cost=costs)
            assert as_sets([*found, cheapest]) <= expected
            assert len(found[-1].features) == min(map(len, expected))
            least = min(sum(costs[name] for name in each) for each in expected)
            assert sum(costs[name] for name in cheapest.features) == least == cheapest.lower_bound


@settings(max_examples=8)
@given(**CASES)
def test_conditions_witnesses_and_counterfactuals_hold(seed, hidden, n_classes):
    model, table = finite_case(seed, hidden, n_classes)
    explainer, labels = suffice.Explainer(model, table), model.predict(table)
    position = seed % len(table)
    row = table.iloc[[position]]
    reason = explainer.sufficient(row)
    covered = np.ones(len(table), dtype=bool)
    for condition in reason.conditions:
        covered &= [condition.holds(value) for value in table[condition.feature].tolist()]
    assert set(labels[covered]) == {labels[position]}
    assert labels[position] not in model.predict(reason.witnesses)
    for target in set(labels) - {labels[position]}:
        change = explainer.contrastive(row, target=target)
        assert frozenset(change.features) in minimal(changes(table, labels, position, target))
        assert model.predict(change.counterfactual)[0] == target


@pytest.fixture(scope="module")
def cancer():
    return load_breast_cancer(return_X_y=True, as_frame=True)


def test_a_linear_reason_is_the_textbook_one(cancer):
    """Free the features that can do least harm for as long as the margin lasts."""
    X, y = cancer
    model = fit(make_pipeline(StandardScaler(), LogisticRegression()), X, y)
    explainer, weights = suffice.Explainer(model, X), model[-1].coef_[0] / model[0].scale_
    for position in range(0, len(X), 60):
        row, margin = X.iloc[position], model.decision_function(X.iloc[[position]])[0]
        moves = [-np.sign(margin) * weights * (end - row) for end in (X.min(), X.max())]
        harms = np.maximum(*moves).sort_values()
        needed = set(harms.index[harms.cumsum() >= abs(margin)])
        assert set(explainer.sufficient(row).features) == needed
        least = explainer.sufficient(row, method="minimum", time_limit=None)
        assert (len(least.features), least.minimality) == (len(needed), "minimum")
        enough = 1 + int((harms[::-1].cumsum() < abs(margin)).sum())
        assert len(explainer.contrastive(row, method="minimum", time_limit=None).features) == enough


def test_a_linear_model_needs_no_bounded_domain():
    X = pd.DataFrame({"income": [1.0, 5.0], "debt": [4.0, 1.0]})
    model = fit(LogisticRegression(), X, [0, 1])
    model.coef_, model.intercept_ = np.array([[1.0, -1.0]]), np.array([0.5])
    domain = {"income": (0, np.inf), "debt": (0, np.inf)}
    reason = suffice.Explainer(model, X, domain=domain).sufficient({"income": 3.0, "debt": 0.25})
    assert (reason.features, reason.undecided) == (("debt",), ())


def test_a_network_on_real_numbers_has_a_reason_that_the_checker_confirms(cancer):
    X, y = cancer[0].iloc[:, :8], cancer[1]
    network = MLPClassifier((8, 4), solver="lbfgs", max_iter=30, random_state=0)
    model = fit(make_pipeline(StandardScaler(), network), X, y)
    explainer = suffice.Explainer(model, X)
    for epsilon in (None, 0.2):
        reason = explainer.sufficient(X.iloc[19], epsilon=epsilon)
        assert reason.minimality in ("subset", "minimum")
        assert suffice.verify(reason, model, X).ok


def test_groups_range_over_their_combinations():
    model, table = finite_case(3, (6,), 2)
    table = table[table.age.abs() == table.debts]
    labels, groups = model.predict(table), {"pair": ["age", "debts"]}
    explainer = suffice.Explainer(model, table, groups=groups)
    for position in range(0, len(table), 50):
        conflicts = [
            frozenset("pair" if name in groups["pair"] else name for name in each)
            for each in changes(table, labels, position)
        ]
        expected = minimal_sufficient(explainer.features, conflicts)
        assert as_sets(explainer.reasons(table.iloc[[position]])) == expected


def test_at_the_time_limit_the_reason_is_true_and_unproven(monkeypatch):
    X, y = load_digits(return_X_y=True)
    model = fit(MLPClassifier((64, 64, 64), max_iter=8, random_state=0), X, y)
    explainer = suffice.Explainer(model, X)
    clock = FakeClock(monkeypatch, tick=0.002)
    reason = explainer.sufficient(X[0], epsilon=0.3, time_limit=0.3)
    assert clock.seconds < 0.6
    assert reason.minimality == "unproven"
    assert set(reason.undecided) <= set(reason.features) < set(explainer.features)
    moves = np.random.default_rng(0).choice([-0.3, 0.3], (5000, 64)) * np.ptp(X, axis=0)
    moves[:, np.isin(explainer.features, reason.features)] = 0
    assert set(model.predict(np.clip(X[0] + moves, 0, X.max(axis=0)))) == {reason.prediction}


def test_a_value_beyond_all_bounds_is_not_passed_over():
    X = np.array([[0.0, 1.0], [1.0, 0.0]])
    explainer = suffice.Explainer(fit(LogisticRegression(), X, [0, 1]), X)
    with pytest.raises(suffice.UnsupportedError, match="'x0' is 1e"):
        explainer.sufficient([1e39, 0.0])


def test_widening_on_a_network_stops_at_a_cap_on_work(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 6)).round(2), columns=list("abcdef"))
    model = MLPClassifier((24,), solver="lbfgs", max_iter=30, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(data, data.a * data.b + data.c > 0)
    explainer, row = suffice.Explainer(model, data), data.iloc[0]
    monkeypatch.setattr(search, "_PRODUCTS_PER_WORK", 1)
    monkeypatch.setattr(widening, "_WORK_PER_SECOND", 100_000)
    reason, again = explainer.sufficient(row), explainer.sufficient(row)
    assert reason.may_widen
    assert reason.conditions == again.conditions
    assert suffice.verify(reason, model, data).ok
    assert not explainer.sufficient(row, time_limit=None).may_widen
