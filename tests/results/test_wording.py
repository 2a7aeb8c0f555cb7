"""What is printed is true, and cannot be misread."""

import math
import re
import warnings
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

import suffice
from suffice import Condition
from suffice.results.text import printable
from suffice.results.wording.scope import precision
from tests.small import cart, grid, linear


def explainer_of(table, labels, data=None, steps=(), **options):
    model = make_pipeline(*steps, DecisionTreeClassifier(random_state=0)).fit(table, labels)
    return suffice.Explainer(model, table if data is None else data, **options)


def of_levels(levels, labels):
    return explainer_of(pd.DataFrame({"c": levels}), labels, steps=[OneHotEncoder()])


@settings(max_examples=400)
@given(
    st.sampled_from(["float32", "float64"]),
    st.lists(
        st.floats(-1e6, 1e6) | st.sampled_from([1e-35, -1e-35, 0, 2.5, 2.1500002, 8.1499991]),
        min_size=3,
        max_size=3,
    ),
    st.booleans(),
    st.booleans(),
)
@example("float64", [2.5, 3, 4.5], True, True)
def test_a_printed_range_has_the_row_and_nothing_beyond_the_range(dtype, numbers, above, below):
    kind = np.dtype(dtype).type
    low, own, high = sorted(map(kind, numbers))
    low = min(np.nextafter(low, kind(np.inf)), own) if above else low
    high = max(np.nextafter(high, kind(-np.inf)), own) if below else high
    condition = Condition("x", ("x",), float(own), ((float(low), float(high)),), dtype=dtype)
    text, proviso = str(condition), "".join(precision([condition]))
    code = re.sub(r"-?\d[\d.e+-]*", r"kind(\g<0>)", text.replace(" = ", " == ").replace(",", ""))
    assert eval(code, {"x": own, "kind": kind}), text
    for end, way, rounding in ((low, -np.inf, ROUND_FLOOR), (high, np.inf, ROUND_CEILING)):
        # The nearest number beyond the range, of those that the answer says it speaks of.
        outside = Decimal(float(np.nextafter(end, kind(way))))
        if digits := re.search(r"(\d+) significant", proviso):
            assert int(digits[1]) >= 6
            outside = Context(int(digits[1]), rounding).plus(outside)
        if places := re.search(r"(\d+) decimal", proviso):
            assert int(places[1]) >= 6
            outside = outside.quantize(Decimal(10) ** -int(places[1]), rounding, Context(99))
        assert not eval(code, {"x": kind(outside), "kind": kind}), (text, proviso)


@pytest.mark.parametrize(
    ("ends", "value", "dtype", "text"),
    [
        ((math.nextafter(2.5, 3), math.inf), 3.0, "float64", "x > 2.5"),
        ((-math.inf, math.nextafter(2.5, 2)), 1.0, "float64", "x < 2.5"),
        ((float(np.nextafter(np.float32(0.1), 1)), math.inf), 3.0, "float32", "x > 0.1"),
        ((-math.inf, float(np.float32(0.7))), 0.5, "float32", "x <= 0.7"),
        ((0.0, 5.0), 3, "uint8", "x <= 5"),
        ((3.0, 127.0), 3, "int8", "x >= 3"),
        ((0.0, 5.0), 3, "int64", "0 <= x <= 5"),
        ((1990.0, 45_500.0), 2000, "int64", "1990 <= x <= 45,500"),
        ((0.00002, 2e16), 1.0, "float64", "0.00002 <= x <= 20,000,000,000,000,000"),
        ((1_250_000.0000000005, math.inf), 2e6, "float64", "x > 1,250,000"),
        ((4.00001, math.inf), 5.0, "float64", "x > 4"),
        ((0.3456712, math.inf), 1.0, "float64", "x >= 0.345672"),
    ],
)
def test_bounds_are_short_and_none_is_the_dtypes(ends, value, dtype, text):
    assert str(Condition("x", ("x",), value, (ends,), dtype=dtype)) == text


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        HistGradientBoostingClassifier(max_iter=9),
        LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=3, n_jobs=1),
    ],
)
def test_thresholds_between_tenths_print_as_people_write_them(model, scaled):
    data = pd.DataFrame({"bili": np.arange(10, 90).repeat(6) / 10})
    for cut in (2.1, 2.7, 4.3, 8.2):
        pipeline = make_pipeline(*[StandardScaler()] * scaled, model).fit(data, data.bili > cut)
        explainer = suffice.Explainer(pipeline, data)
        for own in (1.0, 8.9):
            text = str(explainer.sufficient([own]))
            assert re.search(r"when bili [<>]=? \d\.\d5? \(", text), text


