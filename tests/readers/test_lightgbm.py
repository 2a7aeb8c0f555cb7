import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from suffice.errors import InputError
from suffice.readers.registry import interface_of
from tests.readers.fitting import (
    TOWNS,
    assert_read_exactly,
    assert_same_scores,
    black_box_cause,
    lgb,
    numbers,
    opened,
    towns,
)

TINY = float(np.float32(1e-35))
ODD = (np.nan, np.inf, -np.inf, TINY, -TINY, np.nextafter(TINY, 1), np.nextafter(-TINY, -1), -0.0)
OPTIONS = [
    {},
    {"zero_as_missing": True},
    {"use_missing": False},
    {"boosting_type": "dart", "drop_rate": 0.5},
    {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
    {"sigmoid": 0.3},
]


def raw_scores(model):
    return lambda table: model.predict(table, raw_score=True)


@pytest.mark.parametrize(("classes", "missing"), [(2, False), (2, True), (3, True)])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_classifiers(options, classes, missing):
    X, y = numbers(classes, missing=missing)
    model = lgb(**options).fit(X, np.array(["low", "high", "mid"])[y])
    assert_same_scores(assert_read_exactly(model, X, ODD), raw_scores(model))


def test_a_margin_must_lift_the_probability_over_a_half():
    X, y = np.repeat([[0.0], [1.0]], 40, axis=0), np.repeat([0, 1], 40)
    for rate, label in [(1e-17, 0), (1e-15, 1)]:
        model = lgb(n_estimators=1, learning_rate=rate).fit(X, y)
        assert raw_scores(model)(X)[-1] > 0
        assert opened(model, X).predictions[-1] == model.predict(X)[-1] == label


def test_a_tree_without_a_split():
    X, y = numbers()
    model = lgb(min_child_samples=1000).fit(X, y)
    assert_same_scores(opened(model, X), raw_scores(model))


def test_early_stopping_and_a_saved_booster(tmp_path):
    X, y = numbers(3)
    other, labels = numbers(3, seed=1)
    stop = lightgbm.early_stopping(3, verbose=False)
    options = {"objective": "multiclass", "num_class": 3, "learning_rate": 1.0, "verbose": -1}
    checks = [lightgbm.Dataset(other, labels)]
    booster = lightgbm.train(
        options, lightgbm.Dataset(X, y), 40, checks, callbacks=[stop], keep_training_booster=True
    )
    assert booster.best_iteration < booster.current_iteration()
    booster.save_model(tmp_path / "model.txt")
    for model in (booster, lightgbm.Booster(model_file=tmp_path / "model.txt")):
        context = assert_read_exactly(model, X, ODD, lambda table: booster.predict(table).argmax(1))
        assert context.form.n_trees == 3 * booster.best_iteration


def test_an_array_of_integers_passes_through_float32():
    rows = 2**24 + np.arange(64)[:, None]
    model = lgb().fit(np.repeat(rows, 6, axis=0).astype(float), np.repeat(rows[:, 0] // 3 % 2, 6))
    assert (model.predict(rows) != model.predict(rows.astype(float))).any()
    for data in (rows, rows.astype(float), pd.DataFrame(rows)):
        assert_read_exactly(model, data)


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_tiny_values_are_not_zeroed_in_arrow_tables_or_sparse_matrices(zero_as_missing):
    X, y = numbers()
    table = pl.DataFrame(X, schema=[f"Column_{position}" for position in range(4)])
    model = lgb(zero_as_missing=zero_as_missing).fit(X, y)
    assert_read_exactly(model, table, ODD)
    sparse = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), [3]), remainder="passthrough", sparse_threshold=1.0
    )
    assert_read_exactly(make_pipeline(sparse, model).fit(X, y), X, [TINY, -TINY])


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("levels", [TOWNS, [30, 10, 20, 5]], ids=str)
def test_categories_by_name_with_an_unseen_one(levels, ordered):
    X, y = towns(3, levels, ordered)
    model = lgb().fit(X, y)
    assert_same_scores(assert_read_exactly(model, X, ODD), raw_scores(model))
    given = pd.Categorical(np.resize([levels[2], levels[0] * 2, levels[1]], len(X)))
    assert_read_exactly(model, X.assign(town=given), ODD)


def test_known_levels_survive_saving():
    X, y = towns()
    booster = lightgbm.Booster(model_str=lgb().fit(X, y).booster_.model_to_string())
    assert interface_of(booster).levels == {3: tuple(TOWNS)}


def test_category_codes_in_an_array_are_truncated():
    X, y = numbers()
    model = lgb().fit(X, y, categorical_feature=[3])
    context = assert_read_exactly(model, X, (*ODD, -1, -0.5, 1.5, 3.99999999, 40, 2.0**32 + 1))
    assert context.form.splits.sets


@pytest.mark.parametrize("wrapped", [False, True])
def test_columns_are_found_by_their_real_names_and_handed_over_in_order(wrapped):
    X, y = towns()
    model = (GridSearchCV(lgb(), {"num_leaves": [5]}, cv=2) if wrapped else lgb()).fit(X, y)
    context = opened(model, X.assign(label=y).iloc[:, ::-1])
    assert context.schema.names == ("age", "net income", "debt", "town")
    np.testing.assert_array_equal(context.predictions, model.predict(X))
    with pytest.raises(InputError, match="could be any of"):
        opened(model, X.assign(net_income=0))


def test_invented_names_are_not_asked_of_the_data():
    X, y = numbers()
    context = assert_read_exactly(lgb().fit(X, y), pd.DataFrame(X, columns=list("abcd")))
    assert context.schema.names == tuple("abcd")


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"linear_tree": True}, "linear_tree"),
        ({"objective": "multiclassova"}, "multiclassova"),
        ({"pred_early_stop": True}, "pred_early_stop"),
    ],
)
def test_what_is_no_sum_of_constant_leaves_is_a_black_box(options, part):
    X, y = numbers(3)
    assert part in black_box_cause(lgb(**options).fit(X, y), X)
