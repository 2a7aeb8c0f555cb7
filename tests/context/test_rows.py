"""The row that is explained is the user's row, or an error says why it cannot be."""

import json
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import suffice

pytestmark = pytest.mark.filterwarnings("ignore:The model is treated as a black box")
RNG = np.random.default_rng(0)
TIMES = pd.DataFrame({"time": 1_700_000_000.0 + np.arange(200)})
LATE = np.arange(200) > 70


def lightgbm():
    return LGBMClassifier(n_estimators=10, learning_rate=0.5, n_jobs=1, verbose=-1)


@pytest.mark.parametrize("container", [lambda t: t, np.asarray, pl.from_pandas])
@pytest.mark.parametrize("kind", ["trees", "linear", "black box"])
def test_a_float64_row_keeps_its_precision_where_the_model_sees_it(kind, container):
    model = {
        "trees": lightgbm(),
        "linear": make_pipeline(StandardScaler(), LogisticRegression()),
        "black box": make_pipeline(StandardScaler(), GaussianNB()),
    }[kind].fit(container(TIMES), LATE)
    data, rows = container(TIMES.astype("float32")), container(TIMES)
    explainer = suffice.Explainer(model, data)
    assert (explainer.predict(rows) == model.predict(rows)).all()
    for at in (66, 76):
        row = [TIMES.time[at]]
        reason = explainer.sufficient(row, delta=0.9 if kind == "black box" else None)
        assert (reason.prediction, list(reason.question.row.values())) == (LATE[at], row)
        assert suffice.verify(reason.to_dict(), model, data).refuted == ()


def test_a_row_is_rounded_where_the_model_rounds_it_too():
    data = RNG.random((50, 2)).astype("float32")
    model = DecisionTreeClassifier().fit(data, data[:, 0] > 0.5)
    reason = suffice.Explainer(model, data).contrastive([0.1, 0.2])
    assert reason.counterfactual.dtype == np.float32
    assert "(now 0.1)" in str(reason)


def test_a_cast_that_changes_the_class_is_refused():
    model = make_pipeline(StandardScaler(), lightgbm()).fit(TIMES, LATE)

    def by_dtype(table):
        return model.predict(table) ^ (table.time.dtype == np.int64)

    explainer, whole = suffice.Explainer(by_dtype, TIMES), TIMES.head(2).astype("int64")
    with pytest.raises(suffice.InputError, match="'time' is int64, where the data has float64"):
        explainer.predict(whole)
    failures = explainer.batch(whole, delta=0.9, errors="record")
    assert ["is int64" in failure.message for failure in failures] == [True, True]


