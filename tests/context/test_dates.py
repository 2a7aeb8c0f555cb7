"""Dates and ordered levels have an order and ranges, in every table library."""

import datetime
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice import Explainer, InputError, NoReasonError
from suffice.schema import dates

DAY = pd.Timedelta(days=1)
START = pd.Timestamp("2021-01-01")
DAYS = pd.date_range(START, periods=400)
SEEN = DAYS[[0, 3, 10, 50, 51, 130, 290, 399]]
SPELLINGS = {
    "seconds": lambda days: pd.Series(days.as_unit("s")),
    "nanoseconds": lambda days: pd.Series(days.as_unit("ns")),
    "zoned": lambda days: pd.Series(days.tz_localize("Europe/Berlin")),
    "date objects": lambda days: pd.Series(days.date),
    "arrow dates": lambda days: pd.Series(days.date, dtype="date32[pyarrow]"),
    "durations": lambda days: pd.Series(days - START),
    "periods": lambda days: pd.Series(days.to_period("D")),
}
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}


def cells(table, name):
    return table[name].to_pylist() if isinstance(table, pa.Table) else table[name].to_list()


def dtype(table, name):
    return table[name].type if isinstance(table, pa.Table) else table[name].dtype


def assert_confirmed(answer, model, data):
    saved = json.loads(json.dumps(answer.to_dict()))
    assert str(type(answer).from_dict(saved)) == str(answer)
    verdict = suffice.verify(saved, model, data)
    assert {claim.status for claim in verdict.claims} == {"confirmed"}, str(verdict)


def from_day(day):
    return lambda rows: (rows["opened"] >= day).to_numpy()


@pytest.mark.parametrize(
    ("spelling", "library"),
    [(s, lib) for s in SPELLINGS for lib in LIBRARIES if s != "periods" or lib == "pandas"],
)
def test_a_plan_moves_to_the_first_day_that_works(spelling, library):
    def table(days):
        return LIBRARIES[library](pd.DataFrame({"opened": SPELLINGS[spelling](days)}))

    data, every = table(SEEN), cells(table(DAYS), "opened")

    def model(rows):
        assert dtype(rows, "opened") == dtype(data, "opened")
        return np.array([cell >= every[200] for cell in cells(rows, "opened")])

    explainer = Explainer(model, data, n_threads=1)
    near, far = (explainer.recourse({"opened": every[n]}, increase="opened") for n in (180, 120))
    assert cells(near.counterfactual, "opened") == [every[200]]
    assert far.distance == pytest.approx(4 * near.distance)
    assert_confirmed(near, model, data)
    reason = explainer.sufficient({"opened": every[333]})
    assert reason.conditions[0].runs == ((every[200], every[399]),)
    assert [reason.conditions[0].holds(every[n]) for n in (199, 200)] == [False, True]
    assert_confirmed(reason, model, data)
    with pytest.raises(NoReasonError):
        explainer.recourse({"opened": every[120]}, bounds={"opened": (None, every[199])})
    assert explainer.monotone("opened").holds
    assert not explainer.monotone("opened", increasing=False).holds


@pytest.mark.parametrize(
    ("frequency", "step"),
    [
        ("YS", "year"),
        ("QE", "quarter"),
        ("MS", "month"),
        ("W", "week"),
        ("D", "day"),
        ("h", "hour"),
    ],
)
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_the_calendar_has_the_steps_of_the_data(frequency, step, zone):
    every = list(pd.date_range("2021-11-06", periods=60, freq=frequency, tz=zone))
    some = [every[n] for n in (5, 6, 8, 30, 41)]
    assert dates.calendar(some) == (every[5:42], step)
    assert dates.calendar(some, [every[0], every[-1]]) == (every, step)


def test_times_that_keep_to_no_step_are_joined_by_days():
    moments = [START + pd.Timedelta(seconds=n) for n in (1000, 200_003, 400_001)]
    assert dates.calendar(moments) == (sorted([*moments, *DAYS[1:5]]), "midnight")
    never = [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1), datetime.date.max]
    assert dates.calendar(never) == (never, "known")


WEEKLY = pd.DataFrame({"opened": pd.date_range("2021-01-03", periods=40, freq="W")})