def test_amounts_print_alike_in_reasons_plans_and_checks():
    data = pd.DataFrame({"pay": np.arange(1, 9) * 20_000, "rate": [0.00001] * 7 + [0.00003]})
    explainer, row = explainer_of(data, (data.pay > 90_000) | (data.rate > 0.00002)), data[:1]
    assert "pay <= 90,000" in str(explainer.sufficient(row))
    assert "pay = 20,000" in str(explainer.sufficient(row, size=2))
    assert "= 0.00003" in str(explainer_of(data, data.rate > 0.00002).contrastive(row))
    assert "from 20,000 to" in str(explainer.recourse(row, only=["pay"]))
    falling = DecisionTreeRegressor().fit(data[["pay"]], np.where(data.pay > 90_000, 7e4, 123_456))
    check = suffice.Explainer(falling, data[["pay"]]).monotone("pay")
    assert re.search("is 123,456 with pay = .*, but 70,000 with", str(check))


def test_the_scope_says_when_it_reaches_beyond_the_data_to_the_row():
    data = grid(debt=[0.0, 50.0, 99.0])
    explainer = suffice.Explainer(linear(data, [1], -70), data)
    for ask in (explainer.sufficient, explainer.recourse):
        assert "in the data's range (widened to this row)." in str(ask([400]))
        assert "in the data's range." in str(ask([80]))


def test_a_linear_models_conditions_end_at_the_datas_steps():
    data = grid(grade=[1.0, 2.0, 3.0, 4.0], dose=np.arange(11) / 10)
    reason = suffice.Explainer(linear(data, [1, 1], -2.76), data).sufficient([2, 0.2])
    assert list(map(str, reason.conditions)) == ["1 <= grade <= 2", "0 <= dose <= 0.7"]


def test_a_postcode_is_no_amount():
    assert "c = 94110 " in str(
        of_levels(pd.Categorical([94110, 10001]), [0, 1]).sufficient([94110])
    )


def test_only_control_characters_are_spelled_out():
    ordinary = "12\u00a0345\u3000\u200c\u200d\u00ad"
    assert printable(ordinary) == ordinary
    assert printable("\x1b\n\x85\u202e\u2028\ud800") == r"\x1b\n\x85\u202e\u2028\ud800"


def test_a_test_keeps_the_name_that_it_was_saved_under():
    data = pd.DataFrame({"net\u00a0pay": [10_000, 90_000]})
    explainer, name = explainer_of(data, [0, 1]), "net\u00a0pay <= 50000"
    assert explainer.sufficient(data[:1], unit="split").features == (name,)
    costs = {r"net\xa0pay <= 50000": 5}
    assert explainer.sufficient(data[:1], unit="split", cost=costs).lower_bound == 5


def exact_answers(explainer, row, feature):
    """One of each kind that speaks of all the rows of a domain, in print."""
    answers = [
        explainer.sufficient(row),
        explainer.contrastive(row),
        explainer.sufficient(),
        explainer.reasons(row),
        explainer.audit(explainer.features, row),
        explainer.ignores([feature]),
        explainer.dependence([feature]),
    ]
    return list(map(str, answers))


def plans(explainer, row, feature):
    with pytest.raises(suffice.NoReasonError) as failure:
        explainer.recourse(row, only=[feature])
    return list(map(str, [explainer.recourse(row), explainer.plans(row), failure.value.answer]))


@pytest.mark.parametrize(
    ("gaps", "said"),
    [
        ([], "Rows with missing values are not covered."),
        (["a"], "Missing values are covered only in a."),
        (["a", "b"], "Missing values are covered too."),
    ],
)
def test_every_scope_says_where_values_may_be_missing(gaps, said):
    table = grid(a=[0.0, 1.0, np.nan], b=[0.0, 1.0, np.nan])
    data = table.dropna(subset=table.columns.difference(gaps))
    for text in exact_answers(explainer_of(table, table.a > 0, data), [1, 1], "b"):
        assert said in text


