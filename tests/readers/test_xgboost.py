import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from suffice.errors import InputError
from tests.readers.fitting import (
    TOWNS,
    assert_read_exactly,
    assert_same_scores,
    black_box_cause,
    numbers,
    opened,
    towns,
    xgb,
)

RELEASE = tuple(map(int, xgboost.__version__.split(".")[:2]))
ODD = (np.nan, np.inf, -np.inf, 1e39)
OPTIONS = [
    {},
    {"num_parallel_tree": 3, "subsample": 0.7},
    {"booster": "dart", "rate_drop": 0.4},
    {"rate_drop": 0.4} if RELEASE >= (3, 3) else {"booster": "dart", "one_drop": 1},
    {"tree_method": "exact", "gamma": 3, "max_depth": 6},
    {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    {"missing": 0.1},
    {"missing": 0},
]


def margins(model):
    return lambda table: model.predict(table, output_margin=True)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_classifiers(options, classes):
    X, y = numbers(classes, missing=True)
    model = xgb(**options).fit(X, y)
    assert_same_scores(assert_read_exactly(model, X, ODD), margins(model))


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({"objective": "binary:logitraw"}, 2),
        ({"objective": "binary:hinge"}, 2),
        ({"objective": "count:poisson", "learning_rate": 1.0}, 2),
        ({"objective": "multi:softmax", "num_class": 2}, 2),
        ({"objective": "multi:softmax"}, 4),
        ({"multi_strategy": "multi_output_tree"}, 3),
    ],
    ids=str,
)
def test_objectives_and_vector_leaves(options, classes):
    X, y = numbers(classes)
    model = xgb(**options).fit(X, y)
    assert_same_scores(assert_read_exactly(model, X, ODD), margins(model))


def test_a_booster_of_raw_margins_is_cut_at_zero():
    X, y = numbers()
    model = xgb(objective="binary:logitraw").fit(X, y)
    assert ((margins(model)(X) > 0) != model.predict(X)).any()
    assert_read_exactly(model.get_booster(), X, predict=lambda table: margins(model)(table) > 0)


def test_a_random_forest():
    X, y = numbers(3)
    assert_read_exactly(xgboost.XGBRFClassifier(n_estimators=5, n_jobs=1).fit(X, y), X, ODD)


def test_two_classes_of_softprob_give_labels_not_a_matrix():
    X, y = numbers()
    model = xgb(objective="multi:softprob", num_class=2).fit(X, y)
    assert_read_exactly(model, X, predict=lambda table: model.predict(table)[:, 1])


@pytest.mark.parametrize("share", np.linspace(0.03, 0.97, 8))
def test_the_base_score_to_its_last_bit(share):
    X, y = numbers(rows=60)
    model = xgb(base_score=share, n_estimators=1).fit(X, y)
    assert_same_scores(opened(model, X), margins(model))


@pytest.mark.parametrize(("rate", "label"), [(3e-8, 0), (2e-7, 1)])
def test_a_margin_must_lift_the_float32_probability_over_a_half(rate, label):
    X, y = np.repeat([[0.0], [1.0]], 40, axis=0), np.repeat([0, 1], 40)
    model = xgb(n_estimators=1, base_score=0.5, learning_rate=rate).fit(X, y)
    context = opened(model, X)
    assert margins(model)(X)[-1] > 0
    assert context.form.name == "trees"
    assert context.predictions[-1] == model.predict(X)[-1] == label


@pytest.mark.parametrize(("rate", "label"), [(1e-9, 0), (1e-6, 2)])
def test_classes_tie_when_their_float32_probabilities_do(rate, label):
    X, y = np.repeat([[0.0], [1.0], [2.0]], 40, axis=0), np.repeat([0, 1, 2], 40)
    model = xgb(n_estimators=1, base_score=0.0, learning_rate=rate).fit(X, y)
    assert margins(model)(X)[-1].argmax() == 2
    assert opened(model, X).predictions[-1] == model.predict(X)[-1] == label


@pytest.mark.parametrize("options", [{}, {"booster": "dart", "rate_drop": 0.3}], ids=str)
def test_the_classifier_stops_at_its_best_round_and_the_booster_does_not(options):
    X, y = numbers(3)
    model = xgb(n_estimators=40, learning_rate=1.0, early_stopping_rounds=4, **options)
    model.fit(X, y, eval_set=[numbers(3, seed=1)], verbose=False)
    booster = model.get_booster()

    def on_matrix(table, **how):
        return booster.predict(xgboost.DMatrix(table), **how)

    assert assert_read_exactly(model, X).form.n_trees == 3 * (model.best_iteration + 1)
    context = assert_read_exactly(booster, X, [np.nan], lambda table: on_matrix(table).argmax(1))
    assert context.form.n_trees == 3 * (model.best_iteration + 5)
    assert_same_scores(context, lambda table: on_matrix(table, output_margin=True))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_a_saved_model_forgets_its_missing_value_as_it_does_in_the_library(suffix, tmp_path):
    X, y = numbers()
    xgb(missing=0).fit(X, y).save_model(tmp_path / f"model.{suffix}")
    loaded = xgboost.XGBClassifier(n_jobs=1)
    loaded.load_model(tmp_path / f"model.{suffix}")
    assert_read_exactly(loaded, X, ODD)


