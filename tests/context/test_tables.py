"""Rows reach the model in the container and dtypes of the data, whatever they are."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import (
    GradientBoostingClassifier,
)
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.small import cart, grid

COLUMNS = {
    "float": [0.5, np.nan, -2.0],
    "single": np.float32([0.1, 0.2, 0.3]),
    "int": np.int16([1, 2, -3]),
    "nullable": pd.array([1, None, 3], dtype="Int64"),
    "bool": [True, False, True],
    "maybe": pd.array([True, None, False], dtype="boolean"),
    "text": ["b", None, "a"],
    "category": pd.Categorical(["y", "x", None], ["y", "z", "x"]),
    "when": pd.to_datetime(["2020-01-01", None, "2021-05-05"]),
}
FRAME = pd.DataFrame(COLUMNS)
ODD = pd.DataFrame(
    {0: pd.Series(["a", None, 3], dtype=object), 1: pd.Series([1, 2, 3], dtype=object)}
)
TABLES = {
    "pandas": FRAME,
    "pandas on arrow": FRAME.drop(columns="category").convert_dtypes(dtype_backend="pyarrow"),
    "objects": ODD,
    "polars": pl.from_pandas(FRAME).with_columns(
        enum=pl.Series(["b", "a", None], dtype=pl.Enum("ba"))
    ),
    "arrow": pa.Table.from_pandas(FRAME, preserve_index=False).replace_schema_metadata(),
    "floats": np.float32([[0.1, np.nan], [2, 3]]),
    "integers": np.uint8([[1, 255], [0, 3]]),
    "strings": np.array([["a", "b"], ["cc", "d"]]),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_model_is_handed_what_it_was_given(name):
    data, seen = TABLES[name], []
    suffice.Explainer(lambda rows: seen.append(rows) or np.zeros(len(rows)), data)
    assert type(seen[0]) is type(data)
    if isinstance(data, np.ndarray):
        np.testing.assert_array_equal(seen[0], data, strict=True)
    elif isinstance(data, pd.DataFrame):
        pd.testing.assert_frame_equal(seen[0], data, check_column_type=False)
    else:
        assert seen[0].schema == data.schema
        assert pl.DataFrame(seen[0]).rows() == pl.DataFrame(data).rows()


@pytest.fixture(scope="module")
def fitted():
    data = pd.DataFrame(
        {"a": np.arange(40) % 8, "label": np.arange(40) % 8 > 3, "b": np.arange(40.0)}
    )
    return DecisionTreeClassifier().fit(data[["b", "a"]], data["label"]), data


def test_every_form_of_a_row_gives_one_answer(fitted):
    model, data = fitted
    explainer = suffice.Explainer(model, data)
    forms = [
        data.iloc[5],
        data.iloc[[5]],
        {"a": 5, "b": 5.0},
        [5.0, 5],
        data.to_numpy()[5],
        np.array([[5.0, 5]]),
        pl.from_pandas(data)[5],
        pa.Table.from_pandas(data).slice(5, 1),
    ]
    assert explainer.features == ("b", "a")
    assert all(explainer.sufficient(row) == explainer.sufficient(forms[0]) for row in forms)
    assert explainer.sufficient(forms[0]).features == ("a",)


@pytest.mark.parametrize("value", [3.6, None, 1e20])
def test_a_value_that_the_column_cannot_hold_is_not_rounded(fitted, value):
    model, data = fitted
    row = pd.DataFrame({"b": [1.0], "a": [value]}, dtype=float)
    assert suffice.Explainer(model, data).sufficient(row).prediction == model.predict(row)[0]


def test_an_unseen_category_reaches_the_model():
    data = pd.DataFrame({"city": ["a", "b"], "n": [0, 1]})
    explainer = suffice.Explainer(lambda rows: rows["city"] == "new", data)
    reason = explainer.sufficient({"city": "new", "n": 0})
    assert (reason.prediction, reason.features) == (True, ("city",))
    assert explainer.sufficient({"city": "a", "n": 0}).features == ()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_a_row_that_the_library_refuses_is_refused(fitted, value):
    _, data = fitted
    model = GradientBoostingClassifier(n_estimators=2).fit(data[["a", "b"]], data["label"])
    with pytest.raises(suffice.InputError, match="predict failed"):
        suffice.Explainer(model, data).sufficient({"a": 1, "b": value})


def test_two_spellings_of_missing_are_refused_only_if_the_model_tells_them_apart():
    data = pd.DataFrame({"city": pd.Series(["a", None, np.nan], dtype=object)})
    assert suffice.Explainer(lambda rows: rows["city"].isna(), data).features == ("city",)
    with pytest.raises(suffice.InputError, match="Spell them one way"):
        suffice.Explainer(lambda rows: [city is None for city in rows["city"]], data)


def test_an_open_ended_domain_is_not_read_as_two_values():
    X = grid(a=[0.0, 1.0, 2.0], b=[0.0, 1.0])
    model = cart(X, X.a > 1.5)
    ex = suffice.Explainer(model, X, domain={"a": (0, None)})
    assert ex.sufficient({"a": 0.0, "b": 0.0}).features == ("a",)


def test_a_fraction_in_an_integer_column_that_was_widened_for_missing():
    X = grid(a=[0, 1, 2, 3], b=[0, 1])
    model = cart(X, X.a > 1)
    ex = suffice.Explainer(model, X, domain={"a": [0, 1, 2, 3, None]})
    (reason,) = ex.batch(pd.DataFrame({"a": [1.7], "b": [0]}))
    assert reason.question.row["a"] == 1.7
    assert reason.features == ex.sufficient({"a": 1.7, "b": 0}).features


def test_a_namedtuple_is_matched_by_name():
    X = grid(a=[0, 1, 2], b=[0, 5])
    y = (X.a > 1).astype(int)
    ex = suffice.Explainer(cart(X, y), X.assign(label=y))
    row = list(X.itertuples())[3]
    reason = ex.sufficient(row)
    assert dict(reason.question.row) == {"a": row.a, "b": row.b}


def test_a_list_that_holds_one_array_is_a_row():
    X = grid(a=[0.0, 1.0], b=[0.0, 1.0]).to_numpy()
    ex = suffice.Explainer(cart(X, X[:, 0]), X)
    assert ex.sufficient([X[0]]).features == ("x0",)
