import json
import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from sklearn.ensemble import RandomForestRegressor

from suffice import (
    Explainer,
    InputError,
    NoReasonError,
    NoRecourse,
    Plan,
    PlanSet,
    Restriction,
    UnsupportedError,
)
from tests.questions.plans import GRID, NAMES, OPTIONS, ROWS, distances, fitted, loans, spread
from tests.small import cart, grid, linear


@pytest.mark.parametrize("name", NAMES)
@given(ROWS, OPTIONS)
def test_the_plan_is_the_nearest_and_all_its_advice_works(name, at, options):
    (_, labels, explainer), row = fitted(name), GRID.iloc[at]
    least = distances(row, **options)[labels != labels[at]].min()
    if least == math.inf:
        with pytest.raises(NoReasonError, match="No recourse") as caught:
            explainer.recourse(row, **options)
        assert (explainer.predict(caught.value.answer.examples) != labels[at]).all()
        return
    plan = explainer.recourse(row, **options)
    assert plan.optimal
    assert plan.lower_bound <= plan.distance == pytest.approx(least)
    reached = (plan.counterfactual.iloc[0] == GRID).all(axis=1)
    assert distances(row, **options)[reached].item() == pytest.approx(least)
    advised = (row == GRID).drop(columns=list(plan.features)).all(axis=1)
    for condition in plan.conditions:
        advised &= GRID[condition.feature].map(condition.holds)
    assert advised[reached].item()
    assert set(labels[advised]) == {plan.counterfactual_prediction} != {labels[at]}


@pytest.mark.parametrize(
    "name", ["forest", *(pytest.param(n, marks=pytest.mark.slow) for n in NAMES[2:])]
)
@given(ROWS)
def test_alternatives_are_the_nearest_that_differ_in_their_features(name, at):
    (_, labels, explainer), row = fitted(name), GRID.iloc[at]
    effort = {"a": 0.2113, "b": 0.2571, "c": 0.4937}  # No two plans tie.
    far = distances(row, effort)[labels != labels[at]].sort_values()
    seen, wanted = [], []
    for position, distance in far.items():
        changed = set(GRID.columns[GRID.iloc[position] != row])
        if not any(earlier <= changed for earlier in seen):
            seen.append(changed)
            if not any(changed <= other for other, _ in wanted):
                wanted.append((changed, pytest.approx(distance)))
    plans = explainer.plans(row, 3, effort=effort)
    assert plans.optimal
    assert [(set(plan.features), plan.distance) for plan in plans] == wanted[:3]
    assert ("There are no more" in str(plans)) == (len(wanted) < 3)


def test_advice_gives_the_range_that_works():
    model, data, row = loans()
    plan = Explainer(model, data, feature_titles={"bill": "the bill"}).recourse(row, only=["bill"])
    assert plan.advice == ("reduce the bill from 9,000 to 4,200 or less",)
    assert str(plan).splitlines()[0].startswith("The model predicts decline. To get accept, reduce")
    assert "Proved closest" in str(plan)
    assert plan.advice[0] in plan._repr_html_()


def test_a_margin_keeps_a_plan_off_the_edge():
    model, data, row = loans()
    plan = Explainer(model, data).recourse(row, only=["bill"], margin=0.05)
    assert plan.advice == ("reduce bill from 9,000 to 3,700 (anything from 3,200 to 4,200 works)",)
    assert (plan.optimal, plan.lower_bound) == (False, pytest.approx(4800 / spread(data.bill)))


def test_a_margin_passes_over_a_range_that_is_too_narrow():
    data = pd.DataFrame({"x": range(101)})
    explainer = Explainer(cart(data, data.x.between(20, 22) | (data.x >= 60)), data)
    assert explainer.recourse([0]).counterfactual.x.item() == 20
    assert explainer.recourse([0], margin=0.03).counterfactual.x.item() == 63
    with pytest.raises(UnsupportedError, match="keeps this margin"):
        explainer.recourse([0], margin=0.5)
    with pytest.raises(UnsupportedError, match="keeps this margin"):
        explainer.recourse([0], margin=1e308)


def test_a_margin_is_found_past_many_narrow_ranges():
    data = pd.DataFrame({"x": range(1001)})
    explainer = Explainer(cart(data, (data.x % 2 == 1) | (data.x > 500)), data)
    assert explainer.recourse([0], margin=0.001).counterfactual.x.item() > 500


def test_a_plan_can_keep_to_the_values_of_real_rows():
    model, data, row = loans()
    explainer = Explainer(model, data[(data.bill > 4200) | (data.bill < 1000)])
    plan = explainer.recourse(row, neighbours=1, effort={"age": 1})
    assert plan.counterfactual.bill.item() == 800