@pytest.mark.parametrize(
    ("own", "goal"),
    [
        (WEEKLY.opened[2], "2021-06-06"),
        ("2021-01-17", "2021-06-06"),
        (datetime.date(2019, 5, 1), "2021-06-01"),
        (np.datetime64("2021-02-02T09:30"), "2021-06-01"),
    ],
)
def test_a_plan_keeps_to_weeks_unless_the_row_does_not(own, goal):
    model = from_day("2021-06-01")
    plan = Explainer(model, WEEKLY, n_threads=1).recourse({"opened": own})
    assert plan.counterfactual["opened"].tolist() == [pd.Timestamp(goal)]
    assert f"to {goal}" in str(plan)
    assert_confirmed(plan, model, WEEKLY)


def test_a_pair_of_dates_is_a_range_that_may_go_beyond_the_data():
    model, row, ends = from_day("2022-03-01"), WEEKLY.iloc[0], ("2020-01-01", "2022-12-31")
    by_bounds = Explainer(model, WEEKLY, n_threads=1).recourse(row, bounds={"opened": ends})
    explainer = Explainer(model, WEEKLY, domain={"opened": ends}, n_threads=1)
    for plan in (by_bounds, explainer.recourse(row)):
        assert plan.counterfactual["opened"].tolist() == [pd.Timestamp("2022-03-06")]
        assert_confirmed(plan, model, WEEKLY)
    reason = pickle.loads(pickle.dumps(explainer.sufficient(row)))
    assert str(reason.conditions[0]) == "2020-01-05 <= opened <= 2022-02-27"
    assert "in steps of one week" in str(reason)
    assert_confirmed(reason, model, WEEKLY)
    listed = explainer.recourse(row, bounds={"opened": ["2020-01-05", "2022-12-25"]})
    assert listed.counterfactual["opened"].tolist() == [pd.Timestamp("2022-12-25")]


@pytest.mark.parametrize(
    "ends", [("soon", None), ("01/02/2021", None), (1, 5), (None, "2900-01-01")]
)
def test_a_range_that_is_no_dates_is_refused(ends):
    with pytest.raises(InputError, match="'opened'"):
        Explainer(from_day("2021-06-01"), WEEKLY, domain={"opened": ends})


@pytest.mark.parametrize(
    ("end", "text"), [("low", "2021-05-30"), ("high", "2030-01-06"), ("high", None)]
)
def test_a_range_that_was_widened_is_refuted(end, text):
    model = from_day("2021-06-01")
    saved = Explainer(model, WEEKLY, n_threads=1).sufficient(WEEKLY.iloc[30]).to_dict()
    saved["conditions"][0]["runs"][0][end] = text and {"$type": "timestamp", "value": [text, None]}
    assert "refuted" in {claim.status for claim in suffice.verify(saved, model, WEEKLY).claims}


def test_a_model_that_looks_dates_up_gets_only_those_that_it_knows():
    data = pd.DataFrame({"opened": SEEN})
    late = dict(zip(SEEN, SEEN > "2021-03-01", strict=True))
    encoded = make_pipeline(OrdinalEncoder(), DecisionTreeClassifier()).fit(data, [*late.values()])
    for model in (lambda rows: [late[day] for day in rows["opened"]], encoded):
        plan = Explainer(model, data, n_threads=1).recourse(data.iloc[[1]], increase="opened")
        assert plan.counterfactual["opened"].tolist() == [SEEN[5]]
        assert "the dates that the data or the model knows" in str(plan)
        assert_confirmed(plan, model, data)


def test_days_do_not_put_a_black_box_beyond_exact_answers():
    data = pd.DataFrame({"opened": SEEN, "amount": np.arange(8) * 1000})
    model = from_day("2021-03-01")
    reason = Explainer(model, data, n_threads=1).sufficient()
    assert (reason.features, reason.setting.calendars) == (("opened",), {"opened": "known"})
    assert_confirmed(reason, model, data)


def parts_of(table):
    opened = table["opened"].dt
    return np.column_stack([opened.day_of_year.fillna(0) / 30, opened.day_of_week.fillna(0)])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.booleans(), st.sampled_from(["increase", "decrease"]))
