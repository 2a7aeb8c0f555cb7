"""The checker against brute force, by enumeration and by 0/1 programs alike."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.checker import methods
from suffice.checker.exact import finder
from tests.checker.cases import MODELS, TREES, VALUES, bare, case, statuses, subsets

KINDS = ("sufficient", "contrastive")


@contextmanager
def programs_only():
    """Without the shortcuts that would settle so small a case before any program is written."""
    solving = {name: way._replace(most_enumerated=0) for name, way in methods.BY_FORM.items()}
    with (
        mock.patch.dict(methods.BY_FORM, solving),
        mock.patch.object(finder, "GUESSES", 0),
        mock.patch.object(finder.RowFinder, "_by_proof", return_value=False),
    ):
        yield


def claiming(explainer, kind, names, row=None, **question):
    """A saved reason that claims only that these features answer the question."""
    ranges = explainer.sufficient(row, epsilon=question.get("epsilon"))
    saved = bare(ranges, kind=kind, features=list(names), undecided=list(names))
    saved["question"] |= {"kind": kind, **question}
    return saved | {"minimality": "unproven", "lower_bound": 0}


@settings(max_examples=45)
@given(
    name=st.sampled_from(MODELS),
    n_classes=st.sampled_from([2, 3]),
    kind=st.sampled_from(KINDS),
    names=st.sampled_from(subsets(VALUES)),
    position=st.integers(0, 89),
    route=st.sampled_from([programs_only, programs_only, nullcontext]),
    aim=st.booleans(),
)
def test_local_claims_match_brute_force(name, n_classes, kind, names, position, route, aim):
    known = case(name, 0, n_classes)
    row = known.data.iloc[position]
    own = known.model.predict(known.data.iloc[[position]])[0]
    target = next(c for c in "ba" if c != own) if aim and kind == "contrastive" else None
    explainer = suffice.Explainer(known.model, known.data, domain=VALUES)
    saved = claiming(explainer, kind, names, row, target=target)
    with route():
        verdict = suffice.verify(saved, known.model, known.data)
    holds = known.holds(kind, names, row, target)
    assert statuses(verdict)[kind] == ("confirmed" if holds else "refuted")
    assert verdict.ok == holds
    if kind == "sufficient" and not holds:
        shown = verdict.refuted[0].row
        assert known.model.predict(shown)[0] != own
        assert (known.agreeing(shown.iloc[0], VALUES) & known.agreeing(row, names)).any()


@settings(max_examples=18)
@given(
    name=st.sampled_from(list(TREES)),
    n_classes=st.sampled_from([2, 3]),
    kind=st.sampled_from(KINDS),
    names=st.sampled_from(subsets(VALUES)[5:]),
    route=st.sampled_from([programs_only, nullcontext]),
)
def test_global_claims_match_brute_force(name, n_classes, kind, names, route):
    known = case(name, 0, n_classes)
    saved = claiming(suffice.Explainer(known.model, known.data, domain=VALUES), kind, names)
    with route():
        verdict = suffice.verify(saved, known.model, known.data)
    assert statuses(verdict)[kind] == ("confirmed" if known.holds(kind, names) else "refuted")


@settings(max_examples=12)
@given(
    name=st.sampled_from(MODELS),
    kind=st.sampled_from(KINDS),
    position=st.integers(0, 89),
    costs=st.lists(st.sampled_from([0, 0.3, 1, 2]), min_size=4, max_size=4),
    route=st.sampled_from([programs_only, nullcontext]),
)
def test_a_lower_bound_holds_up_to_the_minimum_and_no_further(name, kind, position, costs, route):
    known, cost = case(name), dict(zip(VALUES, costs, strict=True))
    row = known.data.iloc[position]
    reasons = [names for names in subsets(VALUES) if known.holds(kind, names, row)]
    assume(reasons)
    least = min(sum(cost[name] for name in names) for names in reasons)
    explainer = suffice.Explainer(known.model, known.data, domain=VALUES)
    saved = claiming(explainer, kind, VALUES, row, cost=cost)
    with route():
        for bound, status in ((least, "confirmed"), (least + 1e-6, "refuted")):
            verdict = suffice.verify(saved | {"lower_bound": bound}, known.model, known.data)
            assert statuses(verdict)["lower_bound"] == status


@settings(max_examples=10)
@given(
    name=st.sampled_from(MODELS),
    position=st.integers(0, 89),
    grouped=st.booleans(),
    epsilon=st.sampled_from([None, 0.4]),
    method=st.sampled_from(["shrink", "grow", "minimum"]),
)
def test_true_answers_are_verified(name, position, grouped, epsilon, method):
    known = case(name)
    groups = {"household": ["home", "kids"]} if grouped else None
    explainer = suffice.Explainer(known.model, known.data, groups=groups)
    row = known.data.iloc[position]
    for kind in KINDS:
        try:
            reason = getattr(explainer, kind)(row, epsilon=epsilon, method=method)
        except suffice.NoReasonError:
            # Then nothing changes the class, which the checker must confirm as well.
            assert kind == "contrastive"
            reason = explainer.sufficient(row, epsilon=epsilon)
            assert reason.features == ()
        with programs_only():
            verdict = suffice.verify(reason.to_dict(), known.model, known.data)
        assert verdict.ok, str(verdict)


@pytest.mark.parametrize("name", ["tree", "forest"])
@pytest.mark.parametrize("kind", KINDS)
def test_true_global_answers_are_verified(name, kind):
    known = case(name)
    reason = getattr(suffice.Explainer(known.model, known.data), kind)(method="minimum")
    assert suffice.verify(reason, known.model, known.data).ok


@pytest.mark.parametrize("kind", KINDS)
def test_reasons_made_of_tests(kind):
    known = case("tree")
    explainer = suffice.Explainer(known.model, known.data)
    reason = getattr(explainer, kind)(known.data.iloc[3], unit="split", method="minimum")
    with programs_only():
        assert suffice.verify(reason, known.model, known.data).ok
        forged = bare(reason, features=list(reason.features[1:]))
        assert statuses(suffice.verify(forged, known.model, known.data))[kind] == "refuted"


@pytest.mark.parametrize("label", [0, 1])
def test_a_tied_vote_goes_to_the_first_class(label):
    data = pd.DataFrame({"a": [0.0, 0.0, 1.0, 1.0], "b": [0.0, 1.0, 0.0, 1.0]})
    forest = RandomForestClassifier(2).fit(data, [0, 0, 1, 1])
    forest.estimators_ = [DecisionTreeClassifier().fit(data.to_numpy(), data[c]) for c in data]
    saved = claiming(suffice.Explainer(forest, data), "sufficient", ["a"], data.iloc[3 * label])
    with programs_only():
        assert suffice.verify(saved, forest, data).ok == (label == 0)


def test_a_sliver_one_float_wide_is_found():
    sliver = np.float32(2**20)
    beside = [np.nextafter(sliver, np.float32(side)) for side in (0, np.inf)]
    data = pd.DataFrame({"a": np.array([beside[0], sliver, beside[1]]), "b": 0.0})
    tree = DecisionTreeClassifier().fit(data, [0, 1, 0])
    seen = data.iloc[[0, 2]]
    saved = claiming(suffice.Explainer(tree, seen), "sufficient", ["b"], data.iloc[0])
    with programs_only():
        assert suffice.verify(saved, tree, seen).refuted[0].row.a[0] == sliver


def test_a_tie_within_rounding_is_not_confirmed_or_refuted():
    data = pd.DataFrame({"a": [0.0, 1.0], "b": [0.0, 1.0]})
    model = LogisticRegression().fit(data, [0, 1])
    model.coef_, model.intercept_ = np.array([[1.0, 1.0]]), np.array([-1 - 1e-15])
    saved = claiming(suffice.Explainer(model, data), "sufficient", ["a"], data.iloc[0])
    verdict = suffice.verify(saved, model, data)
    assert statuses(verdict)["sufficient"] == "not checked"
    assert not verdict.ok


def test_a_function_whose_classes_the_data_lacks():
    data = pd.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1], "c": [0, 1, 1]})

    def model(rows):
        return np.where(rows.a & rows.b, "rare", "usual")

    explainer = suffice.Explainer(model, data)
    for reason in (explainer.sufficient(), explainer.sufficient(data.iloc[1])):
        assert suffice.verify(reason, model, data).ok
        forged = bare(reason, features=list(reason.features[1:]))
        assert statuses(suffice.verify(forged, model, data))["sufficient"] == "refuted"


@pytest.mark.parametrize(("values", "status"), [((1.0, 1.0), "confirmed"), ((0.0, 2.0), "refuted")])
def test_a_global_reason_need_not_keep_a_feature_that_has_one_value(values, status):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
    model = LogisticRegression().fit(data, data.sum(axis=1) > 0)
    data["c"] = 1.0
    saved = suffice.Explainer(model, data, domain={"c": values}).sufficient().to_dict()
    verdict = suffice.verify(saved | {"features": ["a", "b"], "undecided": []}, model, data)
    assert statuses(verdict)["sufficient"] == status
