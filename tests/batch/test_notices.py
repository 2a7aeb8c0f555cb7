"""A table of notices says what single calls do, whatever else is in the batch."""

import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from suffice import Bands, Explainer, Independent, InputError, SufficeError, columnwise, verify
from suffice.batch import blocks
from suffice.context import provenance
from suffice.questions.reasons.spec import SUFFICIENT
from suffice.readers import registry
from suffice.readers.selfcheck import SelfCheck
from tests.files.loans import loan_model, loans
from tests.small import cart, grid, linear

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


def assert_as_single_calls(explainer, rows, **options):
    table = explainer.notices(rows, **options)
    assert table.index.equals(rows.index)
    for at, line in enumerate(table.to_dict("records")):
        if pd.isna(line["decision"]):
            with pytest.raises(SufficeError) as refusal:
                explainer.sufficient(rows.iloc[[at]], **options)
            assert line["message"] == str(refusal.value)
            continue
        reason = explainer.sufficient(rows.iloc[[at]], **options)
        ranks = [f"reason_{rank}" for rank in range(1, options["size"] + 1)]
        named = [(line[r], line[f"{r}_contribution"]) for r in ranks if pd.notna(line[r])]
        assert named == list(reason.contributions.items())
        assert line["probability"] == reason.estimate.value
        assert line["decision"] == str(reason.prediction)
        assert pd.isna(line["message"]) == bool(named)
    return table


@pytest.mark.parametrize(
    ("distribution", "options"),
    [
        ("independent", {}),
        ("uniform", {"exclude": ["age"]}),
        ("empirical", {}),
        ("marginal", {"method": "minimum"}),
    ],
)
def test_rows_that_the_columns_cannot_hold_bear_on_no_other(distribution, options, monkeypatch):
    monkeypatch.setattr(blocks, "_ROWS", 4)
    rows = loans().head(7).astype({"age": object}).set_axis([5, 5, 1, 2, 3, 9, 0])
    rows.iloc[1, rows.columns.get_loc("city")] = "Bonn"
    rows.iloc[[2, 5], rows.columns.get_loc("age")] = [40.5, "old"]
    explainer = Explainer(loan_model(), loans(), distribution=distribution)
    table = assert_as_single_calls(explainer, rows, size=2, **options)
    assert table.score.isna().tolist() == [at == 5 for at in range(7)]
    assert table.score.iloc[:5].tolist() == loan_model().predict_proba(rows[:5])[:, 1].tolist()


def _lower(table):
    return table.map(str.lower)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", [HistGradientBoostingClassifier, HistGradientBoostingRegressor])
def test_new_categories_share_work_only_if_the_model_treats_them_alike(kind, dtype, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"shop": rng.choice(list("abc"), 300), "sum": rng.random(300, np.float32)})
    data, target = data.astype({"sum": dtype}), 1 * (data["sum"] + (data.shop == "a") > 0.8)
    codes = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    shops = make_pipeline(columnwise(FunctionTransformer(_lower)), codes)
    columns = make_column_transformer((shops, ["shop"]), remainder="passthrough")
    model = make_pipeline(columns, kind(max_iter=8)).fit(data, target)
    rows = [{"shop": shop, "sum": 0.1} for shop in ("x", "y", "A", "z")]  # To the model, A is a.
    apart = [Explainer(model, data).notices([row]) for row in rows]
    explainer, checks = Explainer(model, data), []
    explainer.notices(rows[:1])
    monkeypatch.setattr(registry, "SelfCheck", lambda *x: checks.append(x) or SelfCheck(*x))
    for row, alone, is_alike in zip(rows, apart, (True, True, False, True), strict=True):
        checks.clear()
        pd.testing.assert_frame_equal(explainer.notices([row]), alone, check_exact=True)
        assert (not checks) == is_alike
        reason = explainer.sufficient(row)
        assert reason.question.row["shop"] == row["shop"]
        assert verify(reason, model, data).ok
    assert apart[2].score[0] > apart[1].score[0]


def test_a_new_category_that_alters_the_old_ones_is_no_twin_even_if_it_is_read_alike(monkeypatch):
    data = grid(shop=[1, 2, 3], sum=[1, 2]).astype({"shop": "category"})
    codes = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    texts = columnwise(FunctionTransformer(lambda table: table.map(str)))  # Beside 2.5, 1 is "1.0".
    columns = make_column_transformer((make_pipeline(texts, codes), ["shop"]))
    trees = HistGradientBoostingClassifier(min_samples_leaf=1)
    model = make_pipeline(columns, trees).fit(data, data.shop == 1)
    first, second = ([{"shop": shop, "sum": 1}] for shop in (7, 2.5))
    alone, explainer = Explainer(model, data).notices(second), Explainer(model, data)
    monkeypatch.setattr(provenance, "same_form", lambda *forms: True)
    assert not explainer.notices(first).equals(alone)
    pd.testing.assert_frame_equal(explainer.notices(second), alone)


