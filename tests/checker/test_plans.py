"""Recourse verifies, by enumeration and by programs alike, and its forgeries do not."""

import json
import math
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from suffice import Explainer, InputError, NoReasonError, NoRecourse, Plan, PlanSet, verify
from tests.checker.cases import statuses
from tests.checker.test_exact import programs_only
from tests.questions.plans import GRID, NAMES, OPTIONS, ROWS, distances, fitted, loans
from tests.small import cart, grid, linear

ROUTES = st.sampled_from([programs_only, programs_only, nullcontext])


def saved(answer):
    return json.loads(json.dumps(answer.to_dict()))


def answer_of(ask, *arguments, **options):
    try:
        return ask(*arguments, **options)
    except NoReasonError as error:
        return error.answer


def refuted(answer, model, data=GRID):
    return [name for name, s in statuses(verify(answer, model, data)).items() if s == "refuted"]


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=12)
@given(ROWS, OPTIONS, ROUTES)
def test_true_answers_verify(name, at, options, route):
    model, _, explainer = fitted(name)
    for ask in (explainer.recourse, explainer.plans):
        answer = saved(answer_of(ask, GRID.iloc[at], **options))
        with route():
            verdict = verify(answer, model, GRID)
        assert verdict.ok, str(verdict)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=12)
@given(ROWS, OPTIONS, st.sampled_from(list(GRID)), ROUTES)
def test_an_answer_holds_without_a_restriction_only_if_brute_force_agrees(
    name, at, options, fixed, route
):
    (model, labels, explainer), row = fitted(name), GRID.iloc[at]
    exclude = options.pop("exclude", [])
    assume(fixed not in exclude)
    answer = saved(answer_of(explainer.recourse, row, exclude=[*exclude, fixed], **options))
    answer["question"]["exclude"] = exclude
    least = distances(row, exclude=exclude, **options)[labels != labels[at]].min()
    claim = "no recourse" if answer["kind"] == "no recourse" else "lower_bound"
    with route():
        status = statuses(verify(answer, model, GRID))[claim]
    is_true = least == pytest.approx(answer.get("distance", math.inf))
    assert status == ("confirmed" if is_true else "refuted")


@pytest.fixture(scope="module")
def lender():
    model, data, row = loans()
    return Explainer(model, data), row, lambda answer: refuted(answer, model, data)


@pytest.mark.parametrize(
    ("changes", "claim"),
    [
        ({"distance": 0.3, "lower_bound": 0.3}, "distance"),
        ({"lower_bound": 0.1}, "lower_bound"),
        ({"features": ["age"]}, "counterfactual"),
        ({"counterfactual_prediction": "decline"}, "counterfactual"),
        ({"counterfactual": [{"bill": 4400.0, "age": 25, "owner": True}]}, "counterfactual"),
        ({"counterfactual": [{"bill": -1.0, "age": 25, "owner": True}]}, "counterfactual"),
        ({"prediction": "accept"}, "prediction"),
        ({"conditions": []}, "conditions"),
        ({"efforts": {"bill": 1.0, "age": 1.0, "owner": 1.0}}, "terms"),
        ({"steps": {"bill": 0.01, "age": 1.0}}, "terms"),
        ({"steps": {}}, "terms"),
        ({"domain": []}, "terms"),
        ({"outside": ["age"]}, "terms"),
    ],
)
def test_a_forged_plan_is_refuted(lender, changes, claim):
    explainer, row, refuted_in = lender
    plan = saved(explainer.recourse(row, only=["bill"]))
    assert refuted_in(plan) == []
    assert refuted_in(plan | changes) == [claim]


@pytest.mark.parametrize(
    ("margin", "ranges"), [(0, [{"low": 0, "high": 4300}]), (0.05, [{"low": 3500, "high": 4200}])]
)
def test_advice_that_is_too_wide_or_short_of_its_margin_is_refuted(lender, margin, ranges):
    explainer, row, refuted_in = lender
    plan = saved(explainer.recourse(row, only=["bill"], margin=margin))
    assert refuted_in(plan) == []
    plan["conditions"][0]["ranges"] = ranges
    assert refuted_in(plan) == ["conditions"]


def test_a_list_that_leaves_out_a_plan_is_refuted(lender):
    explainer, row, refuted_in = lender
    plans = saved(explainer.plans(row, 3))
    first, second = plans["plans"]
    assert refuted_in(plans | {"plans": [first], "k": 1}) == []
    assert refuted_in(plans | {"plans": [first]}) == ["optimal"]
    assert refuted_in(plans | {"plans": [second], "k": 1}) == ["optimal"]
    assert refuted_in(plans | {"plans": [second, first]}) == ["plans"]
    assert refuted_in(plans | {"plans": [first, first]}) == ["plans"]


