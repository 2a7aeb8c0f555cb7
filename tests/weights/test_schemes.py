"""Each scheme against its definition, worked out by brute force."""

import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.weights.schemes import SCHEMES, words_of
from tests.checker.cases import case, subsets

ONES = [1, 1, 1, 1]


@cache
def small_tree(seed):
    """A tree of few tests, its data, and the tests' answers on the data."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(4, size=(40, 3)), columns=list("abc"))
    tree = DecisionTreeClassifier(max_leaf_nodes=8, random_state=0).fit(
        data, rng.integers(3, size=40)
    )
    inner = tree.tree_.feature >= 0
    tests = sorted(set(zip(tree.tree_.feature[inner], tree.tree_.threshold[inner], strict=True)))
    answers = pd.DataFrame({f"{'abc'[j]} <= {cut}": data.iloc[:, j] <= cut for j, cut in tests})
    return tree, data, answers


def on_tests(tree, answers):
    nodes, node = tree.tree_, 0
    while nodes.feature[node] >= 0:
        holds = answers[f"{'abc'[nodes.feature[node]]} <= {nodes.threshold[node]}"]
        node = (nodes.children_left if holds else nodes.children_right)[node]
    return nodes.value[node].argmax()


def split_game(seed, position):
    """Every way to answer the tests: its agreement with the row, probability, and outcome."""
    tree, _, answers = small_tree(seed)
    own = answers.iloc[position]
    points = pd.DataFrame(itertools.product([False, True], repeat=len(own)), columns=own.index)
    same = np.array([on_tests(tree, p) == on_tests(tree, own) for p in points.to_dict("records")])
    return (points == own).to_numpy(), np.where(points, answers.mean(), 1 - answers.mean()), same


def by_definition(scheme, value, units):
    """Shapley, Banzhaf or anchor weights of a function of a tuple of units."""
    size, weights = len(units), dict.fromkeys(units, 0.0)
    if scheme == "anchors":
        anchor = ()
        while value(anchor) < 0.95:
            gains = {u: value((*anchor, u)) - value(anchor) for u in units if u not in anchor}
            best = max(gains, key=lambda unit: round(gains[unit], 12))
            anchor, weights[best] = (*anchor, best), gains[best]
        return list(weights.values())
    for unit in units:
        for part in subsets([other for other in units if other != unit]):
            orders = size * math.comb(size - 1, len(part))
            weights[unit] += (value((*part, unit)) - value(part)) / (
                orders if scheme == "shap" else 2 ** (size - 1)
            )
    return list(weights.values())


@given(
    name=st.sampled_from(["tree", "tree", "forest"]),
    scheme=st.sampled_from(["shap", "banzhaf", "anchors"]),
    distribution=st.sampled_from(["independent", "uniform", "marginal", "empirical"]),
    grouped=st.booleans(),
    position=st.integers(0, 89),
)
def test_exact_weights_of_features(name, scheme, distribution, grouped, position):
    known = case(name, 0, 3)
    groups = {"money": ["debt", "kids"]} if grouped else None
    explainer = suffice.Explainer(known.model, known.data, distribution=distribution, groups=groups)
    row = known.data.iloc[position]
    weights = explainer.weights(scheme, row)
    expected = by_definition(
        scheme, cache(lambda part: explainer.value(part, row).value), explainer.features
    )
    assert weights.tolist() == pytest.approx(expected, abs=1e-9)
    assert (tuple(weights.index), weights.attrs["sampled"]) == (explainer.features, False)


@given(
    scheme=st.sampled_from(["shap", "banzhaf", "anchors"]),
    seed=st.integers(0, 3),
    position=st.integers(0, 39),
)
def test_exact_weights_of_tests(scheme, seed, position):
    tree, data, answers = small_tree(seed)
    agrees, chances, same = split_game(seed, position)

    def value(part):
        return np.where(np.isin(range(agrees.shape[1]), part), agrees, chances).prod(axis=1) @ same

    weights = suffice.Explainer(tree, data).weights(scheme, data.iloc[position], unit="split")
    assert list(weights.index) == list(answers)
    assert weights.tolist() == pytest.approx(by_definition(scheme, value, range(len(weights))))


@pytest.mark.parametrize("seed", range(3))
def test_lime_on_tests_is_the_weighted_regression(seed):
    tree, data, _ = small_tree(seed)
    agrees, chances, same = split_game(seed, 0)
    distance = np.sqrt((~agrees).sum(axis=1)) / (0.75 * math.sqrt(agrees.shape[1]))
    scale = np.sqrt(chances.prod(axis=1) * np.exp(-(distance**2) / 2))
    inputs = np.column_stack([agrees, np.ones(len(same))])
    fitted = np.linalg.lstsq(inputs * scale[:, None], same * scale)[0]
    weights = suffice.Explainer(tree, data).weights("lime", data.iloc[0], unit="split")
    assert weights.tolist() == pytest.approx(fitted[:-1])


def test_lime_recovers_a_rule_on_one_column():
    data = pd.DataFrame({"a": [0, 1, 0, 1], "b": [0, 0, 1, 1], "c": 5})
    weights = suffice.Explainer(lambda rows: rows.a, data).weights("lime", data.iloc[0])
    assert weights.tolist() == pytest.approx([1, 0, 0], abs=1e-4)
    assert weights.attrs["sampled"]


def test_a_sampled_anchor_gains_the_precision_that_it_has():
    data, target = load_wine(return_X_y=True, as_frame=True)
    tree, row = DecisionTreeClassifier(random_state=0).fit(data, target), data.iloc[60]
    gains = suffice.Explainer(lambda rows: tree.predict(rows), data).weights("anchors", row)
    exact = suffice.Explainer(tree, data)
    precision = exact.value(gains.index[gains != 0], row).value
    assert gains.attrs["sampled"]
    assert precision > 0.93
    assert gains.sum() == pytest.approx(precision - exact.value([], row).value, abs=0.03)


@pytest.mark.parametrize("scheme", ["shap", "banzhaf"])
def test_sampled_weights_come_near_the_exact_ones(scheme):
    data, target = load_wine(return_X_y=True, as_frame=True)
    tree = DecisionTreeClassifier(random_state=0).fit(data, target)
    exact = suffice.Explainer(tree, data).weights(scheme, data.iloc[60])
    black_box = suffice.Explainer(lambda rows: tree.predict(rows), data)
    sampled = black_box.weights(scheme, data.iloc[60])
    assert sampled.attrs["sampled"]
    assert sampled.tolist() == pytest.approx(exact.tolist(), abs=0.03)
    assert sampled.equals(black_box.weights(scheme, data.iloc[60]))


@pytest.mark.parametrize("model", [DecisionTreeClassifier(max_depth=3), RandomForestClassifier(5)])
def test_importance_is_that_of_scikit_learn(model):
    data, target = load_wine(return_X_y=True, as_frame=True)
    model.set_params(random_state=0).fit(data, target)
    weights = suffice.Explainer(model, data[:20]).weights("importance")
    assert weights.tolist() == pytest.approx(model.feature_importances_)


def test_the_importance_of_a_column_is_that_of_its_tests():
    tree, data, _ = small_tree(0)
    tests = suffice.Explainer(tree, data).weights("importance", unit="split")
    assert tests.groupby(tests.index.str[0]).sum().tolist() == pytest.approx(
        tree.feature_importances_
    )


def test_importance_from_the_predictions_of_other_trees():
    data = pd.DataFrame(itertools.product([False, True], repeat=3), columns=list("abc"))
    weights = suffice.Explainer(suffice.OrthogonalDNF([{"a": True, "b": True}]), data).weights(
        "importance"
    )
    assert sorted(weights) == pytest.approx([0, 1 / 3, 2 / 3])


def test_explanatory_weights_count_the_reasons():
    data = pd.DataFrame(itertools.product([0, 1], repeat=4))
    tree = DecisionTreeClassifier().fit(data, data[3] & (data[[0, 1, 2]].sum(axis=1) > 1))
    assert suffice.Explainer(tree, data).weights("explanatory", ONES).tolist() == [2, 2, 2, 3]


def test_word_frequencies():
    wordfreq = pytest.importorskip("wordfreq")
    assert words_of("yearlyIncome_USDAmount2 x") == ["yearly", "income", "usd", "amount", "x"]
    data = pd.DataFrame(
        {"age": [0, 1], "credit_history": [0, 1], "creditHistory": [0, 1], "qzxv": 0}
    )
    weights = suffice.Explainer(lambda rows: rows.age, data).weights("wordfreq")
    phrase = wordfreq.zipf_frequency("credit history", "en")
    assert weights.tolist() == [wordfreq.zipf_frequency("age", "en"), phrase, phrase, 0]


@pytest.mark.parametrize("most", [10, 100, 1000])
def test_random_weights_follow_the_seed(most):
    data = np.zeros((2, 300))
    first, again, other = (
        suffice.Explainer(lambda rows: rows[:, 0] > 0, data, random_state=seed).weights(
            f"random{most}"
        )
        for seed in (0, 0, 1)
    )
    assert first.equals(again)
    assert not first.equals(other)
    assert 1 <= first.min() <= most / 10 < most * 0.9 <= first.max() <= most


@pytest.mark.parametrize("unit", ["feature", "split"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_prefers_by_its_integer_weights(scheme, unit):
    tree, data, _ = small_tree(1)
    explainer, row = suffice.Explainer(tree, data), data.iloc[0]
    weights = explainer.weights(scheme, row, unit=unit)
    weights = weights if weights.dtype.kind == "i" else suffice.integer_weights(weights)
    totals = {
        r.features: weights[list(r.features)].sum() for r in explainer.reasons(row, unit=unit)
    }
    preferred = {reason.features for reason in explainer.reasons(row, unit=unit, prefer=scheme)}
    assert preferred == {names for names, total in totals.items() if total == max(totals.values())}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_tree_without_tests(scheme):
    data = np.zeros((2, 2))
    explainer = suffice.Explainer(DecisionTreeClassifier().fit(data, [0, 1]), data)
    assert explainer.weights(scheme, data[0], unit="split").empty
    assert np.isfinite(explainer.weights(scheme, data[0])).all()


def test_weights_that_cannot_be_had():
    data = np.eye(2)
    explainer = suffice.Explainer(LogisticRegression().fit(data, [0, 1]), data)
    with pytest.raises(suffice.InputError, match="Did you mean 'shap'"):
        explainer.weights("shapp", data[0])
    with pytest.raises(suffice.InputError, match="Pass a row"):
        explainer.weights("shap")
    with pytest.raises(suffice.UnsupportedError, match="those of trees"):
        explainer.weights("importance")
    with pytest.raises(suffice.UnsupportedError, match="single decision tree"):
        explainer.weights("random10", unit="split")