def test_plans_and_conditions_agree_with_trying_every_day(seed, linear, way):
    rng = np.random.default_rng(seed)
    days = DAYS[:90]
    data = pd.DataFrame({"opened": rng.choice(days[5:], 80), "loans": rng.integers(0, 4, 80)})
    data.loc[:2, "opened"] = [days[5], days[-1], pd.NaT]
    data.loc[data.opened.isna() | (data.opened > "2021-03-20"), "loans"] = 1
    labels = parts_of(data) @ [1, 0.2] + data.loans / 3 + rng.normal(0, 0.2, 80) > 2.7
    steps = make_column_transformer(
        (suffice.columnwise(FunctionTransformer(parts_of)), ["opened"]), remainder="passthrough"
    )
    forest = RandomForestClassifier(5, max_depth=3, random_state=seed)
    model = make_pipeline(steps, LogisticRegression() if linear else forest).fit(data, labels)
    constraint = "opened <= '2021-03-20' or loans >= 1"
    explainer = Explainer(model, data, constraints=[constraint], n_threads=1)
    assert explainer.form == ("linear" if linear else "trees")
    row = {"opened": days[rng.choice([0, 20, 45, 70])], "loans": 2}
    every = pd.merge(
        pd.DataFrame({"opened": days[days >= min(row["opened"], days[5])]}),
        pd.DataFrame({"loans": range(4)}),
        how="cross",
    ).query(constraint)
    changed = every[model.predict(every) != model.predict(pd.DataFrame([row]))[0]]

    moves = (changed.opened - row["opened"]) / DAY * (1 if way == "increase" else -1)
    least = (moves + 7 * abs(changed.loans - 2))[moves >= 0].min()
    try:
        plan = explainer.recourse(row, effort={"opened": 1, "loans": 7}, **{way: "opened"})
    except NoReasonError:
        assert np.isnan(least)
    else:
        assert plan.distance == pytest.approx(least)
        assert_confirmed(plan, model, data)
    reason = explainer.sufficient(row)
    met = [changed[c.feature].map(c.holds).to_numpy(bool) for c in reason.conditions]
    assert not np.logical_and.reduce([np.ones(len(changed), bool), *met]).any()
    assert_confirmed(reason, model, data)


def test_a_rule_on_dates_is_a_range():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"opened": rng.choice(DAYS, 4000), "noise": rng.random(4000)})
    model = from_day("2021-07-01")
    rule = Explainer(model, data, n_threads=1).rule({"opened": "2021-12-01", "noise": 0.5})
    assert str(rule.conditions[0]).startswith("opened >= 2021-0")
    assert rule.conditions[0].holds("2030-01-01")
    assert_confirmed(rule, model, data)


GRADES = ["low", "medium", "high", "top"]


def graded(library, grades):
    if library == "pandas":
        return pd.DataFrame({"grade": pd.Categorical(grades, GRADES, ordered=True)})
    if library == "polars":
        return pl.DataFrame({"grade": pl.Series(grades, dtype=pl.Enum(GRADES))})
    codes = pa.array(map(GRADES.index, grades), pa.int8())
    table = pa.table({"grade": pa.DictionaryArray.from_arrays(codes, GRADES, ordered=True)})
    return table if library == "arrow" else table.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "arrow in pandas"])
def test_ordered_levels_have_ranges(library):
    data = graded(library, ["top", "low", "high", "medium"])

    def model(rows):
        assert dtype(rows, "grade") == dtype(data, "grade")
        if "arrow" in library:
            return pa.table(rows)["grade"].combine_chunks().indices.to_numpy() >= 2
        return np.isin(cells(rows, "grade"), GRADES[2:])

    explainer, row = Explainer(model, data, n_threads=1), {"grade": "medium"}
    reason = explainer.sufficient({"grade": "top"})
    assert str(reason.conditions[0]) == "grade >= high"
    plan = explainer.recourse(row, increase="grade", bounds={"grade": ("low", "high")})
    assert cells(plan.counterfactual, "grade") == ["high"]
    assert_confirmed(reason, model, data)
    assert_confirmed(plan, model, data)
    for limit in ({"decrease": "grade"}, {"bounds": {"grade": (None, "medium")}}):
        with pytest.raises(NoReasonError):
            explainer.recourse(row, **limit)
    wide = explainer.recourse({"grade": "top"}, bounds={"grade": ("medium", None)})
    assert cells(wide.counterfactual, "grade") == ["medium"]
    assert explainer.monotone("grade").holds
    capped = Explainer(model, data[1:2], constraints=["grade < 'high'"], n_threads=1)
    assert capped.sufficient(row).features == ()


def test_a_pair_of_levels_with_no_order_is_two_values():
    data = pd.DataFrame({"job": ["a", "b", "c"]})
    explainer = Explainer(lambda rows: rows.job == "b", data, domain={"job": ("a", "c")})
    reason = explainer.sufficient({"job": "a"})
    assert (reason.features, reason.setting.domain) == ((), {"job": ["a", "c"]})
