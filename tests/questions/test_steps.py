"""Advice that a person can follow: steps, dummies, efforts, margins and bounds."""

import functools
import itertools
import json
import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from suffice import Explainer, NoReasonError, verify
from tests.checker.test_exact import programs_only
from tests.questions.plans import spread
from tests.small import cart, grid

pytestmark = pytest.mark.filterwarnings("ignore:The columns of .* look like the dummies")

HOMES = ["home_free", "home_own", "home_rent"]
VALUES = {
    "rate": np.arange(13) / 10,
    "late": np.arange(5.0),
    "years": (np.arange(8) / 5).astype(np.float32),
}


def applicants(count=400):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.choice(values, count) for name, values in VALUES.items()})
    data[HOMES] = np.eye(3)[rng.integers(3, size=count)]
    score = 3 * data.rate - data.late + 2 * data.years + 2 * data.home_own - data.home_rent
    data.loc[::9, "late"] = np.nan
    return data, (score + rng.normal(size=count) > 2).astype(int)


DATA, GOOD = applicants()
MODELS = {
    "xgboost": lambda: XGBClassifier(n_estimators=8, max_depth=3, n_jobs=1),
    "lightgbm": lambda: LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1),
    "forest": lambda: RandomForestClassifier(3, max_depth=4, random_state=0),
    "linear": lambda: make_pipeline(SimpleImputer(), LogisticRegression()),
    "network": lambda: make_pipeline(
        SimpleImputer(), MLPClassifier((3,), solver="lbfgs", random_state=0)
    ),
}
RULE = "rate <= years + 0.55"


@functools.cache
def fitted(name, constrained=False):
    with warnings.catch_warnings(action="ignore"):
        model = MODELS[name]().fit(DATA, GOOD)
        return model, Explainer(model, DATA, constraints=[RULE] * constrained, n_threads=1)


def reachable(row):
    """Each row on the steps or at the row's own values, and its distance."""
    numbers = [[*values, row[name].item()] for name, values in VALUES.items()]
    rows = [(*rest, *home) for *rest, home in itertools.product(*numbers, np.eye(3))]
    rows = pd.DataFrame(rows, columns=DATA.columns).astype(DATA.dtypes)
    own, wide = row.iloc[0].astype(float), rows.astype(float)
    moves = (wide - own).abs() / DATA.astype(float).apply(spread)
    return rows, moves.mask(wide.notna() & own.isna(), 1.0).sum(axis=1)


def saved(answer):
    return json.loads(json.dumps(answer.to_dict()))


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=10)
@given(
    st.integers(0, len(DATA) - 1),
    st.sampled_from([{}, {}, {"rate": 0.123}, {"late": 1.4}, {"years": 0.77, "late": 2.6}]),
    st.booleans(),
    st.sampled_from([[], ["rate"], ["rate", "late"], ["rate", "late", "years"], ["home_own"]]),
    st.sampled_from([programs_only, nullcontext]),
)
def test_a_plan_is_the_nearest_on_the_steps(name, at, between, constrained, exclude, route):
    row = DATA.iloc[[at]].assign(**between).astype(DATA.dtypes)
    constrained &= row.eval(RULE).item()
    (model, explainer), (rows, distances) = fitted(name, constrained), reachable(row)
    works = model.predict(rows) != model.predict(row)
    works &= rows.eval(RULE) | (not constrained)
    works &= (rows[exclude].fillna(-1) == row[exclude].fillna(-1).iloc[0]).all(axis=1)
    try:
        answer = explainer.recourse(row, exclude=exclude)
    except NoReasonError as error:
        answer = error.answer
        assert not works.any()
    else:
        assert answer.optimal
        assert answer.distance == pytest.approx(distances[works].min(), rel=1e-3)
        assert len(rows[works].merge(answer.counterfactual))
    with route():
        verdict = verify(saved(answer), model, DATA)
    assert verdict.ok, str(verdict)


@pytest.mark.parametrize("name", ["xgboost", "linear"])
def test_plans_with_a_margin_keep_to_the_steps(name):
    (model, explainer), row = fitted(name), DATA.iloc[[1]]
    plans = explainer.plans(row, 2, margin=0.05)
    assert all(len(reachable(row)[0].merge(plan.counterfactual)) for plan in plans)
    assert verify(saved(plans), model, DATA).ok


def test_a_black_box_keeps_to_steps_and_dummies():
    model, row = fitted("linear")[0], DATA.iloc[[1]]
    plan = Explainer(lambda rows: model.predict(rows), DATA).recourse(row, exclude=["rate"])
    assert len(reachable(row)[0].merge(plan.counterfactual))


