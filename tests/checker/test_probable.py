"""Probabilistic claims, recomputed exactly or sampled afresh."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import suffice
from tests.checker.cases import VALUES, case, statuses

DISTRIBUTIONS = {
    "independent": "independent",
    "uniform": "uniform",
    "empirical": "empirical",
    "binned": suffice.Empirical(bins=2),
    "marginal": "marginal",
    "baseline": suffice.Marginal({"age": 0, "debt": 2.5, "home": "free", "kids": 2}),
    "stated": suffice.Independent({"home": {"own": 0.25, "rent": 0.75}}),
}
pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


def refuted(saved, model, data):
    return {claim.name for claim in suffice.verify(saved, model, data).refuted}


@cache
def continuous():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4)), columns=list("abcd"))
    return LogisticRegression().fit(data, data @ [3, 2, 0.2, 0] > 0), data


@settings(max_examples=20)
@given(
    name=st.sampled_from(["tree", "forest"]),
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    kind=st.sampled_from(["sufficient", "contrastive"]),
    position=st.sampled_from([None, None, 0, 1, 2]),
    method=st.sampled_from(["shrink", "grow", "minimum"]),
    delta=st.sampled_from([0.5, 0.9, 1.0]),
    grouped=st.booleans(),
)
def test_a_true_answer_is_verified_and_a_changed_value_is_not(
    name, distribution, kind, position, method, delta, grouped
):
    known = case(name, 0, 3)
    groups = {"money": ["debt", "kids"]} if grouped else None
    explainer = suffice.Explainer(
        known.model, known.data, distribution=DISTRIBUTIONS[distribution], groups=groups
    )
    row = None if position is None else known.points.iloc[40 * position]
    try:
        reason = getattr(explainer, kind)(row, delta=delta, relative=True, method=method)
    except (suffice.NoReasonError, suffice.UnsupportedError):
        assume(False)
    saved = reason.to_dict()
    verdict = suffice.verify(saved, known.model, known.data)
    assert verdict.ok, str(verdict)
    raised = reason.estimate.high + 0.02
    saved["estimate"] |= {"value": raised, "low": raised, "high": raised}
    saved["lower_bound"] = len(reason.features) + 1
    assert refuted(saved | {"marginal": None}, known.model, known.data) == {
        "estimate",
        "lower_bound",
    }


def test_the_worked_values_of_a_small_function():
    data = pd.DataFrame([[False] * 3, [True] * 3], columns=list("abc"))

    def model(rows):
        return (rows.a | rows.b) & rows.c

    saved = suffice.Explainer(model, data).sufficient([True] * 3, delta=0.7).to_dict()
    details = {claim.name: claim.detail for claim in suffice.verify(saved, model, data).claims}
    assert details["estimate"] == "Recomputed, it is 0.75."
    assert details["baseline"] == "Recomputed, it is 0.375."


def test_single_is_not_subset_where_the_value_is_not_monotone():
    data = pd.DataFrame([[0, 0], [1, 1]], columns=list("ab"))

    def model(rows):
        return rows.a ^ rows.b

    explainer = suffice.Explainer(model, data, distribution="marginal")
    saved = explainer.sufficient(delta=0.9, method="minimum").to_dict() | {
        "features": ["a", "b"],
        "ranked": ["a", "b"],
    }
    assert suffice.verify(saved | {"minimality": "single"}, model, data).ok
    assert refuted(saved | {"minimality": "subset"}, model, data) == {"minimality"}


@pytest.mark.parametrize("kind", ["sufficient", "contrastive"])
@pytest.mark.parametrize("local", [False, True])
def test_sampled_answers_and_their_forgeries(kind, local):
    model, data = continuous()
    ask = getattr(suffice.Explainer(model, data), kind)
    reason = ask(data.iloc[5] if local else None, delta=0.8, relative=True)
    assert reason.estimate.sampled
    saved = reason.to_dict()
    verdict = suffice.verify(saved, model, data)
    assert verdict.ok, str(verdict)
    assert kind in refuted(saved | {"features": list(reason.features[1:])}, model, data)
    step = reason.estimate.high - reason.estimate.low + 0.01
    moved = {end: saved["estimate"][end] + step for end in ("value", "low", "high")}
    forged = saved | {"estimate": saved["estimate"] | moved, "threshold": 0.01}
    assert refuted(forged, model, data) - {"slack"} == {"estimate", "threshold"}


def test_a_raised_delta():
    known = case("tree")
    reason = suffice.Explainer(known.model, known.data).sufficient(delta=0.7)
    assert len(reason.features) < len(VALUES)
    saved = reason.to_dict() | {"threshold": reason.estimate.value + 1e-6}
    saved["question"]["delta"] = saved["threshold"]
    assert refuted(saved, known.model, known.data) == {"sufficient", "threshold"}


def test_a_sampler_must_be_passed_again():
    model, data = continuous()

    def redraw(rows, fixed, rng):
        return rows.assign(**{c: rng.normal(size=len(rows)) for c in rows if c not in fixed})

    sampler = suffice.Sampler(redraw)
    reason = suffice.Explainer(model, data, distribution=sampler).sufficient(delta=0.85)
    assert statuses(suffice.verify(reason, model, data))["sufficient"] == "not checked"
    assert suffice.verify(reason, model, data, distribution=sampler).ok
    with pytest.raises(suffice.InputError, match="not the distribution of this reason"):
        suffice.verify(reason, model, data, distribution=suffice.Empirical())