@pytest.mark.parametrize(
    ("closed", "said"),
    [
        ([], "Rows where usage divides by zero are not covered."),
        ([[0, 0]], "Rows where usage divides by zero count only if it divides zero."),
    ],
)
def test_every_scope_names_zero_divisors_and_groups(closed, said):
    data = pd.DataFrame([[1, 4], [3, 4], [1, 8], [7, 8], *closed], columns=["bill", "limit"])
    data = data.assign(x=0, y=1, usage=data.bill / data.limit, half=data.bill / 2)
    explainer = explainer_of(
        data[["x", "y", "usage", "half"]].assign(half=0),
        data.usage > 0.5,
        data,
        derived={"usage": "bill / limit", "half": "bill / 2"},
        groups={"xy": ["x", "y"]},
    )
    for text in (*exact_answers(explainer, data[:1], "xy"), *plans(explainer, data[:1], "xy")):
        assert said in text
        assert "Only the combinations in the data count for xy." in text


def test_a_group_prints_under_its_name():
    data = grid(late=[0, 1], missed=[0, 1], age=[20, 30])
    groups = {"arrears": ["late", "missed"]}
    explainer, row = explainer_of(data, data.late + data.missed > 1, groups=groups), [1, 1, 20]
    assert "when arrears (late, missed) = (1, 1) (met" in str(explainer.sufficient(row))
    assert "+0.750  arrears (late, missed) = (1, 1)" in str(explainer.sufficient(row, size=1))
    assert re.search(r"with arrears \(\w+\) = 0 \(now 1\)", str(explainer.contrastive(row)))
    assert "with arrears (" in str(explainer.ignores(["arrears"]))


def test_lightgbms_zero_reads_as_zero():
    data = pd.DataFrame({"history": [0.0, 1.0] * 40})
    model = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(data, data.history > 0)
    text = str(suffice.Explainer(model, data).sufficient([1.0]))
    assert "when history > 0 (met by 50% of rows).\n" in text
    assert "Numbers are taken to 30 decimal places." in text


@pytest.mark.parametrize(
    ("dtype", "scope"),
    [
        ("float64", "and all numbers.\n"),
        ("object", "and all numbers (whole ones in integer columns).\n"),
        ("int8", "can hold.\nThe data has columns of int8 (from -128 to 127).\n"),
        (
            "float32",
            "and numbers that the data's columns can hold.\nThe data has columns of float32",
        ),
    ],
)
def test_the_scope_is_that_which_was_proved(dtype, scope):
    table = pd.DataFrame({"x": [1, 2, 3]})
    explainer = explainer_of(table, [0, 1, 1], table.astype(dtype))
    assert scope in str(explainer.sufficient([2]))
    assert scope in str(explainer.sufficient())


def test_the_scope_names_what_a_pipeline_refuses_and_what_was_stated():
    table = pd.DataFrame({"x": [1.0, 2, 3], "y": [1.0, 1, 1]})
    explainer = explainer_of(
        table, [0, 1, 1], steps=[FunctionTransformer(np.log)], domain={"y": (1, 5)}
    )
    text = str(explainer.sufficient([2, 1]))
    assert "The model takes only x > 0.\n" in text
    assert "The stated domain applies to y. It holds 1 <= y <= 5.\n" in text


@pytest.mark.parametrize("level", ["own, rent", "missing", "a or b", " a", "", "<0", "12", "x}"])
def test_a_level_that_could_be_misread_is_quoted(level):
    explainer = of_levels([level, "free", "own", "rent", "shared"], [1, 1, 0, 0, 0])
    assert repr(level) in str(explainer.sufficient(["free"]).conditions[0])
    assert f"(now {level!r})" in str(explainer.contrastive([level]))


def test_all_but_is_said_where_it_is_shorter():
    tickets = [f"T{i}" for i in range(40)]
    reason = of_levels(tickets, np.equal(tickets, "T7")).sufficient(["T0"])
    assert str(reason.conditions[0]) == "c in all but {T7}"
    gap = of_levels([*tickets, None], [t == "T7" for t in tickets] + [True]).sufficient(["T0"])
    assert str(gap.conditions[0]) == "c in all but {T7, missing}"


def test_numbered_columns_do_not_read_as_arithmetic():
    table = pd.DataFrame([[0, 0], [0, 1], [1, 0], [1, 1]])
    explainer = explainer_of(table, [0, 0, 0, 1])
    for answer in (
        explainer.sufficient([1, 1]),
        explainer.sufficient([1, 1], unit="split"),
        explainer.sufficient([1, 1], delta=0.9),
        explainer.contrastive([0, 0]),
        explainer.contrastive([0, 0], unit="split"),
        explainer.sufficient(),
        explainer.reasons([1, 1]),
        explainer.audit([0, 1], [1, 1]),
    ):
        assert "column 0" in str(answer)
    assert explainer.sufficient([1, 1], unit="split", cost={"0 <= 0.5": 5}).lower_bound == 6