@pytest.mark.parametrize("name", ["lightgbm", "linear", "network"])
def test_numbers_with_all_their_digits_move_to_short_ones(name):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
    data["c"] *= data.c > 0
    with warnings.catch_warnings(action="ignore"):
        model = MODELS[name]().fit(data, data.a - data.b + 2 * (data.c > 0) > 1)
    explainer = Explainer(model, data)
    for at in range(4):
        plan = explainer.recourse(data.iloc[at])
        changed = plan.counterfactual[list(plan.features)]
        assert changed.equals(changed.round(3))
        assert plan.optimal
        assert "multiples of 0.001" in str(plan)
        assert verify(saved(plan), model, data).ok


def test_values_that_are_listed_need_not_be_steps():
    data = pd.DataFrame({"x": np.arange(10.0)})
    plan = Explainer(cart(data, data.x > 4), data).recourse([0], bounds={"x": [2.5, 4.75]})
    assert (plan.counterfactual.x.item(), plan.steps) == (4.75, {"x": 0})


def test_an_equation_among_long_numbers_can_still_be_kept():
    data = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    data["total"] = data.a + data.b
    explainer = Explainer(cart(data, data.a > 0.5), data, constraints=["total == a + b"])
    row = data[data.a < 0.3].iloc[0]
    assert explainer.recourse(row, exclude=["b"]).features == ("a", "total")


@pytest.mark.parametrize("dtype", [bool, int, float])
@pytest.mark.parametrize("dropped", [[], ["home_free"]])
def test_changes_keep_one_dummy_on(dtype, dropped):
    homes = [name for name in HOMES if name not in dropped]
    data = DATA[["rate", *homes]].astype(dict.fromkeys(homes, dtype))
    model, row = cart(data, data.home_own > 0), data[data.home_rent > 0].iloc[[0]]
    explainer = Explainer(model, data)
    listed = explainer.reasons(row, kind="contrastive")
    for answer in (explainer.recourse(row), explainer.contrastive(row), *listed):
        assert answer.features == ("home_own", "home_rent")
        assert answer.counterfactual[homes].sum(axis=1).item() == 1
        assert "dummies count for home" in str(answer)
        assert verify(saved(answer), model, data).ok
    likely = explainer.contrastive(row, delta=0.1).counterfactual
    assert likely is None or likely[homes].sum(axis=1).item() <= 1


def test_all_dummies_may_be_off_only_where_a_level_was_dropped():
    rents = DATA[DATA.home_rent > 0].iloc[[0]]
    for homes, size in ((HOMES, 2), (HOMES[1:], 1)):
        model = cart(DATA[homes], DATA.home_rent > 0)
        assert len(Explainer(model, DATA[homes]).recourse(rents[homes]).features) == size


def test_a_gap_among_dummies_is_no_level_to_move_to():
    raw = grid(home=["own", "rent", None], sex=["f", "m"], age=range(20))
    data = pd.get_dummies(raw)
    plan = Explainer(cart(data, data.home_rent), data).recourse(data[data.home_rent].iloc[[0]])
    assert plan.features == ("home_own", "home_rent")


def test_an_outlier_does_not_make_its_column_cheap():
    data = grid(savings=range(0, 10_000, 100), hours=range(10, 60))
    model = cart(data, (data.savings > 9000) | (data.hours > 40))
    data.loc[0, "savings"] = 5_000_000
    plan = Explainer(model, data).recourse({"savings": 500, "hours": 39})
    assert plan.features == ("hours",)
    assert plan.efforts == pytest.approx(dict(1 / data.apply(spread)))


def test_a_margin_holds_in_a_group():
    data = grid(income=range(15, 90), debt=range(0, 40, 4))
    model = cart(data, data.income - data.debt < 15)
    explainer = Explainer(model, data, groups={"money": ["income", "debt"]})
    row = {"income": 30, "debt": 28}
    plan = explainer.recourse(row, margin=0.05, bounds={"debt": [28]})
    assert plan.counterfactual.income.item() == 43 + 3
    assert verify(saved(plan), model, data).ok
    # No combination of these data shows that an income of 42 is too little.
    data = data[data.income % 4 == 3]
    explainer = Explainer(model, data, groups={"money": ["income", "debt"]})
    edge = saved(explainer.recourse(row | {"income": 31}, margin=0.001, bounds={"debt": [28]}))
    edge["question"]["margin"] = 0.05
    assert "within the margin" in str(verify(edge, model, data))


def test_a_row_outside_its_bounds_is_said_to_be():
    data = grid(income=range(10, 90, 5), hours=range(10, 70, 7))
    model = cart(data, data.income > 50)
    plan = Explainer(model, data).recourse({"income": 30, "hours": 17}, bounds={"hours": (40, 60)})
    assert "hours, 17, is outside its bounds" in str(plan)
    assert verify(saved(plan), model, data).ok
    assert not verify(saved(plan) | {"outside": []}, model, data).ok