@cache
def imputing(handle_unknown):
    data = pd.DataFrame({"x": RNG.normal(size=200), "home": RNG.choice(["own", "rent"], 200)})
    data.loc[::7, "home"] = np.nan
    imputer = SimpleImputer(strategy="constant", fill_value="own")
    home = make_pipeline(imputer, OneHotEncoder(handle_unknown=handle_unknown))
    columns = make_column_transformer((home, ["home"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression())
    model.fit(data, data.x + 3 * (data.home != "rent") > 1.5)
    return model, data, suffice.Explainer(model, data)


@pytest.mark.parametrize(
    "form", [dict, lambda row: pd.Series(row, dtype=object), lambda row: pd.DataFrame([row])]
)
def test_none_is_refused_where_the_model_tells_it_from_nan(form):
    model, data, explainer = imputing("ignore")
    row = {"x": -0.7, "home": None}
    assert model.predict(pd.DataFrame([row])) != model.predict(data[:1].assign(x=-0.7))
    with pytest.raises(suffice.InputError, match="'home' spells a missing value None"):
        explainer.sufficient(form(row))
    reason = explainer.sufficient({"x": -0.7, "home": np.nan})
    assert reason.prediction
    assert suffice.verify(reason.to_dict(), model, data).ok
    assert explainer.batch([{"x": -0.7, "home": np.nan}])[0].conditions == reason.conditions


def test_a_table_with_none_is_refused_even_where_its_class_is_the_same():
    with pytest.raises(suffice.InputError, match="spells a missing value None"):
        imputing("ignore")[2].sufficient(pd.DataFrame([{"x": 9.0, "home": None}]))


def test_none_is_missing_where_the_model_has_no_other_use_for_it():
    assert imputing("error")[2].sufficient({"x": -0.7, "home": None}).prediction


def test_labels_count_when_the_data_is_an_array():
    table = pd.DataFrame(RNG.normal(size=(60, 3)), columns=[*"abc"])
    model = DecisionTreeClassifier().fit(table, table.a > 0)
    explainer, shuffled = suffice.Explainer(model, table.to_numpy()), table[[*"cab"]]
    assert (explainer.predict(shuffled) == (table.a > 0)).all()
    for row in (shuffled.iloc[0], shuffled.iloc[0].to_dict(), pd.Series(table.to_numpy()[0])):
        assert list(explainer.sufficient(row).question.row.values()) == table.iloc[0].tolist()
    with pytest.raises(suffice.InputError, match="lacks the columns 'b'"):
        explainer.sufficient(shuffled.rename(columns={"b": "d"}).iloc[0])


def test_a_code_is_refused_where_the_model_knows_names():
    table = pd.DataFrame({"c": pd.Categorical([*"abc"] * 40)})
    explainer = suffice.Explainer(lightgbm().fit(table, table.c == "c"), table)
    with pytest.raises(suffice.InputError, match="name of the category, not its code"):
        explainer.sufficient([2])


COUNTS = scipy.sparse.csr_matrix(RNG.poisson(0.6, (200, 4)).astype(float))
PRESENT = np.asarray(COUNTS[:, :2].sum(axis=1)).ravel() > 0


@pytest.mark.parametrize(
    "model",
    [
        XGBClassifier(n_estimators=6, max_depth=2, n_jobs=1),
        lightgbm(),
        DecisionTreeClassifier(),
        LogisticRegression(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_sparse_matrices_are_explained_as_the_model_reads_them(model):
    explainer = suffice.Explainer(model.fit(COUNTS, PRESENT), COUNTS)
    assert explainer.form != "black box"
    assert (explainer.predict(COUNTS.tocsc()) == model.predict(COUNTS)).all()
    for row in (COUNTS[0], COUNTS[int(PRESENT.argmin())]):
        reason = suffice.Reason.from_dict(explainer.contrastive(row).to_dict())
        assert model.predict(row) == reason.prediction != model.predict(reason.counterfactual)
        assert suffice.verify(reason, model, COUNTS).ok


def test_zeros_that_xgboost_tells_from_absent_entries_are_refused():
    model = XGBClassifier(n_estimators=6, max_depth=2, n_jobs=1).fit(COUNTS, PRESENT)
    with pytest.raises(suffice.InputError, match="absent entry may count as missing"):
        suffice.Explainer(model, COUNTS).sufficient(np.zeros(4))
    stored = scipy.sparse.csr_matrix(COUNTS.toarray() + 1)
    stored.data -= 1
    with pytest.raises(suffice.InputError, match="eliminate_zeros"):
        suffice.Explainer(model, stored)


def test_a_huge_sparse_matrix_is_refused_at_once():
    with pytest.raises(suffice.InputError, match="over the limit"):
        suffice.Explainer(lambda rows: rows[:, 0], scipy.sparse.csr_matrix((10**5, 10**5)))


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("core", [DecisionTreeClassifier(), LogisticRegression(), GaussianNB()])
def test_a_column_that_the_model_never_reads_is_neither_listed_nor_read_again(core, dtype):
    data = pd.DataFrame(RNG.normal(size=(80, 2)), columns=[*"ab"])
    data["id"] = pd.Series([f"customer {i}" for i in range(80)], dtype=dtype)
    model = make_pipeline(make_column_transformer(("passthrough", [*"ab"])), core)
    explainer = suffice.Explainer(model.fit(data, data.a > 0), data)
    options = {"delta": 0.9} if explainer.form == "black box" else {}
    for own in ("customer 7", "newcomer", None):
        reason = explainer.sufficient({"a": 1.0, "b": 0.0, "id": own}, **options)
        saved = reason.to_dict()
        assert "customer" not in json.dumps(saved).replace("customer 7", "")
        assert reason.question.row["id"] == own
        # A model that is read again has a setting of its own.
        assert reason.setting is explainer.sufficient(data.iloc[0], **options).setting
        assert suffice.verify(saved, model, data).refuted == ()
        if not options:
            assert {row["id"] for row in saved["witnesses"]} == {own}
            assert (model.predict(suffice.Reason.from_dict(saved).witnesses) == 0).all()
            assert reason.domain[2].holds("anyone")


def test_an_unread_proxy_keeps_its_value_on_real_rows():
    data = pd.DataFrame({"a": [0.0, 1.0] * 20, "proxy": ["low", "high"] * 20})
    model = make_pipeline(make_column_transformer(("passthrough", ["a"])), DecisionTreeClassifier())
    explainer = suffice.Explainer(model.fit(data, data.a), data, distribution="empirical")
    assert explainer.value(["proxy"]).value == 1
