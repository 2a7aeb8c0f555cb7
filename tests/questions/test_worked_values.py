"""Small Boolean functions whose values are known by hand."""

import math

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.values.brute import cube


@pytest.fixture(params=["function", "tree"])
def explain(request):
    def build(function, size, data=None, **options):
        rows = cube(size)
        tree = DecisionTreeClassifier(random_state=0).fit(rows, function(rows))
        model = tree if request.param == "tree" else function
        return suffice.Explainer(model, rows if data is None else data, **options)

    return build


def values(explainer, sets, row=None, kind="sufficient"):
    found = [explainer.value([f"x{i}" for i in members], row, kind=kind) for members in sets]
    assert not any(estimate.sampled for estimate in found)
    return pytest.approx([float(estimate) for estimate in found])


def test_local_values(explain):
    explainer = explain(lambda X: (X.x1 | X.x2) & X.x3, 3)
    sets = ["", "1", "2", "3", "12", "13", "23"]
    assert values(explainer, sets, [True] * 3) == [3 / 8, 1 / 2, 1 / 2, 3 / 4, 1 / 2, 1, 1]
    assert values(explainer, ["3", "12", "123"], [True] * 3, "contrastive") == [0.5, 0.25, 5 / 8]


def test_local_value_is_not_monotone(explain):
    explainer, row = explain(lambda X: X.x1 | X.x2, 2), [False, True]
    assert values(explainer, ["", "1", "2"], row) == [3 / 4, 1 / 2, 1]
    assert explainer.contrastive(row, delta=0.5).features == ("x2",)
    with pytest.raises(suffice.NoReasonError) as raised:
        explainer.contrastive(row, delta=0.6)
    assert raised.value.best_value == 0.5  # Of {x2}; all the features reach only 1/4.


def test_minimal_and_minimum(explain):
    explainer, row = explain(lambda X: X.x1 | (X.x2 & X.x3), 3), [True] * 3
    assert {r.features for r in explainer.reasons(row, delta=1)} == {("x1",), ("x2", "x3")}
    assert explainer.sufficient(row, delta=1, method="minimum").features == ("x1",)


def test_dependent_rows_are_not_supermodular(explain):
    data = cube(2).iloc[[0] * 4 + [1] * 2 + [2] + [3] * 3]
    explainer = explain(lambda X: X.x1, 2, data, distribution="empirical")
    assert values(explainer, ["", "2", "1"]) == [0.52, 0.6, 1]
    found = suffice.properties(explainer.value, ["x1", "x2"])
    assert (found.monotone, found.supermodular) == (True, False)
    assert explainer.sufficient(delta=0.6, exclude=["x1"]).features == ("x2",)


def test_marginal_is_not_monotone(explain):
    explainer = explain(lambda X: X.x1 ^ X.x2, 2, cube(2).iloc[[0, 3]], distribution="marginal")
    assert values(explainer, ["", "1", "12"]) == [1, 1 / 2, 1]


def test_majority_has_ten_reasons(explain):
    explainer = explain(lambda X: X.sum(axis=1) >= 3, 5)
    reasons = explainer.reasons(delta=explainer.value(["x1", "x2", "x3"]).value)
    assert reasons.complete
    assert [len(reason.features) for reason in reasons] == [3] * 10


def test_loan(explain):
    explainer = explain(lambda X: X.x4 & (X[["x1", "x2", "x3"]].sum(axis=1) >= 2), 4)
    found = {"".join(r.features) for r in explainer.reasons([True] * 4, delta=1)}
    assert found == {"x1x2x4", "x1x3x4", "x2x3x4"}


def test_shrink_drops_what_does_not_matter(explain):
    reason = explain(lambda X: X.x1, 3).sufficient(delta=0.9)
    assert (reason.features, reason.minimality) == (("x1",), "minimum")
    assert [(step.action, step.feature) for step in reason.steps] == [
        ("remove", "x2"),
        ("remove", "x3"),
    ]


def test_a_feature_that_is_worthless_alone_is_not_redundant(explain):
    explainer = explain(lambda X: X.x1 ^ X.x2, 3)
    assert values(explainer, ["", "1"]) == [0.5, 0.5]
    for method in ("shrink", "grow", "minimum"):
        assert explainer.sufficient(delta=0.9, method=method).features == ("x1", "x2")


def test_unbalanced_classes(explain):
    skewed = suffice.Independent({"x1": {True: 0.05, False: 0.95}})
    explainer = explain(lambda X: X.x1, 2, distribution=skewed)
    empty = explainer.sufficient(delta=0.9)
    assert empty.features == ()
    assert "No feature is needed" in str(empty)
    assert "relative=True" in str(empty)
    with pytest.raises(suffice.NoReasonError, match="relative=True") as raised:
        explainer.contrastive(delta=0.1)
    assert raised.value.best_value == pytest.approx(0.095)
    assert explainer.sufficient(delta=0.9, relative=True).features == ("x1",)
    assert explainer.contrastive(delta=0.9, relative=True).features == ("x1",)


def test_sufficient_grow_has_no_ratio_bound():
    names = [f"x{i}" for i in range(1, 17)]
    chances = dict.fromkeys(names, 0.1 ** (1 / 14)) | {"x1": 0.501, "x2": 0.501}
    terms = [{"x1": True, "x2": False}, {"x1": False, "x2": True}]
    terms += [dict.fromkeys(names[2:], True) | {"x1": same, "x2": same} for same in (True, False)]
    explainer = suffice.Explainer(
        suffice.OrthogonalDNF(terms),
        pd.DataFrame([[True] * 16], columns=names),
        distribution=suffice.Independent({n: {True: p, False: 1 - p} for n, p in chances.items()}),
    )
    assert len(suffice.grow(explainer.value, names, 0.85)) == 16
    reason = explainer.sufficient(delta=0.85, method="grow")
    assert (reason.features, reason.ratio_bound) == (("x1", "x2"), None)
    assert reason.estimate.value == pytest.approx(0.91, abs=1e-3)


def test_wolseys_bound(explain):
    explainer = explain(lambda X: X.sum(axis=1) >= 3, 5)
    reason = explainer.contrastive(delta=0.3, method="grow")
    before_last = [step.value for step in reason.steps if step.action == "add"][-2]
    assert reason.ratio_bound == pytest.approx(1 + math.log(0.3 / (0.3 - before_last)))
    assert "Wolsey" in str(reason)


def test_certainty_is_not_granted_to_a_tiny_risk(explain):
    rare = suffice.Independent({"x2": {False: 1e-14, True: 1 - 1e-14}})
    explainer = explain(lambda X: X.x1 & X.x2, 2, distribution=rare)
    assert explainer.sufficient([True, True], delta=1).features == ("x1", "x2")


def test_a_constant_model():
    explainer = suffice.Explainer(lambda X: [0] * len(X), cube(2))
    assert "nothing to explain" in str(explainer.sufficient(delta=0.9, relative=True))
    with pytest.raises(suffice.NoReasonError, match="any chance of a change"):
        explainer.contrastive(delta=0.9, relative=True)