def test_a_remedy_that_does_not_help_is_refuted(lender):
    explainer, row, refuted_in = lender
    answer = saved(answer_of(explainer.recourse, row, exclude=["age", "owner"], increase=["bill"]))
    assert refuted_in(answer) == []
    for remedy in ({"kind": "fixed", "name": "owner"}, {"kind": "size", "name": None}):
        assert refuted_in(answer | {"remedies": [[remedy], answer["remedies"][1]]}) == ["remedies"]


def test_a_plan_cannot_shed_its_steps_and_stay_closest():
    data = pd.DataFrame({"x": np.arange(11.0)})
    model = cart(data, data.x > 4)
    plan = saved(Explainer(model, data).recourse([0], effort={"x": 1}))
    earlier = {key: plan[key] for key in plan.keys() - {"domain", "efforts", "steps"}}
    assert refuted(plan, model, data) == []
    assert refuted(earlier, model, data) == ["lower_bound"]


def test_a_list_is_refuted_if_a_farther_plan_stands_in_for_a_nearer_one():
    data = grid(a=range(10), b=range(10), c=range(10))
    a, b, c = data.a, data.b, data.c
    model = cart(data, (a > 0) & (b > 0) | (a > 0) & (c > 1) | (a > 7) | (b > 4))
    explainer, row = Explainer(model, data), [0, 0, 0]
    plans = saved(explainer.plans(row, 3))
    assert [plan["features"] for plan in plans["plans"]] == [["a", "b"], ["a", "c"]]
    assert refuted(plans, model, data) == []
    part = saved(explainer.recourse(row, exclude=["a"]))
    for listed, k in (([part], 1), (plans["plans"][:1], 3), ([plans["plans"][1], part], 2)):
        assert refuted(plans | {"plans": listed, "k": k}, model, data) == ["optimal"]


@pytest.mark.parametrize("name", ["forest", "linear"])
@settings(max_examples=8)
@given(ROWS, st.integers(0, 2))
def test_no_plan_can_be_dropped_from_a_list(name, at, place):
    model, _, explainer = fitted(name)
    effort = {"a": 0.2113, "b": 0.2571, "c": 0.4937}  # No two plans tie.
    plans = saved(explainer.plans(GRID.iloc[at], 4, effort=effort))
    assume(place < len(plans["plans"]) - 1)
    dropped = plans["plans"].pop(place)
    assume(dropped["distance"] < plans["plans"][place]["distance"])
    assert refuted(plans | {"k": len(plans["plans"])}, model) == ["optimal"]


def test_advice_on_the_very_edge_of_a_linear_model_is_checked_at_its_corners():
    data = pd.DataFrame(
        np.random.default_rng(0).uniform(0, 1e9, (50, 2)).round(2), columns=["a", "b"]
    )
    model = linear(data, [1, 0.5], -7e8 - 0.005)
    plan = saved(Explainer(model, data).recourse([1e8, 1e8]))
    assert plan["counterfactual"] == [{"a": 650_000_000.01, "b": 1e8}]
    assert verify(plan, model, data).ok
    plan["conditions"][0]["ranges"][0]["low"] = 650_000_000
    assert not verify(plan, model, data).ok


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (Plan, {"steps": None}),
        (Plan, {"efforts": {"bill": -1}}),
        (Plan, {"outside": ["nothing"]}),
        (Plan, {"question": {"kind": "sufficient"}}),
        (Plan, {"question": {"row": None}}),
        (Plan, {"question": {"margin": -1}}),
        (PlanSet, {"k": 0}),
        (PlanSet, {"question": {"size": 0}}),
        (NoRecourse, {"remedies": [[]]}),
        (NoRecourse, {"remedies": [[{"kind": "fixed", "name": None}]]}),
    ],
)
def test_a_malformed_answer_is_refused_on_loading(lender, kind, changes):
    explainer, row, _ = lender
    ask = explainer.plans if kind is PlanSet else explainer.recourse
    answer = saved(answer_of(ask, row, only=["owner" if kind is NoRecourse else "bill"]))
    question = answer["question"] | changes.get("question", {})
    with pytest.raises(InputError, match="malformed"):
        kind.from_dict(answer | changes | {"question": question})
