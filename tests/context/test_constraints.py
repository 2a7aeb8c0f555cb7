import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from suffice import Explainer, InputError, SufficeWarning

USAGE = {"usage": "bill / limit"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"bill": rng.integers(0, 5, 300), "limit": rng.integers(4, 8, 300)})
    return table.assign(usage=table.bill / table.limit, job=rng.choice(["a", "b"], 300))


def tree_on(table, columns=("bill", "limit", "usage")):
    return DecisionTreeClassifier(random_state=0).fit(table[list(columns)], table.usage > 0.45)


@pytest.mark.parametrize("columns", [("usage", "bill", "limit"), ("usage",)])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, LogisticRegression])
def test_a_derived_column_is_recomputed_when_its_sources_are_drawn(data, columns, kind):
    model = kind().fit(data[list(columns)], data.usage > 0.45)
    explainer = Explainer(model, data, derived=USAGE)
    assert explainer.features == ("bill", "limit")
    assert explainer.form != "black box"
    row = data[data.bill == 3].iloc[:1]
    drawn = data.assign(bill=3, usage=3 / data.limit)
    same = model.predict(drawn[list(columns)]) == model.predict(row[list(columns)])
    for given in (row, row.iloc[0], row[["bill", "limit"]]):
        assert explainer.value(["bill"], given).value == pytest.approx(same.mean())
    copy = pickle.loads(pickle.dumps(explainer))
    assert (copy.predict(data) == model.predict(data[list(columns)])).all()


def test_the_data_may_lack_a_derived_column_and_one_may_use_another(data):
    formulas = {"usage": "1 - spare / limit", "spare": "limit - bill"}
    model = tree_on(data)
    explainer = Explainer(model, data[["bill", "limit"]], derived=formulas)
    assert (explainer.predict(data) == model.predict(data[["bill", "limit", "usage"]])).all()


def test_arrays_and_regressors_have_derived_columns_too(data):
    array = data[["bill", "usage", "limit"]].to_numpy()
    model = DecisionTreeRegressor(random_state=0).fit(array, data.usage)
    explainer = Explainer(model, array, derived={"x1": "x0 / x2"})
    near = np.abs(array[0, 0] / array[:, 2] - array[0, 1]) <= 0.11
    assert explainer.value(["x0"], array[0], within=0.11).value == pytest.approx(near.mean())


@pytest.mark.parametrize("stand_in", [np.nan, 0.0, 9.0])
def test_division_by_zero_follows_the_data(data, stand_in):
    table = data.assign(limit=data.limit - 4)
    table["usage"] = (table.bill / table.limit).where(table.limit != 0, stand_in)
    model = tree_on(table)
    explainer = Explainer(model, table, derived=USAGE)
    wanted = model.predict(table[["bill", "limit", "usage"]])
    assert (explainer.predict(table[["bill", "limit"]]) == wanted).all()


def test_a_row_that_cannot_occur_is_refused(data):
    explainer = Explainer(tree_on(data), data, derived=USAGE, constraints="bill <= limit")
    for row, cause in (
        ({"bill": 9, "limit": 4}, "breaks the constraint 'bill <= limit': it has 'bill' = 9"),
        ({"bill": None, "limit": 4}, "add 'or bill != bill'"),
        ({"bill": 0, "limit": 0}, "divides by zero"),
        ({"bill": 1, "limit": 4, "usage": 0.5}, "'usage' = 0.5, but bill / limit is 0.25"),
    ):
        with pytest.raises(InputError, match=cause):
            explainer.value(["bill"], row)


def test_data_that_breaks_a_constraint_gets_a_warning_with_the_count(data):
    count = (data.usage > 0.7).sum()
    with pytest.warns(SufficeWarning, match=f"broken by {count} rows of 300"):
        Explainer(tree_on(data), data, derived=USAGE, constraints=["usage <= 0.7"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"derived": {"usage": "limit / bill"}}, r"is not limit / bill in \d+ rows"),
        ({"derived": {"usage": "bill / limt"}}, "character 8: Unknown column 'limt'"),
        ({"derived": {"usag": "bill / limit"}}, "Did you mean 'usage'"),
        ({"derived": {"usage": "usage * 1"}}, "defined by themselves"),
        ({"derived": {"usage": "2"}}, "uses no column"),
        ({"derived": {"usage": "job / limit"}}, "holds categories"),
        ({"derived": ["usage"]}, "Give a dict"),
        ({"derived": USAGE, "domain": {"usage": (0, 1)}}, "limit it with a constraint"),
        ({"constraints": ["bill > limit"]}, "No row of the data meets"),
        ({"constraints": {"a": "b"}}, "Give a list"),
        ({"constraints": ["bill >= 0"] * 1001}, "over the limit"),
    ],
)
def test_bad_input_is_refused(data, options, cause):
    with pytest.raises(InputError, match=cause):
        Explainer(tree_on(data), data, **options)
