"""The box oracle against enumeration, and against the solver where boxes are continuous."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import suffice
from suffice.engines.networks import search
from suffice.models.outcome import Outcome
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet
from suffice.search.oracle import UndecidedError
from tests.engines.networks.brute import classifier, finite_case, fit, inside, oracle_of, random_box

SHAPES = st.sampled_from([(), (6,), (8, 5), (5, 4, 4)])


def with_weights(X, weights, biases):
    """A fitted two-class network with these weights in place of its own."""
    hidden = [len(bias) for bias in biases[:-1]]
    model = fit(MLPClassifier(hidden, max_iter=1), X, np.arange(len(X)) % 2)
    model.coefs_ = [np.array(each, dtype=float) for each in weights]
    model.intercepts_ = [np.array(each, dtype=float) for each in biases]
    return model


def peak(X, at, height):
    """Class 1 just where the first input is within `height` of `at`."""
    return with_weights(X, [[[1, -1]], [[-1], [-1]]], [[-at, at], [height]])


def find(explainer, label):
    context = explainer._context
    return oracle_of(explainer).find(
        context.domain.box, Outcome(label), context.data[0], Deadline()
    )


@pytest.mark.parametrize("budget", [search.BRANCHING_BUDGET, 0], ids=["branching", "solver"])
@settings(max_examples=12)
@given(seed=st.integers(0, 10_000), hidden=SHAPES, n_classes=st.integers(2, 4))
def test_finite_boxes_agree_with_enumeration(budget, seed, hidden, n_classes):
    model, table = finite_case(seed, hidden, n_classes)
    explainer, labels = suffice.Explainer(model, table), model.predict(table)
    assert explainer.form == ("network" if hidden else "linear")
    context, rng = explainer._context, np.random.default_rng(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "BRANCHING_BUDGET", budget)
        for _ in range(30 if budget else 8):
            box = random_box(rng, context.data)
            outcome = Outcome(int(rng.integers(n_classes)), rng.random() < 0.5)
            near = rng.choice(context.data)
            found = oracle_of(explainer).find(box, outcome, near, Deadline())
            assert (found is not None) == outcome.met(labels[inside(box, context.data)]).any()
            if found is not None:
                assert inside(box, found[None])[0]
                assert (np.nan_to_num(found) % 1 == 0).all()
                assert outcome.met(labels[inside(tuple(map(ValueSet.point, found)), context.data)])


@settings(max_examples=10)
@given(seed=st.integers(0, 10_000), hidden=SHAPES, n_classes=st.integers(2, 3))
def test_branching_and_the_solver_agree_on_the_edge_of_a_class(seed, hidden, n_classes):
    """Bisection finds the largest cube without the rival class; the solver must confirm it."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 4))
    model = fit(classifier(hidden, seed), X, np.arange(60) % n_classes)
    oracle, labels = oracle_of(suffice.Explainer(model, X)), model.predict(X)
    assume(len(set(labels)) > 1)
    rival = int(labels[labels != labels[0]][0])

    def within(radius):
        box = tuple(ValueSet.between(value - radius, value + radius) for value in X[0])
        found = oracle.find(box, Outcome(rival), X[0], Deadline())
        if found is not None:
            assert inside(box, found[None])[0]
            assert model.predict(found[None])[0] == rival
        return found is not None

    safe, unsafe = 0.0, 10.0
    for _ in range(11):
        middle = (safe + unsafe) / 2
        safe, unsafe = (safe, middle) if within(middle) else (middle, unsafe)
    assert rival not in model.predict(X[0] + safe * rng.uniform(-1, 1, (2000, 4)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "BRANCHING_BUDGET", 0)
        assert within(unsafe + 0.005)
        assert not within(max(0.0, safe - 0.005))


@pytest.mark.parametrize("budget", [search.BRANCHING_BUDGET, 0])
@pytest.mark.parametrize("height", [0.0, 1e-17, -1e-17])
def test_a_margin_within_the_rounding_tolerance_is_undecided(monkeypatch, budget, height):
    monkeypatch.setattr(search, "BRANCHING_BUDGET", budget)
    X = np.array([[0.0], [1.0]])
    with pytest.raises(UndecidedError):
        find(suffice.Explainer(peak(X, 0.3, height), X), 1)


def test_a_margin_below_the_solvers_tolerance_is_settled():
    X = np.array([[0.0], [1.0]])
    assert find(suffice.Explainer(peak(X, 0.3, 1e-10), X), 1) == pytest.approx([0.3], abs=1e-10)
    assert find(suffice.Explainer(peak(X, 0.3, -1e-10), X), 1) is None


def test_the_solver_never_denies_a_margin_below_its_tolerance(monkeypatch):
    monkeypatch.setattr(search, "BRANCHING_BUDGET", 0)
    X = np.array([[0.0], [1.0]])
    assert find(suffice.Explainer(peak(X, 0.3, 1e-10), X), 1) == pytest.approx([0.3], abs=1e-10)


@pytest.mark.parametrize("budget", [search.BRANCHING_BUDGET, 0])
@pytest.mark.parametrize("top", [10, 20_000])
def test_a_class_between_two_whole_numbers_is_out_of_reach(monkeypatch, budget, top):
    monkeypatch.setattr(search, "BRANCHING_BUDGET", budget)
    X = np.array([[0], [top]])
    assert find(suffice.Explainer(peak(X, 3.5, 0.25), X), 1) is None
    assert find(suffice.Explainer(peak(X, 3.75, 0.5), X), 1).tolist() == [4]


def test_a_class_between_two_points_of_a_curve_is_out_of_reach():
    X = np.array([[0], [100]])
    root = FunctionTransformer(np.sqrt).fit(X)
    assert find(suffice.Explainer(make_pipeline(root, peak(X, 1.2, 0.1)), X), 1) is None
    assert find(suffice.Explainer(make_pipeline(root, peak(X, 7.01, 0.02)), X), 1) == [49]


def test_a_class_between_two_float32_values_is_out_of_reach():
    X = np.array([[0], [2]], dtype=np.float32)
    step = float(np.finfo(np.float32).eps)
    assert find(suffice.Explainer(peak(X, 1 + step / 2, step / 4), X), 1) is None
    assert find(suffice.Explainer(peak(X, 1 + step, step / 4), X), 1) == [1 + step]


@pytest.mark.parametrize("sign", [1, -1])
def test_exact_ties_on_a_finite_domain_go_as_the_model_says(sign):
    """The margin is 0 at one corner of 2**30, and there the first class wins."""
    X = pd.DataFrame(np.eye(30, dtype=bool)).add_prefix("x")
    model = fit(LogisticRegression(), X, np.arange(30) % 2)
    model.coef_, model.intercept_ = np.full((1, 30), 1.0 * sign), np.array([-30.0 * sign])
    found = find(suffice.Explainer(model, X), int(sign > 0))
    assert found is None if sign > 0 else found.tolist() == [1] * 30


def test_a_network_tied_on_a_finite_domain_is_settled():
    X = np.array([[0], [9]])
    assert find(suffice.Explainer(peak(X, 3, 0.0), X), 1) is None


def test_a_found_row_keeps_the_values_that_need_not_change():
    X = np.array([[0.1, 0.2, 0.3], [1.0, 1.0, 1.0], [0.0, 0.0, 0.0]])
    model = with_weights(X, [[[0.1], [5.0], [0.1]], [[1.0]]], [[0.0], [-3.0]])
    assert find(suffice.Explainer(model, X), 1).tolist() == [0.1, 1.0, 0.3]