HOMES = pd.DataFrame({"age": np.arange(90), "home": ["own", "rent", "free_of_charge"] * 30})


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("dtype", [bool, float])
def test_dummies_get_a_warning_with_the_groups_to_pass(drop_first, dtype):
    table = pd.get_dummies(HOMES, drop_first=drop_first, dtype=dtype)
    with pytest.warns(suffice.SufficeWarning, match="dummies") as caught:
        explainer_of(table, HOMES.home == "own")
    groups = eval(str(caught[0].message).partition("groups=")[2].removesuffix("."))
    assert groups == {"home": list(table.columns[1:])}
    with warnings.catch_warnings(action="error"):
        explainer, row = explainer_of(table, HOMES.home == "own", groups=groups), table.iloc[0]
    assert "when home = home_own (met by 33.3% of rows).\n" in str(explainer.sufficient(row))
    assert "With home = home_own fixed" in str(explainer.sufficient(row, delta=0.9))
    assert re.search(r"with home = \w+ \(now home_own\)\.\n", str(explainer.contrastive(row)))


def test_flags_that_are_not_dummies_get_no_warning():
    table = pd.DataFrame(np.random.default_rng(0).random((90, 2)) < 0.5, columns=["has_a", "has_b"])
    rare = pd.DataFrame(np.eye(90)[:, :2], columns=["word_a", "word_b"])
    with warnings.catch_warnings(action="error"):
        assert explainer_of(table.join(rare), table.has_a).form == "trees"


def test_groups_are_named_in_the_printed_scope():
    X = grid(a=[0.0, 1.0], b=[0.0, 1.0], c=[0.0, 1.0])
    model = cart(X, (X.c == 1) & (X.a == X.b))
    data = X[X.a == X.b]
    ex = suffice.Explainer(model, data, groups={"ab": ["a", "b"]})
    reason = ex.sufficient({"a": 1.0, "b": 1.0, "c": 1.0})
    assert reason.features == ("c",)
    assert not model.predict(pd.DataFrame({"a": [0.0], "b": [1.0], "c": [1.0]}))[0]
    assert "combination" in str(reason) or "group" in str(reason), str(reason)


def test_epsilon_scope_admits_that_it_is_clipped_to_the_data():
    X = grid(a=[0.0, 0.5, 1.0], b=[0.0, 0.5, 1.0])
    model = linear(X, [1, 1], -0.85)
    reason = suffice.Explainer(model, X).sufficient({"a": 1.0, "b": 0.0}, epsilon=0.1)
    assert model.predict(pd.DataFrame({"a": [0.91], "b": [-0.09]}))[0] != reason.prediction
    assert not reason.features
    assert "in the data's range (widened to this row) and within 10% of" in str(reason)


def test_whole_numbers_are_not_printed_as_all_numbers():
    train = pd.DataFrame({"a": [0.0, 0.5, 1.0]})
    model = cart(train, [0, 1, 0])
    reason = suffice.Explainer(model, pd.DataFrame({"a": [0, 1]})).sufficient({"a": 0})
    assert not reason.features
    assert "(whole ones in integer columns)" in str(reason)


def test_a_condition_on_uint8_keeps_the_bound_that_the_model_needs():
    X = pd.DataFrame({"a": np.array([0, 5, 10, 20], "uint8"), "b": [0.0, 1.0, 0.0, 1.0]})
    train = pd.DataFrame({"a": [-60, -40, 0, 5, 10, 20], "b": 0.0})
    model = cart(train, [0, 0, 1, 1, 0, 0])
    ex = suffice.Explainer(model, X)
    reason = ex.sufficient(X.iloc[[1]])
    assert ex.predict([{"a": -50, "b": 1.0}])[0] != reason.prediction
    assert not reason.conditions[0].holds(-50), str(reason)


def test_a_group_of_measurements_prints_briefly():
    X = pd.DataFrame(np.random.default_rng(0).random((300, 2)), columns=["lat", "lon"])
    ex = suffice.Explainer(cart(X, X.lat > 0.1), X, groups={"place": ["lat", "lon"]})
    assert len(str(ex.sufficient(X[X.lat > 0.5].iloc[0], time_limit=3))) < 1000