@pytest.mark.parametrize("one_hot_up_to", [1, 10])
@pytest.mark.parametrize(
    "levels", [TOWNS, [30, 10, 20, 5], ["Köln", "Århus", "Bern", "Łódź"]], ids=str
)
def test_categories(levels, one_hot_up_to):
    X, y = towns(levels=levels)
    model = xgb(enable_categorical=True, max_cat_to_onehot=one_hot_up_to).fit(X, y)
    assert_same_scores(assert_read_exactly(model, X, ODD), margins(model))


def in_polars(frame):
    names = pl.Enum(frame.town.cat.categories.tolist())
    return pl.from_pandas(frame.astype({"town": str})).cast({"town": names})


@pytest.mark.parametrize("convert", [in_polars, pa.Table.from_pandas])
def test_categories_in_polars_and_arrow_keep_their_whole_names(convert):
    X, y = towns(levels=["Köln", "Århus", "Bern", "Łódź"])
    assert_read_exactly(xgb(enable_categorical=True).fit(convert(X), y), convert(X), [np.nan])


@pytest.mark.skipif(RELEASE >= (3, 3), reason="XGBoost takes only a polars Enum")
def test_a_polars_categorical():
    X, y = towns(levels=["Köln", "Århus", "Bern", "Łódź"])
    table = pl.from_pandas(X)
    assert_read_exactly(xgb(enable_categorical=True).fit(table, y), table, [np.nan])


def test_a_level_is_not_lost_among_names_outside_ascii():
    X, y = towns(levels=["Köln", "Århus", "Bern", "Łódź"])
    model = xgb(enable_categorical=True).fit(X, y)
    data = X.assign(town=X.town.cat.remove_categories("Łódź"))
    if RELEASE < (3, 3):
        assert "cuts short" in black_box_cause(model, data)
    elif RELEASE < (3, 4):
        with pytest.raises(InputError, match="not in the training set"):
            opened(model, data)
    else:
        assert "Łódź" in assert_read_exactly(model, data).schema.columns[3].levels


@pytest.mark.parametrize("missing", [0, 2])
def test_the_missing_value_is_compared_with_the_codes_of_the_table(missing):
    X, y = towns()
    model = xgb(enable_categorical=True, missing=missing).fit(X, y)
    for data in (X, X.assign(town=X.town.cat.reorder_categories(sorted(TOWNS)))):
        assert_same_scores(assert_read_exactly(model, data, ODD), margins(model))


def test_levels_are_matched_by_name_and_an_unseen_one_is_refused_or_read_as_the_next():
    X, y = towns()
    model = xgb(enable_categorical=True).fit(X, y)
    other = X.assign(town=pd.Categorical(np.resize(["Cork", "Riga", "Nice", "Bern"], len(X))))
    if RELEASE >= (3, 3):
        with pytest.raises(InputError, match=r"not in the training set.*Cork"):
            opened(model, other)
        other["town"] = other.town.cat.remove_categories(["Cork", "Nice"])
    context = assert_read_exactly(model, other, ODD)
    assert set(context.schema.columns[3].levels) == {*TOWNS, *other.town.cat.categories}


def test_category_codes_in_an_array_are_truncated():
    X, y = numbers()
    model = xgb(enable_categorical=True, feature_types=["q", "q", "q", "c"]).fit(X, y)
    context = assert_read_exactly(model, X, (*ODD, -1, -0.5, -1e-50, 1.5, 3.99999999, 40))
    assert context.form.splits.sets


def test_absent_sparse_entries_are_missing():
    X, y = towns()
    encode = make_column_transformer(
        (OneHotEncoder(), ["town"]), remainder="passthrough", sparse_threshold=1.0
    )
    assert_read_exactly(make_pipeline(encode, xgb()).fit(X, y), X)


def test_a_linear_booster_is_a_black_box():
    X, y = numbers()
    model = xgboost.XGBClassifier(booster="gblinear", n_estimators=3, n_jobs=1).fit(X, y)
    assert "gblinear" in black_box_cause(model, X)