def test_exact_questions_about_new_categories_fit_no_distribution():
    class Unneeded(Independent):
        def fitted(self, data, domain):
            raise AssertionError

    data = grid(shop=["a", "b"], sum=[1, 2, 3]).astype({"shop": "category"})
    model = HistGradientBoostingClassifier(min_samples_leaf=1).fit(data, data["sum"] > 1)
    explainer = Explainer(model, data, distribution=Unneeded())
    for shop in "xy":
        assert explainer.sufficient({"shop": shop, "sum": 1}).features == ("sum",)


def test_values_are_the_rows_own_in_float32_groups_and_gaps():
    X = grid(a=[0.1, 0.7, np.nan], b=[1.0, 2.0], c=[0, 1]).astype({"a": "float32"})
    model = cart(X, ~(X.a < 0.5) & (X.b + X.c > 2))
    table = assert_as_single_calls(Explainer(model, X, groups={"bc": ["b", "c"]}), X, size=2)
    values = table[["reason_1_value", "reason_2_value"]].to_numpy()[[0, 7, 11]]
    assert list(map(set, values)) == [
        {0.1, "b = 1; c = 0"},
        {0.7, "b = 2; c = 1"},
        {"missing", "b = 2; c = 1"},
    ]


def test_a_regressor_grades_and_several_classes():
    X = grid(a=range(4), b=range(3), c=range(3))
    y, options = X.a * X.b + X.c, {"max_iter": 5, "min_samples_leaf": 2}
    regressor = HistGradientBoostingRegressor(**options).fit(X, y)
    table = assert_as_single_calls(Explainer(regressor, X), X[::9], size=2, within=0.2)
    assert table.score.tolist() == regressor.predict(X[::9]).tolist()
    assert_as_single_calls(Explainer(Bands(regressor, [2, 3]), X), X[::9], size=2)
    several = HistGradientBoostingClassifier(**options).fit(X, y % 3)
    table = assert_as_single_calls(Explainer(several, X), X[::9], size=2)
    assert table.score.tolist() == several.predict_proba(X[::9]).max(axis=1).tolist()


def test_a_row_that_breaks_a_constraint_or_that_the_model_refuses_fails_alone():
    X = grid(a=[0.0, 1.0, 2.0], b=[2.0, 3.0])
    rows = pd.DataFrame({"a": [1.0, 9.0, np.nan, 2.0], "b": 3.0})
    for constraints, failed in (([], [2]), (["a <= b"], [1, 2])):
        explainer = Explainer(linear(X, [1, 1], -3), X, constraints=constraints)
        table = assert_as_single_calls(explainer, rows, size=1)
        assert table.index[table.decision.isna()].tolist() == failed


def test_the_message_says_when_nothing_pushes():
    X = grid(a=range(3), b=range(3))
    explainer = Explainer(linear(X, [1, 1], 5), X)  # Every row is of class 1.
    table = explainer.notices(X.iloc[[0, 8]], size=2)
    assert table.reason_1.isna().tolist() == table.message.notna().tolist() == [True, False]
    assert "pushes" in table.message[0]
    assert table.message[0] in str(explainer.sufficient(X.iloc[0], size=2))


def test_any_container_and_no_rows_at_all():
    explainer, rows = Explainer(loan_model(), loans()), loans().dropna().head(3)
    expected = explainer.notices(rows.reset_index(drop=True))
    for other in (pl.from_pandas(rows), rows.to_numpy()):
        pd.testing.assert_frame_equal(explainer.notices(other), expected)
    pd.testing.assert_frame_equal(explainer.notices(rows[:0]), expected[:0], check_index_type=False)
    with pytest.raises(InputError, match="lacks the columns 'age'"):
        explainer.notices(rows.drop(columns="age"))


@pytest.mark.slow
def test_workers_give_the_same_table(monkeypatch):
    monkeypatch.setattr(blocks, "_ROWS", 8)
    explainer, rows = Explainer(loan_model(), loans()), loans().head(30)
    assert explainer.notices(rows, n_jobs=2).equals(explainer.notices(rows))


@pytest.mark.slow
def test_a_row_that_kills_its_worker_fails_alone():
    def finish(query, rows):
        if (rows == 2).any():
            os._exit(1)
        return {"n": rows[:, 0]}

    X = pd.DataFrame({"n": range(4)})
    job = blocks.BlockJob(Explainer(lambda rows: rows.n > 1, X)._context, SUFFICIENT, {}, finish)
    tables = blocks.stream_tables(job, job.blocks_of_table(X[1:3]), 2, None)
    first, second = (record for table in tables for record in table.records())
    assert (first, "worker died" in second["message"]) == ({"n": 1}, True)


def test_a_pickled_explainer_holds_no_row_that_it_was_asked_about():
    data = grid(a=[0.5, 1.5], b=[0.5, 1.5])
    explainer, private = Explainer(cart(data, data.a > 1), data), np.float64(0.123456789)
    explainer.notices([{"a": private, "b": 1.5}])
    assert private.tobytes() not in pickle.dumps(explainer)