def test_no_recourse_says_what_would_allow_one():
    model, data, row = loans()
    explainer = Explainer(model, data)
    with pytest.raises(NoReasonError, match="if age could change, or if bill could fall") as caught:
        explainer.recourse(row, exclude=["age", "owner"], increase=["bill"])
    answer = pickle.loads(pickle.dumps(caught.value)).answer
    assert answer.remedies == ((Restriction("fixed", "age"),), (Restriction("increase", "bill"),))
    assert list(model.predict(answer.examples)) == ["accept", "accept"]
    assert str(NoRecourse.from_dict(json.loads(json.dumps(answer.to_dict())))) == str(answer)
    with pytest.raises(NoReasonError, match="if age could change and age could rise"):
        explainer.recourse(row, only=["owner"], decrease=["age"], bounds={"bill": (5000, None)})


def test_no_recourse_may_be_due_to_the_range_of_the_data():
    data = grid(x=[0.0, 1.0], y=[0.0, 1.0])
    explainer = Explainer(linear(data, [1, 0], -3), data)
    with pytest.raises(NoReasonError, match=r"if x could leave the data's range\.$"):
        explainer.recourse([0.0, 0.0])
    plan = explainer.recourse([0.0, 0.0], bounds={"x": (0, 5)})
    assert plan.optimal
    assert plan.counterfactual.x.item() == 4


def test_a_missing_value_can_be_filled_but_none_is_made_missing():
    data = pd.DataFrame({"x": [1.0, 2, 3, 4, np.nan] * 4})
    filled = Explainer(cart(data, data.x > 2), data).recourse({"x": None})
    assert (filled.distance, filled.advice) == (1, ("change x from missing, so that x >= 3",))
    explainer = Explainer(cart(data, data.x.isna()), data)
    with pytest.raises(NoReasonError):
        explainer.recourse({"x": 1.0})
    assert explainer.recourse({"x": 1.0}, bounds={"x": [None]}).counterfactual.x.isna().all()


def test_a_regressor_is_moved_past_its_distance():
    data = pd.DataFrame({"x": range(10)})
    model = RandomForestRegressor(1, bootstrap=False).fit(data, data.x * 10.0)
    plan = Explainer(model, data).recourse([5], within=25, target="below")
    assert (plan.counterfactual.x.item(), plan.counterfactual_prediction) == (2, 20)
    assert "To move that down by more than 25, reduce x from 5 to 2 or less" in str(plan)


@pytest.mark.parametrize("size", [None, 1])
def test_a_black_box_is_searched_and_no_optimum_is_claimed(size):
    data = pd.DataFrame(np.random.default_rng(0).random((300, 6)), columns=list("abcdef"))

    def model(table):
        return (3 * table.a + table.b + 0.1 * table.c > 2.5).to_numpy()

    plan = Explainer(model, data).recourse([0.2] * 6, size=size)
    assert model(plan.counterfactual).all()
    assert (plan.features, plan.optimal, plan.lower_bound) == (("a",), False, 0)
    assert plan.distance == pytest.approx((2.5 - 0.82) / 3 / spread(data.a), rel=0.01)
    assert float(re.findall(r"[\d.]+", plan.advice[0])[-1]) == plan.counterfactual.a.item()
    with pytest.raises(UnsupportedError, match="black box gives no proof"):
        Explainer(model, data).recourse([0.2] * 6, only=["d"])


def test_plans_come_back_from_their_saved_form():
    plans = fitted("bands")[2].plans(GRID.iloc[7], bounds={"job": ["x", "y"], "a": (1, None)})
    for answer, kind in ((plans, PlanSet), (plans[0], Plan)):
        loaded = kind.from_dict(json.loads(json.dumps(answer.to_dict(), allow_nan=False)))
        assert (str(loaded), loaded.to_dict()) == (str(answer), answer.to_dict())
    with pytest.raises(InputError, match="malformed"):
        Plan.from_dict(plans.to_dict())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(
            ({"effort": {"a": x}}, "finite number that is not negative")
            for x in (-1, np.inf, np.nan)
        ),
        ({"effort": {"aa": 1}}, "Did you mean 'a'"),
        ({"increase": ["job"]}, "no order"),
        ({"increase": ["a"], "decrease": ["a"]}, "neither rise nor fall"),
        ({"bounds": {"a": (3, 1)}}, "holds none of its values"),
        ({"bounds": {"job": ["w"]}}, "Unknown value of 'job'"),
        ({"bounds": {"a": [0.5]}}, "cannot hold"),
        ({"size": 0}, "at least 1"),
        ({"margin": -1}, "not negative"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        fitted("tree")[2].recourse(GRID.iloc[0], **options)
