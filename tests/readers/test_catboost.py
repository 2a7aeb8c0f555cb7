import catboost
import numpy as np
import pandas as pd
import pytest

from tests.readers.fitting import (
    assert_read_exactly,
    assert_same_scores,
    black_box_cause,
    cat,
    numbers,
    towns,
)

ODD = (np.nan, np.inf, -np.inf, 1e39)
OPTIONS = [
    {},
    {"nan_mode": "Max"},
    {"grow_policy": "Lossguide", "nan_mode": "Max"},
    {"grow_policy": "Depthwise"},
    {"iterations": 19, "depth": 2},
]


def raw_scores(model):
    return lambda table: model.predict(table, prediction_type="RawFormulaVal")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_classifiers(options, classes):
    X, y = numbers(classes, missing=True)
    model = cat(**options).fit(X, y)
    assert_same_scores(assert_read_exactly(model, X, ODD), raw_scores(model))


@pytest.mark.parametrize("loss", ["CrossEntropy", "MultiClass", "MultiClassOneVsAll"])
def test_other_losses(loss):
    X, y = numbers()
    assert_read_exactly(cat(loss_function=loss).fit(X, y), X, ODD)


@pytest.mark.parametrize(("scale", "bias"), [(0.3, [0.2]), (-2.0, [0.4]), (0.7, [0.1, -0.3, 0.2])])
def test_unsorted_classes_and_a_scale_and_bias(scale, bias):
    names = ["z", "a", "m"][: max(2, len(bias))]
    X, y = numbers(len(names))
    model = cat(class_names=names).fit(X, np.array(names)[y])
    model.set_scale_and_bias(scale, bias)
    assert_read_exactly(model, X, ODD)


def test_a_moved_threshold_early_stopping_and_a_saved_file(tmp_path):
    X, y = numbers()
    model = cat(iterations=60, learning_rate=1.0)
    model.fit(X, y == 1, eval_set=(X[::-1], y == 1), early_stopping_rounds=3)
    assert model.tree_count_ < 60
    model.set_probability_threshold(0.7)
    model.save_model(str(tmp_path / "model.cbm"))
    assert_read_exactly(model, X, ODD)
    loaded = catboost.CatBoost().load_model(str(tmp_path / "model.cbm"))
    assert_read_exactly(loaded, X, ODD, model.predict)


@pytest.mark.parametrize("dtype", ["category", object])
@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
def test_one_hot_categories_with_an_unseen_one(policy, dtype):
    X, y = towns(levels=["Oslo", "Köln", "Riga", "Kyiv"])
    model = cat(cat_features=["town"], one_hot_max_size=9, grow_policy=policy, iterations=15)
    model.fit(X, y)
    data = X.assign(town=pd.Series(["Nice", *X.town[1:]], dtype=dtype))
    context = assert_read_exactly(model, data, [np.inf])
    assert context.form.splits.sets
    assert_same_scores(context, raw_scores(model))


def test_one_hot_categories_that_are_integers():
    X, y = towns(levels=[94107, 3, 10115, 75001])
    X["town"] = X.town.astype(int)
    model = cat(cat_features=["town"], one_hot_max_size=9, iterations=15).fit(X, y)
    assert assert_read_exactly(model, X).form.splits.sets


def test_a_frame_for_a_model_fitted_on_an_array():
    X, y = numbers()
    assert_read_exactly(cat().fit(X, y), pd.DataFrame(X, columns=list("abcd")))


def test_target_statistics_make_a_black_box():
    X, y = towns()
    model = cat(cat_features=["town"], one_hot_max_size=2, iterations=15).fit(X, y)
    assert "target statistics" in black_box_cause(model, X)
