"""Recourse verifies, by enumeration and by programs alike, and its forgeries do not."""

import json
import math
from contextlib import nullcontext

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from suffice import Explainer, NoReasonError, verify
from tests.checker.cases import statuses
from tests.checker.test_exact import programs_only
from tests.questions.plans import GRID, NAMES, OPTIONS, ROWS, distances, fitted, loans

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
